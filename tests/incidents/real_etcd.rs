//! A real cluster loses its leader while its logs are followed, and a collector hears of it.

use rustix::process::Signal;
use serde_json::Value;

use crate::binary::{Invocation, etcdship, repository, wait_until};
use crate::receiver::Receiver;

#[test]
#[ignore = "needs ETCD_BIN and python3"]
fn a_killed_leader_arrives_as_an_incident() {
    let (receiver, folder) = (Receiver::accepting(), tempfile::tempdir().unwrap());
    let out = folder.path().to_str().unwrap();
    let shipper = etcdship(&["-f", &format!("{out}/*.log"), "--incidents", "--http", &receiver.url]).start();
    Invocation::of("python3", &["-B", &repository("tests/lab/record.py"), "leader_killed", out])
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("ETCD_BIN", std::env::var_os("ETCD_BIN").expect("ETCD_BIN is not set"))
        .run()
        .exits(0);

    let truth: Value = serde_json::from_slice(&std::fs::read(format!("{out}/truth.json")).unwrap()).unwrap();
    let is_the_fault = |event: &Value| {
        let incident = &event["incident"];
        incident["cause"] == "member_down"
            && incident["suspects"] == truth["culprits"]
            && event["level"] != "info"
    };
    // Before the shipper is stopped, so that it cannot be the end of the input that brings it.
    wait_until(|| receiver.records().iter().any(is_the_fault));
    shipper.signal(Signal::TERM);
    shipper.finish().exits(0);
}
