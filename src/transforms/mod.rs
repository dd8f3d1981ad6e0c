//! What happens to records between the sources and the sinks.

mod filter;
mod incidents;
mod parse_etcd;

use crate::options::Kind;
use crate::pipeline::{Decoder, Transform};

/// The transforms that take a source's lines.
pub const DECODERS: &[Kind<Box<dyn Decoder>>] = &[Kind::of::<parse_etcd::ParseEtcdOptions>("parse_etcd")];

/// The transforms that take records.
pub const KINDS: &[Kind<Box<dyn Transform>>] =
    &[Kind::of::<crate::incidents::Thresholds>("incidents"), Kind::of::<filter::FilterOptions>("filter")];
