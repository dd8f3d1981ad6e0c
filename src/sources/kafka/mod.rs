//! The `kafka` source: one member of a consumer group.
//!
//! `member` polls librdkafka on a thread of its own, and `listener` receives the callbacks. Each assigned `partition`
//! sends its messages through a `feed`. An offset is committed only after the sinks have acknowledged the records
//! before it, and after the state at that offset has been written to the state topic (`states`). The commit's
//! metadata points to that state, which the partition's next owner loads first.
//!
//! The state needs a topic because commit metadata holds only 4 KiB, and because re-reading cannot recover a member's
//! start-up lines once retention has removed them.

mod feed;
mod listener;
mod member;
mod metadata;
mod partition;
mod progress;
mod states;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::kafka::{self, Connection, SaslOptions, TOPIC_RULE, TlsOptions, is_topic};
use crate::options::{Fault, Options, Secret};
use crate::pipeline::{Source, SourceOutput};
use feed::FeedReceiver;
use member::{DRAIN_TIMEOUT, Member};

/// How long a stop waits for the brokers, once it has waited for the sinks.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where etcdship differs from librdkafka. `librdkafka_options` can change each.
const SETTINGS: &[(&str, &str)] = &[
    // For the metric of lag.
    ("statistics.interval.ms", "5000"),
    // Prefetch, which is 64 MiB and more otherwise.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "8388608"),
    // A full prefetch queue is empty again long before librdkafka's second has passed.
    ("fetch.queue.backoff.ms", "20"),
    // A topic that was missing, or has more partitions, is noticed after this time.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

/// These are refused by the newer group protocol, in which the brokers choose.
const CLASSIC_SETTINGS: &[(&str, &str)] = &[
    ("group.protocol", "classic"),
    // Only the partitions that move are interrupted.
    ("partition.assignment.strategy", "cooperative-sticky"),
];

/// Settings that would commit what has not been delivered, or that have an option of their own.
const RESERVED: &[&str] = &[
    "enable.auto.commit",
    "auto.commit.enable",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "auto.offset.reset",
    "group.id",
];

/// Reads topics as a member of a consumer group. A message holds one or more lines: raw, in an agent's envelope, or
/// as etcdship's records. Put all lines of a panic in one message.
///
/// One instance must see all members of a cluster, so key the topic by cluster name, and give every producer the same
/// partitioner. The `kafka` sink uses Java's, which librdkafka calls `murmur2_random`. Adding partitions moves
/// clusters without their state.
///
/// | Name | Taken from the first of |
/// |---|---|
/// | Cluster | The header `cluster_name`; the envelope or record; the key, except for etcdship's own records |
/// | Stream | The header `stream`; the envelope or record; `TOPIC/KEY`, or `TOPIC/PARTITION` without a key |
///
/// Give raw lines the `stream` header. Without it, a cluster's members share a stream: etcdship warns, most lines get
/// no member, and incidents can be wrong. A key that differs from the header `cluster_name` is taken for one
/// member's. Fluent Bit sets no headers, so use its JSON format with `path_key` and a host.
///
/// Delivery is at least once. About once a second, the source writes the identities and open incidents of a
/// partition's named clusters to `state_topic`, and commits the offset that the sinks have acknowledged. An incident
/// therefore keeps its id across a rebalance or a kill. If etcdship may not create topics, create that one with
/// `cleanup.policy=compact` and a `segment.bytes` of about 64 MiB.
///
/// | When | Then |
/// |---|---|
/// | A rebalance, a reload or a stop | Partitions that move wait for the sinks, and commit what was delivered |
/// | A kill | Others resume from the last commit after `session.timeout.ms`. Repeats keep their `record_id` |
/// | A sink is slow or down | Partitions pause once its buffer is full, and the instance stays in its group |
/// | A broker is down, or a topic is missing | A warning each minute, and etcdship waits |
/// | The state cannot be written or read | A warning. No record is lost, but identities and open incidents may be |
/// | The state is from a newer etcdship | The source fails with exit status 1, and leaves the state as it is |
/// | Retention passes the offset | A `gap` record, an error and exit status 1. Reading resumes at the oldest message |
/// | You move the group's offsets | The partition starts there, without state |
/// | A pattern matches `state_topic` | It is left out. With `group.protocol: consumer`, the pipeline is refused |
///
/// The state of `dedupe`, `throttle`, `condense` and the `alertmanager` sink does not move with a partition. Run
/// `alertmanager` in one etcdship downstream of the group, without `incidents`, or a former owner keeps its alerts
/// firing. Leave `state_dir` out unless a sink needs it: after a kill it restores clusters that may now belong to
/// another instance.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {
    /// `HOST:PORT` of one or more brokers, separated by commas.
    #[schemars(with = "crate::options::Address")]
    bootstrap_servers: String,
    /// The topics to read, keyed by cluster name. One that starts with `^` is a regular expression.
    topics: Vec<String>,
    /// The consumer group. Instances with the same one share the partitions.
    group_id: String,
    /// Where to start in a partition for which the group has no offset: `earliest` or `latest`. Default: `earliest`.
    #[serde(default)]
    auto_offset_reset: Reset,
    /// The compacted topic through which identities and open incidents follow a partition. It is created if
    /// it is missing, and groups can share it. `""` does without. Default: `etcdship-state`.
    #[serde(default = "default_state_topic")]
    state_topic: String,
    /// Turns SASL on.
    sasl: Option<SaslOptions>,
    /// Turns TLS on; `{}` trusts the system's authorities.
    tls: Option<TlsOptions>,
    /// Passed to librdkafka, over all other options. The values are treated as secrets. Unless they are changed here,
    /// the source prefetches about 16 MiB, and fetches up to 8 MiB at a time from each broker.
    #[serde(default)]
    librdkafka_options: BTreeMap<String, Secret>,
}

