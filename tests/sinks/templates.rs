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

#[test]
fn records_share_a_request_by_their_headers_which_stay_text_and_are_capped() {
    let (receiver, log) = (Receiver::accepting(), log_of(&["a", "b\r\nX-Other: 1", "a", "c"]));
    let options = json!({"request": {"headers": {"X-Team": "of {{ message }}"}}, "max_uris": 2});
    ship(&log, sink(&receiver, options)).settles(4, 0).says("max_uris");
    let mut sent = Vec::from_iter(
        receiver.requests().iter().map(|it| (it.header("x-team").to_owned(), numbers(&it.records()))),
    );
    sent.sort();
    let changed = format!("of b__X-Other__1-{:08x}", xxhash_rust::xxh3::xxh3_64(b"b\r\nX-Other: 1") as u32);
    let wanted = [("of a", vec![0, 2]), (&*changed, vec![1]), ("of overflow", vec![3])];
    assert_eq!(sent, wanted.map(|(header, numbers)| (header.to_owned(), numbers)));
}

#[test]
fn each_loki_tenant_gets_its_own_records() {
    let receiver = Receiver::accepting();
    let sink = json!({"type": "loki", "endpoint": receiver.url, "tenant_id": "{{ message }}", "max_tenants": 2, "compression": "none"});
    ship(&log_of(&["eu", "../us|eu", "eu", "more"]), sink).settles(4, 0);
    let entries = |body: &[u8]| {
        serde_json::from_slice::<Value>(body).unwrap()["streams"][0]["values"].as_array().unwrap().len()
    };
    let mut sent = Vec::from_iter(
        receiver.requests().iter().map(|it| format!("{} {}", it.header("x-scope-orgid"), entries(&it.body))),
    );
    sent.sort();
    assert_eq!(sent[..2], ["eu 2", "overflow 1"]);
    assert!(sent[2].starts_with("us_eu-"), "a changed name has a hash: {sent:?}");
}

#[test]
fn a_template_is_refused_where_it_would_be_sent_as_it_is() {
    for sink in [
        json!({"type": "loki", "endpoint": "http://127.0.0.1:1/{{ level }}"}),
        json!({"type": "otlp", "endpoint": "http://127.0.0.1:1", "request": {"headers": {"a": "{{ level }}"}}}),
    ] {
        ship(&log(1), sink).exits(2).says("takes no `{{ field }}`");
    }
}
