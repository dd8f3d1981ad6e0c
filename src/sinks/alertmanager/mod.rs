//! Prometheus's Alertmanager. `docs/alerts.md` states the rules.
//!
//! ```text
//! incident events ─▶ table ─▶ store ─▶ acknowledge
//!                      └─▶ alerts ─▶ each endpoint, at its own pace
//! ```
//!
//! Alerts are a state and not a stream. So nothing queues for an endpoint that is down: when it is
//! back, it is told how things stand.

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

const LABELS: Defaults =
    Defaults { key: "labels", pairs: &[("alertname", "EtcdIncident"), ("job", "etcd")], fewest: 1, most: 32 };
const ANNOTATIONS: Defaults = Defaults { key: "annotations", pairs: &[], fewest: 0, most: 16 };

/// Fires, renews and resolves an alert for each incident that is severe enough for long enough.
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
    /// How often a firing alert is sent again. It expires after four times as long, and a minute at least. Default: `1m`.
    renew_every: Option<Period>,
    /// How long an old incident waits for the log to tell of its end, before it counts as open. Default: `10s`.
    catch_up_wait: Option<Period>,
    /// How long an alert fires without any event, and three hours at least. An open incident has one each hour. Default: `24h`.
    give_up_after: Option<Period>,
    /// Added to `alertname`, `job`, `severity`, `shipper` and the cluster's label. A value may hold `{{ field }}`, which is
    /// fixed when the alert fires; `null` removes `alertname`, `job` or `shipper`.
    #[serde(default)]
    labels: Changes,
    /// Added to the incident's own. A value may hold `{{ field }}`.
    #[serde(default)]
    annotations: Changes,
    /// The alert's link, such as a query in Grafana. It may hold `{{ field }}`, whose value is percent-encoded.
    #[schemars(with = "Option<crate::options::Address>")]
    generator_url: Option<String>,
    /// How long a run that ends by itself tries to hand over a page. Default: `30s`.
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
