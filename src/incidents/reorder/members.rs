//! The members that a cluster's logs name, whose own logs may be yet to come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::incidents::observe::{Observation, Signal, Value};
use crate::record::{MemberId, Origin, Timestamp};

const MAX_NAMED: usize = 32;
/// A member that is removed this soon after it was first named is only replayed from the raft log.
const REPLAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamedMembers(Vec<Named>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Named {
    id: MemberId,
    /// The time of the first line that named it, and the second of the run in which that came.
    time: Timestamp,
    second: u64,
    /// False once its log has come, or it has left the cluster.
    is_missing: bool,
}

impl NamedMembers {
    fn name(&mut self, id: MemberId, time: Timestamp, second: u64) -> &mut Named {
        let index = self.0.iter().position(|named| named.id == id).unwrap_or_else(|| {
            if self.0.len() == MAX_NAMED {
                self.0.remove(0);
            }
            self.0.push(Named { id, time, second, is_missing: true });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn note_origin(&mut self, origin: &Origin, time: Timestamp, second: u64) {
        for peer in &origin.peers {
            self.name(peer.id, time, second);
        }
        if let Some(id) = origin.member_id {
            self.name(id, time, second).is_missing = false;
        }
    }

    #[inline]
    pub fn note_arrival(&mut self, observation: &Observation, second: u64) {
        let time = observation.at;
        match (observation.signal, observation.peer, &observation.value) {
            (Signal::Elected, ..) => {
                observation.leader.into_iter().for_each(|id| _ = self.name(id, time, second))
            }
            (Signal::PeerLost(..) | Signal::PeerActive | Signal::MemberAdded, Some(id), _) => {
                self.name(id, time, second);
            }
            (Signal::MemberRemoved, Some(id), _) => {
                let named = self.name(id, time, second);
                named.is_missing &= time.since(named.time) > REPLAY;
            }
            (.., Some(Value::Voters(voters))) => {
                for voter in voters {
                    let known = voter.as_hex.filter(|&id| self.0.iter().any(|named| named.id == id));
                    known.or(voter.otherwise).into_iter().for_each(|id| _ = self.name(id, time, second));
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn note_judged(&mut self, observation: &Observation) {
        if let (Signal::MemberRemoved, Some(id)) = (observation.signal, observation.peer) {
            self.0.iter_mut().filter(|named| named.id == id).for_each(|named| named.is_missing = false);
        }
    }

    /// How many have no log here, of those that were named in a second for which `is_recent` holds.
    #[inline]
    pub fn missing(&self, is_recent: impl Fn(u64) -> bool) -> usize {
        self.0.iter().filter(|named| named.is_missing && is_recent(named.second)).count()
    }
}
