//! What the sinks that write lines to a descriptor share.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags};
use tokio::sync::oneshot;

use crate::codecs::Codec;
use crate::delivery::{Encode, Encoded, EncodedBatches, Item};
use crate::pipeline::SinkInput;
use crate::record::Batch;

impl Encode for Codec {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let mut start = 0;
        self.write_lines(batch, &mut out.bytes, |end| {
            out.items.push(Item { bytes: start..end, ..Item::default() });
            start = end;
        });
    }
}

/// Runs `write` on a thread of its own. The runtime would wait for one of its blocking threads at
/// exit, and a write to a full pipe can take for ever.
pub async fn write_on_thread(
    destination: &str,
    input: SinkInput,
    encoder: impl Encode,
    write: impl FnOnce(EncodedBatches) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let out_of_time = input.out_of_time.clone();
    let (batches, (done, outcome)) =
        (EncodedBatches::for_lines(input, Arc::new(encoder)), oneshot::channel());
    let thread = std::thread::Builder::new().name("write".into());
    thread.spawn(move || drop(done.send(write(batches)))).context("cannot start a thread")?;
    tokio::select! {
        biased;
        outcome = outcome => outcome?.with_context(|| format!("cannot write to {destination}")),
        () = out_of_time.cancelled() => bail!("{destination} did not take the last records in time"),
    }
}

/// Also waits on a descriptor that another process has made non-blocking.
pub fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = file.write(bytes).or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                rustix::event::poll(&mut [PollFd::new(file, PollFlags::OUT)], None)?;
                Err(ErrorKind::Interrupted.into())
            }
            _ => Err(error),
        });
        match written {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
