//! The current state of a cluster's members.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{EvidenceKind, Latest};
use super::observe::{DatabaseSize, Settings};
use super::requests::Waiting;
use super::sampled::{PressureTotals, Sampled};
use super::seen::Seen;
use super::trends::Trends;
use crate::record::{MemberId, Timestamp};
use crate::wording::listed;

/// Limit: Members that `incidents` tracks in one cluster, including replaced ones. A removed member is forgotten first,
/// or else the one that has been silent longest.
const MAX_MEMBERS: usize = 32;

const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
const NEAR_QUOTA_PERCENT: u64 = 80;

/// A position in a [`Roster`].
pub type MemberIndex = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    #[default]
    Unknown,
    /// Until it first has a leader.
    Starting,
    Running,
    Stopped(Timestamp),
    Crashed(Timestamp),
    Removed,
}

/// How a member's starts have gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Starts {
    /// Whether it has said that the present one waits for something.
    pub is_waiting: bool,
    /// When it must have said so again, if its log may not show that the wait has ended.
    pub repeats_by: Option<Timestamp>,
    /// Whether its peers miss it, while it may still be on its way for the first time.
    pub is_awaited: bool,
    /// Whether the present one has closed the server again, as it does before it says why.
    pub is_closing: bool,
    pub follows_removal: bool,
    /// A hash that distinguishes the first line of its last exit from the later ones.
    pub last_exit: Option<u64>,
    pub restarts: Latest,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    pub id: Option<MemberId>,
    pub name: Option<String>,
    pub address: Option<String>,
    /// Where its own log is read from, if it is: a file, or the name of a stream.
    pub log: Option<String>,
    pub file: Option<String>,
    pub node: Option<String>,
    pub version: Option<String>,
    pub earlier_version: Option<String>,
    pub settings: Box<Settings>,
    pub database: Option<DatabaseSize>,
    pub life: MemberState,
    pub starts: Starts,
    pub started_at: Option<Timestamp>,
    /// A start that may yet turn out to be another member's, whose log follows in the same stream.
    pub unclaimed_start: Option<Timestamp>,
    /// When it came back from a stop that was on purpose.
    pub back_at: Option<Timestamp>,
    pub added_at: Option<Timestamp>,
    pub is_ready: bool,
    pub was_ever_ready: bool,
    pub was_ever_active: bool,
    /// When a peer reached it for the first time, or again after it was lost.
    pub reached_at: Option<Timestamp>,
    pub is_defragmenting: bool,
    pub last_line: Timestamp,
    pub last_calm_line: Option<Timestamp>,
    /// According to its own log.
    pub leaderless_since: Option<Timestamp>,
    pub last_leaderless: Option<Timestamp>,
    /// The leader and term that it last had.
    pub followed: Option<(MemberId, u64)>,
    /// According to its peers' logs.
    pub inactive_since: Option<Timestamp>,
    pub last_answer: Timestamp,
    /// The start and the latest line of a run of retried reads.
    pub retrying: Option<(Timestamp, Timestamp)>,
    pub waiting: Waiting,
    pub seen: Seen,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Box<Sampled>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pressure: Option<Box<PressureTotals>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trends: Option<Box<Trends>>,
}

impl Member {
    /// Those of its last answer.
    pub fn metrics(&self) -> Option<&crate::record::Metrics> {
        self.sampled.as_ref()?.metrics.as_ref()
    }

    /// Whether something about it keeps an incident from closing.
    pub fn is_in_trouble(&self) -> bool {
        match self.life {
            MemberState::Removed => false,
            MemberState::Stopped(_) | MemberState::Crashed(_) => true,
            _ => {
                let is_on_its_way = self.starts.is_waiting || self.starts.is_awaited;
                is_on_its_way
                    || self.leaderless_since.is_some()
                    || self.inactive_since.is_some()
                    || self.silent_since().is_some()
            }
        }
    }

    /// Takes over what a log has shown of its writer, and keeps what the peers have said.
    pub fn take_own_account(&mut self, own: Self) {
        let known = std::mem::take(self);
        let Self { id, address, added_at, was_ever_active, reached_at, inactive_since, sampled, .. } = known;
        *self = Self { id, address, added_at, was_ever_active, reached_at, inactive_since, sampled, ..own };
        self.name = known.name.or(self.name.take());
        self.pressure = known.pressure.or(self.pressure.take());
        self.trends = self.trends.take().or(known.trends);
    }

    /// Since when it has answered no sample, if it is taken to be down for that.
    #[inline]
    pub fn silent_since(&self) -> Option<Timestamp> {
        self.sampled.as_ref()?.silent_since
    }

