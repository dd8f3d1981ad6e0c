//! The `host` source.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Source;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostOptions {}

impl Options<Box<dyn Source>> for HostOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        anyhow::bail!("`host` is not built yet")
    }
}
