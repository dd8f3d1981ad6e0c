//! Signals, deadlines and pipes.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::binary::{dead_address, wait_until};
use crate::receiver::{Receiver, Reply};
use crate::scene::{BURST, Scene, bulk, lines, numbers};

#[test]
fn a_stop_delivers_a_half_full_batch_and_loses_no_open_record() {
    for state in ["state_dir: state", ""] {
        let (scene, receiver) =
            (Scene::with(lines(0..3) + "panic: boom\n\ngoroutine 1 [running]:\n"), Receiver::accepting());
        let pipeline = format!(
            "{state}\nsources: {{files: {{type: file, include: [etcd.log], follow: true}}}}\n\
             transforms: {{parsed: {{type: parse_etcd, inputs: [files]}}}}\n\
             sinks:\n  seen: {{type: stdout, inputs: [parsed]}}\n  \
             out: {{type: http, inputs: [parsed], uri: '{}', batch: {{timeout_secs: 600}}}}",
            receiver.url
        );
        scene.append("p.yaml", pipeline);
        let mut follower = scene.start("run p.yaml");
        follower.gives(0..3);
        follower.end(Signal::TERM).1.exits(0);
        let mut records = receiver.records();
        if !state.is_empty() {
            records.extend(scene.resume().logs());
        }
        assert_eq!((numbers(&records[..3]), records.len()), (vec![0, 1, 2], 4));
        assert!(records[3]["stacktrace"].as_str().unwrap().contains("goroutine 1"));
    }
}

#[test]
fn a_stop_ends_at_its_deadline_and_leaves_the_rest_for_the_next_run() {
    let (scene, hung) = (Scene::with(lines(0..5)), Receiver::answering(|_| Reply::Never));
    let follower = scene.follow(&format!("etcd.log --drain-for 500ms --http {}", hung.url));
    wait_until(|| !hung.requests().is_empty());
    let stopped = Instant::now();
    follower.stop().exits(0).says("5 left in the buffer");
    assert!((Duration::from_millis(500)..Duration::from_secs(15)).contains(&stopped.elapsed()));
    let receiver = Receiver::accepting();
    let _follower = scene.follow(&format!("etcd.log --http {}", receiver.url));
    wait_until(|| numbers(&receiver.records()) == [0, 1, 2, 3, 4]);
}

#[test]
fn a_second_signal_stops_at_once() {
    let (scene, hung) = (Scene::with(lines(0..5)), Receiver::answering(|_| Reply::Never));
    let follower = scene.follow(&format!("etcd.log --drain-for 1h --http {}", hung.url));
    wait_until(|| !hung.requests().is_empty());
    follower.running.signal(Signal::INT);
    wait_until(|| follower.running.stderr().contains("signal again"));
    follower.stop().exits(1).says("second signal");
    // By now the lines may be in the sink's buffer, or only in the file, or in both.
    let receiver = Receiver::accepting();
    let _follower = scene.follow(&format!("etcd.log --http {}", receiver.url));
    wait_until(|| numbers(&receiver.records()).starts_with(&[0, 1, 2, 3, 4]));
}

#[test]
fn a_closed_pipe_ends_a_follower_quietly_and_what_it_missed_is_kept() {
    let scene = Scene::with(bulk(0..BURST));
    let mut running = scene.command("-f etcd.log --state-dir state").start();
    BufReader::new(running.child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    running.wait().is_quiet();
    // The pipe took a few lines, but not a whole batch.
    assert_eq!(numbers(&scene.resume().logs()), Vec::from_iter(0..BURST));
}

#[test]
fn every_subcommand_takes_a_closed_pipe_quietly() {
    let scene = Scene::with(lines(0..5));
    scene.resume().is_quiet();
    for arguments in ["state state", "explain", "report etcd.log", "etcd.log", "-f etcd.log"] {
        let mut invocation = scene.command(arguments);
        invocation.command.stdout(std::io::pipe().unwrap().1);
        invocation.run().is_quiet();
    }
}

#[test]
fn a_followed_pipe_passes_lines_at_once_and_its_end_is_the_runs() {
    let scene = Scene::new();
    let mut follower = scene.start("-f");
    follower.running.write(&lines(0..2));
    follower.gives(0..2);
    follower.running.finish().is_quiet();
}

#[test]
fn the_end_of_a_followed_pipe_fails_if_delivery_does() {
    let (address, _held) = dead_address();
    let outcome =
        Scene::new().command(&format!("-f --drain-for 300ms --http http://{address}")).feed(lines(0..2));
    outcome.exits(1).says("0 delivered");
}
