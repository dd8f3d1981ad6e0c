//! From what a line says to what it means: the event, its tags, and the typed fields.

mod kubernetes;
mod prototext;
mod request;
mod restore;
mod trace;

use super::catalogue::pattern::{Captures, Shape};
use super::catalogue::{self, Event};
use super::formats::{self, Entry, FormatOrigin, LineFields, Message};
use super::{Author, Parser, duration, json};
use crate::record::{Clock, Draft, Level, MemberId, ParseProblem, Span, Tag, Tags, text};
pub use request::{K8S_VERBS, request_ops};
pub use restore::{rename_event, restore};
pub use trace::{READ_LOOP, read_step};

/// Fills in everything that the line alone can tell. `scratch` is working space.
#[inline]
pub fn fill(entry: &Entry<'_>, author: Author, parser: &Parser, scratch: &mut String, draft: &mut Draft<'_>) {
    let message = entry.message.plain();
    draft.fields.message = match entry.message {
        Message::Escaped(escaped) => draft.keep(escaped),
        Message::Plain(plain) => draft.keep_plain(plain),
    };
    // A wrapper's time is better than one without a year.
    if let Some(time) =
        entry.time.filter(|(_, clock)| *clock != Clock::Yearless || *clock < draft.fields.clock)
    {
        (draft.fields.timestamp, draft.fields.clock) = time;
    }
    draft.fields.level = entry.level.unwrap_or(draft.fields.level);
    draft.fields.parse_problem = draft.fields.parse_problem.or(entry.problem);
    draft.fields.logger = entry.logger.map(|logger| draft.keep_plain(logger));
    draft.fields.caller = entry.caller.map(|caller| draft.keep_plain(caller));
    draft.fields.stacktrace = entry.stacktrace.map(|stack| draft.keep_plain(stack));

    let mut captures = Captures::default();
    let event = find_event(entry, author, &message, &mut captures);
    let is_etcd = event.is_some() || entry.seems_etcds(author);
    (draft.fields.event_name, draft.fields.tags) = match event {
        Some(event) => (event.about.name, event.tags),
        None if !is_etcd => ("foreign", Tags::default()),
        None if entry.format_origin == FormatOrigin::Crash => ("process.panic", Tags::default()),
        None => ("unknown", Tags::default()),
    };
    apply_captures(&captures, scratch, draft);
    let mut interpret = |fields: &LineFields<'_>| {
        carry_over(fields, entry.problem, draft);
        if is_etcd {
            interpret(fields, &message, parser, draft);
        }
    };
    match entry.fields {
        Some(fields) if scratch.is_empty() || !fields.leftovers().0.is_empty() => interpret(fields),
        header => {
            let mut captured = LineFields::default();
            captured.scan(scratch, false);
            if let Some(header) = header {
                (captured.ts, captured.logger, captured.caller, captured.stacktrace) =
                    (header.ts, header.logger, header.caller, header.stacktrace);
                captured.error = if header.error.is_empty() { captured.error } else { header.error };
            }
            interpret(&captured);
        }
    }
    if is_etcd && entry.level.is_none() && !draft.fields.level_is_known {
        if event.is_none() {
            note_error(&message, draft);
        }
        draft.fields.level = implied_level(draft.fields.tags);
    }
}

#[inline]
fn find_event<'a>(
    entry: &Entry<'_>,
    author: Author,
    message: &'a str,
    captures: &mut Captures<'a>,
) -> Option<&'static Event> {
    match entry.format_origin {
        FormatOrigin::Foreign | FormatOrigin::Crash => None,
        FormatOrigin::Bare
            if author == Author::Other && entry.fields.is_none() && !entry.seems_etcds(author) =>
        {
            let found = message.contains("etcd").then(|| catalogue::find(message, captures)).flatten();
            let about_process = found.filter(|event| event.about.name == "process.oom_killed");
            if about_process.is_none() {
                *captures = Captures::default();
            }
            about_process
        }
        FormatOrigin::Etcd | FormatOrigin::Bare => catalogue::find(without_repeat_note(message), captures)
            .or_else(|| find_mangled(entry, message, captures)),
    }
}

/// A message that a paste has left with its package or with no-break spaces, or that a pager has cut short.
#[cold]
fn find_mangled<'a>(
    entry: &Entry<'_>,
    message: &'a str,
    captures: &mut Captures<'a>,
) -> Option<&'static Event> {
    if message.contains('\u{a0}') {
        return catalogue::find(&message.replace('\u{a0}', " "), &mut Captures::default());
    }
    let is_bare = entry.format_origin == FormatOrigin::Bare;
    let unpackaged = formats::past_etcd_package(message).filter(|_| is_bare);
    unpackaged.and_then(|message| catalogue::find(message, captures)).or_else(|| {
        let marked = message.split_once("...").or_else(|| message.split_once('…')).map(|(start, _)| start);
        let known_cut = (entry.problem == Some(ParseProblem::Truncated)).then_some(message);
        catalogue::find_by_start(marked.or(message.strip_suffix('>')).or(known_cut)?)
    })
}

/// capnslog ends a folded warning with `[merged 12 repeated lines in 1.5s]`.
fn without_repeat_note(message: &str) -> &str {
    if message.ends_with("s]") {
        message.rsplit_once(" [merged ").map_or(message, |(start, _)| start)
    } else {
        message
    }
}

/// For a journal that kept the message alone: whatever shows trouble is a warning.
fn implied_level(tags: Tags) -> Level {
    use Tag::{Compaction, Crash, Defrag, Election, InsecureConfig, Membership, Shutdown, Snapshot, Startup};
    let routine = Tags::from_iter([
        Compaction,
        Defrag,
        Election,
        InsecureConfig,
        Membership,
        Shutdown,
        Snapshot,
        Startup,
    ]);
    match tags {
        tags if tags.has(Crash) => Level::Fatal,
        tags if tags.iter().all(|tag| routine.has(tag)) => Level::Info,
        _ => Level::Warn,
    }
}

