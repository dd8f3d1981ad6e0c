//! Finds the cluster and the member of records that are not etcd log lines: samples, and the API server's requests.

use super::Thresholds;
use super::cluster::{Arrival, Cluster, Event, Outcome};
use super::fleet::Fleet;
use super::member::{Member, MemberIndex, MemberState, Roster};
use super::observe::{Line, Signal};
use super::sampled::stem;
use crate::etcd::scrape::is_loopback;
use crate::record::{MemberId, Origin};

impl Fleet {
    /// `arrival` is for a pushed record.
    pub(super) fn judge_witness(
        &mut self,
        line: Line<'_>,
        arrival: Option<Arrival>,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let (origin, observation) = (&**line.origin, line.observation);
        let has_place =
            origin.member_id.is_some() || observation.sample().is_some_and(|it| it.failure.is_some());
        let at = match self.cluster_for(origin, None) {
            _ if observation.value.is_none() => return Outcome::default(),
            Some(at) => at,
            // If clusters have no names, nothing shows which one the record belongs to.
            None if !has_place && self.has_cluster(&origin.cluster_name) => return Outcome::default(),
            None => self.add_cluster(origin),
        };
        let cluster = &mut self.clusters[at];
        if observation.signal == Signal::ApiRequest {
            cluster.read_api_request(line, thresholds, events);
            return Outcome::default();
        }
        if arrival.is_some_and(|arrival| cluster.is_too_late(observation.at, arrival, thresholds)) {
            return Outcome::default();
        }
        cluster.silent_for = std::time::Duration::ZERO;
        let who = match origin.member_id {
            Some(id) => self.sampled_member(at, id, origin),
            None if has_place => {
                cluster.note_unusable_endpoint(line, thresholds, events);
                return Outcome::default();
            }
            None => match only_one(&cluster.roster, |member| is_same_instance(member, origin)) {
                Some(who) => who,
                None => return Outcome::default(),
            },
        };
        let is_live = arrival.is_none_or(|arrival| arrival == Arrival::Live);
        self.clusters[at].read_sample(line, (who, is_live), thresholds, events)
    }

    fn sampled_member(&mut self, at: usize, id: MemberId, origin: &Origin) -> MemberIndex {
        let cluster = &mut self.clusters[at];
        let who = cluster.roster.find_or_add(id);
        let member = &mut cluster.roster[who];
        if member.sampled.is_none() {
            member.name = member.name.take().or_else(|| name_in(origin).cloned());
            member.node = member.node.take().or_else(|| origin.place.node_name.clone());
            retire_predecessors(cluster, who, origin);
        // Only now are all the members known that are sampled beside it.
        } else if let Some(nameless) =
            member.log.is_none().then(|| own_log(&cluster.roster, who, origin)).flatten()
        {
            cluster.merge(nameless, who);
            self.move_streams((at, nameless), who);
        }
        who
    }

    /// Whether the leader that a log last reported, or the log's own member, is known to be gone.
    pub(super) fn is_leader_gone(&self, origin: &Origin, leader: MemberId) -> bool {
        let Some((at, who)) = self.place_of(origin) else { return false };
        let roster = &self.clusters[at].roster;
        let is_down = |who: MemberIndex| roster[who].down_since().is_some();
        is_down(who) || roster[who].leaderless_since.is_some() || roster.find(leader).is_some_and(is_down)
    }
}

fn name_in(origin: &Origin) -> Option<&String> {
    origin.member_name.as_ref().or(origin.place.pod_name.as_ref())
}

fn only_one(roster: &Roster, test: impl Fn(&Member) -> bool) -> Option<MemberIndex> {
    let mut found = (0..roster.members.len())
        .filter(|&who| roster[who].life != MemberState::Removed && test(&roster[who]));
    found.next().filter(|_| found.next().is_none())
}

/// Whether the user's names for them, or their files' names, put the member and the samples of `origin` together.
fn is_same_instance(member: &Member, origin: &Origin) -> bool {
    let streams = member.log.iter().chain(member.sampled.as_ref().map(|sampled| &sampled.endpoint));
    let has_same_stem =
        streams.filter_map(|stream| stem(stream)).any(|it| Some(it) == stem(&origin.log_stream));
    match (
        member.name.as_ref().zip(name_in(origin)),
        member.node.as_ref().zip(origin.place.node_name.as_ref()),
    ) {
        _ if has_same_stem => true,
        (Some((own, other)), _) | (None, Some((own, other))) => own == other,
        (None, None) => false,
    }
}

/// The member of a log that begins in mid-life and has not given its id, if the samples of `who` are from beside it.
fn own_log(roster: &Roster, who: MemberIndex, origin: &Origin) -> Option<MemberIndex> {
    let is_nameless = |member: &Member| member.id.is_none() && member.log.is_some();
    let is_local = |member: &Member| member.sampled.as_ref().is_some_and(|it| is_loopback(&it.endpoint));
    let by_place =
        only_one(roster, |member| is_nameless(member) && is_same_instance(member, origin)).filter(|_| {
            only_one(roster, |member| member.sampled.is_some() && is_same_instance(member, origin))
                == Some(who)
        });
    // One log and one member on this host, where nothing says that the log is from elsewhere.
    let is_alone = only_one(roster, is_local) == Some(who) && origin.place.node_name.is_none();
    by_place
        .or(only_one(roster, |member| member.log.is_some())
            .filter(|&log| is_alone && is_nameless(&roster[log])))
}

/// A member that answers under a new id has replaced the one that answered there before.
fn retire_predecessors(cluster: &mut Cluster, who: MemberIndex, origin: &Origin) {
    for other in (0..cluster.roster.members.len()).filter(|&other| other != who) {
        let member = &cluster.roster[other];
        let is_same_endpoint = member.sampled.as_ref().is_some_and(|it| it.endpoint == origin.log_stream);
        // Every host has a loopback of its own.
        if is_same_endpoint
            && member.log.is_none()
            && (!is_loopback(&origin.log_stream)
                || member.silent_since().is_some() && member.node == origin.place.node_name)
        {
            cluster.retire(other, Some(cluster.clock));
        }
    }
}
