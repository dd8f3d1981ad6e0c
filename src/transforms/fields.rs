//! The `fields` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldsOptions {}

impl Options<Box<dyn Transform>> for FieldsOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        anyhow::bail!("`fields` is not built yet")
    }
}
