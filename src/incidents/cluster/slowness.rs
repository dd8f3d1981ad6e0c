//! Slow requests, stalled reads, and the lines that tell where the time went.

use std::time::Duration;

use super::{Outcome, Visit};
use crate::incidents::evidence::{EvidenceKind, Stretch};
use crate::incidents::member::Life;
use crate::incidents::open_incident::Track;
use crate::incidents::requests::{RequestSighting, proposed};
use crate::record::{Record, RequestLine, Step, Tag, Timestamp};
use crate::wording;

/// A response from this size, or with this many keys, takes a noticeable time by itself.
const HEAVY_BYTES: u64 = 2_000_000;
const HEAVY_KEYS: u64 = 10_000;
/// How often etcd retries a read that is stuck.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// Shorter stalls are not worth comparing between members.
const LEAST_STALL: Duration = Duration::from_secs(1);
/// How long after a planned step, or a start, slowness is put down to it.
const AFTERMATH: Duration = Duration::from_secs(2);
const CATCHING_UP: Duration = Duration::from_secs(5);

/// Where a trace spent its time.
#[derive(Clone, Copy, PartialEq)]
enum Spent {
    Raft,
    Lock,
    Compute,
    Data,
}

fn spent(record: Record<'_>) -> Spent {
    let fields = record.fields;
    // Time that no step accounts for passed between two steps, where nothing waits.
    let Some(step) = fields.slowest_step.filter(|step| Some(step.duration * 4) >= fields.duration) else {
        return Spent::Compute;
    };
    let few_keys = fields.request.response_count.is_some_and(|count| count <= 1);
    match record.escaped(step.name) {
        "process raft request" | "agreement among raft nodes before linearized reading" => Spent::Raft,
        "compare"
        | "get previous kv pair"
        | "get key's previous created_revision and leaseID"
        | "marshal mvccpb.KeyValue" => Spent::Lock,
        "range keys from in-memory index tree" if few_keys => Spent::Lock,
        "get authentication metadata" | "check requests" | "store kv pair into bolt db" => Spent::Compute,
        "range keys from bolt db" | "filter and sort the key-value pairs" | "assemble the response"
            if few_keys =>
        {
            Spent::Compute
        }
        _ => Spent::Data,
    }
}

