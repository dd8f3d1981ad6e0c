//! Common slips in a pipeline file: none passes in silence, and each is told how to mend it.

use serde_json::Value;

use crate::binary::{Outcome, etcdship, repository};
use crate::receiver::Receiver;

const OUT: &str = "type: stdout";
const PAGER: &str = "type: alertmanager, endpoints: ['http://127.0.0.1:1']";
const FIND: &str = "  found: { type: incidents, inputs: [parsed] }\n";

/// `transforms` start on line 4, and the sink reads `last`.
fn pipeline(transforms: &str, sink: &str) -> String {
    format!(
        "sources: {{ log: {{ type: stdin }} }}\ntransforms:\n  parsed: {{ type: parse_etcd, inputs: [log] }}\n\
         {transforms}\nsinks:\n  out: {{ inputs: [last], {sink} }}\n"
    )
}

/// The condition is on line 7.
fn filter(condition: &str) -> String {
    pipeline(&format!("  last:\n    type: filter\n    inputs: [parsed]\n    condition: {condition}"), OUT)
}

fn sending(sink: &str) -> String {
    pipeline("  last: { type: incidents, inputs: [parsed] }", sink)
}

fn validate(yaml: &str) -> Outcome {
    etcdship(&["validate", "p.yaml"]).file("p.yaml", yaml).run()
}

#[test]
fn a_value_that_needs_quotes_gets_a_hint() {
    for condition in [
        "!request_primary",
        "! has(k8s_name)",
        "!has(k8s_name)",
        "!!has(k8s_name)",
        r#"!has(k8s_name) && level == "warn""#,
        r#""no_leader" in tags"#,
    ] {
        validate(&filter(condition)).exits(2).says("p.yaml:7:").says("single quotes");
        validate(&filter(&format!("'{condition}'"))).is_quiet();
    }
    validate(&filter("!!str has(k8s_name)")).is_quiet();
    validate(&sending("type: loki, endpoint: ${U}")).exits(2).says("single quotes");
    validate(&sending("type: file, path: {{ member_name }}.log")).exits(2).says("single quotes");
    let secret = "type: http, uri: 'http://h', auth: { strategy: bearer, token: !hunter2 }";
    validate(&sending(secret)).exits(2).says("single quotes").hides("hunter2");
}

#[test]
fn a_filter_must_test_something() {
    validate(&filter("\n    level: warn")).exits(2).says("the condition is empty");
    validate(&pipeline("  last: { type: filter, inputs: [parsed] }", OUT)).exits(2).says("it tests nothing");
}

