//! Every version must resume from the state in `tests/fixtures/state-v*`, which is never rewritten.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::binary::{Invocation, repository, wait_until};
use crate::receiver::Receiver;
use crate::scene::Scene;

const VERSIONS: [u64; 2] = [1, 2];

fn saved(version: u64, name: &str) -> Vec<u8> {
    fs::read(repository(&format!("tests/fixtures/state-v{version}/{name}"))).unwrap()
}

fn saved_text(version: u64, name: &str) -> String {
    String::from_utf8(saved(version, name)).unwrap()
}

/// The logs are the same for every version.
fn text(name: &str) -> String {
    saved_text(1, name)
}

fn fixture(name: &str) -> String {
    text(&format!("checkpoint/{name}"))
}

/// A stream's key is its absolute path, which the fixture cannot know.
fn place_checkpoint(scene: &Scene, checkpoint: &str) {
    let key = Value::from(scene.path("etcd.log").canonicalize().unwrap().to_str()).to_string();
    let (header, body) = checkpoint.split_once('\n').unwrap();
    let version: u64 = header.split(' ').nth(1).unwrap().parse().unwrap();
    let body = body.replace(r#""/LOGS/etcd.log""#, &key);
    let header = format!("etcdship-checkpoint {version} {:016x}\n", xxh3_64(body.as_bytes()) ^ version);
    scene.append("state/checkpoint", header + &body);
}

fn run(scene: &Scene, pipeline: &str, follows: bool) -> Invocation {
    fs::write(scene.path("pipeline.yaml"), pipeline).unwrap();
    scene.command("run pipeline.yaml").env("FOLLOW", follows.to_string())
}

#[test]
fn a_checkpoint_of_the_first_format_is_resumed() {
    // A transform's state is an object in the one, and a string of JSON in the other.
    ["checkpoint", "compact-checkpoint"].into_iter().for_each(resume);
}

fn resume(name: &str) {
    let (scene, checkpoint, rest) = (Scene::with(fixture("read.log")), fixture(name), fixture("unread.log"));
    scene.append("etcd.log", &rest);
    place_checkpoint(&scene, &checkpoint);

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

#[test]
fn a_folder_that_was_left_in_an_outage_resumes_whole() {
    VERSIONS.into_iter().for_each(resume_outage);
}

fn resume_outage(version: u64) {
    let (pipeline, log) =
        (saved_text(version, "outage/pipeline.yaml"), fixture("read.log") + &text("outage/alarm.log"));
    let line = |time: &str, message: &str| {
        format!(r#"{{"level":"info","ts":"2126-12-25T{time}Z","msg":"{message}","alarm":"NOSPACE"}}"#) + "\n"
    };
    let rest =
        fixture("unread.log") + &line("09:07:20.000", "alarm disarmed") + &line("10:00:00.000", "calm");
    let to = |run: Invocation, [collector, alertmanager]: &[Receiver; 2]| {
        run.env("COLLECTOR", &collector.url).env("ALERTMANAGER", &alertmanager.url)
    };
    let [unbroken, resumed] = [(); 2].map(|()| [Receiver::accepting(), Receiver::accepting()]);
    to(run(&Scene::with(log.clone() + &rest), &pipeline, false), &unbroken).run().exits(0);

    let scene = Scene::with(log);
    place_checkpoint(&scene, &saved_text(version, "outage/state/checkpoint"));
    for name in
        ["alerts/pager.json", "buffer/collector/cursor", "buffer/collector/00000000000000000000.segment"]
    {
        scene.append(&format!("state/{name}"), saved(version, &format!("outage/state/{name}")));
    }
    let running = to(run(&scene, &pipeline, true), &resumed).start();
    let [collector, alertmanager] = &resumed;
    wait_until(|| !alertmanager.records().is_empty());
    scene.append("etcd.log", rest);
    wait_until(|| alertmanager.records().last().unwrap()["annotations"]["close_reason"].is_string());
    running.signal(Signal::TERM);
    running.wait().exits(0).hides("error").hides("warning");

    // Those from the buffer come first.
    let [(got, got_events), (wanted, wanted_events)] = [collector, &unbroken[0]].map(|receiver| {
        receiver.records().into_iter().partition::<Vec<_>, _>(|record| record["record_type"] == "log")
    });
    assert_eq!(got.len(), wanted.len());
    assert!(got.iter().zip(&wanted).all(|(got, wanted)| got["record_id"] == wanted["record_id"]));
    assert_eq!(got[got.len() - 20..], wanted[got.len() - 20..]);
    // The closing event rests on evidence from both runs. The first format saved neither the ids of the
    // records that it cites, nor the settings that the summary and the steps quote.
    let [got, wanted] = [got_events, wanted_events].map(|mut events| {
        let mut incident = events.pop().unwrap()["incident"].take();
        incident.as_object_mut().unwrap().retain(|key, _| key != "next_steps" && key != "summary");
        for citation in incident["evidence"].as_array_mut().unwrap() {
            citation.as_object_mut().unwrap().remove("record_id");
        }
        incident
    });
    assert_eq!(wanted["status"], "closed");
    assert_eq!(got, wanted);

    let (alerts, before) = (
        alertmanager.records(),
        serde_json::from_str::<Value>(&saved_text(version, "outage/alert.json")).unwrap(),
    );
    let ends_at = |alert: &Value| alert["endsAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(ends_at(&alerts[0]) > jiff::Timestamp::now());
    assert!(ends_at(alerts.last().unwrap()) < ends_at(&alerts[0]));
    for alert in alerts {
        assert_eq!((&alert["labels"], &alert["startsAt"]), (&before["labels"], &before["startsAt"]));
        assert_eq!(alert["annotations"]["incident_id"], before["incident_id"]);
    }
}

#[test]
fn transforms_go_on_from_their_state_also_under_new_names() {
    VERSIONS.into_iter().for_each(resume_transforms);
}

fn resume_transforms(version: u64) {
    let pipeline = text("transforms/pipeline.yaml");
    for pipeline in
        [pipeline.replace("tagged", "a").replace("condensed", "b").replace("deduped", "c"), pipeline]
    {
        let scene = Scene::with(text("transforms/read.log") + &text("transforms/unread.log"));
        place_checkpoint(&scene, &saved_text(version, "transforms/state/checkpoint"));
        run(&scene, &pipeline, false).run().exits(0).hides("error").hides("warning");
        let written = |sink: &str| -> Vec<Value> {
            let text = fs::read_to_string(scene.path(&format!("{sink}.ndjson"))).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let messages =
            |sink| Vec::from_iter(written(sink).iter().map(|it| it["message"].as_str().unwrap().to_owned()));

        // "said again" came three times before the kill, and twice after it.
        assert_eq!(messages("dedupe"), ["request stats", "news of old-name"]);
        assert_eq!(messages("throttle"), ["request stats", "said again", "news of old-name"]);
        let last = messages("redact").pop().unwrap();
        assert!(last.starts_with("news of ") && !last.contains("old-name"), "{last}");

        let condensed = written("condense");
        let find = |is_it: fn(&Value) -> bool| Vec::from_iter(condensed.iter().filter(|it| is_it(it)));
        let summaries = find(|it| it["record_type"] == "summary" && it["message"] == "said again");
        assert_eq!(Vec::from_iter(summaries.iter().map(|it| &it["line_count"])), [4]);
        let requests = find(|it| it["request_id"].is_string());
        assert_eq!(Vec::from_iter(requests.iter().map(|it| &it["line_count"])), [3]);
        assert_eq!(find(|it| it["record_type"] == "incident")[0]["event_name"], "incident.ongoing");
    }
}
