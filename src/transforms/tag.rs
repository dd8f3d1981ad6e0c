//! The `tag` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagOptions {}

impl Options<Box<dyn Transform>> for TagOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        anyhow::bail!("`tag` is not built yet")
    }
}
