//! Fluent Bit's chunks, as the JSON lines that its `http` output would make of them.

use std::io::Write;

use crate::msgpack::{Fault, Token, Tokens};

/// The most levels of nesting in a record that Fluent Bit gives the plugin. Anything deeper is replaced by a note.
///
/// etcd's own lines have three levels at most.
const MAX_DEPTH: usize = 32;
const TOO_DEEP: &[u8] = b"\"(nested too deeply)\"";
const IN_MEMORY: &str = "writing to memory cannot fail";

/// Seconds and nanoseconds.
type Time = (i64, u32);

/// One JSON line for each record, up to any damage, and a description of that damage.
pub fn to_json_lines(chunk: &[u8]) -> (Vec<u8>, Option<String>) {
    let (mut tokens, mut lines) = (Tokens { rest: chunk }, Vec::with_capacity(chunk.len() / 4 * 5));
    while !tokens.rest.is_empty() {
        let (offset, whole) = (chunk.len() - tokens.rest.len(), lines.len());
        if let Err(fault) = write_entry(&mut tokens, &mut lines) {
            lines.truncate(whole);
            return (lines, Some(format!("of the entry at byte {offset} of {}, {fault}", chunk.len())));
        }
    }
    (lines, None)
}

/// An entry is `[time, record]`, or `[[time, metadata], record]`.
fn write_entry(tokens: &mut Tokens<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
    let Token::Array(2) = tokens.read()? else { return Err("it is no pair of a time and a record") };
    let (seconds, nanoseconds) = match tokens.read()? {
        Token::Array(2) => {
            let (time, metadata) = (time_of(tokens.read()?)?, tokens.read()?);
            tokens.skip_inside(metadata)?;
            time
        }
        time => time_of(time)?,
    };
    let record = tokens.read()?;
    // These two values are not times. They mark where a group of records starts and ends.
    if matches!(seconds, -1 | -2) {
        return tokens.skip_inside(record);
    }
    let Token::Map(pairs) = record else { return Err("the record is no map") };
    write!(out, "{{\"date\":{seconds}.{nanoseconds:09}").expect(IN_MEMORY);
    for _ in 0..pairs {
        out.push(b',');
        write_member(tokens, 1, out)?;
    }
    out.extend(b"}\n");
    Ok(())
}

fn time_of(token: Token<'_>) -> Result<Time, Fault> {
    match token {
        Token::Integer(seconds) if let Ok(seconds) = seconds.try_into() => Ok((seconds, 0)),
        Token::Float(seconds) => Ok((seconds as i64, (seconds.fract() * 1e9) as u32)),
        Token::Extension(0, bytes) if let (&[seconds, nanoseconds], []) = bytes.as_chunks() => {
            // Unsigned, so as to last beyond 2038, except for the two group markers.
            let seconds = match i32::from_be_bytes(seconds) {
                mark @ (-1 | -2) => mark.into(),
                _ => u32::from_be_bytes(seconds).into(),
            };
            Ok((seconds, u32::from_be_bytes(nanoseconds).min(999_999_999)))
        }
        _ => Err("the time is not one"),
    }
}

fn write_member(tokens: &mut Tokens<'_>, depth: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
    match tokens.read()? {
        Token::Text(name) => write_text(name, out),
        // JSON keys must be strings, so this key's JSON becomes one. It stays flat, or escapes would pile up.
        other => {
            let mut name = Vec::new();
            write_value(other, tokens, MAX_DEPTH, &mut name)?;
            write_text(&name, out);
        }
    }
    out.push(b':');
    write_value(tokens.read()?, tokens, depth, out)
}

fn write_value(
    token: Token<'_>,
    tokens: &mut Tokens<'_>,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    match token {
        Token::Nil => out.extend(b"null"),
        Token::Boolean(truth) => write!(out, "{truth}").expect(IN_MEMORY),
        Token::Integer(number) => write!(out, "{number}").expect(IN_MEMORY),
        Token::Float(number) => serde_json::to_writer(out, &number).expect(IN_MEMORY),
        Token::Text(text) | Token::Extension(_, text) => write_text(text, out),
        Token::Array(_) | Token::Map(_) if depth >= MAX_DEPTH => {
            tokens.skip_inside(token)?;
            out.extend(TOO_DEEP);
        }
        Token::Array(values) => {
            write_list(b"[]", values, out, |out| write_value(tokens.read()?, tokens, depth + 1, out))?;
        }
        Token::Map(pairs) => write_list(b"{}", pairs, out, |out| write_member(tokens, depth + 1, out))?,
    }
    Ok(())
}

