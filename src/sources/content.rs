//! Tells what an input holds by its first bytes, and gives text as UTF-8.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub type Reader = Box<dyn Read + Send>;

/// Enough to reach the mark in a tar header, and the end of most first lines.
const HEAD_BYTES: u64 = 4096;
/// Compression inside compression.
const MAX_LAYERS: usize = 3;

pub enum Content {
    Text(Reader),
    /// Not text, by its look. It can still be read as lines.
    Binary(Reader),
    Tar(Reader),
}

impl Content {
    pub fn into_reader(self) -> Reader {
        let (Self::Text(reader) | Self::Binary(reader) | Self::Tar(reader)) = self;
        reader
    }
}

/// Takes off any compression. Returns whether there was some, too.
pub fn open(mut reader: Reader) -> io::Result<(Content, bool)> {
    for layer in 0..=MAX_LAYERS {
        let head = read_head(&mut reader)?;
        let whole: Reader = Box::new(Cursor::new(head.clone()).chain(reader));
        reader = match head[..] {
            [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::new(whole))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::new(whole)?)
            }
            _ => return Ok((uncompressed(&head, whole)?, layer > 0)),
        };
    }
    Err(io::Error::other("it is compressed too many times over"))
}

fn uncompressed(head: &[u8], reader: Reader) -> io::Result<Content> {
    let unsupported = |what: &str, tool: &str| {
        Err(io::Error::new(
            ErrorKind::Unsupported,
            format!("it is {what}, which etcdship does not read; use {tool} first"),
        ))
    };
    let utf16 =
        |encoding, reader| Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(reader));
    Ok(match head {
        _ if head.get(257..262) == Some(b"ustar") => Content::Tar(reader),
        [b'P', b'K', 3, 4, ..] => return unsupported("a zip archive", "unzip"),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => return unsupported("compressed with xz", "xz -d"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            return unsupported("compressed with bzip2", "bunzip2");
        }
        _ if head.starts_with(b"LPKSHHRH") => return unsupported("a binary journal", "journalctl --file"),
        [0xff, 0xfe, ..] | [(1..), 0, (1..), 0, (1..), 0, ..] => Content::Text(utf16(UTF_16LE, reader)),
        [0xfe, 0xff, ..] | [0, (1..), 0, (1..), 0, (1..), ..] => Content::Text(utf16(UTF_16BE, reader)),
        // NULs alone at the start are the hole that copytruncate leaves in a log.
        _ if head.iter().skip_while(|&&byte| byte == 0).any(|&byte| byte == 0) => Content::Binary(reader),
        _ if ends_lines_with_returns(head) => Content::Text(Box::new(ReturnsAsNewlines(reader))),
        _ => Content::Text(reader),
    })
}

/// Waits for no more than it takes to decide, so that a first line on a slow pipe is not held up.
fn read_head(reader: &mut Reader) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    loop {
        let wanted = HEAD_BYTES - head.len() as u64;
        match reader.take(wanted).read_to_end(&mut head) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && !head.contains(&b'\n') => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock && head.is_empty() => return Err(error),
            _ => return Ok(head),
        }
    }
}

fn ends_lines_with_returns(head: &[u8]) -> bool {
    !head.contains(&b'\n') && head.split_last().is_some_and(|(_, start)| start.contains(&b'\r'))
}

struct ReturnsAsNewlines(Reader);

impl Read for ReturnsAsNewlines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}
