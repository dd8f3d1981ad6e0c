//! The Loki sink. The first tests run against the double and, given `LOKI_URL`, a real Loki with
//! default limits and no tenants.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Outcome, Pipeline, all_but, line, log, log_with, numbers, ship, wait_until, with};
use crate::loki_double::{Entry, Limits, Loki, Pairs};
use crate::receiver::{Receiver, Reply};

struct Server {
    url: String,
    double: Option<Loki>,
    /// A label that keeps this test's streams apart from all others in a real Loki.
    run: String,
}

impl Server {
    fn double(limits: Limits) -> Self {
        let double = Loki::start(limits);
        Self { url: double.receiver.url.clone(), double: Some(double), run: "1".into() }
    }

    fn real() -> Self {
        let url = std::env::var("LOKI_URL").expect("LOKI_URL is not set");
        Self { url, double: None, run: fastrand::u64(..).to_string() }
    }

    fn sink(&self, more: Value) -> Value {
        let mut sink = with(json!({"type": "loki", "endpoint": self.url}), more);
        sink["labels"]["run"] = json!(self.run);
        sink
    }

    fn ship(&self, log: &str, more: Value) -> Outcome {
        ship(log, self.sink(more))
    }

    /// Oldest first, without the labels and metadata that Loki or the test has added.
    fn entries(&self) -> Vec<Entry> {
        let mut entries = self.double.as_ref().map_or_else(|| self.query(), Loki::entries);
        for entry in &mut entries {
            entry.labels.retain(|name, _| !["run", "service_name", "__stream_shard__"].contains(&&**name));
            entry.metadata.remove("detected_level");
        }
        entries.sort_by_key(|entry| entry.time);
        entries
    }

    fn numbers(&self) -> Vec<usize> {
        numbers(&self.entries().iter().map(record).collect::<Vec<_>>())
    }

    #[tokio::main(flavor = "current_thread")]
    async fn query(&self) -> Vec<Entry> {
        let query = [("query", &*format!("{{run=\"{}\"}}", self.run)), ("since", "150m"), ("limit", "5000")];
        let url =
            reqwest::Url::parse_with_params(&format!("{}/loki/api/v1/query_range", self.url), query).unwrap();
        let request = reqwest::Client::builder().no_proxy().build().unwrap().get(url);
        let response =
            request.header("X-Loki-Response-Encoding-Flags", "categorize-labels").send().await.unwrap();
        let text = response.text().await.unwrap();
        let answer: Value = serde_json::from_str(&text).expect(&text);
        let pairs = |value: &Value| serde_json::from_value(value.clone()).unwrap_or_default();
        let mut entries = Vec::new();
        for stream in answer["data"]["result"].as_array().unwrap() {
            entries.extend(stream["values"].as_array().unwrap().iter().map(|value| Entry {
                labels: pairs(&stream["stream"]),
                time: Timestamp::from_nanosecond(value[0].as_str().unwrap().parse().unwrap()).unwrap(),
                line: value[1].as_str().unwrap().to_owned(),
                metadata: pairs(&value[2]["structuredMetadata"]),
            }));
        }
        entries
    }
}

