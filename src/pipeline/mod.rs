//! Topology, back-pressure, acknowledgements and shutdown. Knows nothing of etcd or any destination.

mod sink;

pub use sink::{Ack, Delivery, Sink, SinkCounters, SinkInput};
