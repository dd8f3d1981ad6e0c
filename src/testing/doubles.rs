//! What stands in for a pipeline's sources and sinks.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::test_case::Input;
use crate::pipeline::{Feed, Sink, SinkInput, Source, SourceEvent, SourceOutput};
use crate::record::{Batch, Block, Body, Message, MessageMetadata, Place};
use crate::sources;

/// Limit: Records that a pipeline test can look at in one sink or transform. With more, the test cannot be run.
///
/// They are all held in memory.
const MAX_RECORDS: usize = 100_000;

/// `number` tells the inputs of a test apart, and `folder` is the pipeline file's.
pub fn source(
    input: &Input,
    number: usize,
    folder: &Path,
    is_pushed: bool,
) -> anyhow::Result<Box<dyn Source>> {
    if is_pushed && (input.file.is_none() || input.cluster_name.is_some()) {
        let path = input.file.as_ref().map(|file| folder.join(file));
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let body =
            path.as_deref().map_or_else(|| Ok(input.lines.clone().unwrap_or_default().into()), read)?;
        let (cluster_name, default_stream) = (input.cluster_name.clone(), format!("input-{number}"));
        let metadata =
            Arc::new(MessageMetadata { cluster_name, default_stream, ..MessageMetadata::default() });
        return Ok(Box::new(Pushed(Message { body: Body::Text(body.into()), metadata, position: 0 })));
    }
    let Some(file) = &input.file else {
        let text = input.lines.clone().unwrap_or_default();
        return Ok(Box::new(Lines { stream: format!("input-{number}"), text }));
    };
    let files = sources::KINDS.iter().find(|kind| kind.name == "file").context("there is no file source")?;
    (files.read)(&json!({ "include": [folder.join(file).to_string_lossy()] }))?.build()
}

/// One request or message.
struct Pushed(Message);

impl Source for Pushed {
    fn is_live(&self) -> bool {
        false
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        let name = self.0.metadata.default_stream.clone();
        let feed = Feed::of_messages(name, futures_util::stream::iter([SourceEvent::Message(self.0)]));
        Box::pin(async move { output.announce(feed).await })
    }
}

struct Lines {
    stream: String,
    text: String,
}

impl Source for Lines {
    fn is_live(&self) -> bool {
        false
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        let Self { stream, text } = *self;
        // With the stream's name, so that members who log the same get different record ids.
        let first_line_hash = xxh3_64(format!("{stream} {}", text.lines().next().unwrap_or("")).as_bytes());
        let block = Block { bytes: text.into(), first_line_hash, ..Block::default() };
        let inputs = futures_util::stream::iter([SourceEvent::Lines(block, None)]).boxed();
        let feed = Feed::of_lines(stream.clone(), stream, Place::default(), 1, inputs);
        Box::pin(async move { output.announce(feed).await })
    }
}

/// Keeps what it is given.
#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Vec<Arc<Batch>>>>);

impl Tap {
    pub fn batches(&self) -> Vec<Arc<Batch>> {
        self.0.lock().map(|batches| batches.clone()).unwrap_or_default()
    }
}

impl Sink for Tap {
    fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let mut records = 0;
            while let Some(delivery) = input.next().await {
                records += delivery.batch.len();
                ensure!(records <= MAX_RECORDS, "a test can look at no more than {MAX_RECORDS} records");
                input.counters().add_delivered(delivery.batch.len() as u64);
                self.0.lock().into_iter().for_each(|mut batches| batches.push(Arc::clone(&delivery.batch)));
                delivery.ack.confirm();
            }
            Ok(())
        })
    }
}
