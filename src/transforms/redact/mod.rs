//! The `redact` transform. Each record is rebuilt from its redacted fields, so that no text passes unchecked.
//!
//! Each text goes through `objects` (keys and Kubernetes names), then `hosts` (addresses and learned names), then the
//! user's patterns. `tokens` makes the keyed hashes.

mod hosts;
mod objects;
mod tokens;

use std::borrow::Cow;
use std::sync::Arc;

use regex::{NoExpand, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::apiserver;
use crate::options::{Fault, Options, Secret};
use crate::pipeline::{Keys, State, Transform};
use crate::record::{Batch, Origin, Place, Raw, RecordType, Value, text};
use hosts::Hosts;
use objects::Objects;
use tokens::Tokens;

/// The members of an incident that hold only enum values, ids and times. Sinks read them, so they are not redacted.
const INCIDENT_WORDS: [&str; 14] = [
    "id",
    "status",
    "close_reason",
    "kind",
    "scope",
    "severity",
    "cluster_id",
    "started_at",
    "ended_at",
    "exhausted_at",
    "cause",
    "confidence",
    "suspects",
    "timestamp",
];

/// Replaces names, addresses and patterns in every text of a record, including `etcd`, `incident`, `labels`, added
/// fields, Loki's labels and Kafka's key. The original line is discarded; the `raw` codec and disk buffers get one
/// rebuilt in zap's JSON. Credentials that etcd logs are masked without `redact`.
///
/// Put it straight after `parse_etcd`; `incidents` works on hashed records. Placed later, it redacts incident events
/// too, but cannot learn names from records that were filtered out, and a pattern can miss text that an incident has
/// shortened.
///
/// A token is `name-` or `host-` and the first 16 hex digits of the name's HMAC-SHA256, so records can still be
/// joined. `printf %s NAME | openssl dgst -sha256 -hmac KEY` finds the digits. Host and member names are lower-cased
/// first. From its first byte that is not printable ASCII, the rest of a name gets its own token, `·bytes-…`.
///
/// - `object_names` hashes `k8s_namespace`, `k8s_name` and each part of a key: in fields, request text, traces and
///   incidents, and in any path below `/registry/`, `/kubernetes.io/` or `/openshift.io/`. There the root, API group
///   and resource stay readable, as does a range's closing `0`.
/// - `addresses` hashes IP addresses and `ip-10-0-0-1` anywhere, and a peer's host name once the log has shown it. It
///   hashes other host names in address fields, URLs and Go's network and certificate errors, and dotted names before
///   a port. Ports and URL paths stay.
/// - `member_names` hashes the names of members, nodes and pods anywhere, once they are known, except `etcd` and
///   `default`. It hashes `log_stream`, `log_file` and Loki's `instance` whole.
///
/// **Not covered**, so read a sample of your output before it leaves:
///
/// - User and role names, `cluster_name`, `labels`, `pod_namespace`, the cluster's token, paths on disk and custom
///   resources' groups, except for addresses and member names in them. Use `patterns`, or remove them with `fields`.
/// - A bare name anywhere else, such as an object's name in a foreign line, or a member's name before the log or the
///   configuration has given it.
/// - A name that `fields` has copied or renamed upstream.
/// - Numbers, times, member and cluster ids, etcdship's own values such as `event_name`, and field names.
/// - `record_id`, an unkeyed hash of the original line. Whoever can guess a whole line and its place can confirm it.
/// - Other branches, etcdship's own log, and the state folder, where checkpoints hold names and addresses in the
///   clear.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedactOptions {
    /// Regular expressions in the syntax of Rust's `regex` crate, whose matches are replaced after hashing. Each sees
    /// one field's text at a time, without JSON's escapes. Default: none.
    #[serde(default)]
    patterns: Vec<String>,
    /// The literal text that replaces a match. Default: `[redacted]`.
    replacement: Option<String>,
    /// What to replace with tokens, which are the same for the same name and `key`. Default: nothing.
    #[serde(default)]
    hash: Vec<Hashed>,
    /// The key of the hash, of at least 16 bytes. Whoever has it can test a guess at a name. No default.
    key: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Hashed {
    /// Keys, and the Kubernetes namespaces and names in them.
    ObjectNames,
    /// IP addresses and host names.
    Addresses,
    /// The names of members, and of their nodes, pods, streams and files.
    MemberNames,
}

impl Options<Box<dyn Transform>> for RedactOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, pattern) in self.patterns.iter().enumerate() {
            let why = match Regex::new(pattern) {
                Ok(regex) if regex.is_match("") => "it matches empty text, and so everywhere".to_owned(),
                Ok(_) => continue,
                Err(error) => {
                    let error = error.to_string();
                    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    format!("this is no regular expression: {cause}")
                }
            };
            faults.push(Fault::new(&["patterns", &index.to_string()], why));
        }
        faults.extend(match (&self.key, self.hash.is_empty()) {
            (None, true) if self.patterns.is_empty() => {
                Some(Fault::new(&[], "it hides nothing; give `patterns` or `hash`"))
            }
            (None, false) => Some(Fault::new(&["hash"], "hashing needs a `key`, or names could be guessed")),
            (Some(_), true) => Some(Fault::new(&["key"], "nothing is hashed; list what should be in `hash`")),
            (Some(Secret::Given(key)), _) => Tokens::new(key).err().map(|why| Fault::new(&["key"], why)),
            _ => None,
        });
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let key = self.key.as_ref().map(Secret::reveal).transpose()?;
        let tokens = key.map(|key| Tokens::new(&key)).transpose().map_err(anyhow::Error::msg)?;
        let [names, addresses, members] =
            [Hashed::ObjectNames, Hashed::Addresses, Hashed::MemberNames].map(|it| self.hash.contains(&it));
        Ok(Box::new(Redact {
            objects: tokens.clone().filter(|_| names).map(Objects::new),
            hosts: tokens
                .filter(|_| addresses || members)
                .map(|tokens| Hosts::new(tokens, addresses, members)),
            patterns: self.patterns.iter().map(|pattern| Regex::new(pattern)).collect::<Result<_, _>>()?,
            replacement: self.replacement.unwrap_or_else(|| "[redacted]".to_owned()),
            request_names: None,
        }))
    }
}