fn record(entry: &Entry) -> Value {
    serde_json::from_str(&entry.line).unwrap()
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Pairs {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

fn minutes_ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

macro_rules! against_both {
    ($($test:ident),+ $(,)?) => {
        mod double {
            $(#[test]
            fn $test() {
                super::$test(|| super::Server::double(super::Limits::default()));
            })+
        }

        mod real {
            $(#[test]
            #[ignore = "needs LOKI_URL"]
            fn $test() {
                super::$test(super::Server::real);
            })+
        }
    };
}

against_both! {
    every_encoding_has_the_documented_layout,
    a_body_of_many_snappy_blocks_arrives_whole,
    any_text_can_be_a_label_or_metadata,
    old_records_get_one_explanation_and_its_remedy_works,
    a_partial_refusal_costs_only_the_records_it_names,
    a_crash_of_a_thousand_goroutines_is_cut_to_fit,
    records_too_far_behind_are_counted_in_every_stream,
    times_that_are_wrong_in_several_ways_cost_no_other_record,
    a_request_above_the_internal_limit_is_split,
    a_wrong_path_is_named,
}

fn every_encoding_has_the_documented_layout(server: fn() -> Server) {
    let time = minutes_ago(1).round(jiff::Unit::Microsecond).unwrap();
    let slow = json!({
        "level": "warn", "ts": time.to_string(), "msg": "apply request took too long", "took": "5.8s",
        "prefix": "read-only range ", "request": "key:\"/registry/leases/a/b\" ", "error": "etcdserver: leader changed",
    });
    let log = format!("{slow}\n");
    let printed = ship(&log, json!({"type": "stdout"})).stdout;
    for compression in ["snappy", "gzip", "none"] {
        let server = server();
        server.ship(&log, json!({"compression": compression})).settles(1, 0);
        let [entry] = &server.entries()[..] else { panic!("not one entry") };
        let record = record(entry);
        let text = |name| record[name].as_str().unwrap();
        let tags: Vec<_> = record["tags"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        assert!(tags.len() > 1);
        assert_eq!((entry.time, &*entry.line), (time, printed.trim_end()));
        let labels = [
            ("job", "etcd"),
            ("record_type", "log"),
            ("cluster_name", "prod"),
            ("instance", text("log_stream")),
        ];
        assert_eq!(entry.labels, pairs(labels));
        let metadata = [
            ("level", "warn"),
            ("event_name", "request.slow_apply"),
            ("record_id", text("record_id")),
            ("tags", &tags.join(",")),
        ];
        assert_eq!(entry.metadata, pairs(metadata));
    }
}

fn a_body_of_many_snappy_blocks_arrives_whole(server: fn() -> Server) {
    let server = server();
    let log = log_with(1000, |number| (number % 400 == 0).then(|| "long ".repeat(30_000)));
    server.ship(&log, json!({})).settles(1000, 0);
    assert_eq!(server.numbers(), all_but(1000, &[]));
}

fn any_text_can_be_a_label_or_metadata(server: fn() -> Server) {
    let (odd, long) = ("a\",b=\"\\ }\n\u{1}µ\u{fffd}", "€".repeat(2000));
    let log = log_with(2, |number| Some([odd, &long][number].to_owned()));
    for compression in ["snappy", "none"] {
        let server = server();
        let options = json!({
            "compression": compression,
            "labels": {"said": "{{ message }}", "absent": "x{{ peer_id }}", "record_type": null},
            "structured_metadata": {"text": "{{ message }}", "place": "{{ level }}/{{ etcd.n }}"},
        });
        server.ship(&log, options).settles(2, 0);
        let entries = server.entries();
        assert_eq!(entries[0].labels.keys().collect::<Vec<_>>(), ["cluster_name", "instance", "job", "said"]);
        assert_eq!(entries[0].labels["said"], odd.replace('\u{fffd}', "?"));
        assert_eq!([&entries[1].labels["said"], &entries[1].metadata["text"]], [&"€".repeat(341); 2]);
        assert_eq!(entries[1].metadata["place"], "info/1");
    }
}

fn old_records_get_one_explanation_and_its_remedy_works(server: fn() -> Server) {
    let server = server();
    let log: String =
        (0..300).map(|number| line(number, minutes_ago(20_000 - number as i64), "old")).collect();
    let outcome = server.ship(&log, json!({"batch": {"max_events": 100}}));
    outcome
        .settles(0, 300)
        .says("`--loki-timestamp now`")
        .says("`timestamp: now`")
        .says("reject_old_samples");
    assert_eq!(outcome.stderr.matches("older than it accepts").count(), 1);
    server.ship(&log, json!({"timestamp": "now"})).settles(300, 0);
    assert_eq!(server.numbers(), all_but(300, &[]));
}

fn a_partial_refusal_costs_only_the_records_it_names(server: fn() -> Server) {
    let server = server();
    let lines = [(20_000, "old"), (5, "fine"), (4, "fine"), (3, "fine"), (-60, "future"), (2, "fine")];
    let log: String =
        lines.iter().enumerate().map(|(n, (age, text))| line(n, minutes_ago(*age), text)).collect();
    let outcome = server.ship(&log, json!({}));
    outcome.settles(4, 2).says("older than it accepts").says("too far ahead").hides("may have");
    assert_eq!(server.numbers(), [1, 2, 3, 5]);
}

fn a_crash_of_a_thousand_goroutines_is_cut_to_fit(server: fn() -> Server) {
    let goroutine = |number| {
        format!(
            "goroutine {number} [select]:\n{}\n",
            "main.wait(0x1)\n\t/src/a.go:1 +0x2\n".repeat(3).replace("/src", &"/src".repeat(25))
        )
    };
    let log = format!("{}panic: out of range\n\n{}", log(1), (1..=1000).map(goroutine).collect::<String>());
    let whole: Value =
        serde_json::from_str(ship(&log, json!({"type": "stdout"})).stdout.lines().nth(1).unwrap()).unwrap();
    assert!(whole["stacktrace"].as_str().unwrap().len() > 400_000);
    let server = server();
    server.ship(&log, json!({})).settles(2, 0).says("cut to fit");
    let crash = server.entries().iter().map(record).find(|it| it["event_name"] == "process.panic").unwrap();
    let (kept, note) = crash["stacktrace"].as_str().unwrap().split_once('…').unwrap();
    assert!(kept.len() > 200_000 && whole["stacktrace"].as_str().unwrap().starts_with(kept));
    assert!(note.ends_with("bytes cut to fit the destination]"), "{note}");
    assert_eq!([&crash["record_id"], &crash["parse_problem"]], [&whole["record_id"], &json!("too_long")]);
}

fn records_too_far_behind_are_counted_in_every_stream(server: fn() -> Server) {
    let server = server();
    let is_late = |number| (10..35).contains(&number) && number % 2 == 0;
    let line =
        |number| line(number, minutes_ago(if is_late(number) { 100 } else { 5 }), ["a", "b"][number % 2]);
    let outcome =
        server.ship(&(0..50).map(line).collect::<String>(), json!({"labels": {"said": "{{ message }}"}}));
    outcome.settles(37, 13).says("too far behind");
    let mut stored = server.numbers();
    stored.sort_unstable();
    assert_eq!(stored, (0..50).filter(|&number| !is_late(number)).collect::<Vec<_>>());
}

fn times_that_are_wrong_in_several_ways_cost_no_other_record(server: fn() -> Server) {
    let in_2300 = -274 * 366 * 24 * 60;
    for wrong_ages in [&[13_000, 120][..], &[in_2300]] {
        let age =
            |number: usize| number.checked_sub(50).and_then(|at| wrong_ages.get(at)).map_or(1, |age| *age);
        let log: String = (0..100).map(|number| line(number, minutes_ago(age(number)), "hello")).collect();
        server().ship(&log, json!({})).settles(100 - wrong_ages.len(), wrong_ages.len());
    }
}

fn a_request_above_the_internal_limit_is_split(server: fn() -> Server) {
    let log = log_with(25, |_| Some("x".repeat(200_000)));
    server().ship(&log, json!({"batch": {"max_bytes": "32MiB", "timeout_secs": 30}})).settles(25, 0);
}

fn a_wrong_path_is_named(server: fn() -> Server) {
    let server = server();
    let options = json!({"endpoint": format!("{}/typo/", server.url), "retry_for": "0s"});
    server.ship(&log(1), options).exits(1).says("404").says("check the URL").hides("typo");
}

#[test]
fn a_finite_run_outlasts_the_rate_limit_while_it_makes_progress() {
    let server = Server::double(Limits { bytes_a_second: 200_000, burst_bytes: 60_000, ..Limits::default() });
    server.ship(&log(3000), json!({"retry_for": "3s", "batch": {"max_bytes": "50kB"}})).settles(3000, 0);
    assert_eq!(server.numbers(), all_but(3000, &[]));
}

#[test]
fn a_request_above_the_burst_is_split() {
    let server = Server::double(Limits { burst_bytes: 30_000, ..Limits::default() });
    server.ship(&log(120), json!({})).settles(120, 0);
    assert_eq!(server.numbers(), all_but(120, &[]));
}

#[test]
fn blocked_ingestion_is_no_delivery() {
    let server = Server::double(Limits { blocked: true, ..Limits::default() });
    server.ship(&log(3), json!({"retry_for": "0s"})).exits(1).says("HTTP 260").says("stores nothing");
}

#[test]
fn a_missing_tenant_is_explained() {
    let server = Server::double(Limits { needs_tenant: true, ..Limits::default() });
    server.ship(&log(3), json!({"retry_for": "0s"})).exits(1).says("--loki-tenant");
    let endpoint = format!("{}/loki/api/v1/push", server.url);
    server.ship(&log(3), json!({"tenant_id": 42, "endpoint": endpoint})).settles(3, 0);
}

#[test]
fn a_loki_without_structured_metadata_gets_the_lines_without() {
    let server = Server::double(Limits { allows_metadata: false, ..Limits::default() });
    server.ship(&log(3000), json!({"retry_for": "0s"})).settles(3000, 0).says("structured metadata");
    assert_eq!(server.numbers(), all_but(3000, &[]));
    let insisting = json!({"send_structured_metadata": true, "retry_for": "0s"});
    server.ship(&log(3), insisting).exits(1).says("remove `send_structured_metadata: true`");
}

#[test]
fn streams_beyond_the_cap_share_one_for_each_cluster() {
    let server = Server::double(Limits::default());
    server
        .ship(&log(20), json!({"labels": {"n": "{{ etcd.n }}"}, "max_streams": 5}))
        .settles(20, 0)
        .says("max_streams");
    let overflow = pairs([("job", "etcd"), ("cluster_name", "prod"), ("overflow", "true")]);
    assert_eq!(server.entries().iter().filter(|entry| entry.labels == overflow).count(), 15);
}

#[test]
fn a_lower_limit_on_lines_is_learned_whatever_makes_a_record_long() {
    let server = Server::double(Limits { line_bytes: 4000, ..Limits::default() });
    let with_fields = |number, fields: Value| {
        format!("{}\n", with(json!({"level": "info", "ts": minutes_ago(1), "msg": "m", "n": number}), fields))
    };
    let many: serde_json::Map<_, _> = (0..2000).map(|number| (format!("k{number}"), json!(number))).collect();
    let fields =
        [json!({}), json!({"msg": "\u{1}€".repeat(9000)}), json!({"list": vec![7; 9000]}), many.into()];
    let log: String =
        fields.into_iter().enumerate().map(|(number, fields)| with_fields(number, fields)).collect();
    server.ship(&log, json!({})).settles(4, 0).says("cut to fit");
    assert_eq!(server.numbers(), [0, 1, 2, 3]);
}

#[test]
fn a_stream_over_the_limit_on_streams_holds_only_itself() {
    let server = Server::double(Limits { streams: 1, ..Limits::default() });
    let sink = server.sink(json!({"labels": {"said": "{{ message }}"}}));
    let mut running = Pipeline::new(json!({"type": "stdin", "follow": true}), sink).start();
    let log = log_with(6000, |number| (number % 100 == 1).then(|| "other".into()));
    let (first, rest) = log.split_at(log.find('\n').unwrap() + 1);
    running.write(first);
    wait_until(|| server.entries().len() == 1);
    running.write(rest);
    wait_until(|| server.entries().len() == 5940);
    assert!(running.stderr().contains("max_global_streams_per_user"), "{}", running.stderr());
    server.double.as_ref().unwrap().change_limits(|limits| limits.streams = 2);
    running.finish().settles(6000, 0);
    assert_eq!(server.numbers(), all_but(6000, &[]));
}

#[test]
fn entries_that_one_complaint_hides_behind_another_are_not_counted_as_delivered() {
    let server = Server::double(Limits { line_bytes: 1000, ..Limits::default() });
    let lines = [(5, "fine"), (130, "behind"), (4, &"x".repeat(2000)), (3, "fine")];
    let log: String =
        lines.iter().enumerate().map(|(n, (age, text))| line(n, minutes_ago(*age), text)).collect();
    let outcome = server.ship(&log, json!({"dead_letter_path": "dead"}));
    assert_eq!(outcome.settles(2, 2).file("dead").matches("\"possibly_delivered\":true").count(), 1);
    assert_eq!(server.numbers(), [0, 3]);
}

#[test]
fn a_400_that_covers_a_rate_limit_is_sent_again() {
    let complaint = "entry with timestamp 2026-01-01 00:00:00 +0000 UTC ignored, reason: 'Per stream rate limit \
                     exceeded',\nreason: 'entry too far behind',\nuser 'fake', total ignored: 3 out of 4 for stream";
    let mut first = Some(Reply::new(400, complaint));
    let receiver = Receiver::answering(move |_| first.take().unwrap_or(Reply::new(204, "")));
    ship(&log(4), json!({"type": "loki", "endpoint": receiver.url})).settles(4, 0);
    assert_eq!(receiver.requests().len(), 2);
}

#[test]
fn pushes_of_one_stream_overlap_only_while_their_times_are_close() {
    for (minutes_apart, overlaps) in [(1, true), (30, false)] {
        let mut first = Some(Reply::Never);
        let receiver = Receiver::answering(move |_| first.take().unwrap_or(Reply::new(204, "")));
        let log = line(0, minutes_ago(minutes_apart), "first") + &line(1, minutes_ago(0), "second");
        let options = json!({"batch": {"max_events": 1}, "request": {"timeout_secs": 3}});
        ship(&log, with(json!({"type": "loki", "endpoint": receiver.url}), options)).settles(2, 0);
        let requests = receiver.requests();
        assert_eq!(requests[0].body != requests[1].body, overlaps);
    }
}

#[test]
fn a_single_line_is_sent_while_the_input_stays_open() {
    let server = Server::double(Limits::default());
    let mut running = Pipeline::piped(server.sink(json!({}))).start();
    running.write(&line(0, Timestamp::now() - Duration::from_secs(1), "alone"));
    wait_until(|| server.numbers() == [0]);
    running.finish().settles(1, 0);
}
