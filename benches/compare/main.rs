//! Times the real binary beside its peers. The method is in `docs/benchmarks.md`.

mod corpus;
mod kcat;
mod measure;
mod peers;
mod rows;
mod startup;
mod troubled;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use clap::Parser;

use measure::{Cost, Job};
use rows::{Input, Output, ROWS, Row};

#[derive(Parser)]
struct Arguments {
    /// Only the rows with one of these words in their name
    rows: Vec<String>,
    /// A log to read in place of the generated one
    #[arg(long)]
    input: Option<PathBuf>,
    /// How many lines to generate [default: 1000000, or 2000 under `cargo test`]
    #[arg(long, conflicts_with = "input")]
    lines: Option<usize>,
    /// A short log, to time from start to exit
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/outage/etcd-2.log"))]
    sample: PathBuf,
    /// How many runs to take the median of
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// One line of the table.
struct Entry {
    name: String,
    job: Job,
    output: Output,
    /// The entries of the peers that it is compared with.
    rivals: Vec<Option<usize>>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let wanted =
        |row: &&Row| arguments.rows.is_empty() || arguments.rows.iter().any(|word| row.name.contains(word));
    let broker = std::env::var("KAFKA_BOOTSTRAP").ok();
    let can_run = |row: &&Row| row.output != Output::Kafka || broker.is_some();
    let rows: Vec<&Row> = ROWS.iter().filter(wanted).filter(can_run).collect();
    // `cargo bench` passes its words to every target, so matching nothing is no fault.
    if rows.is_empty() {
        return Ok(());
    }
    let (peers, server) = (peers::find()?, Server::start()?);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [generated, cri, capnslog, only_json] =
        ["json.log", "cri.log", "capnslog.log", "jq.log"].map(|name| folder.path().join(name));
    if arguments.input.is_none() {
        let lines = arguments.lines.unwrap_or(if arguments.bench { 1_000_000 } else { 2000 });
        troubled::generate(lines, &generated)?;
    }
    let json = std::path::absolute(arguments.input.unwrap_or(generated))?;
    let lines = corpus::wrap_in_cri(&json, &cri)?;
    corpus::generate(corpus::CAPNSLOG, lines, &capnslog)?;
    corpus::keep_json(&json, &only_json)?;

    let binary = std::env::var("ETCDSHIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_etcdship").into());
    let mut entries: Vec<Entry> = Vec::new();
    let baseline = std::env::var("ETCDSHIP_BASELINE").ok();
    let binaries = std::iter::once((&binary, "")).chain(baseline.iter().map(|binary| (binary, ", baseline")));
    for ((binary, suffix), row) in binaries.flat_map(|binary| rows.iter().map(move |row| (binary, row))) {
        let input = match row.input {
            Input::Json => &json,
            Input::Cri => &cri,
            Input::Capnslog => &capnslog,
        };
        let fill = |word: &str| {
            word.replace("{etcdship}", binary)
                .replace("{kafka}", &format!("{}/{}", broker.as_deref().unwrap_or_default(), kcat::TOPIC))
                .replace("{benches}", peers::FOLDER)
                .replace("{input}", &input.to_string_lossy())
                .replace("{loki}", &format!("http://127.0.0.1:{}", server.port))
        };
        let words = row.command.split(' ').map(fill).collect();
        let job = Job { words, ..Job::default() };
        entries.push(Entry {
            name: format!("{}{suffix}", row.name),
            job,
            output: row.output,
            rivals: Vec::new(),
        });
    }
    for peer in &peers {
        for (index, row) in rows.iter().enumerate() {
            let Some(output) = peer.nearest(row.output) else {
                entries[index].rivals.push(None);
                continue;
            };
            let name = format!("{}{}", peer.version, if output == Output::Loki { ", loki" } else { "" });
            let rival = entries.iter().position(|entry| entry.name == name).unwrap_or(entries.len());
            if rival == entries.len() {
                let job = peer.job(output, &json, &only_json, server.port);
                entries.push(Entry { name, job, output, rivals: Vec::new() });
            }
            entries[index].rivals.push(Some(rival));
        }
    }
    if let Some(broker) = broker.filter(|_| rows.iter().any(|row| row.output == Output::Kafka)) {
        let (name, job) = ("kcat".to_owned(), kcat::job(&binary, &json, &broker, folder.path())?);
        entries.push(Entry { name, job, output: Output::Kafka, rivals: Vec::new() });
    }

