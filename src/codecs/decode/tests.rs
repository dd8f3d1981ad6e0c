use std::io::Read;

use fastrand::Rng;

use super::*;
use crate::codecs::{Codec, Format};
use crate::decode::own_record;
use crate::record::{Clock, Field, Loss, Record, RecordType, Timestamp, Value};
use crate::{IncidentTracker, LogReader};

fn lines(batch: &Batch, format: Format) -> String {
    let mut out = Vec::new();
    Codec { format, ..Codec::default() }.write_lines(batch, &mut out, |_| {});
    String::from_utf8(out).unwrap()
}

fn logs(pattern: &str) -> impl Iterator<Item = Batch> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    glob::glob(&format!("{root}/{pattern}")).unwrap().map(|path| {
        let (stored, mut unpacked) = (std::fs::read(path.unwrap()).unwrap(), Vec::new());
        let is_gzip = flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut unpacked).is_ok();
        LogReader::new("a \"stream\"").read(if is_gzip { unpacked } else { stored })
    })
}

/// Recordings with their incident events, a gap and a heartbeat.
fn recordings() -> Vec<Batch> {
    let mut batches: Vec<_> =
        logs("examples/outage/*.log").chain(logs("tests/fixtures/versions/*.log")).collect();
    assert!(batches.len() >= 13);
    batches.iter_mut().for_each(|batch| IncidentTracker::default().read(batch));
    let loss = Loss { message: "lost\u{8}".into(), bytes: Some(1), records: Some(2), time: None, seed: 3 };
    batches
        .extend([loss.into_batch(&Arc::default()), Batch::heartbeat(&Arc::default(), Timestamp::default())]);
    batches
}

fn decode(json: &str) -> Batch {
    let (mut decoder, mut batch) = (RecordDecoder::default(), Batch::default());
    for line in json.lines() {
        assert_eq!(own_record::read(line, &mut decoder, &mut batch), Some(line.len()), "{line}");
    }
    batch
}

/// As a disk buffer does it.
fn decode_with_unwritten(batch: &Batch) -> Batch {
    let (mut decoder, mut decoded) = (RecordDecoder::default(), Batch::default());
    for (json, record) in lines(batch, Format::Json).lines().zip(batch.iter()) {
        let (origin, request_line) = (Some(record.origin), record.fields.request.line);
        let unwritten = RecordContext { origin, raw: record.raw(), request_line, ..RecordContext::default() };
        assert_eq!(decoder.read(json, &unwritten, &mut decoded), Ok(json.len()), "{json}");
    }
    decoded
}

#[track_caller]
fn assert_same_lines(got: &str, wanted: &str) {
    got.lines().zip(wanted.lines()).for_each(|(got, wanted)| assert_eq!(got, wanted));
    assert_eq!(got.len(), wanted.len());
}

/// What the tracker and the report read, but no output shows.
fn hidden(record: Record<'_>) -> impl PartialEq + std::fmt::Debug {
    let (fields, request) = (record.fields, &record.fields.request);
    let of_request =
        (request.line, request.is_write, request.proposal, request.unanswered, request.raft_wait_micros);
    (of_request, fields.event_name, fields.writer_id, fields.tells_identity, fields.is_on_peer_port)
}

#[test]
fn what_the_encoder_writes_takes_the_fast_path_and_is_the_same_in_every_format() {
    for batch in recordings() {
        let json = lines(&batch, Format::Json);
        let (mut origins, mut decoded) = (Origins::default(), Batch::default());
        for (line, original) in json.lines().zip(batch.iter()) {
            assert!(own_record::is_record(line), "{line}");
            assert!(
                in_order::read(line, &RecordContext::default(), &mut origins, &mut decoded).is_some(),
                "{line}"
            );
            assert_eq!(decoded.record(decoded.len() - 1).origin.instance, original.origin.instance);
        }
        assert_same_lines(&lines(&decoded, Format::Json), &json);
        assert_same_lines(&lines(&decoded, Format::Logfmt), &lines(&batch, Format::Logfmt));
        let decoded = decode_with_unwritten(&batch);
        assert!(decoded.iter().all(|record| !record.is_edited()));
        for format in [Format::Json, Format::Pretty, Format::Raw] {
            assert_same_lines(&lines(&decoded, format), &lines(&batch, format));
        }
    }
}

#[test]
fn every_recorded_line_regains_the_fields_that_json_leaves_out() {
    let mut count = 0;
    for batch in logs("tests/fixtures/lab/*/*.log.gz").chain(logs("tests/fixtures/versions/*.log")) {
        let decoded = decode(&lines(&batch, Format::Json));
        for (decoded, original) in decoded.iter().zip(batch.iter()) {
            assert_eq!(hidden(decoded), hidden(original), "{}", original.raw());
            // Of a time that was not the line's own, JSON does not say where it came from.
            let own = |record: Record<'_>| record.fields.clock == Clock::Own;
            assert_eq!(own(decoded), own(original), "{}", original.raw());
            count += 1;
        }
    }
    assert!(count > 9000, "{count}");
}

