//! Identifies a log by its content, which unlike its name or its inode survives rotation, copying and compression.

use std::io::{self, Read};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::content::{self, Content, Encoding, Format, Reader, Unsupported};
use super::storage::{FileId, Section};

/// Long enough to get past a start-up banner that is the same every time.
const HEAD_BYTES: u64 = 8192;
const TAIL_BYTES: u64 = 512;
const START_BYTES: usize = 256;

/// Identifies the first `length` bytes of a log by hashes of their start and their end.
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

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("it is an archive")]
    Archive,
}

/// An open file, or an entry of an archive, that holds lines.
#[derive(Clone)]
pub struct Log {
    pub stored: Section,
    pub encoding: Encoding,
    /// Its stored size when it was opened. `encoding`, `start` and `unpacked` describe the file at that size.
    pub opened_size: u64,
    /// The first bytes of its text, which tell most logs apart without a read.
    start: Arc<[u8]>,
    /// For an encoded log, which is too slow to decode twice: the fingerprint of its text, and whether it ended
    /// without an error.
    unpacked: Arc<OnceLock<(Fingerprint, bool)>>,
}

impl Log {
    pub fn open(stored: Section) -> Result<Self, OpenError> {
        let opened_size = stored.size()?;
        let Content { format: Format::Lines, encoding, head, .. } = content::open(Box::new(stored.at(0)))?
        else {
            return Err(OpenError::Archive);
        };
        let start = head[..head.len().min(START_BYTES)].into();
        Ok(Self { stored, encoding, opened_size, start, unpacked: Arc::default() })
    }

    pub fn id(&self) -> FileId {
        self.stored.id
    }

    /// Whether it is compressed or UTF-16, and so can only be read from its start.
    pub fn is_encoded(&self) -> bool {
        self.encoding != Encoding::Plain
    }

    /// Whether one could be a copy of the other, by how they started when they were opened.
    pub fn starts_like(&self, other: &Self) -> bool {
        self.start.starts_with(&other.start) || other.start.starts_with(&self.start)
    }

    pub fn text_from(&self, offset: u64) -> io::Result<Reader> {
        if !self.is_encoded() {
            return Ok(Box::new(self.stored.at(offset)));
        }
        let mut text = content::open(Box::new(self.stored.at(0))).map_err(io::Error::other)?.reader;
        io::copy(&mut text.by_ref().take(offset), &mut io::sink())?;
        Ok(text)
    }

    /// The fingerprint of its current content. `None` if it cannot be read to its end.
    pub fn whole(&self) -> Option<Fingerprint> {
        if !self.is_encoded() {
            return self.fingerprint(self.stored.size().ok()?);
        }
        let (fingerprint, is_whole) = self.unpack();
        is_whole.then_some(fingerprint)
    }

    /// The fingerprint of an encoded log up to any damage.
    pub fn readable_part(&self) -> Fingerprint {
        self.unpack().0
    }

    fn unpack(&self) -> (Fingerprint, bool) {
        *self.unpacked.get_or_init(|| {
            let mut edges = Edges::default();
            let outcome = self.text_from(0).and_then(|mut text| io::copy(&mut text, &mut edges));
            (edges.fingerprint(), outcome.is_ok())
        })
    }

    /// The fingerprint of the first `length` bytes. `None` if the log is shorter, or cannot be read that far.
    pub fn fingerprint(&self, length: u64) -> Option<Fingerprint> {
        Some(Fingerprint { length, head: self.head(length)?, tail: self.tail(length)? })
    }

    /// Whether it starts with the bytes that `fingerprint` stands for.
    pub fn continues(&self, fingerprint: Fingerprint) -> bool {
        let Fingerprint { length, head, tail } = fingerprint;
        match self.unpacked.get() {
            Some((whole, true)) if whole.length <= length => *whole == fingerprint,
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

/// The first and last bytes read from an encoded log. They give its fingerprint without decoding it again.
#[derive(Default)]
pub struct Edges {
    head: Vec<u8>,
    tail: Vec<u8>,
    pub length: u64,
}

impl Edges {
    /// The edges of the first `offset` bytes, and a reader that continues from there.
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
