//! Standard output.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::Parcels;
use super::lines::{self, Encoding};
use crate::codecs::{Codec, Format};
use crate::options::Options;
use crate::pipeline::{Sink, SinkCounters, SinkInput};
use crate::wording;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutOptions {
    /// How records are written. Default: `pretty` on a terminal, else `json`.
    #[serde(default)]
    encoding: Encoding,
}

impl Options<Box<dyn Sink>> for StdoutOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let terminal = io::stdout().is_terminal();
        let format = self.encoding.codec.unwrap_or(if terminal { Format::Pretty } else { Format::Json });
        Ok(Box::new(Stdout(Codec { format, colour: wording::wants_colour(terminal), terminal })))
    }
}

struct Stdout(Codec);

impl Sink for Stdout {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let counters = input.counters();
        let write = move |parcels| print(parcels, &counters);
        Box::pin(lines::write_on_thread("standard output", input, self.0, write))
    }
}

fn print(mut parcels: Parcels, counters: &SinkCounters) -> anyhow::Result<()> {
    // A descriptor of its own avoids the standard library's line buffer.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    while let Some(parcel) = parcels.blocking_next()? {
        match lines::write_all(&stdout, &parcel.bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
        counters.add_bytes(parcel.bytes.len());
        counters.add_delivered(parcel.items.len() as u64);
        parcel.ack.confirm();
    }
    Ok(())
}
