//! The same lines, spelt otherwise.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Map, Value, json};

use crate::forms::{SPELLINGS, each_line, zap};
use crate::harness::{ESSENCE, LOG, assert_same, read, with};

#[test]
fn every_spelling_gives_the_same_records() {
    let clean = read(LOG);
    assert_eq!(clean.len(), LOG.lines().count());
    for (form, rewrite) in SPELLINGS {
        assert_same(&read(each_line(LOG, rewrite)), &clean, ESSENCE, form);
    }
}

fn respelt(names: &[&str], respell: impl Fn(&str) -> Value) -> Vec<Value> {
    let rewrite = |mut fields: Map<String, Value>| {
        for (_, value) in fields.iter_mut().filter(|(name, _)| names.contains(&name.as_str())) {
            *value = respell(value.as_str().unwrap());
        }
        Value::from(fields).to_string()
    };
    read(each_line(LOG, |line| zap(line, rewrite)))
}

#[test]
fn times_can_have_any_zone_or_be_numbers() {
    fn in_zone(time: Timestamp, minutes: i32, layout: &str) -> Value {
        let zone = Offset::from_seconds(minutes * 60).unwrap().to_time_zone();
        time.to_zoned_datetime(zone).strftime(layout).to_string().into()
    }
    let spellings: [fn(Timestamp) -> Value; 5] = [
        |time| in_zone(time, 330, "%Y-%m-%dT%H:%M:%S%.6f%z"),
        |time| in_zone(time, -600, "%Y-%m-%dT%H:%M:%S%.9f%:z"),
        |time| json!(time.to_string()),
        |time| json!(time.as_microsecond() as f64 / 1e6),
        |time| json!(time.as_microsecond()),
    ];
    for (index, spell) in spellings.into_iter().enumerate() {
        let found = respelt(&["ts", "start", "end", "start time"], |time| spell(time.parse().unwrap()));
        assert_same(&found, &read(LOG), ESSENCE, &format!("spelling {index}"));
    }
}

#[test]
fn durations_can_have_any_unit_or_be_seconds() {
    let spellings: [fn(f64) -> Value; 3] = [
        |nanos| json!(nanos / 1e9),
        |nanos| json!(format!("{}us", nanos / 1e3)),
        |nanos| json!(format!("0h0m{nanos}ns")),
    ];
    for (index, spell) in spellings.into_iter().enumerate() {
        let nanos = |text: &str| text.parse::<jiff::SignedDuration>().unwrap().as_nanos() as f64;
        let found = respelt(&["took", "duration", "time spent"], |duration| spell(nanos(duration)));
        assert_same(&found, &read(LOG), ESSENCE, &format!("spelling {index}"));
    }
}

#[test]
fn capnslog_tells_the_same_of_raft_and_of_slow_requests() {
    let capnslog = |fields: Map<String, Value>| {
        let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
        let time = text("ts").parse::<Timestamp>().unwrap().strftime("%Y-%m-%d %H:%M:%S%.6f");
        let level = text("level")[..1].to_uppercase();
        if text("msg") != "apply request took too long" {
            return format!("{time} {level} | {}: {}", text("logger"), text("msg"));
        }
        let result =
            fields.get("error").map_or(text("response").into(), |_| format!("error:{}", text("error")));
        let (prefix, request, result, took) =
            (text("prefix"), &fields["request"], json!(result), text("took"));
        format!(
            "{time} W | etcdserver: {prefix}request {request} with result {result} took too long ({took}) to execute"
        )
    };
    let (found, wanted) = (read(each_line(LOG, |line| zap(line, capnslog))), read(LOG));
    let raft = "timestamp level message event_name tags leader_id raft_term";
    assert_same(&with(&found, "logger", "raft"), &with(&wanted, "logger", "raft"), raft, "raft");
    let [found, wanted] = [found, wanted].map(|records| with(&records, "event_name", "request.slow_apply"));
    let request = "timestamp level tags duration_ms started_at request_op request_key response_bytes \
        k8s_verb k8s_resource k8s_namespace k8s_name error_type error_message";
    assert_same(&found, &wanted, request, "slow applies");
}

#[test]
fn a_list_of_records_gives_each() {
    let lines: Vec<Value> = LOG.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let wanted = read(lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    assert_same(&read(json!(lines).to_string()), &wanted, ESSENCE, "on one line");
    let pretty = read(format!("{:#}", json!(lines)));
    assert_same(&pretty, &wanted, ESSENCE, "pretty");
}
