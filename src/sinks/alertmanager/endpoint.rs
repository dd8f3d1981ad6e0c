//! One Alertmanager: what it has been sent, and when to try it next.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::alert::{self, Wanted};
use super::table::{AlertTable, Rules};
use crate::delivery::{Failure, Outage};
use crate::record::Timestamp;
use crate::warnings::WarningLimiter;
use crate::web::{Body, Client};
use crate::wording;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// Limit: Wait between attempts to reach a failing Alertmanager. It holds for every kind of failure.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Keeps a usual request under the 1 MB that proxies allow.
const MAX_ALERTS_PER_REQUEST: usize = 256;
/// Limit: Difference between an Alertmanager's clock and etcdship's that is ignored. Beyond it, alerts are dated by
/// the clock in that Alertmanager's `Date` header.
///
/// That header has whole seconds and arrives late, so a smaller difference means nothing.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);

pub struct Endpoint {
    client: Arc<Client>,
    title: String,
    is_busy: bool,
    /// The first revision of the table that it has not taken.
    next_revision: u64,
    /// The next retry, or else the next renewal.
    due: Instant,
    /// How far its clock is ahead of this machine's, in microseconds. It compares `endsAt` with its own clock.
    clock_offset: i64,
    outage: Option<Outage>,
    pub failure: Option<anyhow::Error>,
    /// Starts afresh with each outage.
    warning: WarningLimiter,
}

pub struct Attempt {
    revision: u64,
    is_renewal: bool,
    firing: Vec<String>,
    clock_offset: Option<i64>,
    failure: Option<Failure>,
}

impl Endpoint {
    pub fn new(sink: &str, client: Client) -> Self {
        Self {
            title: format!("{sink}: Alertmanager at {}", client.shown_url()),
            client: Arc::new(client),
            is_busy: false,
            next_revision: 0,
            clock_offset: 0,
            due: Instant::now(),
            outage: None,
            failure: None,
            warning: WarningLimiter::every(WARNING_INTERVAL),
        }
    }

    pub fn is_up_to_date(&self, table: &AlertTable) -> bool {
        !self.is_busy && self.outage.is_none() && self.next_revision > table.revision()
    }

    /// The request to make now, if there is one. Its outcome goes to [`Self::settle`].
    pub fn start(
        &mut self,
        table: &AlertTable,
        now: Timestamp,
        rules: &Rules,
    ) -> Option<impl Future<Output = Attempt> + use<>> {
        let (revision, is_renewal) = (table.revision(), Instant::now() >= self.due);
        let has_news = self.next_revision <= revision && self.outage.is_none();
        if self.is_busy || !has_news && !is_renewal {
            return None;
        }
        let mut alerts =
            alert::alerts(table, Wanted { from_revision: self.next_revision, is_renewal }, now, rules);
        if alerts.is_empty() {
            self.outage = None;
            self.note_taken(revision, is_renewal, rules);
            return None;
        }
        for time in alerts.iter_mut().flat_map(|alert| [&mut alert.starts_at, &mut alert.ends_at]) {
            *time = Timestamp::from_micros(time.micros().saturating_add(self.clock_offset));
        }
        self.is_busy = true;
        let client = Arc::clone(&self.client);
        Some(async move {
            let mut attempt =
                Attempt { revision, is_renewal, firing: Vec::new(), clock_offset: None, failure: None };
            for alerts in alerts.chunks(MAX_ALERTS_PER_REQUEST) {
                let body = Body::single(serde_json::to_vec(alerts).expect("alerts are plain data").into());
                let reply = client.post(body).await;
                attempt.clock_offset = reply.as_ref().ok().and_then(|reply| clock_offset(reply.date?));
                attempt.failure = reply.map_or_else(Some, |reply| reply.api_failure());
                if attempt.failure.is_some() {
                    break;
                }
                attempt.firing.extend(alerts.iter().flat_map(|alert| alert.firing.iter().cloned()));
            }
            attempt
        })
    }

    fn note_taken(&mut self, revision: u64, is_renewal: bool, rules: &Rules) {
        self.next_revision = revision + 1;
        if is_renewal {
            self.due = Instant::now() + rules.renew_every;
        }
    }

    /// Alerts that were dated by another clock than its own may have expired on arrival, and are sent again.
    fn follow_clock(&mut self, offset: i64) {
        if u128::from(offset.abs_diff(self.clock_offset)) > CLOCK_TOLERANCE.as_micros() {
            self.clock_offset = offset;
            self.due = self.due.min(Instant::now() + Duration::from_secs(1));
        }
    }

    /// Returns the incidents whose pages it has taken.
    pub fn settle(&mut self, attempt: Attempt, rules: &Rules) -> Vec<String> {
        let now = Instant::now();
        self.is_busy = false;
        let Some(failure) = attempt.failure else {
            if let Some(outage) = self.outage.take() {
                self.warning = WarningLimiter::every(WARNING_INTERVAL);
                tracing::info!(
                    "{} takes alerts again, after {}",
                    self.title,
                    wording::duration(outage.began.elapsed())
                );
            }
            self.failure = None;
            self.note_taken(attempt.revision, attempt.is_renewal, rules);
            if let Some(offset) = attempt.clock_offset {
                self.follow_clock(offset);
            }
            return attempt.firing;
        };
        if self.warning.is_due() {
            tracing::warn!("{}: {}; retrying", self.title, failure.cause);
        }
        let wait = self.outage.get_or_insert(Outage::since(now)).wait(&failure, now, None);
        self.due = now + wait.unwrap_or_default().min(MAX_WAIT);
        self.failure = Some(self.client.error(&failure));
        attempt.firing
    }
}

fn clock_offset(date: SystemTime) -> Option<i64> {
    Some(i64::try_from(date.duration_since(UNIX_EPOCH).ok()?.as_micros()).ok()? - Timestamp::now().micros())
}
