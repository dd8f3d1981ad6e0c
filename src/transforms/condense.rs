//! The `condense` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CondenseOptions {}

impl Options<Box<dyn Transform>> for CondenseOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        anyhow::bail!("`condense` is not built yet")
    }
}
