//! The general path: serde_json reads an object in any spelling, or what is left of a damaged one.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::MAX_DEPTH;
use crate::record::{ParseProblem, text};

/// The fields whose start is still worth reading. A cut number, id or duration would mislead.
const USEFUL_WHEN_CUT: &[&str] = &["msg", "error", "stacktrace", "request", "request content"];

pub struct Normalized {
    /// An object that [`super::scan`] accepts. Whatever could not be read is its `unparsed` member.
    pub object: String,
    /// How much of the input it stands for.
    pub length: usize,
    pub problem: Option<ParseProblem>,
}

/// Reads the object that starts `text`. A damaged one takes up all of `text`.
pub fn normalize(text: &str) -> Normalized {
    let (members, error) = read_members(text);
    let mut writer = Writer { out: String::with_capacity(text.len() + 2), problem: None };
    writer.out.push('{');
    let mut read_to = 1;
    for (name, value) in &members {
        let end = value.as_ptr().addr() - text.as_ptr().addr() + value.len();
        let maybe_cut_number = end == text.len() && value.ends_with(|c: char| c.is_ascii_digit());
        if maybe_cut_number {
            break;
        }
        writer.member(name, value, 1);
        read_to = end;
    }
    let rest = text.get(read_to..).unwrap_or_default();
    let length = match error {
        None => text.len() - rest.trim_start().len() + 1,
        Some(error) => {
            writer.problem =
                Some(if error.is_eof() { ParseProblem::Truncated } else { ParseProblem::InvalidJson });
            writer.remainder(rest.trim_start().trim_start_matches(',').trim_start());
            text.len()
        }
    };
    Normalized { object: writer.out + "}", length, problem: writer.problem }
}

/// Reads the end of an object whose start is missing.
pub fn normalize_tail(text: &str) -> Option<Normalized> {
    // A few tries suffice: only the first value can hold text that looks like the start of a member.
    let starts =
        text.starts_with('"').then_some(0).into_iter().chain(text.match_indices(",\"").map(|(at, _)| at + 1));
    starts.take(8).find_map(|start| {
        let mut object = String::from("{");
        if start > 1 {
            object += &format!("\"unparsed\":\"{}\",", text::escape(&text[..start - 1]));
        }
        object += &text[start..];
        let whole = normalize(&object);
        let problem = Some(ParseProblem::Truncated);
        (whole.problem.is_none() && whole.length == object.len()).then_some(Normalized {
            object: whole.object,
            length: text.len(),
            problem,
        })
    })
}

/// The members up to the first error.
fn read_members(text: &str) -> (Vec<(String, &str)>, Option<serde_json::Error>) {
    struct Collector<'m, 'a>(&'m mut Vec<(String, &'a str)>);

    impl<'a> Visitor<'a> for Collector<'_, 'a> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
            while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
                self.0.push((name, value.get()));
            }
            Ok(())
        }
    }

    let mut members = Vec::new();
    let error = serde_json::Deserializer::from_str(text).deserialize_map(Collector(&mut members)).err();
    (members, error)
}

struct Writer {
    out: String,
    problem: Option<ParseProblem>,
}

impl Writer {
    fn separate(&mut self) {
        if !self.out.ends_with(['{', '[']) {
            self.out.push(',');
        }
    }

    fn string(&mut self, plain: &str) {
        self.out.push('"');
        text::escape_into(plain, &mut self.out);
        self.out.push('"');
    }

    fn name(&mut self, name: &str) {
        self.separate();
        self.string(name);
        self.out.push(':');
    }

    fn member(&mut self, name: &str, value: &str, depth: usize) {
        self.name(name);
        self.value(value, depth);
    }

    /// Numbers are copied, never parsed: ids do not fit a float.
    fn value(&mut self, json: &str, depth: usize) {
        match json.as_bytes().first() {
            Some(b'[' | b'{') if depth >= MAX_DEPTH => self.as_text(json, ParseProblem::TooDeep),
            Some(b'[') => {
                self.out.push('[');
                for item in serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default() {
                    self.separate();
                    self.value(item.get(), depth + 1);
                }
                self.out.push(']');
            }
            Some(b'{') => match read_members(json) {
                (members, None) => {
                    self.out.push('{');
                    members.iter().for_each(|(name, value)| self.member(name, value, depth + 1));
                    self.out.push('}');
                }
                _ => self.as_text(json, ParseProblem::InvalidJson),
            },
            Some(b'"') => match serde_json::from_str::<String>(json) {
                Ok(plain) => self.string(&plain),
                // Half a surrogate pair.
                Err(_) => self.as_text(&json[1..json.len() - 1], ParseProblem::InvalidUtf8),
            },
            _ => self.out.push_str(json),
        }
    }

    fn as_text(&mut self, json: &str, problem: ParseProblem) {
        self.string(json);
        self.problem = Some(problem);
    }

    fn remainder(&mut self, rest: &str) {
        // The cut may fall inside an escape, which is at most six bytes long.
        let closed = (0..6).filter_map(|back| rest.get(..rest.len().checked_sub(back)?)).find_map(|start| {
            let object = format!("{{{start}\"}}");
            let (members, None) = read_members(&object) else { return None };
            let [(name, value)] = members.as_slice() else { return None };
            Some((name.clone(), (*value).to_owned()))
        });
        match closed {
            Some((name, value))
                if self.problem == Some(ParseProblem::Truncated) && USEFUL_WHEN_CUT.contains(&&*name) =>
            {
                self.member(&name, &value, 1);
            }
            _ if rest.is_empty() => {}
            _ => {
                self.name("unparsed");
                self.string(rest);
            }
        }
    }
}
