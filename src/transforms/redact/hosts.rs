//! Addresses, which are known by their shape or their place, and the names of hosts and members, which
//! are learned and then hidden wherever they stand.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};

use foldhash::HashSet;
use regex::Regex;

use super::then;
use super::tokens::{Splice, Tokens};
use crate::record::Record;
use crate::state::formats::REDACT;

/// Limit: Names of members and hosts that `redact` learns. It warns once, and misses further names where only a
/// learned name would be recognised.
const MAX_NAMES: usize = 100_000;
/// The longest name that the DNS allows.
const LONGEST_NAME: usize = 253;
/// Names that identify nobody, and are everyday words of etcd's log.
const COMMON_NAMES: [&str; 2] = ["etcd", "default"];
/// Hashed whole, as a file is often named after its member, whose name its first lines do not reveal.
const STREAM_FIELDS: [&str; 3] = ["log_stream", "log_file", "instance"];
/// Fields and members that hold nothing but hosts, perhaps with ports.
const HOST_FIELDS: [&str; 14] = [
    "client_address",
    "peer_address",
    "address",
    "remote",
    "remote-addr",
    "resolved-addr",
    "local-address",
    "host",
    "server-name",
    "dns-names",
    "host-whitelist",
    "endpoint",
    "endpoints",
    "discovery-endpoints",
];

pub struct Hosts {
    tokens: Tokens,
    hashes_addresses: bool,
    hashes_members: bool,
    /// In lower case.
    names: HashSet<String>,
    /// The length of the longest.
    longest: usize,
    is_full: bool,
    /// Each alternative's one group is a host, or a list of them.
    placed_host: Regex,
    ip_address: Regex,
    member_in_settings: Regex,
}

