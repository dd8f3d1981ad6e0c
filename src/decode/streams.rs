//! The streams of one feed: its own, and those that its messages name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::context::{Context, StreamDefaults};
use super::envelope::Envelope;
use super::relayed::RelayedStream;
use super::short_name;
use super::stream_table::StreamTable;
use super::wrappers::{Unwrapper, plain_name};
use crate::etcd::time::Calendar;
use crate::record::{MessageMetadata, Place, naming};

/// Limit: Members distinguished by wrappers, over all pushed streams of one decoder. The streams with the most are
/// forgotten.
const MAX_SENDERS: usize = 32_768;

/// What is known of every stream of a feed.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedStreams {
    pub(super) lines: Vec<SavedStream>,
    pub(super) records: Vec<Vec<RelayedStream>>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedStream {
    /// Empty for the feed's own.
    stream: String,
    cluster_name: Option<String>,
    place: Place,
    context: Context,
    #[serde(skip)]
    routing_key: Arc<str>,
}

impl SavedStreams {
    pub fn cluster_names(&self) -> BTreeSet<String> {
        let of_lines =
            self.lines.iter().flat_map(|it| it.cluster_name.iter().chain(it.context.cluster_names()));
        let of_records = self.records.iter().flatten().filter_map(|it| it.origin.cluster_name.as_ref());
        of_lines.chain(of_records).cloned().collect()
    }

    /// The streams by the routing key of their last message.
    pub fn by_routing_key(self) -> BTreeMap<Arc<str>, Self> {
        let mut keyed = BTreeMap::<_, Self>::new();
        for stream in self.lines {
            keyed.entry(Arc::clone(&stream.routing_key)).or_default().lines.push(stream);
        }
        for namesakes in self.records {
            if let Some(first) = namesakes.first() {
                keyed.entry(Arc::clone(&first.routing_key)).or_default().records.push(namesakes);
            }
        }
        keyed
    }

    /// For streams that were saved under this key.
    pub fn with_routing_key(mut self, key: &str) -> Self {
        let key = Arc::<str>::from(key);
        self.lines.iter_mut().for_each(|stream| stream.routing_key = Arc::clone(&key));
        self.records.iter_mut().flatten().for_each(|stream| stream.routing_key = Arc::clone(&key));
        self
    }
}

#[derive(Debug)]
pub struct Stream {
    pub defaults: StreamDefaults,
    pub unwrapper: Unwrapper,
    pub context: Context,
    /// Takes the place of the hash of a file's first line in its record ids.
    pub seed: u64,
    routing_key: Arc<str>,
}

impl Stream {
    fn new(defaults: StreamDefaults, calendar: &Calendar, seed: u64) -> Self {
        let (unwrapper, context) = (Unwrapper::new(calendar.clone()), Context::default());
        Self { defaults, unwrapper, context, seed, routing_key: Arc::default() }
    }

    fn save(&self, stream: &str) -> Option<SavedStream> {
        (!self.context.is_empty()).then(|| SavedStream {
            stream: stream.to_owned(),
            cluster_name: self.defaults.cluster_name.clone(),
            place: self.defaults.place.clone(),
            context: self.context.clone(),
            routing_key: Arc::clone(&self.routing_key),
        })
    }
}

/// Where a line of a message belongs: its stream's slot, and the file that it was read from.
pub type Address = (usize, Option<Arc<str>>);

#[derive(Debug)]
pub struct Streams {
    /// The feed's own stream, which is that of a file or a pipe.
    pub own: Stream,
    named: StreamTable<Stream>,
    calendar: Calendar,
    /// A cache from the joined names of a line to its stream. It is cleared when streams are evicted.
    addresses: HashMap<String, Address>,
    /// The last key and result of `addresses`. `spelling` is scratch space for the next key.
    last: (String, Address),
    spelling: String,
    /// The message of the last lookup, if no envelope added a name.
    last_unnamed: Option<Arc<MessageMetadata>>,
    /// The total number of senders in the named streams.
    pub sender_count: usize,
}

impl Streams {
    pub fn new(defaults: StreamDefaults, calendar: &Calendar) -> Self {
        let (named, addresses, last, spelling, last_unnamed) = Default::default();
        let own = Stream::new(defaults, calendar, 0);
        Self {
            own,
            named,
            calendar: calendar.clone(),
            addresses,
            last,
            spelling,
            last_unnamed,
            sender_count: 0,
        }
    }

    #[inline]
    pub fn get(&mut self, slot: Option<usize>) -> &mut Stream {
        match slot {
            Some(slot) => self.named.visit(slot),
            None => &mut self.own,
        }
    }

    /// The stream that a message, and the outermost envelope in it, name.
    #[inline]
    pub fn find_or_add(&mut self, metadata: &Arc<MessageMetadata>, envelope: &Envelope<'_>) -> &Address {
        let is_unnamed = envelope.names().iter().all(|name| name.is_empty());
        if !(is_unnamed && self.last_unnamed.as_ref().is_some_and(|last| Arc::ptr_eq(last, metadata))) {
            self.look_up(metadata, envelope);
            self.last_unnamed = is_unnamed.then(|| Arc::clone(metadata));
        }
        &self.last.1
    }

