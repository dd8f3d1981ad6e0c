//! The thread that polls the group, takes partitions over and gives them up.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::Subscription;
use super::feed::{Backlog, FeedReceiver, Queue};
use super::listener::{self, Change, Client, Listener};
use super::partition::{Partition, name_of};
use super::progress;
use super::states::{CommittedOffset, REQUEST_WAIT, Reader, StateTopic};
use crate::kafka;
use crate::pipeline::{MAX_STREAMS, Reading, SourceEvent};
use crate::state::LoadError;
use crate::wording::{counted, listed, quoted};

/// Limit: Time that a Kafka partition waits for the sinks in a rebalance, a reload or a stop. What has not been
/// delivered is read again by its next owner.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Limit: Time to load the offsets and states of newly assigned Kafka partitions. They then start without identities
/// or open incidents, with a warning.
///
/// The group may be waiting for this member.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(30);
const UPKEEP_EVERY: Duration = Duration::from_millis(50);
/// A pause throws the prefetched messages away, so a shorter wait for room is spent without polling.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
const PASS_MARKERS_EVERY: Duration = Duration::from_secs(1);
const SHORT_SLEEP: Duration = Duration::from_millis(2);

pub struct Member {
    // Dropped in this order: the feeds end first, and the client's last polls find `changes` closed.
    partitions: Vec<Partition>,
    opener: UnboundedSender<FeedReceiver>,
    changes: mpsc::Receiver<Change>,
    client: Client,
    states: Option<StateTopic>,
    subscription: Subscription,
    stop: CancellationToken,
    backlog: Backlog,
    full_since: Option<Instant>,
    is_paused: bool,
    /// Whether retention may have passed a partition since its `log_start` was learned.
    log_starts_stale: bool,
}

