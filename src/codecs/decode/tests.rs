use super::*;
use crate::codecs::{Codec, Format};
use crate::record::Loss;
use crate::{IncidentTracker, LogReader};

fn lines(batch: &Batch, format: Format) -> String {
    let mut out = Vec::new();
    Codec { format, ..Codec::default() }.write_lines(batch, &mut out, |_| {});
    String::from_utf8(out).unwrap()
}

/// Every recording with its incident events, and a gap.
fn recordings() -> Vec<Batch> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths =
        ["examples/outage", "tests/fixtures/versions"].map(|dir| glob::glob(&format!("{root}/{dir}/*.log")));
    let mut batches: Vec<Batch> = (paths.into_iter().flat_map(Result::unwrap))
        .map(|path| {
            let mut batch = LogReader::new("a \"stream\"").read(std::fs::read(path.unwrap()).unwrap());
            IncidentTracker::default().read(&mut batch);
            batch
        })
        .collect();
    assert!(batches.len() >= 13);
    let loss = Loss { message: "lost\u{8}".into(), bytes: Some(1), records: Some(2), seed: 3 };
    batches.push(loss.into_batch(&Arc::default()));
    batches
}

fn from_json_alone(batch: &Batch) -> Batch {
    let (mut decoder, mut decoded) = (RecordDecoder::default(), Batch::default());
    lines(batch, Format::Json)
        .lines()
        .for_each(|json| assert_eq!(decoder.read(json, &Unwritten::default(), &mut decoded), Ok(json.len())));
    decoded
}

#[test]
fn json_alone_gives_the_same_typed_records() {
    for batch in recordings() {
        let again = from_json_alone(&batch);
        for format in [Format::Json, Format::Logfmt] {
            assert_eq!(lines(&again, format), lines(&batch, format));
        }
        for (again, original) in again.iter().zip(batch.iter()) {
            assert!(!again.is_edited(), "{}", original.raw());
            assert_eq!(
                (again.timestamp(), again.fields.record_id),
                (original.timestamp(), original.fields.record_id)
            );
            assert_eq!(again.origin.instance, original.origin.instance);
        }
    }
}

#[test]
fn with_what_is_unwritten_every_format_is_the_same() {
    for batch in recordings() {
        let (mut decoder, mut decoded) = (RecordDecoder::default(), Batch::default());
        for (json, record) in lines(&batch, Format::Json).lines().zip(batch.iter()) {
            let (origin, request_line) = (Some(record.origin), record.fields.request.line);
            decoder
                .read(
                    json,
                    &Unwritten { origin, raw: record.raw(), request_line, ..Unwritten::default() },
                    &mut decoded,
                )
                .unwrap();
        }
        let again = decoded;
        for format in [Format::Json, Format::Pretty, Format::Raw] {
            assert_eq!(lines(&again, format), lines(&batch, format));
        }
    }
}

#[test]
fn edited_records_keep_their_fields_and_their_order() {
    let mut batch = recordings().swap_remove(0);
    for index in 0..batch.len() {
        match index % 4 {
            0 => batch.remove(index, "level"),
            1 => {
                let tags = batch.record(index).get("tags").unwrap().into_owned();
                batch.remove(index, "tags");
                batch.set(index, "kinds", tags);
            }
            2 => batch.set(index, "duration_ms", Value::Number(-0.1)),
            _ => batch.set(index, "log_line", Value::Json(r#"{"big":18446744073709551616}"#.into())),
        }
    }
    let again = from_json_alone(&batch);
    assert_eq!(lines(&again, Format::Json), lines(&batch, Format::Json));
    assert_eq!(again.record(0).timestamp(), batch.record(0).timestamp());
}

#[test]
fn what_is_no_record_is_refused_and_leaves_nothing() {
    let (mut decoder, mut decoded) = (RecordDecoder::default(), Batch::default());
    for json in ["", "[]", "{", "{}", r#"{"timestamp":"soon","record_id":"1"}"#] {
        assert!(decoder.read(json, &Unwritten::default(), &mut decoded).is_err(), "{json}");
    }
    assert!(decoded.is_empty());
}
