//! What Fluent Bit and Vector put around a line, and how to take it off.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::value::RawValue;

use crate::etcd::json;
use crate::record::text;

/// Members that hold the line, or the object that was parsed from it.
const HOLDERS: [&str; 4] = ["log", "message", "MESSAGE", "log_processed"];
const TIMES: [&str; 5] = ["time", "timestamp", "@timestamp", "date", "SOURCE_REALTIME_TIMESTAMP"];
const HOSTS: [&str; 4] = ["host", "hostname", "_HOSTNAME", "HOSTNAME"];
const FILES: [&str; 5] = ["file", "filepath", "file_path", "filename", "path"];
/// The rest of what agents add to a line that they have parsed.
const OTHERS: [&str; 8] =
    ["kubernetes", "container_name", "source_type", "stream", "_p", "logtag", "cluster_name", "cluster"];

static KUBERNETES: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(",\"kubernetes\":{"));

/// Names are still escaped, and empty if absent.
#[derive(Default)]
pub struct Envelope<'a> {
    pub cluster_name: &'a str,
    pub host: &'a str,
    pub file: &'a str,
    pub namespace: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
    /// As written in JSON.
    pub time: &'a str,
    /// Whether the container runtime cut the line, and more of it follows.
    pub is_partial: bool,
}

pub enum Content<'a> {
    /// One line as a rule, but an agent may have joined those of a panic.
    Lines(Cow<'a, str>),
    /// One of etcdship's own, as JSON.
    Record(Cow<'a, str>),
}

pub fn may_be(entry: &[u8]) -> bool {
    matches!(entry.first(), Some(b'{' | b'"')) && !entry.starts_with(b"{\"level\":\"")
}

/// Gives `take` what is in one entry. That is the entry itself, unless it is an envelope.
#[inline]
pub fn open(entry: &str, take: &mut impl FnMut(&Envelope<'_>, Content<'_>)) {
    let is_plain_zap = || entry.starts_with("{\"level\":\"") && KUBERNETES.find(entry.as_bytes()).is_none();
    let opened = match entry.as_bytes().first() {
        Some(b'{') if !is_plain_zap() => open_objects(entry, take),
        Some(b'"') => {
            serde_json::from_str(entry).ok().map(|line| take(&Envelope::default(), content_of(line)))
        }
        _ => None,
    };
    if opened.is_none() {
        take(&Envelope::default(), Content::Lines(entry.into()));
    }
}

fn open_objects(mut rest: &str, take: &mut impl FnMut(&Envelope<'_>, Content<'_>)) -> Option<()> {
    let mut is_first = true;
    while !rest.is_empty() {
        let opened = open_compact(rest, take).or_else(|| {
            let json::Normalized { object, length, problem } =
                rest.starts_with('{').then(|| json::normalize(rest))?;
            problem.is_none().then(|| open_compact(&object, take)).flatten().map(|_| length)
        });
        match opened {
            Some(length) => (rest, is_first) = (rest[length..].trim_ascii_start(), false),
            None if is_first => return None,
            None => take(&Envelope::default(), Content::Lines(std::mem::take(&mut rest).into())),
        }
    }
    Some(())
}

/// Returns the length of the object that starts `text`, if it is compact and is an envelope or a record.
fn open_compact(text: &str, take: &mut impl FnMut(&Envelope<'_>, Content<'_>)) -> Option<usize> {
    let mut members = Vec::with_capacity(16);
    let length = json::scan(text, 0, |member| members.push(member))?;
    let value = |name: &str| members.iter().find(|member| member.name == name).map(|member| member.value);
    if is_record(|name| value(name).is_some()) {
        take(&Envelope::default(), Content::Record(text[..length].into()));
        return Some(length);
    }
    let first_text =
        |names: &[&str]| names.iter().find_map(|name| json::string(value(name)?)).unwrap_or_default();
    let inner = |name, member| json::member_text(value(name)?.strip_prefix('{')?, member);
    let is_parsed = value("msg").is_some() && value("level").is_some();
    let mut envelope = Envelope {
        cluster_name: first_text(&["cluster_name", "cluster"]),
        host: inner("host", "name").unwrap_or_else(|| first_text(&HOSTS)),
        // Docker starts a container's name with a slash.
        container: first_text(&["container_name"]).trim_start_matches('/'),
        // etcd has a `path` of its own, and a `file`.
        file: FILES
            .iter()
            .filter_map(|name| json::string(value(name)?))
            .find(|path| !is_parsed && value("source_type") != Some("\"http_server\"") || is_log_file(path))
            .unwrap_or_default(),
        time: TIMES.iter().find_map(|name| value(name)).unwrap_or_default(),
        // Not `_p`, which Fluent Bit's multiline parser leaves at `P` on a line that it has joined.
        is_partial: first_text(&["logtag"]) == "P",
        ..Envelope::default()
    };
    if let Some(kubernetes) = value("kubernetes") {
        json::scan(kubernetes, 0, |member| envelope.note_pod(member.name, member.value));
    }
    let held = HOLDERS.iter().filter_map(|name| value(name)).find_map(|held| match json::string(held) {
        // A parsed line may have a `message` of its own.
        Some(line) => (!is_parsed || line.starts_with('{')).then(|| content_of(text::unescape(line))),
        // In ECS, `log` is an object that only describes the line.
        None => (held.starts_with('{') && (held.contains("\"msg\":") || held.contains("\"record_id\":")))
            .then(|| content_of(held.into())),
    });
    let content = held.or_else(|| {
        let is_added = |member: &json::Member<'_>| {
            [&TIMES[..], &HOSTS, &OTHERS].iter().any(|names| names.contains(&member.name))
                || FILES.contains(&member.name) && json::string(member.value) == Some(envelope.file)
        };
        let (level, others): (Vec<_>, Vec<_>) =
            members.iter().filter(|member| !is_added(member)).partition(|member| member.name == "level");
        let own: Vec<&str> =
            level.into_iter().chain(others).map(|member| &text[member.range.clone()]).collect();
        is_parsed.then(|| Content::Lines(format!("{{{}}}", own.join(",")).into()))
    })?;
    take(&envelope, content);
    Some(length)
}

fn is_record(has: impl Fn(&str) -> bool) -> bool {
    ["record_id", "record_type", "timestamp"].into_iter().all(has)
}

fn is_log_file(path: &str) -> bool {
    path.contains(".log") || path.starts_with("/var/log/")
}

/// An agent may have read etcdship's output as it reads any log.
fn content_of(line: Cow<'_, str>) -> Content<'_> {
    let may_be_record = line.starts_with('{') && line.contains("\"record_id\":\"");
    let members =
        may_be_record.then(|| serde_json::from_str::<std::collections::BTreeMap<&str, &RawValue>>(&line));
    match members.and_then(Result::ok).is_some_and(|members| is_record(|name| members.contains_key(name))) {
        true => Content::Record(line),
        false => Content::Lines(line),
    }
}

impl<'a> Envelope<'a> {
    /// Takes a member of `kubernetes`, under Fluent Bit's name or Vector's.
    fn note_pod(&mut self, name: &str, value: &'a str) {
        let place = match name {
            "pod_name" => &mut self.pod,
            "namespace_name" | "pod_namespace" => &mut self.namespace,
            "container_name" => &mut self.container,
            "host" | "pod_node_name" => &mut self.host,
            _ => return,
        };
        *place = json::string(value).unwrap_or(place);
    }
}