/// Sets the typed fields, and leaves the other captures in `object` as zap would have written them.
#[inline]
fn apply_captures(captures: &Captures<'_>, object: &mut String, draft: &mut Draft<'_>) {
    object.clear();
    for (capture, value) in captures.iter() {
        match capture.name {
            "@self" => draft.fields.writer_id = MemberId::from_hex(value),
            "@peer" => draft.fields.peer_id = MemberId::from_hex(value),
            "@leader" => draft.fields.leader_id = MemberId::from_hex(value),
            "@term" => draft.fields.raft_term = value.parse().ok(),
            name => {
                object.push_str(if object.is_empty() { "{\"" } else { ",\"" });
                object.push_str(name);
                object.push_str("\":");
                write_captured(capture.shape, value, object);
            }
        }
    }
    if !object.is_empty() {
        object.push('}');
    }
}

fn write_captured(shape: Shape, value: &str, object: &mut String) {
    if shape == Shape::Number && (value == "0" || !value.starts_with('0')) {
        return object.push_str(value);
    }
    object.push('"');
    match shape {
        // Go quotes as JSON does, but for rare characters.
        Shape::Quoted if text::is_escaped(value) => object.push_str(value),
        Shape::Quoted => text::escape_into(&text::unescape(value), object),
        _ => text::escape_into(value, object),
    }
    object.push('"');
}

/// Gives every field a place, whoever wrote the line.
#[inline]
fn carry_over(fields: &LineFields<'_>, problem: Option<ParseProblem>, draft: &mut Draft<'_>) {
    let mut keep =
        |value: &str, otherwise: Option<Span>| json::string(value).map(|text| draft.keep(text)).or(otherwise);
    let (logger, caller) = (keep(fields.logger, None), keep(fields.caller, None));
    let (error, stacktrace) = (keep(fields.error, None), keep(fields.stacktrace, None));
    let own = &mut *draft.fields;
    (own.logger, own.caller) = (logger.or(own.logger), caller.or(own.caller));
    (own.error_message, own.stacktrace) = (error, stacktrace.or(own.stacktrace));

    let has_unread_time = problem == Some(ParseProblem::InvalidTime) && !fields.ts.is_empty();
    let unread_time = has_unread_time.then(|| format!("\"ts\":{}", fields.ts));
    let (first, more) = fields.leftovers();
    draft.fields.etcd = if more.len() == 0 && unread_time.is_none() {
        (!first.is_empty()).then(|| draft.keep(first))
    } else {
        let runs =
            [first].into_iter().chain(more).chain(unread_time.as_deref()).filter(|run| !run.is_empty());
        Some(draft.append(|text| {
            for (index, run) in runs.enumerate() {
                text.push_str(if index == 0 { "" } else { "," });
                text.push_str(run);
            }
        }))
    };
}

#[inline]
fn interpret(fields: &LineFields<'_>, message: &str, parser: &Parser, draft: &mut Draft<'_>) {
    let event = draft.fields.event_name;
    draft.fields.tells_identity = fields.tells_identity;
    if !fields.duration.is_empty() {
        draft.fields.duration = duration::from_json(fields.duration);
        draft.fields.started_at =
            if fields.start.is_empty() { None } else { parser.calendar.read_json(fields.start) };
    }
    if let Some(error) = json::string(fields.error) {
        note_error(error, draft);
    }
    match event {
        "request.slow_apply" => request::slow_apply(fields, message, parser, draft),
        "request.trace" => trace::fill(fields, message, parser, draft),
        "request.stats" => request::stats(fields, parser, draft),
        "request.apply_failed" => request::failed_apply(fields, parser, draft),
        _ => interpret_other(fields, message, draft),
    }
    if draft.fields.level >= Level::Panic {
        draft.fields.tags |= Tag::Crash;
    }
}

fn interpret_other(fields: &LineFields<'_>, message: &str, draft: &mut Draft<'_>) {
    let event = draft.fields.event_name;
    let id = |value: &str| json::string(value).and_then(MemberId::from_hex);
    draft.fields.writer_id = draft.fields.writer_id.or_else(|| id(fields.local_member));
    let addressee = match event {
        "raft.heartbeat_late" | "snapshot.sending" | "snapshot.sent" => fields.to,
        "alarm.raised" | "alarm.disarmed" => fields.from,
        _ => "",
    };
    draft.fields.peer_id = draft.fields.peer_id.or_else(|| id(fields.peer)).or_else(|| id(addressee));
    if let Some(address) = json::string(fields.remote).map(|address| draft.keep(address)) {
        draft.fields.is_on_peer_port = names_peer_port(message);
        if draft.fields.is_on_peer_port {
            draft.fields.peer_address = Some(address);
        } else {
            draft.fields.request.client_address = Some(address);
        }
    }
    if event.starts_with("auth.") {
        draft.fields.request.client_user = json::string(fields.user).map(|user| draft.keep(user));
    }
    if matches!(event, "alarm.raised" | "health.failed") {
        note_error(fields.status, draft);
    }
    // A crash or a message that is new to the catalogue often has its error in its text.
    if draft.fields.level >= Level::Panic || event == "unknown" && draft.fields.level >= Level::Warn {
        note_error(message, draft);
    }
}

fn names_peer_port(message: &str) -> bool {
    message.ends_with("peer endpoint")
}

fn note_error(text: &str, draft: &mut Draft<'_>) {
    let (kind, tags) = catalogue::classify_error(text);
    draft.fields.error_type = draft.fields.error_type.or(kind);
    draft.fields.tags |= tags;
}