impl Member {
    pub fn join(
        subscription: Subscription,
        opener: UnboundedSender<FeedReceiver>,
        stop: CancellationToken,
        reading: Arc<Reading>,
    ) -> anyhow::Result<Self> {
        let Subscription { name, config, topics, group, state_topic, .. } = &subscription;
        let states = state_topic.clone().map(|topic| StateTopic::new(topic, group.clone(), config.clone()));
        let (states, (change_sender, changes)) = (states.transpose()?, mpsc::channel());
        let mut config = config.clone();
        // A pattern in `topics` may match it, and its partitions would then count as an instance's share.
        if let Some(topic) = state_topic {
            let hidden = format!("^{}$", topic.replace('.', "[.]"));
            let all =
                config.get("topic.blacklist").map_or(hidden.clone(), |given| format!("{given},{hidden}"));
            config.set("topic.blacklist", all);
        }
        let client: Client = config
            .create_with_context(Listener::new(name.clone(), change_sender, reading))
            .map_err(kafka::cannot_start)?;
        client.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).context("`topics`")?;
        let (partitions, backlog) = Default::default();
        Ok(Self {
            partitions,
            opener,
            changes,
            client,
            states,
            subscription,
            stop,
            backlog,
            full_since: None,
            is_paused: false,
            log_starts_stale: false,
        })
    }

    /// Consumes until a stop, or until the certificates are renewed. Dropping the client leaves the group.
    pub fn run(mut self, renewals: &mut kafka::Renewals) -> anyhow::Result<()> {
        let result = self.consume(renewals);
        let all = std::mem::take(&mut self.partitions);
        self.hand_over(all);
        result
    }

    fn consume(&mut self, renewals: &mut kafka::Renewals) -> anyhow::Result<()> {
        let mut markers_passed_at = Instant::now();
        while !self.stop.is_cancelled() && !renewals.is_due() {
            match self.read_for(UPKEEP_EVERY) {
                Some(Change::Assigned(partitions)) => self.take_over(&partitions)?,
                Some(Change::Revoked(partitions)) => self.give_up(&partitions)?,
                None => {}
            }
            if let Some((_, why)) = self.client.client().fatal_error() {
                bail!("{}", quoted(&why));
            }
            self.log_starts_stale |= self.client.context().was_offset_reset();
            if markers_passed_at.elapsed() >= PASS_MARKERS_EVERY {
                self.log_starts_stale =
                    self.log_starts_stale && !progress::learn_log_starts(&self.client, &mut self.partitions);
                progress::pass_markers(&self.client, &mut self.partitions);
                markers_passed_at = Instant::now();
            }
            self.commit_delivered();
            self.update_pause()?;
        }
        Ok(())
    }

    /// Returns early with a change, which must be answered before the next poll.
    fn read_for(&mut self, time: Duration) -> Option<Change> {
        let (deadline, mut last) = (Instant::now() + time, 0);
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if !self.backlog.is_full() {
                self.full_since = None;
            } else if !self.is_paused {
                self.full_since.get_or_insert_with(Instant::now);
                std::thread::sleep(SHORT_SLEEP);
                continue;
            }
            // The listener has logged any error.
            let Some(Ok(message)) = self.client.poll(left) else {
                match self.changes.try_recv() {
                    Ok(change) => return Some(change),
                    Err(_) => continue,
                }
            };
            let (topic, number) = (message.topic(), message.partition());
            let is_its = |partition: &Partition| partition.number == number && partition.topic == topic;
            // Messages come in runs from one partition.
            if !self.partitions.get(last).is_some_and(is_its) {
                last = self.partitions.iter().position(is_its).unwrap_or(usize::MAX);
            }
            self.log_starts_stale |= self.client.context().was_offset_reset();
            if let Some(partition) = self.partitions.get_mut(last) {
                if self.log_starts_stale && partition.would_skip_to(message.offset()) {
                    progress::learn_log_starts(&self.client, std::slice::from_mut(partition));
                }
                partition.take(&message, self.client.context());
            }
        }
        None
    }

    /// Under lasting back-pressure the partitions are paused, so that polling can keep the member in its group.
    fn update_pause(&mut self) -> KafkaResult<()> {
        let is_stalled = self.full_since.is_some_and(|since| since.elapsed() >= PAUSE_AFTER);
        let is_broken = self.partitions.iter().any(Partition::is_broken);
        if is_broken {
            self.client.context().warn("broken", "reading has stopped, as a sink has failed");
        }
        let pauses = is_broken || if self.is_paused { !self.backlog.is_low() } else { is_stalled };
        if pauses != self.is_paused {
            self.is_paused = pauses;
            self.apply_pause(&self.client.assignment()?)?;
        }
        Ok(())
    }

    fn apply_pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        if self.is_paused { self.client.pause(partitions) } else { self.client.resume(partitions) }
    }

    fn commit_delivered(&mut self) {
        let (listener, mut commit) = (self.client.context(), TopicPartitionList::new());
        let has_failed = listener.has_commit_failed();
        for partition in &mut self.partitions {
            if partition.is_commit_due() {
                partition.ask_for_commit(self.states.is_some());
            }
            partition.advance(self.states.as_ref(), listener);
            // After a failure, the next commit brings another try.
            if has_failed {
                partition.want_commit();
            }
            if !std::mem::replace(&mut partition.is_committed, true) {
                partition.list_in(&mut commit);
            }
        }
        if commit.count() > 0
            && let Err(error) = self.client.commit(&commit, CommitMode::Async)
        {
            listener.warn("commit", format_args!("offsets were not committed: {error}"));
        }
    }

    fn take_over(&mut self, assigned: &TopicPartitionList) -> anyhow::Result<()> {
        let mut starts = TopicPartitionList::new();
        // A pattern in `topics` may match the state topic.
        let state_topic = self.subscription.state_topic.as_deref();
        for entry in assigned.elements().iter().filter(|entry| Some(entry.topic()) != state_topic) {
            starts.add_partition(entry.topic(), entry.partition());
        }
        if self.partitions.len() + starts.count() > MAX_STREAMS {
            listener::assign(&self.client, &TopicPartitionList::new())?;
            bail!("one instance reads at most {MAX_STREAMS} partitions; run more instances");
        }
        if starts.count() > 0
            && let Err(error) = self.open(&mut starts)
        {
            listener::assign(&self.client, &TopicPartitionList::new())?;
            return Err(error);
        }
        if let Err(error) = listener::assign(&self.client, &starts) {
            bail!("the assigned partitions cannot be read: {error}");
        }
        if self.is_paused {
            self.apply_pause(&starts)?;
        }
        Ok(())
    }

    /// Opens a feed for each partition, with its state, and notes in `starts` where to read on.
    fn open(&mut self, starts: &mut TopicPartitionList) -> anyhow::Result<()> {
        let (listener, deadline) = (self.client.context(), Instant::now() + TAKEOVER_TIMEOUT);
        let keeps_trying = || Instant::now() < deadline && !self.stop.is_cancelled();
        if let Some(states) = &self.states
            && let Err(error) = states.create_if_missing()
        {
            let advice = "create it with cleanup.policy=compact, or set `state_topic`";
            listener.warn(
                "create",
                format_args!("topic {} cannot be created: {error:#}; {advice}", states.topic),
            );
        }
        let committed = loop {
            match self.client.committed_offsets(starts.clone(), REQUEST_WAIT) {
                Ok(committed) => break Some(committed),
                Err(_) if keeps_trying() => std::thread::sleep(Duration::from_millis(200)),
                // librdkafka goes on asking for the offsets by itself.
                Err(error) => {
                    listener.warn("offsets", format_args!("{error}; going on without saved state"));
                    break None;
                }
            }
        };
        let (mut reader, mut inherited, known) = (Reader::default(), 0, self.partitions.len());
        for mut start in starts.elements() {
            let (topic, number) = (start.topic().to_owned(), start.partition());
            let name = name_of(&topic, number);
            let entry = committed.as_ref().and_then(|all| all.find_partition(&topic, number));
            let entry = entry.filter(|entry| entry.error().is_ok());
            let mut commit_point = match entry.as_ref().map(|entry| (entry.offset(), entry.metadata())) {
                Some((Offset::Offset(offset), metadata)) => {
                    match CommittedOffset::committed(offset, metadata) {
                        Ok(commit_point) => Some(commit_point),
                        Err(error) => {
                            self.report_unreadable(&name, &error.into())?;
                            Some(CommittedOffset { offset, state: None })
                        }
                    }
                }
                // The end is committed at once, or the next owner would start at a later one.
                Some(_) if self.subscription.starts_at_end => {
                    let ends = self.client.fetch_watermarks(&topic, number, REQUEST_WAIT).ok();
                    ends.map(|(_, offset)| CommittedOffset { offset, state: None })
                }
                _ => None,
            };
            let (queue, opening) = Queue::new(name.clone(), &self.backlog);
            if let (Some(states), Some(CommittedOffset { offset, state: Some(pointer) })) =
                (&self.states, &mut commit_point)
            {
                match states.read(&mut reader, &name, *pointer, keeps_trying) {
                    Ok((saved_at, share)) => {
                        // A state is only written for what was delivered, even if its commit never followed.
                        *offset = saved_at.max(*offset);
                        queue.push(SourceEvent::Assigned(share));
                        inherited += 1;
                    }
                    Err(error) => self.report_unreadable(&name, &error)?,
                }
            }
            let _ = start.set_offset(commit_point.map_or(Offset::Stored, |it| Offset::Offset(it.offset)));
            // It is only refused once the run is over.
            let _ = self.opener.send(opening);
            self.partitions.push(Partition::new(topic, number, queue, commit_point));
        }
        // A loss is reported now, as no message may be left to show it.
        self.log_starts_stale |= !progress::learn_log_starts(&self.client, &mut self.partitions[known..]);
        self.partitions[known..]
            .iter_mut()
            .for_each(|partition| partition.skip_to(partition.log_start, listener));
        self.log_change("took over", &self.partitions[known..], &format!(", {inherited} with saved state"));
        Ok(())
    }

    /// Fails for a newer release's state, which going on would overwrite.
    fn report_unreadable(&self, partition: &str, error: &anyhow::Error) -> anyhow::Result<()> {
        let Some(StateTopic { topic, .. }) = &self.states else { return Ok(()) };
        if let Some(LoadError::Newer { .. }) = error.downcast_ref() {
            bail!(
                "cannot use the state of {partition}, as {error}; run the etcdship that wrote it, or set \
                 `state_topic: \"\"` for one run to start without it"
            );
        }
        tracing::warn!(
            "{}: the state of {partition} cannot be read from {topic}: {error:#}; no record is lost, but its \
             identities and open incidents are",
            self.subscription.name
        );
        Ok(())
    }

    fn give_up(&mut self, revoked: &TopicPartitionList) -> KafkaResult<()> {
        let is_revoked = |it: &mut Partition| revoked.find_partition(&it.topic, it.number).is_some();
        let leaving: Vec<_> = self.partitions.extract_if(.., is_revoked).collect();
        self.hand_over(leaving);
        // librdkafka would remember the pause if the partition came back.
        if self.is_paused {
            self.client.resume(revoked)?;
        }
        listener::unassign(&self.client, revoked)
    }

    /// Waits briefly for what was read to be delivered, ends the feeds, and commits. Later answers are ignored.
    fn hand_over(&mut self, mut leaving: Vec<Partition>) {
        if self.client.assignment_lost() {
            return self.log_change("lost", &leaving, "; what was not committed will be read again");
        }
        let (listener, deadline) = (self.client.context(), Instant::now() + DRAIN_TIMEOUT);
        leaving.iter_mut().for_each(|partition| partition.ask_for_commit(self.states.is_some()));
        while !leaving.iter().all(Partition::is_settled) && Instant::now() < deadline {
            std::thread::sleep(SHORT_SLEEP);
            leaving.iter_mut().for_each(|partition| partition.advance(self.states.as_ref(), listener));
        }
        let is_whole = leaving.iter().all(|partition| partition.is_settled() && !partition.is_broken());
        self.log_change(
            "gave up",
            &leaving,
            if is_whole { "" } else { "; what was not delivered will be read again" },
        );
        let mut commit = TopicPartitionList::new();
        leaving.into_iter().for_each(|partition| partition.list_in(&mut commit));
        if commit.count() > 0
            && let Err(error) = self.client.commit(&commit, CommitMode::Sync)
        {
            let name = &self.subscription.name;
            tracing::warn!(
                "{name}: the last offsets were not committed: {error}; some records will come twice"
            );
        }
    }

    fn log_change(&self, action: &str, partitions: &[Partition], rest: &str) {
        if !partitions.is_empty() {
            let (count, names) = (partitions.len() as u64, listed(partitions.iter().map(Partition::name)));
            tracing::info!(
                "{}: {action} {} ({names}){rest}",
                self.subscription.name,
                counted(count, "partition")
            );
        }
    }
}
