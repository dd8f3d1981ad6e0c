//! Whatever a line holds, every format is valid.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;
use serde_json::Value;

use super::*;
use crate::{IncidentTracker, LogReader};

const LOGS: [&str; 6] = [
    include_str!("../../examples/outage/etcd-2.log"),
    include_str!("../../tests/fixtures/versions/3.4-auth.log"),
    include_str!("../../tests/fixtures/versions/3.4-capnslog.log"),
    include_str!("../../tests/fixtures/versions/3.4-panic.log"),
    include_str!("../../tests/fixtures/versions/3.6-console.log"),
    include_str!("../../tests/fixtures/versions/3.7-json.log"),
];
const MESSAGES: &str = include_str!("../etcd/catalogue/messages.tsv");

/// What people, scrubbers and damage put in place of a value. Not all of it is JSON.
const VALUES: &str = r#""REDACTED" "" null true 0 -0 01 -1 1. .5 1e3 1e999 -1E-999 18446744073709551616 NaN [] {} [1,] ["a",{"b":[]}] {"":""} {"a":1,"a":2} "\ud800" "\udc00\ud83d\ude00" "\u0000" "\u009b" "\/\b\f" "\x00" "\" "\\" "\"" '1' <hidden> "9999999h" "-1s" "1e9s" "0000-00-00T00:00:00Z" "9999-12-31T23:59:59Z""#;
const NAMES: &str = r#"level ts time msg logger caller error stacktrace took start request response steps detail remote user name local-member-id etcd-version token a\"b a=b é \u0074s"#;
const NOISE: [&str; 30] = [
    "",
    "\"",
    "\\",
    "\\\"",
    "\\\\",
    "\\u",
    "\\x",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    " ",
    "\t",
    "\n",
    "\r",
    "\0",
    "\x1b",
    "\x7f",
    "\u{9b}",
    "\u{202e}",
    "\u{200f}",
    "é",
    "😀",
    "0",
    "007",
    "-",
    " --token ",
    " ETCD_PASSWORD=",
];

struct Mutator {
    random: Rng,
    lines: Vec<&'static str>,
    messages: Vec<&'static str>,
}

impl Mutator {
    fn new(seed: u64) -> Self {
        let messages = MESSAGES.lines().filter_map(|row| row.split('\t').nth(1)).collect();
        Self {
            random: Rng::with_seed(seed),
            lines: LOGS.iter().flat_map(|log| log.lines()).collect(),
            messages,
        }
    }

