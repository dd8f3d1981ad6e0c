//! Classifies an error by the texts of `errors.tsv` that it contains.

use std::sync::LazyLock;

use super::{read_tags, rows};
use crate::record::Tags;

/// No text in the table is shorter.
const START_BYTES: usize = 3;
const BUCKETS: usize = 2048;

struct Row {
    rank: usize,
    kind: &'static str,
    tags: Tags,
    text: &'static [u8],
}

/// The rows, in buckets by a hash of how their text starts, so that most positions in an error find an empty bucket. An
/// automaton takes several times as long to run, and far longer to build.
static ROWS: LazyLock<Vec<Vec<Row>>> = LazyLock::new(|| {
    let mut buckets: Vec<Vec<Row>> = (0..BUCKETS).map(|_| Vec::new()).collect();
    for (rank, [kind, tags, text]) in rows(include_str!("errors.tsv")).enumerate() {
        let text = text.as_bytes();
        let start = text.first_chunk().unwrap_or_else(|| panic!("too short a text: {kind}"));
        buckets[bucket_of(start)].push(Row { rank, kind, tags: read_tags(tags), text });
    }
    buckets
});

fn bucket_of(&[first, second, third]: &[u8; START_BYTES]) -> usize {
    (u32::from_le_bytes([first, second, third, 0]).wrapping_mul(0x9e37_79b1) >> (32 - BUCKETS.ilog2()))
        as usize
}

/// The type of an error, from the first row that its text holds, and the tags of all such rows.
pub fn classify_error(text: &str) -> (Option<&'static str>, Tags) {
    let (buckets, text) = (&ROWS[..BUCKETS], text.as_bytes());
    let (mut first, mut tags) = (None::<&Row>, Tags::default());
    for (at, start) in text.array_windows().enumerate() {
        for row in &buckets[bucket_of(start)] {
            let last = row.text.len() - 1;
            if text.get(at + last) == row.text.last() && text[at..].starts_with(row.text) {
                first = first.filter(|first| first.rank < row.rank).or(Some(row));
                tags |= row.tags;
            }
        }
    }
    (first.map(|row| row.kind), tags)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Tag;

    #[test]
    fn the_most_specific_error_names_the_type() {
        assert_eq!(
            classify_error("failed to read 1 on stream Message (unexpected EOF)").0,
            Some("unexpected_eof")
        );
        assert_eq!(classify_error("EOF"), (Some("eof"), Tags::default()));
        assert_eq!(
            classify_error("tls: x509: certificate has expired"),
            (Some("certificate"), Tag::TlsFailure.into())
        );
        assert_eq!(classify_error("something new"), (None, Tags::default()));
    }
}
