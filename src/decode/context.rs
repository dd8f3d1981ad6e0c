//! The last step: adds to each record what earlier lines of its stream stated. It is sequential, and its state is
//! saved.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};

use serde::{Deserialize, Serialize};

use super::parse::{LineInfo, Zone};
use super::wrappers::Sender;
use crate::etcd::{Identity, time};
use crate::record::{Batch, Clock, Fields, MemberId, Origin, Place, Timestamp};
use crate::wording::quoted;

/// How near a later line must be, in the zone that it states, to settle the zone of the first lines.
const NEAR: std::time::Duration = std::time::Duration::from_secs(300);
/// How many lines ahead to look for that later line.
const MAX_LOOKAHEAD: usize = 32;
/// Limit: Members distinguished by their ids in a stream that several share without names. Lines of further members get
/// no identity.
const MAX_WRITERS: usize = 64;

/// What the configuration and the source supply for a stream.
#[derive(Clone, Debug, Default)]
pub struct StreamDefaults {
    pub stream: String,
    pub cluster_name: Option<String>,
    pub member_name: Option<String>,
    /// This and `member_id` apply until the log states others.
    pub cluster_id: Option<MemberId>,
    pub member_id: Option<MemberId>,
    pub labels: BTreeMap<String, String>,
    pub place: Place,
    /// Whether the request has named the cluster, so that no envelope can name another.
    pub is_cluster_fixed: bool,
    /// The labels of envelopes to keep.
    pub envelope_labels: Vec<String>,
}

