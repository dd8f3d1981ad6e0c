//! One aligned line a record, for a person: time, level, member, duration, what happened, tags.

use crate::apiserver;
use crate::record::{Condensed, Level, Record, RecordType, Tag, Value, text};
use crate::wording::{self, Style};

const MEMBER_WIDTH: usize = 12;
/// On a narrower terminal the date is left out, and the tags come last.
const WIDE: usize = 150;
const NARROW_MEMBER_WIDTH: usize = 7;
const DURATION_WIDTH: usize = 7;
/// Longer values of etcd's own fields are cut; the JSON format has them whole.
const VALUE_WIDTH: usize = 64;
const INDENT: &str = "             ";
const MAX_FIELDS: usize = 5;
const STEP: [&str; 2] = ["slowest_step", "slowest_step_ms"];

/// Fields that another part of the line already shows, or that tell a person nothing.
const UNSHOWN: &[&str] = &[
    "local-member-id",
    "cluster-id",
    "took",
    "expected-duration",
    "exceeded-duration",
    "remote-peer-id",
    "remote-member-id",
    "peer-id",
    "added-peer-id",
    "to",
    "sent-request-id",
    "received-request-id",
    "round-tripper-name",
];

/// With a `width`, the line is cut to fit it, and an incident's summary goes on lines of its own.
pub fn write(record: Record<'_>, colour: bool, width: Option<usize>, out: &mut Vec<u8>) {
    let (fields, mut line) = (record.fields, Line { out, colour, width, used: 0 });
    let (time, is_narrow) = (fields.timestamp.to_string(), width.is_some_and(|width| width < WIDE));
    line.put(
        Style::Dim,
        &if is_narrow { time[11..23].to_owned() } else { format!("{} {}", &time[..10], &time[11..23]) },
    );
    let level = record.get("level").map(|level| level.to_string().to_uppercase()).unwrap_or_default();
    line.put(level_style(fields.level), &format!("{level:5}"));
    let member_width = if is_narrow { NARROW_MEMBER_WIDTH } else { MEMBER_WIDTH };
    line.put(Style::Blue, &format!("{:member_width$}", member(record, member_width)));
    // An incident's event has no duration, and shows the start of its id there, for `--incident`.
    let id = || record.get("incident_id").filter(|_| fields.record_type == RecordType::Incident);
    let duration = fields
        .duration
        .map(wording::duration)
        .or_else(|| Some(format!("{:.DURATION_WIDTH$}", id()?.to_string())));
    let duration = duration.unwrap_or_default();
    let slow = fields.duration.is_some_and(|duration| duration.as_secs() >= 1);
    line.put(if slow { Style::BoldRed } else { Style::Yellow }, &format!("{duration:>DURATION_WIDTH$}"));
    if fields.record_type == RecordType::Incident {
        line.incident(record);
    } else {
        // Tags come before the text, which can be long enough to push them out of sight.
        if !is_narrow {
            line.tags(record);
        }
        match fields.request.line {
            Some(_) => line.request(record),
            None if fields.request.op.is_some() && fields.tags.has(Tag::RequestFailed) => {
                line.request(record)
            }
            None if apiserver::is_request(fields.event_name) && fields.k8s_verb.is_some() => {
                line.api_request(record)
            }
            None => line.message(record),
        }
        line.field(record, "parse_problem", Style::Red, "damaged: ");
        if is_narrow {
            line.tags(record);
        }
    }
    fields.condensed.iter().for_each(|condensed| line.condensed(condensed));
    record.added().for_each(|(name, value)| line.put(Style::Dim, &format!("{name}={value}")));
    line.out.pop_if(|last| *last == b' ');
}

struct Line<'a> {
    out: &'a mut Vec<u8>,
    colour: bool,
    width: Option<usize>,
    /// The characters on the line so far.
    used: usize,
}

