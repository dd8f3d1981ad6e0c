//! Every version must resume from the checkpoint in `tests/fixtures/state-v1`, which is never rewritten.

use std::fs;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::binary::repository;
use crate::scene::Scene;

fn fixture(name: &str) -> String {
    fs::read_to_string(repository(&format!("tests/fixtures/state-v1/checkpoint/{name}"))).unwrap()
}

fn sealed(body: &str) -> String {
    format!("etcdship-checkpoint 1 {:016x}\n{body}", xxh3_64(body.as_bytes()) ^ 1)
}

#[test]
fn a_checkpoint_of_the_first_format_is_resumed() {
    // A transform's state is an object in the one, and a string of JSON in the other.
    ["checkpoint", "compact-checkpoint"].into_iter().for_each(resume);
}

fn resume(name: &str) {
    let (scene, checkpoint, rest) = (Scene::with(fixture("read.log")), fixture(name), fixture("unread.log"));
    scene.append("etcd.log", &rest);
    // A stream's key is its absolute path, which the fixture cannot know.
    let key = Value::from(scene.path("etcd.log").canonicalize().unwrap().to_str()).to_string();
    let body = checkpoint.split_once('\n').unwrap().1;
    scene.append("state/checkpoint", sealed(&body.replace(r#""/LOGS/etcd.log""#, &key)));

    let outcome = scene.resume();
    let (logs, opened) =
        (outcome.is_quiet().logs(), serde_json::from_str::<Value>(&fixture("opened.json")).unwrap());
    assert_eq!(logs.len(), rest.lines().count());
    assert_eq!(logs[0]["log_line"], fixture("read.log").lines().count() + 1);
    assert_eq!(
        (&logs[0]["member_id"], &logs[0]["member_name"]),
        (&"52f38ff54b4a4b65".into(), &"cp-2".into())
    );
    let last: Value =
        serde_json::from_str(outcome.hides("incident.opened").stdout.lines().last().unwrap()).unwrap();
    assert_eq!(last["record_type"], "incident");
    assert_eq!(last["incident_id"], opened["incident_id"]);
    // Later lines can tell of an earlier start.
    assert!(
        last["incident"]["started_at"].as_str().unwrap()
            <= opened["incident"]["started_at"].as_str().unwrap()
    );
    assert!(
        last["incident"]["evidence"][0]["log_line"].as_u64().unwrap() < logs[0]["log_line"].as_u64().unwrap()
    );
}
