//! Runs the binary on logs, and compares what it makes of them.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_etcdship");

/// The three members of a recorded outage. The second has the most kinds of line.
pub const MEMBERS: [&str; 3] = [
    include_str!("../../examples/outage/etcd-1.log"),
    include_str!("../../examples/outage/etcd-2.log"),
    include_str!("../../examples/outage/etcd-3.log"),
];
pub const LOG: &str = MEMBERS[1];

/// What must not depend on the form that a log comes in.
pub const ESSENCE: &str = "timestamp level message event_name tags duration_ms started_at request_op \
    request_key request_range_end request_bytes response_bytes response_count client_address slowest_step \
    slowest_step_ms k8s_verb k8s_group k8s_resource k8s_namespace k8s_name error_type error_message \
    stacktrace member_id member_name cluster_id etcd_version leader_id raft_term peer_id parse_problem";

pub fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/versions");
    std::fs::read_to_string(folder.join(format!("{name}.log"))).unwrap()
}

pub fn folder(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

pub fn run_in(folder: &TempDir, arguments: &[&str]) -> Output {
    Command::new(BINARY).current_dir(folder).args(arguments).output().unwrap()
}

/// What a successful run prints for a file that holds `log`.
#[track_caller]
pub fn printed(log: impl AsRef<[u8]>, flags: &[&str]) -> String {
    success(run_in(&folder(&[("etcd.log", log)]), &[flags, &["etcd.log"]].concat()))
}

#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn log_records(json_lines: &str) -> Vec<Value> {
    let records = json_lines.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    records.filter(|record| record["record_type"] == "log").collect()
}

#[track_caller]
pub fn read(log: impl AsRef<[u8]>) -> Vec<Value> {
    log_records(&printed(log, &[]))
}

#[track_caller]
pub fn read_files(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Vec<Value> {
    log_records(&success(run_in(&folder(files), &["."])))
}

/// The fields that `names` lists between spaces, joined by spaces, with `-` for an absent one.
pub fn show(record: &Value, names: &str) -> String {
    let shown = |name| match &record[name] {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string().replace('"', ""),
    };
    names.split_whitespace().map(shown).collect::<Vec<_>>().join(" ")
}

pub fn show_all(records: &[Value], names: &str) -> Vec<String> {
    records.iter().map(|record| show(record, names)).collect()
}

pub fn with(records: &[Value], name: &str, value: &str) -> Vec<Value> {
    records.iter().filter(|record| record[name] == value).cloned().collect()
}

#[track_caller]
pub fn assert_same(found: &[Value], wanted: &[Value], names: &str, form: &str) {
    assert!(!wanted.is_empty(), "{form}: nothing to compare");
    for (found, wanted) in found.iter().zip(wanted) {
        assert_eq!(show(found, names), show(wanted, names), "{form}, line {}", found["log_line"]);
    }
    assert_eq!(found.len(), wanted.len(), "{form}");
}
