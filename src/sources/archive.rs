//! Stretches of a file that can be read side by side, as the merge by time needs of a tar archive.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::content::Reader;

/// The most that a compressed or piped archive may unpack to, in the temporary folder.
const MAX_UNPACKED_BYTES: u64 = 32 << 30;

#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    start: u64,
    pub length: u64,
    position: u64,
}

impl Section {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: Arc::new(file), start: 0, position: 0 })
    }

    /// All of a file from `offset` on, however it grows.
    pub fn from_offset(file: Arc<File>, offset: u64) -> Self {
        Self { file, start: offset, length: i64::MAX as u64 - offset, position: 0 }
    }

    /// Copies an archive that can only be read through once into a file that has no name.
    pub fn unpacked(archive: Reader) -> anyhow::Result<Self> {
        let place = || {
            format!(
                "cannot unpack it into {} (set TMPDIR to use another folder)",
                std::env::temp_dir().display()
            )
        };
        let mut file = tempfile::tempfile().with_context(place)?;
        let mut archive = archive.take(MAX_UNPACKED_BYTES);
        loop {
            match io::copy(&mut archive, &mut file) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A download that was cut short still has its first files. Listing them reports the cut.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                copied => break copied.map(drop).with_context(place)?,
            }
        }
        ensure!(archive.limit() > 0, "it unpacks to more than {} GiB", MAX_UNPACKED_BYTES >> 30);
        Ok(Self::whole(file)?)
    }

    /// Calls `found` with the path and the content of each file in this tar archive.
    pub fn list_tar(&self, mut found: impl FnMut(String, Self)) -> anyhow::Result<()> {
        for entry in tar::Archive::new(self.clone()).entries_with_seek()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                let (offset, path) =
                    (entry.raw_file_position(), String::from_utf8_lossy(&entry.path_bytes()).into_owned());
                let length = entry.size().min(self.length.saturating_sub(offset));
                let section =
                    Self { file: Arc::clone(&self.file), start: self.start + offset, length, position: 0 };
                found(path.trim_start_matches("./").to_owned(), section);
                ensure!(length == entry.size(), "the archive is cut short inside {path}");
            }
        }
        Ok(())
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start + self.position.min(self.length))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.length.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
