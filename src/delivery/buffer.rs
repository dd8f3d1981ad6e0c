//! Decides which batches are taken in, written to disk or dropped.
//!
//! A buffer is used only while its sink is behind. Until then a batch goes straight to the sink and is safe
//! when the sink acknowledges it, so a healthy destination costs no write to etcd's disk.
//!
//! | State | A new batch |
//! |---|---|
//! | The sink keeps up | Is taken once the sink has the last. From a pipe, or with `drop_newest`, it waits in memory |
//! | The sink is behind | Waits in memory, and is written to disk with those around it |
//! | Memory is at its limit, and the disk is absent, full or failing | Is not taken, or with `drop_newest` is dropped |

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;

use super::backlog::Backlog;
use super::disk::{DiskWorker, Folder, Job, JobResult, Taken};
use super::losses::Losses;
use super::options::{BufferOptions, Medium, WhenFull};
use super::{SinkContext, SinkCounters};
use crate::record::Batch;

/// Limit: Memory for a sink's records that wait to be written to its disk buffer. Beyond it, a failing disk counts as
/// a full buffer.
const MAX_WRITE_BYTES: usize = 4 << 20;
/// Limit: Memory for the batches that a sink has been given and has not acknowledged. Further batches wait in its
/// buffer.
const MAX_UNACKNOWLEDGED_BYTES: usize = 64 << 20;
/// How much is read back from the disk at a time, in bytes of memory.
const READ_BYTES: usize = 1 << 20;
/// Limit: Time that a batch waits in memory for a sink that is behind. It is then written to the disk buffer, in one
/// sync with the batches after it.
const WRITE_AFTER: Duration = Duration::from_millis(500);
/// Limit: Time that a sink may take over a batch before it counts as behind. Its buffer is used from then on, or
/// sooner after a failure, in a stop, or with standard input.
const BEHIND_AFTER: Duration = Duration::from_secs(5);
/// Limit: Time that a stalled disk buffer may hold up the pipeline under `drop_newest`. New records are then dropped.
const MAX_DISK_STALL: Duration = Duration::from_secs(1);
/// Limit: Time that a sink with a full buffer, or with none, may deliver nothing. Reading then counts as stopped:
/// `etcdship_sink_blocks_reading` is 1, and `EtcdshipReadingStopped` fires.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// Limit: Time that the buffer of a working but slow sink may stay full. Reading then counts as stopped.
const TOO_SLOW_AFTER: Duration = Duration::from_secs(30);
/// A buffer that has room for a shorter time than this counts as having stayed full.
const BRIEF_ROOM: Duration = Duration::from_secs(3);

/// The oldest batches that are not on disk.
#[derive(Default)]
struct WriteSet {
    active_ids: Vec<u64>,
    /// How many of the waiting batches follow the active ones.
    waiting: usize,
}

pub struct Buffer {
    pub backlog: Backlog,
    context: Arc<SinkContext>,
    counters: Arc<SinkCounters>,
    /// Absent for a sink without a buffer, which may still have a disk queue to empty.
    options: Option<BufferOptions>,
    disk: Option<DiskWorker>,
    /// What the running disk job writes.
    being_written: WriteSet,
    /// The record number before which the sink has acknowledged everything on disk.
    settled: u64,
    /// Since when the waiting batches have been at their limit.
    full_since: Option<Instant>,
    /// The period for which the buffer has stayed full, if it ended less than [`BRIEF_ROOM`] ago.
    limiting: Option<Range<Instant>>,
    losses: Losses,
}

impl Buffer {
    pub fn new(context: Arc<SinkContext>, counters: Arc<SinkCounters>) -> Self {
        Self {
            backlog: Backlog::default(),
            losses: Losses::new(Arc::clone(&counters)),
            context,
            counters,
            options: None,
            disk: None,
            being_written: WriteSet::default(),
            settled: 0,
            full_since: None,
            limiting: None,
        }
    }

