//! Opens one connection to an HTTP server: directly or through a proxy, and with or without TLS.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use openssl::ssl::SslConnector;
use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_openssl::SslStream;
use tower_service::Service;

use crate::wording;

/// Limit: Time to open an HTTP connection, including any proxy and TLS handshake. The attempt then fails as a
/// transient error.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel probes a silent connection this often, and gives it up after twice as long.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Proxy {
    /// Without credentials.
    pub uri: Uri,
    pub authorization: Option<HeaderValue>,
}

#[derive(Clone)]
pub struct Connector {
    /// `None` if neither the server nor the proxy speaks TLS, which saves setting OpenSSL up.
    pub tls: Option<SslConnector>,
    pub proxy: Option<Proxy>,
    pub offers_http2: bool,
}

impl Connector {
    async fn connect(self, server: Uri) -> Result<Link, AnyError> {
        let is_https = server.scheme_str() == Some("https");
        let mut to_proxy = Self { tls: self.tls.clone(), proxy: None, offers_http2: false };
        let stream = match &self.proxy {
            None => Box::new(tcp().call(server.clone()).await?.into_inner()),
            Some(proxy) if is_https => {
                let tunnel = Tunnel::new(proxy.uri.clone(), to_proxy);
                let mut tunnel = proxy.authorization.iter().cloned().fold(tunnel, Tunnel::with_auth);
                tunnel.call(server.clone()).await?.into_inner().stream
            }
            Some(proxy) => to_proxy.call(proxy.uri.clone()).await?.into_inner().stream,
        };
        if !is_https {
            return Ok(Link { stream, is_http2: false, is_to_proxy: self.proxy.is_some() });
        }
        let host = server.host().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
        let mut session = self.tls.ok_or("TLS is not set up")?.configure()?.into_ssl(host)?;
        if self.offers_http2 {
            session.set_alpn_protos(b"\x02h2\x08http/1.1")?;
        }
        let mut stream = SslStream::new(session, stream)?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            return Err(match stream.ssl().verify_result() {
                why if why != X509VerifyResult::OK && error.to_string().contains("verify failed") => {
                    format!("the certificate of {host} is not trusted: {why}").into()
                }
                _ => error.into(),
            });
        }
        let is_http2 = stream.ssl().selected_alpn_protocol() == Some(b"h2");
        Ok(Link { stream: Box::new(stream), is_http2, is_to_proxy: false })
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // It is shared out among a name's addresses, so that a silent one leaves time for the others.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * TCP_KEEPALIVE));
    tcp
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Link>;
    type Error = AnyError;
    type Future = BoxFuture<'static, Result<Self::Response, AnyError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let link = tokio::time::timeout(CONNECT_TIMEOUT, connector.connect(server)).await;
            link.map_err(|_| format!("no answer within {}", wording::duration(CONNECT_TIMEOUT)))?
                .map(TokioIo::new)
        })
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// An open connection, and what hyper must know of it.
pub struct Link {
    stream: Box<dyn Stream>,
    is_http2: bool,
    /// The proxy reads each request, which must then hold the whole URL.
    is_to_proxy: bool,
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_to_proxy);
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
