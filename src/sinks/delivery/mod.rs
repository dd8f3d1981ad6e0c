//! What all sinks share.

mod encode;

pub use encode::{Encode, Encoded, Item, Parcels};
