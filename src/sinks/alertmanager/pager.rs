//! The running sink: feeds events to the table, advances its clock, and keeps the endpoints up to date.

use std::time::Duration;

use anyhow::bail;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::endpoint::{Attempt, Endpoint};
use super::event::{AlertTemplates, shipper_name};
use super::health::Health;
use super::store::{self, Store};
use super::table::{AlertTable, Rules};
use crate::pipeline::{Delivery, Sink, SinkInput};
use crate::record::{RecordType, Timestamp};
use crate::warnings::WarningLimiter;
use crate::web::{Body, Client};
use crate::wording::counted;

/// The interval between passes over all incidents, however many events come.
const TICK: Duration = Duration::from_millis(100);
/// Limit: Time that a stop waits for the Alertmanagers. With `state_dir`, the next run sends what they have missed.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Pager {
    pub clients: Vec<Client>,
    pub templates: AlertTemplates,
    pub rules: Rules,
    pub retry_for: Duration,
}

impl Sink for Pager {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let Self { clients, mut templates, rules, retry_for } = *self;
            templates.shipper = shipper_name(input.context.state_dir.as_deref());
            let (store, table) = Store::open(&input, &rules)?;
            let mut running = Running {
                endpoints: clients.into_iter().map(|client| Endpoint::new(&input.name, client)).collect(),
                health: Health::new(templates.health_labels(), &table),
                attempts: JoinSet::new(),
                unreadable_warning: WarningLimiter::once(),
                input,
                templates,
                rules,
                table,
                store,
            };
            running.follow().await?;
            running.finish(retry_for).await
        })
    }

    fn takes_reminders(&self) -> bool {
        true
    }

    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async move {
            let probes = self.clients.iter().map(|client| async move {
                let failure = client.probe(Some(Body::single("[]".into()))).await?.api_failure();
                failure.map_or_else(|| Ok(client.shown_url()), |failure| Err(client.error(&failure)))
            });
            Ok(format!("Alertmanager takes alerts at {}", try_join_all(probes).await?.join(", ")))
        })
    }
}

struct Running {
    input: SinkInput,
    templates: AlertTemplates,
    rules: Rules,
    table: AlertTable,
    health: Health,
    store: Store,
    endpoints: Vec<Endpoint>,
    /// At most one for each endpoint, with that one's position.
    attempts: JoinSet<(usize, Attempt)>,
    unreadable_warning: WarningLimiter,
}

/// A reload may drop the sink before it has ended.
impl Drop for Running {
    fn drop(&mut self) {
        store::hand_over(&self.table, &self.input);
    }
}