struct Redact {
    objects: Option<Objects>,
    hosts: Option<Hosts>,
    patterns: Vec<Regex>,
    replacement: String,
    /// While a record of the API server's is redacted: the names of its object.
    request_names: Option<Vec<String>>,
}

impl Transform for Redact {
    fn apply(&mut self, batch: &mut Batch) {
        let input = std::mem::replace(batch, Batch::with_capacity(batch.len(), batch.text_bytes() * 2));
        let mut origins: Vec<Option<Arc<Origin>>> = vec![None; input.origins().len()];
        for (index, record) in input.iter().enumerate() {
            let origin = &mut origins[record.origin_index()];
            if let Some(hosts) = &mut self.hosts {
                hosts.learn(record, origin.is_none());
            }
            let mut redacted = record;
            redacted.origin = origin.get_or_insert_with(|| Arc::new(self.origin(record.origin)));
            self.request_names = apiserver::is_request(record.fields.event_name).then(|| {
                let names = [record.fields.k8s_namespace, record.fields.k8s_name].into_iter().flatten();
                names.map(|name| record.plain(name).into_owned()).collect()
            });
            let is_incident = record.fields.record_type == RecordType::Incident;
            batch.push_rewritten(&[redacted], |name, escaped, out| match name {
                "etcd" | "incident" => self.json(name, escaped, out),
                // It has only numbers, ids and etcdship's own words.
                "sample" => out.push_str(escaped),
                "message" if is_incident => self.escaped("summary", escaped, out),
                _ => self.escaped(name, escaped, out),
            });
            for (name, value) in record.changes() {
                batch.overlay(index, name, value.map(|value| self.value(name, value)));
            }
            if record.fields.record_type == RecordType::Log {
                // In the line as it was read, wrappers and layers of escapes could hide a name from any pattern.
                batch.fields_mut(index).raw = Raw::rebuilt();
            }
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }
}

impl State for Redact {
    fn save(&self, keys: Keys<'_>) -> Option<serde_json::Value> {
        let Keys::All = keys else { return None };
        self.hosts.as_ref().map(Hosts::snapshot)
    }

