//! `etcdship replay`: sends the records of dead-letter files again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::args::ReplayFlags;
use super::{Status, refuse, session};
use crate::codecs::revive::{Reviver, Unwritten};
use crate::pipeline::{Decoded, Decoder, Feed, Lane, Reading, Source, SourceOutput};
use crate::record::Place;
use crate::sinks::dead_letters::{Letter, VERSION};

const BATCH_BYTES: usize = 256 << 10;
/// Escapes and repeated fields can make a record many times the size of its line of log.
const LONGEST_LINE: u64 = 32 << 20;
/// Bad lines that are named in each file.
const MOST_NAMED: u64 = 20;

pub fn replay(flags: &ReplayFlags) -> Status {
    let description = match flags.describe() {
        Ok(description) => description,
        Err(problems) => return refuse(&problems),
    };
    let (prints, ships, options) = (description.prints, description.ships, description.run.clone());
    let letters = Letters { files: flags.files.clone(), run: Arc::default() };
    let build = || Ok(description.build()?.reading_from(letters.clone(), letters));
    session::run_pipeline(build, &options, prints)
        .map_or_else(|status| status, |it| session::conclude(&it, ships))
}

/// The files as one stream, so that they are sent in the order given. It is its own decoder.
#[derive(Clone)]
struct Letters {
    files: Vec<PathBuf>,
    run: Arc<OnceLock<(Arc<Reading>, CancellationToken)>>,
}

impl Source for Letters {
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

impl Decoder for Letters {
    fn decode(&self, _: Feed, lane: Lane) -> BoxFuture<'static, ()> {
        let (Self { files, run }, runtime) = (self.clone(), Handle::current());
        let read_all = move || {
            let Some((reading, stop)) = run.get() else { return };
            let send = |reviver: Reviver| {
                let batch = reviver.finish();
                !stop.is_cancelled()
                    && (batch.is_empty() || runtime.block_on(lane.send(Decoded::Records(batch, None))))
            };
            for path in &files {
                match read(path, send) {
                    Ok(0) => {}
                    Ok(bad) => reading.fail(format!(
                        "{}: skipped {}",
                        path.display(),
                        crate::wording::counted(bad, "line")
                    )),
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
fn read(path: &Path, send: impl Fn(Reviver) -> bool) -> io::Result<u64> {
    let (mut file, mut reviver) = (BufReader::new(File::open(path)?), Reviver::default());
    let (mut line, mut bad) = (Vec::new(), 0);
    for number in 1u64.. {
        line.clear();
        let length = file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
        if length == LONGEST_LINE && !line.ends_with(b"\n") {
            file.skip_until(b'\n')?;
        }
        if let Some(Err(why)) = (!line.trim_ascii().is_empty()).then(|| revive(&line, &mut reviver)) {
            bad += 1;
            if bad <= MOST_NAMED {
                tracing::warn!("{}:{number}: {why}", path.display());
            }
        }
        if (length == 0 || reviver.bytes() >= BATCH_BYTES) && !send(std::mem::take(&mut reviver)) {
            return Err(io::Error::other(format!("stopped before line {number}")));
        }
        if length == 0 {
            break;
        }
    }
    Ok(bad)
}

fn revive(line: &[u8], reviver: &mut Reviver) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Versioned {
        etcdship_dead_letter: u32,
    }
    match serde_json::from_slice::<Letter<'_>>(line) {
        Ok(letter) if letter.etcdship_dead_letter == VERSION => reviver.push(
            letter.record.get(),
            &Unwritten { instance: Some(&letter.instance), ..Unwritten::default() },
        ),
        _ => Err(match serde_json::from_slice(line) {
            Ok(Versioned { etcdship_dead_letter: version }) if version > VERSION => {
                format!("this has format {version}, from a newer etcdship")
            }
            _ => "this is not a whole dead letter".to_owned(),
        }),
    }
}
