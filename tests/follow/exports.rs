//! What a log store has exported, when it is resumed or followed.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::scene::{Scene, lines};

fn document(lines: &str) -> String {
    let values = Vec::from_iter(lines.lines().map(|line| ["1767607200000000000", line]));
    json!({ "streams": [{ "stream": { "pod": "etcd-0" }, "values": values }] }).to_string()
}

#[test]
fn an_answer_on_one_long_line_is_read_whole_in_every_mode() {
    let (scene, padding) = (Scene::new(), format!(",\"padding\":\"{}\"}}\n", "x".repeat(30_000)));
    scene.put("answer.json", document(&lines(0..120).replace("}\n", &padding)));
    scene.in_every_mode("answer.json").gives(0..120).exits(0);
}

#[test]
fn a_file_of_documents_that_never_falls_silent_is_passed_on_as_it_grows() {
    let scene = Scene::with(document(&lines(0..1)) + "\n");
    let (mut follower, is_done) = (scene.follow("etcd.log"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (1..1200).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                scene.append("etcd.log", document(&lines(number..number + 1)) + "\n");
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            assert!(is_done.load(Ordering::SeqCst), "nothing came while the file grew");
        });
        follower.gives(0..5);
        is_done.store(true, Ordering::SeqCst);
    });
}

#[test]
fn a_pretty_printed_answer_needs_no_last_newline() {
    let (scene, answer) = (Scene::new(), document(&lines(0..5)).parse::<serde_json::Value>().unwrap());
    scene.put("answer.json", format!("{answer:#}"));
    scene.in_every_mode("answer.json").gives(0..5).exits(0);
}
