//! Any HTTP endpoint that takes JSON or lines.

mod message;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::template::{Headers, Names, Naming, Spelling, Template};
use crate::codecs::{Codec, Encoding, Format};
use crate::delivery::{
    BatchOptions, Destination, Encode, Encoded, Entry, ErrorKind, Failure, Item, Outcome, RetryingSender,
    default_retry_for,
};
use crate::options::{Fault, Mention, Options, Period};
use crate::pipeline::Sink;
use crate::record::Batch;
use crate::web::{self, Body, Client, Compression, WithConnection};
use message::{Escape, Message};

const URIS: Naming = Naming {
    path: &["uri"],
    cap_key: "max_uris",
    has_dates: false,
    spelling: Spelling::Plain,
    is_valid: |uri| !uri.split('/').take(3).any(|start| start.contains(Naming::ANY_FIELD)),
    rule: "a field may stand only after the `/` that follows the server's name",
};

/// Posts records to any HTTP endpoint, or messages to a chat webhook. Any 2xx response is a delivery. A refused
/// request is assumed to have stored nothing, as its halves are sent again. The ordering key is the URI, with the
/// values of any templated headers.
///
/// With `body`, each record is one request and `batch` has no effect, so put a filter before the sink. Old incidents
/// are posted too, unless the filter has `since`. The body is YAML or a string of JSON, such as
/// `{ text: "*{{ incident_kind }}*: {{ message }}" }`. A field can stand only inside a string, and a missing one is
/// empty. The template's own markup is sent as it is, and `escape` neutralises that of a field:
///
/// | `escape` | For | In a field |
/// |---|---|---|
/// | `slack` | Slack | `&`, `<` and `>` become entities. `*` and `_` can still style text |
/// | `markdown` | Discord, Mattermost, Teams | Markup gets a backslash |
/// | `none` | Programs | Only JSON's escapes apply |
///
/// With `slack` and `markdown`, `@` and `]` also get a zero-width space, a backtick becomes `'`, and control
/// characters are written as escapes. A bare URL may still become a link. A webhook's path is its password, so
/// etcdship's messages leave it out.
///
/// With `body`, or a template in `uri` or a header, the probe is a HEAD request, which cannot show that the path is
/// right.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpOptions {
    /// Where to POST. Its path and query may hold `{{ field }}`.
    #[schemars(with = "crate::options::Address")]
    uri: String,
    /// The most URIs in a day, and the most values of each header. Further records share one. Default: 100.
    #[serde(default = "default_max_uris")]
    max_uris: usize,
    /// `ndjson`, one record a line; or `json_array`. Default: `ndjson`.
    format: Option<Layout>,
    /// For a chat webhook: the JSON to send for each record, in a request of its own. Its strings may
    /// hold `{{ field }}`. Default: the records themselves, in batches.
    #[schemars(with = "Option<crate::options::WebhookBody>")]
    body: Option<serde_json::Value>,
    /// The markup that fields in `body` are kept from using: `slack`, `markdown` or `none`. Default: `slack`.
    #[serde(default)]
    escape: Escape,
    /// `false` lets several requests to one URI be in flight, for a distant server that does not need the order.
    /// Default: `true`.
    ordered: Option<bool>,
    /// `none`, `gzip` or `zstd`. Default: `none`.
    #[serde(default)]
    compression: Compression,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

fn default_max_uris() -> usize {
    100
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Layout {
    #[default]
    Ndjson,
    JsonArray,
}

impl Options<Box<dyn Sink>> for WithConnection<HttpOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = URIS.check(&options.uri, options.max_uris);
        let example =
            URIS.names(&options.uri, 1).map_or(options.uri.clone(), |uris| uris.example().to_owned());
        if faults.is_empty() {
            faults = connection.check("uri", &[example]);
        }
        faults
            .extend(options.batch.check().chain(options.encoding.check()).chain(Headers::check(connection)));
        faults.extend(options.body.iter().flat_map(|body| Message::new(body, options.escape).err()));
        if options.body.is_some() && options.format.is_some() {
            faults.push(Fault::new(&["format"], "this has no meaning beside `body`"));
        }
        if options.encoding.codec().format != Format::Json
            && (options.body.is_some() || options.format == Some(Layout::JsonArray))
        {
            faults.push(Fault::new(&["encoding"], "beside `body` or `json_array`, this can only be `json`"));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let options = &self.own;
        let in_body = options.body.iter().flat_map(Message::mentions);
        Template::mentions(&options.uri, URIS.path)
            .into_iter()
            .chain(in_body)
            .chain(options.encoding.mentions())
            .chain(Headers::mentions(&self.shared))
            .collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let Self { own: options, shared: connection } = *self;
        let message = options.body.as_ref().map(|body| Message::new(body, options.escape)).transpose();
        let message = message.map_err(|fault| anyhow::anyhow!(fault.message))?;
        let (layout, is_webhook) = (options.format.unwrap_or_default(), message.is_some());
        let is_lines = layout == Layout::Ndjson && !is_webhook;
        let codec = options.encoding.codec();
        let content_type = match codec.format {
            Format::Json if is_lines => "application/x-ndjson",
            Format::Json => "application/json",
            _ => "text/plain; charset=utf-8",
        };
        let uris = URIS.names(&options.uri, options.max_uris)?;
        let client = Client::new(web::parse_url(uris.example())?, content_type, &connection)?;
        let mut batch = options.batch;
        if is_webhook {
            batch = BatchOptions::one_by_one();
        }
        let endpoint = Endpoint {
            name: client.shown_url(),
            client,
            headers: Headers::new(&connection, "max_uris", options.max_uris)?,
            codec,
            layout,
            message,
            uris,
            is_ordered: options.ordered.unwrap_or(true),
            compression: options.compression,
        };
        Ok(RetryingSender::boxed(endpoint, &batch, options.retry_for))
    }
}

