//! Knows a log by its content, which unlike its name or its inode survives rotation, copying and compression.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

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
        self.length.min(other.length) >= HEAD_BYTES && self.head == other.head
    }
}

/// An open file. Holding it keeps its data after a deletion, and its inode from being used again.
#[derive(Clone)]
pub struct Log {
    file: Arc<File>,
    pub inode: (u64, u64),
    /// Whether its text is not its bytes, so that it can only be read from its start.
    pub is_encoded: bool,
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut log =
            Self { file: Arc::new(file), inode: (metadata.dev(), metadata.ino()), is_encoded: false };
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

    pub fn text_length(&self) -> io::Result<u64> {
        if self.is_encoded {
            io::copy(&mut self.text_from(0)?, &mut io::sink())
        } else {
            Ok(self.status()?.0)
        }
    }

    /// `None` if it is shorter, or cannot be read that far.
    pub fn fingerprint(&self, length: u64) -> Option<Fingerprint> {
        let tail_start = length.saturating_sub(TAIL_BYTES);
        Some(Fingerprint {
            length,
            head: self.hash(0, length.min(HEAD_BYTES))?,
            tail: self.hash(tail_start, length - tail_start)?,
        })
    }

    /// Whether it starts with the bytes that `fingerprint` stands for.
    pub fn continues(&self, fingerprint: Fingerprint) -> bool {
        // The head alone rules out most, without unpacking the rest.
        self.hash(0, fingerprint.length.min(HEAD_BYTES)) == Some(fingerprint.head)
            && self.fingerprint(fingerprint.length) == Some(fingerprint)
    }

    /// Whether it is the start of what `fingerprint` stands for, as far as the head can tell.
    pub fn is_start_of(&self, fingerprint: Fingerprint) -> bool {
        let whole = self.text_length().ok().and_then(|length| self.fingerprint(length));
        whole.is_some_and(|whole| whole.length < fingerprint.length && whole.starts_like(fingerprint))
    }

    pub fn has_at(&self, offset: u64, bytes: &[u8]) -> bool {
        self.hash(offset, bytes.len() as u64) == Some(xxh3_64(bytes))
    }

    fn hash(&self, offset: u64, length: u64) -> Option<u64> {
        let mut bytes = vec![0; length as usize];
        self.text_from(offset).ok()?.read_exact(&mut bytes).ok()?;
        Some(xxh3_64(&bytes))
    }
}

/// The ends of what has been read of an encoded log, where going back for them would mean unpacking it all again.
pub struct Edges {
    head: Vec<u8>,
    tail: Vec<u8>,
    length: u64,
}

impl Edges {
    /// With a reader that stands at `offset`.
    pub fn at(log: &Log, offset: u64) -> io::Result<(Self, Reader)> {
        let (mut edges, mut text) =
            (Self { head: Vec::new(), tail: Vec::new(), length: 0 }, log.text_from(0)?);
        let mut buffer = vec![0; 64 << 10];
        while edges.length < offset {
            let wanted = (offset - edges.length).min(buffer.len() as u64) as usize;
            text.read_exact(&mut buffer[..wanted])?;
            edges.add(&buffer[..wanted]);
        }
        Ok((edges, text))
    }

    pub fn add(&mut self, more: &[u8]) -> Fingerprint {
        self.head.extend_from_slice(&more[..more.len().min(HEAD_BYTES as usize - self.head.len())]);
        self.tail.extend_from_slice(&more[more.len().saturating_sub(TAIL_BYTES as usize)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES as usize));
        self.length += more.len() as u64;
        Fingerprint { length: self.length, head: xxh3_64(&self.head), tail: xxh3_64(&self.tail) }
    }
}