    fn load(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        self.hosts.as_mut().map_or(Ok(()), |hosts| hosts.restore(snapshot))
    }
}

impl Redact {
    /// Redacts the unescaped text of the field or member called `name`. Patterns come last, as they could remove what
    /// a key or an address is recognised by.
    fn plain<'a>(&self, name: &str, plain: &'a str) -> Cow<'a, str> {
        let mut text = match (&self.objects, &self.request_names) {
            (Some(objects), Some(names)) => objects.hide_in_request(name, plain, names),
            (Some(objects), None) => objects.hide(name, plain),
            (None, _) => plain.into(),
        };
        if let Some(hosts) = &self.hosts {
            text = then(text, |text| hosts.hide(name, text));
        }
        let replace =
            |text, pattern: &Regex| then(text, |it| pattern.replace_all(it, NoExpand(&self.replacement)));
        self.patterns.iter().fold(text, replace)
    }

    fn escaped(&self, name: &str, escaped: &str, out: &mut String) {
        match self.plain(name, &text::unescape(escaped)) {
            Cow::Borrowed(_) => out.push_str(escaped),
            Cow::Owned(plain) => text::escape_into(&plain, out),
        }
    }

    /// Redacts every string in the JSON of `field`, each under the name of the member that holds it.
    fn json(&self, field: &str, json: &str, out: &mut String) {
        let (mut rest, mut member, is_incident) = (json, field, field == "incident");
        while let Some((before, opened)) = rest.split_once('"') {
            let mut is_escaped = false;
            let length = opened.bytes().position(|byte| {
                let closes = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                closes
            });
            let (string, after) = opened.split_at(length.unwrap_or(opened.len()));
            rest = after.get(1..).unwrap_or_default();
            let is_name = rest.starts_with(':');
            out.extend([before, "\""]);
            if is_incident && (is_name || INCIDENT_WORDS.contains(&member)) {
                out.push_str(string);
            } else if is_name && !string.contains(['.', ':', '/', '@']) {
                // A name is a text only where it is no plain word.
                out.push_str(string);
            } else {
                self.escaped(if is_name { "" } else { member }, string, out);
            }
            out.push('"');
            member = if is_name { string } else { member };
        }
        out.push_str(rest);
    }

    fn value(&self, name: &str, value: &Value<'static>) -> Value<'static> {
        let plain = |text: &str| Cow::Owned(self.plain(name, text).into_owned());
        match value {
            Value::Text(text) => Value::Text(plain(text)),
            Value::List(items) => Value::List(items.iter().map(|item| plain(item)).collect()),
            Value::Json(json) => {
                let mut out = String::new();
                self.json(name, json, &mut out);
                Value::Json(out.into())
            }
            number_or_flag => number_or_flag.clone(),
        }
    }

    fn origin(&self, origin: &Origin) -> Origin {
        let mut origin = origin.clone();
        // Every member is named, so that a new one cannot be forgotten here.
        let Origin {
            log_stream,
            log_file,
            instance,
            cluster_name,
            labels,
            place,
            member_name,
            etcd_version,
            peers,
            cluster_id: _,
            member_id: _,
            namesake: _,
            former_cluster_name: _,
            // Only `replay` sets it, which has no transforms.
            is_shared: _,
            route: _,
        } = &mut origin;
        let Place { node_name, pod_name, pod_namespace, container_name } = place;
        let stream =
            [("log_stream", Some(log_stream)), ("log_file", log_file.as_mut()), ("instance", Some(instance))];
        for (name, text) in stream {
            text.into_iter().for_each(|text| *text = self.plain(name, text).into_owned());
        }
        let optional =
            [cluster_name, member_name, etcd_version, node_name, pod_name, pod_namespace, container_name];
        let texts = labels.values_mut().chain(optional.into_iter().flatten());
        texts.for_each(|text| *text = self.plain("", text).into_owned());
        for peer in peers {
            peer.name = peer.name.as_ref().map(|name| self.plain("", name).into_owned());
            peer.address =
                peer.address.as_ref().map(|address| self.plain("peer_address", address).into_owned());
        }
        origin
    }
}

/// `text` after a further step, still borrowed if no step has changed it.
fn then<'a>(text: Cow<'a, str>, step: impl FnOnce(&str) -> Cow<'_, str>) -> Cow<'a, str> {
    match step(&text) {
        Cow::Owned(changed) => Cow::Owned(changed),
        Cow::Borrowed(_) => text,
    }
}
