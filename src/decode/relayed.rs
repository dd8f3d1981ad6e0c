//! The context of etcdship's own records, from an earlier tier. Their fields do not change, but incident detection
//! needs each record's stream and that stream's peers, which are rebuilt here.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stream_table::StreamTable;
use super::{large_origin, short_name};
use crate::etcd::{Identity, MAX_PEERS};
use crate::record::{Batch, MessageMetadata, Origin, RecordType};

/// Members of one cluster whose logs have the same name, as they do on hosts that are set up alike.
const MAX_NAMESAKES: usize = 16;

/// One member's stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelayedStream {
    /// The origin as the last record stated it.
    told: Arc<Origin>,
    /// That origin, with all that is known of the peers.
    pub origin: Arc<Origin>,
    identity: Identity,
    log_line: u64,
    /// Among streams with one name, only the first's key is used.
    #[serde(skip)]
    pub routing_key: Arc<str>,
}

#[derive(Debug)]
pub struct RelayedStreams {
    /// The cluster of records that name none.
    cluster_name: Option<String>,
    streams: StreamTable<Vec<RelayedStream>>,
    /// The slot of the last record, with its origin and the cluster that its message named.
    last: Option<(usize, Arc<Origin>, Option<String>)>,
}

impl RelayedStreams {
    pub fn new(cluster_name: Option<String>) -> Self {
        Self { cluster_name, streams: StreamTable::default(), last: None }
    }

    /// Adds context to the record at `index`, whose origin so far is the one in its JSON.
    pub fn add_context(&mut self, batch: &mut Batch, index: usize, metadata: Option<&MessageMetadata>) {
        let told = batch.record(index).origin;
        if !self.last.as_ref().is_some_and(|(_, last, _)| Arc::ptr_eq(last, told))
            && large_origin::is_large(told)
        {
            large_origin::shrink(batch, index);
        }
        let (record, named) = (batch.record(index), metadata.and_then(|it| it.cluster_name.as_deref()));
        let (told, is_log) = (record.origin, record.fields.record_type == RecordType::Log);
        let cluster_name =
            named.or(told.cluster_name.as_deref()).or(self.cluster_name.as_deref()).map(short_name);
        let is_as_last = self
            .last
            .as_ref()
            .is_some_and(|(_, origin, name)| Arc::ptr_eq(origin, told) && name.as_deref() == named);
        if !is_as_last {
            let slot = self.streams.find_or_add(cluster_name, short_name(&told.log_stream), |_| Vec::new());
            self.last = Some((slot, Arc::clone(told), named.map(str::to_owned)));
        }
        let Some((slot, told, _)) = &self.last else { return };
        let namesakes = self.streams.visit(*slot);
        let namesake = find_namesake(namesakes, told, record.fields.log_line);
        let routing_key = metadata.map_or("", MessageMetadata::routing_key);
        if *namesakes[0].routing_key != *routing_key {
            namesakes[0].routing_key = routing_key.into();
        }
        let stream = &mut namesakes[namesake];
        let knew = Arc::as_ptr(&stream.identity.origin);
        if is_log {
            let (fields, text) = batch.unplaced(index);
            stream.log_line = fields.log_line;
            stream.identity.learn(fields, text, None);
        }
        let is_news = knew != Arc::as_ptr(&stream.identity.origin) || stream.told != *told;
        if is_news || stream.origin.log_stream.is_empty() {
            let cluster_name = named.or(told.cluster_name.as_deref()).or(self.cluster_name.as_deref());
            stream.update_origin(Arc::clone(told), cluster_name.map(short_name), namesake);
        } else if !Arc::ptr_eq(&stream.told, told) {
            // A pointer comparison then suffices for the next record.
            stream.told = Arc::clone(told);
        }
        batch.set_origin(index, &stream.origin);
        if named.is_some() {
            batch.forget_change(index, "cluster_name");
        }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn forget_idle(&mut self, seconds: u64) {
        self.last = None;
        self.streams.sweep(seconds, |_| true);
    }

    pub fn is_crowded(&self) -> bool {
        self.streams.is_crowded()
    }

    pub fn save(&self) -> Vec<Vec<RelayedStream>> {
        self.streams.iter().cloned().collect()
    }

    pub fn restore(&mut self, saved: Vec<Vec<RelayedStream>>) {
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

impl RelayedStream {
    fn update_origin(&mut self, told: Arc<Origin>, cluster_name: Option<&str>, namesake: usize) {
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
        peers.drain(..peers.len().saturating_sub(MAX_PEERS));
        origin.peers = peers;
        if origin != *self.origin {
            self.origin = Arc::new(origin);
        }
        self.told = told;
    }
}

/// Picks among streams with one name: the one with this member's id or name, or else the one without an identity whose
/// last line number this line follows most closely.
fn find_namesake(namesakes: &mut Vec<RelayedStream>, told: &Origin, log_line: u64) -> usize {
    let known = || namesakes.iter().enumerate().filter(|(_, it)| it.told.place == told.place);
    let by_id = known().find(|(_, it)| told.member_id.is_some() && it.told.member_id == told.member_id);
    let by_name =
        || known().find(|(_, it)| told.member_name.is_some() && it.told.member_name == told.member_name);
    let by_line = || {
        let is_unsure = |it: &RelayedStream| {
            it.told.member_id.is_none() && (it.told.member_name.is_none() || told.member_name.is_none())
        };
        let unsure = known().filter(|(_, it)| is_unsure(it));
        unsure.min_by_key(|(_, it)| log_line.wrapping_sub(it.log_line).wrapping_sub(1))
    };
    by_id.or_else(by_name).or_else(by_line).map(|(index, _)| index).unwrap_or_else(|| {
        let (told, origin, identity, routing_key) = Default::default();
        namesakes.truncate(MAX_NAMESAKES - 1);
        namesakes.push(RelayedStream { told, origin, identity, log_line, routing_key });
        namesakes.len() - 1
    })
}
