//! Pipes, signals and exit statuses.

use rustix::process::Signal;

use crate::binary::{etcdship, logs, repository, wait_until};
use crate::receiver::{Receiver, Reply};
use crate::samples::chatter;

#[test]
fn a_line_does_not_wait_for_the_next() {
    let mut running = etcdship(&["--format", "raw"]).start();
    let mut next = running.lines();
    for line in [&chatter(1), "x\n", "2026-01-05 12:00:00.000000 I | etcdmain: hello\n", "panic: oh\n"] {
        running.write(line);
        assert_eq!(next().unwrap(), line.trim_end());
    }
    running.finish().is_quiet();
}

#[test]
fn half_a_line_waits_for_its_end() {
    let (mut running, line) = (etcdship(&["--format", "raw"]).start(), chatter(1));
    let mut next = running.lines();
    running.write(&format!("{line}{}", &line[..30]));
    assert_eq!(next().unwrap(), line.trim_end());
    running.write(&line[30..]);
    assert_eq!(next().unwrap(), line.trim_end());
}

#[test]
fn a_signal_drains_what_was_read() {
    for signal in [Signal::TERM, Signal::INT] {
        let receiver = Receiver::accepting();
        let mut running = etcdship(&["--http", &receiver.url, "--format", "raw"]).start();
        let mut next = running.lines();
        running.write(&(chatter(3) + "no newline yet"));
        next().unwrap();
        running.signal(signal);
        running.wait().exits(0).says("read 4 records; http: 4 delivered, 0 rejected");
        assert_eq!(receiver.records()[3]["message"], "no newline yet");
    }
}

#[test]
fn a_signal_in_the_middle_of_a_file_is_a_failure_with_true_counts() {
    let receiver = Receiver::accepting();
    let run = etcdship(&["big.log", "--http", &receiver.url, "--format", "json"]);
    let mut running = run.file("big.log", chatter(100_000)).start();
    // Nothing moves while the test takes no more lines, so the signal cannot come too late.
    let mut next = running.lines();
    next().unwrap();
    running.signal(Signal::TERM);
    let printed = 1 + std::iter::from_fn(next).count();
    let run = running.wait();
    run.exits(1).says("stopped before the end of big.log").says(&format!("read {printed} records"));
    run.says(&format!("http: {printed} delivered"));
    assert_eq!(receiver.records().len(), printed);
}

#[test]
fn a_signal_does_not_hide_what_was_not_delivered() {
    let receiver = Receiver::answering(|_| Reply::new(503, "resting"));
    let mut running = etcdship(&["--http", &receiver.url, "--retry-for", "2s"]).start();
    running.write(&chatter(3));
    wait_until(|| !receiver.requests().is_empty());
    running.signal(Signal::TERM);
    running.wait().exits(1).says("resting").says("http: 0 delivered, 0 rejected, 3 not delivered");
}

#[test]
fn a_second_signal_ends_the_drain() {
    let receiver = Receiver::answering(|_| Reply::Never);
    let mut running = etcdship(&["--http", &receiver.url]).start();
    running.write(&chatter(3));
    wait_until(|| !receiver.requests().is_empty());
    running.signal(Signal::TERM);
    wait_until(|| running.stderr().contains("signal again"));
    running.signal(Signal::TERM);
    running.wait().exits(1).says("stopped at once");
}

const PRINTING: &str = "
sources: { log: { type: stdin } }
transforms: { parsed: { type: parse_etcd, inputs: [log] } }
sinks: { out: { type: stdout, inputs: [parsed] } }";

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let example = repository("examples/outage");
    let commands: &[&[&str]] = &[
        &[],
        &[&example],
        &[&example, "--format", "pretty"],
        &["report", &example],
        &["run", "p.yaml"],
        &["validate", "p.yaml"],
        &["explain"],
        &["explain", "--markdown"],
        &["--help"],
        &["--version"],
    ];
    for arguments in commands {
        let mut run = etcdship(arguments).file("p.yaml", PRINTING);
        // The input stays open, as that of `tail -f` would.
        let (input, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, chatter(1).as_bytes()).unwrap();
        // Shut down rather than closed, as another test's child may hold a copy for a moment.
        let (output, _reader) = std::os::unix::net::UnixStream::pair().unwrap();
        output.shutdown(std::net::Shutdown::Write).unwrap();
        run.command.stdin(input).stdout(std::os::fd::OwnedFd::from(output));
        run.run().is_quiet();
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_failure_and_shipping_goes_on() {
    let receiver = Receiver::accepting();
    for flags in [&["big.log"][..], &["big.log", "--format", "json", "--http", &receiver.url]] {
        let mut running = etcdship(flags).file("big.log", chatter(20_000)).start();
        assert_eq!(logs(running.lines()()).len(), 1);
        running.wait().exits(0).hides("error");
    }
    assert_eq!(receiver.records().len(), 20_000);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_failure() {
    for arguments in [&[][..], &["explain"]] {
        let mut run = etcdship(arguments);
        run.command.stdout(std::fs::File::options().write(true).open("/dev/full").unwrap());
        run.feed(chatter(1)).exits(1).says("cannot write to standard output: No space left");
    }
}