#[test]
fn what_cannot_reach_its_reader_is_refused() {
    let warnings = "  last: { type: filter, inputs: [parsed], level: warn }";
    for (transforms, sink, words) in [
        (warnings.to_owned(), PAGER, "put an `incidents` transform upstream"),
        (warnings.replace("level: warn", "record_type: incident"), OUT, "put an `incidents`"),
        (
            warnings.replace("level: warn", r#"condition: record_type == "incident""#),
            OUT,
            "put an `incidents`",
        ),
        (
            format!("{FIND}  last: {{ type: fields, inputs: [found], remove: [incident] }}"),
            PAGER,
            "no record has `incident`",
        ),
        (
            format!("{FIND}  last: {{ type: filter, inputs: [found], record_type: log }}"),
            PAGER,
            "`last` drops them all",
        ),
    ] {
        validate(&pipeline(&transforms, sink)).exits(2).says(words);
    }
    validate(&pipeline(warnings, PAGER).replace("type: stdin", "type: http, address: '127.0.0.1:1'"))
        .is_quiet();
    let renamed = "  short: { type: fields, inputs: [parsed], rename: { message: msg } }
  last: { type: filter, inputs: [short], condition: has(message) }";
    validate(&pipeline(renamed, OUT)).exits(2).says("`short` renames or removes it");
    validate(&pipeline(&renamed.replace("[short]", "[short, parsed]"), OUT)).is_quiet();
}

#[test]
fn a_variable_needs_braces_and_a_constant_has_none() {
    let adding = |value| {
        pipeline(&format!("  last: {{ type: fields, inputs: [parsed], add: {{ who: {value} }} }}"), OUT)
    };
    validate(&adding("$WHO")).exits(2).says("write ${NAME}");
    validate(&adding("'{{ member_name }}'")).exits(2).says("`copy");
    assert_eq!(
        etcdship(&["run", "p.yaml"]).file("p.yaml", adding("$$WHO")).feed("x\n").logs()[0]["who"],
        "$WHO"
    );
}

#[test]
fn misspelt_values_and_etcds_own_names_get_a_hint() {
    for (condition, words) in [
        (r#"k8s_verb == "LIST""#, "did you mean `list`?"),
        (r#"error_type == "leader_chnged""#, "did you mean `leader_changed`?"),
        (r#"request_op in ["rnge"]"#, "did you mean `range`?"),
        ("has(msg)", "`message`"),
        ("has(ts)", "`timestamp`"),
        ("took > 5", "`duration_ms`"),
        ("not request_primary", "`not` is `!`"),
        ("not (request_primary)", "`not` is `!`"),
    ] {
        validate(&filter(condition)).exits(2).says(words);
    }
}

#[test]
fn names_from_vector_get_a_hint() {
    let loki = "type: loki, endpoint: 'http://h', healthcheck: false, endpoints: [], buffer: { type: disk }";
    let outcome = validate(&format!("data_dir: d\n{}", sending(loki)));
    outcome.exits(2).says("here it is `state_dir`").says("validate --connect");
    outcome.hides("did you mean").hides("needs a state folder");
    let outcome = validate(&pipeline("  last: { type: remap, inputs: [parsed] }", "type: console"));
    outcome.exits(2).says("no scripting").says("here it is `stdout`");
}

#[test]
fn a_fault_in_a_long_condition_has_its_line_and_column() {
    for header in ["|", ">-"] {
        let ending = |last| {
            filter(&format!("{header}\n      level == \"warn\" &&\n      duraton_ms > 5 &&\n      {last}"))
        };
        validate(&ending("has(k8s_resorce)")).exits(2).says("`duraton_ms`").says("`k8s_resorce`");
        validate(&ending("level = 1")).exits(2).says("of the condition");
    }
}

#[test]
fn a_test_compares_instants_and_names_the_records_it_did_not_expect() {
    let line = "{\"level\":\"warn\",\"ts\":\"2026-01-05T10:00:01Z\",\"msg\":\"odd\"}\n";
    let test = |expected: &str| {
        let tests = format!(
            "tests: [{{ name: t, inputs: [{{ file: m.log }}], outputs: [{{ extract_from: out, {expected} }}] }}]"
        );
        etcdship(&["test", "p.yaml"])
            .file("p.yaml", sending(OUT) + &tests)
            .file("m.log", line.repeat(60))
            .run()
    };
    test("contains: [{ timestamp: '2026-01-05T11:00:01+01:00' }]").exits(0);
    test("contains: [{ timestamp: '2026-01-05T10:00:02Z' }]").exits(1).prints("m.log:1: warn");
    test("records: [{ level: warn }]").exits(1).prints("log_line: 2").prints("\"odd\"").prints("and 54 more");
    test("at_least: 0").exits(2).says("cannot fail");
}

#[test]
fn a_list_in_a_webhook_has_one_item_a_line() {
    let chat = Receiver::accepting();
    let transforms = format!("{FIND}  last: {{ type: filter, inputs: [found], record_type: incident }}");
    let body = "body: { text: '{{ incident.next_steps }}' }";
    let yaml = pipeline(&transforms, &format!("type: http, uri: '{}', {body}", chat.url));
    let log = std::fs::read(repository("examples/outage/etcd-2.log")).unwrap();
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).feed(log).exits(0);
    let bodies = chat.requests().into_iter().map(|it| serde_json::from_slice::<Value>(&it.body).unwrap());
    let texts: Vec<String> = bodies.map(|body| body["text"].as_str().unwrap().to_owned()).collect();
    assert!(
        texts.iter().all(|text| text.lines().last().unwrap().starts_with("etcdship "))
            && texts.iter().any(|text| text.contains('\n')),
        "{texts:?}"
    );
}

#[test]
fn completions_offer_names_and_the_man_page_covers_the_subcommands() {
    for shell in ["bash", "zsh"] {
        etcdship(&["completions", shell]).run().exits(0).prints("no_leader").prints("raft.stepped_down");
    }
    etcdship(&["man"]).run().exits(0).prints(".TH etcdship 1").prints("ETCDSHIP REPORT").prints(r"fail\-on");
}
