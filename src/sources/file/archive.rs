//! Finds the logs in tar and zip archives. An entry's name is never used as a path to write to.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;

use zip::read::{Config, ZipReadOptions};
use zip::unstable::read::ZipIterable;

use super::content::{self, Blocking, Content, Encoding, Format, Reader};
use super::paths::to_text;
use super::siblings::Sibling;
use super::skip::{NotLog, Skipped, not_log};
use super::storage::{Section, TempStore};
use crate::pipeline::Reading;

/// Limit: Levels of archives inside each other. A deeper archive is not read, and the exit status is 1.
const MAX_DEPTH: usize = 3;
/// Limit: Unpacked size of an archive, including the archives inside it. The rest is not read, and the exit status is
/// 1.
const MAX_UNPACKED_BYTES: u64 = 32 << 30;
/// Limit: Entries in an archive, including the archives inside it. The rest are not read, and the exit status is 1.
const MAX_ENTRIES: u64 = 250_000;
/// Limit: Length of an entry's name in an archive. The rest of that archive is not read, and the exit status is 1.
const MAX_NAME_BYTES: usize = 1024;
/// Limit: Headers and padding between two entries of a tar archive. The rest of that archive is not read, and the
/// exit status is 1.
///
/// Long names and attributes are read into memory.
const MAX_HEADER_BYTES: u64 = 16 << 20;
const TAR_BLOCK_BYTES: u64 = 512;
/// How much of an entry is read to decide whether it is a log, before any of it is written to disk.
const FIRST_READ_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error(transparent)]
    Damaged(#[from] io::Error),
    #[error("it is not a whole zip archive ({0})")]
    Zip(#[from] zip::result::ZipError),
    #[error("it is cut short after {0}")]
    CutAfter(String),
    #[error("it is cut short inside {0}")]
    CutInside(String),
    #[error("{1}, inside {0}")]
    DamagedInside(String, io::Error),
    #[error("it is an archive inside {MAX_DEPTH} others")]
    TooDeep,
    #[error("it has a name of over {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

/// An error that ends the whole input, not just one nested archive.
#[derive(Debug, thiserror::Error)]
enum Exhausted {
    #[error("it unpacks to more than {} GiB", MAX_UNPACKED_BYTES >> 30)]
    Bytes,
    #[error("it has over {MAX_ENTRIES} entries")]
    Entries,
    #[error("cannot unpack it into {}: {} (set TMPDIR to use another folder)", std::env::temp_dir().display(), .0)]
    TempStore(io::Error),
}

/// Opens the archives of one search, which share a temporary file.
pub struct Unpacker<'a> {
    reading: &'a Reading,
    pub skipped: Skipped,
    temp_store: Option<TempStore>,
    /// This field and the next two are reset for each input.
    logs: Vec<Sibling>,
    bytes_left: u64,
    entries_left: u64,
}

impl<'a> Unpacker<'a> {
    pub fn new(reading: &'a Reading) -> Self {
        Self {
            reading,
            skipped: Skipped::default(),
            temp_store: None,
            logs: Vec::new(),
            bytes_left: 0,
            entries_left: 0,
        }
    }

    /// Returns the readable logs of an archive, and reports any errors. `stored` is `None` for a pipe.
    pub fn logs_in(&mut self, path: &str, content: Content, stored: Option<Section>) -> Vec<Sibling> {
        (self.bytes_left, self.entries_left) = (MAX_UNPACKED_BYTES, MAX_ENTRIES);
        if let Err(error) = self.open(path, content, stored, 0) {
            self.fail(path, error);
        }
        std::mem::take(&mut self.logs)
    }

    fn fail(&self, path: &str, error: impl std::fmt::Display) {
        self.reading.fail(format_args!("cannot read {path} to its end: {error}"));
    }

    fn open(
        &mut self,
        path: &str,
        content: Content,
        stored: Option<Section>,
        depth: usize,
    ) -> Result<(), Exhausted> {
        let stored = stored.filter(|_| content.encoding == Encoding::Plain);
        let outcome = match content.format {
            _ if depth == MAX_DEPTH => Err(ArchiveError::TooDeep),
            Format::Zip => self.open_zip(path, content.reader, stored, depth),
            _ => self.open_tar(path, content.reader, stored, depth),
        };
        match outcome {
            Err(ArchiveError::Exhausted(error)) => return Err(error),
            Err(error) => self.fail(path, error),
            Ok(()) => {}
        }
        Ok(())
    }

    fn open_tar(
        &mut self,
        path: &str,
        reader: Reader,
        stored: Option<Section>,
        depth: usize,
    ) -> Result<(), ArchiveError> {
        let meter = Meter::default();
        let mut archive = tar::Archive::new(TarInput { reader, stored: stored.clone(), meter: &meter });
        // This finds archives that were joined, and reads on to the checksum of any compression.
        archive.set_ignore_zeros(true);
        let mut entries = if stored.is_some() { archive.entries_with_seek()? } else { archive.entries()? };
        let (mut last_name, mut last_end) = ("its first header".to_owned(), 0);
        loop {
            meter.allowance.set(MAX_HEADER_BYTES);
            let Some(mut entry) = entries.next().transpose()? else { break };
            self.spend(MAX_HEADER_BYTES - meter.allowance.replace(u64::MAX))?;
            let name = self.name(&entry.path_bytes())?;
            let (entry_path, kind) = (format!("{path}/{name}"), entry.header().entry_type());
            let (start, is_file) = (meter.position.get(), kind.is_file() || kind.is_contiguous());
            if kind.is_symlink() || kind.is_hard_link() {
                self.skipped.add(NotLog::Link, &entry_path);
            }
            let is_whole = if let Some(stored) = stored.as_ref().filter(|_| is_file) {
                let length = entry.size().min(stored.size()?.saturating_sub(start));
                self.add(entry_path, stored.part(start, length), depth)?;
                last_end = start + length;
                length == entry.size()
            } else {
                let damaged = |error| ArchiveError::DamagedInside(name.clone(), error);
                if is_file || kind.is_gnu_sparse() {
                    self.unpack(entry_path, &mut entry, depth)?.map_err(damaged)?;
                }
                self.copy(&mut entry, |_, _| Ok(()))?.map_err(damaged)?;
                last_end = meter.position.get();
                !meter.has_ended.get()
            };
            if !is_whole {
                return Err(ArchiveError::CutInside(name));
            }
            last_name = name;
        }
        let end = stored.map_or(Ok(meter.position.get()), |stored| stored.size())?;
        // Only the block of zeros at its end tells a whole archive from one that is cut between two entries.
        let is_whole = end >= last_end.next_multiple_of(TAR_BLOCK_BYTES) + TAR_BLOCK_BYTES;
        if is_whole { Ok(()) } else { Err(ArchiveError::CutAfter(last_name)) }
    }

    fn open_zip(
        &mut self,
        path: &str,
        reader: Reader,
        stored: Option<Section>,
        depth: usize,
    ) -> Result<(), ArchiveError> {
        // Its list of entries is at its end, so it cannot be read as it comes.
        let (stored, damage) = match stored {
            Some(stored) => (stored, Ok(())),
            None => self.store(&mut Blocking(reader))?,
        };
        // `ZipArchive` holds the whole list in memory, and hides an entry behind a later one of the same name.
        let mut archive = match ZipIterable::try_new(io::BufReader::new(stored.at(0)), Config::default()) {
            Ok(archive) => archive,
            Err(error) => return Err(damage.map_or_else(ArchiveError::from, |()| error.into())),
        };
        for entry in archive.files()? {
            let (entry, mut body) = (entry?, stored.at(0));
            let entry_path = format!("{path}/{}", self.name(entry.name_raw())?);
            if entry.is_symlink() {
                self.skipped.add(NotLog::Link, &entry_path);
            } else if !entry.is_dir() {
                let outcome = match entry.with_reader(&mut body, ZipReadOptions::new()) {
                    Ok(mut file) => self.unpack(entry_path.clone(), &mut file, depth)?,
                    Err(error) => Err(error.into()),
                };
                outcome.unwrap_or_else(|error| self.fail(&entry_path, error));
            }
        }
        Ok(damage?)
    }

    /// Counts an entry, and gives its name as text.
    fn name(&mut self, raw: &[u8]) -> Result<String, ArchiveError> {
        self.entries_left = self.entries_left.checked_sub(1).ok_or(Exhausted::Entries)?;
        if raw.len() > MAX_NAME_BYTES {
            return Err(ArchiveError::LongName);
        }
        Ok(to_text(OsStr::from_bytes(raw)).trim_start_matches("./").to_owned())
    }

    /// Copies an entry that cannot be read in place to the temporary file. The data before any damage is kept.
    fn unpack(
        &mut self,
        path: String,
        entry: &mut dyn Read,
        depth: usize,
    ) -> Result<io::Result<()>, Exhausted> {
        let mut start = Vec::new();
        let damage = entry.take(FIRST_READ_BYTES).read_to_end(&mut start).map(drop);
        if let Ok(Content { format: Format::Lines, head, .. }) =
            content::open(Box::new(Cursor::new(start.clone())))
            && damage.is_ok()
            && let Some(kind) = not_log(&path, &head)
        {
            self.skipped.add(kind, &path);
            return self.spend(start.len() as u64).map(Ok);
        }
        let rest = entry.take(if damage.is_ok() { u64::MAX } else { 0 });
        let (section, later_damage) = self.store(&mut start.chain(rest))?;
        self.add(path, section, depth)?;
        Ok(damage.and(later_damage))
    }

    fn add(&mut self, path: String, section: Section, depth: usize) -> Result<(), Exhausted> {
        if section.size().is_ok_and(|size| size == 0) {
            return Ok(());
        }
        match content::open(Box::new(section.clone())) {
            Ok(Content { format: Format::Lines, head, .. }) => match not_log(&path, &head) {
                Some(kind) => self.skipped.add(kind, &path),
                None => self.logs.push(Sibling::in_archive(path, section)),
            },
            Ok(archive) => self.open(&path, archive, Some(section), depth + 1)?,
            Err(error) => self.reading.fail(format_args!("cannot read {path}: {error}")),
        }
        Ok(())
    }

    /// Copies into the temporary file, up to any damage, which it returns too.
    fn store(&mut self, reader: &mut dyn Read) -> Result<(Section, io::Result<()>), Exhausted> {
        let start = self.temp_store()?.length;
        let damage =
            self.copy(reader, |this, bytes| this.temp_store()?.append(bytes).map_err(Exhausted::TempStore))?;
        Ok((self.temp_store()?.since(start), damage))
    }

    fn temp_store(&mut self) -> Result<&mut TempStore, Exhausted> {
        let temp_store =
            self.temp_store.take().map_or_else(TempStore::new, Ok).map_err(Exhausted::TempStore)?;
        Ok(self.temp_store.insert(temp_store))
    }

    /// Keeps the reader's errors apart from those of the temporary folder, which `io::copy` does not.
    fn copy(
        &mut self,
        reader: &mut dyn Read,
        mut write: impl FnMut(&mut Self, &[u8]) -> Result<(), Exhausted>,
    ) -> Result<io::Result<()>, Exhausted> {
        let mut buffer = [0; 32 << 10];
        loop {
            match reader.read(&mut buffer) {
                Ok(count @ 1..) => {
                    self.spend(count as u64)?;
                    write(self, &buffer[..count])?;
                }
                ended => return Ok(ended.map(drop)),
            }
        }
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Exhausted> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Exhausted::Bytes)?;
        Ok(())
    }
}

