//! Starts sources, and a decoder for each stream that they announce.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Announcement, Driver};
use crate::pipeline::merge::Merge;
use crate::pipeline::{Decoded, Feed, Lane, Source, SourceOutput};

pub struct LiveSource {
    pub stop: CancellationToken,
    /// Cancelled if another source will go on from where this one stops.
    pub replaced: CancellationToken,
    has_ended: bool,
}

impl Driver {
    /// Whether more can come from any of the live sources whose names pass the test.
    pub(super) fn is_reading(&self, is_of: impl Fn(&str) -> bool) -> bool {
        self.live_sources.iter().any(|(name, source)| !source.has_ended && is_of(name))
            || self.streams.has_open(is_of)
    }

    pub(super) fn start(
        &mut self,
        name: String,
        source: Box<dyn Source>,
        finite: Option<&mpsc::Sender<Announcement>>,
    ) {
        let stop = self.config.stop.child_token();
        let feeds = finite.filter(|_| !source.is_live()).cloned().unwrap_or_else(|| {
            let live =
                LiveSource { stop: stop.clone(), replaced: CancellationToken::new(), has_ended: false };
            self.live_sources.insert(name.clone(), live);
            self.live_feeds.0.clone()
        });
        let running = source.run(SourceOutput {
            positions: self.streams.positions_for(&name),
            name: name.clone(),
            feeds: feeds.clone(),
            resumes: self.config.saves_checkpoints,
            is_reloaded: finite.is_none(),
            stop,
            reading: self.config.reading.of_source(&name),
        });
        self.spawn(running, async move { drop(feeds.send((name, None)).await) });
    }

    /// Runs `work`, and then `farewell` even if that has panicked.
    fn spawn(
        &mut self,
        work: impl Future<Output = ()> + Send + 'static,
        farewell: impl Future<Output = ()> + Send + 'static,
    ) {
        let reading = Arc::clone(&self.config.reading);
        // A live run would go on for ever without that stream, and look healthy.
        let stop = self.config.is_live.then(|| self.config.stop.clone());
        self.tasks.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                reading.fail("a stream was not read to its end, because of a bug in etcdship");
                stop.iter().for_each(CancellationToken::cancel);
            }
            farewell.await;
        });
    }

    pub(super) fn hear(&mut self, (source, feed): Announcement) {
        match feed {
            Some(feed) => {
                let stream = self.open(&source, feed, self.live.0.clone());
                self.streams.set_behind(stream, true);
            }
            None => self.live_sources.get_mut(&source).into_iter().for_each(|it| it.has_ended = true),
        }
    }

    pub(super) fn open_merge(&mut self, mut feeds: Vec<(String, Feed)>) -> Merge {
        let place = |source: &str| self.graph.nodes.iter().position(|node| node.name == source);
        feeds.sort_by_cached_key(|(source, feed)| (feed.name.clone(), feed.key.clone(), place(source)));
        let mut merge = Merge::default();
        for (source, feed) in feeds {
            let (sender, receiver) = mpsc::channel(1);
            merge.add(self.open(&source, feed, sender), receiver);
        }
        merge
    }

    fn open(&mut self, source: &str, feed: Feed, sender: mpsc::Sender<(usize, Decoded)>) -> usize {
        let (node, decoder) = self.graph.decoder(source).expect("each source feeds a decoder");
        let (index, restored) = self.streams.add(source, &feed, node);
        let reading = self.config.reading.of_source(source);
        let is_live = self.live_sources.contains_key(source);
        let is_saved = self.config.saves_checkpoints && self.config.is_live;
        let replaced =
            self.live_sources.get(source).map(|source| source.replaced.clone()).unwrap_or_default();
        let decoding = decoder.decode(
            feed,
            Lane { index, sender: sender.clone(), restored, is_live, reading, is_saved, replaced },
        );
        self.spawn(decoding, async move { drop(sender.send((index, Decoded::Ended)).await) });
        self.moved = true;
        index
    }
}
