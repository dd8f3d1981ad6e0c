//! Http

use serde::Deserialize;

use crate::options::{Options, Period};
use crate::pipeline::Sink;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpOptions {
    uri: String,
    request: Option<serde_json::Value>,
    retry_for: Option<Period>,
}

impl Options<Box<dyn Sink>> for HttpOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        anyhow::bail!("this sink cannot send yet")
    }
}
