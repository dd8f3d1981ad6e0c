//! A connection that can be taken from hyper between two requests, so that an idle one holds none of its buffers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// Enough for the start of a request. hyper reads the rest.
const FIRST_READ_BYTES: usize = 256;

pub struct Resumable<S> {
    stream: S,
    /// The start of the next request, which has been read already.
    unread: Bytes,
    /// Whether all that was written has been flushed.
    is_flushed: Arc<AtomicBool>,
}

impl<S: AsyncRead + Unpin> Resumable<S> {
    pub fn new(stream: S, is_flushed: Arc<AtomicBool>) -> Self {
        Self { stream, unread: Bytes::new(), is_flushed }
    }

    /// Waits until another request has begun, perhaps in what hyper has `read_ahead`. False if none will.
    pub async fn wait_for_request(&mut self, read_ahead: Bytes) -> bool {
        self.unread = [&read_ahead[..], &self.unread].concat().into();
        drop(read_ahead);
        if self.unread.is_empty() {
            let mut first = [0; FIRST_READ_BYTES];
            let length = self.stream.read(&mut first).await.unwrap_or(0);
            self.unread = Bytes::copy_from_slice(&first[..length]);
        }
        !self.unread.is_empty()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Resumable<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, out);
        }
        let length = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Resumable<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_flushed.store(false, Ordering::Relaxed);
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(context));
        self.is_flushed.store(flushed.is_ok(), Ordering::Relaxed);
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_flushed.store(false, Ordering::Relaxed);
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
