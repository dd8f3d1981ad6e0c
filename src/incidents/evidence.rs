//! The evidence collected during one incident. It holds only facts, which [`super::assess`] and [`super::rules`]
//! interpret.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Offender;
use super::load::{Direction, Surge, Surges};
use super::member::{MemberIndex, Roster};
use super::model::words;
use super::observe::{Loss, Proof};
use super::sampled::Measured;
use crate::etcd::K8S_VERBS;
use crate::record::Timestamp;

words!(
    /// A kind of evidence. The first line of each kind from each member is cited.
    EvidenceKind {
        SlowRequest "slow_request", FailedRequest "failed_request", SlowWrite "slow_write",
        HeavyRequest "heavy_request", ComputeWait "compute_wait", ReadStall "read_stall",
        SlowFsync "slow_fsync", LateHeartbeat "late_heartbeat", MissedTick "missed_tick",
        LostLeader "lost_leader", SteppedDown "stepped_down", Elected "elected", Transfer "transfer",
        PeerLost "peer_lost", PeerBack "peer_back", Stopped "stopped", Restarted "restarted",
        Vanished "vanished", Crashed "crashed", Membership "membership", Defrag "defrag", Alarm "alarm",
        Disarmed "disarmed", DiskFull "disk_full", Corrupt "corrupt", CorruptAlarm "corrupt_alarm",
        Exhausted "exhausted", Mismatch "mismatch", Tls "tls", Auth "auth", Drift "drift",
        StartWaits "start_waits", Awaited "awaited", DataLost "data_lost", Removed "removed",
        SelfRemoved "self_removed", RestartLoop "restart_loop", Error "error", NearQuota "near_quota", StartedEmpty "started_empty",
        NoAnswer "no_answer", Answers "answers", SlowDisk "slow_disk", Throttled "throttled", CpuWait "cpu_wait",
        MemoryWait "memory_wait", SlowLink "slow_link", ReadSurge "read_surge", WriteSurge "write_surge",
        Growing "growing", NoCompaction "no_compaction", Fragmented "fragmented", Slowing "slowing",
        BadVersion "bad_version", UnusableEndpoint "unusable_endpoint",
    }
);

impl EvidenceKind {
    pub const ABSENCE: [Self; 4] = [Self::PeerLost, Self::Stopped, Self::Crashed, Self::NoAnswer];
    /// The most severe first.
    pub const SPACE_RISKS: [Self; 4] = [Self::NearQuota, Self::Growing, Self::NoCompaction, Self::Fragmented];

    pub fn is_surge(self) -> bool {
        matches!(self, Self::ReadSurge | Self::WriteSurge)
    }

    pub fn is_mild_slowness(self) -> bool {
        matches!(
            self,
            Self::SlowRequest
                | Self::SlowWrite
                | Self::HeavyRequest
                | Self::ComputeWait
                | Self::LateHeartbeat
        )
    }

    pub fn is_planned(self) -> bool {
        matches!(self, Self::Stopped | Self::Restarted | Self::Transfer | Self::Membership | Self::Defrag)
    }

    /// Whether it shows that a member was lost, and not on purpose.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::PeerLost | Self::Crashed | Self::Vanished | Self::NoAnswer)
    }

    /// Whether it happens at one moment, and does not build up out of slowness.
    pub fn is_sudden(self) -> bool {
        self.is_planned()
            || self.is_loss()
            || matches!(self, Self::Alarm | Self::CorruptAlarm | Self::DiskFull)
    }
}

/// A set of [`EvidenceKind`]s. It is saved as their names.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<EvidenceKind>", into = "Vec<EvidenceKind>")]
pub struct EvidenceKinds(u64);

const _: () = assert!(EvidenceKind::ALL.len() <= u64::BITS as usize);

impl From<Vec<EvidenceKind>> for EvidenceKinds {
    fn from(kinds: Vec<EvidenceKind>) -> Self {
        Self(kinds.into_iter().fold(0, |bits, evidence_kind| bits | 1 << evidence_kind as u32))
    }
}

impl From<EvidenceKinds> for Vec<EvidenceKind> {
    fn from(kinds: EvidenceKinds) -> Self {
        EvidenceKind::ALL.iter().copied().filter(|&evidence_kind| kinds.has(evidence_kind)).collect()
    }
}

