//! A double of Loki 3.6: it decodes real pushes, answers simple queries, and has Loki's limits and its words for them.
//! It needs `receiver.rs` as a sibling module.

#[path = "loki_query.rs"]
mod query;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use prost::Message;
use serde::Deserialize;

use super::receiver::{Receiver, Reply, Request};

pub type Pairs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub labels: Pairs,
    pub time: Timestamp,
    pub line: String,
    pub metadata: Pairs,
}

/// The defaults are Loki's.
pub struct Limits {
    pub needs_tenant: bool,
    pub blocked: bool,
    pub allows_metadata: bool,
    pub line_bytes: usize,
    pub grpc_bytes: usize,
    pub bytes_a_second: usize,
    pub burst_bytes: usize,
    pub streams: usize,
    pub entries_a_query: usize,
    pub query_length: SignedDuration,
    pub age: SignedDuration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            needs_tenant: false,
            blocked: false,
            allows_metadata: true,
            line_bytes: 256 << 10,
            grpc_bytes: 4 << 20,
            bytes_a_second: 4 << 20,
            burst_bytes: 6 << 20,
            streams: 5000,
            entries_a_query: 5000,
            query_length: SignedDuration::from_hours(721),
            age: SignedDuration::from_hours(7 * 24),
        }
    }
}

pub struct Loki {
    pub receiver: Receiver,
    store: Arc<Mutex<Store>>,
}

impl Loki {
    pub fn start(limits: Limits) -> Self {
        let allowance = (limits.burst_bytes as f64, Instant::now());
        let store = Store { limits, entries: Vec::new(), newest: BTreeMap::new(), allowance };
        let store = Arc::new(Mutex::new(store));
        let served = Arc::clone(&store);
        let answer = move |request: &Request| {
            let mut store = served.lock().unwrap();
            match request.target.strip_prefix("/loki/api/v1/query_range?") {
                _ if store.limits.needs_tenant && request.header("x-scope-orgid").is_empty() => {
                    Reply::new(401, "no org id\n")
                }
                Some(parameters) => query::answer(parameters, &store.entries, &store.limits),
                None => store.push(request).err().unwrap_or(Reply::new(204, "")),
            }
        };
        Self { receiver: Receiver::answering(answer), store }
    }

    /// Stores entries of any age.
    #[allow(dead_code, reason = "only the tests of queries use it")]
    pub fn insert(&self, entries: impl IntoIterator<Item = Entry>) {
        self.store.lock().unwrap().entries.extend(entries);
    }

    pub fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.store.lock().unwrap().limits);
    }

    /// In order of arrival. Unlike Loki it keeps duplicates, so that a test sees them.
    pub fn entries(&self) -> Vec<Entry> {
        self.store.lock().unwrap().entries.clone()
    }

    /// The entries since the last call, which it forgets.
    pub fn take_entries(&self) -> Vec<Entry> {
        self.receiver.take_accepted();
        std::mem::take(&mut self.store.lock().unwrap().entries)
    }
}

struct Store {
    limits: Limits,
    entries: Vec<Entry>,
    newest: BTreeMap<Pairs, Timestamp>,
    allowance: (f64, Instant),
}

impl Store {
    fn push(&mut self, request: &Request) -> Result<(), Reply> {
        if request.target != "/loki/api/v1/push" {
            return Err(Reply::new(404, "404 page not found\n"));
        }
        let mut streams = decode(request).map_err(|why| Reply::new(400, why))?;
        if streams.is_empty() {
            return Err(Reply::new(422, "error at least one valid stream is required for ingestion\n"));
        }
        if self.limits.blocked {
            return Err(Reply::new(260, "ingestion blocked for user fake\n"));
        }
        let mut invalid = BTreeMap::<String, usize>::new();
        for stream in &mut streams {
            stream.retain(|entry| {
                self.validate(entry).map_err(|why| *invalid.entry(why).or_default() += 1).is_ok()
            });
        }
        self.limit_size_and_rate(&streams.concat())?;
        let is_new = |entry: &Entry| !self.newest.contains_key(&entry.labels);
        if self.newest.len() >= self.limits.streams
            && streams.iter().flat_map(|stream| stream.first()).any(is_new)
        {
            return Err(Reply::new(
                429,
                "maximum active stream limit exceeded when trying to create stream\n",
            ));
        }
        // The last stream's outcome replaces the others', and any complaint of validation.
        if let Some(complaint) = streams.into_iter().fold(None, |_, stream| self.append(stream)) {
            return Err(Reply::new(400, complaint));
        }
        let complaints = match invalid.values().sum() {
            0 => return Ok(()),
            1 => invalid.into_keys().collect::<Vec<_>>(),
            _ => invalid.iter().map(|(why, count)| format!("{count} errors like: {why}")).collect(),
        };
        Err(Reply::new(400, complaints.join("; ") + "\n"))
    }