impl StreamDefaults {
    fn origin_of(&self, sender: &Sender) -> Origin {
        let names: Vec<&str> = sender.names().collect();
        let log_stream = if names.is_empty() {
            self.stream.clone()
        } else {
            format!("{}[{}]", self.stream, names.join("/"))
        };
        let place = sender.place.clone().or(&self.place);
        let instance = [&self.member_name, &place.pod_name, &sender.label, &place.node_name]
            .into_iter()
            .flatten()
            .next();
        let instance = instance.unwrap_or(&log_stream).clone();
        Origin {
            log_stream,
            instance,
            place,
            cluster_name: sender.cluster_name.clone().or_else(|| self.cluster_name.clone()),
            labels: self.labels.clone(),
            cluster_id: self.cluster_id,
            member_id: self.member_id,
            member_name: self.member_name.clone(),
            ..Origin::default()
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// One entry for each sender that the unwrapper distinguishes.
    members: Vec<(Sender, Identity)>,
    previous_time: Option<Timestamp>,
    /// The last time that came with its year.
    dated_time: Option<Timestamp>,
    /// The last time that came with a fraction of a second.
    #[serde(skip)]
    exact_time: Timestamp,
    /// The zone that the last of etcd's lines stated or its wrapper showed, in seconds east of UTC. One process
    /// writes all its times in one zone.
    utc_offset: Option<i32>,
    /// By the unwrapper's index of a sender, its index in `members`.
    #[serde(skip)]
    member_of: Vec<Option<u16>>,
    /// Set if several members may write the lines that no wrapper names: the index in `members` that those come with.
    #[serde(skip)]
    shared: Option<usize>,
}

impl Context {
    /// Applies the current configuration to a saved context.
    pub fn under(mut self, defaults: &StreamDefaults) -> Self {
        for (sender, identity) in &mut self.members {
            identity.rename(defaults.origin_of(sender), defaults.member_name.as_deref());
        }
        self
    }

    /// Marks the stream as shared by several members, so that one line's identity does not carry over to the next. It
    /// does nothing if the user has configured the member.
    pub fn share(&mut self, defaults: &StreamDefaults) {
        if defaults.member_name.is_none() && defaults.member_id.is_none() {
            let nobody = self.find_or_add(&Sender::default(), defaults);
            // A saved context may have learned one member's identity for all.
            self.members[nobody].1 =
                Identity::new(Origin { is_shared: true, ..defaults.origin_of(&Sender::default()) });
            self.shared = Some(nobody);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The cluster names that wrappers have given.
    pub fn cluster_names(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter_map(|(sender, _)| sender.cluster_name.as_ref())
    }

    /// For a record about the stream as a whole.
    pub fn origin(&self, defaults: &StreamDefaults) -> Arc<Origin> {
        let known = self.members.first().map(|(_, identity)| Arc::clone(&identity.origin));
        known.unwrap_or_else(|| Arc::new(defaults.origin_of(&Sender::default())))
    }

    pub fn heartbeat(&self, defaults: &StreamDefaults, now: Timestamp) -> Batch {
        let mut batch = Batch::heartbeat(&self.origin(defaults), now);
        if let Some((_, identity)) = self.members.first() {
            let fields = batch.fields_mut(0);
            (fields.leader_id, fields.raft_term) = (identity.leader, identity.term);
        }
        batch
    }

    /// Adds context to the record at `index`. `member` is from [`Self::member`], and `infos` starts at this record.
    #[inline]
    pub fn add_to(
        &mut self,
        batch: &mut Batch,
        index: usize,
        member: usize,
        infos: &[LineInfo],
        defaults: &StreamDefaults,
    ) {
        match infos[0].zone {
            Zone::Stated(offset) => self.utc_offset = Some(offset),
            Zone::Assumed(assumed) => self.resolve_zone(batch, index, assumed, infos),
            Zone::Unknown => {}
        }
        self.resolve_time(batch.fields_mut(index));
        match batch.fields_mut(index) {
            Fields { clock: Clock::Own, timestamp, .. } => self.exact_time = *timestamp,
            _ => batch.fields_mut(index).sort_time = self.sort_time(batch, index, infos.len()),
        }
        let (fields, text) = batch.unplaced(index);
        let member = if self.shared == Some(member) {
            self.writer(fields, defaults).unwrap_or(member)
        } else {
            member
        };
        let identity = &mut self.members[member].1;
        if fields.event_name != "foreign" && self.shared != Some(member) {
            identity.learn(fields, text, defaults.member_name.as_deref());
            (fields.leader_id, fields.raft_term) = (identity.leader, identity.term);
        }
        if let (None, Some(address)) = (fields.peer_id, fields.peer_address) {
            fields.peer_id = identity.peer_at(&text[address.range()]);
        }
        batch.set_origin(index, &identity.origin);
    }

    /// Maps the unwrapper's sender `index` to an index in `members`, and sets that member's current `file`.
    #[inline]
    pub fn member(
        &mut self,
        index: u16,
        sender: Option<&Sender>,
        file: &Option<Arc<str>>,
        defaults: &StreamDefaults,
    ) -> usize {
        let member = match self.member_of.get(usize::from(index)) {
            Some(&Some(member)) => usize::from(member),
            _ => self.add_sender(usize::from(index), sender.unwrap_or(&Sender::default()), defaults),
        };
        let origin = &mut self.members[member].1.origin;
        if origin.log_file.as_deref() != file.as_deref() {
            Arc::make_mut(origin).log_file = file.as_deref().map(str::to_owned);
        }
        member
    }

    /// The member that a line of a shared stream names as its writer.
    #[cold]
    fn writer(&mut self, fields: &Fields, defaults: &StreamDefaults) -> Option<usize> {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "nothing says which member the lines of {} are from, so only those that name their writer get a \
                 member; in Kafka, give each message a `stream` header",
                quoted(&defaults.stream)
            );
        });
        let sender = Sender { label: Some(fields.writer_id?.to_string()), ..Sender::default() };
        let has_room =
            self.members.len() <= MAX_WRITERS || self.members.iter().any(|(known, _)| *known == sender);
        has_room.then(|| self.find_or_add(&sender, defaults))
    }

    fn find_or_add(&mut self, sender: &Sender, defaults: &StreamDefaults) -> usize {
        self.members.iter().position(|(known, _)| known == sender).unwrap_or_else(|| {
            self.members.push((sender.clone(), Identity::new(defaults.origin_of(sender))));
            self.members.len() - 1
        })
    }

    #[cold]
    fn add_sender(&mut self, index: usize, sender: &Sender, defaults: &StreamDefaults) -> usize {
        let cluster_name = sender.cluster_name.clone().filter(|_| !defaults.is_cluster_fixed);
        let member = self.find_or_add(&Sender { cluster_name, ..sender.clone() }, defaults);
        self.member_of.resize(self.member_of.len().max(index + 1), None);
        self.member_of[index] = member.try_into().ok();
        member
    }

    /// etcd 3.4 starts with a line without a time, and its raft lines have only seconds. `left` records of the stream
    /// are in the batch, from this one on.
    fn sort_time(&self, batch: &mut Batch, index: usize, left: usize) -> Option<Timestamp> {
        let Fields { clock, timestamp, .. } = *batch.fields_mut(index);
        if clock == Clock::Reading {
            return (index..index + left).take(MAX_LOOKAHEAD).find_map(|index| {
                let next = batch.fields_mut(index);
                (next.clock != Clock::Reading).then_some(next.timestamp)
            });
        }
        let second = self.exact_time.micros() / 1_000_000 * 1_000_000;
        (timestamp.micros() == second).then_some(self.exact_time)
    }

    /// Moves a time that named no zone from the one that was assumed to the one that the lines around it state.
    fn resolve_zone(&mut self, batch: &mut Batch, index: usize, assumed: i32, infos: &[LineInfo]) {
        let time = batch.fields_mut(index).timestamp;
        let in_zone =
            |offset: i32| Timestamp::from_micros(time.micros() + i64::from(assumed - offset) * 1_000_000);
        if self.utc_offset.is_none() && self.previous_time.is_none() {
            let stated = |(ahead, info): (usize, &LineInfo)| match info.zone {
                Zone::Stated(offset) => Some((batch.fields_mut(index + ahead).timestamp, offset)),
                _ => None,
            };
            let next = infos.iter().enumerate().take(MAX_LOOKAHEAD).find_map(stated);
            let is_near = |&(next, offset): &(Timestamp, i32)| {
                next.since(in_zone(offset)).max(in_zone(offset).since(next)) < NEAR
            };
            self.utc_offset = next.filter(is_near).map(|(_, offset)| offset);
        }
        batch.fields_mut(index).timestamp = self.utc_offset.map_or(time, in_zone);
    }

    #[inline]
    fn resolve_time(&mut self, fields: &mut Fields) {
        match (fields.clock, self.dated_time, self.previous_time) {
            (Clock::Own | Clock::OwnCoarse | Clock::Wrapper | Clock::Shipper, ..) => {
                self.dated_time = Some(fields.timestamp)
            }
            (Clock::Yearless, Some(dated), _) => {
                fields.timestamp = time::in_year_near(fields.timestamp, dated)
            }
            (Clock::Yearless, None, _) => {}
            (_, _, Some(previous)) => (fields.timestamp, fields.clock) = (previous, Clock::PreviousLine),
            (_, _, None) => fields.timestamp = Timestamp::now(),
        }
        if fields.clock != Clock::Reading {
            self.previous_time = Some(fields.timestamp);
        }
        if let (None, Some(duration)) = (fields.started_at, fields.duration) {
            fields.started_at = Some(fields.timestamp.minus(duration));
        }
    }
}
