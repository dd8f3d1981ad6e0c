//! The JSON that shippers and log stores put around a line, and how to take it off. Which member means what is data,
//! in `names.tsv`.

pub mod labels;
mod members;
mod names;
mod parsed;
mod repeated;

use std::borrow::Cow;

use super::wrappers::{Channel, Part, holds_etcd_line, priority_level};
use crate::etcd::catalogue::{self, pattern::Captures};
use crate::etcd::time::Calendar;
use crate::etcd::{Author, json};
use crate::record::{Clock, Level, Timestamp, text};
use members::{Found, KnownMembers, is_log_file};
use names::{ROOT, Role, Usage};

/// Objects inside objects that are each an envelope, as Elasticsearch's `_source` is in its hit.
const MAX_NESTING: usize = 4;
/// Docker cuts a line into parts of this size.
const DOCKER_PART_BYTES: usize = 16 << 10;

/// What the wrappers around a line have said so far. An inner wrapper overrules an outer one.
/// Names are empty if absent, and still escaped if they are from JSON.
#[derive(Clone, Copy, Default)]
pub struct Envelope<'a> {
    pub time: Option<(Timestamp, Clock)>,
    pub level: Option<Level>,
    pub author: Author,
    pub cluster: &'a str,
    pub node: &'a str,
    pub namespace: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
    pub file: &'a str,
    /// Any other name that tells members apart: a compose service, a file that grep names.
    pub label: &'a str,
    /// Set only for an entry of a message. Elsewhere the labels travel in the frame.
    pub kept_labels: labels::LabelSet,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn names(&self) -> [&'a str; 7] {
        [self.cluster, self.node, self.namespace, self.pod, self.container, self.file, self.label]
    }

    /// Takes the names that a store's labels give.
    pub fn add_labels(&mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let mut members = KnownMembers::default();
        for (name, value) in labels {
            members.add_label(name, value, 1);
        }
        self.add_names(&members);
    }

    fn add_names(&mut self, members: &KnownMembers<'a>) {
        // Vector's HTTP source gives the path of its URL, and Splunk's `source` can be anything.
        let is_file = |found: Found<'_>| {
            is_log_file(found.value)
                || found.row.usage != Usage::Label && members.text(Role::SourceType) != "http_server"
        };
        let file = if members.get(Role::File).is_some_and(is_file) { members.text(Role::File) } else { "" };
        let pod = members.text(Role::Pod);
        // With a pod's name, a label such as `instance` adds nothing.
        let label = if pod.is_empty() && self.pod.is_empty() { members.text(Role::Member) } else { "" };
        for (name, told) in [
            (&mut self.cluster, members.text(Role::Cluster)),
            (&mut self.node, members.text(Role::Node)),
            (&mut self.namespace, members.text(Role::Namespace)),
            (&mut self.pod, pod),
            // Docker starts a container's name with a slash.
            (&mut self.container, members.text(Role::Container).trim_start_matches('/')),
            (&mut self.file, file),
            (&mut self.label, label),
        ] {
            if !told.is_empty() {
                *name = told;
            }
        }
    }

    fn add(&mut self, members: &KnownMembers<'a>, calendar: &Calendar) {
        self.add_names(members);
        if let Some(found) = members.get(Role::Time)
            && let Some(time) = calendar.read_exported(found.value)
        {
            self.time = Some((time, if found.row.is_exact { Clock::Wrapper } else { Clock::Shipper }));
        }
        if members.get(Role::Program).is_some() {
            self.author = Author::named(members.text(Role::Program));
        }
        // Only a program that writes to the journal itself chooses the priority.
        if members.text(Role::Transport) != "stdout" {
            self.level = members.text(Role::Priority).parse().ok().map(priority_level).or(self.level);
        }
    }
}

/// Whether a label, or a column of a table, identifies a line's source.
pub fn is_telling_label(name: &str) -> bool {
    let mut members = KnownMembers::default();
    members.add_label(name, "any", 1);
    members.has_names()
}

/// Whether a column of a table holds the line, or its message.
pub fn is_line_column(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    last == "msg" || ROOT.child(last).is_some_and(|node| node.has(Role::Line) && !node.has(Role::Labels))
}

/// Whether an object is known to be an envelope, or may be some program's own line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// It is from a shipper or out of a store.
    Envelope,
    Anything,
}

/// What is in an envelope.
pub enum Content<'a> {
    /// One line as a rule, but an agent may have joined those of a panic.
    Lines(Cow<'a, str>, Part),
    /// One of etcdship's own, as JSON.
    Record(&'a str),
}

/// Reads envelopes.
#[derive(Clone, Copy)]
pub struct Opener<'c> {
    pub calendar: &'c Calendar,
    pub expected: Expected,
}