impl Line<'_> {
    fn put(&mut self, style: Style, text: &str) {
        let (text, room) =
            (text::printable(text), self.width.map_or(usize::MAX, |width| width.saturating_sub(self.used)));
        if room == 0 {
            return;
        }
        let text = wording::fitted(&text, room);
        self.used += text.chars().count() + 1;
        self.out.extend_from_slice(style.paint(&text, self.colour).as_bytes());
        self.out.push(b' ');
    }

    fn field(&mut self, record: Record<'_>, name: &str, style: Style, lead: &str) {
        if let Some(value) = record.get(name) {
            self.put(style, &format!("{lead}{value}"));
        }
    }

    fn tags(&mut self, record: Record<'_>) {
        const ROUTINE: [Tag; 4] = [Tag::Startup, Tag::Shutdown, Tag::Compaction, Tag::SlowRequest];
        let names: Vec<&str> = record.tags().collect();
        if !names.is_empty() {
            let is_routine = names.iter().all(|name| ROUTINE.iter().any(|tag| tag.name() == *name));
            self.put(if is_routine { Style::Dim } else { Style::Magenta }, &format!("[{}]", names.join(" ")));
        }
    }

    fn condensed(&mut self, condensed: &Condensed) {
        if let Some(time) = condensed.first_timestamp.map(|time| time.to_string()) {
            self.put(
                Style::Dim,
                &format!("({} since {})", wording::counted(condensed.line_count, "repeat"), &time[11..23]),
            );
        }
    }

    fn request(&mut self, record: Record<'_>) {
        let (fields, request) = (record.fields, &record.fields.request);
        self.put(Style::Bold, fields.k8s_verb.or(request.op).unwrap_or("request"));
        if let Some(object) = wording::object(record) {
            self.put(Style::Cyan, &object);
        }
        self.error(record);
        if let Some(count) = request.response_count.filter(|&count| count > 1) {
            self.put(Style::Plain, &format!("{count} keys"));
        }
        if let Some(bytes) = request.response_bytes.max(request.bytes).filter(|&bytes| bytes >= 10_000) {
            self.put(Style::Plain, &wording::bytes(bytes));
        }
        self.field(record, "client_address", Style::Dim, "from ");
        self.step(record);
    }

    fn api_request(&mut self, record: Record<'_>) {
        self.put(Style::Dim, "apiserver");
        self.field(record, "k8s_verb", Style::Bold, "");
        self.put(Style::Cyan, &wording::object(record).unwrap_or_else(|| record.message().into_owned()));
        let client = if record.fields.request.client_user.is_some() { "client_user" } else { "user_agent" };
        self.field(record, client, Style::Plain, "by ");
        self.field(record, "status_code", Style::Dim, "status ");
    }

    fn step(&mut self, record: Record<'_>) {
        let is_whole =
            || record.has_typed_fields_intact() || STEP.iter().all(|name| record.get(name).is_some());
        if let Some(step) = record.fields.slowest_step.filter(|_| is_whole()) {
            self.put(
                Style::Dim,
                &format!("{} in '{}'", wording::duration(step.duration), record.plain(step.name)),
            );
        }
    }

    fn message(&mut self, record: Record<'_>) {
        let foreign = record.event_name() == "foreign";
        let text = wording::message_with_names(record);
        self.put(if foreign { Style::Dim } else { Style::Plain }, &text);
        let peer = ["peer_name", "peer_address", "peer_id"].into_iter().find_map(|name| record.get(name));
        if let Some(peer) =
            peer.map(|peer| peer.to_string()).filter(|peer| !text.split(' ').any(|word| word == peer))
        {
            self.put(Style::Cyan, &format!("peer={peer}"));
        }
        self.error(record);
        if record.fields.slowest_step.is_some() {
            return self.step(record);
        }
        let (own, message) =
            (record.get("etcd").map(|etcd| etcd.members()).unwrap_or_default(), record.message());
        let mut shown = own
            .iter()
            .filter(|(name, _)| !UNSHOWN.contains(&name.as_str()))
            .map(|(name, value)| (name, value.to_string()))
            .filter(|(_, value)| !message.contains(value));
        for (name, value) in shown.by_ref().take(MAX_FIELDS) {
            self.put(Style::Dim, &format!("{name}={}", wording::shortened(&value, VALUE_WIDTH)));
        }
        if let more @ 1.. = shown.count() {
            self.put(Style::Dim, &format!("(+{more} fields)"));
        }
    }

    fn error(&mut self, record: Record<'_>) {
        let (fields, error) = (record.fields, record.fields.error_message.map(|error| record.plain(error)));
        if let Some(error) =
            error.filter(|error| fields.request.line.is_some() || !record.message().contains(&**error))
        {
            self.put(Style::Red, &format!("error: {error}"));
        }
    }

    fn incident(&mut self, record: Record<'_>) {
        let style = match record.level() {
            Level::Debug | Level::Info => Style::OnBlue,
            Level::Warn => Style::OnYellow,
            _ => Style::OnRed,
        };
        let part = |name| record.get(name).as_ref().map(Value::to_string).unwrap_or_default();
        let status = part("incident.status").to_uppercase();
        self.put(
            style,
            &format!(">> INCIDENT {status}: {} {} <<", part("incident_severity"), part("incident_kind")),
        );
        let Some(width) = self.width else { return self.put(Style::Bold, &record.message()) };
        for text in wording::wrapped(&text::printable(&record.message()), width - INDENT.len()) {
            self.out.pop_if(|last| *last == b' ');
            self.out.extend(["\n", INDENT].concat().bytes());
            self.used = INDENT.len();
            self.put(Style::Bold, &text);
        }
    }
}

fn level_style(level: Level) -> Style {
    match level {
        Level::Debug => Style::Dim,
        Level::Info => Style::Green,
        Level::Warn => Style::Yellow,
        Level::Error => Style::BoldRed,
        Level::Panic | Level::Fatal => Style::OnRed,
    }
}

/// The end of the name, which is where the members of a cluster differ.
fn member(record: Record<'_>, width: usize) -> String {
    let origin = record.origin;
    let (field, known, otherwise) = match record.fields.record_type {
        RecordType::Log | RecordType::Summary | RecordType::Sample => {
            ("member_name", &origin.member_name, &*origin.instance)
        }
        _ => ("cluster_name", &origin.cluster_name, "cluster"),
    };
    let name = match record.changes().find(|(name, _)| *name == field) {
        Some((_, changed)) => changed.map(Value::to_string).unwrap_or_default(),
        None => known.as_deref().unwrap_or(otherwise).to_owned(),
    };
    let name = text::printable(&name);
    let name = name.rsplit('/').next().unwrap_or_default();
    match name.chars().count() {
        length if length > width => "…".chars().chain(name.chars().skip(length + 1 - width)).collect(),
        _ => name.to_owned(),
    }
}
