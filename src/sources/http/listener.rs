//! Accepts connections, serves them, and shuts them down gracefully.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use openssl::ssl::{self, ErrorCode, Ssl};
use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_openssl::SslStream;

use super::HttpOptions;
use super::credentials::Credentials;
use super::limiter::FairLimiter;
use super::refusal::Refusal;
use super::request::{LINGER, RequestHandler};
use super::resumable::Resumable;
use crate::pipeline::{Source, SourceOutput};
use crate::sources::message_sender::MessageSender;
use crate::tls;

/// Limit: Request line and headers of a request to the `http` source. The connection is closed, and the sender may
/// see only a reset.
///
/// It is the size of a connection's read buffer.
const MAX_HEAD_BYTES: usize = 16 << 10;
/// Limit: Connections beyond `max_connections` that the `http` source is answering with 429. Further ones are closed
/// without an answer.
const MAX_TURNED_AWAY: u64 = 256;
/// A whole fleet connects at once after a restart.
const BACKLOG: u32 = 4096;
const REREAD_EVERY: Duration = Duration::from_secs(2);

pub struct Listener {
    pub options: HttpOptions,
    pub credentials: Credentials,
}

impl Source for Listener {
    fn is_live(&self) -> bool {
        true
    }

    fn is_replaceable(&self) -> bool {
        true
    }

    fn has_waiting_senders(&self) -> bool {
        true
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Self { options, credentials } = *self;
            // Not before now, as a reload builds this source while the one that it replaces still listens.
            let Some((socket, address)) = bind_for(options.address, &output).await else { return };
            tracing::info!(
                "listening on {}://{address}",
                if options.tls.is_some() { "https" } else { "http" }
            );
            let handler = Arc::new(RequestHandler::new(
                options,
                credentials,
                MessageSender::open(&output).await,
                &output,
            ));
            let mut connections = JoinSet::new();
            tokio::select! {
                () = handler.stop.cancelled() => {}
                () = accept(socket, &handler, &mut connections) => {}
                () = reread_credentials(&handler), if handler.options.auth.is_some() || handler.options.tls.is_some() => {}
            }
            while connections.join_next().await.is_some() {}
        })
    }
}

/// After a reload it keeps trying, as a mistake in the pipeline file must not end a process that can be reloaded
/// again.
async fn bind_for(address: SocketAddr, output: &SourceOutput) -> Option<(TcpListener, SocketAddr)> {
    loop {
        let problem = match bind(address) {
            Ok(bound) => return Some(bound),
            Err(error) => format!("cannot listen on {address}: {error}"),
        };
        if !output.is_reloaded {
            output.reading.fail(problem);
            return None;
        }
        output.reading.refusals.fetch_add(1, Ordering::Relaxed);
        tracing::error!("{problem}; trying again");
        output.stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(5))).await?;
    }
}

