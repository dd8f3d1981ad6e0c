//! Asks where partitions start, and how far the client has come in them.

use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::listener::Client;
use super::partition::Partition;
use super::states::REQUEST_WAIT;

/// Updates each partition's `log_start`, and returns whether the brokers gave all of them. Offsets also jump over
/// compacted messages and transaction markers; only the start of the log distinguishes that from a loss.
pub fn learn_log_starts(client: &Client, partitions: &mut [Partition]) -> bool {
    let mut wanted = TopicPartitionList::new();
    for partition in partitions.iter() {
        // As a time, this asks for the earliest offset.
        let _ = wanted.add_partition_offset(&partition.topic, partition.number, Offset::Beginning);
    }
    let starts =
        (!partitions.is_empty()).then(|| client.offsets_for_times(wanted, REQUEST_WAIT).ok()).flatten();
    let mut knows_all = true;
    for partition in partitions {
        match starts.as_ref().and_then(|starts| offset_in(starts, partition)) {
            Some(start) => partition.log_start = start,
            None => knows_all = false,
        }
    }
    knows_all
}

/// A transaction ends in a marker that takes an offset but is no message. Unless the commit passes it, the group
/// stays one behind for good.
pub fn pass_markers(client: &Client, partitions: &mut [Partition]) {
    let Ok(positions) = client.position() else { return };
    for partition in partitions {
        if let Some(position) = offset_in(&positions, partition) {
            partition.skip_to(position, client.context());
        }
    }
}

fn offset_in(list: &TopicPartitionList, partition: &Partition) -> Option<i64> {
    let entry =
        list.find_partition(&partition.topic, partition.number).filter(|entry| entry.error().is_ok())?;
    entry.offset().to_raw().filter(|offset| *offset >= 0)
}
