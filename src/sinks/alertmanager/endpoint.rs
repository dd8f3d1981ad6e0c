//! One Alertmanager: what it has been told, and when to try it next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::{Ledger, Rules};
use crate::delivery::{Failure, Outage};
use crate::record::Timestamp;
use crate::sinks::web::{Body, Client};
use crate::wording;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// However it has failed, a page does not wait longer than this for the next attempt.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Endpoint {
    client: Arc<Client>,
    title: String,
    /// Whether the alerts have changed since it was last sent them.
    pub is_behind: bool,
    is_busy: bool,
    /// The moment whose alerts it last took.
    told_at: Timestamp,
    /// The next retry, or else the next renewal.
    due: Instant,
    outage: Option<Outage>,
    pub failure: Option<anyhow::Error>,
    warned_at: Option<Instant>,
}

pub struct Attempt {
    as_of: Timestamp,
    firing: Vec<String>,
    failure: Option<Failure>,
}

impl Endpoint {
    pub fn new(sink: &str, client: Client) -> Self {
        Self {
            title: format!("{sink}: Alertmanager at {}", client.shown_url()),
            client: Arc::new(client),
            is_behind: true,
            is_busy: false,
            told_at: Timestamp::default(),
            due: Instant::now(),
            outage: None,
            failure: None,
            warned_at: None,
        }
    }

    pub fn is_up_to_date(&self) -> bool {
        !self.is_behind && !self.is_busy
    }

    /// The request to make now, if there is one. Its outcome goes to [`Self::settle`].
    pub fn start(
        &mut self,
        ledger: &Ledger,
        now: Timestamp,
        rules: &Rules,
    ) -> Option<impl Future<Output = Attempt> + use<>> {
        let has_news = self.is_behind && self.outage.is_none();
        if self.is_busy || !has_news && Instant::now() < self.due {
            return None;
        }
        let alerts = ledger.alerts(now, self.told_at, rules);
        (self.is_behind, self.is_busy) = (false, !alerts.is_empty());
        if alerts.is_empty() {
            (self.outage, self.due) = (None, Instant::now() + rules.renew_every);
            return None;
        }
        let body = Body::single(serde_json::to_vec(&alerts).expect("alerts are plain data").into());
        let (client, firing) =
            (Arc::clone(&self.client), alerts.into_iter().flat_map(|alert| alert.firing).collect());
        Some(async move {
            let failure = client.post(body).await.map_or_else(Some, |reply| reply.api_failure());
            Attempt { as_of: now, firing, failure }
        })
    }

    /// Returns the incidents whose pages it has taken.
    pub fn settle(&mut self, attempt: Attempt, rules: &Rules) -> Vec<String> {
        let now = Instant::now();
        self.is_busy = false;
        let Some(failure) = attempt.failure else {
            if let (Some(outage), Some(_)) = (self.outage.take(), self.warned_at.take()) {
                tracing::info!(
                    "{} takes alerts again, after {}",
                    self.title,
                    wording::duration(outage.began.elapsed())
                );
            }
            (self.told_at, self.due, self.failure) = (attempt.as_of, now + rules.renew_every, None);
            return attempt.firing;
        };
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!("{}: {}; retrying", self.title, failure.cause);
            self.warned_at = Some(now);
        }
        let wait = self.outage.get_or_insert(Outage::since(now)).wait(&failure, now, None);
        self.due = now + wait.unwrap_or_default().min(LONGEST_WAIT);
        (self.is_behind, self.failure) = (true, Some(self.client.error(&failure)));
        Vec::new()
    }
}