    fn one_of(&mut self, words: &'static str) -> &'static str {
        self.random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn noise(&mut self) -> String {
        (0..self.random.usize(1..3)).map(|_| self.random.choice(NOISE).unwrap()).collect()
    }

    /// One of the catalogue's messages, with anything in its gaps.
    fn known_message(&mut self) -> String {
        let parts = self.messages[self.random.usize(..self.messages.len())].split(['{', '}']).enumerate();
        let mut gap = || match self.random.u8(..4) {
            0 => self.noise(),
            1 => format!("\"{}\"", self.noise()),
            2 => self.one_of(VALUES).to_owned(),
            _ => "12".to_owned(),
        };
        parts.map(|(index, part)| if index % 2 == 0 { part.to_owned() } else { gap() }).collect()
    }

    fn line(&mut self) -> Vec<u8> {
        let mut line = match self.random.u8(..5) {
            0 => format!("2026-01-05 10:00:00.000000 W | etcdserver: {}", self.known_message()),
            1 | 2 => format!(
                r#"{{"level":"info","ts":"2026-01-05T10:00:00.000Z","msg":{}}}"#,
                Value::from(self.known_message())
            ),
            _ => self.lines[self.random.usize(..self.lines.len())].to_owned(),
        };
        (0..self.random.u8(..3)).for_each(|_| self.change_member(&mut line));
        let mut line = line.into_bytes();
        if self.random.u8(..3) == 0 {
            let start = self.random.usize(..=line.len());
            let end = line.len().min(start + self.random.choice([0, 1, 3, 400]).unwrap());
            line.splice(start..end, self.noise().into_bytes());
        }
        line.push(b'\n');
        line
    }

    fn change_member(&mut self, line: &mut String) {
        static MEMBER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""[a-z -]+": ?("(?:[^"\\]|\\.)*"|[0-9a-z]+),?"#).unwrap());
        let members =
            MEMBER.captures_iter(line).map(|it| (it.get_match().range(), it.get(1).unwrap().range()));
        let Some((member, value)) = self.random.choice(members.collect::<Vec<_>>()) else { return };
        let (name, other) = (self.one_of(NAMES), self.one_of(VALUES));
        match self.random.u8(..4) {
            0 => line.replace_range(member, ""),
            1 => line.insert_str(member.start, &format!("\"{name}\":{other},")),
            _ => line.replace_range(value, other),
        }
    }
}

/// What `codec` writes for each record, without the line end.
fn written(batch: &Batch, format: Format, terminal: bool) -> Vec<String> {
    let (mut out, mut ends) = (Vec::new(), vec![0]);
    Codec { format, terminal, ..Codec::default() }.write_lines(batch, &mut out, |end| ends.push(end));
    let text = |ends: &[usize]| str::from_utf8(&out[ends[0]..ends[1]]).unwrap();
    ends.windows(2).map(|ends| text(ends).strip_suffix('\n').unwrap_or_default().to_owned()).collect()
}

fn is_printable(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}'))
}

/// The names in a line of logfmt, whose quoted values are read as Go's decoder reads them.
fn logfmt_names(mut line: &str) -> Option<BTreeSet<&str>> {
    let (mut names, is_bare) =
        (BTreeSet::new(), |word: &str| !word.is_empty() && !word.contains([' ', '"', '=']));
    while !line.is_empty() {
        let (name, rest) = line.split_once('=').filter(|(name, _)| is_bare(name))?;
        let length = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            strings.next()?.ok().map(|_| strings.byte_offset())?
        } else {
            rest.split(' ').next().filter(|word| is_bare(word))?.len()
        };
        line = if length == rest.len() { "" } else { rest[length..].strip_prefix(' ')? };
        names.insert(name);
    }
    Some(names)
}

/// `None` for valid JSON with a number that no float holds. Numbers are copied as they were written.
fn parsed(json: &str) -> serde_json::Result<Option<Value>> {
    serde_json::from_str::<serde::de::IgnoredAny>(json)?;
    match serde_json::from_str(json) {
        Err(error) if error.to_string().starts_with("number out of range") => Ok(None),
        other => other.map(Some),
    }
}

fn check(batch: &Batch) {
    let [json, logfmt, pretty, raw] = [Format::Json, Format::Logfmt, Format::Pretty, Format::Raw]
        .map(|format| written(batch, format, false));
    let [shown_json, shown_raw] = [Format::Json, Format::Raw].map(|format| written(batch, format, true));
    let (mut decoder, mut decoded) = (RecordDecoder::default(), Batch::default());
    for (index, record) in batch.iter().enumerate() {
        let (line, json, logfmt) = (record.raw(), &json[index], &logfmt[index]);
        let value = parsed(json).unwrap_or_else(|why| panic!("{why}: {json}\nfrom {line}"));
        assert!(!json.contains(['\n', '\r']), "{json}");
        assert_eq!(parsed(&shown_json[index]).unwrap(), value);
        assert!(logfmt_names(logfmt).is_some_and(|names| names.contains("record_id")), "{logfmt}");
        for shown in [&shown_json[index], logfmt, &pretty[index], &shown_raw[index].replace(['\n', '\t'], "")]
        {
            assert!(is_printable(shown), "{shown:?}");
        }
        assert_eq!(raw[index], line);
        decoder
            .read(json, &RecordContext::default(), &mut decoded)
            .unwrap_or_else(|why| panic!("{why}: {json}"));
    }
    let again = written(&decoded, Format::Json, false);
    assert_eq!(again.len(), json.len());
    again.iter().zip(&json).for_each(|(again, json)| assert_eq!(again, json));
}

#[test]
fn mutated_lines_are_valid_in_every_format_and_their_json_can_be_read_back() {
    for seed in 0..20 {
        let mut mutator = Mutator::new(seed);
        let mut batch =
            LogReader::new("etcd.log").read((0..250).flat_map(|_| mutator.line()).collect::<Vec<_>>());
        IncidentTracker::default().read(&mut batch);
        assert!(batch.len() > 100);
        check(&batch);
    }
}

#[test]
fn a_time_that_cannot_be_read_is_kept_beside_what_the_message_tells() {
    let line = r#"{"level":"info","ts":"REDACTED","msg":"Opening bbolt db (/x) successfully"}"#;
    let batch = LogReader::new("etcd.log").read(format!("{line}\n"));
    check(&batch);
    let record: Value = serde_json::from_str(&written(&batch, Format::Json, false)[0]).unwrap();
    assert_eq!([&record["etcd"]["ts"], &record["parse_problem"]], ["REDACTED", "invalid_time"]);
}