    fn validate(&self, entry: &Entry) -> Result<(), String> {
        let (stream, time, now) = (shown(&entry.labels), entry.time, Timestamp::now());
        let (oldest, limit) = (now - self.limits.age, self.limits.line_bytes);
        let length = entry.line.len();
        Err(if entry.labels.len() > 15 {
            format!("entry for stream '{stream}' has {} label names; limit 15", entry.labels.len())
        } else if let Some(value) = entry.labels.values().find(|value| value.len() > 2048) {
            format!("stream '{stream}' has label value too long: '{value}'")
        } else if (time.as_nanosecond() as i64) < oldest.as_nanosecond() as i64 {
            format!(
                "entry for stream '{stream}' has timestamp too old: {time:.0}, oldest acceptable timestamp is: {oldest:.0}"
            )
        } else if time > now + SignedDuration::from_mins(10) {
            format!("entry for stream '{stream}' has timestamp too new: {time:.0}")
        } else if length > limit {
            format!(
                "max entry size '{limit}' bytes exceeded for stream '{stream}' while adding an entry with length '{length}' bytes"
            )
        } else if !self.limits.allows_metadata && !entry.metadata.is_empty() {
            format!("stream '{stream}' includes structured metadata, but this feature is disallowed.")
        } else if metadata_bytes(entry) > 64 << 10 {
            format!("stream '{stream}' has structured metadata too large: '{}' bytes", metadata_bytes(entry))
        } else {
            return Ok(());
        })
    }

    fn limit_size_and_rate(&mut self, entries: &[Entry]) -> Result<(), Reply> {
        let Limits { bytes_a_second: rate, burst_bytes, grpc_bytes, .. } = self.limits;
        let (lines, bytes) = (
            entries.len(),
            entries.iter().map(|entry| entry.line.len() + metadata_bytes(entry)).sum::<usize>(),
        );
        let (left, since) = self.allowance;
        let allowance = (left + since.elapsed().as_secs_f64() * rate as f64).min(burst_bytes as f64);
        if bytes as f64 > allowance {
            return Err(Reply::new(
                429,
                format!(
                    "ingestion rate limit exceeded for user fake (limit: {rate} bytes/sec) while attempting to \
                 ingest '{lines}' lines totaling '{bytes}' bytes\n"
                ),
            ));
        }
        self.allowance = (allowance - bytes as f64, Instant::now());
        let message = bytes + 45 * lines;
        if message > grpc_bytes {
            return Err(Reply::new(
                500,
                format!(
                    "rpc error: code = ResourceExhausted desc = grpc: received message larger than max \
                 ({message} vs. {grpc_bytes})\n"
                ),
            ));
        }
        Ok(())
    }

    fn append(&mut self, stream: Vec<Entry>) -> Option<String> {
        let (labels, total, mut ignored) = (stream.first()?.labels.clone(), stream.len(), Vec::new());
        for entry in stream {
            let (time, newest) = (entry.time, self.newest.entry(labels.clone()).or_default());
            let oldest = *newest - SignedDuration::from_hours(1);
            if time < oldest {
                ignored.push(format!(
                    "entry with timestamp {} +0000 UTC ignored, reason: 'entry too far behind, entry timestamp \
                     is: {time:.0}, oldest acceptable timestamp is: {oldest:.0}',\n",
                    time.strftime("%F %T%.f")
                ));
            } else {
                *newest = time.max(*newest);
                self.entries.push(entry);
            }
        }
        let (count, listed) = (ignored.len(), ignored[..ignored.len().min(10)].concat());
        (count > 0).then(|| {
            format!(
                "{listed}user 'fake', total ignored: {count} out of {total} for stream: {}\n",
                shown(&labels)
            )
        })
    }
}

