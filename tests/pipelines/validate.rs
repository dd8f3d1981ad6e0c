//! `etcdship validate`: routers, names, snippets and probes.

use crate::binary::{Outcome, dead_address, etcdship, logs};
use crate::receiver::Receiver;

/// `transforms` start on line 4.
fn pipeline(transforms: &str, sinks: &str) -> String {
    format!(
        "sources: {{ log: {{ type: stdin }} }}
transforms:
  parsed: {{ type: parse_etcd, inputs: [log] }}
{transforms}
sinks:
{sinks}
"
    )
}

fn printing(transforms: &str, inputs: &str) -> String {
    pipeline(transforms, &format!("  out: {{ type: stdout, inputs: [{inputs}] }}"))
}

fn validate(yaml: &str) -> Outcome {
    etcdship(&["validate", "p.yaml"]).file("p.yaml", yaml).run()
}

fn faults(outcome: &Outcome) -> Vec<&str> {
    outcome.exits(2).stderr.lines().filter_map(|line| line.strip_prefix("etcdship: error: p.yaml:")).collect()
}

const ROUTER: &str =
    r#"  by: { type: route, inputs: [parsed], route: { first: log_line == 1, second: log_line == 2 } }"#;

#[test]
fn each_output_of_a_router_goes_its_own_way() {
    let sinks = "  a: { type: file, inputs: [by.first, by._unmatched], path: a }
  b: { type: file, inputs: [by.second], path: b }";
    let outcome = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline(ROUTER, sinks)).feed("x\ny\nz\n");
    let messages =
        |file| logs(outcome.exits(0).file(file).lines()).into_iter().map(|it| it["message"].clone());
    assert!(messages("a").eq(["x", "z"]) && messages("b").eq(["y"]));
}

#[test]
fn the_outputs_of_a_router_are_checked() {
    validate(&printing(ROUTER, "by.first, by.second")).is_quiet();
    for (inputs, words) in [
        ("by.first", "nothing reads from `by.second`"),
        ("by.first, by.secnd", "`by` has no output `secnd`; did you mean `by.second`?"),
        ("by", "write one of by.first, by.second, by._unmatched"),
        ("by.first, bi.second", "there is no component `bi.second`; did you mean `by.second`?"),
        ("by.first, by.second, parsed.all", "`parsed` has no named outputs"),
        ("parsed", "transforms.by: nothing reads from it"),
    ] {
        assert_eq!(faults(validate(&printing(ROUTER, inputs)).says(words)).len(), 1, "{inputs}");
    }
    let cycle = ROUTER.replace("[parsed]", "[parsed, by.first]");
    validate(&printing(&cycle, "by.second")).exits(2).says("cycle: by → by");
}

