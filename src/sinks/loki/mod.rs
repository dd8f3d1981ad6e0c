//! Loki

use serde::Deserialize;

use crate::options::{Options, Period};
use crate::pipeline::Sink;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LokiOptions {
    endpoint: String,
    tenant_id: Option<String>,
    timestamp: Option<String>,
    retry_for: Option<Period>,
}

impl Options<Box<dyn Sink>> for LokiOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        anyhow::bail!("this sink cannot send yet")
    }
}
