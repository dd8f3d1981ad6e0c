//! The four ways to print a record.

use crate::binary::{etcdship, repository};
use crate::samples::{STORY, line};

fn printed(format: &str) -> String {
    etcdship(&["--format", format, "--member", "cp-1"]).feed(STORY).is_quiet().stdout.clone()
}

#[test]
fn json_is_the_default_on_a_pipe() {
    let run = etcdship(&["--member", "cp-1"]).feed(STORY);
    assert_eq!(run.stdout, printed("json"));
    let read = &run.logs()[2];
    assert_eq!([&read["event_name"], &read["k8s_name"]], ["request.slow_apply", "cart"]);
    assert_eq!(read["duration_ms"].as_f64(), Some(500.0));
}

#[test]
fn pretty_aligns_time_level_member_and_duration() {
    let text = printed("pretty");
    for line in [
        "2026-01-05 10:00:01.000 DEBUG cp-1                 hello",
        "2026-01-05 10:00:03.000 WARN  cp-1           500ms [slow_request] get pods shop/cart",
        "2026-01-05 10:00:05.000 WARN  cp-1           2.00s [slow_disk] slow fdatasync",
    ] {
        assert!(text.lines().any(|printed| printed == line), "no {line:?} in:\n{text}");
    }
}

#[test]
fn pretty_calls_members_by_name() {
    let run = etcdship(&[&repository("examples/outage"), "--format", "pretty", "--tag", "election"]).run();
    run.prints("changed leader from cp-2 to cp-1 at term 3\n");
}

#[test]
fn logfmt_quotes_only_what_needs_it() {
    let text = printed("logfmt");
    let line = text.lines().find(|line| line.contains("event_name=request.slow_apply")).unwrap();
    assert!(line.starts_with(r#"timestamp=2026-01-05T10:00:03.000000Z level=warn message="apply request "#));
    assert!(line.contains(r#" etcd.request="key:\"/registry/pods/shop/cart\" " "#), "{line}");
}

#[test]
fn raw_gives_back_the_input() {
    let path = repository("examples/outage/etcd-2.log");
    assert_eq!(etcdship(&[&path, "--format", "raw"]).run().stdout, std::fs::read_to_string(path).unwrap());
}

#[test]
fn colour_on_a_pipe_must_be_forced_and_no_color_wins() {
    let coloured = |format, variables: &[(&str, &str)]| {
        let run =
            variables.iter().fold(etcdship(&["--format", format]), |run, (name, value)| run.env(name, value));
        run.feed(STORY).is_quiet().stdout.contains('\x1b')
    };
    assert!(!coloured("pretty", &[]));
    assert!(coloured("pretty", &[("CLICOLOR_FORCE", "1")]));
    assert!(coloured("pretty", &[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "")]));
    assert!(!coloured("pretty", &[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
    assert!(!coloured("pretty", &[("CLICOLOR_FORCE", "0")]));
    assert!(!coloured("json", &[("CLICOLOR_FORCE", "1")]));
}

#[test]
fn control_characters_are_shown_and_a_record_stays_one_line() {
    let odd = "a\x1b[2Jb\rc\nd\u{9b}e\u{202e}f";
    let log =
        line(jiff::Timestamp::UNIX_EPOCH, odd).replace(r#""caller""#, r#""x\u001b":"y\u0007","caller""#);
    for format in ["pretty", "logfmt"] {
        let run = etcdship(&["--format", format, "--member", odd]).feed(&log);
        let line = run.is_quiet().stdout.strip_suffix('\n').unwrap();
        assert!(line.contains("[2Jb") && line.chars().all(|c| matches!(c, ' '..='~' | '…')), "{line:?}");
    }
    assert_eq!(etcdship(&[]).feed(&log).logs()[0]["message"], odd);
    etcdship(&["gone\x1b[2J.log"]).run().exits(1).says("gone").hides("\x1b");
}
