//! What differs on a terminal, which util-linux's `script` provides.

use crate::binary::Invocation;
use crate::samples::{STORY, line};

fn on_terminal(arguments: &str) -> Invocation {
    after("true", arguments)
}

fn after(setup: &str, arguments: &str) -> Invocation {
    let command = format!("{setup}; \"$ETCDSHIP\" {arguments}");
    let run = Invocation::of("script", &["--quiet", "--return", "--command", &command, "/dev/null"]);
    run.env("ETCDSHIP", env!("CARGO_BIN_EXE_etcdship")).env("TERM", "xterm").file("etcd.log", STORY)
}

#[test]
fn the_bare_command_prints_help_rather_than_wait() {
    on_terminal("").start().wait().exits(0).prints("Usage:").prints("Examples:");
}

#[test]
fn waiting_for_the_keyboard_is_announced() {
    let mut running = on_terminal("--level warn").start();
    assert!(running.lines()().unwrap().contains("Ctrl-D ends it"));
}

#[test]
fn records_are_pretty_and_coloured() {
    on_terminal("etcd.log").start().wait().exits(0).prints("\x1b[33mWARN \x1b[0m");
    for (name, value) in [("NO_COLOR", "1"), ("TERM", "dumb")] {
        on_terminal("etcd.log").env(name, value).start().wait().prints("10:00:03.000 WARN ").hides("\x1b");
    }
}

#[test]
fn no_format_passes_control_characters() {
    let log = line(jiff::Timestamp::UNIX_EPOCH, "a\u{9b}b") + "plain \x1b[2J text\n";
    for format in ["json", "pretty", "compact", "logfmt", "raw"] {
        let run = on_terminal(&format!("odd.log --format {format}")).file("odd.log", &log);
        run.start().wait().exits(0).prints("plain ").hides("\x1b[2J").hides("\u{9b}");
    }
}

#[test]
fn the_end_of_input_is_heard_even_with_the_first_line() {
    for typed in ["\x04", "pasted\n\x04"] {
        let mut running = on_terminal("--format json").start();
        running.write(typed);
        assert_eq!(running.wait().exits(0).stdout.contains("record_id"), typed.len() > 1);
    }
}

#[test]
fn records_tables_and_the_report_fit_the_width() {
    let outage = crate::binary::repository("examples/outage");
    for width in [80, 100, 200] {
        for arguments in ["", "report", "--top request_key,error_message", "--fields timestamp,message,etcd"]
        {
            let run = after(&format!("stty cols {width} rows 50"), &format!("{arguments} '{outage}'"));
            let outcome = run.env("NO_COLOR", "1").start().wait();
            // A quoted word of a command stays whole, so that it can be copied.
            let lines = outcome.exits(0).stdout.lines().filter(|line| !line.trim_start().starts_with('\''));
            let widest = lines.max_by_key(|line| line.chars().count()).unwrap();
            assert!((41..=width).contains(&widest.chars().count()), "{arguments} at {width}: {widest}");
        }
    }
}