impl EvidenceKinds {
    fn has(self, evidence_kind: EvidenceKind) -> bool {
        self.0 & 1 << evidence_kind as u32 != 0
    }

    pub fn all(self, test: impl Fn(EvidenceKind) -> bool) -> bool {
        EvidenceKind::ALL.iter().all(|&kind| !self.has(kind) || test(kind))
    }

    pub fn remove(&mut self, evidence_kind: EvidenceKind) {
        self.0 &= !(1 << evidence_kind as u32);
    }

    /// Adds a kind, and returns whether it was new.
    pub fn add(&mut self, evidence_kind: EvidenceKind) -> bool {
        let is_new = !self.has(evidence_kind);
        self.0 |= 1 << evidence_kind as u32;
        is_new
    }
}

/// The latest few times of some event, to match lines that come late or from a skewed clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latest(VecDeque<Timestamp>);

impl Latest {
    const MAX: usize = 32;

    pub fn note(&mut self, time: Timestamp) {
        if self.0.len() == Self::MAX {
            self.0.pop_front();
        }
        self.0.push_back(time);
    }

    pub fn last(&self) -> Timestamp {
        self.0.back().copied().unwrap_or_default()
    }

    pub fn any(&self, test: impl Fn(Timestamp) -> bool) -> bool {
        self.0.iter().any(|&time| test(time))
    }

    pub fn count_since(&self, from: Timestamp) -> usize {
        self.0.iter().filter(|&&time| time >= from).count()
    }

    /// Returns how many there were.
    pub fn remove(&mut self, test: impl Fn(Timestamp) -> bool) -> u32 {
        let before = self.0.len();
        self.0.retain(|&time| !test(time));
        (before - self.0.len()) as u32
    }
}

/// The seconds in which something happened.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seconds {
    pub count: u32,
    /// The highest count within any ten seconds.
    pub densest: u32,
    /// The highest count within ten minutes, the count in the current ten minutes, and when those began.
    pub most_in_window: u32,
    in_window: u32,
    window_start: i64,
    latest: i64,
    /// One bit for each of the last ten, the latest lowest.
    recent: u16,
}

impl Seconds {
    const WINDOW: i64 = 600;

    pub fn note(&mut self, time: Timestamp) {
        let second = time.micros() / 1_000_000;
        if second > self.latest {
            self.recent = (self.recent << (second - self.latest).min(10) | 1) & 0x3ff;
            (self.latest, self.count) = (second, self.count.saturating_add(1));
            self.densest = self.densest.max(self.recent.count_ones());
            if second - self.window_start >= Self::WINDOW {
                (self.window_start, self.in_window) = (second, 0);
            }
            self.in_window += 1;
            self.most_in_window = self.most_in_window.max(self.in_window);
        }
    }

    /// How many of the ten up to the latest.
    pub fn lately(&self) -> u32 {
        self.recent.count_ones()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Stretch {
    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }

    pub fn overlap(self, other: Self) -> Duration {
        self.to.min(other.to).since(self.from.max(other.from))
    }
}

/// The evidence about one member, from its own log and from its peers'.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberEvidence {
    pub kinds: EvidenceKinds,
    /// Of the slow requests that nothing planned explains:
    pub slow_requests: u32,
    pub slow_applies: u32,
    pub slow_write_applies: u32,
    pub heavy_requests: u32,
    /// Traces whose time went on the store's lock, which a commit to disk holds.
    pub lock_waits: u32,
    /// Traces whose time went where nothing waits for a disk or a peer.
    pub compute_waits: u32,
    pub slow_logins: u32,
    pub slow_fsyncs: u32,
    pub longest_fsync: Duration,
    pub late_heartbeats: u32,
    /// The most that it was late with one.
    pub longest_lateness: Duration,
    pub campaigns: u32,
    /// The longest time in which it had no leader, or answered no read.
    pub unanswered: Option<Stretch>,
    pub last_unanswered: Option<Stretch>,
    /// When its peers first lost it for no planned reason, and how.
    pub lost_at: Option<Timestamp>,
    pub first_loss: Option<Loss>,
    /// Whether a peer's connection to it has timed out, or been refused.
    pub timed_out: bool,
    pub refused: bool,
    /// Whether it was reported inactive or failed a probe, rather than just losing a stream.
    pub unreachable: bool,
    /// Whether it went on campaigning after its peers had lost it.
    pub outlived_loss: bool,
    pub crashes: u32,
    /// Those of them that ended a start.
    pub failed_starts: u32,
    /// Whether a start took longer than it may, or was still waiting when the input ended.
    pub is_stuck: bool,
    /// Whether a line blames it for the fault that gives the incident its kind.
    pub blamed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Box<Measured>>,
}