fn write_list(
    &[opening, closing]: &[u8; 2],
    length: u64,
    out: &mut Vec<u8>,
    mut write_one: impl FnMut(&mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    out.push(opening);
    for index in 0..length {
        out.extend((index > 0).then_some(b','));
        write_one(out)?;
    }
    out.push(closing);
    Ok(())
}

fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    // The strict check is many times faster than the lossy one.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    serde_json::to_writer(out, &text).expect(IN_MEMORY);
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &[u8] = b"\xd7\x00\x00\x00\x00\x09\x00\x00\x00\x05";
    const RECORD: &[u8] = b"\x81\xa3log\xa1x";
    /// Numbers of each kind, the constants, binary data that is no UTF-8, and a name that is no string.
    const OF_EVERY_KIND: &[u8] = b"\x92\x07\x83\
        \xa1n\x96\xff\xd1\xff\x00\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xca\x3f\xc0\x00\x00\xc0\xc3\
        \xa3log\xc4\x04a\n\"\xff\
        \x01\x81\xd9\x01k\xcb\x7f\xf8\x00\x00\x00\x00\x00\x00";

    fn lines(parts: &[&[u8]]) -> String {
        let (lines, damage) = to_json_lines(&parts.concat());
        assert_eq!(damage, None);
        String::from_utf8(lines).unwrap()
    }

    #[test]
    fn both_layouts_and_every_kind_of_time_are_read() {
        let line = |date: &str| format!("{{\"date\":{date},\"log\":\"x\"}}\n");
        assert_eq!(lines(&[b"\x92", TIME, RECORD]), line("9.000000005"));
        assert_eq!(lines(&[b"\x92\x92", TIME, b"\x81\xa1m\x91\x80", RECORD]), line("9.000000005"));
        assert_eq!(lines(&[b"\x92\x09", RECORD]), line("9.000000000"));
        assert_eq!(lines(&[b"\x92\xca\x3f\xc0\x00\x00", RECORD]), line("1.500000000"));
        assert_eq!(lines(&[b"\x92\xc7\x08\x00\x80\0\0\0\0\0\0\0", RECORD]), line("2147483648.000000000"));
    }

    #[test]
    fn the_marks_of_a_group_are_no_records() {
        let mark = |last| [b"\x92\x92\xd7\x00\xff\xff\xff", &[last][..], b"\0\0\0\0\x80", RECORD].concat();
        assert_eq!(lines(&[&mark(0xff), b"\x92", TIME, RECORD, &mark(0xfe)]).lines().count(), 1);
    }

    #[test]
    fn every_kind_of_value_becomes_json() {
        let expected = r#"{"date":7.000000000,"n":[-1,-256,18446744073709551615,1.5,null,true],"log":"a\n\"�","1":{"k":null}}"#;
        assert_eq!(lines(&[OF_EVERY_KIND]).trim_end(), expected);
    }

    #[test]
    fn endless_nesting_costs_neither_the_stack_nor_the_line() {
        let line = lines(&[b"\x92\x07\x82\xa1a", &[0x91; 1_000_000], b"\xc0\xa3log\xa1x"]);
        assert!(line.contains("[\"(nested too deeply)\"]") && line.ends_with(",\"log\":\"x\"}\n"), "{line}");
    }

    #[test]
    fn damage_spares_what_came_before_it_and_never_gives_bad_json() {
        let whole = [b"\x92", TIME, RECORD, OF_EVERY_KIND].concat();
        let second = whole.len() - OF_EVERY_KIND.len();
        for at in second + 1..whole.len() {
            let (cut, damage) = to_json_lines(&whole[..at]);
            assert_eq!(cut, lines(&[&whole[..second]]).as_bytes());
            assert_eq!(damage.unwrap(), format!("of the entry at byte {second} of {at}, it is cut short"));
            for byte in 0..=u8::MAX {
                let (changed, _) = to_json_lines(&[&whole[..at], &[byte], &whole[at + 1..]].concat());
                assert!(changed.starts_with(&cut));
                for line in str::from_utf8(&changed).unwrap().lines() {
                    serde_json::from_str::<serde_json::Value>(line).unwrap();
                }
            }
        }
    }
}
