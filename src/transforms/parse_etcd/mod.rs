//! The `parse_etcd` transform: frames each stream in order, parses on all cores, adds context in order.

mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::{MAX_LABEL_NAMES, StreamDefaults};
use crate::etcd::Parser;
use crate::etcd::time::Calendar;
use crate::options::{Fault, Options, Period, Zone};
use crate::pipeline::{Decoder, DecoderOutput, Feed};
use crate::record::{MemberId, Place};
use task::FeedTask;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParseEtcdOptions {
    /// Which cluster the logs are from. An empty name, as from a variable that is not set, is none.
    cluster_name: Option<String>,
    /// Which member they are from, in place of the name in the log.
    member_name: Option<String>,
    /// The cluster's id in hex, for a log that starts in mid-life. It holds until the log gives another.
    cluster_id: Option<MemberId>,
    /// The member's id in hex, likewise.
    member_id: Option<MemberId>,
    /// Where etcd runs, in place of what the path says.
    node_name: Option<String>,
    /// Likewise.
    pod_name: Option<String>,
    /// Likewise.
    pod_namespace: Option<String>,
    /// Put on every record as `labels`.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// Up to 16 names of labels that an agent's envelope or a store has, such as `env` or a pod's `app`, to keep in
    /// `labels` too. Values are cut at 256 bytes.
    #[serde(default)]
    envelope_labels: Vec<String>,
    /// The zone of times that name none. Default: UTC.
    timezone: Option<Zone>,
    /// The API server's `--etcd-prefix`, if it is not a usual one.
    #[serde(default)]
    k8s_prefixes: Vec<String>,
    /// Whether to hide the tokens and passwords that etcd logs. Default: true.
    mask_credentials: Option<bool>,
    /// How often each followed stream gets a `heartbeat` record, which tells a quiet etcd from a dead
    /// shipper. Default: never.
    heartbeat: Option<Period>,
}

impl Options<Box<dyn Decoder>> for ParseEtcdOptions {
    fn check(&self) -> Vec<Fault> {
        let names = [("member_name", &self.member_name)];
        let empty = names.into_iter().filter(|(_, name)| name.as_deref() == Some(""));
        let is_rapid = self.heartbeat.is_some_and(|Period(every)| every < Duration::from_secs(1));
        let rapid = is_rapid.then(|| Fault::new(&["heartbeat"], "this must be at least 1s"));
        let too_many = (self.envelope_labels.len() > MAX_LABEL_NAMES)
            .then(|| Fault::new(&["envelope_labels"], format!("give at most {MAX_LABEL_NAMES} names")));
        empty.map(|(key, _)| Fault::new(&[key], "the name is empty")).chain(rapid).chain(too_many).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Decoder>> {
        let Self {
            cluster_name,
            member_name,
            cluster_id,
            member_id,
            node_name,
            pod_name,
            pod_namespace,
            labels,
            envelope_labels,
            ..
        } = *self.clone();
        let cluster_name = cluster_name.filter(|name| !name.is_empty());
        let place = Place { node_name, pod_name, pod_namespace, container_name: None };
        let defaults = StreamDefaults {
            cluster_name,
            member_name,
            cluster_id,
            member_id,
            labels,
            place,
            envelope_labels,
            ..StreamDefaults::default()
        };
        let parser = Parser {
            calendar: Calendar { zone: self.timezone.map(|Zone(zone)| zone), now: None },
            k8s_prefixes: self
                .k8s_prefixes
                .iter()
                .map(|prefix| format!("/{}/", prefix.trim_matches('/')).replace("//", "/"))
                .collect(),
            mask_credentials: self.mask_credentials.unwrap_or(true),
        };
        Ok(Box::new(ParseEtcd { parser: Arc::new(parser), defaults, heartbeat: self.heartbeat }))
    }
}

struct ParseEtcd {
    parser: Arc<Parser>,
    defaults: StreamDefaults,
    heartbeat: Option<Period>,
}

impl Decoder for ParseEtcd {
    fn decode(&self, mut feed: Feed, output: DecoderOutput) -> BoxFuture<'static, ()> {
        let place = self.defaults.place.clone().or(&feed.place);
        let defaults = StreamDefaults { stream: feed.name.clone(), place, ..self.defaults.clone() };
        let heartbeat = self.heartbeat.map(|Period(every)| every);
        let task = FeedTask::new(Arc::clone(&self.parser), defaults, heartbeat, &feed, output);
        Box::pin(async move { _ = task.run(&mut feed).await })
    }
}
