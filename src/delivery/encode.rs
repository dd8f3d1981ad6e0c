//! Encodes batches on all cores and hands them on in order.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::{Ack, Delivery, SinkInput};
use crate::record::{Batch, Timestamp};

/// Batches that are being encoded or wait for the sink. Each takes about a megabyte.
const MAX_AHEAD: usize = 2;
/// Buffers kept for reuse: faulting in a new one costs about as much as filling it.
const MAX_SPARE_BUFFERS: usize = 6;
const MAX_SPARE_BYTES: usize = 4 << 20;
/// Fewer records than this are not worth waking another thread or tying up a large buffer.
const SMALL_BATCH: usize = 16;
const USUAL_RECORD_BYTES: usize = 1280;
const ENCODER_PANICKED: &str = "a batch could not be encoded";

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
    /// The time that the destination is told, if it is told one.
    pub time: Timestamp,
}

pub struct EncodedBatch {
    pub bytes: Bytes,
    pub items: Vec<Item>,
    pub groups: Vec<Arc<str>>,
    pub records: Arc<Batch>,
    pub revision: u32,
    /// If some records are left out, the position at which each of the others came.
    positions: Option<Vec<u32>>,
}

impl EncodedBatch {
    pub fn new(records: Arc<Batch>, received: Timestamp, encoder: &dyn Encode) -> Self {
        Self::with_spares(records, received, encoder, Spares::default())
    }

    fn with_spares(records: Arc<Batch>, received: Timestamp, encoder: &dyn Encode, spares: Spares) -> Self {
        let spare = spares.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut out = Encoded { bytes: spare.unwrap_or_default(), received, ..Encoded::default() };
        out.bytes.reserve(records.len() * USUAL_RECORD_BYTES);
        out.items.reserve(records.len());
        let revision = encoder.revision();
        encoder.encode(&records, &mut out);
        let bytes = Bytes::from_owner(PooledBuffer { buffer: out.bytes, spares });
        Self { bytes, items: out.items, groups: out.groups, records, revision, positions: None }
    }

    /// Where in `items` and `records` the record is that came at this position.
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

    /// The same, for a thread outside the runtime.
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
    let (spares, mut clock) = (Spares::default(), Timestamp::default());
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
            let (encoder, spares) = (Arc::clone(&encoder), Arc::clone(&spares));
            tokio::spawn(async move {
                let _ =
                    done.send((finish(EncodedBatch::with_spares(batch, received, &*encoder, spares)), ack));
            });
        }
    }
}

type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

/// A buffer that goes back among the spares when its last reader is done.
struct PooledBuffer {
    buffer: Vec<u8>,
    spares: Spares,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() < MAX_SPARE_BUFFERS && self.buffer.capacity() <= MAX_SPARE_BYTES {
            self.buffer.clear();
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
