//! Bounds what is remembered of a relayed record's origin. Decoders and the tracker keep each stream's for a day,
//! long after its request has stopped counting against any limit.

use std::sync::Arc;

use super::short_name;
use crate::record::{Batch, Origin, Place};

/// Limit: Memory for the labels remembered of a stream of relayed records. The records keep all their labels, but
/// incident events have only those that fit.
const MAX_LABEL_BYTES: usize = 4096;
/// The memory that a map spends on each label, in bytes.
const LABEL_OVERHEAD: usize = 96;
/// The fields that [`names`] and the labels stand for. A cluster's name is cut on the record too.
const FIELDS: [&str; 10] = [
    "labels",
    "log_stream",
    "log_file",
    "member_name",
    "etcd_version",
    "node_name",
    "pod_namespace",
    "pod_name",
    "container_name",
    "peer_name",
];

fn label_bytes((name, value): (&String, &String)) -> usize {
    name.len() + value.len() + LABEL_OVERHEAD
}

pub fn is_large(origin: &Origin) -> bool {
    let Origin { log_stream, log_file, cluster_name, member_name, etcd_version, place, peers, .. } = origin;
    let Place { node_name, pod_namespace, pod_name, container_name } = place;
    let names = [
        log_file,
        cluster_name,
        member_name,
        etcd_version,
        node_name,
        pod_namespace,
        pod_name,
        container_name,
    ];
    let mut names =
        names.into_iter().chain(peers.iter().map(|peer| &peer.name)).flatten().chain([log_stream]);
    names.any(|name| short_name(name).len() < name.len())
        || origin.labels.iter().map(label_bytes).sum::<usize>() > MAX_LABEL_BYTES
}

fn names(origin: &mut Origin) -> impl Iterator<Item = &mut String> {
    let Origin {
        log_stream, instance, log_file, cluster_name, member_name, etcd_version, place, peers, ..
    } = origin;
    let Place { node_name, pod_namespace, pod_name, container_name } = place;
    let names = [
        log_file,
        cluster_name,
        member_name,
        etcd_version,
        node_name,
        pod_namespace,
        pod_name,
        container_name,
    ];
    names
        .into_iter()
        .chain(peers.iter_mut().map(|peer| &mut peer.name))
        .flatten()
        .chain([log_stream, instance])
}

/// Gives the record a bounded origin. Values that do not fit go in its overlay, so the record is written unchanged.
#[cold]
pub fn shrink(batch: &mut Batch, index: usize) {
    let record = batch.record(index);
    let whole = FIELDS.map(|name| record.get(name).map(|value| value.into_owned()));
    let (mut origin, mut room) = (Origin::clone(record.origin), MAX_LABEL_BYTES);
    names(&mut origin).for_each(|name| *name = short_name(name).to_owned());
    origin.labels.retain(|name, value| {
        let left = room.checked_sub(label_bytes((name, value)));
        room = left.unwrap_or(room);
        left.is_some()
    });
    batch.set_origin(index, &Arc::new(origin));
    for (name, value) in FIELDS.into_iter().zip(whole) {
        if batch.record(index).get(name) != value {
            batch.overlay(index, name, value);
        }
    }
}
