//! The `parse_etcd` transform: runs [`crate::decode`] on each feed, framing in order and parsing on all cores.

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

/// Turns log lines into records. It detects each line's format, whatever the source. A line that it cannot read is
/// passed on whole, and other programs' lines have `event_name: foreign`. A damaged record keeps what can be read, and
/// has a `parse_problem`.
///
/// **Formats.** It reads zap JSON in any key order or spacing, zap's console format, capnslog (etcd 3.4 and earlier),
/// the loggers of raft, gRPC and Go, the bracketed zap of programs such as PD, and bare messages. A Go crash is one
/// record with a `stacktrace`. A bare message has the journal's priority, or else `warn` if its tags show trouble. The
/// format of etcd 0.4 is not read.
///
/// **Wrappers** may be nested in any order: CRI and Docker's json-file (partial lines are joined), `kubectl logs`,
/// stern, docker compose, grep, journalctl, syslog, talosctl, logcli, Fluent Bit's text outputs, CSV and Markdown.
/// etcd's lines are also found behind unknown prefixes, and in the logs of k3s, RKE2, k0s, minikube and Bitnami. Each
/// member that a prefix names gets its own `log_stream`, such as `stdin[etcd-1/etcd]`. journald's
/// `Suppressed N messages` becomes a `gap` record.
///
/// **Envelopes** are the JSON that shippers put around a line, which they may have parsed. Their keys may be nested,
/// dotted or joined by underscores; `src/decode/envelope/names.tsv` lists them all. Other keys are dropped, except
/// `envelope_labels`.
///
/// | Taken from an envelope | Keys such as |
/// |---|---|
/// | The line | `log`, `message`, `MESSAGE`, `textPayload`, `jsonPayload`, `_raw`, `body` |
/// | Pod, namespace, container | `kubernetes`, `k8s.pod.name`, `pod` |
/// | Node | `host`, `hostname`, `_HOSTNAME` |
/// | File | `file`, `path`, `log.file.path` |
/// | Cluster, overriding `cluster_name` | `cluster_name`, `cluster`, `k8s.cluster.name` |
/// | Member | `CONTAINER_NAME`, `logStream`, `instance` |
/// | Time | `time`, `timestamp`, `@timestamp` |
///
/// **Exports** from Loki, Grafana, CloudWatch, Google Cloud, Elasticsearch, Kibana and Splunk, and OTLP JSON, are read
/// whole and sorted by time. So is any input that is newest first. Of truncated JSON, the complete entries are read and
/// the exit status is 1. A CSV file without labels cannot distinguish members, so export one at a time. Only Loki's
/// formats were checked against the real store.
///
/// **Times.** A record has the line's own time, else its wrapper's, else the previous line's, else the time of reading.
/// A missing zone is inferred from the time given by the container runtime, journal or syslog, else from neighbouring
/// etcd lines, else from `timezone`. A time without a year is put nearest to the stream's last full date, or else in
/// the latest year that is not in the future.
///
/// **Identity.** The member's id and name, the cluster's id and etcd's version are learned from any line that states
/// them, and are on every later record. A new id replaces the old identity.
///
/// **Kubernetes keys** under `/registry`, `/kubernetes.io`, `/openshift.io` or `k8s_prefixes` give the `k8s_` fields,
/// for custom resources too. Another root is recognised by a resource that only Kubernetes has. Other keys give only
/// `request_key`.
///
/// **Masking.** These become `[masked]` in every field and encoding:
///
/// - auth tokens, JWTs, OpenShift tokens, discovery URLs and passwords in URLs
/// - flags, variables and fields whose names end in password, secret, token or the like, `ETCD_` variables with such a
///   word anywhere in their names, and the password of `--user`
/// - values and passwords in requests, which etcd before 3.3.8 does not redact
///
/// `initial-cluster-token`, keys, user names and addresses are not masked. If a wrapper escapes or splits a line with a
/// credential, `raw` omits the wrapper.
///
/// **The API server's** audit events (`apiserver.audit`; level `Metadata` is enough), traces (`apiserver.trace`; they
/// need `-v=2` from Kubernetes 1.31) and request lines (`apiserver.http`, at `-v=3`) give the request fields and name
/// the client. Its other lines are `foreign`. Audit request and response bodies are always dropped, even from `raw` and
/// with masking off. An audit webhook's `EventList` is not supported.
///
/// **etcdship's own JSON records** need a valid `timestamp` and `record_id`. They are written again byte for byte, with
/// any edits and any fields from newer versions; one that a store reformatted gets etcdship's field order back. They
/// are not masked again. For them, `raw` is the JSON line that etcd would have written.
///
/// **Heartbeats** start once a followed file, pipe or journal has caught up. They take the same path as other records,
/// at level `info`, so a filter can drop them. Pushed streams get none, but a sidecar's are passed on.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParseEtcdOptions {
    /// The name of the cluster that the logs are from. An empty name, as from an unset variable, counts as none.
    cluster_name: Option<String>,
    /// The name of the member that the logs are from. It overrides the name in the log.
    member_name: Option<String>,
    /// The cluster's id in hex, for a log without its start-up lines. It applies until the log states another.
    cluster_id: Option<MemberId>,
    /// The member's id in hex, for a log without its start-up lines. It applies until the log states another.
    member_id: Option<MemberId>,
    /// The node on which etcd runs. It overrides the node in the file's path.
    node_name: Option<String>,
    /// The name of etcd's pod. It overrides the name in the file's path.
    pod_name: Option<String>,
    /// The namespace of etcd's pod. It overrides the namespace in the file's path.
    pod_namespace: Option<String>,
    /// Put on every record as `labels`.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// Up to 16 labels to copy from an envelope or a store into `labels`, such as `env` or a pod's `app`. A configured
    /// label of the same name takes precedence.
    #[serde(default)]
    envelope_labels: Vec<String>,
    /// The zone of times that state none, such as `Europe/Berlin`, `+05:30` or `local`. Default: UTC.
    timezone: Option<Zone>,
    /// The API server's `--etcd-prefix`, if it is not a usual one.
    #[serde(default)]
    k8s_prefixes: Vec<String>,
    /// Whether to hide the tokens and passwords that etcd logs. Default: true.
    mask_credentials: Option<bool>,
    /// How often each followed stream gets a `heartbeat` record, which distinguishes a quiet etcd from a dead shipper.
    /// At least 1s. Default: never.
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
