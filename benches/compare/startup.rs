//! A short log from start to exit, which is too quick for GNU time.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub fn compare(etcdship: &str, log: &Path, runs: usize) -> Result<String> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..runs {
        times[0].push(time(Command::new(etcdship).arg(log))?);
        times[1].push(time(Command::new("jq").args(["-cR", "."]).arg(log))?);
    }
    let [own, jq] = times.map(|mut times| times.select_nth_unstable(runs / 2).1.as_secs_f64() * 1000.0);
    Ok(format!(
        "A short log, start to exit: {own:.1} ms, and `jq -cR .` {jq:.1} ms ({:.2}); median of {runs}",
        own / jq
    ))
}

fn time(command: &mut Command) -> Result<Duration> {
    let started = Instant::now();
    ensure!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(started.elapsed())
}
