use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::MemberId;

/// Whose log a record is from. Runs of records share one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub log_stream: String,
    pub log_file: Option<String>,
    /// A name for the stream that does not change as more is learned: the configured member, else
    /// the pod or node, else the stream's name.
    pub instance: String,
    /// Tells apart the members of a cluster whose streams have one name, where records of several tiers meet.
    pub namesake: u8,
    pub cluster_name: Option<String>,
    /// What the cluster was called before the user changed that; empty if it had no name.
    pub former_cluster_name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub place: Place,
    pub cluster_id: Option<MemberId>,
    pub member_id: Option<MemberId>,
    pub member_name: Option<String>,
    pub etcd_version: Option<String>,
    /// The members that the stream has mentioned, this one included.
    pub peers: Vec<Peer>,
    /// Whether its lines can be any member's, as nothing tells them apart.
    #[serde(skip)]
    pub is_shared: bool,
    /// For a replayed dead letter, where it was to go.
    #[serde(skip)]
    pub route: Option<Route>,
}

/// A record's stream in Loki.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub labels: BTreeMap<String, String>,
    pub tenant: Option<String>,
}

impl Origin {
    pub fn is_same_stream(&self, other: &Self) -> bool {
        (&self.log_stream, &self.cluster_name, self.namesake)
            == (&other.log_stream, &other.cluster_name, other.namesake)
    }

    pub fn peer(&self, id: MemberId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }
}

/// Where etcd runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub node_name: Option<String>,
    pub pod_name: Option<String>,
    pub pod_namespace: Option<String>,
    pub container_name: Option<String>,
}

impl Place {
    /// This place, with whatever it leaves open taken from `other`.
    pub fn or(self, other: &Self) -> Self {
        Self {
            node_name: self.node_name.or_else(|| other.node_name.clone()),
            pod_name: self.pod_name.or_else(|| other.pod_name.clone()),
            pod_namespace: self.pod_namespace.or_else(|| other.pod_namespace.clone()),
            container_name: self.container_name.or_else(|| other.container_name.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub id: MemberId,
    pub name: Option<String>,
    /// The host and port of its peer URL.
    pub address: Option<String>,
}
