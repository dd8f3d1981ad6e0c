//! Kafka

use serde::Deserialize;

use crate::options::{Options, Period};
use crate::pipeline::Sink;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {
    bootstrap_servers: String,
    topic: String,
    librdkafka_options: Option<std::collections::BTreeMap<String, String>>,
    retry_for: Option<Period>,
}

impl Options<Box<dyn Sink>> for KafkaOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        anyhow::bail!("this sink cannot send yet")
    }
}
