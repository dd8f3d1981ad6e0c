//! The `fields` and `redact` transforms.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::binary::{Outcome, etcdship, repository};

const CODECS: [&str; 5] = ["json", "compact", "logfmt", "pretty", "raw"];
const HASH_ALL: &str = "type: redact, hash: [object_names, addresses, member_names], key: sixteen-bytes-long";
const LINE: &str = r#"{"level":"warn","ts":"2026-01-05T10:00:02Z","caller":"a.go:1","msg":"hello","took":"2s","n":1,"error":"oops"}"#;

/// From `input` through `incidents` and one more transform to one sink.
pub fn pipeline(input: &str, transform: &str, sink: &str) -> String {
    format!(
        "sources:\n  etcd: {{ type: file, include: ['{input}'], follow: false }}\n\
         transforms:\n  parsed: {{ type: parse_etcd, inputs: [etcd], labels: {{ env: prod, zone: a }} }}\n  \
         tagged: {{ type: incidents, inputs: [parsed] }}\n  edited: {{ inputs: [tagged], {transform} }}\n\
         sinks:\n  out: {{ inputs: [edited], {sink} }}\n"
    )
}

pub fn run(input: &str, transform: &str, codec: &str) -> String {
    let yaml = pipeline(input, transform, &format!("type: stdout, encoding: {{ codec: {codec} }}"));
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).run().exits(0).stdout.clone()
}

pub fn records(json: &str) -> Vec<Value> {
    json.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Every recorded cluster, and a log of each version.
pub fn recordings() -> Vec<String> {
    let found = ["examples/outage", "tests/fixtures/lab/*/", "tests/fixtures/versions/*.log"]
        .into_iter()
        .flat_map(|pattern| glob::glob(&repository(pattern)).unwrap());
    found.map(|path| path.unwrap().to_str().unwrap().to_owned()).collect()
}

fn edit(log: &str, transform: &str, sink: &str) -> Outcome {
    let yaml = format!("state_dir: state\n{}", pipeline("etcd.log", transform, sink));
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("etcd.log", format!("{log}\n")).run()
}

#[test]
fn fields_are_copied_renamed_removed_and_added() {
    let transform = "type: fields, copy: { timestamp: '@timestamp', etcd.n: labels.n }, \
        rename: { message: error_message, error_message: message, etcd.took: took, k8s_name: absent }, \
        remove: [caller, log_file, labels.zone], add: { team: storage, offset: -1, etcd.on: true, labels.rack: 7, level: error }";
    let record = &edit(LINE, transform, "type: stdout").logs()[0];
    let wanted = json!({
        "@timestamp": record["timestamp"], "message": "oops", "error_message": "hello", "took": "2s",
        "absent": null, "caller": null, "log_file": null, "team": "storage", "offset": -1, "level": "error",
        "etcd": { "n": 1, "on": true }, "labels": { "env": "prod", "n": "1", "rack": "7" },
    });
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(record.get(name), Some(value).filter(|value| !value.is_null()), "{name}");
    }
}

#[test]
fn edits_show_in_every_codec_and_pass_through_a_disk_buffer() {
    let log = std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap();
    let fields = "type: fields, rename: { tags: kinds }, add: { team: storage, member_name: someone }, \
        remove: [k8s_name, request_key, client_address, slowest_step, etcd]";
    for transform in [fields, HASH_ALL, "type: condense"] {
        for codec in CODECS {
            let sink = format!("type: stdout, encoding: {{ codec: {codec} }}");
            let direct = edit(&log, transform, &sink);
            let buffered = edit(&log, transform, &format!("{sink}, buffer: {{ type: disk }}"));
            assert_eq!(buffered.exits(0).stdout, direct.exits(0).stdout, "{transform} {codec}");
            if transform == fields && codec != "raw" {
                let lines = || direct.stdout.lines().filter(|line| !line.to_lowercase().contains("incident"));
                assert!(lines().count() > 20 && lines().all(|line| line.contains("someone")), "{codec}");
                direct
                    .prints("storage")
                    .prints("kinds")
                    .hides(":57180")
                    .hides("[slow_request")
                    .hides("agreement among");
            }
        }
    }
}

