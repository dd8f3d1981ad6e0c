//! Replaces a file in one step.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// After a crash or a power cut, either the old file or the new one is there, whole. Only its owner can read it.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let temporary = path.with_added_extension("new");
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    let mut buffered = BufWriter::with_capacity(64 << 10, &file);
    write(&mut buffered)?;
    buffered.flush()?;
    file.sync_data()?;
    fs::rename(temporary, path)?;
    File::open(folder)?.sync_all()
}
