//! Past a limit a record is cut and marked, and the next is unharmed.

use serde_json::Value;

use crate::forms::cri_part;
use crate::harness::{read, show, show_all};

const NEXT: &str = r#"{"level":"warn","ts":1,"msg":"slow fdatasync","took":"2s"}"#;
const MIB: usize = 1 << 20;

#[track_caller]
fn read_before_next(log: &str) -> Vec<Value> {
    let mut records = read(format!("{log}\n{NEXT}\n"));
    assert_eq!(show(&records.pop().unwrap(), "event_name parse_problem"), "disk.slow_fsync -");
    records
}

#[test]
fn a_long_line_keeps_its_start() {
    let line = format!(r#"{{"level":"warn","ts":1,"msg":"slow fdatasync","error":"{}"}}"#, "é".repeat(MIB));
    let parts = line
        .as_bytes()
        .chunks(16 << 10)
        .map(|part| cri_part(&String::from_utf8_lossy(part), "stderr", false));
    let in_parts = parts.chain([cri_part("", "stderr", true)]).collect::<Vec<_>>().join("\n");
    for log in [line, in_parts] {
        let records = read_before_next(&log);
        assert_eq!(show_all(&records, "event_name parse_problem"), ["disk.slow_fsync too_long"]);
        assert!((MIB / 2..MIB).contains(&show(&records[0], "error_message").len()));
    }
}

#[test]
fn control_characters_count_as_their_escapes() {
    let records = read_before_next(&"\u{1}é".repeat(300_000));
    assert_eq!(show_all(&records, "parse_problem"), ["too_long"]);
    assert!((MIB / 2..MIB + 1000).contains(&records[0].to_string().len()));
}

#[test]
fn a_long_dump_goes_on_in_another_record() {
    let records =
        read_before_next(&format!("panic: a\ngoroutine 1 [running]:{}", "\nmain.f()".repeat(15_000)));
    assert_eq!(show_all(&records, "level parse_problem"), ["panic too_many_lines", "error truncated"]);
}

#[test]
fn deep_nesting_is_kept_as_text() {
    let line = format!(r#"{{"level":"info","ts":1,"msg":"a","b":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    assert_eq!(show_all(&read_before_next(&line), "message parse_problem"), ["a too_deep"]);
}

#[test]
fn wrappers_are_taken_off_only_so_deep() {
    let records = read_before_next(&("[pod/etcd-0/etcd] ".repeat(50_000) + "text"));
    assert_eq!(records.len(), 1);
}

#[test]
fn members_past_the_limit_share_the_streams_identity() {
    let log: Vec<_> = (0..4100).map(|member| format!("[pod/etcd-{member}/etcd] {NEXT}")).collect();
    let mut streams = show_all(&read_before_next(&log.join("\n")), "log_stream");
    assert_eq!(streams.len(), 4100);
    streams.dedup();
    assert_eq!((streams.len(), streams[4096].as_str()), (4097, "etcd.log"));
}

#[test]
fn a_line_of_many_foreign_objects_is_one_record() {
    assert_eq!(show_all(&read_before_next(&"{}".repeat(MIB / 4)), "event_name"), ["foreign"]);
}