impl Visit<'_> {
    #[inline]
    pub(super) fn slow_request(&mut self) {
        let (record, who) = (self.record, self.who);
        let Some(line) = record.fields.request.line else { return };
        let (request, start) =
            (&record.fields.request, record.fields.started_at.unwrap_or(self.time).min(self.time));
        let (sighting, earlier) = self.join(line);
        let (duration, excused) = (record.fields.duration.unwrap_or_default(), self.is_excused(start));
        let Outcome { counts_slow, counts_failed, counts_abandoned, .. } = self.outcome;
        let (time, spent) = (self.time, (line == RequestLine::Trace).then(|| spent(record)));
        if counts_failed || counts_abandoned {
            self.mark(EvidenceKind::FailedRequest, who, |cited| {
                let error = record.fields.error_message.map(|error| record.plain(error));
                let error = wording::shortened(error.as_deref().unwrap_or("no response"), 80);
                cited.detail = Some([&request_name(record), " (", &error, ")"].concat());
            });
        } else if counts_slow {
            self.mark(EvidenceKind::SlowRequest, who, |cited| cited.detail = Some(request_name(record)));
        }
        let case = self.case(Track::Service);
        case.started_at = case.started_at.min(start);
        let evidence = &mut case.evidence;
        evidence.slow_requests += u64::from(counts_slow);
        evidence.failed_requests += u64::from(counts_failed);
        evidence.abandoned_requests += u64::from(counts_abandoned);
        evidence.worst = evidence.worst.max(duration);
        if !excused {
            evidence.seconds.note(time);
            evidence.worst_unexplained = evidence.worst_unexplained.max(duration);
            evidence.of(who).slow_requests += u32::from(earlier.is_none());
            self.locate_time(line, spent, sighting.heavy);
        }

        // A write can be lost on its way while reads are served, but reads all wait in one queue.
        if line == RequestLine::Apply && !request.is_write && !sighting.heavy {
            self.unanswered_since(start);
        }
        if line != RequestLine::Stats && !sighting.failed {
            let through_raft = line == RequestLine::Trace
                && (request.is_write || request.response_count.is_some() && spent == Some(Spent::Raft));
            self.served(start, through_raft);
        }
    }

    /// Gives the line its request, and says whether it is the first to show something of it.
    #[inline]
    fn join(&mut self, line: RequestLine) -> (RequestSighting, Option<RequestSighting>) {
        let (record, cluster) = (self.record, &mut *self.cluster);
        let (request, member) = (&record.fields.request, &mut cluster.roster[self.who]);
        let mut sighting = RequestSighting::of(record, line);
        let earlier = member.waiting.take_match(&sighting, record);
        let (mut known_as, mut known_failed) =
            (earlier.map(|earlier| earlier.request), earlier.is_some_and(|earlier| earlier.failed));
        let fails = record.fields.tags.has(Tag::RequestFailed) || request.unanswered && !request.is_write;
        let mut served_here = true;
        if let Some(id) = request.proposal {
            let proposal = cluster.proposals.entry(id, self.time);
            (known_as, known_failed) = (proposal.request, proposal.failed);
            (proposal.request, proposal.failed) =
                (known_as.or(Some(sighting.request)), known_failed || fails);
            served_here = member.id.is_none_or(|member| proposed(member, id));
        }
        sighting.request = known_as.unwrap_or(sighting.request);
        sighting.failed = known_failed || fails;
        sighting.heavy = match line {
            RequestLine::Apply => {
                request.response_bytes >= Some(HEAVY_BYTES)
                    || request.response_count >= Some(HEAVY_KEYS)
                    || request.bytes >= Some(HEAVY_BYTES / 2)
            }
            _ => earlier.is_some_and(|earlier| earlier.heavy),
        };
        if served_here {
            member.waiting.keep(sighting, earlier.as_ref());
        }
        member.seen.note_request(sighting.request);
        self.outcome.request = Some(sighting.request);
        (self.outcome.counts_slow, self.outcome.counts_failed) = (known_as.is_none(), fails && !known_failed);
        self.outcome.counts_abandoned = request.unanswered && !sighting.failed;
        (sighting, earlier)
    }

    #[inline]
    fn locate_time(&mut self, line: RequestLine, spent: Option<Spent>, is_heavy: bool) {
        let (record, who) = (self.record, self.who);
        let (request, conduct) = (&record.fields.request, self.evidence().of(who));
        match line {
            RequestLine::Apply if is_heavy => {
                conduct.heavy_requests += 1;
                let bytes = request.response_bytes.max(request.bytes).unwrap_or(0);
                self.mark(EvidenceKind::HeavyRequest, who, |cited| {
                    cited.detail = Some(format!("{} of {}", request_name(record), wording::bytes(bytes)))
                });
                let heaviest = &mut self.evidence().heaviest;
                if heaviest.as_ref().is_none_or(|(_, most)| bytes > *most) {
                    *heaviest = Some((request_name(record), bytes));
                }
            }
            RequestLine::Apply => {
                conduct.slow_applies += 1;
                if request.is_write {
                    conduct.slow_write_applies += 1;
                    self.mark(EvidenceKind::SlowWrite, who, |cited| {
                        cited.detail = Some(request_name(record))
                    });
                }
            }
            RequestLine::Trace => match (spent, is_heavy) {
                // It was a victim, however large.
                (Some(Spent::Raft), true) => {
                    conduct.heavy_requests = conduct.heavy_requests.saturating_sub(1)
                }
                (Some(Spent::Lock), false) => conduct.lock_waits += 1,
                (Some(Spent::Compute), false) => {
                    conduct.compute_waits += 1;
                    let name = |step: Step| wording::shortened(&record.plain(step.name), 80).into_owned();
                    self.mark(EvidenceKind::ComputeWait, who, |cited| {
                        cited.detail = record.fields.slowest_step.map(name)
                    });
                }
                _ => {}
            },
            RequestLine::Stats => {}
        }
    }

    pub(super) fn failed_apply(&mut self) {
        let proposal =
            self.record.fields.request.proposal.map(|id| self.cluster.proposals.entry(id, self.time));
        self.outcome.counts_failed =
            proposal.is_none_or(|proposal| !std::mem::replace(&mut proposal.failed, true));
    }

    /// Whether something planned explains slowness that began at `start`.
    #[inline]
    fn is_excused(&self, start: Timestamp) -> bool {
        let (cluster, member) = (&*self.cluster, &self.cluster.roster[self.who]);
        !member.is_up()
            || member.started_within(CATCHING_UP, start)
            || cluster.last_planned.is_some_and(|planned| {
                start.since(planned) < AFTERMATH && planned.since(self.time) < AFTERMATH
            })
            || cluster.roster.members.iter().any(|member| member.is_defragmenting)
    }

    /// Notes that the member has answered nothing from `start`, or from its last answer, until now.
    #[inline]
    pub(super) fn unanswered_since(&mut self, start: Timestamp) {
        let member = &self.cluster.roster[self.who];
        let (stretch, who) = (Stretch { from: start.max(member.last_answer), to: self.time }, self.who);
        if stretch.length() >= LEAST_STALL && (member.is_up() || member.leaderless_since.is_some()) {
            let outage_after = self.thresholds.outage_after.0;
            let case = self.case(Track::Service);
            case.is_due |= case.evidence.note_unanswered(who, stretch, outage_after);
            if stretch.length() >= outage_after {
                case.last_critical = case.last_critical.max(Some(stretch.to));
            }
        }
    }

    pub(super) fn read_retry(&mut self) {
        let (time, member) = (self.time, &mut self.cluster.roster[self.who]);
        if member.life != Life::Running && member.leaderless_since.is_none() {
            return;
        }
        let run = member.retrying.filter(|(_, latest)| time.since(*latest) < 3 * RETRY_EVERY);
        let start = run.map_or(time.minus(RETRY_EVERY), |(start, _)| start);
        member.retrying = Some((start, time));
        self.mark(EvidenceKind::ReadStall, self.who, |_| {});
        self.note_slow_second(start);
        self.unanswered_since(start);
    }

    pub(super) fn slow_fsync(&mut self) {
        let (who, took) = (self.who, self.record.fields.duration.unwrap_or_default());
        self.mark(EvidenceKind::SlowFsync, who, |_| {});
        self.evidence().of(who).slow_fsyncs += 1;
        self.note_slow_second(self.time.minus(took));
    }

    pub(super) fn fell_behind(&mut self, mark: EvidenceKind) {
        let (who, late) = (self.who, self.record.fields.duration.unwrap_or_default());
        if self.is_excused(self.time.minus(late)) {
            return self.accompany();
        }
        self.mark(mark, who, |_| {});
        let conduct = self.evidence().of(who);
        conduct.late_heartbeats += u32::from(mark == EvidenceKind::LateHeartbeat);
        conduct.longest_lateness = conduct.longest_lateness.max(late);
        self.note_slow_second(self.time.minus(late));
        // A leader that sends no heartbeats answers nobody.
        self.unanswered_since(self.time.minus(late));
    }

    fn note_slow_second(&mut self, start: Timestamp) {
        let (time, excused) = (self.time, self.is_excused(start));
        let case = self.case(Track::Service);
        case.started_at = case.started_at.min(start);
        if !excused {
            case.evidence.seconds.note(time);
        }
    }
}

/// `get leases kube-system/kube-scheduler`.
fn request_name(record: Record<'_>) -> String {
    let verb = record.fields.k8s_verb.or(record.fields.request.op).unwrap_or("request");
    wording::object(record)
        .map_or_else(|| verb.to_owned(), |object| [verb, " ", &wording::shortened(&object, 120)].concat())
}
