//! The everyday questions: `--grep`, `-C`, `--incident`, `--fields`, `--top`, and times of day.

use serde_json::{Value, json};

use crate::binary::{Outcome, etcdship, repository};
use crate::samples::{STORY, line, line_numbers};

fn story(flags: &[&str]) -> Outcome {
    etcdship(flags).feed(STORY)
}

fn outage(flags: &[&str]) -> Vec<Value> {
    rows(&etcdship(&[&[&*repository("examples/outage")], flags].concat()).run())
}

fn rows(outcome: &Outcome) -> Vec<Value> {
    assert!(!outcome.stderr.contains("delivered"), "{}", outcome.stderr);
    outcome.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn grep_searches_the_logged_line_and_every_field() {
    for (pattern, wanted) in [
        ("shop/cart", &[3][..]),
        ("(?i)GOODBYE|hello", &[1, 6]),
        (r#""took":"2s""#, &[5]),
        ("slow_disk", &[5]),
        ("^cart$", &[3]),
        ("1500", &[4]),
        ("absent", &[]),
    ] {
        assert_eq!(line_numbers(&story(&["--grep", pattern]).logs()), wanted, "{pattern}");
    }
    assert_eq!(line_numbers(&story(&["--grep", "shop", "--slower-than", "1s"]).logs()), [4]);
    story(&["--grep", "("]).exits(2).says("--grep: bad pattern");
}

#[test]
fn context_is_of_the_same_stream_and_crosses_batches() {
    let log = |name: &str| -> String {
        let at = |number: i64| jiff::Timestamp::from_second(1_767_607_200 + number).unwrap();
        (1..=6000).map(|number| line(at(number), &format!("{name} {number}."))).collect()
    };
    let run = etcdship(&["a.log", "b.log", "--grep", r"a (1|4000|4001)\.", "-C", "1000"]);
    let records = run.file("a.log", log("a")).file("b.log", log("b")).run().logs();
    assert_eq!(line_numbers(&records), Vec::from_iter((1..=1001).chain(3000..=5001)));
    assert!(records.iter().all(|record| record["log_file"] == "a.log"));
    story(&["-C", "2"]).exits(2).says("something to match");
}

#[test]
fn the_start_of_an_incidents_id_selects_its_lines_and_events() {
    let all = outage(&[]);
    let id =
        all.iter().find(|record| record["incident_kind"] == "leader_change").unwrap()["incident_id"].clone();
    let wanted = Vec::from_iter(all.into_iter().filter(|record| record["incident_id"] == id));
    assert_eq!(outage(&["--incident", &id.as_str().unwrap()[..8]]), wanted);
    story(&["--incident", "quorum_loss"]).exits(2).says("hex digits");
}

#[test]
fn fields_are_written_alone_and_in_their_order() {
    let flags = |format| {
        [
            "--grep",
            "fdatasync",
            "--where",
            "record_type == 'log'",
            "--fields",
            "etcd.took,k8s_name,level",
            "--format",
            format,
        ]
    };
    for (format, wanted) in [
        ("json", "{\"etcd.took\":\"2s\",\"level\":\"warn\"}\n"),
        ("logfmt", "etcd.took=2s level=warn\n"),
        ("pretty", "etcd.took  k8s_name  level\n2s         -         warn\n"),
    ] {
        assert_eq!(story(&flags(format)).exits(0).stdout, wanted);
    }
    story(&flags("raw")).exits(2).says("no fields");
    story(&["--fields", "levle"]).exits(2).says("--fields").says("`level`");
}

#[test]
fn top_ranks_by_the_chosen_measure() {
    let again = STORY.lines().nth(2).unwrap().replace(":03.", ":09.");
    let top = |by| {
        rows(
            &etcdship(&["--top", "k8s_name", "--by", by, "--limit", "1", "--k8s-prefix", "/acme/east"])
                .feed(format!("{STORY}{again}\n")),
        )
    };
    assert_eq!(
        top("count"),
        [json!({"k8s_name": "cart", "count": 2, "total_ms": 1000.0, "worst_ms": 500.0})]
    );
    assert_eq!([&top("total_ms")[0]["k8s_name"], &top("worst_ms")[0]["k8s_name"]], ["db"; 2]);
    story(&["--top", "k8s_nam"]).exits(2).says("`k8s_name`");
}

#[test]
fn top_counts_a_request_once() {
    let lines = outage(&["--where", "has(request_id)"]);
    let requests = lines.iter().map(|record| (record["log_stream"].as_str(), record["request_id"].as_str()));
    let requests = std::collections::BTreeSet::from_iter(requests).len();
    let counted = &outage(&["--where", "has(request_id)", "--top", "record_type"])[0]["count"];
    assert!(requests < lines.len() && *counted == requests, "{counted} of {requests}");
}

#[test]
fn top_keeps_the_leader_and_says_so_when_it_cannot_count_all() {
    let message =
        |number: usize| if number.is_multiple_of(10) { "often".to_owned() } else { format!("rare {number}") };
    let log = String::from_iter((0..130_000).map(|number| message(number) + "\n"));
    let outcome = etcdship(&["--top", "message", "--limit", "1", "--no-incidents"]).feed(log);
    assert_eq!(rows(outcome.says("too many values to count exactly"))[0]["count"], 13_000);
}

#[test]
fn a_time_of_day_is_on_the_logs_own_date() {
    assert_eq!(line_numbers(&story(&["--since", "10:00:03", "--until", "10:00:04"]).logs()), [3, 4]);
    assert_eq!(line_numbers(&story(&["--since", "11:00:06", "--timezone", "+01:00"]).logs()), [6]);
    story(&["--since", "12:00"]).exits(0).says("the log covers 2026-01-05T10:00:01");
    story(&["report", "--since", "12:00"]).exits(1).says("the log covers 2026-01-05T10:00:01");
    let two_days = format!("{STORY}{}", STORY.replace("01-05", "01-06"));
    etcdship(&["--since", "10:00:03"]).feed(two_days).exits(0).says("2026-01-06");
}

#[test]
fn member_does_not_rename_several_members() {
    for command in [&[][..], &["report"]] {
        let outcome =
            etcdship(&[command, &[&repository("examples/outage"), "--member", "etcd-2"]].concat()).run();
        assert_ne!(outcome.says("--where").status, Some(0));
    }
    etcdship(&[&repository("examples/outage/etcd-2.log"), "--member", "second"])
        .run()
        .exits(0)
        .prints("second");
}

#[test]
fn pretty_shows_a_request_once() {
    let flags = [&*repository("examples/outage"), "--where", "has(request_id)", "--format", "pretty"];
    let shown = etcdship(&flags).run().exits(0).stdout.lines().count();
    assert_eq!(outage(&["--where", "has(request_id)", "--top", "record_type"])[0]["count"], shown);
}

#[test]
fn grep_finds_what_is_not_kept_as_text_whatever_the_pattern_looks_like() {
    for (pattern, slow) in [
        ("(?i)e4207be1", "[e]4207be1"),
        ("true", "[t]rue"),
        ("x?e4207be1", "[e]4207be1"),
        ("25T09:07:1", "25[T]09:07:1"),
    ] {
        assert_eq!(outage(&["--grep", pattern]), outage(&["--grep", slow]), "{pattern}");
    }
    assert_eq!(outage(&["--grep", "cp-3 lost leader"])[0]["member_name"], "cp-3");
}

#[test]
fn what_would_mislead_is_refused_or_explained() {
    story(&["--since", "10:00:03", "--state-dir", "state"]).exits(2).says("give the date");
    story(&["--top", "level", "--grep", "a", "-C", "1"]).exits(2).says("--context");
    story(&["--incident", "ffff"]).says("no incident's id");
    assert!(story(&["--since", "10:00:04", "--until", "10:00:02"]).says("nothing is in").logs().is_empty());
}

#[test]
fn a_quick_failure_counts_for_its_key_and_is_shown_with_its_object() {
    let failure = r#"{"level":"warn","ts":"2026-01-05T10:00:07Z","caller":"a/b.go:1","msg":"failed to apply request","took":"2µs","request":"header:<ID:7 > put:<key:\"/registry/pods/shop/cart\" value_size:1 >","error":"etcdserver: no space"}"#;
    let log = format!("{STORY}{failure}\n");
    etcdship(&["--format", "pretty"]).feed(&log).prints("pods shop/cart error: etcdserver: no space");
    let report: Value =
        serde_json::from_str(&etcdship(&["report", "--format", "json"]).feed(&log).stdout).unwrap();
    let key = &report["requests"]["by_key"][1];
    assert_eq!(json!([key["name"], key["slow"], key["failed"]]), json!(["/registry/pods/shop/cart", 1, 1]));
}

#[test]
fn compact_keeps_the_users_labels() {
    story(&["--label", "env=prod", "--format", "compact"]).prints("labels.env=prod");
}
