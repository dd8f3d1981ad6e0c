//! The `kafka` source: one member of a consumer group.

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
use member::{DRAIN, Member};

/// How long a stop waits for the brokers, once it has waited for the sinks.
const LEAVING: Duration = Duration::from_secs(5);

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
    /// Passed to librdkafka, over all other options. The values are treated as secrets.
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
    /// its own, which a stop can leave behind.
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
            tokio::time::sleep(DRAIN + LEAVING).await;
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