/// Tracks and bounds what the `tar` crate reads, as the crate does neither.
#[derive(Default)]
struct Meter {
    position: Cell<u64>,
    /// How much more it may read.
    allowance: Cell<u64>,
    has_ended: Cell<bool>,
}

struct TarInput<'a> {
    reader: Reader,
    /// Read instead of `reader` if present, as it can seek.
    stored: Option<Section>,
    meter: &'a Meter,
}

impl Read for TarInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Meter { position, allowance, has_ended } = self.meter;
        let count = match &mut self.stored {
            Some(stored) => stored.read(buffer)?,
            None => Blocking(&mut self.reader).read(buffer)?,
        };
        let too_long = || io::Error::other(format!("it has a header of over {} MiB", MAX_HEADER_BYTES >> 20));
        allowance.set(allowance.get().checked_sub(count as u64).ok_or_else(too_long)?);
        position.set(position.get() + count as u64);
        has_ended.set(count == 0 && !buffer.is_empty());
        Ok(count)
    }
}

impl Seek for TarInput<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.meter.position.set(self.stored.as_mut().ok_or(ErrorKind::NotSeekable)?.seek(to)?);
        Ok(self.meter.position.get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_ends_where_its_entries_or_its_bytes_run_out_and_keeps_its_logs() {
        let mut archive = tar::Builder::new(Vec::new());
        for name in ["a.log", "b.log", "c.log"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(10_000);
            archive.append_data(&mut header, name, &[b'\n'; 10_000][..]).unwrap();
        }
        let (archive, reading) = (archive.into_inner().unwrap(), Reading::default());
        let open = |bytes_left, entries_left| {
            let mut unpacker = Unpacker { bytes_left, entries_left, ..Unpacker::new(&reading) };
            let content = content::open(Box::new(Cursor::new(archive.clone()))).unwrap();
            (unpacker.open("bundle", content, None, 0), unpacker.logs.len())
        };
        assert!(matches!(open(40_000, 3), (Ok(()), 3)));
        assert!(matches!(open(40_000, 2), (Err(Exhausted::Entries), 2)));
        assert!(matches!(open(15_000, 3), (Err(Exhausted::Bytes), 1)));
    }
}
