//! `--where`, and the transforms that act on conditions: `filter`, `route` and `tag`.

use serde_json::{Value, json};

use crate::binary::{Invocation, etcdship, logs, repository};

/// A lost leader, slow reads of a lease and of a pod, and an error.
const LOG: &str = r#"{"level":"info","ts":"2026-01-05T10:00:01.000Z","logger":"raft","caller":"a/b.go:1","msg":"raft.node: a1 lost leader b2 at term 3"}
{"level":"warn","ts":"2026-01-05T10:00:02.000Z","caller":"a/b.go:1","msg":"apply request took too long","took":"6s","prefix":"read-only range ","request":"key:\"/registry/leases/shop/lock\" "}
{"level":"warn","ts":"2026-01-05T10:00:03.000Z","caller":"a/b.go:1","msg":"apply request took too long","took":"900ms","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
{"level":"error","ts":"2026-01-05T10:00:04.000Z","caller":"a/b.go:1","msg":"goodbye"}
"#;

/// Parses standard input as `parsed`. Both arguments are the insides of a YAML map in braces.
fn run(transforms: &str, sinks: &str) -> Invocation {
    let yaml = format!(
        "sources: {{ log: {{ type: stdin }} }}
transforms: {{ parsed: {{ type: parse_etcd, inputs: [log] }}, {transforms} }}
sinks: {{ {sinks} }}"
    );
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml)
}

/// Runs one transform with these options, and prints what comes out.
pub fn through(options: &str) -> Invocation {
    run(&format!("it: {{ inputs: [parsed], {options} }}"), "out: { type: stdout, inputs: [it] }")
}

pub fn line_numbers(records: &[Value]) -> Vec<u64> {
    records.iter().map(|record| record["log_line"].as_u64().unwrap()).collect()
}