    /// Since when it has been down, and whether that was not on purpose.
    #[inline]
    pub fn down_since(&self) -> Option<(Timestamp, bool)> {
        match self.life {
            MemberState::Stopped(time) => Some((time, false)),
            MemberState::Crashed(time) => Some((time, true)),
            _ => Some((self.silent_since()?, true)),
        }
    }

    /// Whether its own log or samples are read, and not only what its peers log about it.
    pub fn is_observed(&self) -> bool {
        self.log.is_some() || self.sampled.is_some()
    }

    pub fn has_risk(&self, risk: EvidenceKind) -> bool {
        match (risk, &self.trends) {
            (EvidenceKind::NearQuota, _) => self.is_near_quota(),
            (EvidenceKind::Growing, Some(trends)) => trends.forecast.is_some(),
            (EvidenceKind::NoCompaction, Some(trends)) => trends.compactions.are_missing,
            (EvidenceKind::Fragmented, Some(trends)) => trends.stays_fragmented,
            (EvidenceKind::Slowing, Some(trends)) => trends.is_slowing(),
            _ => false,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.life, MemberState::Unknown | MemberState::Running)
            && self.unclaimed_start.is_none()
            && self.silent_since().is_none()
    }

    pub fn started_within(&self, span: Duration, now: Timestamp) -> bool {
        self.started_at.is_some_and(|started| now.since(started) < span)
    }

