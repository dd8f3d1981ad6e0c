use std::collections::HashMap;

use super::*;
use crate::options::Name;
use crate::record::{Batch, Value};
use crate::{IncidentTracker, LogReader};

const SLOW_READ: &str = r#"{"level":"warn","ts":"2026-01-05T10:00:03.500000Z","caller":"etcdserver/util.go:170","msg":"apply request took too long","took":"5.5s","expected-duration":"100ms","prefix":"read-only range ","request":"key:\"/registry/leases/kube-system/lock\" limit:1 ","response":"","error":"etcdserver: leader changed","id":18446744073709551615,"n":-3,"on":true,"gaps":[null,2],"one":{"a":1,"b":2},"other":{"b":2,"a":1},"nil":null,"urls":["a","b"],"deep":{"er":{"est":"é\n"}}}
"#;

/// The record as it was read, and as an unrelated edit leaves it, since the two are read in different ways.
fn slow_reads() -> Batch {
    let mut batch = LogReader::new("m1").read(SLOW_READ.repeat(2));
    batch.set(1, "team", Value::Text("storage".into()));
    batch
}

fn outage() -> Batch {
    let mut batch = LogReader::new("m2").read(include_str!("../../examples/outage/etcd-2.log"));
    IncidentTracker::new(Default::default()).read(&mut batch);
    batch
}

