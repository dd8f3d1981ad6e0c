//! Knows a log by its content, which unlike its name or its inode survives rotation, copying and compression.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::sources::archive::Section;
use crate::sources::content::{self, Content, Reader};

/// Long enough to get past a start-up banner that is the same every time.
const HEAD_BYTES: u64 = 8192;
const TAIL_BYTES: u64 = 512;

/// Stands for the first `length` bytes of a log, by their start and their end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub length: u64,
    head: u64,
    tail: u64,
}

impl Fingerprint {
    pub fn starts_like(self, other: Self) -> bool {
        // Every file of a writer that does not append starts with the same hole.
        let is_telling =
            self.length.min(other.length) >= HEAD_BYTES && self.head != xxh3_64(&[0; HEAD_BYTES as usize]);
        is_telling && self.head == other.head
    }
}

/// An open file. Holding it keeps its data after a deletion, and its inode from being used again.
#[derive(Clone)]
pub struct Log {
    file: Arc<File>,
    pub inode: (u64, u64),
    /// Whether its text is not its bytes, so that it can only be read from its start.
    pub is_encoded: bool,
    /// Of an encoded log that has been unpacked to its end, which is too slow to do twice.
    unpacked: OnceLock<Fingerprint>,
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut log = Self {
            file: Arc::new(file),
            inode: (metadata.dev(), metadata.ino()),
            is_encoded: false,
            unpacked: OnceLock::new(),
        };
        let mut start = [0; 4];
        let count = log.file.read_at(&mut start, 0)?;
        log.is_encoded = matches!(
            start[..count],
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]
        );
        match content::open(log.stored_from(0)) {
            Ok((Content::Tar(_), _)) => {
                Err(io::Error::other("an archive can be read only once, without --follow or --state-dir"))
            }
            Err(error) if !log.is_encoded => Err(error),
            _ => Ok(log),
        }
    }

    /// Its size as stored, and whether it still has a name.
    pub fn status(&self) -> io::Result<(u64, bool)> {
        self.file.metadata().map(|metadata| (metadata.len(), metadata.nlink() > 0))
    }

    fn stored_from(&self, offset: u64) -> Reader {
        Box::new(Section::from_offset(Arc::clone(&self.file), offset))
    }

    pub fn text_from(&self, offset: u64) -> io::Result<Reader> {
        if !self.is_encoded {
            return Ok(self.stored_from(offset));
        }
        let mut text = content::open(self.stored_from(0))?.0.into_reader();
        io::copy(&mut text.by_ref().take(offset), &mut io::sink())?;
        Ok(text)
    }

    /// Of all that it holds now. `None` if it cannot be read to its end.
    pub fn whole(&self) -> Option<Fingerprint> {
        if !self.is_encoded {
            return self.fingerprint(self.status().ok()?.0);
        }
        if self.unpacked.get().is_none() {
            let mut edges = Edges::default();
            io::copy(&mut self.text_from(0).ok()?, &mut edges).ok()?;
            self.unpacked.get_or_init(|| edges.fingerprint());
        }
        self.unpacked.get().copied()
    }

    /// `None` if it is shorter, or cannot be read that far.
    pub fn fingerprint(&self, length: u64) -> Option<Fingerprint> {
        Some(Fingerprint { length, head: self.head(length)?, tail: self.tail(length)? })
    }

    /// Whether it starts with the bytes that `fingerprint` stands for.
    pub fn continues(&self, fingerprint: Fingerprint) -> bool {
        let Fingerprint { length, head, tail } = fingerprint;
        match self.unpacked.get() {
            Some(whole) if whole.length <= length => *whole == fingerprint,
            // The head alone rules out most, without unpacking the rest.
            _ => self.head(length) == Some(head) && self.tail(length) == Some(tail),
        }
    }

    /// Whether it is the start of what `fingerprint` stands for, as far as the head can tell.
    pub fn is_start_of(&self, fingerprint: Fingerprint) -> bool {
        self.whole().is_some_and(|whole| whole.length < fingerprint.length && whole.starts_like(fingerprint))
    }

    pub fn has_at(&self, offset: u64, bytes: &[u8]) -> bool {
        self.hash(offset, bytes.len() as u64) == Some(xxh3_64(bytes))
    }

    fn head(&self, length: u64) -> Option<u64> {
        self.hash(0, length.min(HEAD_BYTES))
    }

    fn tail(&self, length: u64) -> Option<u64> {
        self.hash(length.saturating_sub(TAIL_BYTES), length.min(TAIL_BYTES))
    }

    fn hash(&self, offset: u64, length: u64) -> Option<u64> {
        let mut bytes = vec![0; length as usize];
        self.text_from(offset).ok()?.read_exact(&mut bytes).ok()?;
        Some(xxh3_64(&bytes))
    }
}

/// The ends of what has been read of an encoded log, where going back for them would mean unpacking it all again.
#[derive(Default)]
pub struct Edges {
    head: Vec<u8>,
    tail: Vec<u8>,
    length: u64,
}

impl Edges {
    /// With a reader that stands at `offset`.
    pub fn at(log: &Log, offset: u64) -> io::Result<(Self, Reader)> {
        let (mut edges, mut text) = (Self::default(), log.text_from(0)?);
        if io::copy(&mut text.by_ref().take(offset), &mut edges)? < offset {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((edges, text))
    }

    pub fn add(&mut self, more: &[u8]) {
        self.head.extend_from_slice(&more[..more.len().min(HEAD_BYTES as usize - self.head.len())]);
        self.tail.extend_from_slice(&more[more.len().saturating_sub(TAIL_BYTES as usize)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES as usize));
        self.length += more.len() as u64;
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { length: self.length, head: xxh3_64(&self.head), tail: xxh3_64(&self.tail) }
    }
}

impl io::Write for Edges {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.add(more);
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
