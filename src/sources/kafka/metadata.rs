//! Derives the stream and cluster names from a message's key and headers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use foldhash::HashMap;
use rdkafka::Message;
use rdkafka::message::{Header, Headers};

use crate::record::{MAX_NAME_BYTES, MessageMetadata};

/// Entries in one partition's cache. A full cache is cleared.
const MAX_CACHED: usize = 1024;

/// Caches one partition's metadata, so that a message with a known key and headers needs no allocation.
#[derive(Default)]
pub struct MetadataCache {
    known: HashMap<Vec<u8>, Arc<MessageMetadata>>,
    /// The cache key of the current message: its names, each preceded by its length.
    names: Vec<u8>,
}

impl MetadataCache {
    pub fn of(&mut self, message: &impl Message) -> Arc<MessageMetadata> {
        let (mut stream, mut cluster_name) = (None, None);
        for header in message.headers().into_iter().flat_map(readable) {
            match header.key {
                "stream" => stream = header.value,
                "cluster_name" => cluster_name = header.value,
                _ => {}
            }
        }
        let names = [message.key(), stream, cluster_name].map(Option::unwrap_or_default);
        let names = names.map(|name| &name[..name.len().min(MAX_NAME_BYTES)]);
        self.names.clear();
        for name in names {
            self.names.extend_from_slice(&name.len().to_le_bytes());
            self.names.extend_from_slice(name);
        }
        if let Some(known) = self.known.get(&self.names) {
            return Arc::clone(known);
        }
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
        }
        let [key, stream, cluster_name] =
            names.map(|name| (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned()));
        let sender = key.clone().unwrap_or_else(|| message.partition().to_string());
        let default_stream = format!("{}/{sender}", message.topic());
        // A key is a cluster's name, unless a header gives another.
        let is_default_shared = key.is_none() || cluster_name.is_none() || key == cluster_name;
        let metadata = Arc::new(MessageMetadata {
            stream,
            cluster_name,
            default_stream,
            default_cluster_name: key,
            is_default_shared,
        });
        self.known.insert(self.names.clone(), Arc::clone(&metadata));
        metadata
    }
}

/// The rdkafka crate panics at a name that is not UTF-8, and one such message must not stop its partition for good.
fn readable(headers: &impl Headers) -> impl Iterator<Item = Header<'_, &[u8]>> {
    (0..headers.count()).filter_map(move |at| catch_unwind(AssertUnwindSafe(|| headers.try_get(at))).ok()?)
}