impl MemberEvidence {
    pub fn has(&self, evidence_kind: EvidenceKind) -> bool {
        self.kinds.has(evidence_kind)
    }

    pub fn is_measured_slow(&self) -> bool {
        self.measured.as_ref().is_some_and(|measured| measured.is_severe)
    }

    /// Only the evidence that it is away, for the incident that follows an outage.
    pub fn absence(&self) -> Self {
        let Self { lost_at, first_loss, timed_out, refused, unreachable, outlived_loss, .. } = *self;
        let Self { crashes, failed_starts, .. } = *self;
        let mut kinds = EvidenceKinds::default();
        EvidenceKind::ABSENCE
            .into_iter()
            .filter(|&evidence_kind| self.has(evidence_kind))
            .for_each(|evidence_kind| _ = kinds.add(evidence_kind));
        Self {
            kinds,
            lost_at,
            first_loss,
            timed_out,
            refused,
            unreachable,
            outlived_loss,
            crashes,
            failed_starts,
            measured: self.measured.as_ref().map(|it| {
                Box::new(Measured {
                    was_refused: it.was_refused,
                    stayed_connected: it.stayed_connected,
                    ..Measured::default()
                })
            }),
            ..Self::default()
        }
    }

    fn note_unanswered(&mut self, stretch: Stretch) -> Stretch {
        let joined = match self.last_unanswered {
            Some(last) if last.from <= stretch.to && stretch.from <= last.to => {
                Stretch { from: last.from.min(stretch.from), to: last.to.max(stretch.to) }
            }
            _ => stretch,
        };
        if joined.length() > self.unanswered_for() {
            self.unanswered = Some(joined);
        }
        *self.last_unanswered.insert(joined)
    }

    pub fn unanswered_for(&self) -> Duration {
        self.unanswered.map_or(Duration::ZERO, Stretch::length)
    }
}

/// A time in which no member was known to have a leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub stretch: Stretch,
    pub is_open: bool,
    /// A member that had a leader all along, and when it showed that.
    pub witness: Option<(MemberIndex, Timestamp)>,
}

/// A time in which too few members ran to form a majority.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Downtime {
    pub stretch: Stretch,
    pub after_crash: bool,
}

impl Downtime {
    pub fn length(self) -> Duration {
        self.stretch.length()
    }

    /// This one, or the one that is going on if that is longer.
    #[inline]
    pub fn or_current(self, now: Timestamp, roster: &Roster) -> Self {
        let current = |(from, after_crash)| Self { stretch: Stretch { from, to: now }, after_crash };
        roster.majority_down().map(current).filter(|current| current.length() > self.length()).unwrap_or(self)
    }
}

