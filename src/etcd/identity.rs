//! A member's identity and its peers, learned from its own lines.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json;
use crate::record::{Fields, MemberId, Origin, Peer, text};

/// Limit: Peers remembered for a member. The oldest is forgotten.
///
/// etcd advises at most seven members; the rest is room for those that were replaced.
pub const MAX_PEERS: usize = 64;
const MAX_NAME_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub origin: Arc<Origin>,
    /// As the log gives it, which the user may overrule.
    own_name: Option<String>,
    /// From `--initial-cluster`: each peer address with its member's name.
    names: Vec<(String, String)>,
    /// Between a start-up line and the first line with an id.
    starting: bool,
    pub leader: Option<MemberId>,
    pub term: Option<u64>,
}

impl Identity {
    pub fn new(origin: Origin) -> Self {
        Self { origin: Arc::new(origin), ..Self::default() }
    }

    /// Learns from one record. Its `text` is seldom in the CPU cache, so it is read only where needed. `given_name` is
    /// the configured name of the member, which overrides the log's.
    #[inline]
    pub fn learn(&mut self, fields: &Fields, text: &str, given_name: Option<&str>) {
        if let Some(id) = fields.writer_id {
            if self.origin.member_id != Some(id) {
                self.change(given_name, |identity, origin| identity.take_id(id, origin));
            }
            self.starting = false;
        }
        if fields.tells_identity {
            let stated = StatedIdentity::by(fields, fields.etcd.map_or("", |etcd| &text[etcd.range()]));
            // A member in trouble says the same many times a second, and a change copies the whole origin.
            if self.is_news(&stated) {
                self.change(given_name, |identity, origin| identity.take(stated, origin));
            }
        }
        if fields.raft_term > self.term {
            self.leader = None;
        }
        self.term = fields.raft_term.or(self.term);
        if fields.writer_id.is_some() {
            self.leader = match fields.event_name {
                "raft.became_leader" => fields.writer_id,
                "raft.leader_lost"
                | "raft.stepped_down"
                | "raft.starting"
                | "raft.campaign"
                | "raft.dropped_no_leader" => None,
                _ => fields.leader_id.or(self.leader),
            };
        }
    }

    /// Takes the stream's names from `fresh`, and keeps what was learned.
    pub fn rename(&mut self, fresh: Origin, given_name: Option<&str>) {
        self.change(given_name, |_, origin| {
            if origin.cluster_name != fresh.cluster_name {
                origin.former_cluster_name = Some(origin.cluster_name.clone().unwrap_or_default());
            }
            (origin.cluster_name, origin.labels) = (fresh.cluster_name, fresh.labels);
            (origin.log_stream, origin.instance, origin.place) =
                (fresh.log_stream, fresh.instance, fresh.place)
        });
    }

    /// Records share an origin, so it is replaced only when something in it is new.
    fn change(&mut self, given_name: Option<&str>, edit: impl FnOnce(&mut Self, &mut Origin)) {
        let mut origin = Origin::clone(&self.origin);
        edit(self, &mut origin);
        origin.member_name = given_name.map(str::to_owned).or_else(|| self.own_name.clone());
        for peer in &mut origin.peers {
            let listed = self.names.iter().find(|(address, _)| Some(address) == peer.address.as_ref());
            let own = origin.member_name.as_ref().filter(|_| Some(peer.id) == origin.member_id);
            peer.name = own.or(listed.map(|(_, name)| name)).or(peer.name.as_ref()).cloned();
        }
        if origin != *self.origin {
            self.origin = Arc::new(origin);
        }
    }

    fn take_id(&mut self, id: MemberId, origin: &mut Origin) {
        if origin.member_id.is_some() {
            // A start-up gives the new name and version before the new id.
            if !self.starting {
                (self.own_name, origin.etcd_version) =
                    (origin.peer(id).and_then(|peer| peer.name.clone()), None);
            }
            (origin.cluster_id, self.leader, self.term) = (None, None, None);
        }
        origin.member_id = Some(id);
    }

    fn is_news(&self, stated: &StatedIdentity<'_>) -> bool {
        let origin = &*self.origin;
        stated.starts
            || stated.initial_cluster.is_some()
            || stated.name.is_some() && stated.name != self.own_name
            || stated.version.is_some() && stated.version.as_deref() != origin.etcd_version.as_deref()
            || stated.cluster_id.is_some() && stated.cluster_id != origin.cluster_id
            || stated.peer.as_ref().is_some_and(|(id, address)| {
                origin.peer(*id).is_none_or(|peer| peer.address.as_ref() != Some(address))
            })
    }

