//! The `stdin` source.

use std::fs::File;
use std::os::fd::AsFd;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::read_pipe;
use crate::options::Options;
use crate::pipeline::{Source, SourceOutput};

/// Reads standard input until it closes. Like a file, it may be compressed, or be a tar or zip archive. Its stream is
/// named `stdin`.
///
/// A pipe cannot be read again, so there is no checkpoint: records that are only in memory are lost if etcdship is
/// killed. After SIGINT or SIGTERM the pipe is read a little longer, so that the last lines of an etcd that is
/// shutting down too are not lost.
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
            let open = || Ok(File::from(std::io::stdin().as_fd().try_clone_to_owned()?));
            read_pipe(None, open, 1, &output).await;
        })
    }
}
