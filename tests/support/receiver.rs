//! An HTTP server on loopback that answers as a test tells it to, and keeps what it was sent.

use std::io::Read;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::HeaderMap;
use axum::response::Response;
use axum::serve::Listener;
use openssl::ssl::{Ssl, SslAcceptor};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_openssl::SslStream;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// The path and query; a whole URL when the receiver stands in for a proxy.
    pub target: String,
    pub headers: HeaderMap,
    /// With any gzip undone.
    pub body: Vec<u8>,
    pub arrived: Instant,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The body as a JSON array or as NDJSON, whichever it claims to be.
    pub fn records(&self) -> Vec<Value> {
        if self.header("content-type") == "application/json" {
            return serde_json::from_slice(&self.body).unwrap();
        }
        let lines = std::str::from_utf8(&self.body).unwrap().strip_suffix('\n').unwrap().split('\n');
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub enum Reply {
    With { status: u16, header: Option<(&'static str, String)>, text: Vec<u8> },
    Never,
}

impl Reply {
    pub fn new(status: u16, text: impl Into<Vec<u8>>) -> Self {
        Self::With { status, header: None, text: text.into() }
    }

    pub fn with_header(status: u16, name: &'static str, value: impl Into<String>) -> Self {
        Self::With { status, header: Some((name, value.into())), text: Vec::new() }
    }
}

pub struct Receiver {
    pub url: String,
    /// Each request, and whether it was answered with a success.
    requests: Arc<Mutex<Vec<(Request, bool)>>>,
    _runtime: Runtime,
}

impl Receiver {
    pub fn accepting() -> Self {
        Self::answering(|_| Reply::new(200, ""))
    }

    pub fn answering(answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::start(None, answer)
    }

    pub fn with_tls(tls: SslAcceptor) -> Self {
        Self::start(Some(tls), |_| Reply::new(200, ""))
    }

    fn start(tls: Option<SslAcceptor>, answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let tcp = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, tcp.local_addr().unwrap());
        let (requests, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(answer)));
        let log = Arc::clone(&requests);
        let app = axum::Router::new().fallback(async move |request: axum::extract::Request| {
            let Some(request) = read(request).await else { return respond(Reply::new(400, "")).await };
            let reply = answer.lock().unwrap()(&request);
            log.lock().unwrap().push((request, matches!(reply, Reply::With { status: 200..=204, .. })));
            respond(reply).await
        });
        match tls {
            Some(tls) => runtime.spawn(axum::serve(TlsListener { tcp, tls }, app).into_future()),
            None => runtime.spawn(axum::serve(tcp, app).into_future()),
        };
        Self { url, requests, _runtime: runtime }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().iter().map(|(request, _)| request.clone()).collect()
    }

    /// The requests that were accepted since the last call. It forgets them, and all others.
    pub fn take_accepted(&self) -> Vec<Request> {
        let requests = std::mem::take(&mut *self.requests.lock().unwrap());
        requests.into_iter().filter_map(|(request, accepted)| accepted.then_some(request)).collect()
    }

    /// The records of the requests that were accepted, in order.
    pub fn records(&self) -> Vec<Value> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(_, accepted)| *accepted).flat_map(|(request, _)| request.records()).collect()
    }
}

/// `None` if the client went away in the middle.
async fn read(request: axum::extract::Request) -> Option<Request> {
    let (head, body) = request.into_parts();
    let mut body = axum::body::to_bytes(body, 100 << 20).await.ok()?.to_vec();
    if head.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        flate2::read::GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body).unwrap();
    }
    Some(Request {
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: head.headers,
        body,
        arrived: Instant::now(),
    })
}

async fn respond(reply: Reply) -> Response {
    let Reply::With { status, header, text } = reply else { return std::future::pending().await };
    let response = Response::builder().status(status);
    header
        .into_iter()
        .fold(response, |response, (name, value)| response.header(name, value))
        .body(text.into())
        .unwrap()
}

struct TlsListener {
    tcp: TcpListener,
    tls: SslAcceptor,
}

impl Listener for TlsListener {
    type Io = SslStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.tcp).await;
            let mut stream = SslStream::new(Ssl::new(self.tls.context()).unwrap(), stream).unwrap();
            if Pin::new(&mut stream).accept().await.is_ok() {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
