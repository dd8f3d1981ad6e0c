//! Delivery to a Loki that is slow to answer: one fast stream, and many slow ones. The method is in
//! `docs/benchmarks.md`.

mod central;
#[allow(dead_code, reason = "the comparison uses the rest")]
#[path = "../compare/corpus.rs"]
mod corpus;
mod loki;
#[allow(dead_code, reason = "the comparison uses the rest")]
#[path = "../compare/measure.rs"]
mod measure;
mod senders;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use loki::Loki;
use measure::{Cost, Job};
use senders::Load;

const ONE_STREAM_DELAY: Duration = Duration::from_millis(200);

#[derive(Parser)]
struct Arguments {
    /// Only the parts with one of these words in their name: `one-stream` or `central`
    parts: Vec<String>,
    /// A log for `one-stream` to read in place of the generated one
    #[arg(long)]
    input: Option<PathBuf>,
    /// How many lines to generate for `one-stream` [default: 200000, or 2000 under `cargo test`]
    #[arg(long, conflicts_with = "input")]
    lines: Option<usize>,
    /// How many streams post to `central` [default: 3000, or 6 under `cargo test`]
    #[arg(long)]
    streams: Option<NonZeroU32>,
    /// For how long they do [default: 30, or 2 under `cargo test`]
    #[arg(long)]
    seconds: Option<NonZeroU32>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { parts, input, lines, streams, seconds, bench } = Arguments::parse();
    let wanted = |name: &str| parts.is_empty() || parts.iter().any(|word| name.contains(word));
    let own = std::env::var("ETCDSHIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_etcdship").into());
    let mut binaries = vec![("etcdship", own)];
    binaries.extend(std::env::var("ETCDSHIP_BASELINE").map(|binary| ("baseline", binary)));
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    if wanted("one-stream") {
        let generated = folder.path().join("etcd.log");
        if input.is_none() {
            corpus::generate(
                &["examples/outage/etcd-2.log"],
                lines.unwrap_or(if bench { 200_000 } else { 2000 }),
                &generated,
            )?;
        }
        one_stream(&binaries, &input.unwrap_or(generated))?;
    }
    if wanted("central") {
        let most_files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
        let load = Load {
            streams: streams.map_or(if bench { 3000 } else { 6 }, NonZeroU32::get),
            seconds: seconds.map_or(if bench { 30 } else { 2 }, NonZeroU32::get),
        };
        central::compare(&binaries, load, folder.path())?;
    }
    Ok(())
}

fn one_stream(binaries: &[(&str, String)], log: &Path) -> Result<()> {
    println!("One stream, answered after {ONE_STREAM_DELAY:?}\n");
    println!(
        "| Binary | Records | Pushes | Records a second | CPU s | Peak MiB |\n|---|{}",
        "--:|".repeat(5)
    );
    for (name, binary) in binaries {
        let (loki, log) = (Loki::start(ONE_STREAM_DELAY)?, log.to_string_lossy());
        // Incident events would be a second stream.
        let words = [binary, &*log, "--no-incidents", "--loki", &loki.url, "--state-dir", "{scratch}"];
        let job = Job { words: words.map(String::from).into(), ..Job::default() };
        let (Cost { cpu_seconds, wall_seconds, peak_mib }, stored) = (job.measure()?, loki.stored());
        ensure!(stored.streams.len() == 1, "{name} pushed to {} streams", stored.streams.len());
        let (records, pushes, rate) = (stored.records, stored.pushes, stored.records as f64 / wall_seconds);
        println!("| {name} | {records} | {pushes} | {rate:.0} | {cpu_seconds:.2} | {peak_mib:.0} |");
    }
    println!();
    Ok(())
}