#[test]
fn edits_that_would_break_a_record_are_refused() {
    for (transform, why) in [
        ("type: fields", "changes nothing"),
        ("type: fields, remove: [mesage]", "`message`"),
        ("type: fields, rename: { timestamp: time }", "`copy`"),
        ("type: fields, add: { duration_ms: slow }", "number"),
        ("type: fields, add: { level: loud }", "debug, info"),
        ("type: fields, add: { incident.cause: x }", "`labels` and `etcd`"),
        ("type: fields, add: { a: 1 }, copy: { level: a }", "two values"),
        ("type: redact", "hides nothing"),
        ("type: redact, patterns: ['(']", "unclosed group"),
        ("type: redact, patterns: ['a*']", "empty text"),
        ("type: redact, hash: [addresses]", "needs a `key`"),
        ("type: redact, hash: [addresses], key: short", "16 bytes"),
    ] {
        edit(LINE, transform, "type: stdout").exits(2).says(why);
    }
}

/// The namespaces, names, keys, hosts and members that records give in fields of their own.
fn names_in(records: &[Value]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for record in records {
        let text = |name: &str| record[name].as_str();
        names.extend(["k8s_namespace", "k8s_name", "member_name", "peer_name"].into_iter().filter_map(text));
        names.extend(
            text("request_key").filter(|key| !key.starts_with("/registry/") && *key != "compact_rev_key"),
        );
        let addresses = ["client_address", "peer_address"].into_iter().filter_map(text);
        names.extend(addresses.filter_map(|address| Some(address.rsplit_once(':')?.0)));
    }
    // These are also words and numbers of etcd's own.
    names.retain(|name| !["default", "api"].contains(name) && name.parse::<u64>().is_err());
    names.into_iter().map(str::to_owned).collect()
}

#[test]
fn no_name_or_address_of_any_recording_is_left_in_any_codec() {
    let address = regex::Regex::new(r"\d+\.\d+\.\d+\.\d+").unwrap();
    let (mut searched, mut events) = (0, 0);
    for path in recordings() {
        let plain = records(&run(&path, "type: filter, level: debug", "json"));
        let names = names_in(&plain);
        let sinks = CODECS.map(|codec| format!("  {codec}: {{ type: file, inputs: [edited], path: {codec}, encoding: {{ codec: {codec} }} }}\n"));
        let yaml = pipeline(&path, HASH_ALL, "type: stdout") + &sinks.concat();
        let outcome = etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).run();
        assert_eq!(records(&outcome.exits(0).stdout).len(), plain.len());
        for codec in CODECS {
            // A custom resource's API group is left readable, and a namespace may share a word with it.
            let output =
                outcome.file(codec).replace("monitoring.coreos.com", "").replace(&repository(""), "");
            assert_eq!(address.find(&output), None, "{path} {codec}");
            for name in &names {
                let is_part = |next: Option<char>| next.is_some_and(char::is_alphanumeric);
                let leak = output.match_indices(name).find(|(at, _)| {
                    !is_part(output[..*at].chars().next_back())
                        && !is_part(output[at + name.len()..].chars().next())
                });
                let around = leak.map(|(at, _)| {
                    &output[output.floor_char_boundary(at.saturating_sub(80))
                        ..output.floor_char_boundary(at + 80)]
                });
                assert_eq!(around, None, "{name} in {path} as {codec}");
            }
        }
        searched += names.len();
        events += plain.iter().filter(|it| it["incident"].is_object()).count();
    }
    assert!(searched > 200 && events > 50, "{searched} {events}");
}

#[test]
fn tokens_join_records_and_depend_on_the_key() {
    let outage = repository("examples/outage");
    let [plain, hashed, other] =
        ["type: filter, level: debug", HASH_ALL, &HASH_ALL.replace("long", "or-more")]
            .map(|transform| records(&run(&outage, transform, "json")));
    for field in ["k8s_name", "k8s_namespace", "request_key", "client_address", "member_name", "log_stream"] {
        let pairs: BTreeSet<_> =
            plain.iter().zip(&hashed).map(|(a, b)| [a, b].map(|it| it[field].to_string())).collect();
        let distinct = |side: usize| pairs.iter().map(|pair| &pair[side]).collect::<BTreeSet<_>>().len();
        assert_eq!([distinct(0), distinct(1)], [pairs.len(); 2], "{field}");
    }
    let at = plain.iter().position(|it| it["k8s_resource"] == "pods" && it["k8s_name"].is_string()).unwrap();
    let [namespace, name] = ["k8s_namespace", "k8s_name"].map(|field| hashed[at][field].as_str().unwrap());
    assert_eq!(hashed[at]["request_key"], format!("/registry/pods/{namespace}/{name}"));
    assert_ne!(other[at]["k8s_name"], name);
}