/// Values that a transform can give a field: some fit its type, some nearly do, and some do not.
fn odd_value(random: &mut Rng) -> Value<'static> {
    const VALUES: &str = r#""" "warn" "log" "range" "request.stats" "new.event" "a1" "0a1" "A1" "+1" "0" "é\"\\\u0008"
        "2026-01-05T10:00:00.000000Z" "2026-01-05T10:00:00Z" "2026-01-05T10:00:60.000000Z" "1969-01-05T10:00:00.000000Z"
        "0123456789abcdef0123456789abcdef" "0123456789ABCDEF0123456789abcdef" 0 1 18446744073709551615 0.0 1.0 1.5 -0.1
        5e-6 0.1234567 1e+21 9007199254740.992 true false null [] ["crash"] ["crash","election"] ["crash","crash"] ["new"]
        ["\b"] [1] {} {"a":"b"} {"b":"1","a":"2"} {"a":"\b"} {"big":18446744073709551616}"#;
    Value::parse(random.choice(VALUES.split_whitespace().collect::<Vec<_>>()).unwrap())
}

#[test]
fn edited_records_are_written_again_byte_for_byte() {
    let mut random = Rng::with_seed(1);
    let mut names: Vec<_> = Field::ALL.iter().map(|field| field.name).collect();
    names.extend(["env", "a \"b\"", "é", ""]);
    for mut batch in recordings() {
        for index in (0..batch.len()).flat_map(|index| [index; 2]) {
            let name = *random.choice(&names).unwrap();
            match random.u8(..4) {
                0 => {}
                1 => batch.remove(index, name),
                _ => batch.set(index, name, odd_value(&mut random)),
            }
        }
        assert_same_lines(&lines(&decode_with_unwritten(&batch), Format::Json), &lines(&batch, Format::Json));
        let is_kept = |record: Record<'_>| {
            record.changes().all(|(name, _)| !["timestamp", "record_id"].contains(&name))
        };
        batch.retain(is_kept);
        let json = lines(&batch, Format::Json);
        assert_same_lines(&lines(&decode(&json), Format::Json), &json);
    }
}

const RECORD: &str = r#"{"timestamp":"2026-01-05T10:00:00.100000Z","level":"warn","message":"apply request took too long","event_name":"request.slow_apply","tags":["slow_request"],"duration_ms":200.0,"request_op":"put","peer_id":"b2","peer_name":"cp-2","caller":"etcdserver/util.go:170","etcd":{"prefix":"","request":"header:<ID:7 > put:<key:\"é\" >","took":"200ms"},"record_type":"log","record_id":"0123456789abcdef0123456789abcdef","labels":{"env":"prod"},"member_id":"a1","log_stream":"etcd.log","log_line":3}"#;

