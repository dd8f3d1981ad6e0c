//! What is left of a line after a pager, a ticket or an old release.

use crate::harness::{read, show_all};

#[test]
fn mangled_lines_keep_their_meaning() {
    let journal = |message| format!("Oct 05 04:21:32 node-1 etcd[812]: {message}");
    let slow_disk = "warn disk.slow_fsync [slow_disk]";
    for (line, wanted) in [
        (journal("1a2b3c is starting a new elect>"), "info raft.campaign [election]"),
        (
            journal("lost the TCP streaming connection with p...ader)"),
            "warn peer.stream_lost [peer_unreachable]",
        ),
        (journal("failed to>"), "info unknown []"),
        (journal("open wal/0.tmp: no space left on device"), "warn unknown [no_space]"),
        (
            journal(r#"{"level":"warn","ts":1,"msg":"prober found high cl>"#),
            "warn peer.clock_drift [clock_drift]",
        ),
        (
            "Oct 05 04:21:32 node-1 env[812]: panic: page 2 already freed".into(),
            "panic process.panic [crash,corruption]",
        ),
        (
            "2016-08-26 22:30:47.181660 W | wal: sync duration of 2s, expected less than 1s"
                .replace(' ', "\u{a0}"),
            slow_disk,
        ),
        ("{\"level\":\"warn\",\"ts\":1,\"msg\":\"slow\u{a0}fdatasync\"}".into(), slow_disk),
        (
            "Oct 05 04:21:32 node-1 origin: 2015/10/05 04:21:32 raft: 1a2b3c became leader at term 2".into(),
            "info raft.became_leader [election]",
        ),
        ("10.5.0.2: panic: oops".into(), "panic process.panic [crash]"),
        ("wal: sync duration of 2s, expected less than 1s".into(), slow_disk),
        ("6-08-26 22:30:47.181660 W | wal: sync duration of 2s, expected less than 1s".into(), slow_disk),
        (
            r"`2016-08-26 22:30:47.181660 W \| etcdserver: server is likely overloaded`".into(),
            "warn raft.overloaded [late_heartbeat]",
        ),
        ("{“level”:“warn”,“ts”:1,“msg”:“slow fdatasync”}".into(), slow_disk),
        (r#"{\"level\":\"warn\",\"ts\":1,\"msg\":\"slow fdatasync\"}"#.into(), slow_disk),
        (
            "logger.go:130: 2023-01-28T06:40:37.477Z\tWARN\tm0\tslow fdatasync\t{\"took\": \"2s\"}".into(),
            slow_disk,
        ),
        ("2021-03-17 14:40:47.435501 I | embed: initial cluster = ".into(), "info config.setting [startup]"),
        (
            "2015/07/07 12:33:26 sender: error posting to 1a2b3c: i/o timeout".into(),
            "warn peer.io_failed [peer_unreachable]",
        ),
        ("2015/07/07 12:33:26 etcd: walpb: crc mismatch".into(), "warn unknown [corruption]"),
    ] {
        assert_eq!(show_all(&read(&line), "level event_name tags"), [wanted], "{line}");
    }
}

#[test]
fn a_program_that_embeds_etcd_may_rename_the_time() {
    let line =
        r#"{"component":"etcd","level":"warning","msg":"slow fdatasync","time":"2019-10-30T09:27:15Z"}"#;
    assert_eq!(
        show_all(&read(line), "timestamp event_name"),
        ["2019-10-30T09:27:15.000000Z disk.slow_fsync"]
    );
}
