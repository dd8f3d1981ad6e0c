//! Pages through a range of time. Loki has no cursor, and may end a page anywhere among entries of one time. So a
//! page's last time is left to the next page, and no time is ever divided between two. A time here is a
//! microsecond, as in a record.

use std::collections::BTreeSet;
use std::ops::Range;

use super::api::{Api, QueryError, Row};
use crate::pipeline::Reading;
use crate::record::Timestamp;

/// Limit: Entries in a page that the `loki` source asks for. The rest come in further pages.
///
/// Loki's components pass each other at most 4 MiB by default, which 5,000 of etcdship's records would exceed.
const PAGE_ENTRIES: usize = 1000;
/// What is asked for when a page has only one time. It is Loki's default limit.
const MAX_PAGE_ENTRIES: usize = 5000;
const MICROSECOND: i64 = 1000;
const HOUR: i64 = 3_600_000_000_000;
/// Under Loki's default `max_query_length`.
const MAX_SPAN: i64 = 720 * HOUR;
const MIN_SPAN: i64 = 1_000_000_000;
/// Limit: Size of the entries with the same microsecond that the `loki` source reads. Reading ends with an error, and
/// the exit status is 1.
const MAX_INSTANT_BYTES: usize = 64 << 20;
/// Line filters that may be added to a query to divide the entries of one microsecond.
const MAX_FILTERS: usize = 32;

pub struct Pager {
    api: Api,
    query: String,
    /// What is still to be read, in nanoseconds.
    left: Range<i64>,
    /// The length of the next query's range. It grows only over quiet periods, since Loki processes all of a range
    /// even if its start fills the page.
    span: i64,
    /// These two are lowered when Loki says that a query is over its limits.
    max_span: i64,
    max_entries: usize,
}

/// Lines that have this text, or lines that do not.
#[derive(Clone)]
struct LineFilter {
    text: String,
    is_wanted: bool,
}

impl Pager {
    /// `until` is included.
    pub fn new(api: Api, query: String, since: Timestamp, until: Timestamp) -> Self {
        // Loki takes no entry from more than some minutes ahead, so years of empty queries can be spared.
        let latest = Timestamp::now().micros() * 1000 + 24 * HOUR;
        let [start, end] =
            [since.micros(), until.micros() + 1].map(|micros| micros.saturating_mul(1000).min(latest));
        Self { api, query, left: start..end, span: HOUR, max_span: MAX_SPAN, max_entries: MAX_PAGE_ENTRIES }
    }

    /// All before this time has been read.
    pub fn reached(&self) -> Timestamp {
        Timestamp::from_micros(self.left.start / 1000)
    }

    /// At least one row, or `None` at the end.
    pub async fn next_page(&mut self, reading: &Reading) -> Result<Option<Vec<Row>>, QueryError> {
        while !self.left.is_empty() {
            let end = self.left.end.min(self.left.start + self.span);
            let (mut rows, is_full) = match self.fetch(&[], self.left.start..end, PAGE_ENTRIES, reading).await
            {
                Err(QueryError::RangeTooLong(_)) if self.span > MIN_SPAN => {
                    self.max_span = self.span / 2 / MICROSECOND * MICROSECOND;
                    self.span = self.max_span;
                    continue;
                }
                page => page?,
            };
            self.span = if is_full { HOUR } else { self.span * 2 }.min(self.max_span);
            let Some(last) = rows.last().map(|row| row.nanos / MICROSECOND * MICROSECOND) else {
                self.left.start = end;
                continue;
            };
            // A short page is not taken for the end of its range, as a gateway may lower the limit unasked.
            if rows[0].nanos < last {
                rows.truncate(rows.partition_point(|row| row.nanos < last));
                self.left.start = last;
                return Ok(Some(rows));
            }
            if is_full {
                self.left.start = last;
                rows = self.all_of_instant(last, reading).await?;
            }
            self.left.start = last + MICROSECOND;
            return Ok(Some(rows));
        }
        Ok(None)
    }

    /// The rows, and whether there are as many as were asked for.
    async fn fetch(
        &mut self,
        filters: &[LineFilter],
        nanos: Range<i64>,
        wanted: usize,
        reading: &Reading,
    ) -> Result<(Vec<Row>, bool), QueryError> {
        // On a line of its own, a filter cannot become part of a comment that ends the query.
        let query = filters.iter().fold(self.query.clone(), |query, LineFilter { text, is_wanted }| {
            format!("{query}\n{} \"{text}\"", if *is_wanted { "|=" } else { "!=" })
        });
        loop {
            let limit = wanted.min(self.max_entries);
            match self.api.query(&query, nanos.clone(), limit, reading).await {
                Err(QueryError::TooManyEntries(stated, _)) if limit > 1 => {
                    self.max_entries =
                        stated.filter(|stated| (1..limit).contains(stated)).unwrap_or(limit / 2);
                }
                rows => {
                    let rows = rows?;
                    let is_full = rows.len() >= limit;
                    return Ok((rows, is_full));
                }
            }
        }
    }

    /// Reads all entries of one microsecond. While they fill a page, it splits them by whether they contain some
    /// text.
    async fn all_of_instant(&mut self, nanos: i64, reading: &Reading) -> Result<Vec<Row>, QueryError> {
        let (mut all, mut bytes, mut parts) = (Vec::new(), 0, vec![Vec::<LineFilter>::new()]);
        while let Some(filters) = parts.pop() {
            let (rows, is_full) =
                self.fetch(&filters, nanos..nanos + MICROSECOND, MAX_PAGE_ENTRIES, reading).await?;
            let obeys = |row: &Row| filters.iter().all(|it| row.line.contains(&it.text) == it.is_wanted);
            if !rows.iter().all(obeys) || bytes > MAX_INSTANT_BYTES || filters.len() > MAX_FILTERS {
                return Err(QueryError::Crowded(self.max_entries.max(all.len())));
            }
            if is_full {
                let text = dividing_text(&rows).ok_or(QueryError::Crowded(self.max_entries - 1))?;
                let with =
                    |is_wanted| [&filters[..], &[LineFilter { text: text.into(), is_wanted }]].concat();
                parts.extend([with(false), with(true)]);
            } else {
                bytes += rows.iter().map(Row::bytes).sum::<usize>();
                all.extend(rows);
            }
        }
        all.sort_by_key(|row| row.nanos);
        Ok(all)
    }
}

/// Text that needs no escape, and that is in some of the lines, as near to half of them as can be found.
fn dividing_text(rows: &[Row]) -> Option<&str> {
    const SAMPLE: usize = 32;
    const LENGTHS: [usize; 4] = [1, 2, 4, 16];
    const MAX_SEARCHED_BYTES: usize = 2048;
    let lines = BTreeSet::from_iter(rows.iter().map(|row| row.line.as_str()));
    let sample = Vec::from_iter(lines.iter().copied().step_by(lines.len().div_ceil(SAMPLE).max(1)));
    let pieces = sample.first().into_iter().chain(sample.last()).flat_map(|line| {
        let starts = 0..line.len().min(MAX_SEARCHED_BYTES);
        starts.flat_map(move |start| {
            LENGTHS.into_iter().filter_map(move |length| line.get(start..start + length))
        })
    });
    let is_plain =
        |piece: &&str| piece.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte));
    let counted = BTreeSet::from_iter(pieces.filter(is_plain))
        .into_iter()
        .map(|piece| (piece, sample.iter().filter(|line| line.contains(piece)).count()));
    let dividing = counted.filter(|(_, count)| *count < sample.len());
    dividing.min_by_key(|(_, count)| (2 * count).abs_diff(sample.len())).map(|(piece, _)| piece)
}
