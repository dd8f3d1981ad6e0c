//! The Elasticsearch sink, against a double of `_bulk`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::binary::repository;
use crate::harness::{Pipeline, dead_address, log, log_of, ship};
use crate::receiver::{Receiver, Reply};

type Stored = Arc<Mutex<BTreeMap<String, (Value, Value)>>>;

/// Stores each action and document by id, unless `object` gives a status and an error's type.
fn cluster(
    mut object: impl FnMut(&Value) -> Option<(u16, &'static str)> + Send + 'static,
) -> (Receiver, Stored) {
    let stored = Stored::default();
    let kept = Arc::clone(&stored);
    let receiver = Receiver::answering(move |request| {
        assert!(request.target.starts_with("/_bulk?"));
        let create = |pair: &[Value]| {
            let (action, mut kept) = (&pair[0]["create"], kept.lock().unwrap());
            let id = action["_id"].as_str().unwrap().to_owned();
            let known = kept.contains_key(&id).then_some((409, "version_conflict_engine_exception"));
            if let Some((status, kind)) = known.or_else(|| object(&pair[1])) {
                return json!({"create": {"status": status, "error": {"type": kind, "reason": "because"}}});
            }
            kept.insert(id, (action["_index"].clone(), pair[1].clone()));
            json!({"create": {"status": 201}})
        };
        Reply::new(
            200,
            json!({"items": request.records().chunks(2).map(create).collect::<Vec<_>>()}).to_string(),
        )
    });
    (receiver, stored)
}

fn sink(receiver: &Receiver) -> Value {
    json!({"type": "elasticsearch", "endpoints": [receiver.url], "retry_for": "5s"})
}

#[test]
fn documents_have_ecs_names_of_one_type_each_and_a_second_run_adds_none() {
    let (receiver, stored) = cluster(|_| None);
    let log = std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap();
    for _ in 0..2 {
        ship(&log, sink(&receiver)).settles(log.lines().count(), 0);
        assert_eq!(stored.lock().unwrap().len(), log.lines().count());
    }
    let mut types = BTreeMap::new();
    for (id, (index, document)) in stored.lock().unwrap().iter() {
        assert_eq!(
            [index, &document["event.id"], &document["service.type"]],
            ["logs-etcd-default", id, "etcd"]
        );
        assert!(
            ["@timestamp", "message", "log.level", "event.action"]
                .iter()
                .all(|name| document[name].is_string())
        );
        for (name, value) in document.as_object().unwrap() {
            let kind = (std::mem::discriminant(value), value.is_f64());
            assert!(!value.is_object() && *types.entry(name.clone()).or_insert(kind) == kind, "{name}");
        }
    }
    assert!(types.contains_key("etcd.original_fields") && types.contains_key("event.duration"));
}

#[test]
fn each_item_has_its_own_fate() {
    let mut passing = vec![(503, "unavailable_shards_exception"), (429, "es_rejected_execution_exception")];
    let (receiver, stored) = cluster(move |document| match document["message"].as_str()? {
        "busy" => passing.pop(),
        "odd" => Some((400, "mapper_parsing_exception")),
        _ => None,
    });
    let mut sink = sink(&receiver);
    sink["dead_letter_path"] = "dead".into();
    let outcome = ship(&log_of(&["fine", "odd", "busy", "fine"]), sink);
    outcome.settles(3, 1).says("m1.log:2").says("mapper_parsing_exception");
    assert_eq!(stored.lock().unwrap().len(), 3);
    assert_eq!(
        receiver.requests().iter().map(|request| request.records().len() / 2).collect::<Vec<_>>(),
        [4, 2, 2]
    );
    assert_eq!(serde_json::from_str::<Value>(&outcome.file("dead")).unwrap()["record"]["message"], "odd");
}

#[test]
fn trouble_with_the_index_or_the_server_rejects_nothing() {
    let closed = cluster(|_| Some((400, "index_closed_exception"))).0;
    for (receiver, words) in
        [(closed, "index_closed"), (Receiver::accepting(), "not the answer of a bulk API")]
    {
        let sink = json!({"type": "elasticsearch", "endpoints": [receiver.url], "retry_for": "0s"});
        ship(&log(3), sink).exits(1).says(words).says("0 rejected, 3 not delivered");
    }
}

#[test]
fn the_next_node_takes_over_and_the_index_follows_the_record() {
    let ((receiver, stored), (address, _held)) = (cluster(|_| None), dead_address());
    let sink = json!({
        "type": "elasticsearch",
        "endpoints": [format!("http://{address}"), receiver.url],
        "bulk": {"index": "{{ message }}-%Y.%m.%d"},
    });
    let line = json!({"level": "info", "ts": "2026-01-05T10:00:00Z", "msg": ".Security\"},*"});
    ship(&format!("{line}\n"), sink).settles(1, 0);
    assert_eq!(stored.lock().unwrap().values().next().unwrap().0, "security____-2026.01.05");
}

#[test]
#[ignore = "needs ELASTICSEARCH_URL"]
fn real_cluster_takes_the_logs_of_every_version_twice() {
    let url = std::env::var("ELASTICSEARCH_URL").expect("ELASTICSEARCH_URL is not set");
    let sink = json!({"type": "elasticsearch", "endpoints": [url], "bulk": {"index": format!("test-{}", fastrand::u64(..))}});
    Pipeline::probing(sink.clone()).run().exits(0);
    let files =
        std::fs::read_dir(repository("tests/fixtures/versions")).unwrap().map(|file| file.unwrap().path());
    let logs = files.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
    let log: String = logs.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    for _ in 0..2 {
        ship(&log, sink.clone()).exits(0).says(" 0 rejected");
    }
}
