//! Many clusters through one `http` source, against the same lines in one file. The method is in `docs/benchmarks.md`.

#[allow(dead_code, reason = "the comparison uses the rest")]
#[path = "../compare/corpus.rs"]
mod corpus;
#[path = "../compare/measure.rs"]
mod measure;
mod senders;
mod streams;

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use measure::{Cost, Job};
use streams::{Fleet, Form, MEMBERS, Stream};

/// The name, what is sent, and whether there is a `state_dir`.
const ROWS: [(&str, Form, bool); 4] = [
    ("lines", Form::Lines, false),
    ("lines, state_dir", Form::Lines, true),
    ("fluent-bit", Form::FluentBit, false),
    ("records", Form::Records, false),
];

#[derive(Parser)]
struct Arguments {
    /// Only the rows with one of these words in their name
    rows: Vec<String>,
    /// A log to cut into streams in place of the generated one
    #[arg(long)]
    input: Option<PathBuf>,
    /// How many lines to generate in all [default: 1000000, or 2000 under `cargo test`]
    #[arg(long, conflicts_with = "input")]
    lines: Option<usize>,
    /// How many clusters of three members [default: 1000, or 2 under `cargo test`]
    #[arg(long)]
    clusters: Option<NonZeroUsize>,
    /// How many lines a request holds
    #[arg(long, default_value = "100")]
    batch: NonZeroUsize,
    /// How many runs to take the median of
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { rows: words, input, lines, clusters, batch, runs, bench } = Arguments::parse();
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let rows = Vec::from_iter(ROWS.into_iter().filter(|(name, ..)| wanted(name)));
    // `cargo bench` passes its words to every target, so matching nothing is no fault.
    if rows.is_empty() {
        return Ok(());
    }
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let clusters = clusters.map_or(if bench { 1000 } else { 2 }, NonZeroUsize::get);
    let fleet = match input {
        Some(file) => Fleet::of_file(&file, clusters)?,
        None => {
            Fleet::generate(folder.path(), lines.unwrap_or(if bench { 1_000_000 } else { 2000 }), clusters)?
        }
    };
    let binary = std::env::var("ETCDSHIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_etcdship").into());
    let single = Job { words: vec![binary.clone(), fleet.file.to_string_lossy().into()], ..Job::default() };

    println!(
        "{} lines, {:.0} MB, {clusters} clusters, {} streams, {batch} lines a request, {} cores, median of {runs}\n",
        fleet.lines,
        fleet.file.metadata()?.len() as f64 / 1e6,
        clusters * MEMBERS,
        std::thread::available_parallelism()?,
    );
    println!("| Row | Out | Lines per CPU s | ÷ file | Lines per wall s | ÷ file | Peak MiB |");
    println!("|---|{}", "--:|".repeat(6));
    let print = |name: &str, out: usize, cost: Cost, file: Cost| {
        let speed = |own: f64, files: f64| format!("{:.0} | {:.2}", fleet.lines as f64 / own, files / own);
        let (cpu, wall) =
            (speed(cost.cpu_seconds, file.cpu_seconds), speed(cost.wall_seconds, file.wall_seconds));
        println!("| {name} | {out} | {cpu} | {wall} | {:.0} |", cost.peak_mib);
    };
    let mut tiers = Vec::new();
    for (name, form, keeps_state) in rows {
        let streams = fleet.streams(form, batch.get(), &binary)?;
        let tier = Tier { binary: &binary, folder: folder.path(), streams, keeps_state };
        let (out, _) = tier.run(Job::count)?;
        ensure!(out > 0, "nothing came out of `{name}`");
        tiers.push((name, out, tier, Vec::new()));
    }
    // In turn, so that a busy moment hits all alike.
    let mut file_costs = Vec::new();
    for _ in 0..runs.get() {
        for (.., tier, costs) in &mut tiers {
            file_costs.push(single.measure()?);
            let (cost, wall_seconds) = tier.run(Job::measure)?;
            costs.push(Cost { wall_seconds, ..cost });
        }
    }
    let file = Cost::median(&file_costs);
    print("one file", single.count()?, file, file);
    tiers.iter().for_each(|(name, out, _, costs)| print(name, *out, Cost::median(costs), file));
    Ok(())
}

struct Tier<'a> {
    binary: &'a str,
    folder: &'a Path,
    streams: Vec<Stream>,
    keeps_state: bool,
}

impl Tier<'_> {
    /// What `watch` finds of a central tier while all is posted to it, and the seconds that the posting takes.
    fn run<T: Send>(&self, watch: fn(&Job) -> Result<T>) -> Result<(T, f64)> {
        let (address, state) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?, tempfile::tempdir_in(self.folder)?);
        let mut pipeline = json!({
            "sources": { "in": {
                "type": "http", "address": address, "max_connections": 4 * self.streams.len() + 4, "read_timeout": "1h",
            } },
            "transforms": {
                "parsed": { "type": "parse_etcd", "inputs": ["in"] },
                "tagged": { "type": "incidents", "inputs": ["parsed"] },
            },
            "sinks": { "out": { "type": "stdout", "inputs": ["tagged"] } },
        });
        if self.keeps_state {
            pipeline["state_dir"] = json!(state.path());
        }
        let file = self.folder.join("central.yaml");
        std::fs::write(&file, pipeline.to_string())?;
        let words = vec![self.binary.into(), "run".into(), file.to_string_lossy().into()];
        let job = Job { words, never_ends: true, ..Job::default() };
        std::thread::scope(|scope| {
            let watching = scope.spawn(|| watch(&job));
            let posted = senders::post_all(address, &self.streams);
            Ok((watching.join().ok().context("the watcher panicked")??, posted?.as_secs_f64()))
        })
    }
}
