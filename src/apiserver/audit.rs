//! Events of the audit log. Their request and response bodies can hold Secrets, and never become part of a record.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::AUDIT;
use super::request::ApiRequest;
use crate::etcd::time::Calendar;
use crate::etcd::{json, mask};
use crate::record::{Clock, Draft, Level, ParseProblem};

const BODIES: [&str; 2] = ["requestObject", "responseObject"];
/// The member that follows the bodies.
const AFTER_BODIES: &str = "requestReceivedTimestamp";

/// Whether `text` starts as the API server writes an event.
#[inline]
pub fn starts(text: &str) -> bool {
    text.starts_with(r#"{"kind":"Event","apiVersion":"audit.k8s.io/"#)
}

/// Whether `text` may hold an event that was reformatted, wrapped or truncated.
pub fn may_be_in(text: &str) -> bool {
    static MEMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(auditID|stageTimestamp)\\*" ?:"#).expect("a valid pattern"));
    MEMBER.is_match(text)
}

pub struct Event<'a> {
    /// A compact object without bodies, or for one that cannot be read, what is left of its text without them.
    pub text: &'a str,
    /// Whether something has been taken out, so that the line as it was read must not be kept.
    pub is_reduced: bool,
    problem: Option<ParseProblem>,
    members: Members<'a>,
}

/// Reads the event that starts `text`, and gives it to `take` with its length, which it also returns.
/// `None` for a text that is no event and holds no part of one's bodies.
#[inline]
pub fn read(text: &str, masks: bool, take: impl FnOnce(&Event<'_>, usize)) -> Option<usize> {
    let (cleaned, length, is_reduced, problem) = match Members::of(text) {
        Some((members, length))
            if members.is_event() && !members.has_body && !(masks && members.has_secret()) =>
        {
            take(&Event { text: &text[..length], is_reduced: false, problem: None, members }, length);
            return Some(length);
        }
        _ => without_bodies(text)?,
    };
    let masked = masks.then(|| mask::mask(&cleaned)).flatten();
    let text = masked.as_ref().unwrap_or(&cleaned);
    let members = Members::of(text).map(|(members, _)| members).unwrap_or_default();
    take(&Event { text, is_reduced: is_reduced || masked.is_some(), problem, members }, length);
    Some(length)
}

/// The text to keep, how much of `text` it stands for, whether anything was taken out, and what is wrong with it.
fn without_bodies(text: &str) -> Option<(String, usize, bool, Option<ParseProblem>)> {
    let normalized = text.starts_with('{').then(|| json::normalize(text));
    // Only a body is nested too deeply.
    let whole = normalized.as_ref().filter(|it| matches!(it.problem, None | Some(ParseProblem::TooDeep)));
    if let Some(whole) = whole
        && let Some((members, _)) = Members::of(&whole.object).filter(|(members, _)| members.is_event())
    {
        let mut kept = Vec::new();
        json::scan(&whole.object, 0, |member| {
            kept.extend((!BODIES.contains(&member.name)).then(|| &whole.object[member.range]));
        });
        return Some((format!("{{{}}}", kept.join(",")), whole.length, members.has_body, None));
    }
    let first_body = |text: &str| BODIES.iter().filter_map(|name| text.find(name)).min();
    let has_head = |start: &str| start.contains("audit.k8s.io/v1") && start.contains("auditID");
    let kept: Cow<'_, str> = match (first_body(text), text.find(AFTER_BODIES)) {
        // The line starts inside a body, and may run into the next event.
        (body, Some(after)) if !has_head(&text[..body.unwrap_or(after).min(after)]) => {
            let rest = &text[after..];
            rest[..first_body(rest).unwrap_or(rest.len())].into()
        }
        (Some(body), _) if starts(text) => {
            json::normalize(text[..body].trim_end_matches([',', '"'])).object.into()
        }
        (Some(body), _) => text[..body].into(),
        (None, _) => normalized.filter(|_| starts(text))?.object.into(),
    };
    Some((kept.into_owned(), text.len(), true, Some(ParseProblem::Truncated)))
}

