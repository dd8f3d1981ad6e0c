//! `run` and `validate`.

use serde_json::json;

use crate::binary::{Invocation, Outcome, dead_address, etcdship, logs};
use crate::receiver::Receiver;
use crate::samples::{STORY, chatter, line_numbers};

/// Lines 1 to 3 read standard input; `sinks` starts on line 4.
fn pipeline(parser_options: &str, sinks: &str) -> String {
    format!(
        "sources: {{ log: {{ type: stdin }} }}
transforms: {{ parsed: {{ type: parse_etcd, inputs: [log], {parser_options} }} }}
sinks:
{sinks}"
    )
}

const PRINT: &str = "  out: { type: stdout, inputs: [parsed] }";

fn run(yaml: &str) -> Invocation {
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml)
}

fn validate(yaml: &str) -> Outcome {
    etcdship(&["validate", "p.yaml"]).file("p.yaml", yaml).run()
}

#[test]
fn a_file_and_flags_are_the_same_pipeline() {
    let from_file = run(&pipeline("cluster_name: prod", PRINT)).feed(STORY);
    assert_eq!(
        from_file.is_quiet().logs(),
        etcdship(&["--cluster", "prod", "--no-incidents"]).feed(STORY).logs()
    );
}

#[test]
fn branches_get_their_own_records_and_are_not_sorted_when_they_rejoin() {
    let yaml = "
sinks:
  all: { type: file, inputs: [parsed], path: out/all.json }
  some: { type: file, inputs: [errors, leaderless], path: out/some.json }
transforms:
  errors: { type: filter, inputs: [parsed], level: error }
  leaderless: { type: filter, inputs: [parsed], tags: [no_leader] }
  parsed: { type: parse_etcd, inputs: [logs] }
sources:
  logs: { type: file, include: ['*.log'], exclude: ['*other*'] }";
    let outcome = run(yaml).file("etcd.log", STORY).file("other.log", STORY).run();
    outcome.exits(0).says("read 6 records; all: ").says("some: 2 delivered, 0 rejected, 4 filtered");
    assert_eq!(line_numbers(&logs(outcome.file("out/all.json").lines())), [1, 2, 3, 4, 5, 6]);
    assert_eq!(line_numbers(&logs(outcome.file("out/some.json").lines())), [6, 2]);
}

#[test]
fn all_faults_are_reported_at_once_with_their_places() {
    let yaml = "\
sources:
  etcd:
    type: file
    includ: [a.log]
    exclude: ['[']
transforms:
  parsed: { type: parse_etcd, inputs: [etcd], timezone: Mars }
  bad:
    type: filter
    inputs: [parsd]
    level: warning
    tags: [election, no_leder]
sinks:
  one: { type: lokki, inputs: [bad] }
  two:
    type: http
    inputs: [etcd]
    batch: { timeout_secs: -1 }
    request: { timeout_secs: soon }
sink: {}
";
    let expected = [
        "4:5: sources.etcd.includ: unknown key; did you mean `include`?",
        "5:15: sources.etcd.exclude.0: `[` is not a glob",
        "7:57: transforms.parsed.timezone: `Mars` is not a known time zone",
        "10:14: transforms.bad.inputs.0: there is no component `parsd`; did you mean `parsed`?",
        "11:12: transforms.bad.level: unknown value `warning`; did you mean `warn`?",
        "12:22: transforms.bad.tags.1: there is no tag `no_leder`; did you mean `no_leader`?",
        "14:16: sinks.one.type: unknown type `lokki`; did you mean `loki`?",
        "15:3: sinks.two: `uri` is missing",
        "17:14: sinks.two.inputs.0: `etcd` gives lines, not records",
        "18:28: sinks.two.batch.timeout_secs: ",
        "19:30: sinks.two.request.timeout_secs: expected a number, found text",
        "20:1: sink: unknown key; expected one of sources, transforms, sinks",
    ];
    let outcome = validate(yaml);
    let faults = outcome.exits(2).stderr.lines().filter(|line| line.starts_with("etcdship"));
    assert_eq!(faults.clone().count(), expected.len(), "{}", outcome.stderr);
    for (line, expected) in faults.zip(expected) {
        assert!(line.starts_with(&format!("etcdship: error: p.yaml:{expected}")), "{line}");
    }
    assert_eq!(run(yaml).run().exits(2).stderr, outcome.stderr);
}

