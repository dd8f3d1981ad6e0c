//! Encodes batches on all cores and hands them on in order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::{Ack, Delivery, SinkInput};
use crate::record::{Batch, Pool, Timestamp};

/// Batches that are being encoded or wait for the sink. Each takes about a megabyte.
const MAX_AHEAD: usize = 2;
/// Fewer records than this are not worth waking another thread.
const SMALL_BATCH: usize = 16;
const MAX_RESERVED_BYTES: usize = 4 << 20;
const ENCODER_PANICKED: &str = "a batch could not be encoded";

static BUFFERS: Pool<u8> = Pool::new();

/// How a sink turns records into bytes.
pub trait Encode: Send + Sync + 'static {
    /// Appends the bytes of each record, and an item that says where they are.
    fn encode(&self, batch: &Batch, out: &mut Encoded);

    /// A number that grows whenever an answer has changed how records are encoded.
    fn revision(&self) -> u32 {
        0
    }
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
    /// The size of the record as the destination measures it, if it has a limit.
    pub record_bytes: usize,
    /// An index into the groups, if there are any.
    pub group: usize,
    /// The timestamp that is sent with the record, if the protocol has one.
    pub time: Timestamp,
}

pub struct EncodedBatch {
    pub bytes: Bytes,
    pub items: Vec<Item>,
    pub groups: Vec<Arc<str>>,
    pub records: Arc<Batch>,
    pub revision: u32,
    /// If settled records have been removed, the original position of each remaining one.
    positions: Option<Vec<u32>>,
}

impl EncodedBatch {
    pub fn new(records: Arc<Batch>, received: Timestamp, encoder: &dyn Encode) -> Self {
        Self::with_capacity(records, received, encoder, 0)
    }

    fn with_capacity(records: Arc<Batch>, received: Timestamp, encoder: &dyn Encode, bytes: usize) -> Self {
        let mut out = Encoded { bytes: BUFFERS.take(bytes), received, ..Encoded::default() };
        out.items.reserve(records.len());
        let revision = encoder.revision();
        encoder.encode(&records, &mut out);
        Self {
            bytes: BUFFERS.share(out.bytes),
            items: out.items,
            groups: out.groups,
            records,
            revision,
            positions: None,
        }
    }

    /// The index in `items` and `records` of the record with this original position.
    pub fn index_of(&self, position: u32) -> usize {
        self.positions
            .as_ref()
            .map_or(position as usize, |kept| kept.partition_point(|&other| other < position))
    }

    pub fn item(&self, position: u32) -> &Item {
        &self.items[self.index_of(position)]
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.items.len() * size_of::<Item>() + self.records.memory_bytes()
    }

    /// A copy with only the records that are not settled. `is_settled` goes by the positions at which they came.
    pub fn without(&self, is_settled: &[bool]) -> Self {
        let positions: Vec<u32> =
            (0..).zip(is_settled).filter(|(_, settled)| !**settled).map(|(at, _)| at).collect();
        let (mut bytes, mut items) = (Vec::new(), Vec::with_capacity(positions.len()));
        let mut records = Batch::with_capacity(positions.len(), 0);
        for index in positions.iter().map(|&position| self.index_of(position)) {
            let (item, start) = (&self.items[index], bytes.len());
            bytes.extend_from_slice(&self.bytes[item.bytes.clone()]);
            items.push(Item { bytes: start..bytes.len(), ..*item });
            records.copy_from(&self.records, index..index + 1);
        }
        Self {
            bytes: bytes.into(),
            items,
            groups: self.groups.clone(),
            records: Arc::new(records),
            revision: self.revision,
            positions: Some(positions),
        }
    }
}

type Encoding = oneshot::Receiver<(EncodedBatch, Ack)>;

/// A sink's input, encoded. Dropping it closes the input.
pub struct EncodedBatches {
    queue: mpsc::Receiver<Encoding>,
    /// Kept here so that a cancelled wait loses nothing.
    awaited: Option<Encoding>,
}

