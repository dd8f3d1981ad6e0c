//! The lines of the API server's log that describe a request: a trace if it took 500 ms, and at `-v=3` an `HTTP` line.

use std::time::Duration;

use super::request::ApiRequest;
use super::{HTTP, TRACE};
use crate::etcd::catalogue::pattern::quoted_length;
use crate::etcd::formats::LineFields;
use crate::etcd::time::{self, Calendar};
use crate::etcd::{duration, json};
use crate::record::{Clock, Draft, Timestamp, text};

/// Fills in a foreign record if its plain `message` is a trace or an `HTTP` line. `members` are those of a JSON line.
pub fn interpret(
    message: &str,
    members: Option<&LineFields<'_>>,
    calendar: &Calendar,
    draft: &mut Draft<'_>,
) {
    if message.starts_with("Trace[") {
        trace(&text::escape(message.lines().next().unwrap_or_default()), calendar, draft);
    } else if let Some(pairs) = message.strip_prefix("\"HTTP\" ") {
        http(|name| pair(pairs, name).map(|value| text::escape(&text::unescape(value)).into_owned()), draft);
    } else if let ("HTTP", Some(members)) = (message, members) {
        let value = |name: &str| json::member(members.leftovers().0, name);
        http(|name| value(name).map(|value| json::string(value).unwrap_or(value).to_owned()), draft);
    }
}

/// `Trace[1]: "List" FIELDS (12-Mar-2026 09:07:04.201) (total time: 2210ms):`, escaped.
fn trace(header: &str, calendar: &Calendar, draft: &mut Draft<'_>) -> Option<()> {
    let (verb, rest) = header.split_once(": \\\"")?.1.split_once("\\\" ")?;
    let (rest, total) = rest.rsplit_once(") (total time: ")?;
    let (fields, start) = rest.rsplit_once('(')?;
    // A user agent has unescaped commas, so it ends where the next field starts. Which that is depends on the version.
    let (before, after) = fields.split_once("user-agent:")?;
    let ends = [after.rfind(",verb:"), after.rfind(",audit-id:"), after.rfind(",client:")];
    let (user_agent, after) = after.split_at(ends.into_iter().flatten().next()?);
    let value = |name: &str| before.split(',').chain(after.split(',')).find_map(|it| it.strip_prefix(name));
    let took = Duration::from_millis(total.strip_suffix("ms):")?.parse().ok()?);
    let address = value("client:").unwrap_or_default().trim_end();
    ApiRequest { verb, user_agent, address, duration: Some(took), ..ApiRequest::for_path(value("url:")?)? }
        .fill(TRACE, draft);
    if let (Clock::Yearless, Some(start)) = (draft.fields.clock, read_start(start, calendar)) {
        draft.fields.timestamp = time::in_year_near(draft.fields.timestamp, start);
        draft.fields.clock = Clock::Wrapper;
    }
    Some(())
}

fn read_start(text: &str, calendar: &Calendar) -> Option<Timestamp> {
    calendar.read_json(&jiff::civil::DateTime::strptime("%d-%b-%Y %H:%M:%S%.f", text).ok()?.to_string())
}

/// `value` gives a pair's value by its name, escaped.
fn http(value: impl Fn(&str) -> Option<String>, draft: &mut Draft<'_>) -> Option<()> {
    let [method, uri, latency, user_agent, address, status] =
        ["verb", "URI", "latency", "userAgent", "srcIP", "resp"].map(|name| value(name).unwrap_or_default());
    let object = ApiRequest::for_path(&uri)?;
    let verb = match method.as_str() {
        "POST" => "create",
        "PUT" => "update",
        "APPLY" => "patch",
        "DELETE" if object.name.is_empty() => "deletecollection",
        same => same,
    };
    let (duration, status_code) = (duration::from_json(&format!("\"{latency}\"")), status.parse().ok());
    ApiRequest { verb, user_agent: &user_agent, address: &address, duration, status_code, ..object }
        .fill(HTTP, draft);
    Some(())
}

/// The value of `wanted` in pairs such as `verb="LIST" resp=200`, without any quotes.
fn pair<'a>(mut pairs: &'a str, wanted: &str) -> Option<&'a str> {
    loop {
        let (name, rest) = pairs.trim_start().split_once('=')?;
        let length =
            if rest.starts_with('"') { quoted_length(rest)? } else { rest.find(' ').unwrap_or(rest.len()) };
        let (value, rest) = rest.split_at(length);
        if name == wanted {
            return Some(json::string(value).unwrap_or(value));
        }
        pairs = rest;
    }
}
