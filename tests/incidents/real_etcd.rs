//! Real clusters: a fault is followed live, and mistakes are fixed by the commands that the report gives.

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

/// Makes the mistake, checks the verdict, and runs each `etcdctl` command of the advice while the cluster is in that
/// state. Returns what they print.
fn make_and_fix(mistake: &str, then: impl FnOnce(&Value)) -> String {
    let (folder, path) = (tempfile::tempdir().unwrap(), std::env::var_os("PATH").unwrap());
    let out = folder.path().to_str().unwrap();
    let mut cluster =
        Invocation::of("python3", &["-B", &repository("tests/lab/mistakes.py"), mistake, out, "--hold"])
            .env("PATH", &path)
            .env("ETCD_BIN", std::env::var_os("ETCD_BIN").expect("ETCD_BIN is not set"))
            .start();
    let truth = || serde_json::from_slice::<Value>(&std::fs::read(format!("{out}/truth.json")).ok()?).ok();
    while truth().is_none() {
        assert!(!cluster.has_ended(), "{}", cluster.stderr());
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    let outcome = etcdship(&["report", "--format", "json", &format!("{out}/*.log")]).run();
    let report: Value = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
    crate::mistakes::check(&report["verdict"], &truth().unwrap());
    let steps =
        report["incidents"][0]["next_steps"].as_array().unwrap().iter().map(|step| step.as_str().unwrap());
    let run = |step| Invocation::of("sh", &["-c", step]).env("PATH", &path).run().exits(0).stdout.clone();
    let printed = steps.filter(|step| step.starts_with("etcdctl ")).map(run).collect();
    then(&report);
    cluster.finish().exits(0);
    printed
}

macro_rules! mistakes {
    ($($name:ident: $printed:literal;)+) => {$(
        #[test]
        #[ignore = "needs ETCD_BIN, etcdctl, openssl and python3"]
        fn $name() {
            let printed = make_and_fix(stringify!($name), |_| {});
            assert!(printed.contains($printed) && printed.is_empty() == $printed.is_empty(), "{printed}");
        }
    )+};
}

mistakes! {
    client_port_taken: "";
    one_certificate_expired: "";
    wiped_member: "ETCD_INITIAL_CLUSTER_STATE=\"existing\"";
    joined_without_add: "cp-3";
}

#[test]
#[ignore = "needs ETCD_BIN, etcdctl and python3"]
fn a_filled_quota_takes_writes_again_after_the_advice() {
    let printed = make_and_fix("quota_filled", |report| {
        let disarm = report["incidents"][0]["next_steps"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|step| step.as_str()?.split_once(" alarm disarm"));
        let put = format!("{} put key value", disarm.unwrap().0);
        Invocation::of("sh", &["-c", &put]).env("PATH", std::env::var_os("PATH").unwrap()).run().exits(0);
    });
    assert_eq!(printed.matches("Finished defragmenting").count(), 3, "{printed}");
}
