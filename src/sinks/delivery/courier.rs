//! Sends entries until each is delivered or rejected, acting on each kind of failure.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use tokio_util::sync::CancellationToken;

use super::rejections::Rejections;
use super::retry::Outage;
use super::shipper::Limits;
use super::{Answer, Destination, Entry, Failure, Reason, Refusal, Trouble};
use crate::pipeline::{SinkCounters, SinkInput};
use crate::wording;

/// A destination that refuses this many records one by one, and has never taken any, is refusing
/// the sink rather than the records.
const MOST_REFUSED_AT_START: u32 = 32;
/// Throttled attempts in a row after which a request is taken to be above the burst limit.
const THROTTLED_BEFORE_SPLIT: u32 = 3;
const SMALLEST_LEARNED_BYTES: usize = 16 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Courier<D> {
    destination: D,
    /// The sink's name and the destination's, for warnings.
    title: String,
    limits: Limits,
    /// The request size that the destination has shown that it takes.
    learned_bytes: usize,
    retry_for: Option<Duration>,
    counters: Arc<SinkCounters>,
    retired: CancellationToken,
    rejections: Rejections,
    /// `None` once the destination has stored something.
    refused_at_start: Option<u32>,
    outage: Option<(Outage, String)>,
    warned_at: Option<Instant>,
    recovery_is_news: bool,
}

struct Request<'a> {
    entries: Vec<Entry<'a>>,
    /// Whether an earlier attempt may have stored some of them.
    possibly_stored: bool,
}

impl Request<'_> {
    fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.item.bytes.len()).sum()
    }
}

impl<D: Destination> Courier<D> {
    pub fn new(input: &SinkInput, destination: D, limits: Limits, retry_for: Option<Duration>) -> Self {
        let title = format!("{}: {}", input.name, destination.name());
        Self {
            rejections: Rejections::new(title.clone(), input),
            destination,
            title,
            limits,
            learned_bytes: limits.bytes,
            retry_for,
            counters: input.counters(),
            retired: input.retired.clone(),
            refused_at_start: Some(0),
            outage: None,
            warned_at: None,
            recovery_is_news: false,
        }
    }

    /// Settles all entries, in order within each group.
    pub async fn deliver(&mut self, mut entries: Vec<Entry<'_>>) -> anyhow::Result<()> {
        let grouped = self.destination.separates_groups();
        if grouped {
            entries.sort_by_key(Entry::group);
        }
        for mut rest in entries.chunk_by(|a, b| !grouped || a.group() == b.group()) {
            while !rest.is_empty() {
                let request;
                (request, rest) = rest.split_at(self.fitting(rest));
                self.settle(request.to_vec()).await?;
            }
        }
        Ok(())
    }

    /// Why the sink is behind, for a run that will not wait any longer.
    pub fn out_of_time(&self) -> anyhow::Error {
        let cause = self.outage.as_ref().map(|(_, cause)| cause).or(self.rejections.trouble.as_ref());
        let cause = cause.map_or("it is slow to answer", |cause| cause);
        anyhow!("cannot deliver to {} in the time left: {cause}", self.destination.name())
    }

    /// How many of the first entries make one request.
    fn fitting(&self, entries: &[Entry<'_>]) -> usize {
        let mut bytes = 0;
        let fits = |entry: &&Entry<'_>| {
            bytes += entry.item.bytes.len();
            bytes <= self.learned_bytes
        };
        entries.iter().take(self.limits.records).take_while(fits).count().max(1)
    }

    async fn settle(&mut self, entries: Vec<Entry<'_>>) -> anyhow::Result<()> {
        // The next request is last. Halving bounds the depth by the logarithm of the entries.
        let mut requests = vec![Request { entries, possibly_stored: false }];
        while let Some(mut request) = requests.pop() {
            let started = Instant::now();
            let mut failure = match self.destination.send(&request.entries).await {
                Answer::Settled(refusals) => {
                    self.count(&request, &refusals);
                    self.rejections.keep().await?;
                    mark(&request.entries, true);
                    continue;
                }
                Answer::Failed(failure) => failure,
            };
            self.counters.add_error();
            if let Some(failed) = failure.only.take().filter(|failed| failed.len() < request.entries.len()) {
                self.stored(request.entries.len() - failed.len());
                mark(&request.entries, true);
                request.entries = failed.into_iter().map(|index| request.entries[index]).collect();
                mark(&request.entries, false);
            }
            request.possibly_stored |= failure.possibly_stored;
            let refuses_all = self.refused_at_start.is_some_and(|refused| refused >= MOST_REFUSED_AT_START);
            if failure.trouble == Trouble::Refused && refuses_all && request.entries.len() == 1 {
                failure.trouble = Trouble::Setup;
                failure.cause.insert_str(0, "it refuses every record: ");
            }
            let (trouble, alone) = (failure.trouble, request.entries.len() == 1);
            let split = match trouble {
                Trouble::TooLarge | Trouble::Refused if alone => {
                    self.reject_alone(&request, failure);
                    self.rejections.keep().await?;
                    mark(&request.entries, true);
                    continue;
                }
                Trouble::TooLarge | Trouble::Refused => true,
                Trouble::Throttled => self.wait(failure, started).await? >= THROTTLED_BEFORE_SPLIT && !alone,
                Trouble::Passing | Trouble::Setup => self.wait(failure, started).await.map(|_| false)?,
            };
            if split {
                if trouble != Trouble::Refused {
                    self.learn_too_large(&request);
                }
                let entries = request.entries.split_off(request.entries.len() / 2);
                requests.push(Request { entries, possibly_stored: request.possibly_stored });
            }
            requests.push(request);
        }
        Ok(())
    }

