//! Members that will not start or join: recordings of real etcd, and lines that are hard to provoke.

use serde_json::{Value, json};

use crate::binary::{etcdship, repository};
use crate::harness::{gists, report, report_of_pipe};
use crate::story::{Story, every};

/// Whether a verdict is what the `truth.json` of `tests/lab/mistakes.py` asks for.
#[track_caller]
pub fn check(verdict: &Value, truth: &Value) {
    let summary = verdict["summary"].as_str().unwrap().to_lowercase();
    let words = truth["must_mention"].as_array().unwrap();
    assert!(truth["severity"].as_array().unwrap().contains(&verdict["severity"]), "{verdict} for {truth}");
    assert!(summary.chars().count() <= 300, "{summary}");
    if !words.is_empty() {
        assert_eq!(verdict["reason"], truth["reason"], "{verdict}");
        assert!(words.iter().any(|word| summary.contains(word.as_str().unwrap())), "{verdict} for {truth}");
    }
}

#[test]
fn every_recording_gets_its_reason_and_words_that_explain_knows() {
    let folders = std::fs::read_dir(repository("tests/fixtures/mistakes")).unwrap();
    let folders = Vec::from_iter(folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    assert!(folders.len() >= 30);
    let known = etcdship(&["explain"]).run().stdout;
    for folder in folders {
        let truth = serde_json::from_slice(&std::fs::read(folder.join("truth.json")).unwrap()).unwrap();
        let outcome =
            etcdship(&["report", "--format", "json", &format!("{}/*.log.gz", folder.display())]).run();
        let report: Value = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
        check(&report["verdict"], &truth);
        for incident in report["incidents"].as_array().unwrap() {
            let names =
                ["kind", "cause", "reason", "severity", "scope", "status", "confidence", "close_reason"];
            for word in names.iter().filter_map(|name| incident[name].as_str()) {
                assert!(known.contains(&format!("\n  {word} ")), "explain lacks {word}");
            }
        }
    }
}

#[test]
fn an_exit_is_told_with_the_thing_at_fault_and_the_fix() {
    for (error, reason, in_summary, in_first_step) in [
        (
            "listen tcp 10.0.0.5:2380: bind: cannot assign requested address",
            "address_not_local",
            "10.0.0.5:2380",
            "ip ",
        ),
        (
            "cannot access data directory: mkdir /data/etcd: permission denied",
            "data_dir_permissions",
            "/data/etcd",
            "ls -ld /data/etcd",
        ),
        (
            "cannot access data directory: open /data/.touch: read-only file system",
            "read_only_filesystem",
            "/data/.touch",
            "findmnt",
        ),
        (
            "open /pki/peer.key: permission denied",
            "certificate_unreadable",
            "/pki/peer.key",
            "ls -l /pki/peer.key",
        ),
        ("tls: private key does not match public key", "certificate_key_mismatch", "private key", "openssl"),
        (
            "couldn't find local name \"cp-9\" in the initial cluster configuration",
            "initial_cluster_mismatch",
            "cp-9",
            "--name",
        ),
        (
            "failed to resolve http://a.test:2380 to match --initial-cluster=a (lookup a.test: no such host)",
            "peer_dns_failure",
            "a.test",
            "getent hosts a.test",
        ),
        ("wal: file not found", "wal_missing_or_truncated", "write-ahead log", "snapshot restore"),
        ("fileutil: file already locked", "data_dir_locked", "lock", "pgrep"),
        ("membership: too many learner members in cluster", "too_many_learners", "learners", "3.5.26"),
        ("write /data/0.tmp: no space left on device", "disk_full", "/data/0.tmp", "df -h"),
        ("the moon is {etcdctl} full", "fatal_error", "the moon is {etcdctl} full", "start it again"),
    ] {
        let line = json!({ "level": "fatal", "ts": "2026-01-01T00:00:00Z", "msg": "discovery failed", "error": error });
        let incident = &report_of_pipe(&line.to_string())["incidents"][0];
        assert_eq!(incident["reason"], reason, "{incident}");
        assert!(incident["summary"].as_str().unwrap().contains(in_summary), "{incident}");
        assert!(incident["next_steps"][0].as_str().unwrap().contains(in_first_step), "{incident}");
        assert!(!incident["next_steps"].to_string().contains("killed process"), "{incident}");
    }
}

#[test]
fn a_path_from_the_log_stays_one_word_of_a_command() {
    let error = "open /pki/$(reboot);`id`.crt: no such file or directory";
    let line =
        json!({ "level": "fatal", "ts": "2026-01-01T00:00:00Z", "msg": "listener failed", "error": error });
    let step = report_of_pipe(&line.to_string())["incidents"][0]["next_steps"][0].take();
    assert!(step.as_str().unwrap().starts_with("ls -l /pki/__reboot___id_.crt  # "), "{step}");
}

#[test]
fn the_kernel_gives_the_reason_for_a_kill() {
    let log = "\
Jan 05 10:00:00 n1 etcd[7]: 2026-01-05 10:00:00.000000 I | etcdserver: restarting member a1 in cluster c1 at commit index 7
Jan 05 10:20:00 n1 kernel: Out of memory: Killed process 9 (java) total-vm:1kB
Jan 05 10:30:00 n1 kernel: Memory cgroup out of memory: Killed process 7 (etcd) total-vm:1kB
";
    let report = report_of_pipe(log);
    assert_eq!(report["verdict"]["reason"], "oom_kill");
    assert_eq!(report["incidents"][0]["evidence"][0]["log_line"], 3);
}

#[test]
fn ok_is_earned() {
    let verdict = |add: &dyn Fn(&mut Story)| {
        let mut story = Story::new();
        add(&mut story);
        let verdict = report(&story.logs())["verdict"].take();
        format!("{} {}", verdict["severity"].as_str().unwrap(), verdict["summary"].as_str().unwrap())
    };
    let say = |level: &'static str, times: u32| {
        move |story: &mut Story| {
            (0..times)
                .for_each(|time| story.say(100.0 + f64::from(time) * 5.0, 0, level, "gears grind", json!({})))
        }
    };
    assert!(verdict(&say("info", 5)).starts_with("ok No incidents in "));
    for (told, severity) in [
        (verdict(&say("warn", 5)), "info"),
        (verdict(&say("error", 1)), "info"),
        (verdict(&say("error", 3)), "warning"),
    ] {
        assert!(told.starts_with(severity) && told.contains("'gears grind'"), "{told}");
    }
    let mut cut_short = Story::blank(1, 1);
    cut_short.start(0.0, 0);
    assert_eq!(report(&cut_short.logs())["verdict"]["severity"], "info");
}

