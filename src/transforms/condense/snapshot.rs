//! Saves the records that `condense` holds back. No option is saved, so a `condense` with other options can load it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::repeats::{Run, Tally};
use super::requests::Request;
use super::{Moment, Stream};
use crate::codecs::json::JsonEncoder;
use crate::codecs::{RecordContext, RecordDecoder};
use crate::record::{Batch, Origin, RecordId, RequestLine, Timestamp};
use crate::state::formats::CONDENSE;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    origins: Vec<Arc<Origin>>,
    streams: Vec<SavedStream>,
}

#[derive(Serialize, Deserialize)]
struct SavedStream {
    name_hash: u64,
    requests: Vec<(RecordId, Timestamp, Vec<Line>)>,
    runs: Vec<SavedRun>,
}

/// Saved as a JSON array, as most runs have no repeats and field names would double their size.
#[derive(Serialize, Deserialize)]
struct SavedRun(u64, RecordId, Timestamp, Option<(Tally, Vec<Line>)>);

#[derive(Serialize, Deserialize)]
struct Line {
    origin: usize,
    kind: Option<RequestLine>,
    raw: String,
    json: String,
}

pub(super) fn save(streams: &BTreeMap<u64, Stream>) -> serde_json::Value {
    let (mut origins, mut numbers) = (Vec::new(), HashMap::new());
    let mut lines = |batch: &Batch| {
        let encoder = JsonEncoder::new(batch);
        let lines = batch.iter().map(|record| {
            let origin = *numbers.entry(Arc::as_ptr(record.origin)).or_insert_with(|| {
                origins.push(Arc::clone(record.origin));
                origins.len() - 1
            });
            let mut json = Vec::new();
            encoder.write(record, &mut json);
            let json = String::from_utf8_lossy(&json).into_owned();
            Line { origin, kind: record.fields.request.line, raw: record.raw().to_owned(), json }
        });
        lines.collect::<Vec<_>>()
    };
    let streams = streams.iter().map(|(&name_hash, Stream { requests, repeats })| {
        let requests = requests.iter().map(|it| (it.id, it.since.logged, lines(&it.lines))).collect();
        let runs = repeats.iter().map(|run| {
            let repeats = run.repeats.as_deref().map(|(tally, example)| (*tally, lines(example)));
            SavedRun(run.similarity, run.first_line, run.since.logged, repeats)
        });
        SavedStream { name_hash, requests, runs: runs.collect() }
    });
    let streams = streams.collect();
    CONDENSE.save(&Snapshot { origins, streams })
}

pub(super) fn load(snapshot: &serde_json::Value) -> anyhow::Result<BTreeMap<u64, Stream>> {
    let (Snapshot { origins, streams }, seen) = (CONDENSE.load(snapshot)?, Instant::now());
    let decode = |lines: Vec<Line>| {
        anyhow::ensure!(!lines.is_empty(), "a held record is missing");
        let (mut decoder, mut batch) = (RecordDecoder::default(), Batch::default());
        for Line { origin, kind, raw, json } in &lines {
            let origin = Some(origins.get(*origin).context("a held record has no origin")?);
            let unwritten = RecordContext { origin, raw, request_line: *kind, ..RecordContext::default() };
            decoder.read(json, &unwritten, &mut batch)?;
        }
        Ok(batch)
    };
    let mut loaded = BTreeMap::<u64, Stream>::new();
    for SavedStream { name_hash, requests, runs } in streams {
        let stream = loaded.entry(name_hash).or_default();
        for (id, logged, lines) in requests {
            stream.requests.hold(Request { id, since: Moment { logged, seen }, lines: decode(lines)? });
        }
        for SavedRun(similarity, first_line, logged, repeats) in runs {
            let repeats =
                repeats.map(|(tally, lines)| decode(lines).map(|it| Box::new((tally, it)))).transpose()?;
            stream.repeats.hold(Run { similarity, first_line, since: Moment { logged, seen }, repeats });
        }
    }
    Ok(loaded)
}