struct Endpoint {
    name: String,
    client: Client,
    uris: Names,
    headers: Headers,
    codec: Codec,
    layout: Layout,
    /// For a webhook.
    message: Option<Message>,
    is_ordered: bool,
    compression: Compression,
}

impl Encode for Endpoint {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let (writer, mut uris) = (self.codec.writer(batch), self.uris.of_batch(&mut out.groups));
        for record in batch.iter() {
            let start = out.bytes.len();
            if let Some(message) = &self.message {
                message.write(record, &mut out.bytes);
            } else {
                writer.write(record, &mut out.bytes);
                out.bytes.push(if self.layout == Layout::Ndjson { b'\n' } else { b',' });
            }
            out.items.push(Item {
                bytes: start..out.bytes.len(),
                group: uris.index(record),
                ..Item::default()
            });
        }
        if !self.headers.is_empty() {
            let (uris, mut keys) = (std::mem::take(&mut out.groups), HashMap::default());
            for (item, record) in out.items.iter_mut().zip(batch.iter()) {
                item.group = *keys
                    .entry(self.headers.add_to_key(record, &uris[item.group]))
                    .or_insert_with_key(|key| {
                        out.groups.push(Arc::clone(key));
                        out.groups.len() - 1
                    });
            }
        }
    }
}

impl Endpoint {
    fn body(&self, entries: &[Entry<'_>]) -> Body {
        let body = match self.layout {
            Layout::Ndjson => Body::joined(entries),
            Layout::JsonArray => Body::list("[", entries, "]"),
        };
        body.compressed(self.compression)
    }

    async fn post(&self, key: &str, entries: &[Entry<'_>]) -> Outcome {
        let reply = match web::parse_url(self.headers.rest_of(key)) {
            Ok(url) => self.client.post_to(&url, self.headers.add_to_body(key, self.body(entries))).await,
            Err(error) => Err(Failure::new(ErrorKind::Refused, error.to_string())),
        };
        // Of several URIs, one may well be missing or forbidden.
        let is_about_key = (self.uris.constant().is_none() || !self.headers.is_empty())
            && reply.as_ref().is_ok_and(|reply| matches!(reply.status.as_u16(), 403 | 404 | 410));
        let failure = reply.map_or_else(Some, |reply| reply.usual_failure());
        failure.map_or(Outcome::STORED, |failure| Outcome::Failed(Failure { is_about_key, ..failure }))
    }
}

impl Destination for Endpoint {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        self.post(entries[0].group(), entries).await
    }

    async fn send_empty(&self, uri: &str) -> Option<Outcome> {
        // Any POST to a webhook could show as a message.
        if self.message.is_some() { None } else { Some(self.post(uri, &[]).await) }
    }

    fn may_overlap(&self, _: Duration) -> bool {
        !self.is_ordered
    }

    fn takes_only_logs(&self) -> bool {
        self.codec.format == Format::Raw
    }

    async fn probe(&self) -> anyhow::Result<String> {
        // Any POST to a webhook could show as a message, and one to a made-up path could create it.
        let can_post = self.uris.constant().is_some() && self.headers.is_empty() && self.message.is_none();
        let reply = self.client.probe(can_post.then(|| self.body(&[]))).await?;
        let status = reply.status.as_u16();
        match reply.usual_failure() {
            None if can_post => Ok(format!("{} takes an empty batch", self.name)),
            Some(failure)
                if failure.kind != ErrorKind::Refused && (can_post || !matches!(status, 404 | 405 | 501)) =>
            {
                Err(self.client.error(&failure))
            }
            _ => Ok(format!(
                "{} answers (HTTP {status}); only a record can show that it takes them",
                self.name
            )),
        }
    }
}