impl EncodedBatches {
    /// For [`Self::next`], which holds one batch more than the queue.
    pub fn for_requests(input: SinkInput, encoder: Arc<dyn Encode>) -> Self {
        let (sender, queue) = mpsc::channel(MAX_AHEAD - 1);
        tokio::spawn(feed(input, encoder, sender, |batch| batch));
        Self { queue, awaited: None }
    }

    /// For [`Self::blocking_next`], and a sink that makes no dead letters: the records are freed at once.
    pub fn for_lines(input: SinkInput, encoder: Arc<dyn Encode>) -> Self {
        let (sender, queue) = mpsc::channel(MAX_AHEAD);
        tokio::spawn(feed(input, encoder, sender, |batch| EncodedBatch { records: Arc::default(), ..batch }));
        Self { queue, awaited: None }
    }

    /// `None` when the pipeline has ended. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> anyhow::Result<Option<(EncodedBatch, Ack)>> {
        if self.awaited.is_none() {
            self.awaited = self.queue.recv().await;
        }
        let Some(awaited) = &mut self.awaited else { return Ok(None) };
        let encoded = awaited.await;
        self.awaited = None;
        encoded.map(Some).context(ENCODER_PANICKED)
    }

    /// Like [`Self::next`], for a thread outside the runtime.
    pub fn blocking_next(&mut self) -> anyhow::Result<Option<(EncodedBatch, Ack)>> {
        let awaited = self.awaited.take().or_else(|| self.queue.blocking_recv());
        awaited.map(oneshot::Receiver::blocking_recv).transpose().context(ENCODER_PANICKED)
    }
}

async fn feed(
    mut input: SinkInput,
    encoder: Arc<dyn Encode>,
    queue: mpsc::Sender<Encoding>,
    finish: fn(EncodedBatch) -> EncodedBatch,
) {
    let (estimate, mut clock) = (Arc::new(SizeEstimate::default()), Timestamp::default());
    while let Ok(place) = queue.reserve().await {
        let delivery = tokio::select! {
            delivery = input.next() => delivery,
            () = queue.closed() => None,
        };
        let Some(Delivery { batch, ack }) = delivery else { return };
        let (done, encoding) = oneshot::channel();
        place.send(encoding);
        let received = clock.max(Timestamp::now());
        clock = received.plus(Duration::from_micros(batch.len() as u64));
        // A failed send means that the sink has ended; the dropped ack then reports the failure.
        if batch.len() < SMALL_BATCH {
            let _ = done.send((finish(EncodedBatch::new(batch, received, &*encoder)), ack));
        } else {
            let (encoder, estimate) = (Arc::clone(&encoder), Arc::clone(&estimate));
            tokio::spawn(async move {
                let capacity = estimate.capacity_for(&batch);
                let encoded = EncodedBatch::with_capacity(batch, received, &*encoder, capacity);
                estimate.learn(&encoded);
                let _ = done.send((finish(encoded), ack));
            });
        }
    }
}

/// The bytes that a record has lately taken, which differ by a factor of five between encodings. A buffer that is too
/// small is copied, and one that is too large takes memory for as long as its batch waits.
#[derive(Default)]
struct SizeEstimate {
    record_bytes: AtomicUsize,
}

impl SizeEstimate {
    fn capacity_for(&self, batch: &Batch) -> usize {
        (self.record_bytes.load(Ordering::Relaxed) * batch.len() * 9 / 8).min(MAX_RESERVED_BYTES)
    }

    /// The estimate rises at once and falls slowly.
    fn learn(&self, encoded: &EncodedBatch) {
        let latest = encoded.bytes.len() / encoded.records.len().max(1);
        let earlier = self.record_bytes.load(Ordering::Relaxed);
        self.record_bytes.store(latest.max(earlier - earlier / 32), Ordering::Relaxed);
    }
}