fn default_state_topic() -> String {
    "etcdship-state".into()
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Reset {
    #[default]
    #[serde(alias = "smallest", alias = "beginning")]
    Earliest,
    #[serde(alias = "largest", alias = "end")]
    Latest,
}

impl KafkaOptions {
    fn connection(&self) -> Connection<'_> {
        let Self { bootstrap_servers, sasl, tls, librdkafka_options, .. } = self;
        Connection { bootstrap_servers, sasl: sasl.as_ref(), tls: tls.as_ref(), librdkafka_options }
    }

    /// In the newer group protocol the brokers match patterns, so the member cannot hide that topic from them.
    fn pattern_of_state_topic(&self) -> Option<&String> {
        let mut patterns =
            self.topics.iter().filter(|topic| topic.starts_with('^') && !self.state_topic.is_empty());
        patterns
            .find(|pattern| regex::Regex::new(pattern).is_ok_and(|regex| regex.is_match(&self.state_topic)))
    }
}

impl Options<Box<dyn Source>> for KafkaOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = self.connection().check();
        if self.topics.is_empty() {
            faults.push(Fault::new(&["topics"], "name at least one topic"));
        }
        if !self.topics.iter().all(|topic| is_topic(topic) || topic.starts_with('^') && !topic.contains('\0'))
        {
            faults.push(Fault::new(&["topics"], TOPIC_RULE));
        }
        if self.group_id.is_empty() {
            faults.push(Fault::new(&["group_id"], "must not be empty"));
        }
        if self.topics.contains(&self.state_topic) {
            faults.push(Fault::new(&["state_topic"], "this must not be one of `topics`"));
        } else if !self.state_topic.is_empty() && !is_topic(&self.state_topic) {
            faults.push(Fault::new(&["state_topic"], TOPIC_RULE));
        }
        let reserved = RESERVED.iter().filter(|name| self.librdkafka_options.contains_key(**name));
        faults.extend(
            reserved.map(|name| Fault::new(&["librdkafka_options", name], "the source sets this itself")),
        );
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        let connection = self.connection();
        let is_classic = connection.config(&[])?.get("group.protocol").is_none_or(|name| name == "classic");
        let mut config =
            connection.config(&[SETTINGS, if is_classic { CLASSIC_SETTINGS } else { &[] }].concat())?;
        let starts_at_end = self.auto_offset_reset == Reset::Latest;
        config.set("group.id", &self.group_id).set("enable.auto.commit", "false");
        config.set("enable.auto.offset.store", "false");
        // librdkafka applies this also when retention has passed an offset. The member finds the end itself.
        config.set("auto.offset.reset", "earliest");
        if let Some(pattern) = self.pattern_of_state_topic().filter(|_| !is_classic) {
            anyhow::bail!("`{pattern}` in `topics` matches `state_topic`; change one of the two");
        }
        // Without brokers this only reads the certificates and checks that the settings agree.
        let mut offline = config.clone();
        offline.remove("bootstrap.servers").remove("group.id");
        offline.create::<BaseConsumer>().map_err(kafka::cannot_start)?;
        Ok(Box::new(Subscription {
            name: format!("Kafka at {}", self.bootstrap_servers),
            config,
            topics: self.topics,
            group: self.group_id,
            state_topic: Some(self.state_topic).filter(|topic| !topic.is_empty()),
            starts_at_end,
        }))
    }
}

