//! The apply, trace and stats lines of a request, as one record.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Moment, Now, weight};
use crate::etcd::json;
use crate::record::{Batch, Condensed, Fields, Raw, Record, RecordId, RequestLine, Value};

/// Limit: Requests of one stream that `condense` holds while it waits for their other lines. The oldest is sent on as
/// it is.
///
/// `incidents` joins no more than this either.
const MAX_WAITING: usize = 256;

pub struct Request {
    pub id: RecordId,
    pub since: Moment,
    /// At least one, and at most one of each kind.
    pub lines: Batch,
}

/// One stream's requests that may get another line, oldest first.
#[derive(Default)]
pub struct Requests {
    waiting: VecDeque<Request>,
    bytes: usize,
}

impl Requests {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.waiting.iter()
    }

    pub fn hold(&mut self, request: Request) {
        self.bytes += request.lines.iter().map(weight).sum::<usize>();
        self.waiting.push_back(request);
    }

    /// Holds the line for its request. Returns false if the caller should pass it on unchanged.
    pub fn take(&mut self, input: &Batch, index: usize, now: Moment, out: &mut Batch) -> bool {
        let line = input.record(index);
        let (Some(id), kind) = (line.fields.request.id, line.fields.request.line) else { return false };
        let is_last = kind == Some(RequestLine::Stats);
        let continues = |request: &Request| {
            request.id == id && request.lines.iter().all(|earlier| earlier.fields.request.line < kind)
        };
        let at = match self.waiting.iter().rposition(continues) {
            Some(at) => at,
            None if is_last => return false,
            None => {
                if self.waiting.len() >= MAX_WAITING {
                    self.send(0, out);
                }
                self.hold(Request { id, since: now, lines: Batch::with_capacity(3, line.raw().len() * 4) });
                self.waiting.len() - 1
            }
        };
        self.waiting[at].lines.copy_from(input, index..index + 1);
        self.bytes += weight(line);
        if is_last {
            self.send(at, out);
        }
        true
    }

    pub fn release(&mut self, now: Now, wait: Duration, out: &mut Batch) {
        while self.waiting.front().is_some_and(|request| now.since(request.since) > wait) {
            self.send(0, out);
        }
    }

    fn send(&mut self, at: usize, out: &mut Batch) {
        let Some(Request { lines, .. }) = self.waiting.remove(at) else { return };
        self.bytes -= lines.iter().map(weight).sum::<usize>();
        match lines.len() {
            0 | 1 => out.copy_from(&lines, 0..lines.len()),
            _ => join(&lines.iter().collect::<Vec<_>>(), out),
        }
    }
}

/// Appends the first of `lines`, with what the others add to it.
fn join(lines: &[Record<'_>], out: &mut Batch) {
    out.push_rewritten(lines, |name, escaped, text| match name {
        "etcd" => join_members(lines, text),
        _ => text.push_str(escaped),
    });
    let index = out.len() - 1;
    let mut draft = out.redraft(index);
    let raw = draft.append(|text| {
        text.push_str(lines[0].raw());
        lines[1..].iter().for_each(|line| text.extend(["\n", line.raw()]));
    });
    draft.fields.raw = Raw::Read(raw);
    let line_count = lines.len() as u64;
    draft.fields.condensed = Some(Box::new(Condensed { line_count, ..Condensed::default() }));
    lines[1..].iter().for_each(|line| absorb(draft.fields, line.fields));
    if lines.iter().any(Record::is_edited) {
        join_edits(lines, out);
    }
}

fn absorb(own: &mut Fields, other: &Fields) {
    own.level = own.level.max(other.level);
    own.tags |= other.tags;
    // The stats line times the whole call, and the apply line only a part of it.
    if other.duration > own.duration {
        (own.duration, own.started_at) = (other.duration, other.started_at.or(own.started_at));
    }
    own.k8s_verb = own.k8s_verb.or(other.k8s_verb);
    own.error_type = own.error_type.or(other.error_type);
    own.parse_problem = own.parse_problem.or(other.parse_problem);
    own.incident_stamp = other.incident_stamp.or(own.incident_stamp);
    own.is_cited |= other.is_cited;
    let (own, other) = (&mut own.request, &other.request);
    own.op = own.op.or(other.op);
    own.bytes = own.bytes.max(other.bytes);
    own.response_bytes = own.response_bytes.max(other.response_bytes);
    own.response_count = own.response_count.max(other.response_count);
    own.primary |= other.primary;
    own.counts_failed |= other.counts_failed;
    own.counts_abandoned |= other.counts_abandoned;
    own.unanswered |= other.unanswered;
}

/// The members of all the lines' `etcd` objects. A name that is taken gets its line's kind in front.
fn join_members(lines: &[Record<'_>], out: &mut String) {
    let (start, mut known) = (out.len(), Vec::with_capacity(24));
    for line in lines {
        let (Some(members), Some(kind)) = (line.fields.etcd, line.fields.request.line) else { continue };
        json::scan_members(line.escaped(members), 0, |member| {
            let prefix = match known.iter().find(|(name, _)| *name == member.name) {
                Some((_, value)) if *value == member.value => return,
                Some(_) => [kind.name(), "-"],
                None => ["", ""],
            };
            // Only a damaged line has more, and the search must stay short.
            if known.len() < 64 {
                known.push((member.name, member.value));
            }
            let opening = if out.len() == start { "\"" } else { ",\"" };
            out.extend([opening, prefix[0], prefix[1], member.name, "\":", member.value]);
        });
    }
}

/// Keeps what transforms upstream put on any of the lines.
fn join_edits(lines: &[Record<'_>], out: &mut Batch) {
    let index = out.len() - 1;
    for (name, _) in lines.iter().flat_map(Record::changes) {
        let joined =
            lines.iter().filter_map(|line| line.get(name)).reduce(|first, next| match (first, next) {
                (Value::List(mut items), Value::List(mut more)) => {
                    more.retain(|item| !items.contains(item));
                    items.append(&mut more);
                    Value::List(items)
                }
                (first, _) => first,
            });
        out.overlay(index, name, joined.map(Value::into_owned));
    }
}
