//! Logs as other shippers leave them, and as etcdship itself does.

use serde_json::{Map, Value, json};

use crate::forms::{Rewrite, WRAPPER_TIME, cri, cri_part, docker, each_line, in_parts, zap};
use crate::harness::{
    ESSENCE, LOG, MEMBERS, assert_same, fixture, folder, printed, read, run_in, show, show_all, success,
};

fn fluent_bit(line: &str) -> String {
    json!({ "date": 1798189620.5, "log": line, "kubernetes": { "pod_name": "etcd-0", "host": "node-1" } })
        .to_string()
}

fn filebeat(line: &str) -> String {
    let file = json!({ "path": format!("/var/log/containers/etcd-0_db_etcd-{}.log", "0".repeat(64)) });
    json!({ "@timestamp": WRAPPER_TIME, "log": { "offset": 7, "file": file }, "message": line }).to_string()
}

const LAYERS: &[(&str, Rewrite)] = &[
    ("CRI", cri),
    ("Docker", docker),
    ("Fluent Bit", fluent_bit),
    ("Filebeat", filebeat),
    ("Fluent Bit's file output", |line| {
        format!("kube.etcd: [1798189620.500000000, {}]", json!({ "log": line }))
    }),
    ("the journal", |line| {
        json!({ "MESSAGE": line, "_HOSTNAME": "node-1", "_TRANSPORT": "stdout" }).to_string()
    }),
    ("syslog", |line| format!("Dec 25 09:07:00 node-1 etcd[812]: {line}")),
];

#[test]
fn wrappers_may_come_in_any_order() {
    let lines = |log: &str| log.lines().take(25).map(|line| format!("{line}\n")).collect::<String>();
    let log = lines(LOG) + "panic: boom\n\ngoroutine 1 [running]:\nmain.main()\n\t/main.go:1 +0x1\n";
    let names = "level message event_name tags member_id stacktrace parse_problem";
    let clean = read(&log);
    for ((outer, wrap_outer), (inner, wrap_inner)) in
        LAYERS.iter().flat_map(|a| LAYERS.iter().map(move |b| (a, b)))
    {
        let found = read(each_line(&log, |line| wrap_outer(&wrap_inner(line))));
        assert_same(&found, &clean, names, &format!("{inner} in {outer}"));
    }
}

#[test]
fn an_agent_may_wrap_each_part_of_a_long_line() {
    let journald = |part: &str, _: &str, is_last: bool| {
        let mut entry = json!({ "MESSAGE": part, "CONTAINER_NAME": "etcd", "_HOSTNAME": "node-1" });
        if !is_last {
            entry["CONTAINER_PARTIAL_MESSAGE"] = "true".into();
        }
        entry.to_string()
    };
    let of_cri =
        |line: &str| Vec::from_iter(in_parts(line, "stderr", cri_part).iter().map(|it| fluent_bit(it)));
    for log in [
        each_line(LOG, |line| of_cri(line).join("\n")),
        each_line(LOG, |it| in_parts(it, "", journald).join("\n")),
    ] {
        assert_same(&read(log), &read(LOG), ESSENCE, "parts");
    }
}

/// A parsed line with some members renamed, and others added.
fn renamed(mut fields: Map<String, Value>, names: &[(&str, &str)], added: Value) -> String {
    for (from, to) in names {
        if let Some(value) = fields.shift_remove(*from) {
            fields.insert((*to).to_owned(), value);
        }
    }
    fields.extend(added.as_object().unwrap().clone());
    Value::from(fields).to_string()
}

const PARSED: &[(&str, Rewrite)] = &[
    ("merged", |line| zap(line, |it| renamed(it, &[], json!({ "kubernetes": { "pod_name": "etcd-0" } })))),
    ("ECS", |line| {
        let names = [("ts", "@timestamp"), ("msg", "message"), ("level", "log.level")];
        zap(line, |it| renamed(it, &names, json!({ "kubernetes": { "pod": { "name": "etcd-0" } } })))
    }),
    ("Talos", |line| {
        let names = [("ts", "talos-time"), ("level", "talos-level")];
        zap(line, |it| renamed(it, &names, json!({ "talos-service": "etcd", "pod": "etcd-0" })))
    }),
    ("Google Cloud", |line| {
        zap(line, |mut it| {
            let mut take = |name| it.shift_remove(name).unwrap().as_str().unwrap().to_owned();
            let (time, severity) = (take("ts"), take("level").replace("warn", "warning").to_uppercase());
            let payload: Value = renamed(it, &[("msg", "message")], json!({})).parse().unwrap();
            let resource = json!({ "labels": { "pod_name": "etcd-0" } });
            json!({ "jsonPayload": payload, "timestamp": time, "severity": severity, "resource": resource })
                .to_string()
        })
    }),
    ("underscores", |line| {
        zap(line, |it| {
            let fields = it.into_iter().map(|(name, value)| (name.replace([' ', '-'], "_"), value)).collect();
            renamed(fields, &[], json!({ "kubernetes_pod_name": "etcd-0" }))
        })
    }),
];

#[test]
fn a_line_that_an_agent_has_parsed_keeps_its_meaning_and_gains_its_pod() {
    let log: String =
        LOG.lines().filter(|line| line.starts_with('{')).map(|line| format!("{line}\n")).collect();
    let clean = read(&log);
    for (form, rewrite) in PARSED {
        let found = read(each_line(&log, rewrite));
        assert_same(&found, &clean, ESSENCE, form);
        assert!(found.iter().all(|record| record["pod_name"] == "etcd-0"), "{form}");
        if *form != "underscores" {
            assert_same(&found, &clean, "etcd caller logger", form);
        }
    }
}

