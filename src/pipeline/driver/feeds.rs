//! Starts sources, and a decoder for each stream that they announce.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Announcement, Driver};
use crate::pipeline::merge::{GATHER, Rank, StreamKind};
use crate::pipeline::transform::DecoderMessage;
use crate::pipeline::{Decoded, DecoderOutput, Feed, Source, SourceOutput};

/// How long the streams of one source wait at the start for another source to find any.
const FIRST_SEARCH: Duration = Duration::from_secs(2);

pub struct LiveSource {
    pub stop: CancellationToken,
    /// Cancelled if another source will go on from where this one stops.
    pub replaced: CancellationToken,
    has_ended: bool,
    is_pushed: bool,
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
            let (replaced, is_pushed) = (CancellationToken::new(), source.is_pushed());
            let live = LiveSource { stop: stop.clone(), replaced, has_ended: false, is_pushed };
            self.live_sources.insert(name.clone(), live);
            self.live_feeds.0.clone()
        });
        if finite.is_some() && source.is_live() && !source.is_pushed() {
            self.unannounced.insert(name.clone());
        }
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

    /// Runs `work`, and then `on_exit` even if that has panicked.
    fn spawn(
        &mut self,
        work: impl Future<Output = ()> + Send + 'static,
        on_exit: impl Future<Output = ()> + Send + 'static,
    ) {
        let reading = Arc::clone(&self.config.reading);
        // A live run would go on for ever without that stream, and look healthy.
        let stop = self.config.is_live.then(|| self.config.stop.clone());
        self.tasks.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                reading.fail("a stream was not read to its end, because of a bug in etcdship");
                stop.iter().for_each(CancellationToken::cancel);
            }
            on_exit.await;
        });
    }

    pub(super) fn on_announcement(&mut self, (source, feed): Announcement) {
        let Some(live) = self.live_sources.get_mut(&source) else { return };
        self.unannounced.remove(&source);
        let Some(feed) = feed else { return live.has_ended = true };
        if live.is_pushed {
            return self.open(&source, feed, StreamKind::Pushed);
        }
        let saved_at_stop = self.config.saves_checkpoints.then(|| live.stop.clone());
        let kind = StreamKind::Followed(saved_at_stop.into_iter().chain([live.replaced.clone()]).collect());
        self.open(&source, feed, kind);
        self.merge.pause(if self.unannounced.is_empty() { GATHER } else { FIRST_SEARCH });
    }

    pub(super) fn open_finite(&mut self, mut feeds: Vec<(String, Feed)>) {
        feeds.sort_by_cached_key(|(source, feed)| self.rank(source, feed));
        feeds.into_iter().for_each(|(source, feed)| self.open(&source, feed, StreamKind::Finite));
    }

    fn rank(&self, source: &str, feed: &Feed) -> Rank {
        let place = self.graph.nodes.iter().position(|node| node.name == source);
        Rank::new((feed.name.clone(), feed.key.clone(), place))
    }

    fn open(&mut self, source: &str, feed: Feed, kind: StreamKind) {
        let (node, decoder) = self.graph.decoder(source).expect("each source feeds a decoder");
        let (index, restored) = self.streams.add(source, &feed, node);
        self.streams.set_behind(index, true);
        self.merge.add(index, self.rank(source, &feed), kind);
        let (live, sender) = (self.live_sources.get(source), self.messages.0.clone());
        let output = DecoderOutput {
            index,
            sender: sender.clone(),
            room: Arc::new(Semaphore::new(1)),
            restored,
            is_live: live.is_some(),
            reading: self.config.reading.of_source(source),
            is_saved: self.config.saves_checkpoints && self.config.is_live,
            replaced: live.map(|source| source.replaced.clone()).unwrap_or_default(),
        };
        let decoding = decoder.decode(feed, output);
        let ended = DecoderMessage { stream: index, decoded: Decoded::Ended, _permit: None };
        self.spawn(decoding, async move { drop(sender.send(ended).await) });
        self.moved = true;
    }
}
