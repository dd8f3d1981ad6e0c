//! What all sinks share. A network sink implements [`Encode`] and [`Destination`], and is a [`Shipper`].
//!
//! ```text
//! batches ─▶ encode ─────────▶ gather ────────────▶ send, one request at a time ─▶ acknowledge
//!            parallel, ordered  size, count, time    retry, hold, split or reject
//! ```

mod courier;
mod destination;
mod encode;
mod rejections;
mod retry;
mod shipper;
#[cfg(test)]
mod tests;

pub use destination::{Answer, Destination, Entry, Failure, Reason, Refusal, Trouble};
pub use encode::{Encode, Encoded, Item, Parcels};
pub use retry::Outage;
pub use shipper::{BatchOptions, Shipper, default_retry_for, seconds_fault};
