//! A request body made of the encoded batches themselves.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http_body::{Frame, SizeHint};
use hyper::header::{CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use zstd::zstd_safe::{CCtx, CParameter};

use crate::delivery::Entry;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "BodyCompression")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
}

#[derive(Default)]
pub struct Body {
    pieces: VecDeque<Bytes>,
    pub(super) headers: HeaderMap,
}

impl Body {
    pub fn single(bytes: Bytes) -> Self {
        Self { pieces: [bytes].into(), headers: HeaderMap::new() }
    }

    /// The entries end to end, without copying them.
    pub fn joined(entries: &[Entry<'_>]) -> Self {
        let adjacent = |a: &Entry<'_>, b: &Entry<'_>| {
            std::ptr::eq(a.batch, b.batch) && a.item.bytes.end == b.item.bytes.start
        };
        let piece = |run: &[Entry<'_>]| {
            run[0].batch.bytes.slice(run[0].item.bytes.start..run[run.len() - 1].item.bytes.end)
        };
        Self { pieces: entries.chunk_by(adjacent).map(piece).collect(), headers: HeaderMap::new() }
    }

    /// The items of a JSON array, from entries that each end in a comma.
    pub fn list(opening: impl Into<Bytes>, entries: &[Entry<'_>], closing: &'static str) -> Self {
        let mut body = Self::joined(entries);
        if let Some(last) = body.pieces.back_mut() {
            last.truncate(last.len() - 1);
        }
        body.pieces.push_front(opening.into());
        body.pieces.push_back(closing.into());
        body
    }

    pub fn compressed(self, compression: Compression) -> Self {
        match compression {
            Compression::None => self,
            Compression::Gzip => self.gzip(),
            Compression::Zstd => self.zstd(),
        }
    }

    fn zstd(self) -> Self {
        thread_local! {
            /// Setting one up costs as much as compressing a small request.
            static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
        }
        let compressed = CONTEXT.with_borrow_mut(|context| {
            let mut encoder = zstd::Encoder::with_context(Vec::with_capacity(self.len() / 8), context);
            encoder.set_parameter(CParameter::CompressionLevel(1))?;
            // A window that holds a whole request of the default size does not wrap, which is quicker and shorter.
            encoder.set_parameter(CParameter::WindowLog(20))?;
            encoder.set_pledged_src_size(Some(self.len() as u64))?;
            self.pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
            encoder.finish()
        });
        Self { pieces: [compressed.expect("writing to memory cannot fail").into()].into(), ..self }
            .with_header(CONTENT_ENCODING, HeaderValue::from_static("zstd"))
    }

    pub fn gzip(self) -> Self {
        // Logs repeat themselves so much that the fastest level gets most of the gain.
        let mut encoder = GzEncoder::new(Vec::with_capacity(self.len() / 6), flate2::Compression::fast());
        let written = self.pieces.iter().try_for_each(|piece| encoder.write_all(piece));
        let compressed = written.and_then(|()| encoder.finish()).expect("writing to memory cannot fail");
        Self { pieces: [compressed.into()].into(), ..self }
            .with_header(CONTENT_ENCODING, HeaderValue::from_static("gzip"))
    }

    /// Adds a header that belongs to this request alone.
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}
