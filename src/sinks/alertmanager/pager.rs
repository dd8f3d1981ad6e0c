//! The running sink: feeds the ledger, lets its time pass, and keeps the endpoints told.

use std::time::Duration;

use anyhow::bail;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::endpoint::{Attempt, Endpoint};
use super::event::Wording;
use super::ledger::{Ledger, Rules};
use super::store::Store;
use crate::pipeline::{Delivery, Sink, SinkInput};
use crate::record::{RecordType, Timestamp};
use crate::sinks::web::{Body, Client};
use crate::wording::counted;

const TICK: Duration = Duration::from_millis(100);
/// How long a stop waits for the endpoints. What they miss is in the ledger.
const PARTING: Duration = Duration::from_secs(2);

pub struct Pager {
    pub clients: Vec<Client>,
    pub wording: Wording,
    pub rules: Rules,
    pub retry_for: Duration,
}

impl Sink for Pager {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let Self { clients, wording, rules, retry_for } = *self;
            let (store, ledger) = Store::open(&input, &rules)?;
            let endpoints = clients.into_iter().map(|client| Endpoint::new(&input.name, client)).collect();
            let attempts = JoinSet::new();
            let mut running =
                Running { input, wording, rules, ledger, store, endpoints, attempts, has_warned: false };
            running.follow().await?;
            running.part(retry_for).await
        })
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
    wording: Wording,
    rules: Rules,
    ledger: Ledger,
    store: Store,
    endpoints: Vec<Endpoint>,
    /// At most one for each endpoint, with that one's position.
    attempts: JoinSet<(usize, Attempt)>,
    has_warned: bool,
}

impl Running {
    async fn follow(&mut self) -> anyhow::Result<()> {
        loop {
            self.advance();
            tokio::select! {
                delivery = self.input.next() => match delivery {
                    Some(delivery) => self.take(delivery).await,
                    None => return Ok(()),
                },
                Some(attempt) = self.attempts.join_next() => self.settle(attempt?),
                () = tokio::time::sleep(TICK), if !self.ledger.is_empty() => {}
            }
        }
    }

    /// Hands over what is still to be told. Nothing is resolved: the incidents go on without this sink.
    async fn part(mut self, retry_for: Duration) -> anyhow::Result<()> {
        let is_stop = self.input.stopping.is_cancelled();
        let is_complete = self.input.context.finite && !is_stop;
        if is_complete {
            self.ledger.release_all();
            self.mark_behind();
        }
        // The sink that takes over sends every alert as it starts.
        let is_replaced = self.input.retired.is_cancelled() && !is_stop;
        if !is_replaced {
            self.catch_endpoints_up(if is_complete { retry_for } else { PARTING }).await?;
        }
        self.store.close().await?;
        let owed = self.ledger.owed() as u64;
        if owed > 0 && (is_complete || is_stop && self.input.context.state_dir.is_none()) {
            let cause = self.endpoints.iter().find_map(|endpoint| endpoint.failure.as_ref());
            let cause = cause.map_or("it is slow to answer".into(), ToString::to_string);
            bail!("no Alertmanager has taken {}: {cause}", counted(owed, "page"));
        }
        Ok(())
    }

    async fn catch_endpoints_up(&mut self, for_pages: Duration) -> anyhow::Result<()> {
        let ended = Instant::now();
        loop {
            self.advance();
            let patience = if self.ledger.owed() > 0 { for_pages.max(PARTING) } else { PARTING };
            if self.endpoints.iter().all(Endpoint::is_up_to_date) || ended.elapsed() >= patience {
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
        let (now, mut has_events, mut unreadable) = (Timestamp::now(), false, 0);
        for record in batch.iter().filter(|record| record.fields.record_type == RecordType::Incident) {
            let Some(event) = self.wording.event(record) else {
                unreadable += 1;
                continue;
            };
            has_events = true;
            if self.ledger.observe(event, now, &self.rules) {
                self.mark_behind();
            }
        }
        if unreadable > 0 && !std::mem::replace(&mut self.has_warned, true) {
            tracing::error!(
                "{}: cannot page, as a transform has changed or removed `incident`",
                self.input.name
            );
        }
        if has_events {
            self.store.save(&self.ledger);
        }
        self.input.counters.add_rejected(unreadable);
        self.input.counters.add_delivered(batch.len() as u64 - unreadable);
        self.store.confirm(ack).await;
    }

    fn advance(&mut self) {
        let now = Timestamp::now();
        if self.ledger.advance(now, &self.rules, self.input.context.finite) {
            self.store.save(&self.ledger);
            self.mark_behind();
        }
        for (position, endpoint) in self.endpoints.iter_mut().enumerate() {
            if let Some(attempt) = endpoint.start(&self.ledger, now, &self.rules) {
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
        if self.ledger.confirm(&taken, Timestamp::now()) {
            self.store.save(&self.ledger);
        }
    }

    fn mark_behind(&mut self) {
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.is_behind = true);
    }
}
