//! Go's last words.

use crate::forms::{WRAPPERS, each_line};
use crate::harness::{LOG, assert_same, fixture, read, show, show_all};

#[test]
fn a_panic_is_one_record_under_every_wrapper() {
    let log = fixture("3.4-panic") + LOG.lines().next().unwrap();
    let clean = read(&log);
    let panic = &clean[clean.len() - 2];
    assert_eq!(
        show(panic, "level event_name tags message"),
        "panic process.panic [crash,corruption] failed to recover v3 backend from snapshot"
    );
    let stack = show(panic, "stacktrace");
    assert!(
        fixture("3.4-panic").trim_end().ends_with(&stack) && stack.contains("[signal SIGSEGV"),
        "{stack}"
    );
    assert_eq!(panic["timestamp"], clean[clean.len() - 3]["timestamp"]);
    for (form, rewrite) in WRAPPERS {
        let names = "level event_name tags message stacktrace parse_problem";
        assert_same(&read(each_line(&log, rewrite)), &clean, names, form);
    }
}

#[test]
fn two_members_can_crash_at_once() {
    let lines =
        ["fatal error: out of memory", "", "goroutine 1 [running]:", "main.main()", "\tmain.go:1 +0x1"];
    let log: String = lines.iter().map(|line| format!("etcd-1  | {line}\netcd-2  | {line}\n")).collect();
    let wanted = "fatal [crash,resource_exhaustion] goroutine 1 [running]:\nmain.main()\n\tmain.go:1 +0x1";
    assert_eq!(show_all(&read(log), "level tags stacktrace"), [wanted; 2]);
}
