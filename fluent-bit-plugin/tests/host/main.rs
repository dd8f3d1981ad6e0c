//! The built library, through Fluent Bit's interface.

mod fluent_bit;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fluent_bit::{ERROR, OK, Output, RETRY, chunk_of};
use serde_json::Value;
use tempfile::TempDir;

const TO_FILE: &str = "type: file, path: DIR/out";
const OUTAGE: &str = include_str!("../../../examples/outage/etcd-2.log");

/// A folder with a pipeline file.
struct Scene(TempDir);

impl Scene {
    fn new(sink: &str) -> Self {
        Self::of(&format!(
            "state_dir: DIR/state\ndrain_for: 1s\nsources: {{ in: {{ type: host }} }}\ntransforms:\n  \
             parsed: {{ type: parse_etcd, inputs: [in] }}\n  tagged: {{ type: incidents, inputs: [parsed] }}\n\
             sinks: {{ out: {{ inputs: [tagged], {sink} }} }}\n"
        ))
    }

    fn of(pipeline: &str) -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("p.yaml"), pipeline.replace("DIR", dir.path().to_str().unwrap()))
            .unwrap();
        Self(dir)
    }

    fn edited(self, edit: impl FnOnce(String) -> String) -> Self {
        let file = self.0.path().join("p.yaml");
        std::fs::write(&file, edit(std::fs::read_to_string(&file).unwrap())).unwrap();
        self
    }

    /// A sink then has no disk buffer to answer for it.
    fn without_state_dir(self) -> Self {
        self.edited(|pipeline| pipeline.split_once('\n').unwrap().1.to_owned())
    }

    fn start(&self, options: &[(&str, &str)]) -> Option<Output> {
        Output::start(&[&[("pipeline", self.0.path().join("p.yaml").to_str().unwrap())], options].concat())
    }

    fn written(&self, record_type: &str) -> Vec<Value> {
        records(&std::fs::read_to_string(self.0.path().join("out")).unwrap_or_default(), record_type)
    }
}

fn records(lines: &str, record_type: &str) -> Vec<Value> {
    let all = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|record| record["record_type"] == record_type).collect()
}

/// An HTTP server that answers 503 until it is up.
#[derive(Default)]
struct Collector {
    is_up: AtomicBool,
    stored: Mutex<String>,
}

impl Collector {
    /// With the options of a sink that posts to it.
    fn start() -> (Arc<Self>, String) {
        let (collector, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let sink = format!("type: http, uri: 'http://{}/'", listener.local_addr().unwrap());
        let server = Arc::clone(&collector);
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = server.answer(&stream))
        });
        (collector, sink)
    }

    fn answer(&self, mut stream: &TcpStream) -> Option<()> {
        let (mut request, mut body) = (BufReader::new(stream), String::new());
        let head: Vec<_> =
            (&mut request).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
        request.take(length).read_to_string(&mut body).ok()?;
        let is_up = self.is_up.load(Ordering::SeqCst);
        self.stored.lock().unwrap().extend(is_up.then_some(body));
        write!(stream, "HTTP/1.1 {} -\r\nconnection: close\r\n\r\n", if is_up { 204 } else { 503 }).ok()
    }

    fn messages(&self) -> Vec<Value> {
        records(&self.stored.lock().unwrap(), "log").iter().map(|record| record["message"].clone()).collect()
    }
}