#[test]
fn faults_of_shape_are_explained() {
    let good = pipeline("", PRINT);
    let with_transform = |text| good.replace("transforms: {", &format!("transforms: {{ {text},"));
    for (yaml, words) in [
        (String::new(), "p.yaml:1:1: a pipeline is a mapping"),
        ("sources:\n\ta: b".into(), "p.yaml:2:2: not valid YAML"),
        (format!("{good}\n{PRINT}"), "p.yaml:5:3: not valid YAML: duplicate mapping key: out\n"),
        (pipeline("", "  {}"), "sinks: a pipeline needs at least one"),
        (good.replace("[parsed]", "parsed"), "expected a list"),
        (good.replace("[parsed]", "[parsed, parsed]"), "listed twice"),
        (good.replace("out:", "log:"), "the name is taken in `sources`"),
        (good.replace("out:", "o/t:"), "a name may have only"),
        (good.replace("{ log:", "{ too: { type: stdin }, log:"), "`too` already reads standard input"),
        (with_transform("idle: { type: filter, inputs: [parsed] }"), "idle: nothing reads from it"),
        (with_transform("loop: { type: filter, inputs: [loop] }"), "cycle: loop → loop"),
        (with_transform("late: { type: filter, inputs: [out] }"), "`out` is a sink"),
        (with_transform("too: { type: parse_etcd, inputs: [log] }"), "already parsed by `too`"),
    ] {
        validate(&yaml).exits(2).says(words);
    }
}

#[test]
fn validate_judges_each_file_and_sends_nothing() {
    let receiver = Receiver::accepting();
    let good =
        pipeline("", &format!("  out: {{ type: loki, inputs: [parsed], endpoint: '{}' }}", receiver.url));
    assert_eq!(validate(&good).is_quiet().stdout, "p.yaml: ok\n");
    let outcome = etcdship(&["validate", "gone.yaml", "good.yaml"]).file("good.yaml", good).run();
    outcome.exits(2).says("cannot read gone.yaml").prints("good.yaml: ok");
    assert!(receiver.requests().is_empty());
}

#[test]
fn variables_fill_values_and_cannot_add_yaml() {
    let receiver = Receiver::accepting();
    let yaml = pipeline(
        r#"cluster_name: "${NAME}", member_name: "${UNSET:-cp-1}", labels: { a: "$${NAME}" }, mask_credentials: "${MASK}""#,
        "  out:\n    type: http\n    inputs: [parsed]\n    uri: ${URL}/in\n    batch:\n      max_events: ${MOST}",
    );
    validate(&yaml)
        .exits(2)
        .says("p.yaml:7:10: sinks.out.uri: the variable URL is not set")
        .says("MOST is not");
    let name = "x\", labels: {b: c}\n#";
    let with_variables = run(&yaml).env("NAME", name).env("MASK", "true").env("URL", &receiver.url);
    with_variables.env("MOST", "2").feed(chatter(4)).exits(0);
    let record = &receiver.records()[0];
    assert_eq!([&record["cluster_name"], &record["member_name"]], [name, "cp-1"]);
    assert_eq!(record["labels"], json!({"a": "${NAME}"}));
    assert!(
        receiver.requests().iter().all(|request| request.target == "/in" && request.records().len() <= 2)
    );
}

#[test]
fn text_that_looks_like_a_number_keeps_its_spelling() {
    let options = "cluster_name: é, member_id: 12345e78, cluster_id: 1e3456, \
                   labels: { a: &v 1.10, b: 007, c: 0x1f, d: no, e: 5, f: *v, g: true }";
    for start in ["", "\u{feff}"] {
        let record = &run(&(start.to_owned() + &pipeline(options, PRINT))).feed(chatter(1)).logs()[0];
        assert_eq!([&record["member_id"], &record["cluster_id"]], ["12345e78", "1e3456"]);
        let labels =
            json!({"a": "1.10", "b": "007", "c": "0x1f", "d": "no", "e": "5", "f": "1.10", "g": "true"});
        assert_eq!(record["labels"], labels);
    }
    let sink =
        "  out: { type: http, inputs: [parsed], uri: 'http://127.0.0.1:1', batch: { timeout_secs: 0.50 } }";
    validate(&pipeline("", sink)).is_quiet();
}

#[test]
fn secrets_are_never_printed_even_in_the_wrong_place() {
    let (address, _held) = dead_address();
    let sink = |options| {
        let start =
            format!("  out:\n    type: http\n    inputs: [parsed]\n    uri: http://{address}/?key=hunter2");
        pipeline("", &format!("{start}\n    {options}"))
    };
    for options in [
        "auth: hunter2",
        "auth: { strategy: bearer, tokn: hunter2 }",
        "request: { headers: 'X-Key: hunter2' }",
        "request: { headers: { X-Key: [hunter2] } }",
        "request: { headers: { X Key: hunter2 } }",
        "request: { headers: { X-Key: \"hunter2 } }",
        "retry_for: ${SECRET}",
        "format: ${SECRET}",
        "batch: { max_events: '${SECRET}' }",
    ] {
        run(&sink(options)).env("SECRET", "hunter2").run().exits(2).says("p.yaml:").hides("hunter2");
    }
    let valid = sink("retry_for: 100ms\n    auth: { strategy: bearer, token: '${SECRET}' }");
    run(&valid).env("SECRET", "hunter2").feed(chatter(1)).exits(1).says(&address).hides("hunter2");
}
