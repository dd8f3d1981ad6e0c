//! A real cluster loses its leader, and a collector hears of it.

use serde_json::{Value, json};

use crate::binary::{Invocation, etcdship, repository};
use crate::receiver::Receiver;

#[test]
#[ignore = "needs ETCD_BIN and python3"]
fn a_killed_leader_arrives_as_an_incident() {
    let (receiver, folder) = (Receiver::accepting(), tempfile::tempdir().unwrap());
    let out = folder.path().to_str().unwrap();
    Invocation::of("python3", &["-B", &repository("tests/lab/record.py"), "leader_killed", out])
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("ETCD_BIN", std::env::var_os("ETCD_BIN").expect("ETCD_BIN is not set"))
        .run()
        .exits(0);
    etcdship(&[&format!("{out}/*.log"), "--incidents", "--http", &receiver.url]).run().exits(0);

    let truth: Value = serde_json::from_slice(&std::fs::read(format!("{out}/truth.json")).unwrap()).unwrap();
    let events = receiver.records();
    let found = events.iter().rfind(|event| event["incident"]["cause"] == "member_down");
    let incident = &found.unwrap_or_else(|| panic!("{}", json!(events)))["incident"];
    assert_eq!(incident["suspects"], truth["culprits"]);
    assert_ne!(incident["severity"], "info");
}