    fn take(&mut self, stated: StatedIdentity<'_>, origin: &mut Origin) {
        if stated.starts {
            (self.starting, self.leader) = (true, None);
        }
        // Another member's log follows in the same stream, as after `cat`.
        if self.starting && stated.name.is_some() && self.own_name.is_some() && stated.name != self.own_name {
            (origin.member_id, origin.cluster_id, self.term) = (None, None, None);
        }
        self.own_name = stated.name.or(self.own_name.take());
        origin.etcd_version = stated.version.map(Cow::into_owned).or(origin.etcd_version.take());
        origin.cluster_id = stated.cluster_id.or(origin.cluster_id);
        if let Some(list) = stated.initial_cluster {
            let pairs = list
                .split(',')
                .filter_map(|pair| pair.split_once('='))
                .filter(|(name, _)| name.len() <= MAX_NAME_BYTES);
            self.names = pairs
                .filter_map(|(name, url)| Some((address_of(url)?, name.to_owned())))
                .take(MAX_PEERS)
                .collect();
        }
        if let Some((id, address)) = stated.peer {
            note_peer(id, address, &mut origin.peers);
        }
    }

    /// The one peer that a connection from `address` can be from.
    pub fn peer_at(&self, address: &str) -> Option<MemberId> {
        fn host(address: &str) -> Option<&str> {
            address.rsplit_once(':').map(|(host, _)| host)
        }
        let wanted = Some(host(address));
        let mut there = self.origin.peers.iter().filter(|peer| peer.address.as_deref().map(host) == wanted);
        there.next().filter(|_| there.next().is_none()).map(|peer| peer.id)
    }
}

/// What one line says of its writer and of a peer.
struct StatedIdentity<'a> {
    starts: bool,
    name: Option<String>,
    version: Option<Cow<'a, str>>,
    cluster_id: Option<MemberId>,
    initial_cluster: Option<Cow<'a, str>>,
    /// With its address.
    peer: Option<(MemberId, String)>,
}

impl<'a> StatedIdentity<'a> {
    fn by(fields: &Fields, etcd: &'a str) -> Self {
        let mut members = Vec::with_capacity(16);
        json::scan_members(etcd, 0, |member| members.push((member.name, member.value)));
        let field = |names: &[&str]| {
            let value = |name: &&str| json::first_text(members.iter().find(|(known, _)| known == name)?.1);
            names.iter().find_map(value).map(text::unescape)
        };
        let short_field = |names: &[&str]| field(names).filter(|text| text.len() <= MAX_NAME_BYTES);
        let name = match fields.event_name {
            "server.launched" => name_in_arguments(etcd),
            "server.starting" | "server.name" | "server.closing" | "server.closed" => {
                short_field(&["name"]).map(Cow::into_owned)
            }
            _ => short_field(&["local-member-attributes"])
                .and_then(|text| Some(text.strip_prefix("{Name:")?.split_once(' ')?.0.to_owned())),
        };
        let urls = [
            "added-peer-peer-urls",
            "recovered-remote-peer-urls",
            "updated-remote-peer-urls",
            "remote-peer-urls",
        ];
        let url = || {
            field(&urls)
                .or_else(|| field(&["address"]).filter(|_| fields.event_name == "peer.url_unreachable"))
        };
        Self {
            starts: matches!(fields.event_name, "server.launched" | "server.starting"),
            name,
            version: short_field(&["etcd-version", "local-server-version", "local-member-server-version"]),
            cluster_id: field(&["cluster-id", "local-member-cluster-id"])
                .and_then(|id| MemberId::from_hex(&id)),
            initial_cluster: field(&["initial-cluster"]),
            peer: fields.peer_id.and_then(|id| Some((id, address_of(&url()?)?))),
        }
    }
}

fn note_peer(id: MemberId, address: String, peers: &mut Vec<Peer>) {
    if let Some(peer) = peers.iter_mut().find(|peer| peer.id == id) {
        peer.address = Some(address);
        return;
    }
    if peers.len() == MAX_PEERS {
        peers.remove(0);
    }
    peers.push(Peer { id, name: None, address: Some(address) });
}

/// The host and port of the first URL in `urls`.
fn address_of(urls: &str) -> Option<String> {
    let address = urls.split_once("://")?.1.split(['/', ' ', ',']).next()?.rsplit('@').next()?;
    // The bracketed format writes a list as `[a,b]`.
    let address = address.trim_end_matches([']', '"']);
    (1..=MAX_NAME_BYTES).contains(&address.len()).then(|| address.to_owned())
}

fn name_in_arguments(etcd: &str) -> Option<String> {
    let mut arguments = json::strings(json::member(etcd, "args")?);
    let flag = arguments
        .find_map(|argument| argument.strip_prefix('-')?.trim_start_matches('-').strip_prefix("name"))?;
    let name = if flag.is_empty() { arguments.next()? } else { flag.strip_prefix('=')? };
    (name.len() <= MAX_NAME_BYTES).then(|| text::unescape(name).into_owned())
}