    /// Applies a sink's name and options, at the start and after a reload.
    pub async fn configure(
        &mut self,
        name: &str,
        options: Option<BufferOptions>,
        destination_id: Option<u64>,
    ) -> anyhow::Result<()> {
        self.options = options;
        self.losses.sink = name.to_owned();
        let on_disk = self.options.filter(|options| options.medium == Medium::Disk);
        let Some(state_dir) = &self.context.state_dir else {
            return on_disk.is_none().then_some(()).context("a disk buffer needs `state_dir`");
        };
        let folder = Folder::new(state_dir, name, destination_id);
        let max_bytes =
            on_disk.unwrap_or(BufferOptions::default_on(Medium::Disk, WhenFull::Block)).max_bytes();
        self.finish_disk_job().await?;
        if let Some(disk) = &mut self.disk {
            return disk.reconfigure(folder, max_bytes).await;
        }
        // What an earlier run has left is sent, whatever the options are now.
        let has_records = folder.has_records();
        if on_disk.is_none() && !has_records {
            return Ok(());
        }
        match DiskWorker::open(folder, max_bytes).await {
            Ok(disk) => {
                let cursor = self.disk.insert(disk).status.cursor;
                self.settled = cursor.settled;
                self.losses.unreported_drops += cursor.unreported_drops;
                self.counters.add_recovered(cursor.written - cursor.settled);
            }
            Err(error) if has_records => return Err(error),
            // A full disk may be the very fault that this log is to show.
            Err(error) => {
                tracing::warn!("{name}: {error:#}; its buffer is in memory until the next start");
                self.options =
                    on_disk.map(|options| BufferOptions::default_on(Medium::Memory, options.when_full));
            }
        }
        Ok(())
    }

    pub fn is_configured(&self) -> bool {
        self.options.is_some()
    }

    pub fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    pub fn drops(&self) -> bool {
        self.options.is_some_and(|options| options.when_full == WhenFull::DropNewest)
    }

    fn is_on_disk(&self) -> bool {
        self.options.is_some_and(|options| options.medium == Medium::Disk)
    }

    /// Whether the disk may be given batches, now or once its job is done.
    pub fn can_write(&self) -> bool {
        self.is_on_disk() && self.disk.as_ref().is_some_and(|disk| !disk.status.is_full && !disk.is_failing())
    }