#[test]
fn a_field_or_tag_must_be_built_in_or_added_upstream() {
    let filter = |input: &str, condition: &str| {
        let mine = "  mine: { type: tag, inputs: [parsed], rules: { urgent: log_line == 1 } }";
        let filter = format!("  some: {{ type: filter, inputs: [{input}], condition: '{condition}' }}");
        validate(&printing(&format!("{mine}\n{filter}"), "mine, some"))
    };
    filter("mine", r#""urgent" in tags && etcd.any == 1 && labels.any == "" && incident.cause == "network""#)
        .is_quiet();
    for (input, condition, words) in [
        ("mine", r#""urgnet" in tags"#, "there is no tag `urgnet`; did you mean `urgent`?"),
        ("parsed", r#""urgent" in tags"#, "`mine` adds it, but is not upstream"),
        ("mine", "duraton_ms > 1", "there is no field `duraton_ms`; did you mean `duration_ms`?"),
        ("mine", "k8s_resource == leases", "there is no field `leases`; text needs quotes"),
        ("mine", "k8s_resource in [pods]", "there is no field `pods`; text needs quotes"),
        ("mine", "k8s_namespace == kube-system", "there is no field `kube`; text needs quotes"),
        ("mine", "no_leader in tags", "there is no field `no_leader`; text needs quotes"),
        ("mine", "duration_ms > threshold", "there is no field `threshold`; `etcdship schema"),
        ("mine", r#"lables.env == """#, "did you mean `labels.env`?"),
    ] {
        filter(input, condition).exits(2).says("p.yaml:5:").says(words);
    }
    etcdship(&["--where", "duraton_ms > 1"]).run().exits(2).says("--where: there is no field `duraton_ms`");
    etcdship(&["--tag", "no_leder"]).run().exits(2).says("--tag: there is no tag `no_leder`");
}

#[test]
fn every_bad_expression_is_reported_and_nothing_that_follows_from_one() {
    let transforms = r#"  by: { type: route, inputs: [parsed], route: { a: "level ==", b: "(", c: levl == 1 } }
  mine: { type: tag, inputs: [by.a, by.b, by.c], rules: { urgent: ")" } }
  some: { type: filter, inputs: [mine], condition: '"urgent" in tags' }"#;
    let tests = r#"tests:
  - name: it
    inputs: [{ lines: a }]
    outputs: [{ extract_from: out, conditions: ["(", "true", ")", mesage == ""] }]"#;
    let outcome = validate(&(printing(transforms, "some") + tests));
    let paths: Vec<_> = faults(&outcome).iter().map(|fault| fault.split(": ").nth(1).unwrap()).collect();
    let of_transforms = ["by.route.a", "by.route.b", "by.route.c", "mine.rules.urgent"];
    assert_eq!(paths[..4], of_transforms.map(|path| format!("transforms.{path}")));
    assert_eq!(paths[4..], [0, 2, 3].map(|index| format!("tests.0.outputs.0.conditions.{index}")));
}

#[test]
fn faults_of_every_kind_are_reported_together() {
    let transforms = "  idle: { type: filter, inputs: [parsed], level: warn }
  round: { type: filter, inputs: [round], level: warn }
  kept: { type: filter, inputs: [round], condition: '(', tags: 5 }";
    let sinks = "  out: { type: file, inputs: [kepd], path: '${OUT}', bufer: {} }
  web: { type: http, inputs: [parsed], uri: '${URL:hunter2}' }";
    let outcome = validate(&pipeline(transforms, sinks));
    let expected = [
        "idle: nothing reads from it",
        "cycle: round → round",
        "kept.condition: ",
        "kept.tags: expected a list",
        "did you mean `kept`?",
        "OUT is not set",
        "did you mean `buffer`?",
        "this is not a variable",
    ];
    assert_eq!(faults(outcome.hides("hunter2")).len(), expected.len(), "{}", outcome.stderr);
    for (fault, words) in faults(&outcome).into_iter().zip(expected) {
        assert!(fault.contains(words), "{fault}");
    }
}

#[test]
fn a_fault_is_shown_in_its_line() {
    let yaml = printing("  é: { type: filter, inputs: [parsed], level: warning }", "é");
    let snippet = "did you mean `warn`?
  |
4 |   é: { type: filter, inputs: [parsed], level: warning }
  |                                               ^^^^^^^
";
    for yaml in [format!("\u{feff}{yaml}"), yaml.replace('\n', "\r\n"), yaml] {
        validate(&yaml).exits(2).says("p.yaml:4:47: ").says(snippet);
    }
    let hidden = printing("  a: { type: filter, inputs: [parsed], level: \"\u{202e}\\e[2J\" }", "a");
    validate(&hidden).exits(2).says(r#"level: "\u{202e}\e[2J""#).hides("\x1b").hides("\u{202e}");
}

#[test]
fn a_snippet_masks_whatever_may_be_secret() {
    for (options, shown) in [
        ("auth: { strategy: basic, user: hunter2, password: hunter2 }", "basic, user: ***, password: *** }"),
        ("auth: { strategy: bearer, token: '${TOKEN}' }", "token: '${TOKEN}'"),
        ("auth: { strategy: bearer, token: '${TOKEN:-hunter2}' }", "token: ***"),
        ("auth: { strategy: bearer, token:hunter2 }", "token:***"),
        ("request: { headers: { X-Key: hunter2 } }", "X-Key: ***"),
        ("proxy: { http: 'http://me:hunter2@proxy:3128/hunter2' }", "'http://***@proxy:3128/***'"),
        ("body: { text: hunter2 }, x: 1", "text: ***"),
        ("retry_for: 'https://me:hunter2@h/hunter2'", "'https://***@h/***'"),
        ("unheard: { of: [hunter2] }", "unheard: { of: [***] }"),
        ("retry_for: &a hunter2s, auth: { strategy: bearer, token: *a }, x: 1", "retry_for: ***"),
        ("<<: { format: hunter2 }, format: ndjson", "format: ndjson"),
    ] {
        let sink = format!("  o: {{ {options}, type: http, inputs: [p], uri: 'http://h' }} # hunter2");
        let outcome = validate(&pipeline("", &sink));
        let snippets = outcome.exits(2).says(shown).stderr.lines().filter(|line| line.contains(" | "));
        assert!(snippets.into_iter().all(|line| !line.contains("hunter2")), "{}", outcome.stderr);
    }
    let unknown = "  o: { type: splunk, inputs: [parsed], index: hunter2 }";
    validate(&pipeline("", unknown)).exits(2).says("type: splunk").hides("hunter2");
    let broken = "  o:\n    password: hunter2: [";
    validate(&pipeline("", broken)).exits(2).says("not valid YAML").says("password: ***").hides("hunter2");
}

#[test]
fn no_cut_of_a_file_panics_or_shows_its_secret() {
    let sink = "  o:\n    type: http\n    auth:\n      token: |\n        é hunter2\n        hunter2\n    \
                uri: \"http://é:hunter2@h\"\n    x: [ 'hunter2\n      hunter2', !t hunter2 ]";
    let yaml = pipeline("", sink);
    let names: Vec<String> = yaml.char_indices().map(|(at, _)| at.to_string()).collect();
    let arguments: Vec<&str> = ["validate"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let cut = |run: crate::binary::Invocation, name: &String| run.file(name, &yaml[..name.parse().unwrap()]);
    names.iter().fold(etcdship(&arguments), cut).run().exits(2).hides("hunter2");
}

#[test]
fn connect_probes_each_sink_and_sends_no_record() {
    let (receiver, (dead, _held)) = (Receiver::accepting(), dead_address());
    let connect = |sinks: &str| {
        etcdship(&["validate", "--connect", "p.yaml"]).file("p.yaml", pipeline("", sinks)).run()
    };
    let up = format!("  up: {{ type: http, inputs: [parsed], uri: '{}' }}\n", receiver.url);
    connect(&up).is_quiet().prints("p.yaml: ok\np.yaml: up: ok: ");
    let others = format!(
        "  down: {{ type: http, inputs: [parsed], uri: 'http://{dead}' }}
  unbuilt: {{ type: http, inputs: [parsed], uri: 'https://{dead}', tls: {{ ca_file: gone.pem }} }}"
    );
    let outcome = connect(&(up + &others));
    outcome.exits(1).prints("up: ok").prints("down: FAILED: ").prints("unbuilt: FAILED: ").prints("gone.pem");
    assert_eq!(outcome.stdout.lines().count(), 4);
    assert!(receiver.requests().iter().map(|request| request.body.len()).eq([0, 0]));
}

#[test]
fn a_short_file_cannot_ask_for_much_memory_or_output() {
    let (long, list) = ("k".repeat(50_000), |item: &str| [item; 10_000].join(","));
    validate(&format!("? {long}\n: [{}]", list("1"))).exits(2).says("a key has at most 1024 bytes");
    validate(&format!("{}: [{}]", &long[..1000], list("1"))).exits(2).says("would take over 8 MiB");
    let aliases = ["*a"; 90].join(",");
    validate(&format!("a: &a {long}{long}\nb: [{aliases}]")).exits(2).says("ScalarBytes");
    for item in ["$A", "[]"] {
        let outcome = validate(&format!("sources: {{ log: {{ type: file, include: [{}] }} }}", list(item)));
        assert_eq!(faults(outcome.says("there are more faults")).len(), 101);
    }
}
