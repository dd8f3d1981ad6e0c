//! Lines of many streams, framed each in its own stream and parsed together.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::envelope::Envelope;
use super::roll::Roll;
use super::short_name;
use crate::etcd::framing::{Framer, Mixed};
use crate::etcd::{Context, Given, Parser};
use crate::record::{Batch, Clock, Message, Place, naming, text};

/// Different lines of one message among which twins are known.
const MAX_COUNTED: usize = 100_000;

/// What is saved of a stream.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    stream: String,
    pub cluster_name: Option<String>,
    place: Place,
    context: Context,
    #[serde(skip)]
    pub routing_key: Arc<str>,
}

struct Stream {
    given: Given,
    routing_key: Arc<str>,
    file: Option<String>,
    framer: Framer,
    context: Context,
    /// What its records' ids have in place of a file's first line.
    seed: u64,
    /// Whether it is on the list of those that may have an unfinished record.
    is_listed: bool,
}

pub struct Lines {
    parser: Arc<Parser>,
    given: Given,
    streams: Roll<Stream>,
    /// The stream that each way of addressing one has led to. Emptied when streams are forgotten.
    addresses: HashMap<String, (usize, Option<String>)>,
    address: String,
    /// The stream of the current message's last line, if nothing but the message addressed it.
    unaddressed: Option<usize>,
    /// How often each line has come in the current message.
    twins: HashMap<u64, u64>,
    /// What tells the current message from others.
    salt: u64,
    frames: Mixed,
    /// For each frame, its stream and what tells it from a twin in another message.
    owners: Vec<(usize, u64)>,
    unfinished: Vec<usize>,
}

impl Lines {
    pub fn new(parser: Arc<Parser>, given: Given) -> Self {
        let (streams, addresses, address, twins, frames, owners, unfinished) = Default::default();
        Self {
            parser,
            given,
            streams,
            addresses,
            address,
            unaddressed: None,
            twins,
            frames,
            owners,
            unfinished,
            salt: 0,
        }
    }

    pub fn start_message(&mut self, message: &Message) {
        self.salt = match (&message.body, message.position) {
            (crate::record::Body::Text(text), 0) => xxh3_64(text),
            (_, position) => position,
        };
        if self.twins.capacity() > 1024 {
            self.twins = HashMap::default();
        }
        self.twins.clear();
        self.unaddressed = None;
    }

    pub fn push(&mut self, message: &Message, envelope: &Envelope<'_>, line: &[u8]) {
        let slot = self.stream_of(message, envelope);
        let time =
            (!envelope.time.is_empty()).then(|| self.parser.calendar.read_json(envelope.time)).flatten();
        let stream = self.streams.visit(slot);
        if self.twins.len() == MAX_COUNTED {
            self.twins.clear();
        }
        let twins = self.twins.entry(xxh3_64(line) ^ stream.seed).or_default();
        let ordinal = std::mem::replace(twins, *twins + 1);
        // A line can hold several records, whose offsets count on from this.
        stream.framer.mix(line, (stream.seed, ordinal << 32), time, envelope.is_partial, &mut self.frames);
        if !stream.framer.is_between_records() && !std::mem::replace(&mut stream.is_listed, true) {
            self.unfinished.push(slot);
        }
        let salt = time.map_or(self.salt, |time| time.micros() as u64 ^ message.position);
        self.owners.resize(self.frames.len(), (slot, salt));
    }

    pub fn is_full(&self) -> bool {
        self.frames.is_full()
    }

