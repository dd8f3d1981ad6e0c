use serde_json::json;

use super::*;
use crate::codecs::{Codec, Format};
use crate::{IncidentTracker, LogReader, Value};

fn condense(options: &serde_json::Value) -> Box<dyn Transform> {
    Box::new(CondenseOptions::deserialize(options).unwrap()).build().unwrap()
}

/// An outage in which some lines were edited upstream.
fn outage() -> Batch {
    let mut batch = LogReader::new("etcd-2").read(include_str!("../../../examples/outage/etcd-2.log"));
    IncidentTracker::default().read(&mut batch);
    for index in (0..batch.len()).step_by(7) {
        batch.set(index, "team", Value::Text("storage".into()));
        batch.remove(index, "member_name");
    }
    batch
}

/// The output in three formats, when `between` is called after every `size` records.
fn output(
    options: &serde_json::Value,
    size: usize,
    between: impl Fn(&mut Box<dyn Transform>),
) -> [String; 3] {
    let (input, mut transform, mut all) = (outage(), condense(options), Batch::default());
    for start in (0..input.len()).step_by(size) {
        let mut batch = Batch::default();
        batch.copy_from(&input, start..input.len().min(start + size));
        transform.apply(&mut batch);
        all.copy_from(&batch, 0..batch.len());
        between(&mut transform);
    }
    let rest = transform.flush(Flush::End);
    all.copy_from(&rest, 0..rest.len());
    [Format::Json, Format::Pretty, Format::Raw].map(|format| {
        let mut out = Vec::new();
        Codec { format, ..Codec::default() }.write_lines(&all, &mut out, |_| {});
        String::from_utf8(out).unwrap()
    })
}

fn restart(transform: &mut Box<dyn Transform>, options: &serde_json::Value) {
    let saved = transform.state().unwrap().save(Keys::All).unwrap().to_string();
    *transform = condense(options);
    transform.state().unwrap().load(&serde_json::from_str(&saved).unwrap()).unwrap();
}

#[test]
fn neither_batch_sizes_nor_restarts_change_a_byte() {
    for options in [json!({}), json!({ "max_size": "8KiB", "window": "2s" })] {
        let whole = output(&options, 10_000, |_| {});
        assert!(whole[0].contains(r#""record_type":"summary""#) && whole[0].contains(r#""line_count":3"#));
        for size in [1, 2, 17] {
            assert_eq!(output(&options, size, |_| {}), whole);
            assert_eq!(output(&options, size, |transform| restart(transform, &options)), whole);
        }
    }
}

#[test]
fn a_condense_with_other_options_sends_on_what_it_inherits() {
    let [json, ..] =
        output(&json!({}), 150, |it| restart(it, &json!({ "requests": false, "repeats": false })));
    let records = json.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let lines =
        records.filter(|it| it["record_type"] != "incident").map(|it| it["line_count"].as_u64().unwrap_or(1));
    let read = outage().iter().filter(|it| it.fields.record_type == RecordType::Log).count();
    assert_eq!(lines.sum::<u64>(), read as u64);
}

#[test]
fn thousands_of_streams_stay_within_the_size() {
    let options = CondenseOptions { max_size: ByteSize(64 << 10), ..CondenseOptions::default() };
    let (mut transform, mut lines) = (Condense { options, streams: BTreeMap::new(), held_bytes: 0 }, 0);
    let count = |batch: &Batch| -> u64 {
        batch.iter().map(|it| it.fields.condensed.as_ref().map_or(1, |it| it.line_count)).sum()
    };
    for stream in 0..3000 {
        let log =
            "2021-05-14 16:47:40.070062 W | wal: sync duration of 2s, expected less than 1s\n".repeat(4);
        let mut batch = LogReader::new(&stream.to_string()).read(log);
        transform.apply(&mut batch);
        lines += count(&batch);
        assert!(transform.held_bytes <= 64 << 10 && transform.streams.len() <= 512);
    }
    assert_eq!(lines + count(&transform.flush(Flush::End)), 12_000);
    assert_eq!((transform.held_bytes, transform.streams.len()), (0, 0));
}
