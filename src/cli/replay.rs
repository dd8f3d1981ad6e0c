//! `etcdship replay`: sends the records of dead-letter files and of disk buffers again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::args::ReplayFlags;
use super::{Status, refuse, session};
use crate::codecs::{RecordContext, RecordDecoder};
use crate::config::RunOptions;
use crate::delivery::dead_letters::{self, Envelope, VERSION};
use crate::delivery::{ConfiguredSink, disk};
use crate::pipeline::{Decoded, Decoder, DecoderOutput, Feed, Pipeline, Reading, Source, SourceOutput};
use crate::record::{Batch, Place};
use crate::wording::counted;

const BATCH_BYTES: usize = 256 << 10;
/// Limit: Bytes in a dead letter that `replay` reads. A longer one is skipped, and the status is 1.
///
/// Escapes and repeated fields can make a record many times the size of its line of log.
const MAX_LINE_BYTES: u64 = 32 << 20;
/// Limit: Bad lines that `replay` names in each file. The rest are only counted.
const MAX_NAMED: u64 = 20;

pub fn replay(flags: &ReplayFlags) -> Status {
    let description = match flags.describe() {
        Ok(description) => description,
        Err(problems) => return refuse(&problems),
    };
    let names = description.sink_names();
    let is_chosen = flags.sink.as_deref().map_or(names.len() == 1, |name| names.contains(&name));
    if flags.pipeline.is_some() && !is_chosen {
        return refuse(&[format!("--sink: name one of the pipeline's sinks: {}", names.join(", "))]);
    }
    // The pipeline's state folder is not locked, so that its follower can run on.
    let in_state_dir = description.run.state_dir.as_ref().map(|dir| dir.join(dead_letters::FOLDER));
    let folder =
        flags.destinations.dead_letters.clone().or(in_state_dir).unwrap_or_else(dead_letters::default_folder);
    // A name of this run's own cannot be that of a file that it reads.
    let suffix = format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ"), std::process::id());
    let (prints, ships) = (description.prints, description.ships);
    let replayed = ReplayedFiles {
        files: flags.files.clone(),
        tenant: flags.destinations.loki_tenant.clone(),
        run: Arc::default(),
    };
    let build = || {
        let mut sinks = Vec::new();
        for (name, sink) in description.build_sinks(flags.sink.as_deref()) {
            let mut sink = ConfiguredSink::from(sink.with_context(|| name.clone())?);
            sink.options.dead_letter_path = Some(folder.join(format!("{name}-{suffix}.ndjson")));
            sinks.push((name, sink));
        }
        Ok(Pipeline::from_source_to_sinks(replayed.clone(), replayed, sinks))
    };
    session::run_pipeline(build, &RunOptions::default(), prints)
        .map_or_else(|status| status, |it| session::conclude(&it, ships))
}

/// The files as one stream, so that they are sent in the order given. It is its own decoder.
#[derive(Clone)]
struct ReplayedFiles {
    files: Vec<PathBuf>,
    /// Replaces the Loki tenant that the dead letters name.
    tenant: Option<String>,
    run: Arc<OnceLock<(Arc<Reading>, CancellationToken)>>,
}

impl Source for ReplayedFiles {
    fn is_live(&self) -> bool {
        false
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        self.run.get_or_init(|| (Arc::clone(&output.reading), output.stop.clone()));
        let (name, inputs) = ("dead letters".to_owned(), futures_util::stream::empty().boxed());
        let feed = Feed::of_lines(name.clone(), name, Place::default(), 1, inputs);
        Box::pin(async move { output.announce(feed).await })
    }
}

impl Decoder for ReplayedFiles {
    fn decode(&self, _: Feed, output: DecoderOutput) -> BoxFuture<'static, ()> {
        let (Self { files, tenant, run }, runtime) = (self.clone(), Handle::current());
        let read_all = move || {
            let Some((reading, stop)) = run.get() else { return };
            let send = |batch: Batch| {
                !stop.is_cancelled()
                    && (batch.is_empty() || runtime.block_on(output.send(Decoded::Records(batch, None))))
            };
            for path in &files {
                let bad_lines = match path.is_dir() {
                    true => read_buffer(path, send).map(|()| 0),
                    false => read(path, tenant.as_deref(), send).map_err(Into::into),
                };
                match bad_lines {
                    Ok(0) => {}
                    Ok(bad) => reading.fail(format!("{}: skipped {}", path.display(), counted(bad, "line"))),
                    Err(error) => reading.fail(format!("cannot read {}: {error}", path.display())),
                }
            }
        };
        Box::pin(async {
            if let Err(error) = tokio::task::spawn_blocking(read_all).await {
                std::panic::resume_unwind(error.into_panic());
            }
        })
    }
}

/// Returns the number of bad lines. `send` is false once the run is over.
fn read(path: &Path, tenant: Option<&str>, send: impl Fn(Batch) -> bool) -> io::Result<u64> {
    let (mut file, mut decoder) = (BufReader::new(File::open(path)?), RecordDecoder::default());
    let (mut line, mut bad, mut batch) = (Vec::new(), 0, Batch::default());
    for number in 1u64.. {
        line.clear();
        let length = file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            file.skip_until(b'\n')?;
        }
        if let Some(Err(why)) =
            (!line.trim_ascii().is_empty()).then(|| decode(&line, tenant, &mut decoder, &mut batch))
        {
            bad += 1;
            if bad <= MAX_NAMED {
                tracing::warn!("{}:{number}: {why}", path.display());
            }
        }
        if (length == 0 || batch.text_bytes() >= BATCH_BYTES) && !send(std::mem::take(&mut batch)) {
            return Err(io::Error::other(format!("stopped before line {number}")));
        }
        if length == 0 {
            break;
        }
    }
    Ok(bad)
}

fn decode(
    line: &[u8],
    tenant: Option<&str>,
    decoder: &mut RecordDecoder,
    batch: &mut Batch,
) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Versioned<'a> {
        etcdship_dead_letter: u32,
        #[serde(borrow)]
        record: Option<&'a RawValue>,
    }
    match (serde_json::from_slice(line), serde_json::from_slice::<Envelope<'_>>(line)) {
        (Ok(Versioned { etcdship_dead_letter: version, .. }), _) if version > VERSION => {
            Err(format!("this has format {version}, from a newer etcdship"))
        }
        (Ok(Versioned { etcdship_dead_letter: VERSION, record: Some(record) }), Ok(mut envelope)) => {
            if let (Some(route), Some(tenant)) = (&mut envelope.loki, tenant) {
                route.tenant = Some(tenant.to_owned());
            }
            let (instance, route) = (Some(&*envelope.instance), envelope.loki.as_ref());
            let unwritten = RecordContext { instance, route, ..RecordContext::default() };
            decoder.read(record.get(), &unwritten, batch).map(drop).map_err(|why| why.to_string())
        }
        _ => Err("this is not a whole dead letter".to_owned()),
    }
}

/// Sends what a sink has left in its disk buffer.
fn read_buffer(dir: &Path, send: impl Fn(Batch) -> bool) -> anyhow::Result<()> {
    let contents = disk::Contents::of(dir)?;
    ensure!(dir.join(disk::CURSOR_FILE).exists() || contents.records() > 0, "this folder is not a buffer");
    let mut lost = 0;
    for taken in disk::read_unsent(contents) {
        match taken?.found {
            Ok(batch) => ensure!(send(Arc::unwrap_or_clone(batch)), "stopped before its end"),
            Err(damage) => lost += damage.records.unwrap_or(0),
        }
    }
    ensure!(lost == 0, "it is damaged, and has lost {}", counted(lost, "record"));
    Ok(())
}
