//! The `route` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteOptions {}

impl Options<Vec<Box<dyn Transform>>> for RouteOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Vec<Box<dyn Transform>>> {
        anyhow::bail!("`route` is not built yet")
    }
}
