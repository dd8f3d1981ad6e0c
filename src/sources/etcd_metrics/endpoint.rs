//! Asks one member for its metrics and its health.

use std::fmt::Write;
use std::time::Duration;

use hyper::StatusCode;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use crate::delivery::ErrorKind;
use crate::etcd::scrape::{self, Part};
use crate::record::{Health, ScrapeFailure};
use crate::warnings::WarningLimiter;
use crate::web::{self, Client, ConnectionOptions, Reply};
use crate::wording;

/// Limit: Size of a member's `/metrics` reply. The sample counts as failed, with a warning.
///
/// etcd's are about 150 kB, and those of k3s a few times that.
const MAX_METRICS_BYTES: usize = 8 << 20;
const MAX_HEALTH_BYTES: usize = 64 << 10;
/// How often to warn of an address that has never answered, or whose reply is unusable.
const WARN_EVERY: Duration = Duration::from_secs(600);

pub struct Endpoint {
    /// Its URL without credentials or query.
    pub name: String,
    client: Client,
    metrics_url: Url,
    health_url: Url,
    timeout: Duration,
    has_answered: bool,
    warning: WarningLimiter,
}

struct Failure(ScrapeFailure, String);

#[derive(Deserialize)]
struct HealthReply {
    health: String,
    /// From 3.5.
    reason: Option<String>,
}

fn base_of(endpoint: &str) -> anyhow::Result<Url> {
    let mut url = web::parse_url(endpoint)?;
    let path = url.path().trim_end_matches('/');
    let base = path.strip_suffix("/metrics").unwrap_or(path).to_owned();
    url.set_path(&base);
    Ok(url)
}

