//! Who the members are, who led when, and their restarts, sizes and settings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;

use super::history::Bucket;
use super::model::{Leadership, Member, Setting};
use super::settings;
use crate::etcd::json;
use crate::record::{Level, MemberId, Origin, Record, Sample, Tag, Timestamp};

/// Limit: Members in a report. Further members are counted under the last one.
const MAX_MEMBERS: usize = 8192;
/// Limit: Leaders' terms listed in a report. The oldest are dropped.
const MAX_LEADERSHIPS: usize = 1000;
const MAX_STARTS: usize = 20;
/// Buckets of all members together.
const MAX_BUCKETS: usize = 1 << 16;

/// Events that clients, proxies and other Go programs log too.
const NOT_ONLY_SERVERS: [&str; 6] = ["unknown", "http.", "grpc.", "client.", "proxy.", "process.panic"];

/// Clusters that were made alike have members with the same ids, so the cluster's name counts too.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Id(Option<String>, MemberId),
    Stream(String),
}

#[derive(Default)]
pub struct Members {
    members: Vec<Member>,
    index: HashMap<Key, usize>,
    /// Whether each member has logged anything but a start.
    has_run: Vec<bool>,
    /// By stream: a start, until a line says whose it is, and the member that the stream had then.
    unclaimed_starts: BTreeMap<String, (Timestamp, usize)>,
    leaders: VecDeque<Leadership>,
    leader_changes: u64,
    settings: BTreeMap<&'static str, BTreeSet<usize>>,
}

impl Members {
    /// The member whose log has this origin. What the origin says of others is noted too.
    pub fn of(&mut self, origin: &Origin) -> usize {
        let stream = Key::Stream(origin.log_stream.clone());
        let index = match origin.member_id.map(|id| Key::Id(origin.cluster_name.clone(), id)) {
            Some(key) => match (self.index.remove(&stream), self.index.get(&key).copied()) {
                (Some(early), Some(known)) => self.absorb(early, known),
                (Some(early), None) => *self.index.entry(key).or_insert(early),
                (None, _) => self.find(key),
            },
            None => self.find(stream),
        };
        let member = &mut self.members[index];
        (member.log_seen, member.member_id) = (true, origin.member_id.or(member.member_id));
        member.cluster_id = member.cluster_id.or(origin.cluster_id);
        member.member_name = origin
            .member_name
            .clone()
            .or(member.member_name.take())
            .or_else(|| origin.place.pod_name.clone());
        member.node.clone_from(&origin.place.node_name);
        member.etcd_version = origin.etcd_version.clone().or(member.etcd_version.take());
        (member.cluster_name, member.log_stream) =
            (origin.cluster_name.clone(), Some(origin.log_stream.clone()));
        for peer in &origin.peers {
            let known = self.peer(origin, peer.id);
            known.member_name = known.member_name.take().or_else(|| peer.name.clone());
            if peer.address.is_some() {
                known.address.clone_from(&peer.address);
            }
        }
        index
    }

    fn peer(&mut self, origin: &Origin, id: MemberId) -> &mut Member {
        let index = self.find(Key::Id(origin.cluster_name.clone(), id));
        let peer = &mut self.members[index];
        (peer.member_id, peer.cluster_id) = (Some(id), peer.cluster_id.or(origin.cluster_id));
        peer.cluster_name.clone_from(&origin.cluster_name);
        peer
    }

    fn find(&mut self, key: Key) -> usize {
        if self.members.len() == MAX_MEMBERS {
            return self.index.get(&key).copied().unwrap_or(MAX_MEMBERS - 1);
        }
        *self.index.entry(key).or_insert_with(|| {
            self.members.push(Member::default());
            self.has_run.push(false);
            self.members.len() - 1
        })
    }

    /// Merges what a stream logged before it gave its id into the member that its peers have named.
    fn absorb(&mut self, early: usize, known: usize) -> usize {
        let Member { quota_bytes, history, .. } = std::mem::take(&mut self.members[early]);
        let member = &mut self.members[known];
        self.unclaimed_starts
            .values_mut()
            .filter(|(_, index)| *index == early)
            .for_each(|(_, index)| *index = known);
        member.quota_bytes = quota_bytes.or(member.quota_bytes);
        if member.history.buckets.is_empty() {
            member.history = history;
        }
        self.settings.values_mut().filter(|members| members.contains(&early)).for_each(|members| {
            *members = members.iter().map(|&at| if at == early { known } else { at }).collect()
        });
        known
    }