    /// The shortest name that a person would know it by.
    pub fn label(&self) -> Cow<'_, str> {
        match (self.name.as_ref().or(self.address.as_ref()).or(self.node.as_ref()), self.id, &self.log) {
            (Some(known), ..) => known.into(),
            (None, ..) if let Some(sampled) = &self.sampled => {
                format!("the etcd of {}", sampled.endpoint.rsplit('/').next().unwrap_or_default()).into()
            }
            (None, Some(id), _) => id.to_string().into(),
            (None, None, Some(log)) => {
                format!("the etcd of {}", log.rsplit('/').next().unwrap_or(log)).into()
            }
            (None, None, None) => "a member".into(),
        }
    }

    /// Whether it has a leader, by its own log.
    pub fn is_serving(&self) -> bool {
        self.life == MemberState::Running && self.log.is_some() && !self.is_in_trouble()
    }

    pub fn quota_bytes(&self) -> u64 {
        self.settings.quota_bytes.unwrap_or(DEFAULT_QUOTA_BYTES)
    }

    /// A database that is over the default without an alarm must have a quota of its own.
    pub fn is_near_quota(&self) -> bool {
        let quota = self.quota_bytes();
        let is_near = |size: DatabaseSize| {
            size.bytes >= quota / 100 * NEAR_QUOTA_PERCENT
                && (size.bytes <= quota || self.settings.quota_bytes.is_some())
        };
        self.life != MemberState::Removed && self.database.is_some_and(is_near)
    }

    pub fn peer_url(&self) -> Option<Cow<'_, str>> {
        let scheme = if self.settings.peer_tls.is_some() { "https" } else { "http" };
        let registered = || Some(format!("{scheme}://{}", self.address.as_ref()?).into());
        self.settings.peer_url.as_deref().map(Cow::Borrowed).or_else(registered)
    }

    /// With its address, where both are known.
    pub fn full_label(&self) -> Cow<'_, str> {
        match (&self.name, &self.address, self.id) {
            (Some(name), Some(address), _) => [name, " (", address, ")"].concat().into(),
            (None, Some(address), Some(id)) => format!("{address} ({id})").into(),
            _ => self.label(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    pub members: Vec<Member>,
    /// From raft's latest configuration; empty if none was logged.
    pub voters: Vec<MemberId>,
}

impl Roster {
    pub fn find(&self, id: MemberId) -> Option<MemberIndex> {
        self.members.iter().position(|member| member.id == Some(id))
    }

    pub fn find_or_add(&mut self, id: MemberId) -> MemberIndex {
        self.find(id).unwrap_or_else(|| self.add(Some(id)))
    }

    /// Finds or adds the member with this id. A member whose start failed before it logged its id is found by its name.
    pub fn find_or_name(&mut self, id: MemberId, name: Option<&str>) -> MemberIndex {
        let is_namesake = |member: &Member| {
            member.id.is_none()
                && name.is_some()
                && member.name.as_deref() == name
                && member.life != MemberState::Removed
        };
        let Some(known) = self.find(id).or_else(|| self.members.iter().position(is_namesake)) else {
            return self.add(Some(id));
        };
        self.members[known].id = Some(id);
        known
    }

    /// Adds a member. When the roster is full, it replaces the member least likely to matter.
    pub fn add(&mut self, id: Option<MemberId>) -> MemberIndex {
        let member = Member { id, ..Member::default() };
        if self.members.len() < MAX_MEMBERS {
            self.members.push(member);
            return self.members.len() - 1;
        }
        let worth = |who: &MemberIndex| {
            (self.members[*who].life != MemberState::Removed, self.members[*who].last_line)
        };
        let who = (0..MAX_MEMBERS).min_by_key(worth).unwrap_or(0);
        self.members[who] = member;
        who
    }

    pub fn votes(&self, who: MemberIndex) -> bool {
        let member = &self.members[who];
        let is_unseen = |&id: &MemberId| self.find(id).is_none_or(|voter| self.members[voter].log.is_none());
        let is_listed =
            || member.id.map_or_else(|| self.voters.iter().any(is_unseen), |id| self.voters.contains(&id));
        let is_learner = || member.metrics().is_some_and(|it| it.is_learner);
        member.life != MemberState::Removed
            && if self.voters.is_empty() { !is_learner() } else { is_listed() }
    }

    pub fn voting(&self) -> impl Iterator<Item = (MemberIndex, &Member)> {
        self.members.iter().enumerate().filter(|(who, _)| self.votes(*who))
    }

    /// Only raft's configuration, or an election won alone, shows that there are no others.
    pub fn is_single(&self) -> bool {
        self.voters.len() == 1
    }

    /// How many members must be out for the rest to have no majority. Three voters are assumed where fewer are known.
    pub fn blocking_count(&self) -> usize {
        let voters = if self.voters.is_empty() { self.voting().count().max(3) } else { self.voters.len() };
        voters - voters / 2
    }

    /// Since when too many voters for a majority have been down, and whether any is not on purpose.
    #[inline]
    pub fn majority_down(&self) -> Option<(Timestamp, bool)> {
        let is_down = |member: &Member| member.down_since().is_some();
        if self.members.iter().any(is_down) { self.majority_down_since() } else { None }
    }

    fn majority_down_since(&self) -> Option<(Timestamp, bool)> {
        let ends = || self.voting().filter_map(|(_, member)| member.down_since());
        let blocks =
            |time: &Timestamp| ends().filter(|(end, _)| end <= time).count() >= self.blocking_count();
        let since = ends().map(|(time, _)| time).filter(blocks).min()?;
        Some((since, ends().any(|(_, crashed)| crashed)))
    }

    /// While a sampled member gives no answer: when any member was last heard. A peer that runs answers its samples,
    /// or logs every 5 s that it cannot reach the member.
    pub fn last_heard_during_outage(&self) -> Option<Timestamp> {
        let since = self.voting().filter_map(|(_, member)| member.silent_since()).max()?;
        let heard = |member: &Member| {
            member.sampled.as_ref().map_or(member.last_line, |it| it.answered_at.max(member.last_line))
        };
        Some(
            self.voting()
                .filter(|(_, member)| member.is_up())
                .map(|(_, member)| heard(member))
                .fold(since, Ord::max),
        )
    }

    /// Whether a sampled member gives no answer, and no other has been heard since.
    pub fn is_outage_unconfirmed(&self) -> bool {
        let since = self.voting().filter_map(|(_, member)| member.silent_since()).max();
        since.is_some() && self.last_heard_during_outage() == since
    }

    /// `a, b and c`, or `etcd` where there is only one that has no name.
    pub fn names(&self, members: &[MemberIndex]) -> Cow<'_, str> {
        self.listed(members, Member::label)
    }

    pub fn full_names(&self, members: &[MemberIndex]) -> Cow<'_, str> {
        self.listed(members, if members.len() <= 2 { Member::full_label } else { Member::label })
    }

    fn listed(&self, members: &[MemberIndex], label: fn(&Member) -> Cow<'_, str>) -> Cow<'_, str> {
        match (members, &self.members[..]) {
            ([], _) => "a member".into(),
            (_, [Member { id: None, name: None, node: None, .. }]) => "etcd".into(),
            ([only], _) => label(&self[*only]),
            _ => {
                let mut labels = Vec::from_iter(members.iter().map(|&who| label(&self[who])));
                labels.sort_unstable();
                labels.dedup();
                listed(labels.iter()).into()
            }
        }
    }

    pub fn logs(&self) -> usize {
        self.voting().filter(|(_, member)| member.log.is_some()).count()
    }
}

impl std::ops::Index<MemberIndex> for Roster {
    type Output = Member;

    fn index(&self, who: MemberIndex) -> &Member {
        &self.members[who]
    }
}

impl std::ops::IndexMut<MemberIndex> for Roster {
    fn index_mut(&mut self, who: MemberIndex) -> &mut Member {
        &mut self.members[who]
    }
}

/// Of a URL or an address.
pub fn host_of(url: &str) -> &str {
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

pub fn port_of(url: &str) -> &str {
    url.rsplit(':').next().unwrap_or_default().trim_end_matches('/')
}
