//! Shortens a record for a destination that limits its size.

use std::fmt::Write;

use serde_json::Value;

use super::{Batch, ParseProblem, Record, text};

impl Record<'_> {
    /// A batch of this record alone, with each of its texts cut to about `max_bytes` as JSON.
    /// Its id stays, and `parse_problem` says that it is cut.
    pub(crate) fn cut(self, max_bytes: usize) -> Batch {
        let mut batch = Batch::default();
        batch.push_rewritten(&[self], |field, escaped, out| match field {
            _ if escaped.len() <= max_bytes => out.push_str(escaped),
            "etcd" | "incident" => out.push_str(&cut_members(escaped, max_bytes)),
            _ => text::escape_into(&cut_text(&text::unescape(escaped), max_bytes), out),
        });
        batch.fields_mut(0).parse_problem = Some(ParseProblem::TooLong);
        batch
    }
}

/// The start of the text, which in a crash is the goroutine at fault, and a note of how much is missing.
fn cut_text(whole: &str, max_escaped_bytes: usize) -> String {
    let mut escaped_bytes = 0;
    let is_past_limit = |(_, character): &(usize, char)| {
        escaped_bytes += text::escape(character.encode_utf8(&mut [0; 4])).len();
        escaped_bytes > max_escaped_bytes
    };
    let Some((end, _)) = whole.char_indices().find(is_past_limit) else { return whole.to_owned() };
    let mut kept = whole[..end].to_owned();
    let _ = write!(kept, "… [{} bytes cut to fit the destination]", whole.len() - end);
    kept
}

/// The members of an object, of which the long ones become text and are cut, and those that still find no room
/// are left out.
fn cut_members(members: &str, max_bytes: usize) -> String {
    let object: serde_json::Map<String, Value> =
        serde_json::from_str(&format!("{{{members}}}")).unwrap_or_default();
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for (name, value) in object {
        let mut json = value.to_string();
        if json.len() > max_bytes / 2 {
            json = Value::from(cut_text(value.as_str().unwrap_or(&json), max_bytes / 2)).to_string();
        }
        let member = format!("{}:{json}", Value::from(name));
        if bytes + member.len() <= max_bytes {
            bytes += member.len() + 1;
            kept.push(member);
        }
    }
    kept.join(",")
}
