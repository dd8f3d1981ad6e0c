//! One request, from its head to its answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::body::Compression;
use super::credentials::Credentials;
use super::limiter::{Claim, FairLimiter};
use super::protocol::{Encoding, Protocol};
use super::refusal::{Refusal, Warnings};
use super::{HttpOptions, body, push};
use crate::pipeline::SourceOutput;
use crate::record::{MAX_NAME_BYTES, Message, MessageMetadata};
use crate::sources::message_sender::MessageSender;

/// How long the body of a refused request is still read, so that its sender receives the response.
pub const LINGER: Duration = Duration::from_secs(2);
/// What a request costs beside its body and its names, roughly.
const OVERHEAD: usize = 1024;

/// With the cluster's name, so that the senders behind one proxy each have a share.
type Sender = (IpAddr, Option<String>);

/// A request's part of `max_memory`.
pub type MemoryClaim = Claim<Sender>;

/// What all connections share.
pub struct RequestHandler {
    pub options: Arc<HttpOptions>,
    pub credentials: watch::Sender<Credentials>,
    pub stop: CancellationToken,
    pub warnings: Warnings,
    message_sender: MessageSender,
    memory: Arc<FairLimiter<Sender>>,
}

impl RequestHandler {
    pub fn new(
        options: HttpOptions,
        credentials: Credentials,
        message_sender: MessageSender,
        output: &SourceOutput,
    ) -> Self {
        Self {
            memory: FairLimiter::new(options.max_memory.0, options.max_requests_per_sender),
            options: Arc::new(options),
            credentials: watch::Sender::new(credentials),
            warnings: Warnings::new(Arc::clone(&output.reading)),
            stop: output.stop.clone(),
            message_sender,
        }
    }

    /// `is_admitted` is false on a connection past the limit.
    pub async fn answer(
        &self,
        peer: IpAddr,
        is_admitted: bool,
        request: Request<Incoming>,
    ) -> Response<Full<Bytes>> {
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
        let protocol = Protocol::of(&head).unwrap_or(Protocol::Plain);
        let Err(refusal) = outcome else { return protocol.success() };
        self.warnings.refused(peer, protocol.status(&refusal), &refusal);
        // With `Expect: 100-continue`, reading would ask the sender for a body that is not wanted.
        if !head.headers.contains_key(EXPECT) && !matches!(refusal, Refusal::Slow) {
            let _ = timeout_at(Instant::now() + LINGER, body::discard(&mut body)).await;
        }
        protocol.failure(&refusal)
    }

    async fn receive(
        &self,
        peer: IpAddr,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<(Message, MemoryClaim), Refusal> {
        let bound_to = self.credentials.borrow().admit(&head.headers)?;
        if !matches!(head.method, Method::POST | Method::PUT) {
            return Err(Refusal::Method);
        }
        let HttpOptions { max_body_size, max_unpacked_size, max_memory, .. } = &*self.options;
        let (protocol, declared) = (Protocol::of(head)?, Compression::declared(&head.headers)?);
        let mut metadata = metadata(peer, head);
        if bound_to.is_some() && metadata.cluster_name.is_some() && metadata.cluster_name != bound_to {
            return Err(Refusal::OtherCluster);
        }
        metadata.cluster_name = bound_to.or(metadata.cluster_name);
        let mut claim = self.memory.claim((peer, metadata.cluster_name.clone()), 0)?;
        let mut bytes = body::read(body, max_body_size.0, &mut claim).await?;
        let outer = declared.or_else(|| Compression::detected(&bytes));
        // Loki's protobuf is in snappy whether the header says so or not.
        let has_inner = protocol == Protocol::Loki(Encoding::Protobuf) && outer != Some(Compression::Snappy);
        for compression in outer.into_iter().chain(has_inner.then_some(Compression::Snappy)) {
            bytes = body::unpack(bytes, compression, max_unpacked_size.0, &mut claim).await?;
        }
        let body = push::decode(protocol, bytes.into(), max_memory.0, &mut claim)?;
        body::check_lines(&body)?;
        claim.resize(claim.amount().max(least_claim(&metadata).min(max_body_size.0)))?;
        Ok((Message { body, metadata: Arc::new(metadata), position: 0 }, claim))
    }

    async fn deliver(&self, message: Message, claim: MemoryClaim) -> Result<(), Refusal> {
        let deadline = Instant::now() + self.options.delivery_timeout.0;
        let queued =
            timeout_at(deadline, self.message_sender.enqueue(message)).await.map_err(|_| Refusal::Late)?;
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

/// The least memory that a request claims, which bounds the number of tiny requests.
fn least_claim(metadata: &MessageMetadata) -> u64 {
    let [stream, cluster] =
        [&metadata.stream, &metadata.cluster_name].map(|name| name.as_ref().map_or(0, String::len));
    // The limiter has two more copies of the cluster's name.
    (OVERHEAD + stream + 3 * cluster) as u64
}

fn metadata(peer: IpAddr, head: &Parts) -> MessageMetadata {
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let named = |parameter: &str, header: &str| {
        let in_query = query.filter(|(key, _)| key == parameter);
        let in_header = head.headers.get(header).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let name = in_query.map(|(_, name)| name).chain(in_header).find(|name| !name.is_empty())?;
        Some(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
    };
    MessageMetadata {
        stream: named("stream", "x-log-stream"),
        cluster_name: named("cluster_name", "x-cluster-name"),
        default_stream: peer.to_string(),
        ..MessageMetadata::default()
    }
}
