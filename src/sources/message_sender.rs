//! Passes messages into the pipeline for sources whose senders wait for delivery.

use futures_util::StreamExt;
use tokio::sync::mpsc;

use crate::pipeline::{CommitToken, Feed, Shard, SourceEvent, SourceOutput};
use crate::record::Message;

/// Feeds that are decoded in parallel. A message's routing key selects its feed.
const FEEDS: usize = 8;
/// Messages that wait for one feed. The source bounds their size, and how many senders wait behind them.
const QUEUE: usize = 64;

/// The feeds end when the last clone is dropped.
#[derive(Clone)]
pub struct MessageSender(Vec<mpsc::Sender<[SourceEvent; 2]>>);

#[derive(Debug, thiserror::Error)]
#[error("the records were not delivered, as etcdship is stopping or a sink has failed")]
pub struct NotDelivered;

impl MessageSender {
    pub async fn open(output: &SourceOutput) -> Self {
        let mut senders = Vec::new();
        for index in 0..FEEDS {
            let (sender, mut queue) = mpsc::channel(QUEUE);
            let inputs = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
            let feed = Feed::of_messages(index.to_string(), inputs.flat_map(futures_util::stream::iter));
            output.announce(Feed { shard: Some(Shard { index, count: FEEDS }), ..feed }).await;
            senders.push(sender);
        }
        Self(senders)
    }

    /// Returns when every sink, or its disk buffer, has the message's records. If the wait is cancelled
    /// they may be delivered all the same.
    pub async fn deliver(&self, message: Message) -> Result<(), NotDelivered> {
        self.enqueue(message).await?.await
    }

    /// Queues the message, and returns a future that resolves on delivery. If this call is cancelled, nothing is
    /// delivered.
    pub async fn enqueue(
        &self,
        message: Message,
    ) -> Result<impl Future<Output = Result<(), NotDelivered>> + use<>, NotDelivered> {
        let feed = &self.0[Shard::index_of(message.metadata.routing_key(), FEEDS)];
        let (commit, delivered) = CommitToken::new(false);
        feed.send([SourceEvent::Message(message), SourceEvent::Commit(commit)])
            .await
            .map_err(|_| NotDelivered)?;
        Ok(async { delivered.await.map(drop).map_err(|_| NotDelivered) })
    }
}
