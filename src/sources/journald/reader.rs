//! One stream of the journal, across as many runs of journalctl as it takes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Suppression, identity, is_short_of};
use super::journalctl::{Journalctl, Query};
use super::parts::Parts;
use crate::pipeline::{Reading, SourceEvent};
use crate::record::{Block, Loss};
use crate::state::formats::JOURNAL_POSITION;
use crate::wording::counted;

const RESTART_AFTER: Duration = Duration::from_secs(1);
/// Limit: Restarts of journalctl in a row without progress. The stream and its heartbeats end with an error, and the
/// exit status is 1.
const MAX_RESTARTS: u32 = 10;
/// Limit: Time that the `journald` source waits in silence for the rest of a split line. The parts stay separate
/// records.
const PARTS_SILENCE: Duration = Duration::from_secs(10);

/// What a checkpoint keeps.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Position {
    /// The cursor of the last entry that was passed on.
    cursor: Option<String>,
    /// Whether a gap record has already reported that the cursor's entry is gone.
    is_gone: bool,
    /// The second at which the current boot was found to have no entry. It stands in for a cursor, so that
    /// a reboot before the first entry is read loses none.
    since: Option<i64>,
    lines: u64,
    /// Entries before this time, in microseconds, are parsed for the member's identity, but not delivered.
    preview_to: Option<i64>,
}

impl Position {
    pub fn now() -> Self {
        Self { preview_to: Some(jiff::Timestamp::now().as_microsecond()), ..Self::default() }
    }

    fn move_to(&mut self, cursor: String) {
        *self = Self { cursor: Some(cursor), lines: self.lines, ..Self::default() };
    }

    fn note(&self) -> serde_json::Value {
        JOURNAL_POSITION.save(self)
    }
}

/// Reads only while it is polled, and ends journalctl when it is dropped.
pub fn read(
    name: String,
    query: Query,
    position: Position,
    reading: Arc<Reading>,
    stop: CancellationToken,
) -> BoxStream<'static, SourceEvent> {
    let (inputs, mut queue) = mpsc::channel(16);
    let mut reader = Reader {
        name,
        query,
        position,
        parts: Parts::default(),
        writer: None,
        failures_left: 0,
        reading,
        inputs,
    };
    let work = async move {
        match stop.run_until_cancelled(reader.run()).await {
            Some(Err(error)) => {
                reader.reading.fail(format_args!("cannot read the {}: {error:#}", reader.name))
            }
            None if !reader.query.follow => {
                reader
                    .reading
                    .fail_unless_unwanted(format_args!("stopped before the end of the {}", reader.name));
            }
            _ => {}
        }
    };
    let inputs = stream::poll_fn(move |context| queue.poll_recv(context));
    stream::select(inputs, work.into_stream().filter_map(|()| async { None })).boxed()
}

struct Reader {
    name: String,
    query: Query,
    position: Position,
    /// What waits for the rest of a split line. The position stays before it.
    parts: Parts,
    /// The unit that wrote the last entry, such as `docker.service` for a container.
    writer: Option<String>,
    /// Zero until journalctl has worked once, so that a wrong setup fails at once.
    failures_left: u32,
    reading: Arc<Reading>,
    inputs: mpsc::Sender<SourceEvent>,
}

impl Reader {
    async fn run(&mut self) -> anyhow::Result<()> {
        if self.position.preview_to.is_some() {
            // A run that is killed must not leave the next to start at a later "now".
            self.save_position().await;
        }
        while let Err(error) = self.attempt().await {
            let Some(left) = self.failures_left.checked_sub(1) else { return Err(error) };
            self.failures_left = left;
            self.reading.refusals.fetch_add(1, Ordering::Relaxed);
            tracing::warn!("the {}: {error:#}; going on from the last cursor", self.name);
            tokio::time::sleep(RESTART_AFTER).await;
        }
        Ok(())
    }

    async fn save_position(&mut self) {
        let blank = Block { bytes: "\n".into(), ..Block::default() };
        self.send(SourceEvent::Preview(blank, self.position.note())).await;
    }

    /// Reads the backlog with a separate run of journalctl, and then follows. `journalctl --follow` reports neither
    /// that it has caught up nor that it may not read the journal, and it may see only the current boot.
    async fn attempt(&mut self) -> anyhow::Result<()> {
        self.pass(false).await?;
        while self.query.follow {
            self.failures_left = MAX_RESTARTS;
            self.pass(true).await?;
            tokio::time::sleep(RESTART_AFTER).await;
            self.pass(false).await?;
        }
        self.pass_on_held().await;
        Ok(())
    }

