//! A running etcd, piped through the binary.

use std::process::Stdio;

use rustix::process::Signal;

use crate::binary::{Invocation, etcdship, logs};

#[test]
#[ignore = "needs ETCD_BIN"]
fn its_log_is_understood_from_start_to_stop() {
    let program = std::env::var("ETCD_BIN").expect("ETCD_BIN is not set");
    let mut etcd = Invocation::of(
        &program,
        &[
            "--logger=zap",
            "--log-outputs=stderr",
            "--name=solo",
            "--data-dir=data",
            "--listen-client-urls=http://127.0.0.1:0",
            "--advertise-client-urls=http://127.0.0.1:0",
            "--listen-peer-urls=http://127.0.0.1:0",
            "--initial-advertise-peer-urls=http://127.0.0.1:0",
            "--initial-cluster=solo=http://127.0.0.1:0",
            "--enable-grpc-gateway=false",
        ],
    );
    etcd.command.stderr(Stdio::piped());
    let mut etcd = etcd.start();
    let mut filter = etcdship(&[]);
    filter.command.stdin(etcd.child.stderr.take().unwrap());
    let mut filter = filter.start();
    let (mut next, mut lines) = (filter.lines(), Vec::new());
    // An idle etcd says no more, so this line comes only if none is held back.
    while !lines.last().is_some_and(|line: &String| line.contains("serving client traffic")) {
        lines.push(next().unwrap_or_else(|| panic!("etcd ended early:\n{}", lines.join("\n"))));
    }
    etcd.signal(Signal::TERM);
    lines.extend(std::iter::from_fn(next));
    filter.wait().is_quiet();

    let records = logs(&lines);
    for tag in ["startup", "election", "shutdown"] {
        assert!(
            records.iter().any(|record| record["tags"].as_array().unwrap().contains(&tag.into())),
            "{tag}"
        );
    }
    for record in &records {
        assert!(record["event_name"] != "unknown" && record["parse_problem"].is_null(), "{record}");
    }
    let last = records.last().unwrap();
    assert_eq!(last["member_name"], "solo");
    assert!(last["etcd_version"].as_str().unwrap().starts_with("3."));
    assert!(last["member_id"].is_string() && last["cluster_id"].is_string(), "{last}");
}
