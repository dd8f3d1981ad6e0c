//! The last step: adds what earlier lines of the stream have told. Sequential, cheap and saveable.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::framing::Sender;
use super::identity::Identity;
use super::{Parsed, time};
use crate::record::{Batch, Clock, Fields, MemberId, Origin, Place, Timestamp};

/// What the user and the source say of a stream.
#[derive(Clone, Debug, Default)]
pub struct Given {
    pub stream: String,
    pub cluster_name: Option<String>,
    pub member_name: Option<String>,
    /// These two hold until the log itself says otherwise.
    pub cluster_id: Option<MemberId>,
    pub member_id: Option<MemberId>,
    pub labels: BTreeMap<String, String>,
    pub place: Place,
}

impl Given {
    pub(super) fn overrule(&self, origin: &mut Origin) {
        origin.cluster_name.clone_from(&self.cluster_name);
        origin.labels.clone_from(&self.labels);
        origin.member_name = self.member_name.clone().or(origin.member_name.take());
    }

    fn origin_of(&self, sender: &Sender) -> Origin {
        let names: Vec<&str> = sender.names().into_iter().filter(|name| !name.is_empty()).collect();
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
        let mut origin = Origin {
            log_stream,
            instance,
            place,
            cluster_id: self.cluster_id,
            member_id: self.member_id,
            ..Origin::default()
        };
        self.overrule(&mut origin);
        origin
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// As many as the framer tells apart.
    members: Vec<(Sender, Identity)>,
    previous_time: Option<Timestamp>,
    /// The last time that came with its year.
    dated_time: Option<Timestamp>,
}

impl Context {
    /// A saved context, under what the user says now rather than what they said then.
    pub fn under(mut self, given: &Given) -> Self {
        for (sender, identity) in &mut self.members {
            identity.rename(given.origin_of(sender), given);
        }
        self
    }

    /// For a record about the stream as a whole.
    pub fn origin(&self, given: &Given) -> Arc<Origin> {
        let known = self.members.first().map(|(_, identity)| Arc::clone(&identity.origin));
        known.unwrap_or_else(|| Arc::new(given.origin_of(&Sender::default())))
    }

    pub fn heartbeat(&self, given: &Given, now: Timestamp) -> Batch {
        let mut batch = Batch::heartbeat(&self.origin(given), now);
        if let Some((_, identity)) = self.members.first() {
            let fields = batch.fields_mut(0);
            (fields.leader_id, fields.raft_term) = (identity.leader, identity.term);
        }
        batch
    }

    pub fn apply(&mut self, parsed: Parsed, given: &Given) -> Batch {
        let Parsed { mut batch, sender_of, senders, file } = parsed;
        let mut member_of = vec![None; senders.len()];
        for (index, sender) in sender_of.into_iter().map(usize::from).enumerate() {
            let member = *member_of[sender]
                .get_or_insert_with(|| self.member(&senders[sender], file.as_deref(), given));
            self.apply_to(&mut batch, index, member, given);
        }
        batch
    }

    /// For one record, of one of the stream's [`Self::member`]s.
    #[inline]
    pub(super) fn apply_to(&mut self, batch: &mut Batch, index: usize, member: usize, given: &Given) {
        self.settle_time(batch.fields_mut(index));
        let identity = &mut self.members[member].1;
        let (fields, text) = batch.unplaced(index);
        if fields.event_name != "foreign" {
            identity.learn(fields, text, given);
            (fields.leader_id, fields.raft_term) = (identity.leader, identity.term);
        }
        if let (None, Some(address)) = (fields.peer_id, fields.peer_address) {
            fields.peer_id = identity.peer_at(&text[address.range()]);
        }
        batch.set_origin(index, &identity.origin);
    }

    pub(super) fn member(&mut self, sender: &Sender, file: Option<&str>, given: &Given) -> usize {
        let index = self.members.iter().position(|(known, _)| known == sender).unwrap_or_else(|| {
            self.members.push((sender.clone(), Identity::new(given.origin_of(sender))));
            self.members.len() - 1
        });
        let origin = &mut self.members[index].1.origin;
        if origin.log_file.as_deref() != file {
            Arc::make_mut(origin).log_file = file.map(str::to_owned);
        }
        index
    }

    #[inline]
    fn settle_time(&mut self, fields: &mut Fields) {
        match (fields.clock, self.dated_time, self.previous_time) {
            (Clock::Own | Clock::OwnCoarse | Clock::Wrapper, ..) => self.dated_time = Some(fields.timestamp),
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
