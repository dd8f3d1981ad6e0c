//! Loki's `PushRequest`. Text is decoded as bytes, so that invalid UTF-8 is replaced and does not fail the request.

use bytes::Bytes;
use prost::Message;

use super::entries::{EntryList, LabelList, shortened};
use super::repeated;
use crate::record::Timestamp;
use crate::sources::http::refusal::Refusal;

const REQUEST_STREAMS: u32 = 1;
const STREAM_ENTRIES: u32 = 2;
const ENTRY_METADATA: u32 = 3;

#[derive(Message)]
struct Stream {
    /// Such as `{job="etcd", pod="etcd-0"}`.
    #[prost(bytes = "bytes", tag = "1")]
    labels: Bytes,
}

#[derive(Message)]
struct Entry {
    #[prost(message, optional, tag = "1")]
    time: Option<Time>,
    #[prost(bytes = "bytes", tag = "2")]
    line: Bytes,
}

#[derive(Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

pub fn read(request: &Bytes, entries: &mut EntryList<'_>) -> Result<(), Refusal> {
    for stream in repeated(request, REQUEST_STREAMS) {
        let stream = stream?;
        entries.start_stream(parse_labels(&Stream::decode(stream.clone())?.labels)?);
        for entry in repeated(&stream, STREAM_ENTRIES) {
            let (entry, mut metadata) = (entry?, LabelList::default());
            for pair in repeated(&entry, ENTRY_METADATA) {
                let Pair { name, value } = Pair::decode(pair?)?;
                metadata.push(&name, &value)?;
            }
            let Entry { time, line } = Entry::decode(entry)?;
            entries.push(metadata, time.and_then(Time::timestamp), line)?;
        }
    }
    Ok(())
}

impl Time {
    /// Go's zero time, which stands for none, lies before 1970.
    fn timestamp(self) -> Option<Timestamp> {
        let micros = self.seconds.saturating_mul(1_000_000).saturating_add(i64::from(self.nanos / 1000));
        (micros > 0).then(|| Timestamp::from_micros(micros))
    }
}

fn parse_labels(text: &[u8]) -> Result<LabelList, Refusal> {
    let inside = text.trim_ascii().strip_prefix(b"{").and_then(|text| text.strip_suffix(b"}"));
    let mut rest = inside.or(text.is_empty().then_some(text)).ok_or(Refusal::Labels)?.trim_ascii();
    let mut labels = LabelList::default();
    while !rest.is_empty() {
        let (name, value) = take_label(&mut rest).ok_or(Refusal::Labels)?;
        labels.push(&name, &value)?;
    }
    Ok(labels)
}

fn take_label(rest: &mut &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let name = match rest.first()? {
        b'"' => take_quoted(rest)?,
        _ => shortened(rest.split_off(..memchr::memchr(b'=', rest)?)?.trim_ascii()).to_vec(),
    };
    *rest = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
    let value = take_quoted(rest)?;
    if !rest.is_empty() {
        *rest = rest.trim_ascii_start().strip_prefix(b",")?.trim_ascii_start();
    }
    Some((name, value))
}

/// A string as Go's `strconv.Quote` writes it, which has more escapes than JSON.
fn take_quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    *rest = rest.strip_prefix(b"\"")?;
    let mut text = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(text),
            b'\\' => take_escape(rest, &mut text)?,
            byte => text.push(byte),
        }
        text.truncate(shortened(&text).len());
    }
}

fn take_escape(rest: &mut &[u8], text: &mut Vec<u8>) -> Option<()> {
    let letter = *rest.split_off_first()?;
    let mut hex = |digits| u32::from_str_radix(str::from_utf8(rest.split_off(..digits)?).ok()?, 16).ok();
    match letter {
        b'x' => text.push(hex(2)? as u8),
        b'u' | b'U' => {
            let character = char::from_u32(hex(if letter == b'u' { 4 } else { 8 })?)?;
            text.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        _ => text.push(b"\x07\x08\x0c\n\r\t\x0b\\\""[memchr::memchr(letter, b"abfnrtv\\\"")?]),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_read_with_every_escape_of_go() {
        let mut rest = &br#""a.b" = "\a\t\\\"\xc3\xa9\u00e9\U0001F600,}" , next="x""#[..];
        let (name, value) = take_label(&mut rest).unwrap();
        assert_eq!((&*name, &*value), (&b"a.b"[..], "\x07\t\\\"éé😀,}".as_bytes()));
        assert_eq!(rest, br#"next="x""#);
    }

    #[test]
    fn what_is_no_label_set_is_refused() {
        for text in ["a", "{a}", "{a=b}", r#"{a="b}"#, r#"{a="b" c="d"}"#, r#"{a="\q"}"#, r#"{a="\u12"}"#] {
            assert!(parse_labels(text.as_bytes()).is_err(), "{text}");
        }
        for text in ["", "{}", r#"{a="b",}"#] {
            assert!(parse_labels(text.as_bytes()).is_ok(), "{text}");
        }
    }
}
