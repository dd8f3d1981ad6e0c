//! Long inputs, made from the repository's recordings.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use regex::{Captures, Regex};

pub const CAPNSLOG: &[&str] = &["tests/fixtures/versions/3.4-capnslog.log"];

/// Writes `lines` lines. Each recording starts a second after the one before has ended.
pub fn generate(recordings: &[&str], lines: usize, path: &Path) -> Result<()> {
    let times = Regex::new(r"(\d{4})([-/])(\d\d)[-/](\d\d)([T ])(\d\d):(\d\d):(\d\d)")?;
    let read = |name: &&str| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
    let recordings = recordings.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let (mut out, mut left) = (BufWriter::new(File::create(path)?), lines);
    let mut start = date(2026, 1, 1).at(0, 0, 0, 0);
    for recording in recordings.iter().cycle() {
        let first = time_of(&times.captures(recording).context("a recording has no time")?);
        let shift = start.duration_since(first);
        let moved = times.replace_all(recording, |found: &Captures<'_>| {
            let time = time_of(found) + shift;
            start = start.max(time + SignedDuration::from_secs(1));
            time.strftime(&format!("%Y{0}%m{0}%d{1}%T", &found[2], &found[5])).to_string()
        });
        for line in moved.lines().take(left) {
            writeln!(out, "{line}")?;
            left -= 1;
        }
        if left == 0 {
            break;
        }
    }
    Ok(out.flush()?)
}

fn time_of(found: &Captures<'_>) -> DateTime {
    let [year, month, day, hour, minute, second] = [1, 3, 4, 6, 7, 8].map(|group| &found[group]);
    format!("{year}-{month}-{day}T{hour}:{minute}:{second}").parse().expect("the recordings have real times")
}

/// Puts the prefix of a container runtime before each line. Returns their number.
pub fn wrap_in_cri(from: &Path, to: &Path) -> Result<usize> {
    let (own_time, mut time) =
        (Regex::new(r#""ts":"([-\dT:]{19}\.\d+)Z""#)?, "2026-01-01T00:00:00.0".to_owned());
    rewrite(from, to, |line| {
        if let Some(found) = own_time.captures(line) {
            time = found[1].to_owned();
        }
        Some(format!("{time:0<29}Z stderr F {line}"))
    })
}

/// jq stops at the first line that is not JSON.
pub fn keep_json(from: &Path, to: &Path) -> Result<usize> {
    rewrite(from, to, |line| {
        serde_json::from_str::<serde::de::IgnoredAny>(line).ok().map(|_| line.to_owned())
    })
}

fn rewrite(from: &Path, to: &Path, mut change: impl FnMut(&str) -> Option<String>) -> Result<usize> {
    let from = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    let (mut out, mut count) = (BufWriter::new(File::create(to)?), 0);
    for line in BufReader::new(from).split(b'\n') {
        if let Some(line) = change(&String::from_utf8_lossy(&line?)) {
            writeln!(out, "{line}")?;
            count += 1;
        }
    }
    out.flush()?;
    Ok(count)
}
