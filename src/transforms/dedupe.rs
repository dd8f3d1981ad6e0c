//! The `dedupe` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DedupeOptions {}

impl Options<Box<dyn Transform>> for DedupeOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        anyhow::bail!("`dedupe` is not built yet")
    }
}
