//! The queue from the member's thread to a partition's decoder.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::pipeline::{Feed, SourceEvent};

/// Limit: Size of the Kafka messages that wait for decoding, over all partitions. The `kafka` source stops reading
/// until there is room.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What an input takes beside its text.
const OVERHEAD: usize = 256;

/// How much waits in all queues. The member stops taking messages when it is full, which bounds them.
#[derive(Clone, Default)]
pub struct Backlog(Arc<AtomicUsize>);

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= MAX_QUEUED_BYTES
    }

    pub fn is_low(&self) -> bool {
        self.0.load(Ordering::Relaxed) < MAX_QUEUED_BYTES / 2
    }
}

/// An input's part of the backlog, until it is dropped.
struct BacklogPermit(Backlog, usize);

impl Drop for BacklogPermit {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// Dropping it ends the feed, and discards what still waits: the next owner reads that again.
pub struct Queue {
    sender: mpsc::UnboundedSender<(SourceEvent, BacklogPermit)>,
    backlog: Backlog,
    is_closed: Arc<AtomicBool>,
}

/// The other end of a queue, before it is a feed.
pub struct FeedReceiver {
    key: String,
    receiver: mpsc::UnboundedReceiver<(SourceEvent, BacklogPermit)>,
    is_closed: Arc<AtomicBool>,
}

impl Queue {
    pub fn new(key: String, backlog: &Backlog) -> (Self, FeedReceiver) {
        let ((sender, receiver), is_closed) = (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        let queue = Self { sender, backlog: backlog.clone(), is_closed: Arc::clone(&is_closed) };
        (queue, FeedReceiver { key, receiver, is_closed })
    }

    /// False if the feed is no longer read.
    pub fn push(&self, input: SourceEvent) -> bool {
        let bytes =
            OVERHEAD + if let SourceEvent::Message(message) = &input { message.body.bytes() } else { 0 };
        self.backlog.0.fetch_add(bytes, Ordering::Relaxed);
        self.sender.send((input, BacklogPermit(self.backlog.clone(), bytes))).is_ok()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}

/// A token for each feed, by its key, that is cancelled once the feed has been dropped.
#[derive(Default)]
pub struct Feeds(HashMap<String, CancellationToken>);

impl Feeds {
    /// Waits for the partition's last feed, whose end would otherwise wipe out what the new one inherits.
    /// `over` ends the feed even if its queue is never dropped.
    pub async fn open(&mut self, opening: FeedReceiver, over: CancellationToken) -> Feed {
        let FeedReceiver { key, mut receiver, is_closed } = opening;
        let dropped = CancellationToken::new();
        self.0.retain(|_, dropped| !dropped.is_cancelled());
        if let Some(last) = self.0.insert(key.clone(), dropped.clone()) {
            last.cancelled().await;
        }
        let guard = dropped.drop_guard();
        let inputs = stream::poll_fn(move |context| receiver.poll_recv(context))
            .take_while(move |_| std::future::ready(!is_closed.load(Ordering::Relaxed)))
            .take_until(over.cancelled_owned())
            .map(|(input, _room)| input)
            .chain(stream::iter([SourceEvent::End]))
            // The outermost closure lives as long as the feed, while `chain` drops its first half early.
            .inspect(move |_| _ = &guard);
        Feed::of_messages(key, inputs)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_partition_that_comes_back_waits_until_its_last_feed_is_dropped() {
        let (backlog, mut feeds) = (Backlog::default(), Feeds::default());
        let (queue, opening) = Queue::new("logs/0".into(), &backlog);
        let mut old = feeds.open(opening, CancellationToken::new()).await;
        queue.push(SourceEvent::Idle);
        drop(queue);
        assert!(matches!(old.inputs.next().await, Some(SourceEvent::End)));
        assert_eq!(backlog.0.load(Ordering::Relaxed), 0);
        let (_queue, opening) = Queue::new("logs/0".into(), &backlog);
        let mut new = Box::pin(feeds.open(opening, CancellationToken::new()));
        assert!((&mut new).now_or_never().is_none());
        drop(old);
        assert!(new.now_or_never().is_some());
    }
}