    /// Reads a line that is not about a request. A line before the window updates state, but is not counted.
    pub fn read(&mut self, index: usize, record: Record<'_>, in_window: bool) {
        self.follow_start(index, record, in_window);
        let (fields, member) = (record.fields, &mut self.members[index]);
        let etcd = fields.etcd.map_or("", |etcd| record.escaped(etcd));
        let number = |name| json::member(etcd, name).and_then(|number| number.parse().ok());
        member.is_server |= !NOT_ONLY_SERVERS.iter().any(|start| fields.event_name.starts_with(start));
        member.start_unfinished = match fields.event_name {
            "server.launched" | "server.starting" => true,
            "server.ready" | "server.signal" | "member.published" | "raft.leader_elected" | "health.ok" => {
                false
            }
            _ => member.start_unfinished && !fields.tags.has(Tag::Crash),
        };
        match fields.event_name {
            "server.starting" => {
                member.quota_bytes =
                    number("quota-backend-bytes").filter(|&quota| quota > 0).or(member.quota_bytes);
            }
            "quota.configured" => member.quota_bytes = number("quota-size-bytes").or(member.quota_bytes),
            "compaction.finished" | "defrag.finished" => {
                let db_bytes = number("current-db-size-bytes");
                member.db_bytes = db_bytes.or(member.db_bytes);
                member.db_in_use_bytes = number("current-db-size-in-use-bytes").or(member.db_in_use_bytes);
                if let (Some(took), "compaction.finished", true) =
                    (fields.duration, fields.event_name, in_window)
                {
                    // The same log can be read twice, under two names.
                    let is_copy = member.last_compaction.replace(fields.timestamp) == Some(fields.timestamp);
                    member.compactions += u64::from(!is_copy);
                    member.slowest_compaction_ms = member.slowest_compaction_ms.max(took.as_secs_f64() * 1e3);
                }
                if let Some(db_bytes) = db_bytes.filter(|_| in_window) {
                    self.add_to_history(index, fields.timestamp, Bucket { db_bytes, ..Bucket::default() });
                }
            }
            "member.removed" => {
                fields.peer_id.into_iter().for_each(|id| self.peer(record.origin, id).removed = true)
            }
            "raft.leader_elected" | "raft.leader_changed" => self.elected(record, in_window),
            "raft.stepped_down" => {
                let own = self
                    .leaders
                    .iter_mut()
                    .rev()
                    .find(|leader| Some(leader.leader_id) == record.origin.member_id);
                own.into_iter().for_each(|leader| leader.to = leader.to.or(Some(fields.timestamp)));
            }
            _ => {}
        }
        if fields.tags.has(Tag::Startup) {
            settings::risks(record).for_each(|note| _ = self.settings.entry(note).or_default().insert(index));
        } else if (fields.level >= Level::Warn || fields.raft_term.is_some())
            && !self.unclaimed_starts.contains_key(&record.origin.log_stream)
        {
            self.has_run[index] = true;
        }
    }

    /// Where logs are joined end to end, a start's first lines still carry the last member's id.
    fn follow_start(&mut self, index: usize, record: Record<'_>, in_window: bool) {
        let (fields, stream) = (record.fields, &record.origin.log_stream);
        if fields.event_name == "server.starting" && in_window && self.unclaimed_starts.len() < MAX_MEMBERS {
            if let Some((time, index)) =
                self.unclaimed_starts.insert(stream.clone(), (fields.timestamp, index))
            {
                self.started(index, time);
            }
        } else if let Some((time, earlier)) =
            fields.writer_id.and_then(|_| self.unclaimed_starts.remove(stream))
        {
            let is_unfinished = std::mem::take(&mut self.members[earlier].start_unfinished);
            self.members[index].start_unfinished |= is_unfinished;
            self.started(index, time);
        }
    }

    fn started(&mut self, index: usize, time: Timestamp) {
        let member = &mut self.members[index];
        // The same log can be read twice, under two names.
        if !member.starts.contains(&time) {
            member.restarts += u64::from(self.has_run[index] || !member.starts.is_empty());
            member.starts.drain(..member.starts.len().saturating_sub(MAX_STARTS - 1));
            member.starts.push(time);
        }
    }