/// Each is a JSON value as written, or empty.
#[derive(Default)]
struct Members<'a> {
    audit_id: &'a str,
    stage: &'a str,
    uri: &'a str,
    verb: &'a str,
    user: &'a str,
    source_ips: &'a str,
    user_agent: &'a str,
    object: &'a str,
    status: &'a str,
    received_at: &'a str,
    stage_at: &'a str,
    has_body: bool,
}

impl<'a> Members<'a> {
    #[inline]
    fn of(text: &'a str) -> Option<(Self, usize)> {
        let mut members = Self::default();
        let length = json::scan(text, 0, |member| match member.name {
            "auditID" => members.audit_id = member.value,
            "stage" => members.stage = member.value,
            "requestURI" => members.uri = member.value,
            "verb" => members.verb = member.value,
            "user" => members.user = member.value,
            "sourceIPs" => members.source_ips = member.value,
            "userAgent" => members.user_agent = member.value,
            "objectRef" => members.object = member.value,
            "responseStatus" => members.status = member.value,
            AFTER_BODIES => members.received_at = member.value,
            "stageTimestamp" => members.stage_at = member.value,
            name => members.has_body |= BODIES.contains(&name),
        })?;
        Some((members, length))
    }

    fn is_event(&self) -> bool {
        !self.audit_id.is_empty() && !self.stage.is_empty()
    }

    /// A query can hold a command to run, and an error the value that was refused.
    fn has_secret(&self) -> bool {
        let query = self.uri.split_once('?').map(|(_, query)| query);
        let error = Some(self.status).filter(|status| status.contains("\"message\""));
        query.into_iter().chain(error).any(|text| mask::mask(text).is_some())
    }
}

/// The members of a nested object, as a text that [`json::member`] reads.
fn inside(object: &str) -> &str {
    object.strip_prefix('{').unwrap_or_default()
}

impl Event<'_> {
    pub fn fill(&self, calendar: &Calendar, draft: &mut Draft<'_>) {
        let (members, text) = (&self.members, |value| json::string(value).unwrap_or_default());
        let [start, end] = [members.received_at, members.stage_at].map(|time| calendar.read_json(time));
        let has_ended = matches!(text(members.stage), "ResponseComplete" | "Panic");
        let mut request = ApiRequest {
            verb: text(members.verb),
            user: json::member_text(inside(members.user), "username").unwrap_or_default(),
            user_agent: text(members.user_agent),
            // The last is the connection's address. The earlier ones are from headers, which a client can forge.
            address: json::strings(members.source_ips).last().unwrap_or_default(),
            status_code: json::member(inside(members.status), "code").and_then(|code| code.parse().ok()),
            duration: start.zip(end).filter(|_| has_ended).map(|(start, end)| end.since(start)),
            ..ApiRequest::default()
        };
        json::scan(members.object, 0, |member| match member.name {
            "apiGroup" => request.group = text(member.value),
            "resource" => request.resource = text(member.value),
            "namespace" => request.namespace = text(member.value),
            "name" => request.name = text(member.value),
            _ => {}
        });
        request.fill(AUDIT, draft);
        if members.is_event() {
            draft.fields.message = draft.append(|out| out.extend([request.verb, " ", text(members.uri)]));
            draft.fields.etcd = Some(draft.keep(&self.text[1..self.text.len() - 1]));
        } else {
            draft.fields.message = draft.keep_plain(self.text);
        }
        let fields = &mut *draft.fields;
        fields.parse_problem = fields.parse_problem.or(self.problem);
        fields.started_at = start.filter(|_| has_ended);
        fields.level = if request.status_code >= Some(500) { Level::Warn } else { Level::Info };
        if let Some(end) = end {
            (fields.timestamp, fields.clock) = (end, Clock::Own);
        }
    }
}