    pub fn is_between_records(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn end_open_records(&mut self) {
        for slot in self.unfinished.drain(..) {
            let stream = self.streams.visit(slot);
            stream.is_listed = false;
            stream.framer.flush_into(&mut self.frames);
            self.owners.resize(self.frames.len(), (slot, 0));
        }
    }

    pub fn take(&mut self) -> Batch {
        let (frames, senders) = self.frames.take();
        let (mut batch, frame_of) = self.parser.parse(&frames).into_parts();
        for (index, frame) in frame_of.into_iter().map(usize::from).enumerate() {
            let (slot, salt) = self.owners[frame];
            let fields = batch.fields_mut(index);
            // Without an exact time of its own, a line says too little to be known by its bytes.
            if fields.clock != Clock::Own && salt != 0 {
                fields.record_id = fields.record_id.mixed_with(salt, 0);
            }
            let Stream { context, framer, given, file, .. } = self.streams.visit(slot);
            let member = context.member(framer.sender(senders[frame]), file.as_deref(), given);
            context.apply_to(&mut batch, index, member, given);
        }
        self.owners.clear();
        batch
    }

    /// Only between batches, with no record open.
    pub fn forget_idle(&mut self, seconds: u64) {
        self.unaddressed = None;
        if self.streams.sweep(seconds) || self.addresses.len() > 4 * self.streams.len() + 64 {
            self.addresses.clear();
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.streams.is_crowded() || self.addresses.len() > 4 * self.streams.len() + 4096
    }

    pub fn save(&self) -> Vec<Saved> {
        let saved = |Stream { given, context, routing_key, .. }: &Stream| Saved {
            stream: given.stream.clone(),
            cluster_name: given.cluster_name.clone(),
            place: given.place.clone(),
            context: context.clone(),
            routing_key: Arc::clone(routing_key),
        };
        self.streams.iter().map(saved).collect()
    }

    pub fn restore(&mut self, saved: Vec<Saved>) {
        for Saved { stream, cluster_name, place, context, routing_key } in saved {
            let slot = self.find_or_add(stream, cluster_name, &place);
            let stream = self.streams.visit(slot);
            stream.context = context.under(&stream.given);
            stream.routing_key = routing_key;
        }
    }

    #[inline]
    fn stream_of(&mut self, message: &Message, envelope: &Envelope<'_>) -> usize {
        let (Envelope { cluster_name, host, file, namespace, pod, container, .. }, mark) =
            (envelope, &*message.metadata);
        let is_unaddressed =
            [cluster_name, host, file, namespace, pod, container].iter().all(|it| it.is_empty());
        if is_unaddressed && let Some(slot) = self.unaddressed {
            return slot;
        }
        let [stream, named, usual] = [&mark.stream, &mark.cluster_name, &mark.default_cluster_name]
            .map(|it| it.as_deref().unwrap_or(""));
        self.address.clear();
        for part in
            [stream, named, usual, &mark.default_stream, cluster_name, host, file, namespace, pod, container]
        {
            self.address.extend([short_name(part), "\n"]);
        }
        let (slot, file) = match self.addresses.get(&self.address) {
            Some(found) => found,
            None => {
                let found = self.resolve(message, envelope);
                self.streams.visit(found.0).routing_key = mark.routing_key().into();
                self.addresses.entry(self.address.clone()).or_insert(found)
            }
        };
        self.unaddressed = is_unaddressed.then_some(*slot);
        let stream = self.streams.visit(*slot);
        if stream.file != *file {
            stream.file.clone_from(file);
        }
        *slot
    }

    fn resolve(&mut self, message: &Message, envelope: &Envelope<'_>) -> (usize, Option<String>) {
        let plain =
            |escaped: &str| (!escaped.is_empty()).then(|| short_name(&text::unescape(escaped)).to_owned());
        let (mark, file) = (&*message.metadata, plain(envelope.file));
        let told = Place {
            node_name: plain(envelope.host),
            pod_namespace: plain(envelope.namespace),
            pod_name: plain(envelope.pod),
            container_name: plain(envelope.container),
        };
        let named = file.as_deref().map(naming::name);
        let place = named.as_ref().map_or_else(|| told.clone(), |named| told.clone().or(&named.place));
        let of_pod = [&place.pod_namespace, &place.pod_name, &place.container_name].into_iter().flatten();
        let local = match (&place.pod_name, named) {
            (Some(_), _) => Some(of_pod.map(String::as_str).collect::<Vec<_>>().join("/")),
            (None, named) => named.map(|named| named.stream).or_else(|| place.container_name.clone()),
        };
        let stream = match (&mark.stream, told.node_name, local) {
            (Some(stream), ..) => short_name(stream).to_owned(),
            (None, Some(host), None) => host,
            // Without a host, the same path on two machines is told apart by who sent it.
            (None, host, Some(local)) => format!("{}:{local}", host.as_ref().unwrap_or(&mark.default_stream)),
            (None, None, None) => short_name(&mark.default_stream).to_owned(),
        };
        let cluster_name = (mark.cluster_name.clone().or_else(|| plain(envelope.cluster_name)))
            .or_else(|| mark.default_cluster_name.clone());
        (self.find_or_add(stream, cluster_name.map(|name| short_name(&name).to_owned()), &place), file)
    }

    fn find_or_add(&mut self, stream: String, cluster_name: Option<String>, place: &Place) -> usize {
        let cluster_name = cluster_name.or_else(|| self.given.cluster_name.clone());
        self.streams.find_or_add(cluster_name.as_deref(), &stream, |full_name| Stream {
            given: Given {
                stream: stream.clone(),
                cluster_name: cluster_name.clone(),
                place: self.given.place.clone().or(place),
                ..self.given.clone()
            },
            routing_key: Arc::default(),
            file: None,
            framer: Framer::new(self.parser.calendar.clone()),
            context: Context::default(),
            seed: xxh3_64(full_name.as_bytes()),
            is_listed: false,
        })
    }
}
