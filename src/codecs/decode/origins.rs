//! The origins of recent records, found by the bytes of their members.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::Unwritten;
use crate::codecs::json::origin_members;
use crate::etcd::MAX_PEERS;
use crate::record::table::field_table;
use crate::record::{MemberId, Origin, Peer};

/// Room for the members of some 2,000 clusters. Past it, all are forgotten and read again.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Origins {
    /// Indices into `known`.
    by_members: HashMap<Box<str>, usize>,
    /// Each with its [`Found::is_exact`].
    known: Vec<(Arc<Origin>, bool)>,
    bytes: usize,
}

pub struct Found<'a> {
    pub origin: &'a mut Arc<Origin>,
    /// Whether the encoder writes for it just the members that it was read from.
    pub is_exact: bool,
    bytes: &'a mut usize,
}

impl Origins {
    /// `members` are compact JSON, each after a comma.
    #[inline]
    pub fn find(&mut self, members: &str) -> Found<'_> {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let index = self.by_members.get(members).copied().unwrap_or_else(|| self.add(members));
        let (origin, is_exact) = &mut self.known[index];
        Found { origin, is_exact: *is_exact, bytes: &mut self.bytes }
    }

    #[cold]
    fn add(&mut self, members: &str) -> usize {
        let mut origin = Origin::default();
        let object = format!("{{{}}}", members.trim_start_matches(','));
        for (name, json) in serde_json::from_str::<BTreeMap<&str, &RawValue>>(&object).unwrap_or_default() {
            // A member that does not fit its field makes the origin inexact.
            let _ = read_field(name, json.get(), &mut origin);
        }
        let is_exact = origin_members(&origin) == members.as_bytes();
        self.bytes += size_of::<Origin>() + 3 * members.len();
        self.by_members.insert(members.into(), self.known.len());
        self.known.push((Arc::new(origin), is_exact));
        self.known.len() - 1
    }
}

impl<'a> Found<'a> {
    /// The origin of a record about `peer`. It keeps the names of earlier peers, so that a stream's records
    /// share one origin whichever peer they are about.
    #[inline]
    pub fn with(
        self,
        peer: Option<MemberId>,
        name: Option<&str>,
        unwritten: &Unwritten<'_>,
    ) -> &'a Arc<Origin> {
        let origin = &**self.origin;
        let place = origin.place.pod_name.as_ref().or(origin.place.node_name.as_ref());
        let instance = unwritten.instance.unwrap_or(place.unwrap_or(&origin.log_stream));
        let renamed = peer.filter(|&id| origin.peer(id).and_then(|peer| peer.name.as_deref()) != name);
        if renamed.is_some() || origin.instance != instance || origin.route.as_ref() != unwritten.route {
            let mut origin =
                Origin { instance: instance.into(), route: unwritten.route.cloned(), ..origin.clone() };
            if let Some(id) = renamed {
                *self.bytes += size_of::<Peer>() + name.map_or(0, str::len);
                name_peer(id, name, &mut origin.peers);
            }
            *self.origin = Arc::new(origin);
        }
        self.origin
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