/// The lines of one member that match one row of the catalogue of reasons.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proven {
    /// Of the first.
    pub proof: Proof,
    pub first_at: Timestamp,
    pub who: MemberIndex,
    /// The peer that they are about.
    pub about: Option<MemberIndex>,
    pub seconds: Seconds,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// By [`MemberIndex`].
    pub by_member: Vec<MemberEvidence>,
    /// Of all members together.
    pub kinds: EvidenceKinds,
    pub slow_requests: u64,
    pub failed_requests: u64,
    pub abandoned_requests: u64,
    pub worst: Duration,
    /// Of TLS or auth failures.
    pub failures: Seconds,
    /// Of the slowness that nothing planned explains.
    pub seconds: Seconds,
    pub worst_unexplained: Duration,
    /// The largest set of members that went unanswered for long at the same time.
    pub stalled_together: Vec<MemberIndex>,
    pub gap: Option<Gap>,
    /// Of the gaps before that one.
    pub earlier_gaps: Duration,
    pub longest_earlier_gap: Duration,
    pub forced_elections: u32,
    pub forced_at: Latest,
    /// The longest time for which a majority was stopped or crashed, of those that are over.
    pub downtime: Downtime,
    /// Who led when it began, and who was elected last.
    pub first_leader: Option<MemberIndex>,
    pub new_leader: Option<MemberIndex>,
    /// Who complained about whom, of the incident's own kind of fault.
    pub disputes: BTreeSet<(MemberIndex, MemberIndex)>,
    /// The object of the heaviest request, and its size.
    pub heaviest: Option<(String, u64)>,
    pub is_heaviest_write: bool,
    pub has_hash_mismatch: bool,
    pub proofs: Vec<Proven>,
    /// How many keys the heaviest request returned.
    pub heaviest_keys: Option<u64>,
    /// Whether a sampled member gave no answer for long, with nothing heard of its peers.
    pub was_all_silent: bool,
    pub slow_links: Vec<SlowLink>,
    /// The surges of load that may explain it.
    pub surges: Option<Box<Surges>>,
}

/// The slowest round trip that one member has measured to another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SlowLink {
    pub from: MemberIndex,
    pub to: MemberIndex,
    pub took: Duration,
}

impl Evidence {
    /// Past this, the oldest is dropped.
    const MAX_PROOFS: usize = 16;

    /// Adds a proof. If it is the first of its sort in this second, returns in how many seconds one has been logged.
    pub fn note_proof(
        &mut self,
        proof: &Proof,
        who: MemberIndex,
        about: Option<MemberIndex>,
        time: Timestamp,
    ) -> Option<u32> {
        // Rules look up the writer of a proof by its index.
        self.of(who);
        let is_same = |known: &Proven| (known.who, known.about) == (who, about) && known.proof.is_like(proof);
        let index = self.proofs.iter().position(is_same).unwrap_or_else(|| {
            self.proofs.drain(..self.proofs.len().saturating_sub(Self::MAX_PROOFS - 1));
            self.proofs.push(Proven {
                proof: proof.clone(),
                first_at: time,
                who,
                about,
                seconds: Seconds::default(),
            });
            self.proofs.len() - 1
        });
        let seconds = &mut self.proofs[index].seconds;
        let before = seconds.count;
        seconds.note(time);
        Some(seconds.count).filter(|&count| count > before)
    }

    pub fn note_slow_link(&mut self, link: SlowLink) {
        match self.slow_links.iter_mut().find(|known| (known.from, known.to) == (link.from, link.to)) {
            Some(known) => known.took = known.took.max(link.took),
            None => self.slow_links.push(link),
        }
    }

    pub fn surge(&self, direction: Direction) -> Option<&Surge> {
        self.surges.as_ref()?.get(direction)
    }

    pub fn heaviest_of(&self, direction: Direction) -> Option<&(String, u64)> {
        self.heaviest.as_ref().filter(|_| self.is_heaviest_write == (direction == Direction::Writes))
    }

    /// The verb and the resource of the heaviest request, if its key is of Kubernetes.
    pub fn heaviest_object(&self, direction: Direction) -> Option<Offender> {
        let mut words = self.heaviest_of(direction)?.0.split(' ').map(str::to_owned);
        let verb = words.next().filter(|verb| K8S_VERBS.contains(&verb.as_str()))?;
        Some(Offender { user: None, user_agent: None, resource: words.next()?, verb })
    }

    /// Forgets why a member's earlier attempts to start have failed.
    pub fn forget_exits(&mut self, who: MemberIndex) {
        self.proofs
            .retain(|proven| proven.who != who || proven.proof.row().is_none_or(|row| !row.when.is_exit()));
    }

    #[inline]
    pub fn of(&mut self, who: MemberIndex) -> &mut MemberEvidence {
        if who >= self.by_member.len() {
            self.make_room_for(who);
        }
        &mut self.by_member[who]
    }

    #[cold]
    fn make_room_for(&mut self, who: MemberIndex) {
        self.by_member.resize_with(who + 1, MemberEvidence::default);
    }

    pub fn has(&self, evidence_kind: EvidenceKind) -> bool {
        self.kinds.has(evidence_kind)
    }

