//! The `stdin` source.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::inputs::{Listing, Stored};
use crate::options::Options;
use crate::pipeline::{Source, SourceOutput};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdinOptions {
    /// Whether it is a live log: records pass at once, and the sinks never give up.
    #[serde(default)]
    follow: bool,
}

impl Options<Box<dyn Source>> for StdinOptions {
    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        Ok(self)
    }
}

impl Source for StdinOptions {
    fn is_live(&self) -> bool {
        self.follow
    }

    fn is_pipe(&self) -> bool {
        true
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (reading, stop) = (Arc::clone(&output.reading), output.stop.clone());
            let list = move |listing: &mut Listing| {
                let stdin = std::io::stdin().as_fd().try_clone_to_owned();
                match stdin.and_then(|stdin| Stored::of(File::from(stdin), None, &stop)) {
                    Ok(stored) => listing.add(None, stored, true),
                    Err(error) => reading.fail(format_args!("cannot read stdin: {error}")),
                }
            };
            Listing::announce_from(list, &output).await;
        })
    }
}
