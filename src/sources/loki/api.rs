//! One call of `query_range`, retried after transient errors.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::codecs::compact;
use crate::delivery::{ErrorKind, Failure, Outage};
use crate::loki::{OVER_GRPC_LIMIT, TENANT_HEADER};
use crate::pipeline::Reading;
use crate::record::{Labels, Timestamp};
use crate::web::{self, Client, ConnectionOptions, Reply};
use crate::wording::quoted;

/// Limit: Size of one response to the `loki` source. The page is asked for again with half as many entries.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Loki reports its limits only as text. This is the text for `max_entries_limit_per_query`.
const OVER_ENTRIES_LIMIT: &str = "max entries limit per query exceeded";
/// The texts for the limits that a shorter range avoids.
const OVER_RANGE_LIMIT: [&str; 2] = ["query time range exceeds the limit", "would read too many bytes"];

/// One entry of an answer.
pub struct Row {
    pub nanos: i64,
    /// Its stream's labels, which all rows of that stream in one answer share.
    pub labels: Labels,
    /// Its structured metadata.
    pub metadata: Vec<(String, String)>,
    pub line: String,
}

impl Row {
    /// Expands a line in the compact encoding to the lines that it stands for. Any other row is returned unchanged.
    pub fn expanded(self) -> Vec<Self> {
        if !compact::is_compact(&self.line) {
            return vec![self];
        }
        let held = [&self.metadata[..], &self.labels].concat();
        let Some(lines) = compact::expand(&self.line, &held, Timestamp::from_micros(self.nanos / 1000))
        else {
            return vec![self];
        };
        let row = |line| Self { nanos: self.nanos, labels: self.labels.clone(), metadata: Vec::new(), line };
        lines.into_iter().map(row).collect()
    }

    /// About what it takes in memory once it is an entry, which has its own labels if it has metadata.
    pub fn bytes(&self) -> usize {
        let shared = if self.metadata.is_empty() { &[][..] } else { &self.labels };
        let size =
            |(name, value): &(String, String)| size_of::<(String, String)>() + name.len() + value.len();
        size_of::<Self>() + self.line.len() + self.metadata.iter().chain(shared).map(size).sum::<usize>()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// With the limit, if Loki has stated it.
    #[error("{1}")]
    TooManyEntries(Option<usize>, String),
    #[error("{0}")]
    RangeTooLong(String),
    #[error("{}", .0.cause)]
    Failed(Failure),
    #[error(
        "more than {0} entries have this same time, and no line filter divides them; narrow the query, or raise \
         Loki's `max_entries_limit_per_query`"
    )]
    Crowded(usize),
}

pub struct Api {
    client: Client,
    headers: HeaderMap,
    retry_for: Duration,
}

impl Api {
    pub fn new(
        endpoint: &str,
        tenant: Option<&str>,
        retry_for: Duration,
        connection: &ConnectionOptions,
    ) -> anyhow::Result<Self> {
        let mut base = web::parse_url(endpoint)?;
        let path = base.path().trim_end_matches('/').trim_end_matches("/loki/api/v1/push").to_owned();
        base.set_path(&path);
        let url = web::api_url(base.as_str(), "/loki/api/v1/query_range")?;
        // Without this, Loki makes a stream of each entry that has its own structured metadata.
        let mut headers = HeaderMap::from_iter([(
            HeaderName::from_static("x-loki-response-encoding-flags"),
            HeaderValue::from_static("categorize-labels"),
        )]);
        headers.extend(tenant.map(HeaderValue::try_from).transpose()?.map(|tenant| (TENANT_HEADER, tenant)));
        Ok(Self { client: Client::new(url, "application/json", connection)?, headers, retry_for })
    }

    pub fn name(&self) -> String {
        format!("Loki at {}", self.client.shown_url())
    }

