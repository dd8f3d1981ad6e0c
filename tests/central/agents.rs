//! The files in `integrations`, and the real agents that they are for.
//!
//! The ignored tests tail a recording of a lost quorum, or the log that `AGENT_LOG` names, and expect what
//! etcdship makes of the same file by itself.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::binary::{Invocation, Running, etcdship, logs, repository, wait_until};

const ROUTES: [&str; 4] =
    ["fluent-bit-plugin", "fluent-bit-http", "fluent-bit-round-trip", "vector-round-trip"];

fn file_of(route: &str, program: &str) -> String {
    repository(&format!("integrations/{route}/{program}.yaml"))
}

#[test]
fn every_pipeline_passes_its_tests() {
    assert_eq!(std::fs::read_dir(repository("integrations")).unwrap().count(), ROUTES.len());
    for route in ROUTES {
        etcdship(&["test", &file_of(route, "etcdship")]).run().exits(0);
    }
}

#[test]
fn a_host_source_without_a_host_is_refused() {
    let run = etcdship(&["run", &file_of("fluent-bit-plugin", "etcdship")]).env("STATE_DIR", "state");
    run.run().exits(2).says("agent: a `host` source works only in the Fluent Bit plugin");
}

/// A folder with `etcd.log`, and the two ports of a round trip.
struct Scene {
    dir: TempDir,
    ports: [String; 2],
    has_quorum_loss: bool,
}

