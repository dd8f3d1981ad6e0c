//! Decodes the push requests of Loki and OTLP into entries.
//!
//! Two bytes on the wire can stand for a message that takes a hundred in memory. So a repeated field is never
//! decoded as a list: its items are decoded one at a time, and what is kept of them is claimed first.

mod entries;
mod loki;
mod otlp;
mod values;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use serde::de::IgnoredAny;

use super::protocol::{Encoding, Protocol};
use super::refusal::Refusal;
use super::request::MemoryClaim;
use crate::record::Body;
use entries::{Budget, EntryList};

/// Limit: Nesting of arrays and objects in a Loki or OTLP request to the `http` source. The answer is 400.
///
/// It leaves room for the deepest line that etcdship parses.
pub const MAX_DEPTH: usize = 100;
/// Limit: Labels or attributes of one stream, resource or entry in a protobuf request to the `http` source. The
/// answer is 400.
///
/// Loki allows 15 labels and 128 pairs of metadata, and OpenTelemetry's libraries 128 attributes.
pub const MAX_LABELS: usize = 1024;

/// `claim` covers `body`, and is grown to cover the result, up to `max_memory`.
pub fn decode(
    protocol: Protocol,
    body: Bytes,
    max_memory: u64,
    claim: &mut MemoryClaim,
) -> Result<Body, Refusal> {
    let read = match protocol {
        Protocol::Plain => return Ok(Body::Text(body)),
        // The decoder knows these shapes from exports.
        Protocol::Loki(Encoding::Json) | Protocol::Otlp(Encoding::Json) => {
            return check_json(&body).map(|()| Body::Text(body));
        }
        Protocol::Loki(Encoding::Protobuf) => loki::read,
        Protocol::Otlp(Encoding::Protobuf) => otlp::read,
    };
    let mut entries = EntryList::new(Budget::new(claim, max_memory));
    read(&body, &mut entries)?;
    entries.finish().map(Body::Entries)
}

/// Several values pass too, as agents post NDJSON under this content type.
fn check_json(body: &[u8]) -> Result<(), Refusal> {
    if is_too_deep(body) {
        return Err(Refusal::TooDeep);
    }
    let mut values = serde_json::Deserializer::from_slice(body).into_iter::<IgnoredAny>();
    match values.find_map(Result::err) {
        Some(error) => Err(Refusal::NotJson { line: error.line(), column: error.column() }),
        None => Ok(()),
    }
}

/// serde_json has no limit for what it skips, and refuses broken UTF-8 in what it does not.
fn is_too_deep(json: &[u8]) -> bool {
    let (mut bytes, mut depth, mut is_in_string) = (json.iter(), 0usize, false);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_DEPTH => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// The items of a repeated field, still encoded. It ends after an error.
fn repeated(message: &Bytes, tag: u32) -> impl Iterator<Item = Result<Bytes, Refusal>> + use<> {
    let mut rest = message.clone();
    std::iter::from_fn(move || next_item(&mut rest, tag).inspect_err(|_| rest.clear()).transpose())
}

fn next_item(rest: &mut Bytes, wanted: u32) -> Result<Option<Bytes>, Refusal> {
    while rest.has_remaining() {
        let (tag, wire_type) = decode_key(rest)?;
        if tag != wanted {
            skip_field(wire_type, tag, rest, DecodeContext::default())?;
            continue;
        }
        let length = prost::decode_length_delimiter(&mut *rest)?;
        if wire_type != WireType::LengthDelimited || length > rest.len() {
            return Err(Refusal::NotProtobuf);
        }
        return Ok(Some(rest.split_to(length)));
    }
    Ok(None)
}
