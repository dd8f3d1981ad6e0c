//! The `kafka` source.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Source;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {}

impl Options<Box<dyn Source>> for KafkaOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        anyhow::bail!("`kafka` is not built yet")
    }
}
