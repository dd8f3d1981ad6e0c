//! The way in for messages whose senders wait until they are delivered.

use futures_util::StreamExt;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use crate::pipeline::{Feed, Input, Receipt, SourceOutput};
use crate::record::Message;

/// Feeds that are decoded side by side. A checkpoint keeps streams by their feed, so this must not change.
const FEEDS: usize = 8;
/// Messages that wait for one feed. The source bounds their size, and how many senders wait behind them.
const QUEUE: usize = 64;

/// The feeds end when the last clone is dropped.
#[derive(Clone)]
pub struct Inlet(Vec<mpsc::Sender<[Input; 2]>>);

#[derive(Debug, thiserror::Error)]
#[error("the records were not delivered, as etcdship is stopping or a sink has failed")]
pub struct NotDelivered;

impl Inlet {
    pub async fn open(output: &SourceOutput) -> Self {
        let mut senders = Vec::new();
        for number in 0..FEEDS {
            let (sender, mut queue) = mpsc::channel(QUEUE);
            let inputs = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
            output
                .announce(Feed::of_messages(number.to_string(), inputs.flat_map(futures_util::stream::iter)))
                .await;
            senders.push(sender);
        }
        Self(senders)
    }

    /// Returns when every sink, or its disk buffer, has the message's records. If the wait is cancelled
    /// they may be delivered all the same.
    pub async fn deliver(&self, message: Message) -> Result<(), NotDelivered> {
        self.enqueue(message).await?.await
    }

    /// The first half of [`Self::deliver`], which returns the second. If it is cancelled nothing is delivered.
    pub async fn enqueue(
        &self,
        message: Message,
    ) -> Result<impl Future<Output = Result<(), NotDelivered>> + use<>, NotDelivered> {
        // A stream must always take the same feed, and nothing else is sure to come with each of its messages.
        let name = message.postmark.cluster_name.as_ref().or(message.postmark.stream.as_ref());
        let feed = &self.0[name.map_or(0, |name| xxh3_64(name.as_bytes()) as usize % FEEDS)];
        let (receipt, delivered) = Receipt::new(false);
        feed.send([Input::Message(message), Input::Receipt(receipt)]).await.map_err(|_| NotDelivered)?;
        Ok(async { delivered.await.map(drop).map_err(|_| NotDelivered) })
    }
}
