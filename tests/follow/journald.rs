//! The `journald` source, with a stand-in for journalctl, and with the real one.

use std::fs;
use std::ops::Range;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::binary::{Outcome, dead_address, wait_until};
use crate::scene::{Scene, lines, numbers};

/// Prints the file `journal` from the cursor, or from its start if that is not there. A follower
/// starts at the line that the file `boot` names, if there is one.
const STAND_IN: &str = r#"#!/bin/bash
echo "$*" >> calls
[[ -e complaint ]] && exec cat complaint >&2
for argument; do
    case $argument in
        --cursor=*) first=$(grep -nF "${argument#*=}\"" journal | cut -d: -f1) ;;
        --follow) follow=-f; echo $$ > pid; [[ -e boot ]] && first=$(< boot) ;;
    esac
done
exec tail $follow -n "+${first:-1}" journal
"#;
const FAKE: &str = "journalctl_path: ./journalctl, include_units: [etcd]";
const THIS_BOOT: &str = "journalctl_path: ./journalctl, include_units: [etcd], current_boot_only: true";
const CONTAINERS: &str = "journalctl_path: ./journalctl, include_matches: {CONTAINER_NAME: [a, b]}";
const NEW_YEAR_MICROS: usize = 1_767_225_600_000_000;

fn entry(n: usize) -> Value {
    json!({
        "__CURSOR": format!("s=1;i={n};b=2;m={n}"), "__REALTIME_TIMESTAMP": (NEW_YEAR_MICROS + n).to_string(),
        "_HOSTNAME": "cp-1", "SYSLOG_IDENTIFIER": "etcd", "_STREAM_ID": "5", "MESSAGE": lines(n..n + 1).trim_end(),
    })
}

fn entries(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("{}\n", entry(n))).collect()
}

fn configure(scene: &Scene, options: &str) {
    let pipeline = format!(
        "state_dir: state\nsources: {{journal: {{type: journald, {options}}}}}\n\
         transforms: {{parsed: {{type: parse_etcd, inputs: [journal]}}}}\n\
         sinks: {{out: {{type: stdout, inputs: [parsed]}}}}"
    );
    fs::write(scene.path("p.yaml"), pipeline).unwrap();
}

fn scene(journal: &str) -> Scene {
    let scene = Scene::new();
    scene.append("journal", journal);
    scene.append("script", STAND_IN);
    // Written by another process: a file that any thread's child still has open for writing cannot be run.
    let files = [scene.path("script"), scene.path("journalctl")];
    assert!(Command::new("install").args(files).status().unwrap().success());
    configure(&scene, FAKE);
    scene
}

fn read(scene: &Scene, options: &str) -> Outcome {
    configure(scene, &format!("follow: false, {options}"));
    scene.command("run p.yaml").run()
}

