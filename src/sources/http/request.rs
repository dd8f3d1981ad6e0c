//! One request, from its head to its answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::credentials::Credentials;
use super::limiter::{Claim, FairLimiter};
use super::refusal::{Refusal, Warnings};
use super::{HttpOptions, body};
use crate::pipeline::SourceOutput;
use crate::record::{Body, Message, MessageMetadata};
use crate::sources::inlet::Inlet;

/// How long a sender that will be refused anyway may go on sending, so that it hears the answer.
pub const LINGER: Duration = Duration::from_secs(2);
/// What a request costs beside its body, roughly. It bounds the number of tiny ones.
const LEAST_CLAIM: u64 = 1024;

/// With the cluster's name, so that the senders behind one proxy each have a share.
type Sender = (IpAddr, Option<String>);

/// What all connections share.
pub struct RequestHandler {
    pub options: Arc<HttpOptions>,
    pub credentials: watch::Sender<Credentials>,
    pub stop: CancellationToken,
    pub warnings: Warnings,
    inlet: Inlet,
    memory: Arc<FairLimiter<Sender>>,
}

impl RequestHandler {
    pub fn new(options: HttpOptions, credentials: Credentials, inlet: Inlet, output: &SourceOutput) -> Self {
        Self {
            memory: FairLimiter::new(options.max_memory.0, options.max_requests_per_sender),
            options: Arc::new(options),
            credentials: watch::Sender::new(credentials),
            warnings: Warnings::new(Arc::clone(&output.reading)),
            stop: output.stop.clone(),
            inlet,
        }
    }

    /// `is_admitted` is false on a connection past the limit.
    pub async fn answer(
        &self,
        peer: IpAddr,
        is_admitted: bool,
        request: Request<Incoming>,
    ) -> Response<String> {
        let (head, mut body) = request.into_parts();
        let receiving =
            timeout_at(Instant::now() + self.options.read_timeout.0, self.receive(peer, &head, &mut body));
        let received = tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Refusal::Stopping),
            () = async {}, if !is_admitted => Err(Refusal::Connections),
            received = receiving => received.unwrap_or(Err(Refusal::Slow)),
        };
        let outcome = match received {
            Ok((message, _)) if message.body.bytes() == 0 => Ok(()),
            Ok((message, claim)) => self.deliver(message, claim).await,
            Err(refusal) => Err(refusal),
        };
        let Err(refusal) = outcome else { return Response::default() };
        self.warnings.refused(peer, &refusal);
        // To read would ask for a body that the sender has offered to keep.
        if !head.headers.contains_key(EXPECT) && !matches!(refusal, Refusal::Slow) {
            let _ = timeout_at(Instant::now() + LINGER, body::discard(&mut body)).await;
        }
        refusal.response()
    }

    async fn receive(
        &self,
        peer: IpAddr,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<(Message, Claim<Sender>), Refusal> {
        if !self.credentials.borrow().admit(&head.headers) {
            return Err(Refusal::Unauthenticated);
        }
        if !matches!(head.method, Method::POST | Method::PUT) {
            return Err(Refusal::Method);
        }
        let (is_gzip, metadata) = (body::is_declared_gzip(&head.headers)?, metadata(peer, head));
        let mut claim = self.memory.claim((peer, metadata.cluster_name.clone()), 0)?;
        let mut bytes = body::read(body, self.options.max_body_size.0, &mut claim).await?;
        if is_gzip && !bytes.is_empty() || body::looks_gzipped(&bytes) {
            bytes = body::unpack(bytes, self.options.max_unpacked_size.0, &mut claim).await?;
        }
        claim.resize((bytes.len() as u64).max(LEAST_CLAIM.min(self.options.max_body_size.0)))?;
        Ok((Message { body: Body::Text(bytes.into()), metadata: Arc::new(metadata), position: 0 }, claim))
    }

    async fn deliver(&self, message: Message, claim: Claim<Sender>) -> Result<(), Refusal> {
        let deadline = Instant::now() + self.options.delivery_timeout.0;
        let queued = timeout_at(deadline, self.inlet.enqueue(message)).await.map_err(|_| Refusal::Late)?;
        let delivered = queued.map_err(|_| Refusal::Stopping)?;
        // The message stays in the queue when its sender hangs up or runs out of time, so the claim must too.
        let delivered = tokio::spawn(async move {
            let _claim = claim;
            delivered.await
        });
        match timeout_at(deadline, delivered).await {
            Ok(Ok(Ok(()))) => Ok(()),
            Ok(_) => Err(Refusal::Stopping),
            Err(_) => Err(Refusal::Late),
        }
    }
}

fn metadata(peer: IpAddr, head: &Parts) -> MessageMetadata {
    let url = head.uri.query().and_then(|query| Url::parse(&format!("x:?{query}")).ok());
    let named = |parameter: &str, header: &str| {
        let in_query = url.iter().flat_map(Url::query_pairs).filter(|(key, _)| key == parameter);
        let in_header = head.headers.get(header).map(|value| String::from_utf8_lossy(value.as_bytes()));
        in_query.map(|(_, name)| name).chain(in_header).find(|name| !name.is_empty()).map(String::from)
    };
    MessageMetadata {
        stream: named("stream", "x-log-stream"),
        cluster_name: named("cluster_name", "x-cluster-name"),
        default_stream: peer.to_string(),
        default_cluster_name: None,
    }
}
