use std::ops::{BitOr, BitOrAssign};

macro_rules! tags {
    ($($tag:ident $name:literal),+ $(,)?) => {
        /// Something that one line shows. `etcd/catalogue/tags.tsv` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Tag { $($tag),+ }

        impl Tag {
            pub const ALL: &[Self] = &[$(Self::$tag),+];

            pub fn name(self) -> &'static str {
                // A constant, or the table would be built on the stack at every call.
                const NAMES: &[&str] = &[$($name),+];
                NAMES[self as usize]
            }
        }
    };
}

tags! {
    SlowRequest "slow_request", SlowDisk "slow_disk", LateHeartbeat "late_heartbeat",
    Election "election", NoLeader "no_leader", PeerUnreachable "peer_unreachable",
    Membership "membership", Snapshot "snapshot", HealthFailure "health_failure", Crash "crash",
    NoSpace "no_space", Corruption "corruption", ClockDrift "clock_drift", TlsFailure "tls_failure",
    AuthFailure "auth_failure", ClusterMismatch "cluster_mismatch",
    ResourceExhaustion "resource_exhaustion", RequestFailed "request_failed", ReadStall "read_stall",
    LargeRequest "large_request", Compaction "compaction", Defrag "defrag", Startup "startup",
    Shutdown "shutdown", InsecureConfig "insecure_config",
}

impl Tag {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|tag| tag.name() == name)
    }
}

/// A set of tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tags(u32);

impl Tags {
    pub fn has(self, tag: Tag) -> bool {
        self.overlaps(tag.into())
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Tag> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let tag = Tag::ALL.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(*tag)
        })
    }
}

impl From<Tag> for Tags {
    fn from(tag: Tag) -> Self {
        Self(1 << tag as u32)
    }
}

impl FromIterator<Tag> for Tags {
    fn from_iter<I: IntoIterator<Item = Tag>>(tags: I) -> Self {
        tags.into_iter().fold(Self::default(), Self::bitor)
    }
}

impl<T: Into<Self>> BitOr<T> for Tags {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<Self>> BitOrAssign<T> for Tags {
    fn bitor_assign(&mut self, other: T) {
        *self = *self | other;
    }
}