#[track_caller]
fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited a minute in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs the calling test again in a process of its own, where it does `work`, and looks for `words` in
/// that one's standard error.
fn says(words: &[&str], work: impl FnOnce()) {
    if std::env::var_os("ETCDSHIP_TEST_ALONE").is_some() {
        return work();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let outcome = again.env("ETCDSHIP_TEST_ALONE", "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&outcome.stderr);
    assert!(outcome.status.success(), "{stderr}");
    words.iter().for_each(|words| assert!(stderr.contains(words), "no {words:?} in:\n{stderr}"));
}

#[test]
fn it_registers_as_an_output_on_the_go_interface() {
    assert_eq!(fluent_bit::register(), ([2, 11, 0], "etcdship".to_owned()));
}

#[test]
fn ok_means_that_the_sink_has_the_chunk() {
    let scene = Scene::new(TO_FILE).without_state_dir();
    let output = scene.start(&[("cluster_name", "prod")]).unwrap();
    assert_eq!(output.flush(c"etcd.two", &chunk_of(OUTAGE)), OK);
    let logs = scene.written("log");
    assert_eq!(logs.len(), OUTAGE.lines().count());
    assert!(logs.iter().all(|log| log["cluster_name"] == "prod" && log["log_stream"] == "etcd.two"));
    assert_eq!(output.flush(c"etcd.two", &[]), OK);
    // An old log waits for those of its peers, until the stop.
    drop(output);
    assert!(scene.written("incident").iter().any(|event| event["incident_kind"] == "leader_change"));
}

#[test]
fn a_line_without_a_time_takes_that_of_its_entry() {
    let scene = Scene::new(TO_FILE);
    assert_eq!(scene.start(&[("stream", "mine")]).unwrap().flush(c"tag", &chunk_of("no time here")), OK);
    let log = &scene.written("log")[0];
    assert_eq!([&log["timestamp"], &log["log_stream"]], ["2026-01-05T10:00:00.500000Z", "mine"]);
}

#[test]
fn outputs_stay_apart_and_each_serves_several_workers() {
    let scenes = [Scene::new(TO_FILE), Scene::new(TO_FILE)];
    let outputs = scenes.each_ref().map(|scene| scene.start(&[]).unwrap());
    std::thread::scope(|scope| {
        for (output, tag) in [(0, c"a"), (0, c"b"), (0, c"c"), (1, c"a")].map(|(at, tag)| (&outputs[at], tag))
        {
            scope.spawn(move || assert_eq!(output.flush(tag, &chunk_of(OUTAGE)), OK));
        }
    });
    assert_eq!(
        scenes.each_ref().map(|scene| scene.written("log").len()),
        [3, 1].map(|n| n * OUTAGE.lines().count())
    );
}

#[test]
fn a_sink_that_is_down_means_retry_and_no_retry_is_delivered_twice() {
    let (collector, sink) = Collector::start();
    let scene = Scene::new(&sink).without_state_dir();
    let (output, chunks) = (scene.start(&[("timeout", "0.1")]).unwrap(), ["one", "two"].map(chunk_of));
    for chunk in chunks.iter().cycle().take(6) {
        assert_eq!(output.flush(c"etcd", chunk), RETRY);
    }
    collector.is_up.store(true, Ordering::SeqCst);
    chunks.iter().for_each(|chunk| wait_until(|| output.flush(c"etcd", chunk) == OK));
    drop(output);
    assert_eq!(collector.messages(), ["one", "two"]);
}

#[test]
fn a_disk_buffer_answers_for_its_sink_and_outlives_the_output() {
    let (collector, sink) = Collector::start();
    let scene = Scene::new(&sink);
    assert_eq!(scene.start(&[]).unwrap().flush(c"etcd", &chunk_of("kept")), OK);
    collector.is_up.store(true, Ordering::SeqCst);
    let _output = scene.start(&[]).unwrap();
    wait_until(|| collector.messages() == ["kept"]);
}

#[test]
fn the_next_start_knows_whose_stream_it_is() {
    let scene = Scene::new(TO_FILE);
    for log in [OUTAGE, "after the restart"] {
        assert_eq!(scene.start(&[]).unwrap().flush(c"etcd", &chunk_of(log)), OK);
    }
    assert_eq!(scene.written("log").last().unwrap()["member_name"], "cp-2");
}

#[test]
fn exit_drains_what_fluent_bit_has_stopped_waiting_for() {
    let (collector, sink) = Collector::start();
    let scene = Scene::new(&sink).without_state_dir();
    let scene = scene.edited(|pipeline| pipeline.replace("drain_for: 1s", "drain_for: 50s"));
    let output = scene.start(&[("timeout", "0.01")]).unwrap();
    assert_eq!(output.flush(c"etcd", &chunk_of("late")), RETRY);
    collector.is_up.store(true, Ordering::SeqCst);
    drop(output);
    assert_eq!(collector.messages(), ["late"]);
}

#[test]
fn the_pipelines_metrics_are_served() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let scene =
        Scene::new(TO_FILE).edited(|pipeline| format!("{pipeline}telemetry: {{ address: '{address}' }}"));
    let (_output, mut answer) = (scene.start(&[]).unwrap(), String::new());
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("etcdship_"), "{answer}");
}

#[test]
fn a_damaged_chunk_is_an_error_once_its_sound_part_is_delivered() {
    says(&["etcdship: error: a chunk of `a\\u{1b}`", "at byte 28 of", "out: 1 delivered"], || {
        let (scene, chunk) = (Scene::new(TO_FILE), chunk_of("sound\ncut"));
        assert_eq!(scene.start(&[]).unwrap().flush(c"a\x1b", &chunk[..chunk.len() - 1]), ERROR);
        assert_eq!(scene.written("log").len(), 1);
    });
}

#[test]
fn a_start_that_fails_says_why() {
    let faults = [
        "needs the option `pipeline`",
        "absent.yaml",
        "p.yaml:7:",
        "unknown type `fiel`",
        "`timeout` is \"soon\"",
        "has no source of `type: host`",
        "one `host` source only",
        "another etcdship is using it",
    ];
    says(&faults, || {
        assert!(Output::start(&[]).is_none() && Output::start(&[("pipeline", "absent.yaml")]).is_none());
        assert!(Scene::new("type: fiel").start(&[]).is_none());
        let rest = "transforms: { p: { type: parse_etcd, inputs: [a, b] } }\nsinks: { o: { type: stdout, inputs: [p] } }";
        for source in ["{ type: file, include: [DIR/log] }", "{ type: host }"] {
            assert!(
                Scene::of(&format!("sources: {{ a: {source}, b: {source} }}\n{rest}")).start(&[]).is_none()
            );
        }
        let scene = Scene::new(TO_FILE);
        assert!(scene.start(&[("timeout", "soon")]).is_none());
        let _first = scene.start(&[]).unwrap();
        assert!(scene.start(&[]).is_none());
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_signals_stay_fluent_bits_and_no_thread_stays_behind() {
    let status = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let is_wanted =
            |line: &&str| ["Threads", "SigIgn", "SigCgt"].iter().any(|name| line.starts_with(name));
        status.lines().filter(is_wanted).map(str::to_owned).collect::<Vec<_>>()
    };
    says(&["read 1 record"], || {
        // The C library takes a signal for itself when the first thread starts.
        std::thread::spawn(|| {
            loop {
                std::thread::park()
            }
        });
        let (before, scene) = (status(), Scene::new(TO_FILE));
        let output = scene.start(&[]).unwrap();
        assert_eq!(output.flush(c"etcd", &chunk_of("line")), OK);
        assert_eq!(status()[1..], before[1..]);
        drop(output);
        wait_until(|| status() == before);
    });
}
