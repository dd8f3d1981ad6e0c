//! What a member's start-up lines say of how it is set up, which diagnosis and advice need.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::etcd::{duration, json};
use crate::record::{Record, text};

/// A longer value is no path or URL.
const MAX_VALUE_BYTES: usize = 300;
const MAX_LISTEN_URLS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub name: Option<String>,
    pub election_timeout: Option<Duration>,
    pub data_dir: Option<String>,
    pub quota_bytes: Option<u64>,
    /// The first that it advertises of each.
    pub client_url: Option<String>,
    pub peer_url: Option<String>,
    pub listen_peer_urls: Option<Vec<String>>,
    /// How many members `--initial-cluster` lists.
    pub initial_members: Option<usize>,
    /// Whether it started with an empty data directory.
    pub is_first_start: Option<bool>,
    pub client_tls: Option<TlsFiles>,
    pub peer_tls: Option<TlsFiles>,
    /// Which of the two it set up last. An error about a key does not say whose it is.
    pub is_peer_tls_latest: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TlsFiles {
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub authority: Option<String>,
}

impl Settings {
    /// `None` for a line that has no settings.
    pub fn of(record: Record<'_>) -> Option<Self> {
        let members = record.fields.etcd.map_or("", |etcd| record.escaped(etcd));
        let reported = match record.event_name() {
            "server.starting" | "server.name" | "config.setting" | "quota.configured" => {
                Self::from_members(members)
            }
            "server.launched" => {
                let mut arguments = json::strings(json::member(members, "args")?);
                let list =
                    arguments.find_map(|it| it.trim_start_matches('-').strip_prefix("initial-cluster="))?;
                Self { initial_members: count_members(list), ..Self::default() }
            }
            "server.listening" => {
                let address = short(record.message().strip_prefix("listening for peers on ")?)?;
                Self { listen_peer_urls: Some(vec![address]), ..Self::default() }
            }
            "server.member_starting" => {
                Self { is_first_start: Some(record.message().starts_with("start")), ..Self::default() }
            }
            "tls.configured" => {
                let message = record.message();
                let files = TlsFiles::listed_in(json::member_text(members, "tls-info").unwrap_or(&message))?;
                let is_peer = message.starts_with("peer") || message.ends_with("peer TLS");
                let (peer_tls, client_tls) = if is_peer { (Some(files), None) } else { (None, Some(files)) };
                Self { peer_tls, client_tls, is_peer_tls_latest: Some(is_peer), ..Self::default() }
            }
            _ => return None,
        };
        (reported != Self::default()).then_some(reported)
    }

    fn from_members(members: &str) -> Self {
        let mut reported = Self::default();
        json::scan_members(members, 0, |member| {
            let text = || json::first_text(member.value);
            let first_url = || short(text()?.split([',', ' ']).next()?.trim_matches(['[', ']']));
            match member.name {
                "name" => reported.name = text().and_then(short),
                "data-dir" => reported.data_dir = text().and_then(short),
                "advertise-client-urls" => reported.client_url = first_url(),
                "initial-advertise-peer-urls" => reported.peer_url = first_url(),
                "listen-peer-urls" => {
                    let urls = json::strings(member.value).filter_map(short).take(MAX_LISTEN_URLS);
                    reported.listen_peer_urls = Some(urls.collect());
                }
                "initial-cluster" => reported.initial_members = text().and_then(count_members),
                "quota-backend-bytes" | "quota-size-bytes" => {
                    reported.quota_bytes = member.value.parse().ok().filter(|&quota| quota > 0)
                }
                "election-timeout" => {
                    reported.election_timeout = duration::from_json(member.value)
                        .filter(|timeout| (1..=60_000).contains(&timeout.as_millis()));
                }
                _ => {}
            }
        });
        reported
    }

    /// Takes the values that a later line has, and keeps the rest.
    pub fn update(&mut self, later: &Self) {
        macro_rules! take {
            ($($field:ident),+) => {{
                let Self { $($field),+ } = later;
                $(if $field.is_some() { self.$field.clone_from($field) })+
            }};
        }
        take!(
            name,
            election_timeout,
            data_dir,
            quota_bytes,
            client_url,
            peer_url,
            listen_peer_urls,
            initial_members,
            is_first_start,
            client_tls,
            peer_tls,
            is_peer_tls_latest
        );
    }
}

impl TlsFiles {
    /// From `cert = a.crt, key = a.key, trusted-ca = ca.crt, …`.
    fn listed_in(info: &str) -> Option<Self> {
        let (_, info) = info.split_once("cert = ")?;
        let value = |name: &str| short(info.split(", ").find_map(|pair| pair.strip_prefix(name))?);
        Some(Self {
            certificate: info.split(", ").next().and_then(short),
            key: value("key = "),
            authority: value("trusted-ca = "),
        })
    }
}

fn short(escaped: &str) -> Option<String> {
    (1..=MAX_VALUE_BYTES).contains(&escaped.len()).then(|| text::unescape(escaped).into_owned())
}

/// A member with two peer URLs is listed twice.
fn count_members(list: &str) -> Option<usize> {
    let mut names = Vec::from_iter(list.split(',').filter_map(|pair| Some(pair.split_once('=')?.0)));
    names.dedup();
    Some(names.len()).filter(|&count| count > 0)
}