    fn elected(&mut self, record: Record<'_>, in_window: bool) {
        let (fields, cluster_id) = (record.fields, record.origin.cluster_id);
        let (Some(leader_id), Some(raft_term)) = (fields.leader_id, fields.raft_term) else { return };
        let same_cluster = |leader: &&mut Leadership| {
            leader.cluster_id == cluster_id || leader.cluster_id.is_none() || cluster_id.is_none()
        };
        match self.leaders.iter_mut().rev().find(same_cluster) {
            Some(last) if last.raft_term >= raft_term => return,
            Some(last) => {
                last.to = last.to.or(Some(fields.timestamp));
                self.leader_changes += u64::from(in_window);
            }
            None => {}
        }
        if self.leaders.len() == MAX_LEADERSHIPS {
            self.leaders.pop_front();
        }
        self.leaders.push_back(Leadership {
            cluster_id,
            leader_id,
            raft_term,
            from: fields.timestamp,
            to: None,
        });
        self.peer(record.origin, leader_id);
    }

    #[inline]
    pub fn note_request(&mut self, index: usize, record: Record<'_>) {
        let request = &record.fields.request;
        if let (Some(_), Some(duration)) = (request.line, record.fields.duration) {
            let failed = u32::from(request.counts_failed || request.counts_abandoned);
            let bucket = Bucket {
                requests: u32::from(request.primary),
                failed,
                worst_ms: duration.as_secs_f64() * 1e3,
                ..Bucket::default()
            };
            self.has_run[index] = true;
            (self.members[index].is_server, self.members[index].start_unfinished) = (true, false);
            self.add_to_history(index, record.fields.timestamp, bucket);
        }
    }

    #[inline]
    fn add_to_history(&mut self, index: usize, time: Timestamp, bucket: Bucket) {
        let most = (MAX_BUCKETS / self.members.len()).clamp(8, 4096);
        self.members[index].history.add(time, bucket, most);
    }

    pub fn read_sample(&mut self, record: Record<'_>, sample: &Sample) {
        let origin = record.origin;
        let (Some(id), Some(metrics)) = (origin.member_id, &sample.metrics) else { return };
        metrics.peers.iter().filter(|peer| peer.is_active).for_each(|peer| _ = self.peer(origin, peer.id));
        let member = self.peer(origin, id);
        member.sampled = true;
        member.endpoint = origin.log_stream.rsplit('/').next().map(str::to_owned);
        member.has_health_samples |= sample.health.is_some();
        member.member_name = member.member_name.take().or_else(|| origin.member_name.clone());
        member.etcd_version = member.etcd_version.take().or_else(|| origin.etcd_version.clone());
        let exported = |bytes: u64| Some(bytes).filter(|&bytes| bytes > 0);
        member.db_bytes = exported(metrics.db_bytes).or(member.db_bytes);
        member.db_in_use_bytes = exported(metrics.db_in_use_bytes).or(member.db_in_use_bytes);
        member.quota_bytes = exported(metrics.quota_bytes).or(member.quota_bytes);
        let earlier = member.fsync_totals.replace((metrics.fsyncs, metrics.fsync_micros));
        let fsync_micros = earlier.and_then(|(count, micros)| {
            metrics.fsync_micros.checked_sub(micros)?.checked_div(metrics.fsyncs.checked_sub(count)?)
        });
        let fsync_ms = fsync_micros.unwrap_or(0) as f64 / 1e3;
        let index = self.find(Key::Id(origin.cluster_name.clone(), id));
        let bucket = Bucket { fsync_ms, db_bytes: metrics.db_bytes, ..Bucket::default() };
        self.add_to_history(index, record.timestamp(), bucket);
    }

    pub fn finish(mut self, since: Timestamp) -> (Vec<Member>, Vec<Leadership>, u64, Vec<Setting>) {
        for (time, index) in std::mem::take(&mut self.unclaimed_starts).into_values() {
            self.started(index, time);
        }
        let setting = |(note, members): (_, BTreeSet<usize>)| Setting {
            note,
            members: members.into_iter().map(|index| self.members[index].label()).collect(),
        };
        let settings = self.settings.into_iter().map(setting).collect();
        let has_servers = self.members.iter().any(|member| member.is_server);
        let is_member = |member: &Member| {
            member.member_id.is_some() || member.log_seen && (member.is_server || !has_servers)
        };
        let mut members: Vec<Member> = self.members.into_iter().filter(is_member).collect();
        members.sort_by_cached_key(|member| {
            (member.cluster_name.clone(), member.cluster_id, !member.log_seen, member.label())
        });
        let leaders =
            self.leaders.into_iter().filter(|leader| leader.to.is_none_or(|to| to >= since)).collect();
        (members, leaders, self.leader_changes, settings)
    }
}
