//! Parses one member's log and tracks its incidents, with no pipeline and no runtime.
//!
//! `cargo run --example incidents < examples/outage/etcd-2.log`

use std::io::{self, BufRead, Write};

use etcdship::{Batch, IncidentTracker, LogReader};

fn main() -> io::Result<()> {
    tell_incidents(io::stdin().lock(), &mut io::stdout())
}

fn tell_incidents(log: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    let (mut reader, mut tracker) = (LogReader::new("etcd"), IncidentTracker::default());
    let mut tell = |batch: &Batch| {
        let mut events = batch.iter().filter(|record| record.event_name().starts_with("incident."));
        events.try_for_each(|event| {
            writeln!(out, "{} {}: {}", event.timestamp(), event.event_name(), event.message())
        })
    };
    for line in log.split(b'\n') {
        let mut batch = reader.read([&line?[..], b"\n"].concat());
        tracker.read(&mut batch);
        tell(&batch)?;
    }
    // A record of several lines may still be open, and so may incidents.
    let mut last = reader.finish();
    tracker.read(&mut last);
    tell(&last)?;
    tell(&tracker.finish())
}

#[test]
fn it_tells_the_outage() {
    let mut out = Vec::new();
    tell_incidents(&include_bytes!("outage/etcd-2.log")[..], &mut out).unwrap();
    let told = String::from_utf8(out).unwrap();
    assert_eq!(told.matches("incident.opened").count(), 1, "{told}");
    assert!(told.lines().last().unwrap().contains("Cause: a slow disk on cp-2"), "{told}");
}