fn bind(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

async fn accept(socket: TcpListener, handler: &Arc<RequestHandler>, connections: &mut JoinSet<()>) {
    let [admitted, turned_away] = [handler.options.max_connections as u64, MAX_TURNED_AWAY]
        .map(|most| FairLimiter::new(most, usize::MAX));
    loop {
        let warn =
            |error| handler.warnings.warn("accept", format_args!("cannot accept a connection: {error}"));
        let (stream, peer) = crate::net::accept(&socket, warn).await;
        while connections.try_join_next().is_some() {}
        let place = admitted.claim(peer, 1);
        let (handler, is_admitted) = (Arc::clone(handler), place.is_ok());
        let Ok(place) = place.or_else(|_| turned_away.claim(peer, 1)) else {
            handler
                .warnings
                .warn("closed", format_args!("closed a connection from {peer}: {}", Refusal::Connections));
            continue;
        };
        connections.spawn(async move {
            let _place = place;
            Connection { handler: &handler, peer, is_admitted }.open(stream).await;
        });
    }
}

/// So that tokens and certificates can be rotated without a restart.
async fn reread_credentials(handler: &RequestHandler) {
    loop {
        sleep(REREAD_EVERY).await;
        let options = Arc::clone(&handler.options);
        let read = tokio::task::spawn_blocking(move || Credentials::read(&options)).await;
        match read.unwrap_or_else(|error| Err(error.into())) {
            Ok(credentials) => drop(handler.credentials.send_replace(credentials)),
            Err(error) => {
                handler.warnings.warn("reread", error.context("the earlier credentials stay in force"))
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Connection<'a> {
    handler: &'a RequestHandler,
    peer: IpAddr,
    is_admitted: bool,
}

impl Connection<'_> {
    /// How long the TLS handshake may take, and each request's head.
    fn head_timeout(self) -> Duration {
        if self.is_admitted { self.handler.options.read_timeout.0 } else { LINGER }
    }

    async fn open(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = self.handler.credentials.borrow().tls.clone() else {
            return self.serve(stream).await;
        };
        // Boxed, or every plain connection would have room for the state of TLS.
        Box::pin(async {
            let stream = Ssl::new(tls.context()).and_then(|session| SslStream::new(session, stream));
            let Ok(mut stream) = stream else { return };
            let handshake = timeout(self.head_timeout(), Pin::new(&mut stream).accept());
            match self.handler.stop.run_until_cancelled(handshake).await {
                Some(Ok(Ok(()))) => self.serve(stream).await,
                Some(Ok(Err(error))) => self.log_tls_error(&error, stream.ssl().verify_result()),
                _ => {}
            }
        })
        .await;
    }

    fn log_tls_error(self, error: &ssl::Error, verdict: X509VerifyResult) {
        let text = error.to_string();
        let why = if verdict == X509VerifyResult::OK { tls::reason(&text) } else { verdict.error_string() };
        // A probe that connects and hangs up is no trouble.
        if error.code() == ErrorCode::SSL && !why.contains("unexpected eof") {
            self.handler.warnings.warn("tls", format_args!("no TLS handshake with {}: {why}", self.peer));
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let is_flushed = Arc::<AtomicBool>::default();
        let mut stream = Resumable::new(stream, Arc::clone(&is_flushed));
        // Boxed, so that an idle connection has no room for hyper's state either.
        while let Some(read_ahead) = Box::pin(self.serve_until_idle(&mut stream, &is_flushed)).await {
            let waiting = timeout(self.head_timeout(), stream.wait_for_request(read_ahead));
            if self.handler.stop.run_until_cancelled(waiting).await != Some(Ok(true)) {
                return;
            }
        }
    }

    /// Serves requests until one has succeeded and none is in progress. Returns the bytes read ahead of the next
    /// request, or `None` if the connection has ended.
    async fn serve_until_idle(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        is_flushed: &AtomicBool,
    ) -> Option<Bytes> {
        let (Self { handler, peer, is_admitted }, answering) = (self, Arc::new(()));
        // After a refusal, hyper may still have to skip the body or close the connection.
        let has_succeeded = &AtomicBool::new(false);
        let service = service_fn(|request| {
            has_succeeded.store(false, Ordering::Relaxed);
            let answering = Arc::clone(&answering);
            async move {
                let _answering = answering;
                let response = handler.answer(peer, is_admitted, request).await;
                is_flushed.store(false, Ordering::Relaxed);
                has_succeeded.store(response.status().is_success(), Ordering::Relaxed);
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.head_timeout())
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let is_idle = || {
            Arc::strong_count(&answering) == 1
                && has_succeeded.load(Ordering::Relaxed)
                && is_flushed.load(Ordering::Relaxed)
        };
        let serving = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
            Poll::Pending if is_idle() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        match handler.stop.run_until_cancelled(serving).await {
            Some(None) => return Some(connection.into_parts().read_buf),
            Some(Some(Err(error))) if error.is_timeout() => {
                let parts = connection.into_parts();
                // Nothing at all has come on a connection that is only idle.
                if !parts.read_buf.is_empty() {
                    self.send_408(parts.io.into_inner()).await;
                }
            }
            Some(Some(_)) => {}
            None => {
                Pin::new(&mut connection).graceful_shutdown();
                // An answer is waited for, but not the rest of a head.
                while timeout(LINGER, &mut connection).await.is_err() && Arc::strong_count(&answering) > 1 {}
            }
        }
        None
    }

    /// Writes the response itself, as hyper only closes a connection whose head times out.
    async fn send_408(self, mut stream: impl AsyncWrite + Unpin) {
        self.handler.warnings.refused(self.peer, Refusal::Slow.status(), &Refusal::Slow);
        let answer =
            format!("HTTP/1.1 {}\r\nconnection: close\r\n\r\n{}\n", Refusal::Slow.status(), Refusal::Slow);
        let sending = async {
            stream.write_all(answer.as_bytes()).await?;
            stream.shutdown().await
        };
        let _ = timeout(LINGER, sending).await;
    }
}
