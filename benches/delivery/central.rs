//! A central tier under a steady load: whether it keeps up, and what that costs.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::loki::Loki;
use crate::senders::{self, Load};

const DELAY: Duration = Duration::from_millis(50);
/// How long after the last line is logged the rest may still arrive.
const CATCH_UP: Duration = Duration::from_secs(30);
const START_UP: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
/// The unit of CPU time in Linux's `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn compare(binaries: &[(&str, String)], load: Load, folder: &Path) -> Result<()> {
    println!(
        "{} streams of a line a second for {} s, answered after {DELAY:?}\n",
        load.streams, load.seconds
    );
    println!(
        "| Binary | Loki streams | Pushes | Backlog halfway | Backlog at the end | Never arrived | Median s | 99% s \
         | Longest s | CPU s | Peak MiB |\n|---|{}",
        "--:|".repeat(10)
    );
    for (name, binary) in binaries {
        println!("| {name} | {} |", measure(binary, load, tempfile::tempdir_in(folder)?.path())?);
    }
    Ok(())
}

fn measure(binary: &str, load: Load, folder: &Path) -> Result<String> {
    let loki = Loki::start(DELAY)?;
    let (tier, address) = Tier::start(binary, load, &loki.url, folder)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (start, length) = (Instant::now(), Duration::from_secs(load.seconds.into()));
    for stream in 0..load.streams {
        runtime.spawn(senders::send(address, load, stream, start));
    }
    while loki.stored().answered.len() < load.lines() && start.elapsed() < length + CATCH_UP {
        std::thread::sleep(POLL);
    }
    let (cpu_seconds, peak_mib) = tier.cost().context("etcdship has ended, or this is not Linux")?;

    let stored = loki.stored();
    ensure!(!stored.answered.is_empty(), "nothing arrived from {binary}");
    let backlog = |after: Duration| {
        let logged = (f64::from(load.streams) * after.as_secs_f64()).ceil() as usize;
        logged.saturating_sub(stored.answered.values().filter(|&&at| at <= start + after).count())
    };
    let latency = |(&due, &at): (&u64, &Instant)| at - (start + Duration::from_nanos(due));
    let mut latencies: Vec<Duration> = stored.answered.iter().map(latency).collect();
    latencies.sort();
    let [median, high, longest] =
        [50, 99, 100].map(|percent| latencies[(latencies.len() - 1) * percent / 100].as_secs_f64());
    Ok(format!(
        "{} | {} | {} | {} | {} | {median:.2} | {high:.2} | {longest:.2} | {cpu_seconds:.2} | {peak_mib:.0}",
        stored.streams.len(),
        stored.pushes,
        backlog(length / 2),
        backlog(length),
        load.lines() - stored.answered.len(),
    ))
}

struct Tier(Child);

impl Tier {
    fn start(binary: &str, load: Load, loki: &str, folder: &Path) -> Result<(Self, SocketAddr)> {
        let pipeline = json!({
            "state_dir": folder.join("state"),
            "sources": { "in": { "type": "http", "address": "127.0.0.1:0", "max_connections": 4 * load.streams } },
            "transforms": {
                "parsed": { "type": "parse_etcd", "inputs": ["in"] },
                "tagged": { "type": "incidents", "inputs": ["parsed"] },
            },
            "sinks": {
                "out": { "type": "loki", "inputs": ["tagged"], "endpoint": loki, "max_streams": 2 * load.streams },
            },
        });
        let (file, log) = (folder.join("central.yaml"), folder.join("stderr"));
        std::fs::write(&file, pipeline.to_string())?;
        let mut command = Command::new(binary);
        command.arg("run").arg(file).stdin(Stdio::null()).stderr(std::fs::File::create(&log)?);
        let (mut tier, started) = (Self(command.spawn()?), Instant::now());
        loop {
            std::thread::sleep(POLL);
            let said = std::fs::read_to_string(&log)?;
            let address = said.split_once("listening on http://").and_then(|(_, rest)| rest.split_once('\n'));
            if let Some((address, _)) = address {
                return Ok((tier, address.parse()?));
            }
            ensure!(
                tier.0.try_wait()?.is_none() && started.elapsed() < START_UP,
                "{binary} did not start:\n{said}"
            );
        }
    }

    /// Its CPU time so far in seconds, and its peak memory in MiB.
    fn cost(&self) -> Option<(f64, f64)> {
        let read = |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", self.0.id())).ok();
        let (stat, status) = (read("stat")?, read("status")?);
        let ticks: f64 =
            stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum();
        let peak_kib: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some((ticks / TICKS_PER_SECOND, peak_kib / 1024.0))
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