fn metadata_bytes(entry: &Entry) -> usize {
    entry.metadata.iter().map(|(name, value)| name.len() + value.len()).sum()
}

fn shown(labels: &Pairs) -> String {
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    format!("{{{}}}", pairs.join(", "))
}

fn decode(request: &Request) -> Result<Vec<Vec<Entry>>, String> {
    match request.header("content-type") {
        "application/x-protobuf" => decode_protobuf(&request.body),
        "application/json" => decode_json(&request.body),
        _ => Err("mime: no media type".into()),
    }
}

fn decode_json(body: &[u8]) -> Result<Vec<Vec<Entry>>, String> {
    #[derive(Deserialize)]
    struct Push {
        streams: Vec<Stream>,
    }
    #[derive(Deserialize)]
    struct Stream {
        stream: Pairs,
        values: Vec<(String, String, Pairs)>,
    }
    let push: Push =
        serde_json::from_slice(body).map_err(|why| format!("loghttp.PushRequest.Streams: {why}"))?;
    let entries = |Stream { stream, values }| {
        let entry = |(nanos, line, metadata): (String, _, _)| {
            let time = Timestamp::from_nanosecond(nanos.parse().unwrap()).unwrap();
            Entry { labels: stream.clone(), time, line, metadata }
        };
        values.into_iter().map(entry).collect()
    };
    Ok(push.streams.into_iter().map(entries).collect())
}

fn decode_protobuf(body: &[u8]) -> Result<Vec<Vec<Entry>>, String> {
    let body = snap::raw::Decoder::new().decompress_vec(body).map_err(|why| why.to_string())?;
    let entries = |stream: wire::Stream| {
        let labels = parse_labels(&stream.labels).ok_or("couldn't parse labels: parse error")?;
        let entry = |entry: wire::Entry| Entry {
            labels: labels.clone(),
            time: entry.time.map(|time| Timestamp::new(time.seconds, time.nanos).unwrap()).unwrap(),
            line: entry.line,
            metadata: entry.metadata.into_iter().map(|pair| (pair.name, pair.value)).collect(),
        };
        Ok(stream.entries.into_iter().map(entry).collect())
    };
    wire::Push::decode(&*body).map_err(|why| why.to_string())?.streams.into_iter().map(entries).collect()
}

fn parse_labels(text: &str) -> Option<Pairs> {
    let (mut labels, mut rest) = (Pairs::new(), text.strip_prefix('{')?.strip_suffix('}')?);
    while let Some((name, after)) = rest.split_once('=') {
        let mut strings = serde_json::Deserializer::from_str(after).into_iter::<String>();
        let value = strings.next()?.ok()?;
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || value.contains('\u{fffd}') {
            return None;
        }
        labels.insert(name.to_owned(), value);
        rest = after[strings.byte_offset()..].trim_start_matches([',', ' ']);
    }
    rest.is_empty().then_some(labels)
}

mod wire {
    use prost::Message;

    #[derive(Message)]
    pub struct Push {
        #[prost(message, repeated, tag = "1")]
        pub streams: Vec<Stream>,
    }

    #[derive(Message)]
    pub struct Stream {
        #[prost(string, tag = "1")]
        pub labels: String,
        #[prost(message, repeated, tag = "2")]
        pub entries: Vec<Entry>,
    }

    #[derive(Message)]
    pub struct Entry {
        #[prost(message, tag = "1")]
        pub time: Option<Time>,
        #[prost(string, tag = "2")]
        pub line: String,
        #[prost(message, repeated, tag = "3")]
        pub metadata: Vec<Pair>,
    }

    #[derive(Message)]
    pub struct Time {
        #[prost(int64, tag = "1")]
        pub seconds: i64,
        #[prost(int32, tag = "2")]
        pub nanos: i32,
    }

    #[derive(Message)]
    pub struct Pair {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "2")]
        pub value: String,
    }
}
