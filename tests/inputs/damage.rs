//! Records that are joined or cut.

use crate::forms::{cri, cri_part, each_line};
use crate::harness::{ESSENCE, LOG, assert_same, fixture, read, show, show_all};

fn slow_read() -> &'static str {
    LOG.lines().find(|line| line.contains("read-only range") && line.contains("/registry/")).unwrap()
}

#[test]
fn two_records_on_a_line_are_two() {
    for log in [LOG.to_owned(), fixture("3.3-capnslog"), each_line(LOG, cri)] {
        let pairs: Vec<_> = log.lines().collect::<Vec<_>>().chunks(2).map(<[_]>::concat).collect();
        assert_same(&read(pairs.join("\n")), &read(log), ESSENCE, "pairs");
    }
}

#[test]
fn a_record_cut_anywhere_is_marked_and_spares_the_next() {
    let line = slow_read();
    let whole = show(&read(line)[0], ESSENCE);
    for separator in ["\n", ""] {
        let cuts = (10..line.len()).filter_map(|end| line.get(..end));
        let records =
            read(cuts.clone().map(|start| format!("{start}{separator}{line}\n")).collect::<String>());
        assert_eq!(records.len(), cuts.clone().count() * 2);
        for (pair, start) in records.chunks(2).zip(cuts) {
            assert_eq!(pair[0]["parse_problem"], "truncated", "{start}");
            assert_eq!(show(&pair[1], ESSENCE), whole, "{start}");
        }
    }
}

#[test]
fn what_is_left_of_a_record_is_read() {
    let line = slow_read();
    let (start, end) =
        (&line[..line.find("\"response\"").unwrap() + 4], &line[line.find("vel\"").unwrap()..]);
    let names = "timestamp message event_name duration_ms request_key k8s_resource";
    for stump in [start, end, &cri_part(start, "stderr", false)] {
        let records = read(stump);
        assert_same(&records, &read(line), names, stump);
        assert_eq!(records[0]["parse_problem"], "truncated");
    }
}

#[test]
fn each_kind_of_damage_has_its_name() {
    let log = [
        &br#"{"level":"info","ts":"yesterday","msg":"a"}"#[..],
        b"{\"level\":\"info\",\"ts\":1,\"msg\":\"\xff\"}",
        br#"{"level":"info","ts":1,"msg":"c",oops}"#,
    ];
    let found = show_all(&read(log.join(&b'\n')), "message parse_problem");
    assert_eq!(found, ["a invalid_time", "\u{fffd} invalid_utf8", "c invalid_json"]);
}
