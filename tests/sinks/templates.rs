//! Paths, URIs and bodies that depend on the record.

use serde_json::{Value, json};

use crate::binary::logs;
use crate::harness::{Outcome, dead_address, log, log_of, numbers, ship};
use crate::http::sink;
use crate::receiver::{Receiver, Reply};

fn numbers_in(outcome: &Outcome, file: &str) -> Vec<usize> {
    numbers(&logs(outcome.file(file).lines()))
}

#[test]
fn a_fields_text_stays_one_name_of_a_path() {
    let log = log_of(&["../../up", "..", "/a/b\n\"c\"", "up", ".hidden"]);
    let outcome = ship(&log, json!({"type": "file", "path": "out/{{ message }}/{{ k8s_name }}.log"}));
    outcome.exits(0);
    let folders = ["up", "none", "a_b__c_", "hidden"]
        .map(|folder| numbers_in(&outcome, &format!("out/{folder}/none.log")));
    assert_eq!(folders, [vec![0, 3], vec![1], vec![2], vec![4]]);
}

#[test]
fn more_files_than_are_kept_open_are_written_and_those_beyond_the_cap_share_one() {
    let outcome = ship(&log(100), json!({"type": "file", "path": "{{ etcd.n }}.log", "max_files": 97}));
    outcome.exits(0).says("max_files");
    assert!((0..97).all(|number| numbers_in(&outcome, &format!("{number}.log")) == [number]));
    assert_eq!(numbers_in(&outcome, "overflow.log"), [97, 98, 99]);
}

#[test]
fn a_fields_text_stays_in_its_part_of_a_uri_and_long_ones_stay_apart() {
    let (receiver, long) = (Receiver::accepting(), "x".repeat(500));
    let uri = format!("{}/in/{{{{ message }}}}?level={{{{ level }}}}", receiver.url);
    let log = log_of(&["../a?b#c", &format!("{long}1"), &format!("{long}2")]);
    ship(&log, sink(&receiver, json!({"uri": uri}))).settles(3, 0);
    let mut targets: Vec<_> = receiver.requests().into_iter().map(|request| request.target).collect();
    targets.sort();
    assert_eq!(targets[0], "/in/a_b_c?level=info");
    assert!(targets[1] != targets[2] && targets[1].len() < 100);
}

#[test]
fn a_webhook_gets_one_message_a_record_in_which_text_is_only_text() {
    let said = "\"},\"x\":\"\\ <!channel> @everyone [a](b) `*c*`";
    for (escape, shown) in [
        ("none", said),
        ("slack", "\"},\"x\":\"\\ &lt;!channel&gt; @\u{200b}everyone [a]\u{200b}(b) '*c*'"),
        ("markdown", "\"},\"x\":\"\\\\ \\<\u{200b}!channel\\> @\u{200b}everyone \\[a]\u{200b}(b) '\\*c\\*'"),
    ] {
        let receiver = Receiver::accepting();
        let body = json!({"blocks": [{"text": "<!here> {{ message }}{{ k8s_name }}"}], "n": 1});
        ship(&log_of(&[said, "next"]), sink(&receiver, json!({"body": body, "escape": escape})))
            .settles(2, 0);
        let sent: Vec<Value> = receiver
            .requests()
            .iter()
            .map(|request| serde_json::from_slice(&request.body).unwrap())
            .collect();
        assert_eq!(
            sent,
            [shown, "next"].map(|text| json!({"blocks": [{"text": format!("<!here> {text}")}], "n": 1}))
        );
    }
}

#[test]
fn a_webhooks_path_is_a_secret() {
    let receiver = Receiver::answering(|request| Reply::new(404, format!("no {}", request.target)));
    let (address, _held) = dead_address();
    for base in [&receiver.url, &format!("http://{address}")] {
        let sink = json!({"type": "http", "uri": format!("{base}/sesame"), "body": r#"{"text":"{{ message }}"}"#, "retry_for": "0s"});
        ship(&log(1), sink).exits(1).says(base).hides("sesame");
    }
}
