//! Turns incidents into alerts for Prometheus's Alertmanager. [`AlertmanagerOptions`] states the rules.
//!
//! ```text
//! incident events ─▶ table ─▶ store ─▶ acknowledge
//!                      └─▶ alerts ─▶ each endpoint, independently
//! ```
//!
//! `pager.rs` runs the sink. It reads events (`event.rs`) into the table of open incidents (`table.rs`), which
//! `store.rs` saves before the events are acknowledged. A *page* is an incident that has fired; `alert.rs` merges
//! pages with equal labels into one alert.
//!
//! Alerts are a state and not a stream. So nothing queues for an endpoint that is down: when it is back, it is sent
//! the current alerts.

mod alert;
mod endpoint;
mod event;
mod health;
mod pager;
mod store;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::template::{Changes, Defaults, Template};
use crate::delivery::default_retry_for;
use crate::incidents::Severity;
use crate::options::{Fault, Mention, Name, Options, Period};
use crate::pipeline::Sink;
use crate::web::{self, Client, WithConnection};
use event::{AlertTemplates, SHIPPER};
use pager::Pager;
use table::Rules;

/// Limit: Entries in `labels` of an `alertmanager` sink, including `alertname` and `job`. More are a configuration
/// error.
const MAX_LABELS: usize = 32;
/// Limit: Entries in `annotations` of an `alertmanager` sink. More are a configuration error.
const MAX_ANNOTATIONS: usize = 16;

const LABELS: Defaults = Defaults {
    key: "labels",
    pairs: &[("alertname", "EtcdIncident"), ("job", "etcd")],
    fewest: 1,
    most: MAX_LABELS,
};
const ANNOTATIONS: Defaults = Defaults { key: "annotations", pairs: &[], fewest: 0, most: MAX_ANNOTATIONS };

/// Fires, renews and resolves Alertmanager alerts for incidents. It must get every incident event: behind a filter on
/// level or severity, an alert may never fire or never resolve.
///
/// **Firing.** An incident fires once it has been at `min_severity` or above for `for`, counted from the event's
/// timestamp, unless it is `settling`. A fall in severity before that restarts the wait; a later one only changes the
/// annotations. The alert resolves when the incident closes, or with `close_reason: given_up` after `give_up_after`.
/// `startsAt` is the time of firing, so Alertmanager's `group_wait` comes on top.
///
/// **Old incidents.** An event older than `catch_up_wait` means that etcdship is catching up. Its incident waits
/// until no old event has come for that long, and fires if it is still open, however long ago it began. So a log that
/// ends during an outage pages. A finite run fires only for incidents with a recent event, and only a later run with
/// the same `state_dir` renews or resolves its alerts.
///
/// **Labels** are `alertname="EtcdIncident"`, `job="etcd"`, `severity`, `shipper`, and the first known of
/// `cluster_name`, `cluster_id` and `instance`. `shipper` is the host's name with a hash of the state folder's path;
/// leave it out of `group_by` to get one notification for a cluster. Labels are fixed at firing, even across a
/// reload. Incidents with equal labels share one alert, which describes the most severe and resolves with the last.
///
/// **Annotations** are `summary`, `description`, `next_steps`, `logql` (a query under the `loki` sink's default
/// labels), `started_at` and `other_incident_ids`, and from the latest event `incident_id`, `kind`, `severity`,
/// `scope`, `cause`, `reason`, `confidence`, `offender`, `exhausted_at` and `close_reason`.
///
/// **Alerts about etcdship.** `EtcdshipReadingStopped` fires when a full buffer stops the reading, and its label
/// `sink` says whose. `EtcdshipTooManyIncidents` stands for incidents beyond those that the sink can track. Both have
/// `severity="critical"`, your constant labels, and the shipper's name as `instance`.
///
/// | Event | What happens |
/// |---|---|
/// | An Alertmanager is down | The others and the pipeline go on. It gets the current alerts when it is back |
/// | All are down until the incident has closed | The alert fires briefly once one is back, with `close_reason` |
/// | A stop or a kill | Nothing is resolved. With `state_dir`, the next run catches up, then renews or resolves |
/// | A reload | The sink of the same name takes the alerts over. Those of a removed sink expire |
/// | The state file cannot be written | There is a warning, and paging goes on |
/// | An alert is unsent as a finite run ends, or at a stop without `state_dir` | The exit status is 1 |
///
/// In the run's summary, any record that the sink has looked at counts as delivered.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertmanagerOptions {
    /// The base URL of every Alertmanager of the cluster. Each is sent every alert.
    #[schemars(with = "Vec<crate::options::Address>")]
    endpoints: Vec<String>,
    /// The least severity that fires, and the `severity` label: `info`, `warning` or `critical`. Default: `critical`.
    min_severity: Option<Severity>,
    /// How long an incident must stay at that severity. `no_space` and `corruption` do not wait. Default: `30s`.
    r#for: Option<Period>,
    /// How often a firing alert is sent again. It expires after four times as long, and a minute at least, which
    /// looks like a recovery if etcdship has died. Default: `1m`.
    renew_every: Option<Period>,
    /// How long an old incident waits for its end to turn up in the log, before it counts as open. Default: `10s`.
    catch_up_wait: Option<Period>,
    /// How long an alert fires without any event, and at least three hours in which etcdship was reading. An
    /// `incidents` transform in the same pipeline repeats each open incident hourly, and a minute after a restart or
    /// reload. Default: `24h`.
    give_up_after: Option<Period>,
    /// Added to `alertname`, `job`, `severity`, `shipper` and the cluster's label. A value may hold `{{ field }}`;
    /// `null` removes `alertname`, `job` or `shipper`.
    #[serde(default)]
    labels: Changes,
    /// Added to the incident's own. A value may hold `{{ field }}`.
    #[serde(default)]
    annotations: Changes,
    /// The alert's link, such as a query in Grafana. It may hold `{{ field }}`, whose value is percent-encoded.
    #[schemars(with = "Option<crate::options::Address>")]
    generator_url: Option<String>,
    /// How long a run that ends by itself tries to deliver an alert. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