impl Running {
    async fn follow(&mut self) -> anyhow::Result<()> {
        let mut blocked_sinks = self.input.context.blocked_sinks.subscribe();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_idle = self.table.entries().is_empty() && blocked_sinks.borrow_and_update().is_empty();
            tokio::select! {
                delivery = self.input.next() => match delivery {
                    Some(delivery) => self.take(delivery).await,
                    None => return Ok(()),
                },
                Some(attempt) = self.attempts.join_next() => self.settle(attempt?),
                Ok(()) = blocked_sinks.changed() => {}
                _ = ticks.tick(), if !is_idle => self.advance(),
            }
        }
    }

    /// Sends the remaining changes. Nothing is resolved: the incidents go on without this sink.
    async fn finish(mut self, retry_for: Duration) -> anyhow::Result<()> {
        let is_stop = self.input.stopping.is_cancelled();
        let is_complete = self.input.context.finite && !is_stop;
        if is_complete {
            self.table.release_all();
        }
        // The sink that takes over sends every alert as it starts.
        let is_replaced = self.input.retired.is_cancelled() && !is_stop;
        if !is_replaced {
            self.catch_endpoints_up(if is_complete { retry_for } else { STOP_TIMEOUT }).await?;
        }
        self.store.close().await?;
        let unsent = self.table.unsent() as u64;
        if unsent > 0 && (is_complete || is_stop && self.input.context.state_dir.is_none()) {
            let cause = self.endpoints.iter().find_map(|endpoint| endpoint.failure.as_ref());
            let cause = cause.map_or("it is slow to answer".into(), ToString::to_string);
            bail!("no Alertmanager has taken {}: {cause}", counted(unsent, "page"));
        }
        Ok(())
    }

    async fn catch_endpoints_up(&mut self, for_pages: Duration) -> anyhow::Result<()> {
        let ended = Instant::now();
        loop {
            self.advance();
            let patience = if self.table.unsent() > 0 { for_pages.max(STOP_TIMEOUT) } else { STOP_TIMEOUT };
            if self.endpoints.iter().all(|endpoint| endpoint.is_up_to_date(&self.table))
                || ended.elapsed() >= patience
            {
                return Ok(());
            }
            tokio::select! {
                Some(attempt) = self.attempts.join_next() => self.settle(attempt?),
                () = tokio::time::sleep(TICK) => {}
                () = self.input.out_of_time.cancelled() => return Ok(()),
            }
        }
    }

    async fn take(&mut self, Delivery { batch, ack }: Delivery) {
        let (now, mut unreadable) = (Timestamp::now(), 0);
        for record in batch.iter().filter(|record| record.fields.record_type == RecordType::Incident) {
            let Some(event) = self.templates.event(record) else {
                unreadable += 1;
                continue;
            };
            self.health.observe(&mut self.table, event, now, &self.rules);
        }
        if unreadable > 0 && self.unreadable_warning.is_due() {
            tracing::error!(
                "{}: cannot page, as a transform has changed or removed `incident`",
                self.input.name
            );
        }
        self.store.save(&mut self.table);
        self.input.counters.add_rejected(unreadable);
        self.input.counters.add_delivered(batch.len() as u64 - unreadable);
        self.store.confirm(ack).await;
    }

    fn advance(&mut self) {
        let now = Timestamp::now();
        let blocked_sinks = self.input.context.blocked_sinks.borrow().clone();
        self.health.update(&mut self.table, &blocked_sinks, now, &self.rules);
        self.table.advance(now, &self.rules, self.input.context.finite);
        self.store.save(&mut self.table);
        for (position, endpoint) in self.endpoints.iter_mut().enumerate() {
            if let Some(attempt) = endpoint.start(&self.table, now, &self.rules) {
                self.attempts.spawn(async move { (position, attempt.await) });
            }
        }
    }

    fn settle(&mut self, (position, attempt): (usize, Attempt)) {
        let taken = self.endpoints[position].settle(attempt, &self.rules);
        if self.endpoints[position].failure.is_some() {
            self.input.counters.add_error();
            self.input.counters.add_retry();
        }
        self.input.counters.set_down(self.endpoints.iter().all(|endpoint| endpoint.failure.is_some()));
        self.table.confirm(&taken, Timestamp::now());
        self.store.save(&mut self.table);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use serde::Deserialize;
    use serde_json::{Value, json};
    use tokio::sync::{mpsc, watch};

    use super::*;
    use crate::delivery::{Runner, RunnerHandle, SinkContext};
    use crate::options::Options;
    use crate::sinks::alertmanager::AlertmanagerOptions;
    use crate::web::WithConnection;

    /// The URL of an Alertmanager whose clock is this far ahead, and each alert that it is sent.
    async fn alertmanager(ahead: Duration) -> (String, mpsc::UnboundedReceiver<Value>) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, (sender, alerts)) =
            (format!("http://{}", listener.local_addr().unwrap()), mpsc::unbounded_channel());
        let app = axum::Router::new().fallback(async move |body: String| {
            serde_json::from_str::<Vec<Value>>(&body)
                .unwrap()
                .into_iter()
                .for_each(|alert| _ = sender.send(alert));
            [("date", httpdate::fmt_http_date(std::time::SystemTime::now() + ahead))]
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        (url, alerts)
    }

    fn start(url: &str) -> (watch::Sender<BTreeSet<String>>, RunnerHandle) {
        let labels = json!({ "team": "db", "member": "{{ member_name }}" });
        let options = json!({ "endpoints": [url], "min_severity": "warning", "labels": labels });
        let own = AlertmanagerOptions::deserialize(options).unwrap();
        let sink = Box::new(WithConnection { own, shared: Default::default() }).build().unwrap();
        let context = Arc::new(SinkContext::default());
        let (runner, replacements, handle) = Runner::new("pager", Default::default(), &context);
        tokio::spawn(runner.run(sink.into(), replacements));
        (context.blocked_sinks.clone(), handle)
    }

    async fn next(alerts: &mut mpsc::UnboundedReceiver<Value>) -> (Value, Timestamp) {
        let mut alert = tokio::time::timeout(Duration::from_secs(50), alerts.recv()).await.unwrap().unwrap();
        (alert["labels"].take(), Timestamp::deserialize(&alert["endsAt"]).unwrap())
    }

    #[tokio::test]
    async fn a_stop_in_reading_fires_and_resolves_without_any_record() {
        let (url, mut alerts) = alertmanager(Duration::ZERO).await;
        let (blocker, _records) = start(&url);
        let expected = json!({
            "alertname": "EtcdshipReadingStopped", "severity": "critical", "sink": "loki",
            "instance": shipper_name(None), "job": "etcd", "team": "db",
        });
        for is_blocked in [true, false, true, false] {
            blocker.send_replace(is_blocked.then(|| "loki".to_owned()).into_iter().collect());
            let (labels, ends_at) = next(&mut alerts).await;
            assert_eq!((&labels, ends_at > Timestamp::now()), (&expected, is_blocked));
        }
    }

    #[tokio::test]
    async fn an_alert_is_dated_by_the_clock_of_its_alertmanager() {
        let ahead = Duration::from_secs(3600);
        let (url, mut alerts) = alertmanager(ahead).await;
        let (blocker, _records) = start(&url);
        blocker.send_replace(["loki".to_owned()].into());
        // Its clock is not known before the first answer.
        next(&mut alerts).await;
        assert!(next(&mut alerts).await.1 > Timestamp::now().plus(ahead));
    }
}
