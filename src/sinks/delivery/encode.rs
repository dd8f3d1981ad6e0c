//! Encodes batches on all cores and hands them on in order.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use crate::pipeline::{Ack, Delivery, SinkInput};
use crate::record::{Batch, Origin, Timestamp};

/// Batches that are being encoded or wait for the sink. Each takes about a megabyte.
const MOST_AHEAD: usize = 2;
/// Buffers kept for reuse: faulting in a new one costs about as much as filling it.
const MOST_SPARE_BUFFERS: usize = 6;
const LARGEST_SPARE_BUFFER: usize = 4 << 20;
/// Fewer records than this are not worth waking another thread or tying up a large buffer.
const SMALL_BATCH: usize = 16;
const USUAL_RECORD_BYTES: usize = 1280;
const ENCODER_PANICKED: &str = "a batch could not be encoded";

/// How a sink turns records into bytes.
pub trait Encode: Send + Sync + 'static {
    /// Appends the bytes of each record, and an item that says where they are.
    fn encode(&self, batch: &Batch, out: &mut Encoded);
}

#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub items: Vec<Item>,
    /// What records share and a request states once, such as a Loki stream's labels.
    pub groups: Vec<Arc<str>>,
    /// When the batch reached the sink. The next batch is at least a microsecond a record later.
    pub received: Timestamp,
}

/// One record of an encoded batch.
#[derive(Default)]
pub struct Item {
    /// What is sent.
    pub bytes: Range<usize>,
    /// The record itself, without what the destination wants around it.
    pub line: Range<usize>,
    /// An index into the groups, if there are any.
    pub group: usize,
    /// The time that the destination is told, if it is told one.
    pub time: Timestamp,
    /// An index into the parcel's origins. Encoders leave it alone.
    pub origin: usize,
    /// Whether it is delivered or dead-lettered. Encoders leave it alone.
    pub is_settled: AtomicBool,
}

/// An encoded batch.
pub struct Parcel {
    pub bytes: Bytes,
    pub items: Vec<Item>,
    pub groups: Vec<Arc<str>>,
    pub origins: Vec<Arc<Origin>>,
    pub ack: Ack,
}

/// A sink's input, encoded. Dropping it closes the input.
pub struct Parcels {
    queue: mpsc::Receiver<oneshot::Receiver<Parcel>>,
    /// Kept here so that a cancelled wait loses nothing.
    awaited: Option<oneshot::Receiver<Parcel>>,
}

impl Parcels {
    pub fn new(input: SinkInput, encoder: impl Encode) -> Self {
        let (sender, queue) = mpsc::channel(MOST_AHEAD);
        tokio::spawn(feed(input, Arc::new(encoder), sender));
        Self { queue, awaited: None }
    }

    /// `None` when the pipeline has ended. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> anyhow::Result<Option<Parcel>> {
        if self.awaited.is_none() {
            self.awaited = self.queue.recv().await;
        }
        let Some(awaited) = &mut self.awaited else { return Ok(None) };
        let parcel = awaited.await;
        self.awaited = None;
        parcel.map(Some).context(ENCODER_PANICKED)
    }

    /// The same, for a thread outside the runtime.
    pub fn blocking_next(&mut self) -> anyhow::Result<Option<Parcel>> {
        let awaited = self.awaited.take().or_else(|| self.queue.blocking_recv());
        awaited.map(oneshot::Receiver::blocking_recv).transpose().context(ENCODER_PANICKED)
    }
}

async fn feed(
    mut input: SinkInput,
    encoder: Arc<dyn Encode>,
    queue: mpsc::Sender<oneshot::Receiver<Parcel>>,
) {
    let (spares, mut clock) = (Spares::default(), Timestamp::default());
    while let Ok(place) = queue.reserve().await {
        let delivery = tokio::select! {
            delivery = input.next() => delivery,
            () = queue.closed() => None,
        };
        let Some(delivery) = delivery else { return };
        let (done, parcel) = oneshot::channel();
        place.send(parcel);
        let received = clock.max(Timestamp::now());
        clock = received.plus(Duration::from_micros(delivery.batch.len() as u64));
        // A failed send means that the sink has ended; the parcel's ack then reports the failure.
        if delivery.batch.len() < SMALL_BATCH {
            let _ = done.send(pack(delivery, received, &*encoder, Spares::default()));
        } else {
            let (encoder, spares) = (Arc::clone(&encoder), Arc::clone(&spares));
            tokio::spawn(async move { drop(done.send(pack(delivery, received, &*encoder, spares))) });
        }
    }
}

fn pack(delivery: Delivery, received: Timestamp, encoder: &dyn Encode, spares: Spares) -> Parcel {
    let records = delivery.batch.len();
    let spare = spares.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let mut out = Encoded { bytes: spare.unwrap_or_default(), received, ..Encoded::default() };
    out.bytes.reserve(records * USUAL_RECORD_BYTES);
    out.items.reserve(records);
    encoder.encode(&delivery.batch, &mut out);
    out.items
        .iter_mut()
        .zip(delivery.batch.iter())
        .for_each(|(item, record)| item.origin = record.origin_index());
    let origins = delivery.batch.origins().to_vec();
    let bytes = Bytes::from_owner(Lent { buffer: out.bytes, spares });
    Parcel { bytes, items: out.items, groups: out.groups, origins, ack: delivery.ack }
}

type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

/// A buffer that goes back among the spares when its last reader is done.
struct Lent {
    buffer: Vec<u8>,
    spares: Spares,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() < MOST_SPARE_BUFFERS && self.buffer.capacity() <= LARGEST_SPARE_BUFFER {
            self.buffer.clear();
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
