//! Keys and the names of Kubernetes objects, wherever etcd or an incident spells them.

use std::borrow::Cow;

use regex::{Captures, Regex};

use super::tokens::{Splice, Tokens};

/// Below these, a key starts with the kind of its object, which is left readable.
const ROOTS: [&str; 3] = ["/registry/", "/kubernetes.io/", "/openshift.io/"];
/// The ways in which the NUL that starts a list's next page is spelt, after any backslashes.
const NULS: [&str; 4] = ["\0", "x00", "000", "u0000"];
const K8S_VERBS: [&str; 6] = ["get", "list", "count", "create", "update", "delete"];

pub struct Objects {
    tokens: Tokens,
    /// What comes before a key: a label in a request or in a trace, or Kubernetes' root.
    key_start: Regex,
    /// What ends a key in a trace, which has no quotes.
    traced_end: Regex,
    /// A request as `incidents` names it.
    incident_request: Regex,
    /// A path of Kubernetes' API, up to its version, and then the rest with any query.
    api_path: Regex,
}

impl Objects {
    pub fn new(tokens: Tokens) -> Self {
        let regex = |pattern: &str| Regex::new(pattern).expect("a valid pattern");
        Self {
            tokens,
            key_start: regex(concat!(
                r#"(?:key|Key|Path|range_begin|range_end|range-end|RangeEnd)(?:\\*")?[:=] ?\\*"|[{ ](?:key|range_begin|range_end):"#,
                r"|/(?:registry|kubernetes\.io|openshift\.io)/",
            )),
            api_path: regex(r#"(/api/v1/|/apis/[^/\s]+/[^/\s]+/)([^\s",?]*)(\?[^\s"]*)?"#),
            traced_end: regex(r"; (?:[a-z_]+:|\})"),
            incident_request: regex(concat!(
                r"(?s)(?:^|such as |fails on .* after \S+: )",
                r"(get|list|count|create|update|delete|range|txn|put|delete_range|auth|other|request) ",
                r"(.+?)(?: of [\d.]+ [kMG]?B takes \d| takes [\d.]+\S*s (?:to apply )?on | \((?:[^(]|\(.*\))*\)\.?$)",
            )),
        }
    }

    /// Hashes the keys and object names in the text of the field or member called `name`.
    pub fn hide<'a>(&self, name: &str, text: &'a str) -> Cow<'a, str> {
        let mut out = String::new();
        match name {
            "k8s_namespace" | "k8s_name" => self.write_name(text, &mut out),
            "request_key" | "key" | "range_begin" | "range-begin" => self.write_key(text, false, &mut out),
            "request_range_end" | "range_end" | "range-end" => self.write_key(text, true, &mut out),
            "summary" | "note" => return self.hide_in_incident(text),
            _ => return self.hide_keys(text),
        }
        out.into()
    }

    /// As [`Self::hide`], for an API server's record, which names an object in its path, its key and its errors.
    pub fn hide_in_request<'a>(&self, name: &str, text: &'a str, names: &[String]) -> Cow<'a, str> {
        if matches!(name, "k8s_namespace" | "k8s_name") {
            return self.hide(name, text);
        }
        let hide_path = |found: &Captures<'_>| {
            let mut out = found[1].to_owned();
            // Resources and names alternate in the path. A query can select by any name.
            for (index, part) in found[2].split('/').enumerate() {
                out.extend((index > 0).then_some('/'));
                if index % 2 == 1 { self.write_name(part, &mut out) } else { out.push_str(part) }
            }
            out
        };
        let text = self.api_path.replace_all(text, hide_path);
        let (text, mut out) = (self.hide_keys(&text), String::new());
        let is_gap = |each: char| each.is_whitespace() || "\"'\\/,:=()[]".contains(each);
        let mut rest = &*text;
        while let Some(word) = rest.split_inclusive(is_gap).next() {
            // A name can hold a gap, as those of roles do.
            let is_here = |name: &&String| {
                !name.is_empty()
                    && rest.strip_prefix(*name).is_some_and(|after| after.chars().next().is_none_or(is_gap))
            };
            let name = names.iter().filter(is_here).max_by_key(|name| name.len());
            match name {
                Some(name) => self.write_name(name, &mut out),
                None => out.push_str(word),
            }
            rest = &rest[name.map_or(word.len(), String::len)..];
        }
        out.into()
    }

    fn hide_keys<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (mut splice, mut at, trace_start) = (Splice::new(text), 0, text.find('{'));
        while let Some(found) = self.key_start.find_at(text, at) {
            let (label, rest) = (found.as_str(), &text[found.end()..]);
            at = found.end();
            let (start, length) = if let Some(before_quote) = label.strip_suffix('"') {
                (at, quoted_length(rest, before_quote.len() - before_quote.trim_end_matches('\\').len()))
            } else if label.starts_with('/') {
                (
                    found.start(),
                    rest.find(|c: char| c.is_whitespace() || "\"',;)]}>".contains(c)).unwrap_or(rest.len()),
                )
            } else if rest.trim_start_matches('\\').starts_with('"') {
                // The same label is found again, with its quote.
                at = found.start() + 1;
                continue;
            } else if trace_start.is_some_and(|start| start < at) {
                (at, self.traced_end.find(rest).map_or(rest.len(), |end| end.start()))
            } else {
                continue;
            };
            at += length;
            let is_end = label.contains("nd");
            self.write_key(&text[start..at], is_end, splice.replace(start..at));
        }
        splice.finish()
    }

    /// `get leases kube-system/kube-scheduler`, `list pods in shop` or `put /a/key`.
    fn hide_in_incident<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.incident_request.captures(text).and_then(|found| found.get(1).zip(found.get(2)));
        let Some((verb, object)) = found else { return self.hide_keys(text) };
        let mut out = self.hide_keys(&text[..object.start()]).into_owned();
        if K8S_VERBS.contains(&verb.as_str()) {
            let (resource, names) = object.as_str().split_once(' ').unwrap_or((object.as_str(), ""));
            let names = names.strip_prefix("in ").unwrap_or(names);
            out.push_str(&object.as_str()[..object.len().saturating_sub(names.len()).max(resource.len())]);
            self.write_key(names, false, &mut out);
        } else {
            self.write_key(object.as_str(), false, &mut out);
        }
        (out + &self.hide_keys(&text[object.end()..])).into()
    }

    /// Part by part, so that a namespace has the same token in every key, and in `k8s_namespace`.
    fn write_key(&self, key: &str, is_range_end: bool, out: &mut String) {
        // A prefix's range ends at the character after `/`.
        let (key, ending) =
            key.strip_suffix('0').filter(|_| is_range_end).map_or((key, ""), |key| (key, "0"));
        let (kind, names) = key.split_at(kind_length(key));
        out.push_str(kind);
        for (index, name) in names.split('/').enumerate() {
            out.extend((index > 0).then_some('/'));
            self.write_name(name, out);
        }
        out.push_str(ending);
    }

    /// Each kind of line spells binary bytes in its own way, so a request's lines agree only up to the first.
    fn write_name(&self, name: &str, out: &mut String) {
        let is_binary = |c: char| c == '\\' || !(' '..='~').contains(&c);
        let (plain, binary) = name.split_at(name.find(is_binary).unwrap_or(name.len()));
        if !plain.is_empty() {
            self.tokens.write("name", plain, out);
        }
        if binary.is_empty() || NULS.contains(&binary.trim_start_matches('\\')) {
            out.push_str(binary);
        } else {
            self.tokens.write("·bytes", binary, out);
        }
    }
}

/// The length of the start of a key that names only the API group and the resource.
fn kind_length(key: &str) -> usize {
    let Some(root) = ROOTS.iter().find(|root| key.starts_with(**root)) else {
        return if key == "compact_rev_key" { key.len() } else { 0 };
    };
    let mut parts = key[root.len()..].split_inclusive('/');
    let first = parts.next().unwrap_or_default();
    let has_two = first.contains('.') || matches!(first, "services/" | "oauth/");
    root.len() + first.len() + parts.next().filter(|_| has_two).map_or(0, str::len)
}

/// The length of a string whose quotes have `depth` backslashes before them. One that was cut runs to the end.
fn quoted_length(text: &str, depth: usize) -> usize {
    let closes = |&at: &usize| {
        let backslashes = at - text[..at].trim_end_matches('\\').len();
        backslashes % (2 * depth + 2) == depth
    };
    text.match_indices('"').map(|(at, _)| at).find(closes).map_or(text.len(), |at| at - depth)
}
