//! Detects an input's format from its first bytes, decompresses it, and converts its text to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;

use super::skip::is_binary;

pub type Reader = Box<dyn Read + Send>;

/// Enough to reach the magic number in a tar header, and the end of most first lines.
pub const HEAD_BYTES: u64 = 8192;
/// Limit: Layers of compression around a file. The file is not read, and the exit status is 1.
const MAX_LAYERS: usize = 3;
/// Limit: Memory to decompress one xz or zstd file. A file that needs more is not read, and the exit status is 1.
///
/// `xz -9` needs 65 MiB. Only the xz decoder is given this value; zstd has the same limit by default.
const MAX_DECODER_BYTES: u32 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Lines,
    Tar,
    Zip,
}

/// How the stored bytes differ from the content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Utf16,
    Compressed,
}

pub struct Content {
    pub format: Format,
    pub encoding: Encoding,
    /// The start of what `reader` gives.
    pub head: Vec<u8>,
    /// Yields all the data before any damage, even damage within `head`, and then the error.
    pub reader: Reader,
}

/// A form that may hold a log, but needs another tool first.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("it is compressed with bzip2; use bunzip2 first")]
    Bzip2,
    #[error("it is compressed with lz4; use unlz4 first")]
    Lz4,
    #[error("it is a 7z or RAR archive; unpack it first")]
    OtherArchive,
    #[error("it is a binary journal; use journalctl --file first")]
    Journal,
    #[error("it looks like UTF-16 without a byte order mark; use iconv -f UTF-16{0} -t UTF-8 first")]
    Utf16(&'static str),
    #[error("its lines end in carriage returns alone; use tr '\\r' '\\n' first")]
    CarriageReturns,
    #[error("it is compressed more than {MAX_LAYERS} times over")]
    TooManyLayers,
}

pub fn open(mut reader: Reader) -> Result<Content, Unsupported> {
    let mut encoding = Encoding::Plain;
    for _ in 0..=MAX_LAYERS {
        let (head, whole) = peek(reader);
        reader = match head[..] {
            [0x1f, 0x8b, 8, ..] => Box::new(GzipMembers(Some(GzDecoder::new(BufReader::new(whole))))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                match zstd::Decoder::new(whole) {
                    Ok(decoder) => Box::new(decoder),
                    Err(error) => Box::new(Failing(Some(error))),
                }
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let max_kib = MAX_DECODER_BYTES >> 10;
                Box::new(XzReader::new_mem_limit(BufReader::new(Blocking(whole)), true, max_kib))
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                let (head, reader) = peek(Box::new(DecodeReaderBytesBuilder::new().build(whole)));
                let encoding = if encoding == Encoding::Plain { Encoding::Utf16 } else { encoding };
                return Ok(Content { format: format_of(&head)?, encoding, head, reader });
            }
            _ => return Ok(Content { format: format_of(&head)?, encoding, head, reader: whole }),
        };
        encoding = Encoding::Compressed;
    }
    Err(Unsupported::TooManyLayers)
}

fn format_of(head: &[u8]) -> Result<Format, Unsupported> {
    let is_wide = |text: usize| {
        let is_ascii = |unit: &[u8]| unit[1 - text] == 0 && matches!(unit[text], b'\t'..=b'~');
        head.get(..32).is_some_and(|start| start.chunks(2).all(is_ascii))
    };
    let has_inner_return = head.split_last().is_some_and(|(_, start)| start.contains(&b'\r'));
    match head {
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[..257].contains(&0) => {
            Ok(Format::Tar)
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Format::Zip),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Err(Unsupported::Bzip2),
        [0x04, 0x22, 0x4d, 0x18, ..] => Err(Unsupported::Lz4),
        [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', 0x1a, ..] => Err(Unsupported::OtherArchive),
        _ if head.starts_with(b"LPKSHHRH") => Err(Unsupported::Journal),
        _ if is_wide(0) => Err(Unsupported::Utf16("LE")),
        _ if is_wide(1) => Err(Unsupported::Utf16("BE")),
        _ if has_inner_return && !head.contains(&b'\n') && !is_binary(head) => {
            Err(Unsupported::CarriageReturns)
        }
        _ => Ok(Format::Lines),
    }
}

/// The first bytes, and a reader that still has them. A first line on a slow pipe does not wait for more.
fn peek(mut reader: Reader) -> (Vec<u8>, Reader) {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    let rest: Reader = loop {
        let wanted = HEAD_BYTES - head.len() as u64;
        match reader.by_ref().take(wanted).read_to_end(&mut head) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => break Box::new(Failing(Some(error))),
            Err(_) if !head.contains(&b'\n') => {}
            _ => break reader,
        }
    };
    (head.clone(), Box::new(Cursor::new(head).chain(rest)))
}

/// Skips the leading NULs that are left when a file is truncated under a writer without `O_APPEND`. Returns their
/// number too.
pub fn skip_hole(mut text: Reader) -> io::Result<(u64, Reader)> {
    let (mut buffer, mut offset) = ([0; 4096], 0);
    loop {
        let count = Blocking(&mut text).read(&mut buffer)?;
        let zeros = buffer[..count].iter().take_while(|&&byte| byte == 0).count();
        offset += zeros as u64;
        if zeros < count || count == 0 {
            return Ok((offset, Box::new(Cursor::new(buffer[zeros..count].to_vec()).chain(text))));
        }
    }
}

/// Returns an error that occurred while reading ahead.
struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Retries on `WouldBlock`, for decoders that cannot resume after it. It does not spin, as `Pipe` waits before it
/// returns `WouldBlock` again.
pub struct Blocking<R>(pub R);

impl<R: Read> Read for Blocking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

/// Like flate2's `MultiGzDecoder`, but it allows the zeros with which `tar -z` pads its output to a whole block.
struct GzipMembers(Option<GzDecoder<BufReader<Reader>>>);

impl Read for GzipMembers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut().fill_buf()?;
            match rest.iter().take_while(|&&byte| byte == 0).count() {
                0 if rest.is_empty() => self.0 = None,
                0 => self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner())),
                padding => member.get_mut().consume(padding),
            }
        }
        Ok(0)
    }
}
