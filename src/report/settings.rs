//! Settings in start-up lines that put data or availability at risk.

use crate::etcd::{duration, json};
use crate::record::Record;

/// etcd itself warns above this quota.
const LARGEST_ADVISED_QUOTA: u64 = 8 << 30;

/// A note, and a test of the members of a line's `etcd` object.
type Rule = (&'static str, fn(&str) -> bool);

const RULES: &[Rule] = &[
    ("--force-new-cluster is set: every start throws out the other members", |etcd| {
        json::member(etcd, "force-new-cluster") == Some("true")
    }),
    ("--unsafe-no-fsync is set: a crash can lose acknowledged writes", |etcd| {
        list(etcd, "args").any(|argument| {
            argument.ends_with("-unsafe-no-fsync") || argument.ends_with("-unsafe-no-fsync=true")
        })
    }),
    (
        "etcd advises at least 3.4.22 or 3.5.6: in earlier releases, a crash can in rare cases lose data",
        |etcd| {
            let patch =
                |minor| json::member_text(etcd, "etcd-version")?.strip_prefix(minor)?.parse::<u32>().ok();
            matches!((patch("3.4."), patch("3.5.")), (Some(..22), _) | (_, Some(..6)))
        },
    ),
    ("pre-vote is off: a member that was cut off forces an election when it returns", |etcd| {
        json::member(etcd, "pre-vote") == Some("false")
    }),
    ("the election timeout is under ten heartbeats, so a short stall forces an election", |etcd| {
        let [heartbeat, election] = ["heartbeat-interval", "election-timeout"]
            .map(|name| json::member(etcd, name).and_then(duration::from_json));
        heartbeat.zip(election).is_some_and(|(heartbeat, election)| election < heartbeat * 10)
    }),
    ("the quota is above the advised 8 GiB, which makes recovery and defragmentation slow", |etcd| {
        json::member(etcd, "quota-backend-bytes").and_then(|quota| quota.parse().ok())
            > Some(LARGEST_ADVISED_QUOTA)
    }),
    ("clients are served without TLS beyond loopback", |etcd| {
        list(etcd, "listen-client-urls").any(is_open_to_the_network)
    }),
    ("peers are served without TLS beyond loopback", |etcd| {
        list(etcd, "listen-peer-urls").any(is_open_to_the_network)
    }),
];

pub fn risks(record: Record<'_>) -> impl Iterator<Item = &'static str> {
    let tells = matches!(record.event_name(), "server.starting" | "server.launched");
    let etcd = record.fields.etcd.filter(|_| tells).map(|etcd| record.escaped(etcd));
    RULES.iter().filter(move |(_, holds)| etcd.is_some_and(holds)).map(|(note, _)| *note)
}

fn list<'a>(etcd: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    json::strings(json::member(etcd, name).unwrap_or_default())
}

fn is_open_to_the_network(url: &str) -> bool {
    url.strip_prefix("http://")
        .is_some_and(|host| !["127.", "localhost", "[::1]"].iter().any(|loopback| host.starts_with(loopback)))
}