fn parsed(text: &str) -> Condition {
    Condition::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[track_caller]
fn assert_truths(wanted: bool, conditions: &[&str]) {
    for record in slow_reads().iter() {
        for text in conditions {
            assert_eq!(parsed(text).tree.truth(&Scope::of(record)), wanted, "{text}");
        }
    }
}

#[test]
fn these_hold() {
    assert_truths(
        true,
        &[
            r#"k8s_resource == "leases" && duration_ms > 5000"#,
            r#".k8s_resource in ['pods', 'leases'] && duration_ms == 5500"#,
            r#""slow_request" in tags && !("crash" in tags) && size(tags) > 1"#,
            r#"tags.exists(tag, tag.startsWith("slow")) && !tags.all(tag, tag == "slow_request")"#,
            r#"etcd.urls.all(one, etcd.urls.exists(other, one != other))"#,
            r#"level >= "warn" && level > "info" && level < "error" && "fatal" > level"#,
            r#"message.matches(r"^apply\s+req") && message.contains("too") && message.endsWith("long")"#,
            r#"etcd.took == "5.5s" && etcd["expected-duration"] == "100ms" && "took" in etcd"#,
            r#"etcd.took > duration("900ms") && duration(etcd.took) == duration("5500ms")"#,
            r#"etcd.id == 18446744073709551615u && etcd.id != 18446744073709551614u && etcd.n == -3"#,
            r#"etcd.on && etcd.urls[1] == "b" && "a" in etcd.urls && etcd.deep.er["est"] == "é\n""#,
            r#"timestamp > "2026-01-05" && timestamp == timestamp("2026-01-05T11:00:03.5+01:00")"#,
            r#"timestamp - started_at == "5.5s" && string(timestamp).startsWith("2026-01-05T10")"#,
            r#"timestamp + duration("-1s") < timestamp"#,
            r#"has(k8s_name) && !has(peer_id) && !has(labels.env) && !has(etcd.nil) && has(etcd.deep.er)"#,
            r#"duration_ms / 1000 > 5 && int(duration_ms) % 1000 == 500 && 7 / 2 == 3"#,
            r#"(k8s_namespace + "/" + k8s_name).lowerAscii() == "kube-system/lock""#,
            r#"(has(peer_id) ? peer_id : "none") == "none""#,
            r#"!request_primary && !has(request_primary)"#,
            r#"etcd.took != 5"#,
        ],
    );
}

#[test]
fn a_test_of_an_absent_field_is_false_and_its_negation_true() {
    let tests = [
        r#"peer_id == "a""#,
        "raft_term > 1",
        "etcd.took > 5",
        "etcd.n",
        r#"peer_id in ["a"]"#,
        "etcd.no.all(it, true)",
    ];
    assert_truths(false, &tests);
    tests.iter().for_each(|test| assert_truths(true, &[&format!("!({test})")]));
    assert_truths(true, &[r#"peer_id != "a""#, "raft_term > 1 || true", "(raft_term > 1 ? 1 : 2) == 2"]);
}

#[test]
fn patterns_objects_lists_and_numbers_mean_what_they_do_in_cel() {
    assert_truths(
        true,
        &[
            r#""txn:<compare".matches(r"txn:\<compare") && !"٣".matches(r"\d") && "a-1".matches(r"^[\w-]+\b$")"#,
            r#"size(etcd.deep) == 1 && etcd.deep.exists(name, name == "er") && etcd.one == etcd.other"#,
            r#"etcd.gaps[1] == 2 && size(etcd.gaps) == 2 && !has(etcd.gaps[0])"#,
            r#"string(timestamp) == "2026-01-05T10:00:03.5Z" && !has(etcd.id + 1)"#,
        ],
    );
}

#[test]
fn edits_are_seen() {
    let mut batch = slow_reads();
    batch.set(1, "tags", Value::List(vec!["mine".into()]));
    batch.remove(1, "k8s_name");
    for text in
        [r#"team == "storage""#, r#""mine" in tags"#, r#"!("slow_request" in tags)"#, "!has(k8s_name)"]
    {
        assert_eq!(
            batch.iter().map(|it| parsed(text).matches(it)).collect::<Vec<_>>(),
            [false, true],
            "{text}"
        );
    }
}

#[test]
fn the_members_of_an_incident_have_their_types() {
    let batch = outage();
    let event = batch.iter().find(|record| record.get("incident").is_some()).unwrap();
    for (member, value) in event.get("incident").unwrap().members() {
        let test = match value {
            Value::Text(text) if member.ends_with("_at") => format!("<= timestamp('{text}')"),
            Value::Text(text) => format!("== {text:?}"),
            Value::Integer(integer) => format!("== {integer}"),
            _ => ".all(item, true)".to_owned(),
        };
        assert!(parsed(&format!("incident.{member} {test}")).matches(event), "{member} {test}");
    }
    assert!(parsed(r#"incident.severity >= "info" && incident.evidence[0].log_line > 0"#).matches(event));
}

#[test]
fn names_are_listed_once() {
    let condition = parsed(r#""a" in tags || tags.exists(t, t == tema) || etcd["x-y"].z == tema"#);
    let field = |name: &str| Name::Field(name.to_owned());
    assert_eq!(condition.names.all, [field("tags"), Name::Tag("a".into()), field("tema"), field("etcd.x-y")]);
}

#[test]
fn what_can_never_work_is_refused_with_its_column() {
    let cases = [
        ("level ==", 9, "ends too early"),
        (r#"level = "warn""#, 7, "compare with `==`"),
        ("true and false", 6, "write `&&`"),
        ("(true", 6, "`)` is missing"),
        (r#""é" == "x"#, 8, "no closing quote"),
        (r#"message.matches("\d")"#, 17, "raw string"),
        ("duration_ms > 5s", 16, "no unit"),
        (r#""é" == "é" && duration_ms > "5s""#, 27, "(a number) cannot be compared with text; write milli"),
        (r#"level == "warning""#, 7, "`level` is never `warning`; did you mean `warn`?"),
        (r#"level in ["warn", "x"]"#, 7, "its values are debug, info, warn, error, panic and fatal"),
        ("record_type == incident", 13, r#"needs quotes: "incident""#),
        ("level > message", 7, "only against one of its values"),
        (r#"record_type > "log""#, 13, "has no order"),
        (r#"event_name == "raft.steped_down""#, 12, "did you mean `raft.stepped_down`?"),
        (r#"incident.couse == "network""#, 9, "did you mean `cause`?"),
        (r#"incident.cause == "slow_disc""#, 16, "did you mean `slow_disk`?"),
        (r#"etcd.took > "1s""#, 11, r#"write duration("1s")"#),
        (r#"etcd.expected-duration == "1s""#, 14, r#"etcd["expected-duration"]"#),
        (r#"timestamp > "15m""#, 11, "write a time like"),
        (r#"message.startswith("a")"#, 19, "did you mean `startsWith`?"),
        (r#"message.matches("(")"#, 16, "bad pattern: unclosed group"),
        ("message.matches(caller)", 16, "write it like message.matches"),
        (r#"tags.contains("crash")"#, 14, "in tags"),
        (r#"tags == "crash""#, 6, "in tags"),
        (r#""x" in message"#, 5, "message.contains"),
        ("1 in tags", 3, "is never in `tags`"),
        ("message.length > 1", 8, "has no member `length`"),
        ("k8s_name", 1, "write has(k8s_name)"),
        ("true && duration_ms + 1", 21, "expected true or false, not a number"),
        ("k8s_name != null", 13, "never null"),
        ("has()", 4, "write it like has("),
        ("1 / 0 > 1", 3, "never has a value"),
        ("message + 1 > 1", 9, "`+` cannot take `message` (text) and a number"),
    ];
    for (text, column, words) in cases {
        let error = Condition::parse(text).unwrap_err();
        assert!(error.starts_with(&format!("column {column} ")) && error.contains(words), "{text}: {error}");
    }
    assert!(Condition::parse("true &&\n  level == 1\n").unwrap_err().starts_with("line 2, column 9 "));
}

#[test]
fn no_depth_overflows_the_stack() {
    let shapes =
        [("(", ")"), ("[", "]"), ("!(", ")"), ("size(", ")"), ("a ? b : ", ""), ("", ".a"), ("", " + 1")];
    for (opening, closing) in
        shapes.into_iter().chain([("", "[0]"), ("", ".size()"), ("", " == a"), ("(", "")])
    {
        for depth in [100, 5000] {
            let text = format!("{}a{}", opening.repeat(depth), closing.repeat(depth));
            assert!(Condition::parse(&text).unwrap_err().contains("nested more than"), "{opening}{closing}");
        }
    }
    let deepest = format!("{}true{}", "!(false || true && ".repeat(20), ")".repeat(20));
    assert_truths(true, &[&deepest, &format!("{}true", "raft_term == 1 || ".repeat(1000))]);
}

#[test]
fn no_text_panics() {
    let words = r#"( ) [ ] { } . , ? : ! - + / == < in && " ' \ ` 1 1u 1.5 é "é" null tags etcd level has all
        timestamp size duration matches"#;
    let words: Vec<&str> = words.split_whitespace().chain([" ", "\n"]).collect();
    let (mut random, batch) = (fastrand::Rng::with_seed(1), slow_reads());
    for _ in 0..2000 {
        let text: String = (0..random.usize(1..7)).map(|_| *random.choice(&words).unwrap()).collect();
        match Condition::parse(&text) {
            Ok(condition) => {
                assert_eq!(condition.matches(batch.record(0)), condition.matches(batch.record(1)))
            }
            Err(error) => assert!(error.contains("condition") && !error.contains('\n'), "{text}: {error}"),
        }
    }
}

fn random_condition(random: &mut fastrand::Rng, depth: u8) -> String {
    const TESTS: &str = r#"k8s_resource OP "leases"; duration_ms OP 1000; raft_term OP 3; response_count OP 1.0
        ; "no_leader" in tags; level in ["warn", "error"]; message.contains("leader"); size(tags) OP 1
        ; request_key.startsWith("/registry/l"); caller.endsWith("0"); tags.exists(t, t OP "no_leader")
        ; tags.all(t, raft_term > 2 || t == "election"); log_line % 3 OP 1; -log_line / 7 + 2 OP 0
        ; etcd.prefix OP "read-only range "; etcd["expected-duration"] == 100; "took" in etcd; tags[0] OP "m"
        ; int(duration_ms) * 2 OP raft_term; string(raft_term) + "x" OP "3x"; member_id in [leader_id, "a"]"#;
    if depth == 0 {
        let test = random.choice(TESTS.split(';').collect::<Vec<_>>()).unwrap().trim();
        return test.replace("OP", random.choice(["==", "!=", "<", "<=", ">", ">="]).unwrap());
    }
    let [a, b, c] = [(); 3].map(|()| random_condition(random, depth - 1));
    let shapes =
        [format!("!({a})"), format!("({a} && {b})"), format!("({a} || {b})"), format!("({a} ? {b} : {c})")];
    random.choice(shapes).unwrap()
}

fn in_cel(json: &serde_json::Value) -> cel::Value {
    match json {
        serde_json::Value::Number(number) if number.is_i64() => number.as_i64().into(),
        serde_json::Value::Array(items) => items.iter().map(in_cel).collect::<Vec<_>>().into(),
        serde_json::Value::Object(members) => {
            members.iter().map(|(name, json)| (name.clone(), in_cel(json))).collect::<HashMap<_, _>>().into()
        }
        other => cel::to_value(other).unwrap(),
    }
}

#[test]
fn answers_agree_with_the_interpreter_of_the_cel_crate() {
    let (batch, root, mut random) = (outage(), cel::Context::default(), fastrand::Rng::with_seed(1));
    let encoder = crate::codecs::json::JsonEncoder::new(&batch);
    let with_context = |record| {
        let (mut json, mut context) = (Vec::new(), root.new_inner_scope());
        encoder.write(record, &mut json);
        for (name, value) in serde_json::from_slice::<serde_json::Map<_, _>>(&json).unwrap() {
            context.add_variable_from_value(name, in_cel(&value));
        }
        (record, context)
    };
    let records: Vec<_> = batch.iter().map(with_context).collect();
    let mut answers = HashMap::<_, u32>::new();
    for depth in (0..3).cycle().take(300) {
        let text = random_condition(&mut random, depth);
        let (ours, theirs) = (parsed(&text), cel::Program::compile(&text).unwrap());
        for (record, context) in &records {
            let wanted = theirs.execute(context).ok().map(|value| value == cel::Value::Bool(true));
            // Where CEL has an error, a test here is false.
            assert!(
                wanted.is_none_or(|wanted| ours.matches(*record) == wanted),
                "{text} on {}",
                record.raw()
            );
            *answers.entry(wanted).or_default() += 1;
        }
    }
    assert!(answers.len() == 3 && answers.values().all(|&count| count > 1000), "{answers:?}");
}

#[test]
fn a_record_lists_the_tags_that_conditions_see() {
    let mut batch = slow_reads();
    assert!(batch.record(1).tags().any(|tag| tag == "slow_request"));
    batch.set(1, "tags", Value::List(vec!["mine".into()]));
    batch.remove(0, "tags");
    assert!(parsed(r#""mine" in tags"#).matches(batch.record(1)));
    assert_eq!(batch.iter().flat_map(|record| record.tags()).collect::<Vec<_>>(), ["mine"]);
}