#[test]
fn where_selects_records() {
    let cases: &[(&str, &[u64])] = &[
        (r#"k8s_resource == "leases" && duration_ms > 5000"#, &[2]),
        (r#""no_leader" in tags"#, &[1]),
        (r#"has(k8s_resource) && k8s_resource != "leases""#, &[3]),
        (r#"k8s_resource != "leases""#, &[1, 3, 4]),
        (r#"k8s_resource == "pods" || level > "warn""#, &[3, 4]),
        (r#"etcd.took > duration("1s")"#, &[2]),
        (r#"labels.env == "prod" && timestamp >= "2026-01-05T10:00:03Z""#, &[3, 4]),
    ];
    for (condition, lines) in cases {
        let outcome = etcdship(&["--label", "env=prod", "--where", condition]).feed(LOG);
        assert_eq!(line_numbers(&outcome.is_quiet().logs()), *lines, "{condition}");
    }
    let with_a_flag = etcdship(&["--level", "warn", "--where", "!has(k8s_name)"]).feed(LOG);
    assert_eq!(line_numbers(&with_a_flag.logs()), [4]);
}

#[test]
fn where_reaches_into_incidents() {
    let condition = r#"incident.status != "updated" && incident.severity >= "warning""#;
    let outcome = etcdship(&[&repository("examples/outage"), "--where", condition]).run();
    outcome.is_quiet().prints("incident.ongoing").hides("incident.opened").hides("incident.updated");
    assert!(outcome.logs().is_empty());
}

#[test]
fn a_bad_condition_stops_the_run_before_it_reads() {
    let cases = [
        (r#"level = "warn""#, "column 7 of the condition: unexpected `=`; compare with `==`"),
        (r#"duration_ms > "5s""#, "write milliseconds"),
        (r#"k8s_resorce == "pods""#, "did you mean `k8s_resource`?"),
        (r#""no_leder" in tags"#, "did you mean `no_leader`?"),
        ("", "the condition is empty"),
        (&"(".repeat(10_000), "nested more than"),
    ];
    for (condition, words) in cases {
        let outcome = etcdship(&["--where", condition]).feed(LOG);
        assert_eq!(outcome.exits(2).says("--where: ").says(words).stdout, "");
    }
}

#[test]
fn a_record_takes_every_route_that_fits_or_else_unmatched() {
    let router = r#"split: { type: route, inputs: [parsed], route: {
        slow: 'duration_ms > 500', leases: 'k8s_resource == "leases"' } }"#;
    let outputs = [("slow", &[2, 3][..]), ("leases", &[2]), ("_unmatched", &[1, 4])];
    let sinks =
        outputs.map(|(name, _)| format!("to{name}: {{ type: file, inputs: [split.{name}], path: {name} }}"));
    let outcome = run(router, &sinks.join(", ")).feed(LOG);
    for (name, lines) in outputs {
        assert_eq!(line_numbers(&logs(outcome.exits(0).file(name).lines())), lines, "{name}");
    }
}

#[test]
fn unmatched_records_can_be_dropped() {
    let router =
        "split: { type: route, inputs: [parsed], reroute_unmatched: false, route: { a: has(k8s_name) } }";
    assert_eq!(
        line_numbers(&run(router, "out: { type: stdout, inputs: [split.a] }").feed(LOG).logs()),
        [2, 3]
    );
    run(router, "out: { type: stdout, inputs: [split.a, split._unmatched] }")
        .run()
        .exits(2)
        .says("_unmatched");
}

const TAGGER: &str = r#"mine: { type: tag, inputs: [parsed], rules: {
    shop: 'k8s_namespace == "shop"', lock: 'k8s_name == "lock"', slow_request: 'level >= "warn"' } }"#;

#[test]
fn own_tags_are_added_once_and_change_nothing_else() {
    let mut wanted = through("type: filter, level: debug").feed(LOG).logs();
    wanted[1]["tags"] = json!(["slow_request", "lock", "shop"]);
    wanted[2]["tags"] = json!(["slow_request", "shop"]);
    wanted[3]["tags"] = json!(["slow_request"]);
    assert_eq!(run(TAGGER, "out: { type: stdout, inputs: [mine] }").feed(LOG).logs(), wanted);
}

#[test]
fn own_tags_can_be_selected_downstream_only() {
    let select = |options: &str| {
        let transforms = format!("{TAGGER}, some: {{ type: filter, {options} }}");
        run(
            &transforms,
            "out: { type: stdout, inputs: [some] }, all: { type: file, inputs: [mine], path: all }",
        )
        .feed(LOG)
    };
    assert_eq!(line_numbers(&select("inputs: [mine], tags: [lock, no_leader]").logs()), [1, 2]);
    let condition = r#"condition: '"shop" in tags && !("lock" in tags)'"#;
    assert_eq!(line_numbers(&select(&format!("inputs: [mine], {condition}")).logs()), [3]);
    select("inputs: [mine], tags: [lokc]").exits(2).says("did you mean `lock`?");
    select(&format!("inputs: [parsed], {condition}")).exits(2).says("`shop`");
}

#[test]
fn own_tags_reach_the_metadata_in_loki() {
    let receiver = crate::receiver::Receiver::accepting();
    let sink = format!("out: {{ type: loki, inputs: [mine], endpoint: '{}' }}", receiver.url);
    run(TAGGER, &sink).feed(LOG).exits(0);
    let body = snap::raw::Decoder::new().decompress_vec(&receiver.requests()[0].body).unwrap();
    assert!(String::from_utf8_lossy(&body).contains("slow_request,lock,shop"));
}

#[test]
fn bad_rules_and_routes_are_explained() {
    let cases = [
        ("type: tag, rules: {}", "at least one tag"),
        ("type: tag, rules: { 'a,b': true }", "lower-case letters"),
        ("type: tag, rules: { a: 'levle == 1' }", "did you mean `level`?"),
        ("type: route, route: {}", "at least one output"),
        ("type: route, route: { _unmatched: true }", "starts with a letter or a digit"),
        ("type: filter, condition: { type: vrl, source: x }", "one string of CEL"),
    ];
    for (options, words) in cases {
        through(options).run().exits(2).says(words);
    }
}
