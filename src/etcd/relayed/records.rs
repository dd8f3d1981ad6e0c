//! etcdship's own records, from an earlier tier. They stay as they are, and regain what their JSON does
//! not hold but the search for incidents needs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::roll::Roll;
use super::short_name;
use crate::etcd::identity::Identity;
use crate::etcd::own_record::{self, RecordDecoder};
use crate::etcd::{Given, Parser};
use crate::record::{Batch, MessageMetadata, Origin, RecordType};

const FULL_BYTES: usize = 512 << 10;
/// Members of one cluster whose logs have the same name, as they do on hosts that are set up alike.
const MAX_NAMESAKES: usize = 16;

/// One member's stream.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    /// As the last record told it.
    told: Arc<Origin>,
    /// The same, with all that is known of the peers.
    pub origin: Arc<Origin>,
    identity: Identity,
    log_line: u64,
    /// That of the first namesake counts for all.
    #[serde(skip)]
    pub routing_key: Arc<str>,
}

pub struct Records {
    parser: Arc<Parser>,
    given: Given,
    streams: Roll<Vec<Saved>>,
    decoder: RecordDecoder,
    batch: Batch,
    metadata: Vec<Arc<MessageMetadata>>,
}

impl Records {
    pub fn new(parser: Arc<Parser>, given: Given) -> Self {
        Self {
            parser,
            given,
            streams: Roll::default(),
            decoder: RecordDecoder::default(),
            batch: Batch::default(),
            metadata: Vec::new(),
        }
    }

    /// False if it is no record after all.
    pub fn push(&mut self, metadata: &Arc<MessageMetadata>, json: &str) -> bool {
        let is_taken = own_record::read(json, &self.parser, &mut self.decoder, &mut self.batch).is_some();
        self.metadata.extend(is_taken.then(|| Arc::clone(metadata)));
        is_taken
    }

    pub fn is_full(&self) -> bool {
        self.batch.text_bytes() >= FULL_BYTES
    }

    pub fn take(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.batch);
        for (index, metadata) in self.metadata.drain(..).enumerate() {
            let record = batch.record(index);
            let told = Arc::clone(record.origin);
            let cluster_name = [&metadata.cluster_name, &told.cluster_name, &self.given.cluster_name];
            let cluster_name = cluster_name.into_iter().flatten().next().map(|name| short_name(name));
            let slot = self.streams.find_or_add(cluster_name, short_name(&told.log_stream), |_| Vec::new());
            let namesakes = self.streams.visit(slot);
            let namesake = find_namesake(namesakes, &told, record.fields.log_line);
            if *namesakes[0].routing_key != *metadata.routing_key() {
                namesakes[0].routing_key = metadata.routing_key().into();
            }
            let stream = &mut namesakes[namesake];
            let knew = Arc::clone(&stream.identity.origin);
            if record.fields.record_type == RecordType::Log {
                stream.log_line = record.fields.log_line;
                let (fields, text) = batch.unplaced(index);
                stream.identity.learn(fields, text, &Given::default());
            }
            let is_news = !Arc::ptr_eq(&knew, &stream.identity.origin) || stream.told != told;
            if is_news || stream.origin.log_stream.is_empty() {
                stream.retell(Arc::clone(&told), cluster_name, namesake);
            }
            batch.set_origin(index, &stream.origin);
        }
        batch
    }

    pub fn forget_idle(&mut self, seconds: u64) {
        self.streams.sweep(seconds);
    }

    pub fn is_crowded(&self) -> bool {
        self.streams.is_crowded()
    }

    pub fn save(&self) -> Vec<Vec<Saved>> {
        self.streams.iter().cloned().collect()
    }

    pub fn restore(&mut self, saved: Vec<Vec<Saved>>) {
        for namesakes in saved {
            let Some(Origin { cluster_name, log_stream, .. }) = namesakes.first().map(|it| &*it.origin)
            else {
                continue;
            };
            let slot =
                self.streams.find_or_add(cluster_name.as_deref(), short_name(log_stream), |_| Vec::new());
            *self.streams.visit(slot) = namesakes;
        }
    }
}

impl Saved {
    fn retell(&mut self, told: Arc<Origin>, cluster_name: Option<&str>, namesake: usize) {
        let cluster_name = cluster_name.map(str::to_owned);
        let mut origin = Origin { cluster_name, namesake: namesake as u8, ..Origin::clone(&told) };
        // The earlier tier may have seen a start that this one has not.
        let names = told.peers.iter().chain(&self.origin.peers).filter(|peer| peer.name.is_some());
        let mut peers = self.identity.origin.peers.clone();
        for named in names.rev() {
            match peers.iter_mut().find(|peer| peer.id == named.id) {
                Some(peer) => peer.name.clone_from(&named.name),
                None => peers.push(named.clone()),
            }
        }
        peers.drain(..peers.len().saturating_sub(crate::etcd::identity::MAX_PEERS));
        origin.peers = peers;
        if origin != *self.origin {
            self.origin = Arc::new(origin);
        }
        self.told = told;
    }
}

/// The member's own stream if it is known; else the one that had not said who it is, and that this line
/// follows most closely.
fn find_namesake(namesakes: &mut Vec<Saved>, told: &Origin, log_line: u64) -> usize {
    let known = || namesakes.iter().enumerate().filter(|(_, it)| it.told.place == told.place);
    let by_id = known().find(|(_, it)| told.member_id.is_some() && it.told.member_id == told.member_id);
    let by_name =
        || known().find(|(_, it)| told.member_name.is_some() && it.told.member_name == told.member_name);
    let by_line = || {
        let is_unsure = |it: &Saved| {
            it.told.member_id.is_none() && (it.told.member_name.is_none() || told.member_name.is_none())
        };
        let unsure = known().filter(|(_, it)| is_unsure(it));
        unsure.min_by_key(|(_, it)| log_line.wrapping_sub(it.log_line).wrapping_sub(1))
    };
    by_id.or_else(by_name).or_else(by_line).map(|(index, _)| index).unwrap_or_else(|| {
        let (told, origin, identity, routing_key) = Default::default();
        namesakes.truncate(MAX_NAMESAKES - 1);
        namesakes.push(Saved { told, origin, identity, log_line, routing_key });
        namesakes.len() - 1
    })
}
