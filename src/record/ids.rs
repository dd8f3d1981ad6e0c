use std::fmt;
use std::num::NonZeroU64;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::digits::{hex, read_hex};

/// The id of a member or a cluster. etcd prints it in hex without padding, and uses 0 for "none".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(NonZeroU64);

impl MemberId {
    /// A shorter run of hex digits is more likely a count or a word.
    pub(crate) const FEWEST_DIGITS_IN_TEXT: usize = 12;

    pub fn new(id: u64) -> Option<Self> {
        NonZeroU64::new(id).map(Self)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let usual = text.as_bytes().try_into().ok().and_then(read_hex);
        usual.or_else(|| u64::from_str_radix(text, 16).ok()).and_then(Self::new)
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }

    pub fn write_hex(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&hex(self.get())[self.0.leading_zeros() as usize / 4..]);
    }
}

/// The key to deduplicate on. Its derivation is a promise: see `docs/records.md`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId([u64; 2]);

impl RecordId {
    pub fn new(first_line_hash: u64, offset: u64, bytes: &[u8]) -> Self {
        Self::from_u128(xxh3_128(bytes)).mixed_with(first_line_hash, offset)
    }

    /// An id for something that this record gave rise to.
    pub fn mixed_with(self, first: u64, second: u64) -> Self {
        let parts = [self.0[0], self.0[1], first, second].map(u64::to_le_bytes);
        Self::from_u128(xxh3_128(parts.as_flattened()))
    }

    /// Reverses [`Self::hex`].
    #[inline]
    pub fn from_hex(text: &str) -> Option<Self> {
        let ([high, low], []) = text.as_bytes().as_chunks() else { return None };
        Some(Self([read_hex(*high)?, read_hex(*low)?]))
    }

    fn from_u128(id: u128) -> Self {
        Self([(id >> 64) as u64, id as u64])
    }

    #[inline]
    pub fn hex(self) -> [[u8; 16]; 2] {
        [hex(self.0[0]), hex(self.0[1])]
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(self.hex().as_flattened()).map_err(|_| fmt::Error)?)
    }
}

macro_rules! stored_as_hex {
    ($id:ty, $parse:expr) => {
        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $parse(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("not a hex id"))
            }
        }
    };
}

stored_as_hex!(MemberId, MemberId::from_hex);
stored_as_hex!(RecordId, |text| u128::from_str_radix(text, 16).ok().map(RecordId::from_u128));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hex_is_what_the_formatter_prints() {
        let mut random = fastrand::Rng::with_seed(1);
        for shift in (0..64).cycle().take(2000) {
            let id = MemberId::new(random.u64(..) >> shift | 1).unwrap();
            let mut out = Vec::new();
            id.write_hex(&mut out);
            assert_eq!(out, id.to_string().as_bytes());
        }
    }

    #[test]
    fn record_ids_never_change() {
        let id = RecordId::new(1, 2, b"line");
        assert_eq!(id.to_string(), "9deb28d147d26aa4b88521d81ef56590");
        assert_eq!(id.hex().as_flattened(), id.to_string().as_bytes());
    }
}