    fn has_unread(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.status.has_unread)
    }

    /// How many records are on disk and not acknowledged.
    pub fn records_on_disk(&self) -> u64 {
        self.disk.as_ref().map_or(0, |disk| disk.status.cursor.written - self.settled)
    }

    fn is_sink_behind(&self) -> bool {
        // In a stop, senders must have their answers before the time is up.
        let is_pressed = self.context.reads_pipe || self.context.draining.is_cancelled();
        let patience = if is_pressed { WRITE_AFTER } else { BEHIND_AFTER };
        self.counters.is_down()
            || self.records_on_disk() > 0
            || self.backlog.unstored().next().is_some_and(|oldest| oldest.since.elapsed() >= patience)
    }

    fn max_waiting_bytes(&self) -> usize {
        match self.options {
            Some(options) if options.medium == Medium::Memory => {
                options.max_bytes().try_into().unwrap_or(usize::MAX)
            }
            _ => MAX_WRITE_BYTES,
        }
    }

    /// Whether the disk is full, and new batches cannot go past it to the sink either.
    fn is_held_by_full_disk(&self) -> bool {
        self.is_on_disk()
            && self.disk.as_ref().is_some_and(|disk| disk.status.is_full)
            && (self.has_unread() || self.counters.is_down())
    }

    fn must_drop(&self) -> bool {
        let is_stuck = |since: Instant| !self.can_write() || since.elapsed() >= MAX_DISK_STALL;
        self.drops() && (self.is_held_by_full_disk() || self.full_since.is_some_and(is_stuck))
    }

    /// Whether to take another batch from the pipeline.
    pub fn has_room(&self) -> bool {
        let holds_more =
            self.is_configured() && (self.drops() || self.context.reads_pipe || self.is_sink_behind());
        self.backlog.waiting().is_empty() || holds_more && self.full_since.is_none() || self.must_drop()
    }

    /// Why a live pipeline's reading has stopped for this sink, if it has.
    pub fn blockage(&self) -> Option<&'static str> {
        if self.context.finite || self.drops() {
            return None;
        }
        let is_stuck = self.counters.is_down() || self.counters.lag() >= STUCK_AFTER;
        if !self.is_configured() {
            return (is_stuck && !self.backlog.waiting().is_empty())
                .then_some("its destination accepts nothing, and it has no buffer");
        }
        let is_too_slow = self.limiting.as_ref().is_some_and(|span| span.end - span.start >= TOO_SLOW_AFTER);
        if is_too_slow || is_stuck && self.is_limiting() {
            return Some("the buffer is full");
        }
        // A sender that waits for its answer sends nothing new, so a buffer in memory never fills.
        let has_stopped_senders = self.context.is_awaited.load(Ordering::Relaxed)
            && !self.can_write()
            && self.backlog.unstored().next().is_some_and(|held| held.since.elapsed() >= STUCK_AFTER);
        (is_stuck && has_stopped_senders)
            .then_some("senders get no answer until it has delivered their records")
    }

    /// Whether the buffer is full, and only a delivery can make room.
    fn is_limiting(&self) -> bool {
        self.full_since.is_some() && !self.can_write()
    }

    pub fn admit(&mut self, batch: Arc<Batch>) {
        self.losses.note_origin(&batch);
        if batch.is_empty() {
            self.backlog.skip();
        } else if self.must_drop() {
            self.losses.count_dropped(&batch);
            self.backlog.skip();
        } else {
            self.backlog.push(batch);
        }
    }

    /// Whether [`Self::next_for_sink`] has a batch.
    pub fn has_next(&self) -> bool {
        let is_waiting_next = !self.has_unread() && self.being_written.waiting == 0;
        self.backlog.has_unsent()
            || is_waiting_next && self.wants_next() && !self.backlog.waiting().is_empty()
    }

    /// Whether the sink has all active batches, and may be given more.
    fn wants_next(&self) -> bool {
        !self.backlog.has_unsent() && self.backlog.active_bytes() < MAX_UNACKNOWLEDGED_BYTES
    }

    pub fn next_for_sink(&mut self) -> Option<(u64, Arc<Batch>)> {
        if self.has_next() && !self.backlog.has_unsent() {
            self.backlog.activate_waiting();
        }
        self.backlog.take_unsent()
    }

    /// Whether the sink has been given everything.
    pub fn is_drained(&self) -> bool {
        !self.has_unread()
            && !self.backlog.has_unsent()
            && self.backlog.waiting().is_empty()
            && self.losses.unreported_drops == 0
    }

    pub fn is_all_on_disk(&self) -> bool {
        self.disk.is_some() && self.backlog.unstored().next().is_none()
    }

    /// Whether a timer is needed, because the buffer's state can change without any event.
    pub fn needs_polling(&self) -> bool {
        (self.is_configured() || !self.context.finite) && !self.backlog.is_empty()
            || self.has_unread()
            || self.limiting.is_some()
    }

    /// How many batches, counted from the first, can be acknowledged to the pipeline.
    pub fn released_count(&self) -> u64 {
        // With `drop_newest` this sink must never block, so without a working disk a batch is acknowledged while it
        // is only in memory.
        if self.drops() && !self.can_write() { self.backlog.received() } else { self.backlog.safe_count() }
    }

    /// Updates the buffer's state and starts any disk job that is due. `writes_all` makes every batch due.
    pub fn update(&mut self, writes_all: bool) {
        self.settled = self.backlog.advance_disk_cursor().unwrap_or(self.settled);
        // Without this hysteresis, a sink that is slightly too slow would get a `gap` record for each batch.
        let (bytes, max_bytes) = (self.backlog.waiting_bytes(), self.max_waiting_bytes());
        if bytes >= max_bytes {
            self.full_since.get_or_insert_with(Instant::now);
        } else if bytes <= max_bytes / 4 * 3 {
            self.full_since = None;
        }
        if self.is_limiting() {
            let now = Instant::now();
            self.limiting.get_or_insert(now..now).end = now;
        }
        self.limiting.take_if(|span| span.end.elapsed() >= BRIEF_ROOM);
        if self.losses.unreported_drops > 0 && self.full_since.is_none() && !self.must_drop() {
            let (gap, records) = self.losses.report_drops();
            self.backlog.push_own(gap, records);
        }
        match self.disk.as_ref().filter(|_| self.is_on_disk()) {
            Some(disk) => self.counters.set_buffer_use(disk.status.bytes, disk.status.max_bytes),
            None if self.is_configured() => self.counters.set_buffer_use(bytes as u64, max_bytes as u64),
            None => self.counters.set_buffer_use(0, 0),
        }
        self.start_disk_job(writes_all);
    }

    fn due_for_writing(&self, writes_all: bool) -> WriteSet {
        let Some(oldest) = self.backlog.unstored().next() else { return WriteSet::default() };
        let is_behind = self.is_sink_behind();
        let is_awaited = self.context.is_awaited.load(Ordering::Relaxed);
        let is_urgent = writes_all
            || self.full_since.is_some() && (is_behind || self.drops())
            || is_awaited && self.has_unread();
        let is_due = is_urgent || is_behind && oldest.since.elapsed() >= WRITE_AFTER;
        // Where only some streams are in trouble, the newer batches are likely to be acknowledged in a moment.
        let takes_all = is_urgent || !self.backlog.waiting().is_empty();
        let active = self.backlog.unstored_active();
        let active =
            active.take_while(|(_, held)| is_due && (takes_all || held.since.elapsed() >= WRITE_AFTER / 2));
        WriteSet {
            active_ids: active.map(|(id, _)| id).collect(),
            waiting: if is_due { self.backlog.waiting().len() } else { 0 },
        }
    }

    fn start_disk_job(&mut self, writes_all: bool) {
        let Some(disk) = self.disk.as_ref().filter(|disk| !disk.is_busy()) else { return };
        if self.is_on_disk() && !disk.status.is_full && !disk.is_resting() {
            self.being_written = self.due_for_writing(writes_all);
        }
        let (active, waiting) = (self.being_written.active_ids.len(), self.being_written.waiting);
        let job = Job {
            settled: self.settled,
            unreported_drops: self.unreported_drops(),
            write: self
                .backlog
                .unstored()
                .take(active + waiting)
                .map(|held| Arc::clone(&held.batch))
                .collect(),
            already_taken: active,
            read_bytes: if self.wants_next() { READ_BYTES } else { 0 },
        };
        if let Some(disk) = &mut self.disk {
            disk.start(job);
        }
    }

    /// The drops that no `gap` record on disk stands for.
    fn unreported_drops(&self) -> u64 {
        let in_memory = self.backlog.unstored().take_while(|_| self.drops());
        self.losses.unreported_drops + in_memory.map(|held| held.reported_drops).sum::<u64>()
    }

    /// Waits for ever if the disk has no job. Cancelling the wait loses nothing.
    pub async fn disk_job_done(&mut self) -> anyhow::Result<()> {
        let Some(disk) = &mut self.disk else { return std::future::pending().await };
        let JobResult { written, ends, taken, error } = disk.done().await?;
        let active = std::mem::take(&mut self.being_written).active_ids;
        for (&id, &end) in active.iter().zip(&ends) {
            self.backlog.mark_stored(id, end);
        }
        for _ in active.len()..written {
            self.backlog.pop_waiting();
        }
        if let Some(batch) = taken.iter().flat_map(|taken| &taken.found).next() {
            self.losses.note_origin(batch);
        }
        for Taken { end, found } in taken {
            let batch =
                found.unwrap_or_else(|damage| self.losses.report_damage(&disk.status.dir, &damage, end));
            self.backlog.activate_stored(batch, end);
        }
        if let Some(error) = error {
            self.losses.warn_of_disk(&disk.status.dir, &error);
        }
        if self.drops() && self.is_held_by_full_disk() {
            while let Some(held) = self.backlog.pop_waiting() {
                self.losses.count_dropped_held(&held);
            }
        }
        Ok(())
    }

    pub async fn finish_disk_job(&mut self) -> anyhow::Result<()> {
        if self.disk.as_ref().is_some_and(DiskWorker::is_busy) { self.disk_job_done().await } else { Ok(()) }
    }

    /// Writes all that is only in memory, as far as the disk takes it.
    pub async fn write_all(&mut self) -> anyhow::Result<()> {
        self.finish_disk_job().await?;
        self.update(true);
        self.finish_disk_job().await
    }

    /// Counts all that is only in memory as dropped.
    pub fn drop_unstored(&mut self) {
        self.backlog.unstored().for_each(|held| self.losses.count_dropped_held(held));
        self.backlog.clear_unstored();
    }

    /// Leaves on disk only what is still to be sent, and returns the folder if there is any.
    pub async fn close(&mut self) -> anyhow::Result<Option<std::path::PathBuf>> {
        self.finish_disk_job().await?;
        self.settled = self.backlog.advance_disk_cursor().unwrap_or(self.settled);
        let (records, unreported_drops) = (self.records_on_disk(), self.unreported_drops());
        self.counters.set_buffered(records);
        let Some(disk) = self.disk.take() else { return Ok(None) };
        let dir = disk.status.dir.clone();
        disk.close(self.settled, unreported_drops).await.inspect_err(|_| {
            self.counters.set_buffered(0);
            self.counters.add_damaged(0);
        })?;
        Ok((records > 0).then_some(dir))
    }
}