impl Opener<'_> {
    /// If `text` starts with an envelope, in any JSON formatting, calls `take` with its metadata added to `outer`, its
    /// content and its length. Returns the length.
    #[inline]
    pub fn open(
        self,
        text: &str,
        outer: &Envelope<'_>,
        take: &mut dyn FnMut(&Envelope<'_>, Content<'_>, usize),
    ) -> Option<usize> {
        if !text.starts_with('{') {
            return None;
        }
        let normalized;
        let mut members = KnownMembers::default();
        let (object, length) = match members.scan(text) {
            Some(length) => (&text[..length], length),
            None => {
                normalized = Some(json::normalize(text)).filter(|it| it.problem.is_none())?;
                members.scan(&normalized.object)?;
                (&*normalized.object, normalized.length)
            }
        };
        let mut envelope = *outer;
        let content = self.read(object, &members, &mut envelope, None, 0)?;
        take(&envelope, content, length);
        Some(length)
    }

    /// `outer_level` is what an enclosing envelope has in place of zap's level.
    fn read<'a>(
        self,
        object: &'a str,
        members: &KnownMembers<'a>,
        envelope: &mut Envelope<'a>,
        outer_level: Option<&'static str>,
        depth: usize,
    ) -> Option<Content<'a>> {
        if members.is_record() {
            return Some(Content::Record(object));
        }
        let is_envelope = members.is_shippers || self.expected == Expected::Envelope;
        let opener = Self { expected: if is_envelope { Expected::Envelope } else { self.expected }, ..self };
        let renamed_level = members.get(Role::Level).and_then(|found| parsed::level_named(found.value));
        let level = members.level.and_then(parsed::level_named).or(renamed_level).or(outer_level);
        let mut told = *envelope;
        told.add(members, self.calendar);
        let mut holders = members.holders.iter().flatten();
        let content = holders
            .find_map(|holder| match holder.value.starts_with('{') {
                true if depth < MAX_NESTING => opener.read_inner(holder.value, &mut told, level, depth),
                true => None,
                false => opener.read_held(*holder, object, members, level),
            })
            .or_else(|| opener.read_parsed(object, members, level))?;
        // A zap line is normally recognised by its `ts`, which the agent has removed.
        if members.has_caller && !members.has_ts && told.author == Author::Unknown {
            told.author = Author::Etcd;
        }
        *envelope = told;
        Some(content)
    }

    /// An object that holds the line, or is the line as an agent has parsed it. In ECS, `log` only describes it.
    fn read_inner<'a>(
        self,
        object: &'a str,
        envelope: &mut Envelope<'a>,
        level: Option<&'static str>,
        depth: usize,
    ) -> Option<Content<'a>> {
        let mut members = KnownMembers::default();
        members.scan(object)?;
        if members.msg.is_some() && members.level.is_some() && members.has_ts && !members.is_shippers {
            return Some(Content::Lines(object.into(), Part::WHOLE));
        }
        self.read(object, &members, envelope, level, depth + 1)
    }

    /// A member that holds text: the line, or only its message.
    fn read_held<'a>(
        self,
        holder: Found<'a>,
        object: &'a str,
        members: &KnownMembers<'a>,
        level: Option<&'static str>,
    ) -> Option<Content<'a>> {
        // Elasticsearch's `fields` has each value in a list.
        let line = match json::string(holder.value).or_else(|| json::first_text(holder.value)) {
            Some(escaped) => text::unescape(escaped),
            // The journal writes a message that is not plain text as a list of bytes.
            None => String::from_utf8_lossy(&serde_json::from_str::<Vec<u8>>(holder.value).ok()?)
                .into_owned()
                .into(),
        };
        let may_be_message = members.msg.is_some() || members.has_caller || members.has_ts || level.is_some();
        let is_line = || line.starts_with('{') || holds_etcd_line(line.trim_start());
        if may_be_message && !is_line() {
            if members.msg.is_some() {
                return None;
            }
            let is_known = || catalogue::find(&line, &mut Captures::default()).is_some();
            let is_message = holder.is_outermost
                && holder.value.starts_with('"')
                && (members.is_etcds
                    || members.has_caller && self.expected == Expected::Envelope
                    || holder.row.usage != Usage::Shipper && is_known());
            if is_message {
                let line = parsed::line(object, members, Some(holder.value), level.unwrap_or("info"));
                return Some(Content::Lines(line.into(), Part::WHOLE));
            }
        }
        if self.expected == Expected::Anything && !is_line() {
            return None;
        }
        let part = part_of(&line, members);
        Some(Content::Lines(line, part))
    }

    /// A line that an agent has parsed and merged with its own members. Talos has the whole line in `msg` too.
    fn read_parsed<'a>(
        self,
        object: &'a str,
        members: &KnownMembers<'a>,
        level: Option<&'static str>,
    ) -> Option<Content<'a>> {
        let message = text::unescape(json::string(members.msg?)?);
        let has_zap_members = members.level.is_some() || members.has_caller;
        if !has_zap_members && (self.expected == Expected::Envelope || holds_etcd_line(&message)) {
            return Some(Content::Lines(message, Part::WHOLE));
        }
        let is_renamed = members.level.is_none() && members.has_caller && level.is_some();
        (self.expected == Expected::Envelope || is_renamed).then(|| {
            Content::Lines(parsed::line(object, members, None, level.unwrap_or("info")).into(), Part::WHOLE)
        })
    }
}

fn part_of(line: &str, members: &KnownMembers<'_>) -> Part {
    let is_stderr = members.text(Role::Output) != "stdout";
    // Docker ends a whole line with a newline, but shippers that reuse its names strip that.
    let is_cut_by_docker =
        members.get(Role::Output).is_some() && line.len() == DOCKER_PART_BYTES && !line.ends_with('\n');
    let is_marked = matches!(members.text(Role::Partial), "P" | "true" | "line-max")
        || members.text(Role::LastPart) == "false";
    Part { channel: Channel::Envelope { is_stderr }, is_last: !is_cut_by_docker && !is_marked }
}