pub fn name_of(endpoint: &str) -> anyhow::Result<String> {
    let url = base_of(endpoint)?;
    Ok(format!("{}://{}", url.scheme(), url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/')))
}

impl Endpoint {
    pub fn new(endpoint: &str, timeout: Duration, connection: &ConnectionOptions) -> anyhow::Result<Self> {
        let base = base_of(endpoint)?;
        let metrics_url = web::api_url(base.as_str(), "/metrics")?;
        Ok(Self {
            name: name_of(endpoint)?,
            client: Client::new(metrics_url.clone(), "text/plain", connection)?,
            metrics_url,
            health_url: web::api_url(base.as_str(), "/health")?,
            timeout,
            has_answered: false,
            warning: WarningLimiter::every(WARN_EVERY),
        })
    }

    /// Appends the member's metrics and health, or the failure, to the text of a scrape.
    pub async fn scrape(&mut self, out: &mut String) {
        let deadline = Instant::now() + self.timeout;
        match self.metrics(deadline).await {
            Ok(metrics) => {
                self.has_answered = true;
                let is_needed = |line: &&str| !line.starts_with('#') && scrape::part_of(line) == Part::Needed;
                out.extend(metrics.lines().filter(is_needed).flat_map(|line| [line, "\n"]));
                if let Some(health) = self.health(deadline).await {
                    let _ = writeln!(out, "{}{}", scrape::HEALTH, variant_name(health));
                }
            }
            Err(Failure(kind, cause)) => {
                let cause = wording::quoted(&cause);
                if (!self.has_answered || kind == ScrapeFailure::Unusable) && self.warning.is_due() {
                    tracing::warn!("no metrics from {}: {cause}", self.name);
                }
                let _ = writeln!(out, "{} {} {cause}", scrape::FAILED, variant_name(kind));
            }
        }
    }

    /// A refused connection is retried once, so that a closed idle connection is not taken for a dead member, and so
    /// that the log lines of a clean stop arrive before the sample.
    async fn metrics(&self, deadline: Instant) -> Result<String, Failure> {
        match self.ask_for_metrics(deadline).await {
            Err(Failure(ScrapeFailure::Refused, _)) => sleep(self.timeout / 4).await,
            outcome => return outcome,
        }
        self.ask_for_metrics(deadline).await
    }

    async fn ask_for_metrics(&self, deadline: Instant) -> Result<String, Failure> {
        let reply = self.get(&self.metrics_url, MAX_METRICS_BYTES, deadline).await?;
        let kind = match reply.status {
            // A proxy stands for a member that it cannot reach.
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => ScrapeFailure::Unknown,
            _ => ScrapeFailure::Unusable,
        };
        match reply.usual_failure() {
            Some(failure) => Err(Failure(kind, failure.cause)),
            None if reply.bytes.len() > MAX_METRICS_BYTES
                || !reply.whole && reply.bytes.len() == MAX_METRICS_BYTES =>
            {
                Err(Failure(kind, format!("the reply is over {} MiB", MAX_METRICS_BYTES >> 20)))
            }
            None if !reply.whole => Err(Failure(ScrapeFailure::Unknown, "the reply is cut short".into())),
            None if !reply.text.contains(scrape::REQUIRED_METRIC) => {
                Err(Failure(kind, format!("the reply lacks {}", scrape::REQUIRED_METRIC)))
            }
            None => Ok(reply.text),
        }
    }

    async fn get(&self, url: &Url, max_bytes: usize, deadline: Instant) -> Result<Reply, Failure> {
        match timeout_at(deadline, self.client.get_from(url, max_bytes)).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(failure)) if failure.kind == ErrorKind::Config => {
                Err(Failure(ScrapeFailure::Unusable, failure.cause))
            }
            Ok(Err(failure))
                if ["refused", "reset", "closed"].iter().any(|it| failure.cause.contains(it)) =>
            {
                Err(Failure(ScrapeFailure::Refused, failure.cause))
            }
            Ok(Err(failure)) => Err(Failure(ScrapeFailure::Unknown, failure.cause)),
            Err(_) => Err(Failure(
                ScrapeFailure::Timeout,
                format!("no answer within {}", wording::duration(self.timeout)),
            )),
        }
    }

    /// `None` if the member's health cannot be determined.
    async fn health(&self, deadline: Instant) -> Option<Health> {
        let has_time = deadline.saturating_duration_since(Instant::now()) >= self.timeout * 3 / 4;
        let reply = match self.ask_for_health(None, deadline).await {
            Ok(reply) => reply?,
            Err(Failure(kind, _)) => {
                return (kind == ScrapeFailure::Timeout && has_time).then_some(Health::Failing);
            }
        };
        if reply.health == "true" {
            return Some(Health::Ok);
        }
        for (alarm, health) in [("NOSPACE", Health::SpaceAlarm), ("CORRUPT", Health::CorruptionAlarm)] {
            let stands = match &reply.reason {
                Some(reason) => reason.contains(alarm),
                None => self.fails_only_for(alarm, deadline).await,
            };
            if stands {
                return Some(health);
            }
        }
        Some(Health::Failing)
    }

    /// 3.4 gives no reason, but is healthy without the alarm that is at fault. An election can end between any two
    /// requests, so both answers must come twice.
    async fn fails_only_for(&self, alarm: &str, deadline: Instant) -> bool {
        for (excluded, expected) in
            [(Some(alarm), "true"), (None, "false"), (Some(alarm), "true"), (None, "false")]
        {
            if !matches!(self.ask_for_health(excluded, deadline).await, Ok(Some(reply)) if reply.health == expected)
            {
                return false;
            }
        }
        true
    }

    async fn ask_for_health(
        &self,
        excluded: Option<&str>,
        deadline: Instant,
    ) -> Result<Option<HealthReply>, Failure> {
        let mut url = self.health_url.clone();
        if let Some(alarm) = excluded {
            url.query_pairs_mut().append_pair("exclude", alarm);
        }
        Ok(serde_json::from_str(&self.get(&url, MAX_HEALTH_BYTES, deadline).await?.text).ok())
    }
}

fn variant_name(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default().replace('"', "")
}