    /// Merges what a member logged before it gave its id with what its peers logged about it.
    pub fn merge(&mut self, nameless: MemberIndex, known: MemberIndex) {
        let own = std::mem::take(self.of(nameless));
        let MemberEvidence { kinds, lost_at, first_loss, timed_out, refused, unreachable, blamed, .. } =
            *self.of(known);
        let (kinds, blamed) = (EvidenceKinds(kinds.0 | own.kinds.0), blamed || own.blamed);
        let measured = self.of(known).measured.take();
        *self.of(known) = MemberEvidence {
            kinds,
            lost_at,
            first_loss,
            timed_out,
            refused,
            unreachable,
            blamed,
            measured,
            ..own
        };
        let renamed = |who: MemberIndex| if who == nameless { known } else { who };
        self.stalled_together.iter_mut().for_each(|who| *who = renamed(*who));
        self.proofs.iter_mut().for_each(|proven| proven.who = renamed(proven.who));
        self.disputes =
            self.disputes.iter().map(|&(reporter, accused)| (renamed(reporter), renamed(accused))).collect();
    }

    /// Whether this evidence about `who` continues what has been seen. Mild slowness always does, as does severe
    /// slowness after similar slowness. The loss of another member never does.
    pub fn has_similar_kind(&self, evidence_kind: EvidenceKind, who: MemberIndex) -> bool {
        match evidence_kind {
            EvidenceKind::SlowFsync | EvidenceKind::ReadStall | EvidenceKind::FailedRequest => {
                self.has(evidence_kind) || self.worst_unexplained.as_secs() >= 1
            }
            _ if evidence_kind.is_loss() => {
                self.by_member.get(who).is_some_and(|own| !own.kinds.all(|kind| !kind.is_loss()))
            }
            _ => self.has(evidence_kind) || evidence_kind.is_mild_slowness(),
        }
    }

    #[inline]
    pub fn members(&self, test: impl Fn(&MemberEvidence) -> bool) -> Vec<MemberIndex> {
        self.those(|who| test(&self.by_member[who]))
    }

    /// Mostly there are none, which a loop finds out at half the cost of `collect`.
    #[inline]
    pub fn those(&self, test: impl Fn(MemberIndex) -> bool) -> Vec<MemberIndex> {
        let mut members = Vec::new();
        (0..self.by_member.len()).filter(|&who| test(who)).for_each(|who| members.push(who));
        members
    }

    pub fn any(&self, test: impl Fn(&MemberEvidence) -> bool) -> bool {
        self.by_member.iter().any(test)
    }

    /// Notes that `who` answered nothing for a stretch. True if that makes a wider stall of at least `long`.
    pub fn note_unanswered(&mut self, who: MemberIndex, stretch: Stretch, long: Duration) -> bool {
        let stretch = self.of(who).note_unanswered(stretch);
        // Allow a little for clock skew.
        let shares = |member: &MemberEvidence| {
            member.last_unanswered.is_some_and(|own| own.overlap(stretch) >= long * 5 / 6)
        };
        let is_wider = stretch.length() >= long
            && self.by_member.iter().filter(|member| shares(member)).count() > self.stalled_together.len();
        if is_wider {
            self.stalled_together = self.members(shares);
        }
        is_wider
    }

    fn gap_length(&self) -> Duration {
        self.gap.filter(|gap| gap.witness.is_none()).map_or(Duration::ZERO, |gap| gap.stretch.length())
    }

    pub fn leaderless(&self) -> Duration {
        self.earlier_gaps + self.gap_length()
    }

    pub fn longest_gap(&self) -> Duration {
        self.longest_earlier_gap.max(self.gap_length())
    }

    pub fn open_gap(&mut self, gap: Gap) {
        (self.earlier_gaps, self.longest_earlier_gap) = (self.leaderless(), self.longest_gap());
        self.gap = Some(gap);
    }

    /// The members that are party to every complaint. Enough complaints narrow this down to one.
    pub fn common_party(&self) -> Vec<MemberIndex> {
        let parties =
            self.disputes.first().map(|&(reporter, accused)| [reporter, accused]).into_iter().flatten();
        parties
            .filter(|who| self.disputes.iter().all(|(reporter, accused)| who == reporter || who == accused))
            .collect()
    }
}