    fn look_up(&mut self, metadata: &MessageMetadata, envelope: &Envelope<'_>) {
        let MessageMetadata { stream, cluster_name, default_stream, default_cluster_name, .. } = metadata;
        let of_message = [stream, cluster_name, default_cluster_name].map(|it| it.as_deref().unwrap_or(""));
        let Envelope { cluster, node, namespace, pod, container, file, .. } = *envelope;
        self.spelling.clear();
        for name in
            of_message.into_iter().chain([default_stream, cluster, node, namespace, pod, container, file])
        {
            self.spelling.push_str(short_name(name));
            self.spelling.push('\n');
        }
        if self.spelling != self.last.0 {
            let address = self.addresses.get(&self.spelling).cloned().unwrap_or_else(|| {
                let address = self.resolve(metadata, envelope);
                self.named.visit(address.0).routing_key = metadata.routing_key().into();
                self.addresses.insert(self.spelling.clone(), address.clone());
                address
            });
            std::mem::swap(&mut self.spelling, &mut self.last.0);
            self.last.1 = address;
        }
    }

    fn resolve(&mut self, metadata: &MessageMetadata, envelope: &Envelope<'_>) -> Address {
        let (file, host) = (plain_name(envelope.file), plain_name(envelope.node));
        let told = Place {
            node_name: host.clone(),
            pod_namespace: plain_name(envelope.namespace),
            pod_name: plain_name(envelope.pod),
            container_name: plain_name(envelope.container),
        };
        let named = file.as_deref().map(naming::name);
        let place = told.or(named.as_ref().map_or(&Place::default(), |named| &named.place));
        let of_pod = [&place.pod_namespace, &place.pod_name, &place.container_name].into_iter().flatten();
        let local = match (&place.pod_name, named) {
            (Some(_), _) => Some(of_pod.map(String::as_str).collect::<Vec<_>>().join("/")),
            (None, named) => named.map(|named| named.stream).or_else(|| place.container_name.clone()),
        };
        let is_shared =
            metadata.is_default_shared && metadata.stream.is_none() && host.is_none() && local.is_none();
        let stream = match (&metadata.stream, host, local) {
            (Some(stream), ..) => short_name(stream).to_owned(),
            (None, Some(host), None) => host,
            // Without a host, the same path on two machines is told apart by who sent it.
            (None, host, Some(local)) => {
                format!("{}:{local}", host.as_ref().unwrap_or(&metadata.default_stream))
            }
            (None, None, None) => short_name(&metadata.default_stream).to_owned(),
        };
        let cluster_name = (metadata.cluster_name.clone().or_else(|| plain_name(envelope.cluster)))
            .or_else(|| metadata.default_cluster_name.clone());
        let slot = self.slot_of(stream, cluster_name.map(|name| short_name(&name).to_owned()), &place);
        self.named.visit(slot).defaults.is_cluster_fixed |= metadata.cluster_name.is_some();
        if is_shared {
            let Stream { context, defaults, .. } = self.named.visit(slot);
            context.share(defaults);
        }
        (slot, file.map(Arc::from))
    }

    fn slot_of(&mut self, stream: String, cluster_name: Option<String>, place: &Place) -> usize {
        let configured = &self.own.defaults;
        let cluster_name = cluster_name.or_else(|| configured.cluster_name.clone());
        self.named.find_or_add(cluster_name.as_deref(), &stream, |full_name| {
            let (stream, cluster_name) = (stream.clone(), cluster_name.clone());
            let defaults = StreamDefaults {
                stream,
                cluster_name,
                place: configured.place.clone().or(place),
                ..configured.clone()
            };
            Stream::new(defaults, &self.calendar, xxh3_64(full_name.as_bytes()))
        })
    }

    pub fn len(&self) -> usize {
        self.named.len() + self.sender_count + self.own.unwrapper.sender_count()
    }

    pub fn is_crowded(&self) -> bool {
        self.named.is_crowded()
            || self.sender_count > MAX_SENDERS
            || self.addresses.len() > 4 * self.named.len() + 4096
    }

    /// Evicts idle streams. Call it only while no frame or open record refers to a slot.
    pub fn forget_idle(&mut self, seconds: u64) {
        // Dropping the streams that have over half of an even share halves the count at least.
        let share =
            if self.sender_count > MAX_SENDERS { MAX_SENDERS / 2 / self.named.len() } else { usize::MAX };
        let has_swept = self.named.sweep(seconds, |stream| stream.unwrapper.sender_count() <= share);
        if has_swept || self.addresses.len() > 4 * self.named.len() + 64 {
            self.addresses.clear();
            self.last.0.clear();
            self.last_unnamed = None;
        }
        self.sender_count = self.named.iter().map(|stream| stream.unwrapper.sender_count()).sum();
    }

    pub fn save(&self) -> Vec<SavedStream> {
        let named = self.named.iter().filter_map(|stream| stream.save(&stream.defaults.stream));
        self.own.save("").into_iter().chain(named).collect()
    }

    pub fn restore(&mut self, saved: Vec<SavedStream>) {
        for SavedStream { stream, cluster_name, place, context, routing_key } in saved {
            let slot = (!stream.is_empty()).then(|| self.slot_of(stream, cluster_name, &place));
            let stream = self.get(slot);
            (stream.context, stream.routing_key) = (context.under(&stream.defaults), routing_key);
        }
    }
}
