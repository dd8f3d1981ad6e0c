//! The compacted topic that stores each partition's state for its next owner.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::kafka;
use crate::pipeline::KeyedState;
use crate::state::LoadError;
use crate::state::formats::{self, KAFKA_COMMIT, KAFKA_PARTITION};

/// Limit: Compressed state of one Kafka partition. It is not saved, with a warning; spread the clusters over more
/// partitions.
///
/// This is under the brokers' default limit for a message, with room for the key.
const MAX_PACKED_BYTES: usize = 990_000;
/// Limit: State of one Kafka partition before compression. It is not saved, with a warning.
const MAX_UNPACKED_BYTES: u64 = 128 << 20;
pub const REQUEST_WAIT: Duration = Duration::from_secs(5);
/// The value that selects the brokers' default.
const BROKER_DEFAULT: i32 = -1;

/// Where a state lies in the state topic.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StateLocation {
    pub partition: i32,
    pub offset: i64,
}

/// What is committed for a partition.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CommittedOffset {
    /// The offset of the next message to read.
    pub offset: i64,
    pub state: Option<StateLocation>,
}

impl CommittedOffset {
    /// The commit's metadata: JSON that starts with the format's version.
    pub fn metadata(self) -> String {
        serde_json::json!({ "etcdship": KAFKA_COMMIT.version(), "offset": self.offset, "state": self.state })
            .to_string()
    }

    /// A tool that moves an offset leaves no metadata, or that of another offset. No state belongs to it then.
    pub fn committed(offset: i64, metadata: &str) -> Result<Self, LoadError> {
        let mut fields: Map<_, _> = serde_json::from_str(metadata).unwrap_or_default();
        let version = fields.remove("etcdship").and_then(|version| version.as_u64());
        let ours =
            version.map(|version| KAFKA_COMMIT.load_version::<Self>(version, &fields.into())).transpose()?;
        Ok(ours.filter(|ours| ours.offset == offset).unwrap_or(Self { offset, state: None }))
    }
}

/// One byte of version, the offset in eight bytes with the highest first, and the JSON in zstd.
pub fn pack(offset: i64, share: &KeyedState) -> anyhow::Result<Vec<u8>> {
    let mut packed = [&[KAFKA_PARTITION.version() as u8][..], &offset.to_be_bytes()].concat();
    let json = serde_json::to_vec(share)?;
    packed.extend(zstd::bulk::compress(&json, 1)?);
    ensure!(
        packed.len() <= MAX_PACKED_BYTES && json.len() as u64 <= MAX_UNPACKED_BYTES,
        "it is too large for one message; spread the clusters over more partitions"
    );
    Ok(packed)
}

fn unpack(packed: &[u8]) -> anyhow::Result<(i64, KeyedState)> {
    let (&version, rest) = packed.split_first().context("it is empty")?;
    KAFKA_PARTITION.check_version(version.into())?;
    let (offset, compressed) = rest.split_first_chunk().context("it is cut short")?;
    let mut json = Vec::new();
    zstd::Decoder::new(compressed)?
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .context("it is damaged")?;
    let json = serde_json::from_slice(&json).context("it is damaged")?;
    let share: KeyedState = KAFKA_PARTITION.load_version(version.into(), &json)?;
    formats::check_versions(share.nested_states())?;
    Ok((i64::from_be_bytes(*offset), share))
}

/// Ignores errors, as the member's own client already reports problems with the brokers.
#[derive(Clone)]
struct QuietContext;

impl ClientContext for QuietContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        kafka::log(level, facility, message);
    }

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for QuietContext {}

pub struct StateTopic {
    pub topic: String,
    group: String,
    config: ClientConfig,
    producer: FutureProducer<QuietContext>,
}

impl StateTopic {
    pub fn new(topic: String, group: String, mut config: ClientConfig) -> anyhow::Result<Self> {
        // A topic that the brokers make unasked is not compacted.
        config.remove("group.instance.id").set("allow.auto.create.topics", "false");
        let mut writing = config.clone();
        writing.set("acks", "all").set("message.timeout.ms", REQUEST_WAIT.as_millis().to_string());
        writing.set("topic.metadata.propagation.max.ms", "2000").set("queue.buffering.max.kbytes", "32768");
        let producer = writing.create_with_context(QuietContext).map_err(kafka::cannot_start)?;
        Ok(Self { topic, group, config, producer })
    }