#[test]
fn a_renamed_line_that_the_catalogue_lacks_is_known_by_its_caller() {
    let line = |caller: &str| {
        let metadata = json!({ "pod_name": "etcd-0" });
        json!({ "caller": caller, "message": "news", "severity": "error", "metadata": metadata }).to_string()
    };
    let records = read(line("etcdserver/server.go:7") + "\n" + &line("web/main.go:7"));
    assert_eq!(show_all(&records, "event_name level pod_name"), ["unknown error etcd-0", "foreign info -"]);
}

#[test]
fn fluent_bits_stdout_gives_the_line_and_its_pod() {
    let log = each_line(LOG, |line| {
        let record = format!(r#""log"=>"{line}", "n"=>nil, "kubernetes"=>{{"pod_name"=>"etcd-0"}}"#);
        format!("[0] kube.etcd: [[1798189620.500000000, {{}}], {{{record}}}]")
    });
    let found = read(log);
    assert_same(&found, &read(LOG), ESSENCE, "stdout");
    assert_eq!(found[0]["pod_name"], "etcd-0");
}

#[test]
fn envelopes_keep_clusters_apart() {
    let wrap =
        |cluster: &'static str| move |line: &str| json!({ "cluster_name": cluster, "log": line }).to_string();
    let records = read(each_line(MEMBERS[0], wrap("a")) + &each_line(MEMBERS[1], wrap("b")));
    let mut whose = show_all(&records, "cluster_name member_name");
    whose.retain(|names| !names.ends_with('-'));
    whose.dedup();
    assert_eq!(whose, ["a cp-1", "b cp-2"]);
}

#[test]
fn what_journald_has_suppressed_is_a_gap_and_no_clean_bill() {
    let log = format!(
        "{}\nDec 25 09:07:00 node-1 systemd-journald[1]: Suppressed 12 messages from etcd.service\n{}\n\
         Dec 25 09:07:00 node-1 systemd-journald[1]: Suppressed 99 messages from nginx.service",
        LOG.lines().next().unwrap(),
        json!({ "SYSLOG_IDENTIFIER": "systemd-journald", "MESSAGE": "Suppressed 30 messages from k3s.service" }),
    );
    let records = Vec::from_iter(printed(&log, &[]).lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(show_all(&records, "record_type lost_records"), ["log -", "gap 12", "gap 30", "log -"]);
    let report: Value = printed(&log, &["report", "--format", "json"]).parse().unwrap();
    assert_eq!(report["verdict"]["severity"], "info");
    assert!(show(&report["verdict"], "summary").contains("42 lines in 2 gaps"), "{}", report["verdict"]);
}

#[test]
fn its_own_records_are_input_however_they_are_wrapped() {
    let mut files =
        Vec::from_iter((0..3).map(|number| (format!("etcd-{number}.log"), MEMBERS[number].to_owned())));
    files.push(("old.log".to_owned(), fixture("3.3-capnslog")));
    let files = folder(&files);
    let (records, report) =
        (success(run_in(&files, &["."])), success(run_in(&files, &["report", "--format", "json", "."])));
    assert_eq!(printed(&records, &["report", "--format", "json"]), report);
    let sorted: Rewrite = |record| {
        let mut record: Value = record.parse().unwrap();
        record.as_object_mut().unwrap().sort_keys();
        format!("{record:#}")
    };
    let parsed = |records: &str| Vec::from_iter(records.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(printed(&records, &[]), records);
    for wrap in [cri, docker, fluent_bit, sorted] {
        assert_eq!(parsed(&printed(each_line(&records, wrap), &[])), parsed(&records));
    }
}

#[test]
fn a_credential_in_the_second_line_of_an_envelope_is_not_in_the_first_ones_raw_form() {
    let lines = "hello\n2024-07-10 12:00:00.000000 I | embed: https://root:hunter2@example.com";
    let raw = printed(fluent_bit(lines), &["--format", "raw"]);
    assert!(!raw.contains("hunter2") && raw.contains("hello") && raw.contains("example.com"), "{raw}");
}

#[test]
fn credentials_are_masked_in_lines_that_are_renamed_cut_into_parts_or_not_understood() {
    let line = r#"{"level":"info","ts":1,"msg":"x","variable-name":"ETCD_ROOT_PASSWORD","variable-value":"hunter2"}"#;
    let part = |text: &str, is_last: &str| json!({ "log": text, "partial_last": is_last }).to_string();
    let (start, end) = line.split_at(line.len() - 10);
    let logs = [
        line.replace("variable-", "variable_").replace('}', r#","kubernetes_pod_name":"a"}"#),
        part(start, "false") + "\n" + &part(end, "true"),
        json!({ "rows": [[line]] }).to_string(),
    ];
    for (log, format) in logs.iter().flat_map(|log| [(log, "json"), (log, "raw")]) {
        let printed = printed(log, &["--format", format]);
        assert!(printed.contains("[masked]") && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn fluent_bits_key_value_lines_give_one_record_each() {
    assert_same(&read(each_line(LOG, |line| format!("log=\"{line}\""))), &read(LOG), ESSENCE, "key_value");
}
