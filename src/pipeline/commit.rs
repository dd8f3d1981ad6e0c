//! Acknowledgements for sources whose senders wait for delivery, and the state that moves with a Kafka partition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

/// Travels behind a feed's messages, and is answered once every sink has acknowledged all of their records.
/// It is dropped if that will never be.
pub struct CommitToken {
    /// Whether the answer is to hold the state of the feed's clusters, just after those messages.
    pub wants_state: bool,
    pub(super) answer: oneshot::Sender<KeyedState>,
}

impl CommitToken {
    pub fn new(wants_state: bool) -> (Self, oneshot::Receiver<KeyedState>) {
        let (answer, answered) = oneshot::channel();
        (Self { wants_state, answer }, answered)
    }
}

/// One feed's part of a pipeline's state, from which another instance can go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyedState {
    pub decoder: Value,
    /// By the transform's name.
    pub(super) transforms: BTreeMap<String, Value>,
}

impl KeyedState {
    pub fn of_decoder(decoder: Value) -> Self {
        Self { decoder, ..Self::default() }
    }

    #[cfg(feature = "kafka")]
    pub fn nested_states(&self) -> impl Iterator<Item = &Value> {
        self.transforms.values().chain([&self.decoder])
    }
}