    let results = measure_all(&entries, arguments.runs.get(), &server)?;
    println!(
        "{lines} lines, {:.0} MB of JSON, {} cores, median of {}\n",
        json.metadata()?.len() as f64 / 1e6,
        std::thread::available_parallelism()?,
        arguments.runs
    );
    print_table(&entries, &results, &peers);
    if arguments.rows.is_empty() && peers.iter().any(peers::Peer::is_jq) {
        println!(
            "\n{}",
            startup::compare(&binary, &arguments.sample, if arguments.bench { 201 } else { 1 })?
        );
    }
    Ok(())
}

/// What came out of each entry, and its median cost.
fn measure_all(entries: &[Entry], runs: usize, server: &Server) -> Result<Vec<(String, Cost)>> {
    let warm_up = |entry: &Entry| {
        let (lines, pushed) = (entry.job.count()?, server.bytes.swap(0, Ordering::Relaxed));
        ensure!(
            !matches!(entry.output, Output::Loki | Output::Http) || pushed > 0,
            "{} pushed nothing",
            entry.name
        );
        Ok(match entry.output {
            Output::Ndjson => format!("{lines} lines"),
            Output::Loki | Output::Http => format!("{:.1} MB", pushed as f64 / 1e6),
            Output::Kafka => "acknowledged".to_owned(),
        })
    };
    let outputs = entries.iter().map(warm_up).collect::<Result<Vec<_>>>()?;
    let mut costs = vec![Vec::new(); entries.len()];
    for run in 1..=runs {
        eprintln!("run {run} of {runs}");
        for (entry, costs) in entries.iter().zip(&mut costs) {
            costs.push(entry.job.measure()?);
        }
    }
    Ok(outputs.into_iter().zip(costs.iter().map(|costs| Cost::median(costs))).collect())
}

fn print_table(entries: &[Entry], results: &[(String, Cost)], peers: &[peers::Peer]) {
    let headings: String = peers.iter().map(|peer| format!(" CPU ÷ {} |", peer.version)).collect();
    println!("| Row | Out | CPU s | Wall s | Peak MiB |{headings}\n|---|{}", "--:|".repeat(4 + peers.len()));
    for (entry, (output, cost)) in entries.iter().zip(results) {
        let ratio = |peer: usize| match entry
            .rivals
            .get(peer)
            .copied()
            .flatten()
            .map(|rival| results[rival].1.cpu_seconds)
        {
            Some(theirs) if theirs > 0.0 => format!(" {:.3} |", cost.cpu_seconds / theirs),
            _ => " |".to_owned(),
        };
        let (Cost { cpu_seconds, wall_seconds, peak_mib }, name) = (cost, &entry.name);
        let ratios: String = (0..peers.len()).map(ratio).collect();
        println!("| {name} | {output} | {cpu_seconds:.2} | {wall_seconds:.2} | {peak_mib:.0} |{ratios}");
    }
}

/// Stands in for Loki. It decodes nothing, to leave the cores to the program that is measured.
struct Server {
    port: u16,
    bytes: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

impl Server {
    const LARGEST_PUSH: usize = 100 << 20;

    fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (port, bytes) = (listener.local_addr()?.port(), Arc::<AtomicUsize>::default());
        let counted = Arc::clone(&bytes);
        let accept = async move |body: bytes::Bytes| {
            counted.fetch_add(body.len(), Ordering::Relaxed);
            axum::http::StatusCode::NO_CONTENT
        };
        let app = axum::Router::new()
            .fallback(accept)
            .layer(axum::extract::DefaultBodyLimit::max(Self::LARGEST_PUSH));
        runtime.spawn(axum::serve(listener, app).into_future());
        Ok(Self { port, bytes, _runtime: runtime })
    }
}
