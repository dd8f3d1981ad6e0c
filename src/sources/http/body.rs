//! Reads and unpacks a body, and claims memory before it takes any.

use std::hash::Hash;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};

use super::limiter::Claim;
use super::refusal::Refusal;

/// How much is unpacked before other tasks get a turn.
const STEP: usize = 128 << 10;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// Whether the headers say that the body is gzipped.
pub fn is_declared_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    let value = |name| headers.get(name).map_or(Vec::new(), |value| value.as_bytes().to_ascii_lowercase());
    match &value(CONTENT_ENCODING)[..] {
        _ if value(CONTENT_TYPE).ends_with(b"msgpack") => Err(Refusal::MessagePack),
        b"gzip" | b"x-gzip" => Ok(true),
        b"" | b"identity" => Ok(false),
        _ => Err(Refusal::Encoding),
    }
}

pub fn looks_gzipped(body: &[u8]) -> bool {
    body.starts_with(&GZIP_MAGIC)
}

pub async fn read<K: Hash + Eq>(
    body: &mut Incoming,
    limit: u64,
    claim: &mut Claim<K>,
) -> Result<Vec<u8>, Refusal> {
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

pub async fn unpack<K: Hash + Eq>(
    packed: Vec<u8>,
    limit: u64,
    claim: &mut Claim<K>,
) -> Result<Vec<u8>, Refusal> {
    let beside = packed.len() as u64;
    let mut buffer =
        Buffer { bytes: Vec::new(), limit: ("max_unpacked_size", limit), stated: 0, beside, claim };
    let (mut decoder, mut unpacked) = (MultiGzDecoder::new(&packed[..]), 0);
    loop {
        // Not kept across a yield, where thousands of requests could each hold one.
        let mut step = Vec::with_capacity(STEP);
        decoder.by_ref().take(STEP as u64).read_to_end(&mut step).map_err(|_| Refusal::BadGzip)?;
        buffer.append(&std::mem::take(&mut step))?;
        unpacked += STEP;
        if buffer.bytes.len() < unpacked {
            return buffer.finish();
        }
        tokio::task::yield_now().await;
    }
}

/// Reads what is left, as a sender that is cut off in mid-body sees a reset rather than the answer.
pub async fn discard(body: &mut Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

struct Buffer<'a, K: Hash + Eq> {
    bytes: Vec<u8>,
    /// With the option that sets it.
    limit: (&'static str, u64),
    /// The length that the sender has given, or 0.
    stated: u64,
    /// What else the claim must cover.
    beside: u64,
    claim: &'a mut Claim<K>,
}

impl<K: Hash + Eq> Buffer<'_, K> {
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

    fn finish(mut self) -> Result<Vec<u8>, Refusal> {
        self.bytes.shrink_to_fit();
        self.claim.resize(self.bytes.len() as u64)?;
        Ok(self.bytes)
    }
}
