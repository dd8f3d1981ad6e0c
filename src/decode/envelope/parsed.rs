//! Rebuilds the zap line that an agent has parsed into fields.

use super::members::{KnownMembers, is_added_to_line};
use super::names::{ROOT, Role};
use crate::etcd::json;

/// The members that enrichment and masking read and whose names have a space or a hyphen, which many stores do not allow.
const RESPELT_NAMES: [&str; 25] = [
    "variable-name",
    "variable-value",
    "time spent",
    "start time",
    "request content",
    "request size",
    "response type",
    "response count",
    "response size",
    "exceeded-duration",
    "expected-duration",
    "local-member-id",
    "local-member-cluster-id",
    "cluster-id",
    "etcd-version",
    "local-server-version",
    "local-member-attributes",
    "election-timeout",
    "remote-peer-urls",
    "initial-cluster",
    "remote-peer-id",
    "remote-addr",
    "peer-id",
    "added-peer-id",
    "added-peer-peer-urls",
];

/// zap's name for a level as shippers and stores spell it.
pub fn level_named(json: &str) -> Option<&'static str> {
    Some(match json::string(json)?.to_ascii_lowercase().as_str() {
        "trace" | "debug" => "debug",
        "info" | "information" | "notice" | "default" => "info",
        "warn" | "warning" => "warn",
        "err" | "error" => "error",
        "panic" | "dpanic" => "panic",
        "fatal" | "crit" | "critical" | "alert" | "emergency" => "fatal",
        _ => return None,
    })
}

/// The zap line in `object`, without what the agent has added, and with zap's names. `message` is the value of
/// `msg` if the agent has renamed that, and `level` stands in if it has renamed or moved the level.
pub fn line(object: &str, members: &KnownMembers<'_>, message: Option<&str>, level: &str) -> String {
    let mut line = String::with_capacity(object.len());
    match members.level.filter(|_| message.is_none()) {
        Some(own) => line.extend(["{\"level\":", own]),
        None => line.extend(["{\"level\":\"", level, "\""]),
    }
    line.extend(message.into_iter().flat_map(|message| [",\"msg\":", message]));
    json::scan(object, 0, |member| {
        let is_level =
            || members.level.is_none() && ROOT.child(member.name).is_some_and(|it| it.has(Role::Level));
        let is_message = message.is_some_and(|message| std::ptr::eq(message, member.value));
        if member.name == "level" || is_message || is_level() || is_added_to_line(member.name, member.value) {
            return;
        }
        match original_name(member.name) {
            Some(name) => line.extend([",\"", name, "\":", member.value]),
            None => line.extend([",", &object[member.range]]),
        }
    });
    line + "}"
}

fn original_name(name: &str) -> Option<&'static str> {
    let is_respelt = |original: &&str| {
        original.len() == name.len()
            && original
                .bytes()
                .zip(name.bytes())
                .all(|pair| matches!(pair, (b' ' | b'-', b'_')) || pair.0 == pair.1)
    };
    name.contains('_').then(|| RESPELT_NAMES.into_iter().find(is_respelt)).flatten()
}
