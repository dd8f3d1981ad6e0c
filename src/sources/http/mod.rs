//! The `http` source.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Source;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpOptions {}

impl Options<Box<dyn Source>> for HttpOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        anyhow::bail!("`http` is not built yet")
    }
}