impl Hosts {
    pub fn new(tokens: Tokens, hashes_addresses: bool, hashes_members: bool) -> Self {
        // Without Unicode's word boundaries, the fast engines can run.
        let regex = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern");
        Self {
            tokens,
            hashes_addresses,
            hashes_members,
            names: HashSet::default(),
            longest: 0,
            is_full: false,
            placed_host: regex(concat!(
                r"://(?:[\w.:%\[\]-]*@)?([\w.-]+)",
                r"|\b(?:dial|read|write|listen|accept) (?:tcp|udp)[46]? ([\w.-]+):\d|\blookup ([\w.-]+)(?: on |: )",
                r"|(?:certificate is valid for|wanted to match) ([\w.*-]+(?:, (?:not )?[\w.*-]+)*)",
                r#"|DNSNames \[([\w.*" \\-]+)\]|(?:ServerName|Addr)"?:? \\?"([\w.-]+)"#,
                r"|\b((?:[\w-]+\.)+[a-zA-Z]{2,}):\d{2,5}\b",
            )),
            ip_address: regex(concat!(
                // A run that is no address is tried again after each colon, so a match must not grow with it.
                r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]{0,48}|\d{1,3}(?:\.\d{1,3}){3}|\bip(?:-\d{1,3}){4}",
                r"|\d{1,3}(?:\.\d{0,3}){1,3}(?u:…)",
            )),
            member_in_settings: regex(
                r#"[=," ](\w[\w.-]*)=https?://|ETCD_NAME(?:=|\\?", ?\\?"variable-value\\?": ?\\?")([\w.-]+)"#,
            ),
        }
    }

    /// Learns the names in a record, and those in its origin if that is new.
    pub fn learn(&mut self, record: Record<'_>, is_new_origin: bool) {
        let (origin, mut names) = (record.origin, Vec::new());
        if is_new_origin && self.hashes_members {
            let own = [&origin.member_name, &origin.place.node_name, &origin.place.pod_name];
            names.extend(
                own.into_iter()
                    .chain(origin.peers.iter().map(|peer| &peer.name))
                    .flatten()
                    .map(String::as_str),
            );
        }
        if is_new_origin && self.hashes_addresses {
            names.extend(origin.peers.iter().filter_map(|peer| peer.address.as_deref()).map(host_of));
        }
        if self.hashes_members && (record.raw().contains("://") || record.raw().contains("ETCD_NAME")) {
            let found = self.member_in_settings.captures_iter(record.raw());
            let found = found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
            names.extend(found.filter(|name| !name.starts_with("ETCD_")));
        }
        names.into_iter().for_each(|name| self.remember(name));
    }

    fn remember(&mut self, name: &str) {
        if COMMON_NAMES.contains(&name) || name.parse::<IpAddr>().is_ok() || name.len() > LONGEST_NAME {
            return;
        }
        if self.names.len() < MAX_NAMES {
            self.names.insert(name.to_ascii_lowercase());
            self.longest = self.longest.max(name.len());
        } else if !std::mem::replace(&mut self.is_full, true) {
            tracing::warn!(
                "`redact` has learned {MAX_NAMES} names of members and hosts, and will miss further ones"
            );
        }
    }

    pub fn snapshot(&self) -> serde_json::Value {
        let mut names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        names.sort_unstable();
        REDACT.save(&names)
    }

    pub fn restore(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        REDACT.load::<Vec<String>>(snapshot)?.iter().for_each(|name| self.remember(name));
        Ok(())
    }

    /// Hashes the hosts and names in the text of the field or member called `name`.
    pub fn hide<'a>(&self, name: &str, text: &'a str) -> Cow<'a, str> {
        if self.hashes_members && STREAM_FIELDS.contains(&name) {
            let mut token = String::new();
            self.tokens.write("host", text, &mut token);
            return token.into();
        }
        let mut text = Cow::Borrowed(text);
        if self.hashes_addresses {
            let host = host_of(&text);
            let is_host = !host.is_empty() && host.chars().all(|c| is_in_name(c) || c == ':');
            if is_host && HOST_FIELDS.contains(&name) && !text.contains('/') {
                let mut token = String::new();
                self.write(host, &mut token);
                return text.replacen(host, &token, 1).into();
            }
            text = then(then(text, |text| self.hide_placed(text)), |text| self.hide_ip_addresses(text));
        }
        then(text, |text| self.hide_learned(text))
    }

    fn write(&self, host: &str, out: &mut String) {
        self.tokens.write("host", &host.to_ascii_lowercase(), out);
    }

    fn hide_placed<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut splice = Splice::new(text);
        if !self.placed_host.is_match(text) {
            return splice.finish();
        }
        for found in self.placed_host.captures_iter(text) {
            let Some(hosts) = found.iter().skip(1).flatten().next() else { continue };
            // A place in a source file looks like a host and a port.
            for (start, host) in
                words(hosts.as_str()).filter(|(_, host)| *host != "not" && !host.ends_with(".go"))
            {
                let start = hosts.start() + start;
                self.write(host, splice.replace(start..start + host.len()));
            }
        }
        splice.finish()
    }

    fn hide_ip_addresses<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut splice, mut at) = (Splice::new(text), 0);
        while let Some(found) = self.ip_address.find_at(text, at) {
            let mut range = found.range();
            if found.as_str().contains(':') {
                let whole = found.as_str().trim_end_matches('.');
                let is_word = text[..range.start].ends_with(char::is_alphanumeric) && !whole.starts_with(':');
                let address = [Some(whole), whole.strip_suffix(':')]
                    .into_iter()
                    .flatten()
                    .find(|it| it.parse::<Ipv6Addr>().is_ok());
                let Some(address) = address.filter(|it| !is_word && *it != "::") else {
                    // An address may start after the first colon.
                    at = range.start + whole.find(':').unwrap_or(0) + 1;
                    continue;
                };
                range.end = range.start + address.len();
            }
            at = range.end;
            self.write(&text[range.clone()], splice.replace(range));
        }
        splice.finish()
    }

    /// A name is found between any two characters that are no letters or digits, as in `etcd-cp-1.log`.
    fn hide_learned<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut splice = Splice::new(text);
        if self.names.is_empty() {
            return splice.finish();
        }
        let lower = text.to_ascii_lowercase();
        let is_part = |at: usize| lower.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
        for (offset, word) in words(&lower) {
            let end = offset + word.len();
            for start in (offset..end).filter(|&at| is_part(at) && (at == offset || !is_part(at - 1))) {
                let mut ends = (start + 1..=end.min(start + self.longest)).rev().filter(|&at| !is_part(at));
                if start >= splice.done
                    && let Some(end) = ends.find(|&end| self.names.contains(&lower[start..end]))
                    && !is_token(&lower[start..])
                {
                    self.write(&lower[start..end], splice.replace(start..end));
                }
            }
        }
        splice.finish()
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '-' | '_')
}

/// Whether `text` starts with a token, which a member called `host` must not spoil.
fn is_token(text: &str) -> bool {
    let digits =
        text.strip_prefix("host-").or_else(|| text.strip_prefix("name-")).and_then(|rest| rest.get(..16));
    digits.is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The stretches that could be names, each with its start.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split(|c| !is_in_name(c)).filter(|word| !word.is_empty());
    words.filter_map(|word| Some((crate::record::text::offset_in(text, word)?, word)))
}

/// An address without its port and brackets.
fn host_of(address: &str) -> &str {
    match address.rsplit_once(':') {
        Some((host, _)) if host.ends_with(']') || !host.contains(':') => host,
        _ => address,
    }
    .trim_matches(['[', ']'])
}