    fn count(&mut self, request: &Request<'_>, refusals: &[Refusal]) {
        self.stored(request.entries.len() - refusals.len());
        self.counters.add_bytes(request.bytes());
        // Growing back slowly costs one refused request in about twenty if the limit is still there.
        self.learned_bytes = (self.learned_bytes + self.learned_bytes / 32).min(self.limits.bytes);
        for refusal in refusals {
            let possibly_delivered = refusal.possibly_delivered || request.possibly_stored;
            self.rejections.reject(request.entries[refusal.entry], &refusal.reason, possibly_delivered);
        }
    }

    fn stored(&mut self, records: usize) {
        self.counters.add_delivered(records as u64);
        self.counters.set_down(false);
        self.refused_at_start = None;
        if let Some((outage, _)) = self.outage.take()
            && std::mem::take(&mut self.recovery_is_news)
        {
            let lasted = wording::duration(outage.began.elapsed());
            tracing::info!("{} takes records again, after {lasted}", self.title);
        }
    }

    fn reject_alone(&mut self, request: &Request<'_>, failure: Failure) {
        let kind = if failure.trouble == Trouble::TooLarge { "too_large" } else { "refused" };
        if failure.trouble == Trouble::Refused {
            self.refused_at_start = self.refused_at_start.map(|refused| refused + 1);
        }
        self.counters.set_down(false);
        self.outage = None;
        let reason = Reason { kind, text: failure.cause.into(), warn_once: false };
        self.rejections.reject(request.entries[0], &reason, request.possibly_stored);
    }

    fn learn_too_large(&mut self, request: &Request<'_>) {
        self.learned_bytes = self.learned_bytes.min((request.bytes() / 2).max(SMALLEST_LEARNED_BYTES));
    }

    /// Backs off, and returns the number of attempts that have failed in a row.
    async fn wait(&mut self, failure: Failure, attempt_started: Instant) -> anyhow::Result<u32> {
        let mut outage = self.outage.take().map_or(Outage::since(attempt_started), |(outage, _)| outage);
        let Some(wait) = outage.wait(&failure, Instant::now(), self.retry_for) else {
            let (name, tried) = (self.destination.name(), wording::duration(outage.began.elapsed()));
            bail!("cannot deliver to {name}: {} (gave up after {tried})", failure.cause);
        };
        let attempts = outage.attempts;
        // A finite run is about to give the same words as its error.
        let soon_fatal = failure.trouble == Trouble::Setup && self.retry_for.is_some();
        if !soon_fatal && self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            let plan = match (failure.trouble, self.retry_for) {
                (Trouble::Setup, _) => "holding the records until this is put right".to_owned(),
                (Trouble::Throttled, _) => "slowing down".to_owned(),
                (_, Some(limit)) => format!("retrying for up to {}", wording::duration(limit)),
                (_, None) => "retrying".to_owned(),
            };
            tracing::warn!("{}: {}; {plan}", self.title, failure.cause);
            self.warned_at = Some(Instant::now());
            self.recovery_is_news = failure.trouble != Trouble::Throttled;
        }
        self.counters.set_down(failure.trouble != Trouble::Throttled);
        self.outage = Some((outage, failure.cause));
        if self.retired.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
            return Err(self.out_of_time());
        }
        self.counters.add_retry();
        Ok(attempts)
    }
}

fn mark(entries: &[Entry<'_>], is_settled: bool) {
    entries.iter().for_each(|entry| entry.item.is_settled.store(is_settled, Ordering::Relaxed));
}
