//! Every version must resume from the pushed streams in `tests/fixtures/state-v1`.

use serde_json::{Value, json};

use super::line;
use super::tier::Site;
use crate::binary::repository;

#[test]
fn pushed_streams_keep_their_members_and_their_incident_through_the_upgrade_and_later_restarts() {
    let mut site = Site::new(json!({}));
    let state = site.folder.path().join("state");
    std::fs::create_dir(&state).unwrap();
    std::fs::copy(repository("tests/fixtures/state-v1/pushed/state/checkpoint"), state.join("checkpoint"))
        .unwrap();
    site.pipeline["state_dir"] = json!(state);
    let said = |message| json!({ "level": "info", "ts": "2126-12-25T09:07:03Z", "msg": message, "alarm": "NOSPACE" });
    let hello = said("hello").to_string();
    let wrapped = json!({ "log": line("hello"), "cluster_name": "inner" }).to_string();
    let streams = [
        ("/?cluster_name=eu&stream=m1", &hello, "a0"),
        ("/?cluster_name=us&stream=m1", &hello, "a1"),
        ("/?cluster_name=asia&stream=m1", &hello, "a2"),
        ("/?cluster_name=africa&stream=m1", &hello, "a3"),
        ("/?cluster_name=eu&stream=m2", &hello, "b1"),
        ("/?stream=solo", &hello, "c1"),
        ("/", &hello, "d1"),
        ("/?stream=wrapped", &wrapped, "e1"),
    ];
    // The first run only saves the state again, and the last reads what the second has touched.
    for (run, posted) in [&streams[..0], &streams, &streams].into_iter().enumerate() {
        let tier = site.start();
        for (target, body, member_id) in posted {
            tier.post(target, body).is_ok();
            assert_eq!(site.logs().pop().unwrap()["member_id"], *member_id, "{target}");
        }
        if run == 2 {
            let later = json!({ "level": "info", "ts": "2126-12-25T10:00:00Z", "msg": "calm" });
            tier.post(streams[0].0, format!("{}\n{later}", said("alarm disarmed"))).is_ok();
        }
        tier.stop().exits(0).hides("error").hides("warning");
    }
    let incidents = site.incidents();
    assert_eq!(incidents.len(), 1);
    assert_eq!(incidents[0]["incident_id"], "83e892bbdddc441b91034722108721a6");
    assert_eq!(incidents[0]["event_name"], "incident.closed");

    // What is known of relayed records shows in no record. It is kept, and by name.
    let checkpoint = std::fs::read_to_string(state.join("checkpoint")).unwrap();
    let checkpoint: Value = serde_json::from_str(checkpoint.split_once('\n').unwrap().1).unwrap();
    let saved = checkpoint["streams"]["in"].as_object().unwrap();
    assert!(
        ["", "eu", "solo", "wrapped"].iter().all(|key| saved.contains_key(*key)) && !saved.contains_key("7")
    );
    assert_eq!(saved.values().filter(|saved| saved.to_string().contains("cp-2")).count(), 1);
}