#[test]
fn a_newer_versions_fields_and_words_keep_their_places_and_the_tracker_still_knows_the_line() {
    let original = decode(RECORD);
    assert_eq!(original.record(0).fields.request.proposal.map(u64::from), Some(7));
    for (known, newer) in [
        (r#"{"timestamp""#, r#"{"first":1,"timestamp""#),
        (r#","peer_id""#, r#","reason":"port_in_use","offender":{"user":"x"},"peer_id""#),
        (r#","member_id""#, r#","zone":"b","member_id""#),
        (r#""slow_request"]"#, r#""slow_request","newer"]"#),
        ("request.slow_apply", "request.newer_name"),
        (r#""put","peer"#, r#""newer_op","peer"#),
        ("200.0,", "0.000005,\"new\":1e3,"),
    ] {
        let json = RECORD.replace(known, newer);
        let decoded = decode(&json);
        assert_eq!(lines(&decoded, Format::Json).trim_end(), json);
        assert_eq!(hidden(decoded.record(0)), hidden(original.record(0)), "{json}");
    }
}

#[test]
fn a_record_of_a_newer_type_is_not_taken_for_a_line() {
    let json = RECORD.replace(r#""log","#, r#""sample","#);
    let decoded = decode(&json);
    assert_eq!(lines(&decoded, Format::Json).trim_end(), json);
    assert_ne!(decoded.record(0).fields.record_type, RecordType::Log);
    assert_eq!(decoded.record(0).fields.request.line, None);
}

#[test]
fn a_record_that_a_store_has_respelt_is_the_original_again() {
    let sorted: std::collections::BTreeMap<String, serde_json::Value> = serde_json::from_str(RECORD).unwrap();
    let escaped = RECORD.replace('<', "\\u003c").replace('é', "\\u00e9").replace('/', "\\/");
    for json in [serde_json::to_string_pretty(&sorted).unwrap(), escaped] {
        let (mut batch, followed) = (Batch::default(), format!("{json},{RECORD}"));
        assert_eq!(
            RecordDecoder::default().read(&followed, &RecordContext::default(), &mut batch),
            Ok(json.len())
        );
        assert_eq!(lines(&batch, Format::Json).trim_end(), RECORD);
        assert!(!batch.record(0).is_edited());
    }
}

#[test]
fn the_raw_form_is_the_line_that_etcd_would_have_written_whatever_is_edited_later() {
    let mut batch = decode(RECORD);
    batch.remove(0, "etcd");
    let line = r#"{"level":"warn","ts":"2026-01-05T10:00:00.100000Z","caller":"etcdserver/util.go:170","msg":"apply request took too long","prefix":"","request":"header:<ID:7 > put:<key:\"é\" >","took":"200ms"}"#;
    assert_eq!(lines(&batch, Format::Raw).trim_end(), line);
}

#[test]
fn what_is_no_record_is_refused_and_leaves_the_batch_as_it_was() {
    let (mut decoder, mut batch) = (RecordDecoder::default(), decode(RECORD));
    let mut error = |json: &str| decoder.read(json, &RecordContext::default(), &mut batch).unwrap_err();
    for (end, _) in RECORD.char_indices() {
        assert_eq!(error(&RECORD[..end]), DecodeError::NotAnObject);
    }
    for json in ["{}", &RECORD.replace("2026-01", "soon-01"), &RECORD.replace("record_id", "id")] {
        assert_eq!(error(json), DecodeError::Unidentified, "{json}");
    }
    let many: String = (0..MAX_FIELDS).map(|number| format!(",\"f{number}\":1")).collect();
    assert_eq!(error(&RECORD.replace(":3}", &format!(":3{many}}}"))), DecodeError::TooManyFields);
    assert_eq!((batch.len(), batch.text_bytes()), (1, decode(RECORD).text_bytes()));
}

#[test]
fn damaged_records_are_refused_or_keep_their_meaning() {
    let (mut random, mut taken) = (Rng::with_seed(1), 0);
    let parsed = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
    for _ in 0..4000 {
        let mut json: Vec<char> = RECORD.chars().collect();
        let at = random.usize(..json.len());
        json.splice(
            at..at + random.usize(..2),
            random.choice("0019.e-\"\\,:{}[] aé".chars().collect::<Vec<_>>()),
        );
        let (json, mut batch) = (String::from_iter(json), Batch::default());
        if let Some(length) = own_record::read(&json, &mut RecordDecoder::default(), &mut batch) {
            let is_finite = serde_json::from_str::<serde_json::Value>(&json[..length]).is_ok();
            assert!(is_finite || json.contains("0e"), "{json}");
            assert!(!is_finite || parsed(&lines(&batch, Format::Json)) == parsed(&json[..length]), "{json}");
            taken += 1;
        }
    }
    assert!(taken > 1000, "{taken}");
}

#[test]
fn a_record_takes_no_allocation_and_a_streams_records_share_an_origin() {
    let mut original = logs("tests/fixtures/lab/mild_disk/m3.log.gz").next().unwrap();
    IncidentTracker::default().read(&mut original);
    let (json, mut decoder) = (lines(&original, Format::Json), RecordDecoder::default());
    let mut read_all = || {
        let mut batch = Batch::with_capacity(original.len(), json.len());
        // The member learns who it is in its first lines.
        for line in json.lines().skip(100) {
            own_record::read(line, &mut decoder, &mut batch).unwrap();
        }
        assert_eq!(batch.origins().len(), 1);
    };
    // The first run builds the catalogue and meets the origins.
    read_all();
    let count = allocation_counter::measure(read_all).count_total;
    // Those are the batch's own.
    assert!(original.len() > 300 && count <= 4, "{count} allocations for {} records", original.len());
}

#[test]
fn a_new_decoder_reuses_the_origins_of_the_last_but_not_the_names_of_its_peers() {
    let about_no_peer = RECORD.replace(r#""peer_id":"b2","peer_name":"cp-2","#, "");
    let first = decode(&[&about_no_peer, RECORD, &about_no_peer].join("\n"));
    assert_eq!(first.iter().map(|record| record.origin.peers.len()).collect::<Vec<_>>(), [0, 1, 1]);
    assert!(Arc::ptr_eq(decode(&about_no_peer).record(0).origin, first.record(0).origin));
}

#[test]
fn the_tracker_replaces_a_stamp_of_a_newer_kind() {
    let stamp = r#""incident_id":"00000000000000000000000000000001","incident_kind":"newer","incident_severity":"info","#;
    let stamped = RECORD.replace(r#""peer_id""#, &format!(r#"{stamp}"peer_id""#));
    assert_eq!(lines(&decode(&stamped), Format::Json).trim_end(), stamped);
    let [judged, wanted] = [&stamped, RECORD].map(|json| {
        let mut batch = decode(json);
        IncidentTracker::default().read(&mut batch);
        lines(&batch, Format::Json)
    });
    assert_eq!(judged, wanted);
}
