//! The `host` source: what the program that embeds etcdship hands over.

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

/// A message for the `host` source. `delivered` is dropped if it never will be.
pub struct HostMessage {
    pub message: Message,
    pub delivered: oneshot::Sender<()>,
}

/// Has the `host` source that `build` makes take these messages. False if it makes none.
pub fn feeding<T>(messages: mpsc::Receiver<HostMessage>, build: impl FnOnce() -> T) -> (T, bool) {
    MESSAGES.sync_scope(Cell::new(Some(messages)), || (build(), MESSAGES.with(Cell::take).is_none()))
}

/// Messages that are on their way to the sinks at once.
const UNDER_WAY: usize = 16;

/// Takes what the Fluent Bit plugin, or another program that embeds etcdship, hands over.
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
                .for_each_concurrent(UNDER_WAY, move |message| pass_on(message, message_sender.clone()));
            output.stop.run_until_cancelled(serve).await;
        })
    }
}

async fn pass_on(HostMessage { message, delivered }: HostMessage, message_sender: MessageSender) {
    if message_sender.deliver(message).await.is_ok() {
        // The host may have stopped waiting.
        let _ = delivered.send(());
    }
}