#[test]
fn incidents_are_found_as_well_in_hashed_records() {
    let verdicts = |records: Vec<Value>| {
        let incidents = records.iter().map(|it| &it["incident"]).filter(|it| it.is_object());
        let parts = ["id", "status", "kind", "severity", "cause", "slow_requests", "failed_requests"];
        incidents.map(|it| parts.map(|part| it[part].clone())).collect::<Vec<_>>()
    };
    for path in recordings() {
        let yaml =
            pipeline(&path, "type: incidents", "type: stdout").replacen("type: incidents", HASH_ALL, 1);
        let hashed = etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).run();
        let plain = run(&path, "type: filter, level: debug", "json");
        assert_eq!(verdicts(records(&hashed.exits(0).stdout)), verdicts(records(&plain)), "{path}");
    }
}

#[test]
fn a_token_is_the_start_of_the_names_hmac() {
    let line = LINE.replace("oops", "no route to 192.0.2.1");
    // From `printf 192.0.2.1 | openssl dgst -sha256 -hmac sixteen-bytes-long`.
    assert_eq!(
        edit(&line, HASH_ALL, "type: stdout").logs()[0]["error_message"],
        "no route to host-1cec3cb2fc9fcf24"
    );
}

#[test]
fn rarer_spellings_are_hidden_too() {
    let texts = [
        "dial tcp [fd00:5ec::7]:2380 and addr:fd00:5ec::8, or ::ffff:10.9.8.7 and ip-10-9-8-7.",
        "lookup secret-db on 10.9.8.7:53: no such host",
        "dial tcp secret:2380: refused by a.secret.example:2379",
        r#"Get "https://user@secret.example/version""#,
        "x509: certificate is valid for secret1, *.secret2.example, not secret3",
        r#"tls: "10.9.8.7" does not match any of DNSNames ["secret1" "secret2"]"#,
        r#"key:"a \"secret\" key" range_end:"secret\\" limit:1"#,
        r#"request "key:\"/one \\\"secret\\\" more secret\" " took"#,
        "{range_begin:my secret; range_end:; secret; response_count:1; }",
        r#"key:"/registry/pods/secret/cut-secret"#,
        "cannot read /registry/example.com/widgets/secret/secret-1",
        "cut at 10.9.8…",
    ];
    let line = |text: &str| json!({ "level": "warn", "ts": "2026-01-05T10:00:02Z", "msg": text, "also": [text], "server-name": "secret" });
    let log = texts.map(|text| line(text).to_string()).join("\n");
    for codec in CODECS {
        let outcome = edit(&log, HASH_ALL, &format!("type: stdout, encoding: {{ codec: {codec} }}"));
        outcome
            .exits(0)
            .hides("secret")
            .hides("5ec:")
            .hides("10.9")
            .hides("10-9")
            .prints("/widgets/")
            .prints(":2380");
    }
}

