//! The `host` source: messages from the program that embeds etcdship.

use std::cell::Cell;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::message_sender::MessageSender;
use crate::options::Options;
use crate::pipeline::{Source, SourceOutput};
use crate::record::Message;

tokio::task_local! {
    /// Set while an embedded pipeline is built, as a component is built from its options alone.
    static MESSAGES: Cell<Option<mpsc::Receiver<HostMessage>>>;
}

/// A message for the `host` source. `delivered` fires on delivery, and is dropped if the message is never delivered.
pub struct HostMessage {
    pub message: Message,
    pub delivered: oneshot::Sender<()>,
}

/// Runs `build`, and gives `messages` to the `host` source that it creates. Also returns whether it created one.
pub fn feeding<T>(messages: mpsc::Receiver<HostMessage>, build: impl FnOnce() -> T) -> (T, bool) {
    MESSAGES.sync_scope(Cell::new(Some(messages)), || (build(), MESSAGES.with(Cell::take).is_none()))
}

/// Messages that may wait for delivery at the same time.
const MAX_IN_FLIGHT: usize = 16;

/// Receives messages from the Fluent Bit plugin, or from another program that embeds etcdship. A message is
/// acknowledged once every sink, or its disk buffer, has its records. A pipeline can have only one `host` source, and
/// `etcdship run` refuses a pipeline that has one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostOptions {}

impl Options<Box<dyn Source>> for HostOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        let unfed = "a `host` source works only in the Fluent Bit plugin, or a program that embeds etcdship";
        let messages = MESSAGES.try_with(Cell::take).ok().context(unfed)?;
        Ok(Box::new(Host(messages.context("a pipeline can have one `host` source only")?)))
    }
}

struct Host(mpsc::Receiver<HostMessage>);

impl Source for Host {
    fn is_live(&self) -> bool {
        true
    }

    fn has_waiting_senders(&self) -> bool {
        true
    }

    fn run(mut self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let message_sender = MessageSender::open(&output).await;
            let messages = futures_util::stream::poll_fn(move |context| self.0.poll_recv(context));
            let serve = messages
                .for_each_concurrent(MAX_IN_FLIGHT, move |message| deliver(message, message_sender.clone()));
            output.stop.run_until_cancelled(serve).await;
        })
    }
}

async fn deliver(HostMessage { message, delivered }: HostMessage, message_sender: MessageSender) {
    if message_sender.deliver(message).await.is_ok() {
        // The host may have stopped waiting.
        let _ = delivered.send(());
    }
}
