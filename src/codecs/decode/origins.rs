//! The origins of recent records, found by the bytes of their members.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::RecordContext;
use crate::codecs::json::origin_members;
use crate::etcd::MAX_PEERS;
use crate::record::table::field_table;
use crate::record::{MemberId, Origin, Peer};

/// For each thread: room for the members of some 2,000 clusters. Past it, all are forgotten and read again.
const MAX_BYTES: usize = 8 << 20;

thread_local! {
    /// What the thread's last decoder has read. A sidecar sends few records at a time, and reading their origin
    /// costs as much as several of them.
    static SPARE: Cell<Option<Box<Cache>>> = const { Cell::new(None) };
}

/// One decoder's origins. The cache that it inherits from earlier decoders changes no result.
#[derive(Default)]
pub struct Origins {
    cache: Option<Box<Cache>>,
}

#[derive(Default)]
struct Cache {
    /// Indices into `entries`.
    by_members: HashMap<Box<str>, usize>,
    entries: Vec<Entry>,
    /// The entries whose `adapted` is set.
    adapted: Vec<usize>,
    bytes: usize,
}

struct Entry {
    /// The origin as read from the members alone.
    origin: Arc<Origin>,
    /// With the peers that this decoder's records have named, or with what a dead letter adds.
    adapted: Option<Arc<Origin>>,
    is_exact: bool,
}

impl Origins {
    /// `members` are compact JSON, each after a comma.
    #[inline]
    pub fn find(&mut self, members: &str) -> Found<'_> {
        let cache = self.cache.get_or_insert_with(|| SPARE.take().unwrap_or_default());
        if cache.bytes > MAX_BYTES {
            **cache = Cache::default();
        }
        let index = cache.by_members.get(members).copied().unwrap_or_else(|| cache.add(members));
        Found { cache, index }
    }
}

impl Drop for Origins {
    fn drop(&mut self) {
        let Some(mut cache) = self.cache.take().filter(|cache| cache.bytes <= MAX_BYTES) else { return };
        while let Some(index) = cache.adapted.pop() {
            cache.entries[index].adapted = None;
        }
        // This fails only while the thread ends.
        let _ = SPARE.try_with(|spare| spare.set(Some(cache)));
    }
}

impl Cache {
    #[cold]
    fn add(&mut self, members: &str) -> usize {
        let (mut origin, object) = (Origin::default(), format!("{{{}}}", members.trim_start_matches(',')));
        for (name, json) in serde_json::from_str::<BTreeMap<&str, &RawValue>>(&object).unwrap_or_default() {
            // A member that does not fit its field makes the origin inexact.
            let _ = read_field(name, json.get(), &mut origin);
        }
        let place = origin.place.pod_name.as_ref().or(origin.place.node_name.as_ref());
        origin.instance = place.unwrap_or(&origin.log_stream).clone();
        let is_exact = origin_members(&origin) == members.as_bytes();
        self.bytes += size_of::<Origin>() + 3 * members.len() + origin.labels.len() * 2 * size_of::<String>();
        self.by_members.insert(members.into(), self.entries.len());
        self.entries.push(Entry { origin: Arc::new(origin), adapted: None, is_exact });
        self.entries.len() - 1
    }
}

pub struct Found<'a> {
    cache: &'a mut Cache,
    index: usize,
}

impl<'a> Found<'a> {
    /// The origin, if the encoder writes for it just the members that it was read from.
    #[inline]
    pub fn exact(&self) -> Option<&Origin> {
        let entry = &self.cache.entries[self.index];
        entry.is_exact.then_some(&*entry.origin)
    }

    /// The origin of a record about `peer`. It keeps the names of earlier peers, so that a stream's records
    /// share one origin whichever peer they are about.
    #[inline]
    pub fn with(
        self,
        peer: Option<MemberId>,
        name: Option<&str>,
        unwritten: &RecordContext<'_>,
    ) -> &'a Arc<Origin> {
        let entry = &mut self.cache.entries[self.index];
        let latest = &**entry.adapted.as_ref().unwrap_or(&entry.origin);
        let instance = unwritten.instance.unwrap_or(&entry.origin.instance);
        let renamed = peer.filter(|&id| latest.peer(id).and_then(|peer| peer.name.as_deref()) != name);
        if renamed.is_some() || latest.instance != instance || latest.route.as_ref() != unwritten.route {
            let mut origin =
                Origin { instance: instance.into(), route: unwritten.route.cloned(), ..latest.clone() };
            if let Some(id) = renamed {
                name_peer(id, name, &mut origin.peers);
            }
            if entry.adapted.replace(Arc::new(origin)).is_none() {
                self.cache.adapted.push(self.index);
            }
        }
        entry.adapted.as_ref().unwrap_or(&entry.origin)
    }
}

#[cold]
fn name_peer(id: MemberId, name: Option<&str>, peers: &mut Vec<Peer>) {
    peers.retain(|peer| peer.id != id);
    let Some(name) = name else { return };
    if peers.len() == MAX_PEERS {
        peers.remove(0);
    }
    peers.push(Peer { id, name: Some(name.into()), address: None });
}

macro_rules! origin_fields {
    ($first:tt [$({ $name:ident $kind:ident ($($place:ident).+) $($_rest:tt)+ })+] $last:tt) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),+];

        fn read_field(name: &str, json: &str, origin: &mut Origin) -> serde_json::Result<()> {
            match name {
                $(stringify!($name) => origin.$($place).+ = serde_json::from_str(json)?,)+
                _ => {}
            }
            Ok(())
        }

        pub fn have_same_fields(one: &Origin, other: &Origin) -> bool {
            $(one.$($place).+ == other.$($place).+)&&+
        }
    };
}

field_table!(origin_fields);