#[test]
fn patterns_reach_every_text_but_leave_the_json_whole() {
    let wrapped = json!({ "log": LINE.replace("hello", r#"for \"acme\" <corp>"#).replace("2s", "ACME") + "\n", "stream": "stderr" });
    let transform = r#"type: redact, patterns: ['(?i)"?acme"?', 'prod', '<\w+>'], replacement: '$1"x'"#;
    for codec in CODECS {
        let outcome =
            edit(&wrapped.to_string(), transform, &format!("type: stdout, encoding: {{ codec: {codec} }}"));
        outcome.exits(0).hides("acme").hides("ACME").hides("prod").hides("corp").prints("$1");
    }
    let record = &edit(&wrapped.to_string(), transform, "type: stdout").logs()[0];
    assert_eq!([&record["message"], &record["labels"]["env"]], [r#"for $1"x $1"x"#, r#"$1"x"#]);
}

#[test]
fn dead_letters_and_their_instance_label_name_no_member() {
    let log = std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let sink = format!("type: http, uri: 'http://{}'", listener.local_addr().unwrap());
    let refuse = axum::Router::new().fallback(async || axum::http::StatusCode::BAD_REQUEST);
    runtime.spawn(async { axum::serve(listener, refuse).await });
    let yaml = pipeline("etcd.log", HASH_ALL, &sink).replace("labels:", "member_name: cp-2, labels:");
    let outcome = etcdship(&["run", "p.yaml"])
        .file("p.yaml", format!("state_dir: state\n{yaml}"))
        .file("etcd.log", log.split_inclusive('\n').take(3).collect::<String>())
        .run();
    let letters = outcome.exits(1).file("state/dead-letters/out.ndjson");
    assert!(records(&letters).iter().all(|letter| letter["instance"].as_str().unwrap().starts_with("host-")));
    assert!(
        letters.contains("--name=host-") && !letters.contains("cp-") && !letters.contains("127.0.0.1:3"),
        "{letters}"
    );
}

#[test]
fn odd_spacing_and_quotes_hide_no_name_from_redact() {
    let line = r#"{"level":"info","ts":"2026-01-05T10:00:02Z","msg":"x","key" : "secret1","a":{"host" : "secret2"},"detail":"{range_begin:\"secret3; }"}"#;
    let outcome = edit(line, HASH_ALL, "type: stdout");
    let shipped = &outcome.exits(0).stdout;
    assert!(shipped.contains("name-") && !shipped.contains("secret"), "{shipped}");
}

#[test]
fn a_users_tag_is_in_every_codec_that_has_tags() {
    for codec in ["json", "compact", "logfmt", "pretty"] {
        let sink = format!("type: stdout, encoding: {{ codec: {codec} }}");
        assert!(
            edit(LINE, "type: tag, rules: { mine: true }", &sink).exits(0).stdout.contains("mine"),
            "{codec}"
        );
    }
}

/// A search that began again for each repeat would outlast the tests' patience.
#[test]
fn a_long_field_of_one_repeated_piece_is_read_once() {
    for piece in ["ab:", "1:.", " key:", "a-", "a.", "://a:"] {
        let line = LINE.replace("oops", &format!("{} fd00::7", piece.repeat(200_000 / piece.len())));
        let error = edit(&line, HASH_ALL, "type: stdout").logs()[0]["error_message"].to_string();
        assert!(!error.contains("fd00") && error.contains(" host-"), "{piece}");
    }
}

#[test]
fn set_computes_from_the_record_as_it_came_and_skips_what_is_absent() {
    let transform = r#"type: fields, remove: [duration_ms], set: { seconds: duration_ms / 1000.0, short: size(k8s_name),
        labels.pager: 'level >= "error" ? "loud" : "quiet"', message: 'message + "!"', both: '[1, 2]', level: message }"#;
    let record = &edit(LINE, transform, "type: stdout").logs()[0];
    let got = ["/seconds", "/short", "/labels/pager", "/message", "/both", "/level"]
        .map(|name| record.pointer(name));
    assert_eq!(json!(got), json!([2.0, null, "quiet", "hello!", [1, 2], "warn"]));
    edit(LINE, "type: fields, set: { a: duraton_ms }", "type: stdout").exits(2).says("`duration_ms`");
    edit(LINE, "type: fields, set: { duration_ms: message }", "type: stdout").exits(2).says("duration_ms");
}

#[test]
fn keep_leaves_the_named_fields_and_those_that_sinks_need() {
    let outcome = edit(LINE, "type: fields, keep: [level, etcd.n], add: { team: a }", "type: stdout");
    let record = &outcome.logs()[0];
    let names = BTreeSet::from_iter(record.as_object().unwrap().keys().map(String::as_str));
    assert_eq!(names, ["etcd", "level", "record_id", "record_type", "team", "timestamp"].into());
    assert_eq!(record["etcd"], json!({ "n": 1 }));
}

#[test]
fn the_named_labels_of_an_envelope_are_kept_and_cut() {
    let envelope = json!({ "log": LINE, "env": "test", "region": "x".repeat(300), "other": 1, "kubernetes": { "labels": { "app": "etcd" } } });
    let yaml = pipeline("etcd.log", "type: dedupe", "type: stdout")
        .replace("type: parse_etcd,", "type: parse_etcd, envelope_labels: [env, region, app],");
    let run = etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("etcd.log", format!("{envelope}\n"));
    let wanted = json!({ "env": "prod", "zone": "a", "app": "etcd", "region": "x".repeat(256) });
    assert_eq!(run.run().logs()[0]["labels"], wanted);
}

#[test]
fn the_named_labels_of_lokis_streams_and_entries_are_kept() {
    let entry = json!(["1767607202000000000", LINE, { "app": "own", "trace": "1" }]);
    let push = json!({ "streams": [{ "stream": { "host": "a", "app": "shared", "region": "eu" }, "values": [entry] }] });
    let yaml = pipeline("push.json", "type: dedupe", "type: stdout")
        .replace("type: parse_etcd,", "type: parse_etcd, envelope_labels: [region, app],");
    let run = etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("push.json", push.to_string());
    assert_eq!(
        run.run().logs()[0]["labels"],
        json!({ "env": "prod", "zone": "a", "app": "own", "region": "eu" })
    );
}