    /// Blocks.
    pub fn create_if_missing(&self) -> anyhow::Result<()> {
        let metadata = self.producer.client().fetch_metadata(Some(&self.topic), REQUEST_WAIT)?;
        if metadata.topics().iter().any(|topic| topic.error().is_none()) {
            return Ok(());
        }
        let admin: AdminClient<_> =
            self.config.create_with_context(QuietContext).map_err(kafka::cannot_start)?;
        // Only closed segments are compacted, and the usual ones hold 1 GiB or a week.
        let topic = NewTopic::new(&self.topic, BROKER_DEFAULT, TopicReplication::Fixed(BROKER_DEFAULT))
            .set("cleanup.policy", "compact")
            .set("segment.bytes", "67108864")
            .set("segment.ms", "3600000");
        let options = AdminOptions::new().request_timeout(Some(REQUEST_WAIT));
        let results = tokio::runtime::Handle::current().block_on(admin.create_topics([&topic], &options))?;
        match results.into_iter().find_map(Result::err) {
            None | Some((_, Code::TopicAlreadyExists)) => Ok(()),
            Some((_, code)) => bail!("{code}"),
        }
    }

    fn key(&self, partition_name: &str) -> String {
        format!("{}/{partition_name}", self.group)
    }

    pub fn write(&self, partition_name: &str, packed: &[u8]) -> anyhow::Result<DeliveryFuture> {
        let key = self.key(partition_name);
        let record = FutureRecord::to(&self.topic).key(&key).payload(packed);
        self.producer.send_result(record).map_err(|(error, _)| error.into())
    }

    /// The state at `pointer` with its offset, or the partition's next one if compaction has taken that. Blocks.
    pub fn read(
        &self,
        reader: &mut Reader,
        partition_name: &str,
        pointer: StateLocation,
        keeps_trying: impl Fn() -> bool,
    ) -> anyhow::Result<(i64, KeyedState)> {
        let client = match &mut reader.0 {
            Some(client) => client,
            none => {
                none.insert(self.reading().create_with_context(QuietContext).map_err(kafka::cannot_start)?)
            }
        };
        let mut place = TopicPartitionList::new();
        place.add_partition_offset(&self.topic, pointer.partition, Offset::Offset(pointer.offset))?;
        client.assign(&place)?;
        let (key, started, mut last_error) = (self.key(partition_name), Instant::now(), None);
        // Each partition gets a try, even if an earlier one has used up the time.
        while keeps_trying() || started.elapsed() < Duration::from_millis(500) {
            match client.poll(Duration::from_millis(100)) {
                Some(Ok(message)) if message.key() == Some(key.as_bytes()) => {
                    return unpack(message.payload().context("it has been deleted")?);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => bail!("it is no longer there"),
                Some(Err(error)) => match error.rdkafka_error_code() {
                    Some(Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                        bail!("it is no longer there")
                    }
                    Some(Code::TopicAuthorizationFailed) => return Err(error.into()),
                    _ => last_error = Some(error),
                },
                _ => {}
            }
        }
        Err(last_error.map_or_else(|| anyhow!("the brokers do not answer"), Into::into))
    }

    /// This client has the group's id, as librdkafka wants one, but neither joins nor commits.
    fn reading(&self) -> ClientConfig {
        let mut config = self.config.clone();
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "10").set("queued.min.messages", "1");
        config
    }
}

/// A client for the reads of one assignment, which connects at the first.
#[derive(Default)]
pub struct Reader(Option<BaseConsumer<QuietContext>>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_comes_back_with_its_offset_and_no_part_of_it_does() {
        let packed = pack(41, &KeyedState::of_decoder("known".into())).unwrap();
        let (offset, share) = unpack(&packed).unwrap();
        assert_eq!((offset, share.decoder), (41, "known".into()));
        assert!((0..packed.len()).all(|length| unpack(&packed[..length]).is_err()));
        let later = [&[packed[0] + 1], &packed[1..]].concat();
        assert!(unpack(&later).unwrap_err().to_string().contains("newer etcdship"));
    }

    #[test]
    fn a_state_that_no_message_holds_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_500_000).collect();
        assert!(
            pack(0, &KeyedState::of_decoder(noise.into()))
                .unwrap_err()
                .to_string()
                .contains("more partitions")
        );
    }

    #[test]
    fn no_state_belongs_to_an_offset_that_was_moved() {
        let ours = r#"{"etcdship":1,"offset":7,"state":{"partition":0,"offset":3}}"#;
        assert!(
            CommittedOffset::committed(7, ours).unwrap().state
                == Some(StateLocation { partition: 0, offset: 3 })
        );
        for metadata in [ours, "", "another program's"] {
            assert!(
                CommittedOffset::committed(2, metadata).unwrap()
                    == CommittedOffset { offset: 2, state: None }
            );
        }
    }
}
