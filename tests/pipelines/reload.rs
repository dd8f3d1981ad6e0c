//! Reloads, on a signal and when the file changes.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Outcome, Running, dead_address, etcdship, wait_until};
use crate::receiver::{Receiver, Reply};

struct Scene {
    running: Running,
    folder: PathBuf,
    reloads: usize,
}

impl Scene {
    /// Returns once the signal is handled, which the first record shows.
    fn start(pipeline: &Value, first_sink: &Receiver) -> Self {
        let invocation =
            etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).file("etcd.log", lines(0..1));
        let scene = Self { folder: invocation.path(""), running: invocation.start(), reloads: 0 };
        wait_until(|| !first_sink.requests().is_empty());
        scene
    }

    fn log(&self, text: &str) {
        append(&self.folder, text);
    }

    fn reload(&mut self, pipeline: impl ToString) {
        std::fs::write(self.folder.join("p.yaml"), pipeline.to_string()).unwrap();
        self.running.signal(Signal::HUP);
        self.await_reload();
    }

    fn await_reload(&mut self) {
        self.reloads += 1;
        let said = || {
            ["reloaded p.yaml", "cannot reload p.yaml"].map(|it| self.running.stderr().matches(it).count())
        };
        wait_until(|| said().iter().sum::<usize>() == self.reloads);
    }

    fn stop(self) -> Outcome {
        self.running.signal(Signal::TERM);
        self.running.wait()
    }
}

