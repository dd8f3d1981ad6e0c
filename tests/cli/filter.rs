//! The flags that choose inputs and records.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::binary::{etcdship, logs, repository};
use crate::samples::{STORY, line, line_numbers};

#[test]
fn flags_select_records() {
    let cases: &[(&[&str], &[u64])] = &[
        (&[], &[1, 2, 3, 4, 5, 6]),
        (&["--level", "warn"], &[3, 4, 5, 6]),
        (&["--level", "ERROR"], &[6]),
        (&["--level", "fatal"], &[]),
        (&["--tag", "no_leader"], &[2]),
        (&["--tag", "no_leader", "--tag", "slow_disk"], &[2, 5]),
        (&["--tag", "no_leader,slow_request"], &[2, 3, 4]),
        (&["--since", "2026-01-05T10:00:05Z"], &[5, 6]),
        (&["--until", "2026-01-05T11:00:02+01:00"], &[1, 2]),
        (&["--since", "2026-01-05 10:00:02", "--until", "2026-01-05 10:00:03"], &[2, 3]),
        (&["--since", "2026-01-05T05:00:06", "--timezone", "-05:00"], &[6]),
        (&["--slower-than", "499ms"], &[3, 4]),
        (&["--slower-than", "500ms"], &[4]),
        (&["--level", "warn", "--tag", "no_leader,slow_disk"], &[5]),
    ];
    for (flags, lines) in cases {
        assert_eq!(line_numbers(&etcdship(flags).feed(STORY).is_quiet().logs()), *lines, "{flags:?}");
    }
}

#[test]
fn a_span_counts_back_from_now() {
    let log =
        [3, 0].map(|hours| line(Timestamp::now() - SignedDuration::from_hours(hours), "hello")).concat();
    for (flags, number) in [(["--since", "1h"], 2), (["--since", "-1h"], 2), (["--until", "90m"], 1)] {
        assert_eq!(line_numbers(&etcdship(&flags).feed(&log).logs()), [number], "{flags:?}");
    }
}

#[test]
fn incident_events_can_be_had_alone_or_left_out() {
    let (example, event) = (repository("examples/outage"), r#""record_type":"incident""#);
    assert!(etcdship(&[&example, "--incidents"]).run().prints(event).logs().is_empty());
    etcdship(&[&example, "--no-incidents"]).run().is_quiet().hides(event).hides("request_primary");
}

#[test]
fn flags_say_whose_log_it_is() {
    let flags = ["--cluster", "prod", "--member", "cp-9", "--label", "env=a=b", "--label", "zone="];
    let records = etcdship(&flags).feed(STORY).logs();
    assert_eq!(records.len(), 6);
    for record in records {
        assert_eq!([&record["cluster_name"], &record["member_name"]], ["prod", "cp-9"]);
        assert_eq!(record["labels"], json!({"env": "a=b", "zone": ""}));
    }
}

#[test]
fn a_time_without_a_zone_is_in_the_zone_given() {
    for (flags, hour) in [(&[][..], 12), (&["--timezone", "+02:00"], 10), (&["--timezone", "local"], 17)] {
        let run = etcdship(flags).env("TZ", "EST5").feed("2026-01-05 12:00:00.000000 I | etcdmain: hello\n");
        assert_eq!(run.logs()[0]["timestamp"], format!("2026-01-05T{hour}:00:00.000000Z"));
    }
}

#[test]
fn an_unusual_kubernetes_prefix_can_be_named() {
    let record = &etcdship(&["--k8s-prefix", "/acme/east"]).feed(STORY).logs()[3];
    assert_eq!([&record["k8s_resource"], &record["k8s_name"]], ["secrets", "db"]);
}

#[test]
fn credentials_are_masked_in_every_format_unless_asked() {
    let (log, secret) = (repository("tests/fixtures/versions/3.4-auth.log"), "made-up-root-password");
    for format in ["json", "pretty", "compact", "logfmt", "raw"] {
        etcdship(&[&log, "--format", format]).run().is_quiet().hides(secret);
        etcdship(&[&log, "--format", format, "--no-mask"]).run().prints(secret);
    }
}

#[test]
fn files_globs_and_standard_input_are_merged_by_time() {
    let lines: Vec<_> = STORY.split_inclusive('\n').collect();
    let every_third = |first: usize| [lines[first], lines[first + 3]].concat();
    let run = etcdship(&["one.log", "more/*.log", "-", "--format", "raw"]);
    let run = run.file("one.log", every_third(2)).file("more/two.log", every_third(0)).feed(every_third(1));
    assert_eq!(run.is_quiet().stdout, STORY);
}

#[test]
fn a_missing_file_is_named_and_the_rest_is_read() {
    let run = etcdship(&["gone.log", "here.log"]).file("here.log", STORY).run();
    run.exits(1).says("cannot read gone.log");
    assert_eq!(logs(run.stdout.lines()).len(), 6);
}

#[test]
fn empty_input_is_no_failure() {
    assert_eq!(etcdship(&[]).run().is_quiet().stdout, "");
}

#[test]
fn bad_flags_are_explained_and_nothing_is_read() {
    let cases: &[(&[&str], &str)] = &[
        (&["--levle", "warn"], "--level"),
        (&["--level", "warning"], "'warn'"),
        (&["--format", "yaml"], "logfmt"),
        (&["--tag", "no_leder"], "--tag: there is no tag `no_leder`; did you mean `no_leader`?"),
        (&["--since", "25:45:10"], "--since: `25:45:10` is not a time"),
        (&["--since", "1h", "--until", "2h"], "is before the start of the range"),
        (&["--slower-than", "500"], "--slower-than: `500` is not a length of time; write it like 500ms"),
        (&["--label", "env"], "KEY=VALUE"),
        (&["--cluster", ""], "--cluster: the name is empty"),
        (&["--loki", "127.0.0.1:1"], "--loki: the URL must start with http://"),
        (&["--loki-tenant", "a"], "--loki <URL>"),
        (&["--kafka", "127.0.0.1:1"], "expected brokers and a topic"),
        (&["--header", "a: b"], "--http <URL>"),
        (&["--retry-for", "5s"], "--loki <URL>"),
    ];
    for (flags, words) in cases {
        assert_eq!(etcdship(flags).feed(STORY).exits(2).says(words).stdout, "");
    }
}

#[test]
fn each_bad_flag_is_reported_once() {
    let run = etcdship(&["--timezone", "Mars", "--since", "then", "--tag", "x"]).run();
    let flags: Vec<_> = run.exits(2).stderr.lines().map(|line| line.split(": ").nth(2).unwrap()).collect();
    assert_eq!(flags, ["--since", "--tag", "--timezone"]);
}
