//! Files that are appended to.

mod open_files;
mod writer;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use rustix::fs::Access;
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Deserialize;

use super::lines;
use super::template::{Names, Naming, Spelling, Template};
use crate::codecs::{Codec, Encoding};
use crate::delivery::{Encode, Encoded, Sink, SinkInput};
use crate::options::{Fault, Mention, Options};
use crate::record::Batch;
use open_files::OpenFiles;
use writer::Writer;

const PATHS: Naming = Naming {
    path: &["path"],
    cap_key: "max_files",
    has_dates: true,
    spelling: Spelling::Plain,
    is_valid: |path| Path::new(path).file_name().is_some() && path.split('/').all(|name| name.len() <= 255),
    rule: "this must name a file, with at most 255 bytes between slashes",
};

/// Appends records to files, one on each line. A batch is synced before it is acknowledged. If a file ends in a torn
/// line, that line is ended first. The path is opened again when the file has been moved or deleted, so logrotate
/// needs no signal. A live pipeline waits out a full disk as it would an outage; a finite run fails.
///
/// The probe checks that the file, or its nearest existing folder, is writable.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOptions {
    /// The file to append to. It and its directories are created if they are missing. It may hold
    /// `{{ field }}`, and `%Y`, `%m`, `%d`, `%H` or `%F` for the record's time in UTC.
    path: String,
    /// The most files in a day. Further records share one. Default: 1000.
    #[serde(default = "default_max_files")]
    max_files: usize,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
    /// Who may read the files that it creates, as far as the umask allows: `owner`, `group` or `all`. Default: `owner`.
    #[serde(default)]
    readable_by: Readers,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Readers {
    #[default]
    Owner,
    Group,
    All,
}

fn default_max_files() -> usize {
    1000
}

impl Options<Box<dyn Sink>> for FileOptions {
    fn check(&self) -> Vec<Fault> {
        PATHS.check(&self.path, self.max_files).into_iter().chain(self.encoding.check()).collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        [Template::mentions(&self.path, PATHS.path), self.encoding.mentions()].concat()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let codec = self.encoding.codec();
        let mode = match self.readable_by {
            Readers::Owner => 0o600,
            Readers::Group => 0o640,
            Readers::All => 0o644,
        };
        Ok(Box::new(Files { paths: PATHS.names(&self.path, self.max_files)?, name: self.path, codec, mode }))
    }
}

struct Files {
    name: String,
    paths: Names,
    codec: Codec,
    mode: u32,
}

impl Encode for Files {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        self.codec.encode(batch, out);
        let mut paths = self.paths.of_batch(&mut out.groups);
        out.items.iter_mut().zip(batch.iter()).for_each(|(item, record)| item.group = paths.index(record));
    }
}

impl Sink for Files {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let (name, writer, mut files) = (self.name.clone(), Writer::new(&input), OpenFiles::new(self.mode));
        let constant = self.paths.constant().map(Arc::from);
        let write = move |batches| {
            // A path that is wrong is better found now than at the first record. A full disk may pass.
            if let Some(Err(error)) = constant.map(|path| files.get(&path))
                && !matches!(Errno::from_io_error(&error), Some(Errno::NOSPC | Errno::DQUOT | Errno::IO))
            {
                return Err(error.into());
            }
            writer.run(&mut files, batches)
        };
        Box::pin(async move { lines::write_on_thread(&name, input, *self, write).await })
    }

    fn waits_out_outages(&self) -> bool {
        true
    }

    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async move {
            let path = std::path::absolute(self.paths.example())?;
            let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(&path);
            let fault = || format!("cannot write to {}", nearest.display());
            ensure!(nearest != path || !nearest.is_dir(), "{}: it is a directory", fault());
            ensure!(nearest == path || nearest.is_dir(), "{}: it is not a directory", fault());
            rustix::fs::access(nearest, Access::WRITE_OK).with_context(fault)?;
            Ok(format!("{} is writable", nearest.display()))
        })
    }
}
