//! CSV, as Grafana, Kibana, Splunk, CloudWatch and Google Cloud export it. Each row is read as an envelope.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::Placed;
use crate::decode::envelope::is_line_column;
use crate::record::Entry;

const MAX_HEADER_BYTES: usize = 16 << 10;
/// Spreadsheets use the second where a comma marks decimals.
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// Grafana's first line for Excel.
const DELIMITER_HINT: &[u8] = b"sep=";

/// The delimiter of a text that starts with a header, which names a column for the line.
pub fn delimiter(head: &[u8]) -> Option<u8> {
    let head = &head[header_start(head)..];
    if !head.first().is_some_and(|first| first.is_ascii_alphabetic() || b"\"@_".contains(first)) {
        return None;
    }
    let header = head[..head.len().min(MAX_HEADER_BYTES)].split(|&byte| byte == b'\n').next()?;
    let header = str::from_utf8(header).ok().filter(|header| !header.contains(['{', ':']))?;
    DELIMITERS.into_iter().find(|&delimiter| {
        let mut names = header.split(char::from(delimiter)).map(|name| name.trim().trim_matches('"'));
        header.contains(char::from(delimiter)) && names.any(is_line_column)
    })
}

fn header_start(text: &[u8]) -> usize {
    let hint_end = text.starts_with(DELIMITER_HINT).then(|| memchr::memchr(b'\n', text)).flatten();
    hint_end.map_or(0, |end| end + 1)
}

/// The rows as entries, or `None` if there are more than `room`.
pub fn rows(text: &Bytes, delimiter: u8, room: usize) -> Option<Vec<Placed>> {
    let start = header_start(text);
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(&text[start..]);
    let names = csv::StringRecord::from_byte_record_lossy(reader.byte_headers().ok()?.clone());
    let (mut rows, mut row) = (Vec::new(), csv::ByteRecord::new());
    while reader.read_byte_record(&mut row).ok()? {
        let span = start + row.position()?.byte() as usize..start + reader.position().byte() as usize;
        let raw = text.slice_ref(text[span].trim_ascii());
        let offset = raw.as_ptr().addr().saturating_sub(text.as_ptr().addr());
        let mut object = Map::new();
        for (name, cell) in names.iter().zip(&row) {
            insert(&mut object, name.trim(), &String::from_utf8_lossy(cell));
        }
        // A row with more cells than the header is damaged, and is read as a line so that none of it is lost.
        let line =
            if row.len() > names.len() { raw.clone() } else { Value::Object(object).to_string().into() };
        rows.push(Placed {
            entry: Entry { line, ..Entry::default() },
            offset,
            raw: Some(raw),
            lines_before: 0,
        });
        if rows.len() > room {
            return None;
        }
    }
    Some(rows)
}

fn insert(object: &mut Map<String, Value>, name: &str, cell: &str) {
    // Kibana writes a dash for a field that a row lacks.
    if cell == "-" || cell.is_empty() && (!is_line_column(name) || name.ends_with("msg")) {
        return;
    }
    // Google Cloud gives each member of a parsed line a column, such as `jsonPayload.msg`.
    if let Some((holder, member)) = name.split_once('.').filter(|(holder, _)| is_line_column(holder))
        && let Value::Object(inner) = object.entry(holder).or_insert_with(|| Map::new().into())
    {
        let list = cell.starts_with('[').then(|| serde_json::from_str(cell).ok());
        inner.insert(member.to_owned(), list.flatten().unwrap_or_else(|| cell.into()));
        return;
    }
    let labels =
        (!is_line_column(name) && cell.starts_with(['{', '['])).then(|| serde_json::from_str(cell).ok());
    object.insert(name.to_owned(), labels.flatten().unwrap_or_else(|| cell.into()));
}
