//! The text that runtimes, journals and tools put around a line.

use crate::forms::{EXPORTS, WRAPPERS, cri, cri_part, docker_part, each_line, in_parts};
use crate::harness::{ESSENCE, LOG, MEMBERS, assert_same, fixture, read, show, show_all, with};

#[test]
fn every_wrapper_gives_the_same_records_in_every_format() {
    for log in [LOG.to_owned(), fixture("3.3-capnslog"), fixture("3.6-console")] {
        let clean = read(&log);
        for (form, rewrite) in WRAPPERS {
            assert_same(&read(each_line(&log, rewrite)), &clean, ESSENCE, form);
        }
    }
}

#[test]
fn every_export_gives_the_same_records() {
    for log in [LOG.to_owned(), fixture("3.3-capnslog")] {
        let clean = read(&log);
        for (form, rewrite) in EXPORTS {
            assert_same(&read(each_line(&log, rewrite)), &clean, ESSENCE, form);
        }
    }
}

#[test]
fn the_parts_of_stdout_and_stderr_are_joined_apart() {
    for write in [cri_part, docker_part] {
        let log = each_line(LOG, |line| {
            let mut parts = in_parts(line, "stderr", write);
            parts.insert(1, write("from the ", "stdout", false));
            parts.push(write("entry point", "stdout", true));
            parts.join("\n")
        });
        let (others, own): (Vec<_>, Vec<_>) =
            read(log).into_iter().partition(|record| record["message"] == "from the entry point");
        assert_same(&own, &read(LOG), ESSENCE, "stderr");
        assert_eq!(others.len(), own.len());
    }
}

#[test]
fn a_runtime_may_cut_inside_a_character() {
    let line = r#"{"level":"info","ts":1,"msg":"日本"}"#.as_bytes();
    let (start, end) = line.split_at(line.len() - 4);
    let [partial, full] = [false, true].map(|is_last| cri_part("", "stderr", is_last));
    let log = [partial.as_bytes(), start, b"\n", full.as_bytes(), end].concat();
    assert_eq!(show_all(&read(log), "message parse_problem"), ["日本 -"]);
}

#[test]
fn members_behind_prefixes_keep_their_own_identity() {
    let prefixes = [
        ("[pod/etcd-N/etcd] ", "pod_name"),
        ("kube-system etcd-N etcd ", "pod_name"),
        ("Dec 25 09:07:00 etcd-N etcd[812]: ", "node_name"),
        ("etcd-N: ", "node_name"),
        ("etcd-N  | ", "log_stream"),
    ];
    for (prefix, name) in prefixes {
        let mut lines: Vec<_> = (0..3)
            .flat_map(|member| MEMBERS[member].lines().enumerate().map(move |(at, line)| (at, member, line)))
            .collect();
        lines.sort();
        let wrap =
            |(_, member, line): &(_, usize, &str)| prefix.replace('N', &member.to_string()) + line + "\n";
        let records = read(lines.iter().map(wrap).collect::<String>());
        for (member, log) in MEMBERS.iter().enumerate() {
            let mut own = records.clone();
            own.retain(|record| show(record, name).contains(&format!("etcd-{member}")));
            assert_same(&own, &read(log), ESSENCE, prefix);
        }
    }
}

#[test]
fn the_journal_may_keep_only_the_message() {
    let log = fixture("3.3-capnslog");
    let messages = each_line(&log, |line| {
        format!("2026-12-25T09:07:00+0000 node-1 etcd[812]: {}", line.split_once(": ").unwrap().1)
    });
    let names = "message event_name tags duration_ms request_key k8s_resource member_id member_name";
    let found = read(messages);
    assert_same(&found, &read(log), names, "messages");
    assert_eq!(with(&found, "timestamp", "2026-12-25T09:07:00.000000Z").len(), found.len());
}

#[test]
fn other_programs_are_foreign_and_have_no_tags() {
    let log = [
        "Dec 25 09:07:00 node-1 systemd[1]: etcd.service: no space left on device",
        "Dec 25 09:07:00 node-1 kubelet[9]: panic: out of memory",
        "time=\"2026-12-25T09:07:00Z\" level=fatal msg=\"etcdserver: no leader\"",
        "E1225 09:07:00.000000     812 runtime.go:79] Observed a panic: x509: certificate has expired",
        "\x1b[38;5;6metcd \x1b[38;5;5m09:07:00.15 \x1b[0mINFO  ==> ** Starting etcd setup **",
        "==> etcd [fdaa9dd61930] <==",
        &cri(r#"{"severity":"error","error":"etcdserver: no space"}"#),
    ];
    assert_eq!(show_all(&read(log.join("\n")), "event_name tags"), ["foreign []"; 7]);
}
