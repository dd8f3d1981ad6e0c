//! Times that lack a zone or a year, and lines that lack a time.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{log_records, printed, read, show, show_all};

#[test]
fn the_zone_flag_applies_only_to_times_that_name_none() {
    let log = "2024-07-10 12:00:00.000000 I | etcdmain: a\nraft2024/07/10 12:00:00 INFO: b\n\
        {\"level\":\"info\",\"ts\":\"2024-07-10T20:00:00Z\",\"msg\":\"c\"}\n";
    for (flags, local) in [(&[][..], "12:00"), (&["--timezone", "+05:30"], "06:30")] {
        let wanted = [local, local, "20:00"].map(|time| format!("2024-07-10T{time}:00.000000Z"));
        assert_eq!(show_all(&log_records(&printed(log, flags)), "timestamp"), wanted);
    }
}

#[test]
fn a_time_without_a_year_is_never_in_the_future() {
    let now = Timestamp::now();
    for days in [-30, 30] {
        let written = (now + SignedDuration::from_hours(days * 24)).strftime("%b %e %H:%M:%S");
        let record = &read(format!("{written} node-1 etcd[812]: server is likely overloaded"))[0];
        let time: Timestamp = show(record, "timestamp").parse().unwrap();
        assert!(time < now && time.strftime("%b %e %H:%M:%S").to_string() == written.to_string(), "{time}");
    }
}

#[test]
fn a_line_takes_its_own_time_else_its_wrappers_else_the_previous() {
    let log = "2020-05-01T10:00:09Z stderr F 2020-05-01 10:00:01.000000 I | etcdmain: own\n\
        2020-05-01T10:00:02Z stderr F wrapper's\n\
        previous\n\
        May  1 10:00:03 node-1 etcd[812]: the year of the lines before";
    let wanted = [1, 2, 2, 3].map(|second| format!("2020-05-01T10:00:0{second}.000000Z"));
    assert_eq!(show_all(&read(log), "timestamp"), wanted);
}

#[test]
fn an_exact_time_in_the_wrapper_settles_the_zone() {
    let line = "2024-07-10 20:00:00.000000 I | etcdmain: a";
    let wrappers = [
        format!("2024-07-10T12:00:00.01Z stderr F {line}"),
        format!("2024-07-10T14:00:07+0200 node-1 etcd[812]: {line}"),
        json!({ "log": format!("{line}\n"), "stream": "stderr", "time": "2024-07-10T12:00:00.01Z" })
            .to_string(),
        json!({ "MESSAGE": line, "__REALTIME_TIMESTAMP": "1720612800010000" }).to_string(),
    ];
    for (log, flags) in
        wrappers.iter().flat_map(|log| [(log, &[][..]), (log, &["--timezone", "Europe/Berlin"])])
    {
        let found = show_all(&log_records(&printed(log, flags)), "timestamp");
        assert_eq!(found, ["2024-07-10T12:00:00.000000Z"], "{log}");
    }
    // An agent's time is when it read the line, which may be any number of hours later.
    let read_late = json!({ "log": line, "date": "2024-07-10T23:00:00.01Z" }).to_string();
    assert_eq!(show_all(&read(read_late), "timestamp"), ["2024-07-10T20:00:00.000000Z"]);
}

#[test]
fn the_lines_around_settle_the_zone() {
    for (local, zone) in [("12", "Z"), ("20", "+0800")] {
        let log = format!(
            "2024-07-10 {local}:00:00.000000 I | etcdmain: before\n\
            {{\"level\":\"info\",\"ts\":\"2024-07-10T{local}:00:00.000{zone}\",\"msg\":\"exact\"}}\n\
            2024/07/10 {local}:45:00 WARNING: much later\n"
        );
        let wanted = ["00", "00", "45"].map(|minute| format!("2024-07-10T12:{minute}:00.000000Z"));
        for flags in [&[][..], &["--timezone", "Europe/Berlin"]] {
            assert_eq!(
                show_all(&log_records(&printed(&log, flags)), "timestamp"),
                wanted,
                "{zone} {flags:?}"
            );
        }
    }
}
