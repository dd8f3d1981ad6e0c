//! Times that lack a zone or a year, and lines that lack a time.

use jiff::{SignedDuration, Timestamp};

use crate::harness::{log_records, printed, read, show, show_all};

#[test]
fn the_zone_flag_applies_only_to_times_that_name_none() {
    let log = "2024-07-10 12:00:00.000000 I | etcdmain: a\nraft2024/07/10 12:00:00 INFO: b\n\
        {\"level\":\"info\",\"ts\":\"2024-07-10T12:00:00Z\",\"msg\":\"c\"}\n";
    for (flags, local) in [(&[][..], "12:00"), (&["--timezone", "+05:30"], "06:30")] {
        let wanted = [local, local, "12:00"].map(|time| format!("2024-07-10T{time}:00.000000Z"));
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