fn append(folder: &std::path::Path, text: &str) {
    std::fs::File::options()
        .append(true)
        .open(folder.join("etcd.log"))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

fn lines(numbers: Range<u64>) -> String {
    numbers
        .map(|number| {
            format!(
                "{}\n",
                json!({ "level": "info", "ts": jiff::Timestamp::now(), "msg": format!("line {number}") })
            )
        })
        .collect()
}

fn numbers(receivers: &[&Receiver]) -> Vec<u64> {
    let records = receivers.iter().flat_map(|receiver| receiver.records());
    records.filter_map(|record| record["message"].as_str()?.strip_prefix("line ")?.parse().ok()).collect()
}

fn pipeline(sinks: Value) -> Value {
    json!({
        "watch_config": false,
        "sources": { "etcd": { "type": "file", "include": ["etcd.log"], "follow": true } },
        "transforms": {
            "parsed": { "type": "parse_etcd", "inputs": ["etcd"] },
            "tagged": { "type": "incidents", "inputs": ["parsed"] },
        },
        "sinks": sinks,
    })
}

fn http(uri: &str) -> Value {
    json!({ "type": "http", "inputs": ["tagged"], "uri": uri, "batch": { "timeout_secs": 0.01 } })
}

#[test]
fn a_hundred_reloads_under_load_lose_and_repeat_nothing() {
    let (healthy, mended, (dead, _reserved)) = (Receiver::accepting(), Receiver::accepting(), dead_address());
    let (dead, mut random) = (format!("http://{dead}"), fastrand::Rng::with_seed(6));
    let mut config = pipeline(json!({ "healthy": http(&healthy.url), "sick": http(&mended.url) }));
    config["state_dir"] = json!("state");
    let mut scene = Scene::start(&config, &healthy);
    let (written, is_done) = (Arc::new(AtomicU64::new(1)), Arc::new(AtomicBool::new(false)));
    let (folder, count, ends) = (scene.folder.clone(), Arc::clone(&written), Arc::clone(&is_done));
    let writer = std::thread::spawn(move || {
        while !ends.load(Ordering::Relaxed) {
            let first = count.fetch_add(25, Ordering::Relaxed);
            append(&folder, &lines(first..first + 25));
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    for round in 0..100 {
        match round {
            40 => config["sinks"]["sick"]["uri"] = json!(dead),
            // The dead sink has had time to fall behind.
            45 => {
                wait_until(|| scene.running.stderr().contains("retrying"));
                std::thread::sleep(Duration::from_secs(2));
                config["sinks"]["sick"]["uri"] = json!(mended.url);
            }
            _ => match random.usize(..6) {
                0 => config["sinks"]["healthy"]["uri"] = json!(format!("{}/{round}", healthy.url)),
                1 => config["sinks"]["sick"]["batch"]["max_events"] = json!(50 + round),
                2 => config["transforms"]["parsed"]["labels"] = json!({ "round": round.to_string() }),
                3 => config["sources"]["etcd"]["exclude"] = json!([format!("*.{round}")]),
                4 if config["sinks"].as_object_mut().unwrap().shift_remove("extra").is_some() => {}
                4 => {
                    config["sinks"]["extra"] =
                        json!({ "type": "file", "inputs": ["parsed"], "path": "extra.log" })
                }
                _ => {
                    let transforms = config["transforms"].as_object_mut().unwrap();
                    let had = transforms.shift_remove("all").is_some();
                    transforms.extend((!had).then(|| {
                        ("all".into(), json!({ "type": "filter", "inputs": ["parsed"], "level": "debug" }))
                    }));
                    transforms["tagged"]["inputs"] = json!([if had { "parsed" } else { "all" }]);
                }
            },
        }
        scene.reload(&config);
        std::thread::sleep(Duration::from_millis(random.u64(..40)));
    }
    is_done.store(true, Ordering::Relaxed);
    writer.join().unwrap();
    let all: Vec<u64> = (0..written.load(Ordering::Relaxed)).collect();
    wait_until(|| [&healthy, &mended].iter().all(|sink| numbers(&[sink]).len() >= all.len()));
    scene.stop().exits(0).hides("cannot reload");
    assert!(numbers(&[&healthy]) == all && numbers(&[&mended]) == all, "of {} lines", all.len());
    let rounds: std::collections::HashSet<_> =
        healthy.records().iter().map(|it| it["labels"].to_string()).collect();
    assert!(rounds.len() > 2, "the changes took effect: {rounds:?}");
}

#[test]
fn a_successor_gets_just_the_part_of_a_batch_that_was_not_delivered() {
    for buffer in
        [Value::Null, json!({ "type": "disk" }), json!({ "type": "memory", "when_full": "drop_newest" })]
    {
        let mut requests = 0;
        let failing = Receiver::answering(move |_| {
            requests += 1;
            Reply::new(if requests <= 4 { 200 } else { 503 }, "")
        });
        let (mended, mut config) = (Receiver::accepting(), pipeline(json!({ "out": http(&failing.url) })));
        (config["state_dir"], config["sinks"]["out"]["buffer"]) = (json!("state"), buffer);
        config["sinks"]["out"]["batch"]["max_events"] = json!(10);
        let mut scene = Scene::start(&config, &failing);
        scene.log(&lines(1..100));
        wait_until(|| failing.requests().len() > 4);
        config["sinks"]["out"]["uri"] = json!(mended.url);
        scene.reload(&config);
        wait_until(|| numbers(&[&mended]).contains(&99));
        scene.stop().exits(0).says("changed `out`").says("out: 100 delivered");
        assert_eq!(numbers(&[&failing, &mended]), Vec::from_iter(0..100));
    }
}

#[test]
fn a_sink_that_hangs_is_replaced_too() {
    let (hanging, mended) = (Receiver::answering(|_| Reply::Never), Receiver::accepting());
    let mut scene = Scene::start(&pipeline(json!({ "out": http(&hanging.url) })), &hanging);
    scene.reload(pipeline(json!({ "out": http(&mended.url) })));
    wait_until(|| numbers(&[&mended]) == [0]);
    scene.stop().exits(0);
}

#[test]
fn removing_a_dead_sink_keeps_what_it_held_and_lets_the_checkpoint_move() {
    let cases = [
        ("disk", "0 rejected, 1 left in the buffer", "state/buffer/dead"),
        ("memory", "1 rejected", "state/dead-letters/dead.ndjson"),
    ];
    for (medium, balance, kept_in) in cases {
        let (healthy, (dead, _reserved)) = (Receiver::accepting(), dead_address());
        let mut config =
            pipeline(json!({ "healthy": http(&healthy.url), "dead": http(&format!("http://{dead}")) }));
        config["state_dir"] = json!("state");
        config["sinks"]["dead"]["buffer"] = json!({ "type": medium });
        let mut scene = Scene::start(&config, &healthy);
        config["sinks"].as_object_mut().unwrap().shift_remove("dead");
        scene.reload(&config);
        wait_until(|| scene.running.stderr().contains(&format!("removed dead: 0 delivered, {balance}")));
        let folder = scene.folder.clone();
        let outcome = scene.stop();
        outcome.exits(1).says(&format!("etcdship replay {kept_in}"));
        etcdship(&["replay", folder.join(kept_in).to_str().unwrap()]).run().exits(0).prints("line 0");
        append(&folder, &lines(1..2));
        let mut again = etcdship(&["run", "p.yaml"]);
        again.command.current_dir(&folder);
        let _running = again.start();
        wait_until(|| numbers(&[&healthy]).contains(&1));
        assert_eq!(numbers(&[&healthy]), [0, 1]);
    }
}

#[test]
fn a_sink_that_is_renamed_or_given_another_buffer_in_an_outage_loses_nothing() {
    for state_dir in [Value::Null, json!("state")] {
        let is_up = Arc::<AtomicBool>::default();
        let seen = Arc::clone(&is_up);
        let receiver = Receiver::answering(move |_| {
            Reply::new(if seen.load(Ordering::Relaxed) { 200 } else { 503 }, "")
        });
        let mut config = pipeline(json!({ "old": http(&receiver.url) }));
        config["state_dir"] = state_dir;
        let mut scene = Scene::start(&config, &receiver);
        scene.log(&lines(1..10_000));
        wait_until(|| receiver.requests().len() > 3);
        config["sinks"] = json!({ "new": http(&receiver.url) });
        scene.reload(&config);
        scene.log(&lines(10_000..20_000));
        config["sinks"]["new"]["buffer"] = json!({ "type": "memory", "max_size": "1MiB" });
        scene.reload(&config);
        is_up.store(true, Ordering::Relaxed);
        wait_until(|| numbers(&[&receiver]).contains(&19_999));
        scene.stop().exits(0).says("new: 20000 delivered").hides("cannot reload");
        assert!(numbers(&[&receiver]) == Vec::from_iter(0..20_000));
    }
}

#[test]
fn two_sinks_cannot_exchange_their_names() {
    let (one, other) = (Receiver::accepting(), Receiver::accepting());
    let mut scene = Scene::start(&pipeline(json!({ "a": http(&one.url), "b": http(&other.url) })), &one);
    scene.reload(pipeline(json!({ "a": http(&other.url), "b": http(&one.url) })));
    scene.stop().exits(0).says("each other's undelivered records").hides("reloaded");
}

#[test]
fn a_sink_that_is_renamed_while_another_holds_all_up_misses_nothing() {
    let (healthy, mended, (dead, _reserved)) = (Receiver::accepting(), Receiver::accepting(), dead_address());
    let mut config =
        pipeline(json!({ "dead": http(&format!("http://{dead}")), "healthy": http(&healthy.url) }));
    config["drain_for"] = json!("1s");
    config["sinks"]["dead"]["buffer"] = json!({ "type": "memory", "max_size": "64KiB" });
    let mut scene = Scene::start(&config, &healthy);
    scene.log(&lines(1..30_000));
    wait_until(|| numbers(&[&healthy]).len() > 1);
    std::thread::sleep(Duration::from_secs(1));
    let renamed = config.to_string().replace("healthy", "renamed");
    scene.reload(&renamed);
    std::thread::sleep(Duration::from_secs(4));
    scene.reload(renamed.replace(&format!("http://{dead}"), &mended.url));
    wait_until(|| numbers(&[&mended]).contains(&29_999));
    scene.stop().exits(0).hides("filtered");
    let mut numbers = numbers(&[&healthy]);
    numbers.sort_unstable();
    assert!(numbers == Vec::from_iter(0..30_000), "{} arrived", numbers.len());
}

#[test]
fn an_open_incident_outlives_a_change_of_every_component_and_of_names() {
    let receiver = Receiver::accepting();
    let mut config = pipeline(json!({ "out": http(&receiver.url) }));
    let mut scene = Scene::start(&config, &receiver);
    let slow_sync = || {
        let line = json!({ "level": "warn", "ts": jiff::Timestamp::now(), "caller": "wal/wal.go:805", "msg": "slow fdatasync", "took": "2s" });
        format!("{line}\n")
    };
    let stamps = || -> Vec<Value> {
        let evidence = receiver.records().into_iter().filter(|record| record["message"] == "slow fdatasync");
        evidence.map(|record| record["incident_id"].clone()).collect()
    };
    scene.log(&slow_sync());
    wait_until(|| stamps().len() == 1);
    config["sources"]["etcd"]["exclude"] = json!(["*.tmp"]);
    config["transforms"]["tagged"]["repeated_failures"] = json!(9);
    config["sinks"]["out"]["compression"] = json!("gzip");
    scene.reload(&config);
    scene.log(&slow_sync());
    wait_until(|| stamps().len() == 2);
    config["transforms"]["parsed"]["cluster_name"] = json!("prod");
    scene.reload(config.to_string().replace("\"etcd\"", "\"logs\"").replace("tagged", "judged"));
    scene.log(&slow_sync());
    wait_until(|| stamps().len() >= 3);
    scene.stop().exits(0).says("changed `etcd`, `tagged`, `out`").says("removed `etcd`, `tagged`");
    assert!(stamps()[0].is_string() && stamps() == [(); 3].map(|()| stamps()[0].clone()), "{:?}", stamps());
    assert_eq!(numbers(&[&receiver]), [0]);
}

#[test]
fn a_file_that_cannot_be_used_is_reported_and_the_old_pipeline_runs_on() {
    let (receiver, other) = (Receiver::accepting(), Receiver::accepting());
    let mut scene = Scene::start(&pipeline(json!({ "out": http(&receiver.url) })), &receiver);
    let changed = |pointer: &str, key: &str, value: Value| {
        let mut config = pipeline(json!({ "out": http(&other.url) }));
        config.pointer_mut(pointer).unwrap()[key] = value;
        config.to_string()
    };
    let cases = [
        ("sources: [".to_owned(), "not valid YAML"),
        (changed("/sinks/out", "compresion", json!("gzip")), "did you mean `compression`"),
        (changed("/sinks/out", "tls", json!({ "ca_file": "absent.pem" })), "absent.pem"),
        (changed("", "state_dir", json!("state")), "`state_dir` takes a restart"),
        (changed("/sources/etcd", "follow", json!(false)), "`etcd` cannot be read again"),
    ];
    for (number, (text, words)) in (1..).zip(cases) {
        scene.reload(text);
        assert!(scene.running.stderr().contains(words), "{}", scene.running.stderr());
        scene.log(&lines(number..number + 1));
        wait_until(|| numbers(&[&receiver]).contains(&number));
    }
    scene.stop().exits(0).hides("reloaded");
    assert!(other.requests().is_empty());
}

#[test]
fn a_port_that_is_taken_does_not_end_a_run_that_can_be_reloaded_again() {
    let (receiver, taken) = (Receiver::accepting(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut config = pipeline(json!({ "out": http(&receiver.url) }));
    let mut scene = Scene::start(&config, &receiver);
    for (address, words) in
        [(taken.local_addr().unwrap().to_string(), "trying again"), ("127.0.0.1:0".into(), "listening on")]
    {
        config["sources"]["etcd"] = json!({ "type": "http", "address": address });
        scene.reload(&config);
        wait_until(|| scene.running.stderr().contains(words));
    }
    scene.stop().exits(0);
}

#[test]
fn the_swap_of_a_config_map_is_noticed() {
    let (first, second) = (Receiver::accepting(), Receiver::accepting());
    let watched = |url: &str| {
        let mut config = pipeline(json!({ "out": http(url) }));
        config.as_object_mut().unwrap().shift_remove("watch_config");
        config.to_string()
    };
    let invocation = etcdship(&["run", "p.yaml"]).file("etcd.log", lines(0..1));
    let invocation =
        invocation.file("..1/p.yaml", watched(&first.url)).file("..2/p.yaml", watched(&second.url));
    for (target, link) in [("..1", "..data"), ("..data/p.yaml", "p.yaml"), ("..2", "..data_tmp")] {
        std::os::unix::fs::symlink(target, invocation.path(link)).unwrap();
    }
    let mut scene = Scene { folder: invocation.path(""), running: invocation.start(), reloads: 0 };
    wait_until(|| numbers(&[&first]) == [0]);
    std::fs::rename(scene.folder.join("..data_tmp"), scene.folder.join("..data")).unwrap();
    scene.await_reload();
    scene.log(&lines(1..2));
    wait_until(|| numbers(&[&second]) == [1]);
    scene.stop().exits(0);
}
