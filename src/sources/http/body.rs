//! Reads and decompresses a body, claiming memory before it is allocated.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap};
use zstd::zstd_safe::{self, zstd_sys::ZSTD_ErrorCode};

use super::refusal::Refusal;
use super::request::MemoryClaim;
use crate::record;

/// Limit: Lines in one request to the `http` source. The answer is 413.
///
/// That is a second's work, and more than any batch of real lines has.
pub const MAX_LINES: usize = 500_000;
/// How much is unpacked before other tasks get a turn.
const STEP: usize = 128 << 10;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
const SNAPPY_FRAME_MAGIC: &[u8] = b"\xff\x06\0\0sNaPpY";
/// zstd returns the code of an error negated.
const ZSTD_NEEDS_ROOM: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    /// With zlib's header, as the Collector sends it, or without, as Loki expects it.
    Deflate,
    Zstd,
    /// One block, or the framed form.
    Snappy,
}

impl Compression {
    pub fn declared(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let name = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
        Ok(Some(match &name.unwrap_or_default()[..] {
            b"" | b"identity" => return Ok(None),
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" | b"zlib" => Self::Deflate,
            b"zstd" => Self::Zstd,
            b"snappy" | b"x-snappy-framed" => Self::Snappy,
            _ => return Err(Refusal::Encoding),
        }))
    }

    /// `curl --data-binary @etcd.log.gz` declares nothing.
    pub fn detected(body: &[u8]) -> Option<Self> {
        body.starts_with(&GZIP_MAGIC).then_some(Self::Gzip)
    }

    fn damaged(self) -> Refusal {
        Refusal::Damaged(match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Snappy => "snappy",
        })
    }
}

pub async fn read(body: &mut Incoming, limit: u64, claim: &mut MemoryClaim) -> Result<Vec<u8>, Refusal> {
    let mut buffer = Buffer {
        bytes: Vec::new(),
        limit: ("max_body_size", limit),
        stated: body.size_hint().lower(),
        beside: 0,
        claim,
    };
    // Memory is claimed as the bytes come, or a few stalled uploads would shut everyone out.
    if buffer.stated > limit {
        return Err(Refusal::TooLarge("max_body_size", limit));
    }
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| Refusal::Broken)?.into_data().unwrap_or_default();
        buffer.append(&data)?;
    }
    buffer.finish()
}

pub async fn unpack(
    packed: Vec<u8>,
    compression: Compression,
    limit: u64,
    claim: &mut MemoryClaim,
) -> Result<Vec<u8>, Refusal> {
    if packed.is_empty() {
        return Ok(packed);
    }
    let (packed, beside) = (&packed[..], packed.len() as u64);
    let mut buffer =
        Buffer { bytes: Vec::new(), limit: ("max_unpacked_size", limit), stated: 0, beside, claim };
    match compression {
        Compression::Gzip => buffer.fill(MultiGzDecoder::new(packed), compression).await,
        Compression::Deflate if has_zlib_header(packed) => {
            buffer.fill(ZlibDecoder::new(packed), compression).await
        }
        Compression::Deflate => buffer.fill(DeflateDecoder::new(packed), compression).await,
        Compression::Zstd => buffer.fill_from_zstd(packed).await,
        Compression::Snappy if packed.starts_with(SNAPPY_FRAME_MAGIC) => {
            buffer.fill(snap::read::FrameDecoder::new(packed), compression).await
        }
        Compression::Snappy => buffer.fill_from_snappy(packed),
    }?;
    buffer.finish()
}

fn has_zlib_header(packed: &[u8]) -> bool {
    packed.first_chunk().is_some_and(|&header| header[0] & 0x0f == 8 && u16::from_be_bytes(header) % 31 == 0)
}

/// Refuses a body with so many lines that it would hold up a decoder's other senders. Escaped newlines count too.
pub fn check_lines(body: &record::Body) -> Result<(), Refusal> {
    let lines_in = |text: &[u8]| {
        1 + memchr::memchr_iter(b'\n', text).count() + memchr::memmem::find_iter(text, br"\n").count()
    };
    let lines = match body {
        record::Body::Text(text) if text.len() < MAX_LINES => 0,
        record::Body::Text(text) => lines_in(text),
        record::Body::Entries(entries) => entries.iter().map(|entry| lines_in(&entry.line)).sum(),
    };
    if lines > MAX_LINES { Err(Refusal::TooManyLines) } else { Ok(()) }
}

/// Reads what is left, as a sender that is cut off in mid-body sees a reset rather than the answer.
pub async fn discard(body: &mut Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

struct Buffer<'a> {
    bytes: Vec<u8>,
    /// The name of the option that sets the limit, and its value.
    limit: (&'static str, u64),
    /// The length that the sender has given, or 0.
    stated: u64,
    /// Other bytes that the claim must cover, such as the compressed body.
    beside: u64,
    claim: &'a mut MemoryClaim,
}

impl Buffer<'_> {
    fn make_room(&mut self, more: u64) -> Result<(), Refusal> {
        let ((option, limit), length, capacity) =
            (self.limit, self.bytes.len(), self.bytes.capacity() as u64);
        let needed = more.saturating_add(length as u64);
        if needed > limit {
            return Err(Refusal::TooLarge(option, limit));
        }
        if needed > capacity {
            let capacity =
                (capacity * 2).clamp(needed, if self.stated >= needed { self.stated } else { limit });
            self.claim.resize(self.beside + capacity)?;
            self.bytes.try_reserve_exact(capacity as usize - length).map_err(|_| Refusal::Full)?;
        }
        Ok(())
    }

    fn append(&mut self, data: &[u8]) -> Result<(), Refusal> {
        self.make_room(data.len() as u64).map(|()| self.bytes.extend_from_slice(data))
    }

    async fn fill(&mut self, mut decoder: impl Read, compression: Compression) -> Result<(), Refusal> {
        loop {
            // Not kept across a yield, where thousands of requests could each hold one.
            let mut step = Vec::with_capacity(STEP);
            let read = decoder.by_ref().take(STEP as u64).read_to_end(&mut step);
            self.append(&std::mem::take(&mut step))?;
            if read.map_err(|_| compression.damaged())? < STEP {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }

    /// Starts over with twice the room until it fits. A streaming decoder would allocate a window of the
    /// sender's choosing, outside the claim.
    async fn fill_from_zstd(&mut self, packed: &[u8]) -> Result<(), Refusal> {
        let stated = zstd_safe::get_frame_content_size(packed).ok().flatten();
        self.make_room(stated.unwrap_or((8 * packed.len() as u64).min(self.limit.1)))?;
        loop {
            match zstd_safe::decompress(&mut self.bytes, packed) {
                Ok(_) => return Ok(()),
                Err(ZSTD_NEEDS_ROOM) => self.make_room(self.bytes.capacity() as u64 + 1)?,
                Err(_) => return Err(Compression::Zstd.damaged()),
            }
            tokio::task::yield_now().await;
        }
    }

    fn fill_from_snappy(&mut self, packed: &[u8]) -> Result<(), Refusal> {
        let damaged = |_| Compression::Snappy.damaged();
        let length = snap::raw::decompress_len(packed).map_err(damaged)?;
        self.make_room(length as u64)?;
        self.bytes.resize(length, 0);
        snap::raw::Decoder::new().decompress(packed, &mut self.bytes).map(drop).map_err(damaged)
    }

    fn finish(mut self) -> Result<Vec<u8>, Refusal> {
        self.bytes.shrink_to_fit();
        self.claim.resize(self.bytes.len() as u64)?;
        Ok(self.bytes)
    }
}
