//! The client to blame is the one whose requests have changed, and never the busiest.

use serde_json::{Value, json};

use crate::harness::report;
use crate::scrapes::{Client, Shown, audit_log, files};
use crate::story::{Story, every};

const ALWAYS: (f64, f64) = (5.0, 150.0);
const FAULT: (f64, f64) = (100.0, 140.0);

const BUSY_WRITER: Client = Client {
    request: ("kube-system:nodes", "update", "leases"),
    per_second: 10.0,
    took: 0.005,
    during: ALWAYS,
};
const BUSY_READER: Client =
    Client { request: ("monitoring:exporter", "list", "pods"), per_second: 5.0, took: 0.2, during: ALWAYS };
const FLOODER: Client = Client {
    request: ("policy:reporter", "create", "events"),
    per_second: 150.0,
    took: 0.005,
    during: FAULT,
};

fn verdict(story: &Story, clients: &[Client], fault: fn(&mut Shown)) -> Value {
    let mut files = files(story, &[0, 1, 2], (5.0, 150.0), |at, _, shown| {
        if at > FAULT.0 && at <= FAULT.1 {
            fault(shown);
        }
    });
    files.extend((!clients.is_empty()).then(|| audit_log(clients)));
    let report = report(&files);
    println!("{}", report["verdict"]);
    assert_eq!(report["members"].as_array().unwrap().len(), 3);
    report["verdict"].clone()
}

#[test]
fn a_client_that_begins_to_flood_is_named() {
    let verdict = verdict(&Story::new(), &[BUSY_WRITER, BUSY_READER, FLOODER], |shown| shown.puts = 160.0);
    assert_eq!(verdict["reason"], "write_flood");
    let user = "system:serviceaccount:policy:reporter";
    assert_eq!(
        verdict["offender"],
        json!({ "user": user, "user_agent": "client/v1", "resource": "events", "verb": "create" })
    );
    assert!(
        verdict["summary"]
            .as_str()
            .unwrap()
            .contains("policy/reporter (client) creates events 150 times a second")
    );
}

#[test]
fn a_client_that_begins_to_list_is_named_and_not_the_one_that_always_has() {
    let lister =
        Client { request: ("ops:dashboard", "list", "events"), per_second: 2.0, took: 0.4, during: FAULT };
    let verdict =
        verdict(&Story::new(), &[BUSY_WRITER, BUSY_READER, lister], |shown| shown.sent_bytes = 30e6);
    assert_eq!(verdict["reason"], "large_list");
    assert_eq!(verdict["offender"]["user"], "system:serviceaccount:ops:dashboard");
}

#[test]
fn nobody_is_blamed_for_a_slow_disk() {
    let mut story = Story::new();
    every(0.5, FAULT.0, FAULT.1).for_each(|at| story.slow_read(at, 0, 0.6, "/registry/pods/"));
    let retries = Client { per_second: 20.0, took: 2.0, during: (105.0, 140.0), ..BUSY_READER };
    let verdict = verdict(&story, &[BUSY_WRITER, BUSY_READER, retries], |shown| shown.fsync_ms = 250.0);
    assert_eq!((&verdict["cause"], &verdict["offender"]), (&json!("slow_disk"), &Value::Null));
}

#[test]
fn nobody_is_named_if_two_clients_fit_or_the_writes_went_past_the_api_server() {
    let rival = Client { request: ("ci:runner", "create", "pods"), ..FLOODER };
    for clients in [vec![BUSY_WRITER, FLOODER, rival], vec![BUSY_WRITER, BUSY_READER]] {
        let verdict = verdict(&Story::new(), &clients, |shown| shown.puts = 310.0);
        assert_eq!((&verdict["reason"], &verdict["offender"]["user"]), (&json!("write_flood"), &Value::Null));
    }
}

#[test]
fn without_an_audit_log_the_resource_comes_from_the_keys_with_the_setting_that_would_name_the_client() {
    let mut story = Story::new();
    for at in every(0.5, FAULT.0, FAULT.1) {
        let fields = json!({
            "took": "400ms", "prefix": "read-only range ",
            "request": "key:\"/registry/events/\" range_end:\"/registry/events0\" ",
            "response": "range_response_count:42000 size:40000000",
        });
        story.say(at, 0, "warn", "apply request took too long", fields);
    }
    let report = report(&story.logs());
    assert_eq!(report["verdict"]["offender"], json!({ "resource": "events", "verb": "list" }));
    assert!(report["incidents"][0]["next_steps"].to_string().contains("--audit-policy-file"));
}

#[test]
fn a_flood_is_blamed_on_the_number_of_writes_and_not_on_their_time() {
    let slow =
        Client { request: ("ci:runner", "update", "pods"), per_second: 48.0, took: 0.3, during: FAULT };
    let verdict = verdict(&Story::new(), &[BUSY_WRITER, FLOODER, slow], |shown| shown.puts = 200.0);
    assert_eq!(verdict["offender"]["user"], "system:serviceaccount:policy:reporter");
}

#[test]
fn a_flood_that_follows_another_is_not_blamed_on_the_first_client() {
    let floods = [(100.0, 115.0), (170.0, 400.0)];
    let mut files = files(&Story::new(), &[0, 1, 2], (5.0, 400.0), |at, _, shown| {
        if floods.iter().any(|(from, to)| at > *from && at <= *to) {
            shown.puts = 160.0;
        }
    });
    let first = Client { request: ("ci:deploy", "create", "pods"), during: floods[0], ..FLOODER };
    files.push(audit_log(&[
        Client { during: (5.0, 400.0), ..BUSY_WRITER },
        first,
        Client { during: floods[1], ..FLOODER },
    ]));
    let incidents = report(&files)["incidents"].clone();
    let ongoing =
        incidents.as_array().unwrap().iter().find(|incident| incident["status"] == "ongoing").unwrap();
    assert_eq!(ongoing["offender"]["user"], "system:serviceaccount:policy:reporter");
}

#[test]
fn requests_that_never_reach_etcd_name_nobody() {
    let lister =
        Client { request: ("ops:dashboard", "list", "nodes"), per_second: 2.0, took: 0.4, during: FAULT };
    for (client, query) in
        [(FLOODER, "dryRun=All"), (lister, "resourceVersion=7&resourceVersionMatch=NotOlderThan")]
    {
        let mut files = files(&Story::new(), &[0, 1, 2], (5.0, 150.0), |at, _, shown| {
            if at > FAULT.0 && at <= FAULT.1 {
                (shown.puts, shown.sent_bytes) = (160.0, 30e6);
            }
        });
        let path = format!("/api/v1/{}", client.request.2);
        files.push(audit_log(&[BUSY_WRITER, client]).replace(&path, &format!("{path}?{query}")));
        let verdict = &report(&files)["verdict"];
        assert!(verdict["reason"].is_string() && verdict["offender"]["user"].is_null(), "{verdict}");
    }
}

#[test]
fn many_small_writes_are_not_blamed_for_large_ones() {
    let large =
        Client { request: ("ci:runner", "create", "secrets"), per_second: 8.0, took: 0.005, during: FAULT };
    let small =
        Client { request: ("x:elector", "update", "leases"), per_second: 32.0, took: 0.005, during: FAULT };
    let verdict = verdict(&Story::new(), &[BUSY_WRITER, large, small], |shown| {
        (shown.puts, shown.bytes_per_put) = (50.0, 60e3)
    });
    assert_eq!(verdict["offender"]["user"], "system:serviceaccount:ci:runner");
}