    /// The oldest `limit` entries in the range, oldest first.
    pub async fn query(
        &self,
        query: &str,
        nanos: Range<i64>,
        limit: usize,
        reading: &Reading,
    ) -> Result<Vec<Row>, QueryError> {
        let mut outage = Outage::since(Instant::now());
        loop {
            let failure = match self.attempt(query, &nanos, limit).await {
                Err(QueryError::Failed(failure)) if failure.kind != ErrorKind::Refused => failure,
                result => return result,
            };
            let Some(wait) = outage.wait(&failure, Instant::now(), Some(self.retry_for)) else {
                return Err(QueryError::Failed(failure));
            };
            reading.refusals.fetch_add(1, Ordering::Relaxed);
            if outage.attempts == 1 && failure.kind != ErrorKind::Config {
                tracing::warn!("{}: {}; trying again", self.name(), failure.cause);
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, query: &str, nanos: &Range<i64>, limit: usize) -> Result<Vec<Row>, QueryError> {
        // Loki takes a number of up to ten digits for seconds.
        let [start, end] = [nanos.start, nanos.end].map(|nanos| format!("{nanos:011}"));
        let limit = limit.to_string();
        let parameters =
            [("query", query), ("start", &start), ("end", &end), ("limit", &limit), ("direction", "forward")];
        let reply = self.client.get(&parameters, &self.headers, MAX_ANSWER_BYTES).await;
        let reply = reply.map_err(QueryError::Failed)?;
        check(&reply)?;
        let answer: Answer = serde_json::from_str(&reply.text).map_err(|error| {
            // The error's own text would quote the answer, which may echo a secret.
            let (line, column) = (error.line(), error.column());
            refused(format!("the answer is not Loki's to a log query, at line {line}, column {column}"))
        })?;
        for warning in &answer.warnings {
            tracing::warn!("{} warns: {}", self.name(), quoted(warning));
        }
        let rows =
            answer.into_rows().ok_or_else(|| refused("the answer has an entry without a valid time"))?;
        // Paging would repeat such entries, or never end.
        if rows.iter().any(|row| !nanos.contains(&row.nanos)) {
            return Err(refused("the answer has entries outside the range that was asked for"));
        }
        Ok(rows)
    }
}

fn refused(cause: impl Into<String>) -> QueryError {
    QueryError::Failed(Failure::new(ErrorKind::Refused, cause.into()))
}

fn check(reply: &Reply) -> Result<(), QueryError> {
    let says = |words: &str| reply.text.contains(words);
    Err(match reply.api_failure() {
        None if reply.whole => return Ok(()),
        None if reply.bytes.len() >= MAX_ANSWER_BYTES => {
            QueryError::TooManyEntries(None, format!("the answer is over {} MiB", MAX_ANSWER_BYTES >> 20))
        }
        None => QueryError::Failed(Failure::new(ErrorKind::Transient, "the answer was cut short")),
        Some(failure) if says(OVER_ENTRIES_LIMIT) => {
            // It ends in `(1000 > 500)`.
            let stated =
                reply.text.rsplit_once("> ").and_then(|(_, end)| end.split(')').next()?.parse().ok());
            QueryError::TooManyEntries(stated, failure.cause)
        }
        Some(failure) if says(OVER_GRPC_LIMIT) => QueryError::TooManyEntries(None, failure.cause),
        Some(failure) if OVER_RANGE_LIMIT.into_iter().any(says) => QueryError::RangeTooLong(failure.cause),
        Some(_) if says("no org id") => {
            QueryError::Failed(reply.failure(ErrorKind::Refused, "give `--loki-tenant`, or `tenant_id`"))
        }
        Some(failure) if failure.kind == ErrorKind::TooLarge => {
            QueryError::TooManyEntries(None, failure.cause)
        }
        Some(failure) => QueryError::Failed(failure),
    })
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Stream>,
}

#[derive(Deserialize)]
struct Stream {
    stream: BTreeMap<String, String>,
    values: Vec<Value>,
}

/// The time in nanoseconds, the line, and since Loki 3 the labels that are not the stream's.
#[derive(Deserialize)]
struct Value(String, String, #[serde(default)] Categories);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Categories {
    structured_metadata: BTreeMap<String, String>,
}

impl Answer {
    fn into_rows(self) -> Option<Vec<Row>> {
        let mut rows = Vec::new();
        for Stream { stream, values } in self.data.result {
            // Loki's own labels, such as `__stream_shard__`, would make several streams of one.
            let labels: Labels = stream.into_iter().filter(|(name, _)| !name.starts_with("__")).collect();
            for Value(nanos, line, categories) in values {
                let (nanos, metadata) = (nanos.parse().ok()?, Vec::from_iter(categories.structured_metadata));
                rows.push(Row { nanos, labels: labels.clone(), metadata, line });
            }
        }
        rows.sort_by_key(|row| row.nanos);
        Some(rows)
    }
}
