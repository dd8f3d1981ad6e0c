//! What every fuzz target demands of the reader.

use etcdship::{Batch, LogReader, Value};
use serde_json::value::RawValue;

/// Reads `log` at once and line by line. Both must give the same well-formed records.
pub fn check(log: &[u8]) {
    assert_eq!(read([log]), read(log.split_inclusive(|&byte| byte == b'\n')));
}

fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(String, Value<'static>)> {
    let mut reader = LogReader::new("fuzz");
    let mut batches: Vec<Batch> = pieces.into_iter().map(|piece| reader.read(piece)).collect();
    batches.push(reader.finish());
    let mut fields = Vec::new();
    for (name, value) in batches.iter().flat_map(Batch::iter).flat_map(|record| record.all()) {
        if let Value::Json(json) = &value {
            assert!(serde_json::from_str::<&RawValue>(json).is_ok(), "{name} is not JSON: {json}");
        }
        // A line without a time gets the time of reading.
        if !matches!(name, "timestamp" | "started_at") {
            fields.push((name.to_owned(), value.into_owned()));
        }
    }
    fields
}
