//! The options that every sink has, for records that it cannot deliver now, or ever.

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::buffer::BufferOptions;
use crate::options::{ByteSize, Fault, Options};
use crate::pipeline::{Replaceable, Sink, SinkInput};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Safekeeping {
    /// Holds records while the destination is slow or down. Default: none.
    buffer: Option<BufferOptions>,
    /// The file for records that are refused for good. Default: `dead-letters/<sink>.ndjson` in `state_dir`.
    dead_letter_path: Option<PathBuf>,
    /// The most that this file may hold. Default: `256MiB`.
    dead_letter_max_size: Option<ByteSize>,
}

impl Safekeeping {
    pub const KEYS: [&str; 3] = ["buffer", "dead_letter_path", "dead_letter_max_size"];

    pub fn buffers_on_disk(&self) -> bool {
        self.buffer.is_some_and(|buffer| buffer.is_on_disk())
    }

    pub fn around(self, sink: Box<dyn Sink>) -> Box<dyn Sink> {
        Box::new(Kept { options: self, sink })
    }
}

impl Options<Self> for Safekeeping {
    fn check(&self) -> Vec<Fault> {
        let is_nameless = self.dead_letter_path.as_ref().is_some_and(|path| path.file_name().is_none());
        let nameless = is_nameless.then(|| Fault::new(&["dead_letter_path"], "this must name a file"));
        self.buffer.and_then(|buffer| buffer.check()).into_iter().chain(nameless).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Self> {
        Ok(*self)
    }
}

struct Kept {
    options: Safekeeping,
    sink: Box<dyn Sink>,
}

impl Sink for Kept {
    fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self { options, sink } = *self;
        input.dead_letter_path = options.dead_letter_path;
        input.dead_letter_max_bytes = options.dead_letter_max_size.map(|size| size.0);
        // Inside the buffer, which then outlasts every sink that a reload puts behind it.
        let sink = match input.successors.take() {
            Some(successors) => Box::new(Replaceable(sink, successors)),
            None => sink,
        };
        match options.buffer.filter(|_| !input.is_buffered) {
            Some(buffer) => Box::pin(buffer.run(sink, input)),
            None => sink.run(input),
        }
    }

    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        self.sink.probe()
    }
}