fn records(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn follower_pid(scene: &Scene) -> i32 {
    let pid = || fs::read_to_string(scene.path("pid")).ok()?.trim().parse().ok();
    wait_until(|| pid().is_some());
    pid().unwrap()
}

fn has_ended(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_follower_goes_on_from_its_cursor_and_leaves_no_process() {
    let scene = scene(&entries(0..3));
    let mut follower = scene.start("run p.yaml");
    assert_eq!(follower.next()["node_name"], "cp-1");
    follower.gives(1..3);
    let pid = follower_pid(&scene);
    scene.append("journal", entries(3..5));
    follower.gives(3..5);
    follower.gives_no_more();
    assert!(has_ended(pid));
    scene.command("state state").run().exits(0).prints("journal of etcd.service");

    scene.append("journal", entries(5..7));
    assert_eq!(numbers(&read(&scene, FAKE).exits(0).logs()), [5, 6]);
    assert!(!fs::read_to_string(scene.path("calls")).unwrap().contains("--boot"));
}

#[test]
fn current_boot_only_limits_only_a_first_run() {
    let scene = scene(&entries(0..3));
    (0..2).for_each(|_| _ = read(&scene, THIS_BOOT).exits(0));
    let calls = fs::read_to_string(scene.path("calls")).unwrap();
    assert_eq!(Vec::from_iter(calls.lines().map(|call| call.contains("--boot"))), [true, false]);
}

fn with(mut entry: Value, fields: Value) -> String {
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{entry}\n")
}

fn notice(n: usize, unit: &str) -> String {
    with(
        entry(n),
        json!({ "_TRANSPORT": "driver", "MESSAGE": format!("Suppressed {n} messages from {unit}") }),
    )
}

#[test]
fn what_journald_suppressed_of_this_unit_is_a_gap_once() {
    let notices = [
        notice(1, "etcd.service"),
        notice(2, "other.service"),
        entries(3..4),
        notice(4, "/system.slice/etcd.service"),
        notice(5, "other.service"),
    ];
    let scene = scene(&(entries(0..1) + &notices.concat()));
    let records = records(read(&scene, FAKE).exits(0).says("LogRateLimitIntervalSec"));
    let told =
        Value::from_iter(records.iter().map(|record| json!([record["record_type"], record["lost_records"]])));
    assert_eq!(told, json!([["log", null], ["gap", 1], ["log", null], ["gap", 4]]));
    assert_eq!(records[1]["timestamp"], "2026-01-01T00:00:00.000001Z");
    assert_eq!(read(&scene, FAKE).is_quiet().stdout, "");
}

#[test]
fn what_journald_suppressed_of_a_containers_runtime_is_a_gap_without_a_count() {
    let scene = scene(&with(entry(0), json!({ "_SYSTEMD_UNIT": "docker.service" })));
    read(&scene, CONTAINERS).exits(0);
    scene.append("journal", notice(1, "other.service") + &notice(2, "docker.service"));
    let [gap] = &records(read(&scene, CONTAINERS).exits(0))[..] else { panic!("not one record") };
    assert!(gap["message"].as_str().unwrap().contains("2 messages from docker.service"));
    assert_eq!((&gap["record_type"], gap.get("lost_records")), (&json!("gap"), None));
}

#[test]
fn a_containers_partial_messages_are_joined_around_other_entries() {
    let part = |n, container, priority, text: &str, is_partial: bool| {
        let is_partial = is_partial.then_some("true");
        let fields = json!({
            "CONTAINER_NAME": container, "PRIORITY": priority, "MESSAGE": text, "CONTAINER_PARTIAL_MESSAGE": is_partial,
        });
        with(entry(n), fields)
    };
    let [a, b, c] = [0, 1, 2].map(|n| lines(n..n + 1).trim_end().to_owned());
    let start =
        [part(0, "a", "3", &a[..9], true), part(1, "b", "3", &b[..9], true), part(2, "a", "6", &c, false)];
    let scene = scene(&start.concat());
    configure(&scene, CONTAINERS);
    // A stop between the parts leaves all of them for the next run.
    let follower = scene.start("run p.yaml");
    follower_pid(&scene);
    follower.stop().exits(0);
    let rest = [
        part(3, "a", "3", &a[9..20], true),
        part(4, "a", "3", &a[20..], false),
        part(5, "b", "3", &b[9..], false),
    ];
    scene.append("journal", rest.concat());
    assert_eq!(numbers(&read(&scene, CONTAINERS).logs()), [0, 1, 2]);
    assert_eq!(read(&scene, CONTAINERS).is_quiet().stdout, "");
}

#[test]
fn a_run_that_found_nothing_does_not_leave_the_next_to_a_later_boot() {
    let scene = scene("");
    (0..2).for_each(|_| assert!(read(&scene, THIS_BOOT).exits(0).logs().is_empty()));
    let calls = fs::read_to_string(scene.path("calls")).unwrap();
    let limits = calls.lines().map(|call| (call.contains("--boot"), call.contains("--since=@")));
    assert_eq!(Vec::from_iter(limits), [(true, false), (false, true)]);
}

#[test]
fn the_cursor_does_not_pass_what_was_not_delivered() {
    let (scene, (address, _held)) = (scene(&entries(0..3)), dead_address());
    let pipeline = fs::read_to_string(scene.path("p.yaml")).unwrap();
    let dead = format!("drain_for: 200ms\n{pipeline}").replace(
        "sinks: {",
        &format!("sinks: {{dead: {{type: http, inputs: [parsed], uri: 'http://{address}', buffer: {{type: memory}}}}, "),
    );
    scene.append("dead.yaml", dead);
    let mut follower = scene.start("run dead.yaml");
    follower.gives(0..3);
    follower.stop().exits(1);
    assert_eq!(numbers(&read(&scene, FAKE).logs()), [0, 1, 2]);
}

#[test]
fn an_id_depends_neither_on_the_start_nor_on_the_order_of_fields() {
    let whole = read(&scene(&entries(0..3)), FAKE).logs();
    let reversed = Value::Object(entry(2).as_object().unwrap().clone().into_iter().rev().collect());
    let moved = format!("{reversed}\n").replace("s=1;i=2", "s=7;i=99");
    assert_eq!(read(&scene(&moved), FAKE).logs()[0]["record_id"], whole[2]["record_id"]);

    let twins = entries(0..1) + &entries(0..1).replace("m=0", "m=1");
    let twins = read(&scene(&twins), FAKE).logs();
    assert_ne!(twins[0]["record_id"], twins[1]["record_id"]);
}

#[test]
fn a_cursor_that_is_gone_gives_one_gap() {
    for rest in [5..5, 5..7] {
        let scene = scene(&entries(0..2));
        read(&scene, FAKE).exits(0);
        fs::write(scene.path("journal"), entries(rest.clone())).unwrap();
        let records = records(read(&scene, FAKE).exits(1).says("no longer has the last entry"));
        assert_eq!((&records[0]["record_type"], numbers(&records[1..])), (&json!("gap"), rest.collect()));
        assert_eq!(read(&scene, FAKE).exits(0).stdout, "");
    }
}

#[test]
fn a_cursor_is_found_among_the_entries_of_its_instant_after_they_have_moved() {
    let at_once = |numbers| entries(numbers).replace(";m=", ";m=1;t=1;x=");
    let scene = scene(&at_once(0..2));
    read(&scene, FAKE).exits(0);
    fs::write(scene.path("journal"), at_once(0..3).replace("s=1", "s=9")).unwrap();
    assert_eq!(numbers(&read(&scene, FAKE).exits(0).logs()), [2]);
}

#[test]
fn a_cursor_of_an_earlier_boot_is_no_gap() {
    let scene = scene(&entries(0..2));
    scene.append("boot", "3");
    let mut follower = scene.start("run p.yaml");
    follower.gives(0..2);
    follower_pid(&scene);
    scene.append("journal", entries(2..3));
    follower.gives(2..3);
    follower.stop().exits(0).hides("warning");
}

#[test]
fn a_journalctl_that_dies_in_mid_line_is_started_again() {
    let scene = scene(&entries(0..2));
    let mut follower = scene.start("run p.yaml");
    follower.gives(0..2);
    let (pid, more) = (follower_pid(&scene), entries(2..4));
    let (start, rest) = more.split_at(more.len() - 20);
    scene.append("journal", start);
    follower.gives(2..3);
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    scene.append("journal", rest);
    follower.gives(3..4);
    follower.stop().exits(0).says("going on from the last cursor");
}

#[test]
fn a_reload_goes_on_from_the_same_entry() {
    let scene = scene(&entries(0..2));
    let mut follower = scene.start("run p.yaml");
    follower.gives(0..2);
    let pid = follower_pid(&scene);
    configure(&scene, THIS_BOOT);
    wait_until(|| has_ended(pid));
    scene.append("journal", entries(2..4));
    follower.gives(2..4);
    follower.stop().exits(0).says("reloaded");
}

#[test]
fn a_line_that_journald_split_inside_a_character_is_joined() {
    let line = lines(0..1).replace("hello", "héllo");
    let (start, rest) = line.trim_end().as_bytes().split_at(line.find('é').unwrap() + 1);
    let (mut first, mut second) = (entry(0), entry(1));
    (first["MESSAGE"], first["_LINE_BREAK"], second["MESSAGE"]) =
        (json!(start), json!("line-max"), json!(rest));
    let scene = scene(&format!("{first}\n"));
    // A stop between the parts leaves both for the next run.
    let follower = scene.start("run p.yaml");
    follower_pid(&scene);
    follower.stop().exits(0);
    scene.append("journal", format!("{second}\n{}", entries(2..3)));
    let logs = read(&scene, FAKE).logs();
    assert_eq!((&logs[0]["message"], numbers(&logs)), (&json!("héllo"), vec![0, 2]));
}

#[test]
fn since_now_keeps_its_first_start() {
    let scene = scene(&entries(0..2));
    configure(&scene, &format!("{FAKE}, since_now: true"));
    let follower = scene.start("run p.yaml");
    follower_pid(&scene);
    follower.stop().exits(0);
    let mut new = entry(2);
    new["__REALTIME_TIMESTAMP"] = json!(jiff::Timestamp::now().as_microsecond().to_string());
    scene.append("journal", format!("{new}\n"));
    let mut follower = scene.start("run p.yaml");
    follower.gives(2..3);
    follower.stop().exits(0);
}

#[test]
fn what_cannot_be_read_is_an_error_that_says_why() {
    let scene = scene(&format!("{}not JSON\n{}", entries(0..1), entries(1..2)));
    let kinds = records(read(&scene, FAKE).exits(1)).into_iter().map(|record| record["record_type"].clone());
    assert_eq!(Vec::from_iter(kinds), ["log", "gap", "log"]);

    configure(&scene, "journalctl_path: ./absent, include_units: [etcd]");
    scene.command("run p.yaml").run().exits(1).says("cannot run `./absent`");
    scene.append("complaint", "Hint: You are currently not seeing messages from other users and the system.");
    assert_eq!(read(&scene, FAKE).exits(1).says("group `systemd-journal`").stdout, "");

    read(&scene, "include_units: []").exits(2).says("which entries are etcd's");
    read(&scene, "include_units: ['etcd*']").exits(2).says("not the name of one unit");
    read(&scene, "include_matches: {unit: [etcd]}").exits(2).says("only capitals");
}

/// Writes entries of `unit` to a journal file. Each file is of another boot.
fn write_journal(scene: &Scene, unit: &str, numbers: Range<usize>) {
    let fields =
        |n| format!("_SYSTEMD_UNIT={unit}\nSYSLOG_IDENTIFIER=etcd\nMESSAGE={}", lines(n..n + 1).trim_end());
    write_entries(scene, numbers.start, numbers.map(fields));
}

fn write_entries(scene: &Scene, first: usize, entries: impl IntoIterator<Item = String>) {
    let (export, boot) = (scene.path("export"), first + 1);
    let entries = entries.into_iter().zip(first..).map(|(fields, n)| {
        format!(
            "__REALTIME_TIMESTAMP={}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={boot:032x}\n_HOSTNAME=cp-1\n{fields}\n\n",
            NEW_YEAR_MICROS + n,
            n + 1,
        )
    });
    fs::write(&export, String::from_iter(entries)).unwrap();
    fs::create_dir_all(scene.path("real")).unwrap();
    let mut remote = Command::new("/usr/lib/systemd/systemd-journal-remote");
    let written =
        remote.arg("--output").arg(scene.path(&format!("{boot}.journal"))).arg(export).output().unwrap();
    assert!(written.status.success(), "{written:?}");
    scene.rename(&format!("{boot}.journal"), &format!("real/{boot}.journal"));
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn real_journalctl_is_followed_across_boots_a_kill_and_a_vacuum() {
    const REAL: &str = "journal_directory: real, include_units: [etcd]";
    let scene = Scene::new();
    write_journal(&scene, "etcd.service", 0..20);
    write_journal(&scene, "other.service", 20..22);
    write_journal(&scene, "etcd.service", 22..24);
    configure(&scene, REAL);
    let mut follower = scene.start("run p.yaml");
    let first = follower.take(20);
    follower.gives(22..24);
    let threads = format!("/proc/{}/task", follower.running.child.id());
    let child = || {
        let lists = fs::read_dir(&threads).ok()?.flatten().map(|thread| thread.path().join("children"));
        let pid = String::from_iter(lists.flat_map(fs::read_to_string)).trim().parse::<i32>().ok()?;
        fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?.contains("--follow").then_some(pid)
    };
    wait_until(|| child().is_some());
    write_journal(&scene, "etcd.service", 24..26);
    follower.gives(24..26);
    scene.wait_for_checkpoint("\"lines\":24");
    let pid = child().unwrap();
    follower.end(Signal::KILL);
    wait_until(|| has_ended(pid));

    write_journal(&scene, "etcd.service", 26..28);
    assert_eq!(numbers(&read(&scene, REAL).exits(0).logs()), [26, 27]);
    let by_field = "journal_directory: real, \
                    include_matches: {_SYSTEMD_UNIT: [other.service], SYSLOG_IDENTIFIER: [etcd]}";
    let again = read(&scene, by_field).logs();
    assert_eq!((numbers(&again), &again[7]["record_id"]), (Vec::from_iter(0..28), &first[7]["record_id"]));
    let this_boot = "journal_directory: real/, current_boot_only: true, include_units: [etcd]";
    assert_eq!(numbers(&read(&scene, this_boot).logs()), [26, 27]);

    write_journal(&scene, "etcd.service", 30..32);
    for boot in [1, 21, 23, 25, 27] {
        scene.remove(&format!("real/{boot}.journal"));
    }
    let records = records(read(&scene, REAL).exits(1));
    assert_eq!((&records[0]["record_type"], numbers(&records[1..])), (&json!("gap"), vec![30, 31]));
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn real_journalctl_gives_what_unit_selects_and_the_notices_of_suppression() {
    let notice = |unit| {
        format!(
            "MESSAGE_ID=a596d6fe7bfa4994828e72309e95d61e\n_TRANSPORT=driver\nMESSAGE=Suppressed 7 messages from {unit}"
        )
    };
    let entries = [
        "_SYSTEMD_UNIT=etcd.service\nMESSAGE=own",
        "_PID=1\nUNIT=etcd.service\nMESSAGE=started",
        "_PID=9\nUNIT=etcd.service\nMESSAGE=forged",
        &notice("other.service"),
        &notice("etcd.service"),
    ];
    let scene = Scene::new();
    write_entries(&scene, 0, entries.map(str::to_owned));
    let records = records(read(&scene, "journal_directory: real, include_units: [etcd]").exits(0));
    let messages = Vec::from_iter(records.iter().map(|record| &record["message"]));
    assert_eq!(messages, ["own", "started", "journald's rate limit suppressed 7 messages from etcd.service"]);
}