impl AlertmanagerOptions {
    fn rules(&self) -> Rules {
        let or =
            |period: Option<Period>, seconds| period.map_or(Duration::from_secs(seconds), |period| period.0);
        Rules {
            min_severity: self.min_severity.unwrap_or(Severity::Critical),
            lasting: or(self.r#for, 30),
            renew_every: or(self.renew_every, 60),
            catch_up_wait: or(self.catch_up_wait, 10),
            give_up_after: or(self.give_up_after, 24 * 3600),
        }
    }
}

impl Options<Box<dyn Sink>> for WithConnection<AlertmanagerOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = connection.check("endpoints", &options.endpoints);
        faults.extend(LABELS.with(&options.labels).1);
        faults.extend(ANNOTATIONS.with(&options.annotations).1);
        match options.generator_url.as_deref().map(Template::parse) {
            Some(Err(problem)) => faults.push(Fault::new(&["generator_url"], problem)),
            Some(Ok(template)) if url::Url::parse(&template.filled_with("x")).is_err() => {
                faults.push(Fault::new(
                    &["generator_url"],
                    "this must be a whole URL, such as `https://grafana.example.com/…`",
                ));
            }
            _ => {}
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&options.rules().renew_every) {
            faults.push(Fault::new(&["renew_every"], "this must be from 100ms to 1h"));
        }
        if options.rules().give_up_after < Duration::from_secs(60) {
            faults
                .push(Fault::new(&["give_up_after"], "this must be at least 1m, or nobody may be notified"));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let options = &self.own;
        let events =
            [Name::IncidentEvents, Name::Field("incident".to_owned())].map(|name| name.at(&["inputs"]));
        let in_url =
            Template::mentions(options.generator_url.as_deref().unwrap_or_default(), &["generator_url"]);
        [
            events.to_vec(),
            in_url,
            LABELS.mentions(&options.labels),
            ANNOTATIONS.mentions(&options.annotations),
        ]
        .concat()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let Self { own: options, shared: connection } = *self;
        let client = |endpoint: &String| {
            Client::new(web::api_url(endpoint, "/api/v2/alerts")?, "application/json", &connection)
        };
        let rules = options.rules();
        Ok(Box::new(Pager {
            clients: options.endpoints.iter().map(client).collect::<anyhow::Result<_>>()?,
            templates: AlertTemplates {
                severity: rules.min_severity,
                labels: LABELS.with(&options.labels).0,
                shipper: String::new(),
                adds_shipper: !options.labels.contains_key(SHIPPER),
                annotations: ANNOTATIONS.with(&options.annotations).0,
                generator_url: options
                    .generator_url
                    .as_deref()
                    .map(Template::parse)
                    .transpose()
                    .map_err(anyhow::Error::msg)?,
            },
            rules,
            retry_for: options.retry_for.0,
        }))
    }
}