#[derive(Clone)]
struct Subscription {
    /// For messages.
    name: String,
    config: ClientConfig,
    topics: Vec<String>,
    group: String,
    state_topic: Option<String>,
    starts_at_end: bool,
}

impl Source for Subscription {
    fn is_live(&self) -> bool {
        true
    }

    fn is_pushed(&self) -> bool {
        true
    }

    fn is_replaceable(&self) -> bool {
        true
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let name = self.name.clone();
            if let Err(error) = self.serve(&output).await {
                output.reading.fail(error.context(name));
            }
        })
    }
}

impl Subscription {
    /// librdkafka's calls block, some for as long as the brokers are away. So the member has a thread of
    /// its own, which a stop can abandon.
    async fn serve(self, output: &SourceOutput) -> anyhow::Result<()> {
        let reading = std::sync::Arc::clone(&output.reading);
        let (name, stop, runtime) =
            (self.name.clone(), output.stop.child_token(), tokio::runtime::Handle::current());
        let (over, (end, ended)) = (CancellationToken::new(), oneshot::channel());
        let _guards = (stop.clone().drop_guard(), over.clone().drop_guard());
        // At most one waits for each partition of an assignment.
        let (opener, mut openings) = mpsc::unbounded_channel::<FeedReceiver>();
        std::thread::Builder::new().name("kafka source".into()).spawn(move || {
            let _runtime = runtime.enter();
            let (mut renewals, mut result) = (kafka::Renewals::of(&self.config), Ok(()));
            while result.is_ok() && !stop.is_cancelled() {
                let member = Member::join(self.clone(), opener.clone(), stop.clone(), reading.clone());
                result = member.and_then(|member| member.run(&mut renewals));
            }
            let _ = end.send(result);
        })?;
        let working = async {
            let mut feeds = feed::Feeds::default();
            while let Some(opening) = openings.recv().await {
                output.announce(feeds.open(opening, over.clone()).await).await;
            }
            ended.await.unwrap_or_else(|_| Err(anyhow::anyhow!("reading ended because of a bug in etcdship")))
        };
        let overdue = async {
            output.stop.cancelled().await;
            tokio::time::sleep(DRAIN_TIMEOUT + LEAVE_TIMEOUT).await;
        };
        tokio::select! {
            result = working => result,
            () = overdue => {
                tracing::warn!("{name}: the brokers do not answer; what was not committed will be read again");
                Ok(())
            }
        }
    }
}