impl Scene {
    fn new() -> Self {
        let mut log =
            std::env::var_os("AGENT_LOG").map(|path| std::fs::read(path).unwrap()).unwrap_or_else(|| {
                let packed = std::fs::File::open(repository("tests/fixtures/lab/followers_killed/m2.log.gz"));
                let mut log = Vec::new();
                flate2::read::GzDecoder::new(packed.unwrap()).read_to_end(&mut log).unwrap();
                log
            });
        // An agent holds a line back until it is complete.
        log.extend((!log.ends_with(b"\n")).then_some(b'\n'));
        let (dir, listeners) =
            (TempDir::new().unwrap(), [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        std::fs::write(dir.path().join("etcd.log"), log).unwrap();
        Self {
            dir,
            has_quorum_loss: std::env::var_os("AGENT_LOG").is_none(),
            ports: listeners.map(|listener| listener.local_addr().unwrap().port().to_string()),
        }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    fn start(&self, invocation: Invocation) -> Running {
        let paths = [
            ("ETCD_LOGS", "etcd.log"),
            ("STATE_DIR", "state"),
            ("FLUENT_BIT_STORAGE", "chunks"),
            ("OUT_DIR", "out"),
        ];
        let invocation =
            paths.iter().fold(invocation, |it, (variable, name)| it.env(variable, self.path(name)));
        invocation.env("ETCDSHIP_PORT", &self.ports[0]).env("RETURN_PORT", &self.ports[1]).start()
    }

    fn start_etcdship(&self, route: &str) -> Running {
        let mut running = self.start(etcdship(&["run", &file_of(route, "etcdship")]));
        wait_until(|| running.stderr().contains("listening on") || running.has_ended());
        running
    }

    /// Waits for all records, stops the programs in their order, and compares.
    fn is_as_if_read_directly(&self, mut programs: Vec<Running>) {
        let direct = etcdship(&[&self.path("etcd.log")]).run();
        let written = || std::fs::read_to_string(self.path("out/etcd.ndjson")).unwrap_or_default();
        let expected = direct.logs().len();
        wait_until(|| {
            programs.iter_mut().for_each(|program| assert!(!program.has_ended(), "{}", program.stderr()));
            written().matches("\"record_type\":\"log\"").count() >= expected
        });
        for program in programs {
            program.signal(Signal::TERM);
            program.wait().exits(0);
        }
        let (written, essence) = (written(), |lines: &str| {
            let fields = ["message", "event_name", "tags", "duration_ms", "incident_kind"];
            logs(lines.lines()).iter().map(|log| fields.map(|name| log[name].clone())).collect::<Vec<_>>()
        });
        assert_eq!(essence(&written), essence(&direct.stdout));
        assert!(logs(written.lines()).iter().all(|log| log.get("cluster_name").is_none()));
        let kinds = incident_kinds(&written);
        println!("{expected} records, and the incidents {kinds:?}");
        assert_eq!(kinds, incident_kinds(&direct.stdout));
        assert!(!self.has_quorum_loss || kinds.contains(&"quorum_loss".to_owned()));
    }
}

/// What each incident was called last.
fn incident_kinds(lines: &str) -> Vec<String> {
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let text = |record: &Value, name: &str| record[name].as_str().unwrap().to_owned();
    let events = records.filter(|record| record["record_type"] == "incident");
    let by_id: BTreeMap<_, _> =
        events.map(|event| (text(&event, "incident_id"), text(&event, "incident_kind"))).collect();
    let mut kinds: Vec<_> = by_id.into_values().collect();
    kinds.sort();
    kinds
}

fn fluent_bit(route: &str, more: &[&str]) -> Invocation {
    let program = std::env::var("FLUENT_BIT_BIN").expect("FLUENT_BIT_BIN names the program");
    Invocation::of(&program, &[more, &["-c", &file_of(route, "fluent-bit")]].concat())
}

#[test]
#[ignore = "needs Fluent Bit, named by FLUENT_BIT_BIN, and the plugin from `cargo test --workspace`"]
fn real_fluent_bit_runs_the_plugin() {
    let name = format!("libetcdship_fluent_bit{}", std::env::consts::DLL_SUFFIX);
    let (scene, plugin) = (Scene::new(), std::env::current_exe().unwrap().with_file_name(name));
    assert!(plugin.exists(), "{} is built by `cargo test --workspace`", plugin.display());
    let agent = fluent_bit("fluent-bit-plugin", &["-e", plugin.to_str().unwrap()]);
    let agent = agent.env("ETCDSHIP_PIPELINE", file_of("fluent-bit-plugin", "etcdship"));
    scene.is_as_if_read_directly(vec![scene.start(agent)]);
}

#[test]
#[ignore = "needs Fluent Bit, named by FLUENT_BIT_BIN"]
fn real_fluent_bit_posts_one_way_and_there_and_back() {
    for route in ["fluent-bit-http", "fluent-bit-round-trip"] {
        let scene = Scene::new();
        scene.is_as_if_read_directly(vec![scene.start_etcdship(route), scene.start(fluent_bit(route, &[]))]);
    }
}

#[test]
#[ignore = "needs Fluent Bit, named by FLUENT_BIT_BIN"]
fn real_fluent_bit_keeps_long_lines_of_a_container_whole() {
    let mut scene = Scene::new();
    let line =
        format!(r#"{{"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"{}"}}"#, "x".repeat(200_000));
    let parts = line.as_bytes().chunks(16 << 10).map(|part| {
        let mark = if part.ends_with(b"}") { 'F' } else { 'P' };
        format!("2026-01-05T10:00:05.1Z stderr {mark} {}\n", str::from_utf8(part).unwrap())
    });
    // More than one chunk holds.
    std::fs::write(scene.path("etcd.log"), parts.collect::<String>().repeat(15)).unwrap();
    scene.has_quorum_loss = false;
    let route = "fluent-bit-http";
    scene.is_as_if_read_directly(vec![scene.start_etcdship(route), scene.start(fluent_bit(route, &[]))]);
}

#[test]
#[ignore = "needs Vector, named by VECTOR_BIN"]
fn real_vector_posts_there_and_back() {
    let (scene, program) = (Scene::new(), std::env::var("VECTOR_BIN").expect("VECTOR_BIN names the program"));
    let places = [
        ("/var/lib/vector", scene.path("")),
        ("/var/log/pods/kube-system_etcd-*/etcd/*.log", scene.path("etcd.log")),
        ("out/etcd.ndjson", scene.path("out/etcd.ndjson")),
        (":8686", format!(":{}", scene.ports[0])),
        (":8687", format!(":{}", scene.ports[1])),
    ];
    let mut config = std::fs::read_to_string(file_of("vector-round-trip", "vector")).unwrap();
    for (usual, own) in places {
        assert!(config.contains(usual), "vector.yaml no longer has {usual}");
        config = config.replace(usual, &own);
    }
    let agent = Invocation::of(&program, &["--config", "vector.yaml"]).file("vector.yaml", config);
    scene.is_as_if_read_directly(vec![scene.start_etcdship("vector-round-trip"), scene.start(agent)]);
}
