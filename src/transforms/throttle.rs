//! The `throttle` transform.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Options;
use crate::pipeline::Transform;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ThrottleOptions {}

impl Options<Box<dyn Transform>> for ThrottleOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        anyhow::bail!("`throttle` is not built yet")
    }
}