#[test]
fn a_start_that_hangs_is_told_without_another_line() {
    let mut story = Story::blank(1, 1);
    story.start(0.0, 0);
    story.say(
        10.0,
        0,
        "info",
        "db file is flocked by another process, or taking too long",
        json!({ "path": "/d/db" }),
    );
    let mut live = story.live(|_| 0.0);
    live.tick(crate::story::time(20.0));
    assert_eq!(live.last(), "");
    live.tick(crate::story::time(40.0));
    assert_eq!(live.last(), "critical crash opened");
    // A large database that was only slow to load.
    story.elect(20.0, 0, &[0]);
    assert_eq!(gists(&report(&story.logs())), [""; 0]);
}

#[test]
fn a_second_process_that_logs_to_the_same_file_is_no_outage() {
    let mut story = Story::new();
    let locked = "db file is flocked by another process, or taking too long";
    story.say(100.0, 0, "info", locked, json!({ "path": "/d/db" }));
    story.compact(400.0);
    assert_ne!(report(&story.logs())["verdict"]["severity"], "critical");
}

#[test]
fn a_start_whose_end_is_not_logged_at_level_warn_does_not_hang() {
    let mut story = Story::blank(1, 1);
    let error = json!({ "error": "etcdserver: request timed out" });
    story.say(7.0, 0, "warn", "failed to publish local member to cluster through raft", error);
    story.slow_read(600.0, 0, 0.2, "/a");
    assert_eq!(gists(&report(&story.logs())), [""; 0]);
}

#[test]
fn an_error_that_comes_every_few_minutes_is_repeated() {
    let mut story = Story::new();
    every(600.0, 100.0, 2000.0).for_each(|at| story.say(at, 0, "error", "gears grind", json!({})));
    assert_eq!(gists(&report(&story.logs())), ["warning repeated_error ongoing"]);
}

#[test]
fn the_kernel_may_have_a_file_of_its_own() {
    let logs = [
        "Jan 05 10:00:00 n1 etcd[7]: 2026-01-05 10:00:00.000000 I | etcdserver: restarting member a1 in cluster c1 at commit index 7\n",
        "Jan 05 10:30:00 n1 kernel: Memory cgroup out of memory: Killed process 7 (etcd) total-vm:1kB\n",
    ];
    let report = report(&logs.map(str::to_owned));
    assert_eq!(report["verdict"]["reason"], "oom_kill");
    assert_eq!(report["verdict"]["suspects"], json!(["a1"]));
}