    async fn pass(&mut self, follow: bool) -> anyhow::Result<()> {
        let cursor = self.parts.last_cursor().or(self.position.cursor.as_ref());
        let started = jiff::Timestamp::now().as_second();
        let mut journalctl =
            Journalctl::start(&self.query, cursor.map(String::as_str), self.position.since, follow)?;
        let (mut expected, mut has_printed) = (cursor.cloned(), false);
        while let Some(line) = self.next_line(&mut journalctl, follow).await? {
            self.reading.bytes_read.fetch_add(line.len() as u64, Ordering::Relaxed);
            // Older versions print remarks such as `-- No entries --` here.
            if line.starts_with(b"-- ") {
                continue;
            }
            has_printed = true;
            let entry = match serde_json::from_slice::<Entry>(&line) {
                Ok(entry) => entry,
                Err(error) => {
                    self.lose(format!("an entry of the {} cannot be read: {error}", self.name), Some(1))
                        .await;
                    continue;
                }
            };
            match expected.take() {
                Some(cursor) if identity(&cursor) == identity(&entry.cursor) => {
                    self.note_writer(&entry);
                    continue;
                }
                Some(cursor) if is_short_of(&entry.cursor, &cursor) => {
                    expected = Some(cursor);
                    continue;
                }
                // The cursor may only be of an earlier boot, which a run for the backlog can tell.
                Some(_) if follow => return Ok(()),
                Some(_) => self.lose_cursor().await,
                None => {}
            }
            self.failures_left = MAX_RESTARTS;
            self.take(entry).await;
        }
        let stderr = journalctl.wait_for_exit(has_printed).await?;
        if stderr.contains("ignoring file") {
            self.reading.fail(format_args!("cannot read all of the {}: {stderr}", self.name));
        } else if !stderr.is_empty() {
            tracing::warn!("the {}: journalctl says: {stderr}", self.name);
        }
        ensure!(!follow, "journalctl has ended");
        if expected.is_some() {
            self.lose_cursor().await;
        }
        let has_no_position = self.position.cursor.is_none() && self.position.since.is_none();
        if has_no_position && self.parts.last_cursor().is_none() && self.query.current_boot_only {
            self.position.since = Some(started);
            self.save_position().await;
        }
        Ok(())
    }

    async fn next_line(
        &mut self,
        journalctl: &mut Journalctl,
        follow: bool,
    ) -> std::io::Result<Option<Vec<u8>>> {
        if follow {
            if let Some(line) = tokio::task::unconstrained(journalctl.next_line()).now_or_never() {
                return line;
            }
            self.send(SourceEvent::Idle).await;
            if self.parts.should_wait() {
                if let Ok(line) = tokio::time::timeout(PARTS_SILENCE, journalctl.next_line()).await {
                    return line;
                }
                self.pass_on_held().await;
                self.send(SourceEvent::Idle).await;
            }
        }
        journalctl.next_line().await
    }

    fn note_writer(&mut self, entry: &Entry) {
        let suppression = entry.suppression();
        let unit = suppression.as_ref().map(|notice| &*notice.unit).or(entry.unit());
        if self.query.selection.unit.is_none() && unit != self.writer.as_deref() {
            self.writer = unit.map(str::to_owned);
        }
    }

    async fn take(&mut self, entry: Entry) {
        if let Some(suppression) = entry.suppression() {
            return self.take_notice(entry, suppression).await;
        }
        self.note_writer(&entry);
        self.parts.push(entry);
        if !self.parts.should_wait() {
            self.pass_on_held().await;
        }
    }

    /// Turns a rate-limit notice into a gap. journald limits a whole unit, which may write other streams too.
    async fn take_notice(&mut self, notice: Entry, Suppression { count, unit }: Suppression) {
        let own_unit = self.query.selection.unit.as_ref();
        if own_unit.or(self.writer.as_ref()) != Some(&unit) {
            return;
        }
        let is_exact = own_unit.is_some();
        // The rest of an unfinished line was among what is lost.
        self.pass_on_held().await;
        if self.position.preview_to.is_some_and(|start| notice.is_before(start)) {
            return;
        }
        let caveat = if is_exact { "" } else { ", some of which may be of this stream" };
        let message =
            format!("journald's rate limit suppressed {} from {unit}{caveat}", counted(count, "message"));
        tracing::warn!(
            "the {}: {message}; `LogRateLimitIntervalSec=0` in that unit lifts the limit",
            self.name
        );
        let loss = Loss {
            message,
            bytes: None,
            records: is_exact.then_some(count),
            time: notice.time(),
            seed: identity(&notice.cursor),
        };
        self.position.move_to(notice.cursor);
        self.send(SourceEvent::Gap(loss, Some(self.position.note()))).await;
    }

    /// Sends the held entries. Parts of a line may lie between other entries, so only the last entry moves the
    /// cursor.
    async fn pass_on_held(&mut self) {
        let Some((entries, cursor)) = self.parts.take() else { return };
        let (count, mut note) = (entries.len(), None);
        let mut next = Position { cursor: Some(cursor), lines: self.position.lines, ..Position::default() };
        next.preview_to = self.position.preview_to;
        for (index, entry) in entries.into_iter().enumerate() {
            // Once an entry has passed, all do, even if the clock is set back.
            next.preview_to = next.preview_to.filter(|&start| entry.is_before(start));
            let (block, is_preview) = (entry.into_block(next.lines), next.preview_to.is_some());
            next.lines += 1;
            if index + 1 == count {
                self.position = std::mem::take(&mut next);
                note = Some(self.position.note());
            }
            let input = match is_preview {
                true => SourceEvent::Preview(block, note.take().unwrap_or_else(|| self.position.note())),
                false => SourceEvent::Lines(block, note.take()),
            };
            self.send(input).await;
        }
    }

    async fn lose_cursor(&mut self) {
        self.pass_on_held().await;
        if !std::mem::replace(&mut self.position.is_gone, true) {
            let message = format!(
                "the {} no longer has the last entry that was read, so any that were removed with it are lost",
                self.name
            );
            self.lose(message, None).await;
        }
    }

    async fn lose(&mut self, message: String, records: Option<u64>) {
        self.reading.fail(&message);
        let seed = self.position.cursor.as_deref().map_or(0, identity);
        self.send(SourceEvent::Gap(
            Loss { message, records, seed, ..Loss::default() },
            Some(self.position.note()),
        ))
        .await;
    }

    async fn send(&self, input: SourceEvent) {
        // The queue is dropped only together with this reader.
        let _ = self.inputs.send(input).await;
    }
}
