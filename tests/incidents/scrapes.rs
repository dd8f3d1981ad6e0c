//! Writes the scrapes of a story's members, and the API server's audit log.

use serde_json::json;

use crate::story::{Story, every, time};

/// What a member shows at one scrape. Rates are by the second, and hold since the scrape before.
#[derive(Clone)]
pub struct Shown {
    /// `refused` or `timeout`.
    pub failure: Option<&'static str>,
    pub health: &'static str,
    pub started: f64,
    pub fsync_ms: f64,
    pub round_trip_ms: f64,
    pub puts: f64,
    pub bytes_per_put: f64,
    pub sent_bytes: f64,
    pub db_bytes: f64,
    pub in_use_bytes: f64,
    pub compacts: bool,
    pub throttled_share: f64,
}

const CALM: Shown = Shown {
    failure: None,
    health: "ok",
    started: 0.0,
    fsync_ms: 2.0,
    round_trip_ms: 1.0,
    puts: 10.0,
    bytes_per_put: 500.0,
    sent_bytes: 50e3,
    db_bytes: 50e6,
    in_use_bytes: 40e6,
    compacts: true,
    throttled_share: 0.0,
};

/// The members' logs, and a file of scrapes for each of `sampled`. `change` is given the time and the member.
pub fn files(
    story: &Story,
    sampled: &[usize],
    (step, until): (f64, f64),
    change: impl Fn(f64, usize, &mut Shown),
) -> Vec<String> {
    let scrapes = |&member: &usize| {
        let (mut totals, mut text) = ([0.0; 6], String::new());
        for at in every(step, 5.0, until) {
            let mut shown = CALM;
            change(at, member, &mut shown);
            text += &format!("# scraped_at {}\n", time(at));
            text += &match shown.failure {
                Some(failure) => format!("# failed {failure} no answer\n"),
                None => scrape(story, member, &shown, (at, step), &mut totals),
            };
        }
        text
    };
    story.logs().into_iter().chain(sampled.iter().map(scrapes)).collect()
}

fn scrape(
    story: &Story,
    member: usize,
    shown: &Shown,
    (at, step): (f64, f64),
    totals: &mut [f64; 6],
) -> String {
    let rates = [
        shown.puts,
        shown.puts * shown.fsync_ms / 1e3,
        shown.puts * shown.bytes_per_put,
        shown.sent_bytes,
        shown.round_trip_ms / 1e3,
        shown.throttled_share * 10.0,
    ];
    totals.iter_mut().zip(rates).for_each(|(total, rate)| *total += rate * step);
    let [puts, fsync_seconds, put_bytes, sent_bytes, round_trip_seconds, throttled] = *totals;
    let (id, is_leader, started) =
        (story.id(member), u8::from(member == 0), time(shown.started).micros() / 1_000_000);
    let Shown { db_bytes, in_use_bytes, health, .. } = shown;
    let compacted = if shown.compacts { puts } else { 0.0 };
    let mut text = format!(
        "etcd_server_id{{server_id=\"{id}\"}} 1\netcd_server_has_leader 1\netcd_server_is_leader {is_leader}\n\
         process_start_time_seconds {started}\netcd_server_quota_backend_bytes 2147483648\n\
         etcd_mvcc_db_total_size_in_bytes {db_bytes}\netcd_mvcc_db_total_size_in_use_in_bytes {in_use_bytes}\n\
         etcd_debugging_mvcc_current_revision {puts}\netcd_debugging_mvcc_compact_revision {compacted}\n\
         etcd_disk_wal_fsync_duration_seconds_count {puts}\netcd_disk_wal_fsync_duration_seconds_sum {fsync_seconds}\n\
         etcd_mvcc_put_total {puts}\netcd_debugging_mvcc_total_put_size_in_bytes {put_bytes}\n\
         etcd_network_client_grpc_sent_bytes_total {sent_bytes}\n"
    );
    for peer in story.others(member).into_iter().map(|peer| story.id(peer)) {
        text += &format!(
            "etcd_network_active_peers{{Local=\"{id}\",Remote=\"{peer}\"}} 1\n\
             etcd_network_peer_round_trip_time_seconds_count{{To=\"{peer}\"}} {at}\n\
             etcd_network_peer_round_trip_time_seconds_sum{{To=\"{peer}\"}} {round_trip_seconds}\n"
        );
    }
    text + &format!(
        "# health {health}\n# file cpu.stat\nnr_periods {}\nnr_throttled {throttled:.0}\n",
        at * 10.0
    )
}

/// One client's requests, such as `("ci:runner", "create", "secrets")`.
pub struct Client {
    pub request: (&'static str, &'static str, &'static str),
    pub per_second: f64,
    pub took: f64,
    pub during: (f64, f64),
}

pub fn audit_log(clients: &[Client]) -> String {
    let mut events = Vec::new();
    for Client { request: (account, verb, resource), per_second, took, during } in clients {
        events.extend(every(1.0 / per_second, during.0, during.1).map(|at| {
            let event = json!({
                "auditID": at.to_string(), "stage": "ResponseComplete", "verb": verb,
                "requestURI": format!("/api/v1/{resource}"), "objectRef": { "resource": resource },
                "user": { "username": format!("system:serviceaccount:{account}") }, "userAgent": "client/v1",
                "responseStatus": { "code": 200 },
                "requestReceivedTimestamp": time(at - took).to_string(), "stageTimestamp": time(at).to_string(),
            });
            (at, format!("{{\"kind\":\"Event\",\"apiVersion\":\"audit.k8s.io/v1\",{}\n", &event.to_string()[1..]))
        }));
    }
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    events.into_iter().map(|(_, line)| line).collect()
}
