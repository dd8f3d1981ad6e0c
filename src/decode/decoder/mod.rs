//! The steps of one feed that run in order: framing before the parse, and context after it.

mod messages;

use foldhash::HashMap;

use super::context::StreamDefaults;
use super::envelope::Expected;
use super::envelope::labels::{KeptLabels, LabelSet};
use super::exports::{Delivery, Entries, EntryRef, Layout};
use super::frames::{Frame, Frames, MAX_FRAMES, Output, Run};
use super::parse::Parsed;
use super::relayed::RelayedStreams;
use super::streams::{SavedStreams, Streams};
use super::wrappers::{Line, Unwrapper, has_metadata};
use crate::etcd::time::Calendar;
use crate::record::{Batch, Block, Body, Loss, MAX_RECORD_BYTES, Message, Timestamp};
use messages::Pushed;

/// Entries that are framed at once, so that those which give no record cannot hold up other tasks.
const MAX_ENTRIES_AT_ONCE: usize = 4 * MAX_FRAMES;

/// The part of a block, an export or a message that has not been framed yet.
pub struct Input(Kind);

enum Kind {
    Block(Block),
    /// The block says where the export starts.
    Export(Entries, Block),
    Message(Entries, Pushed),
}

impl Input {
    pub fn of_block(block: Block) -> Self {
        Self(Kind::Block(block))
    }

    pub(super) fn of_export(block: Block, calendar: &Calendar, kept_labels: &[String]) -> Self {
        Self(Kind::Export(
            Entries::of_text(block.bytes.clone(), calendar, kept_labels, Delivery::File),
            block,
        ))
    }

    pub fn of_message(message: Message, decoder: &StreamDecoder) -> Self {
        let pushed = Pushed::new(&message);
        let entries = match message.body {
            Body::Text(text) => Entries::of_text(
                text,
                &decoder.calendar,
                &decoder.streams.own.defaults.envelope_labels,
                Delivery::Message,
            ),
            Body::Entries(entries) => Entries::of_list(entries),
        };
        Self(Kind::Message(entries, pushed))
    }
}

/// Frames one feed's input, and adds context to its records.
#[derive(Debug)]
pub struct StreamDecoder {
    calendar: Calendar,
    streams: Streams,
    relayed: RelayedStreams,
    frames: Frames,
    /// By slot, each stream that has an open record, with the run that the record will be part of.
    unfinished: HashMap<Option<usize>, Run>,
}

impl StreamDecoder {
    /// `defaults` describes the feed's own stream, and fills in what a message or a record leaves open.
    pub fn new(defaults: StreamDefaults, calendar: &Calendar) -> Self {
        let mut frames = Frames::default();
        frames.labels = KeptLabels::new(defaults.envelope_labels.clone());
        Self {
            relayed: RelayedStreams::new(defaults.cluster_name.clone()),
            streams: Streams::new(defaults, calendar),
            calendar: calendar.clone(),
            frames,
            unfinished: HashMap::default(),
        }
    }

    /// Frames some of `input`, and returns whether more is left. Take the frames once they are full, and before and
    /// after each call for a block, as they then borrow its text.
    pub fn frame(&mut self, Input(input): &mut Input) -> bool {
        for _ in 0..MAX_ENTRIES_AT_ONCE {
            let has_more = match input {
                Kind::Block(block) => return self.frame_block(block),
                Kind::Export(entries, start) => {
                    let expected =
                        if entries.layout == Layout::Lines { Expected::Anything } else { Expected::Envelope };
                    entries.next(true, |entry| self.frame_exported(entry, start, expected))
                }
                Kind::Message(entries, message) => {
                    entries.next(false, |entry| self.frame_pushed(entry, message))
                }
            };
            if !has_more || self.frames.is_full() || self.streams.is_crowded() {
                return has_more;
            }
        }
        true
    }

    fn frame_block(&mut self, block: &mut Block) -> bool {
        debug_assert!(self.frames.is_empty());
        let bytes = &block.bytes[..];
        let valid = simdutf8::basic::from_utf8(bytes).ok();
        let (has_colours, may_have_metadata) = (memchr::memchr(0x1b, bytes).is_some(), has_metadata(bytes));
        let mut output =
            Output { input: valid.unwrap_or_default(), frames: &mut self.frames, may_have_metadata };
        let (unwrapper, mut start, mut line) = (&mut self.streams.own.unwrapper, 0, block.lines_before);
        for end in memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).take(MAX_FRAMES) {
            if start == bytes.len() {
                break;
            }
            line += 1;
            let offset = block.offset + start as u64;
            let frame = Frame { first_line_hash: block.first_line_hash, offset, line, ..Frame::default() };
            match valid {
                Some(text) if end - start <= MAX_RECORD_BYTES => {
                    unwrapper.line(frame, &text[start..end], has_colours, &mut output);
                }
                _ => unwrapper.suspect_line(frame, &bytes[start..end], &mut output),
            }
            start = (end + 1).min(bytes.len());
        }
        if valid.is_some() && !self.frames.is_empty() {
            self.frames.input = block.bytes.clone();
        }
        self.end_own_run(block);
        bytes::Buf::advance(&mut block.bytes, start);
        (block.offset, block.lines_before) = (block.offset + start as u64, line);
        !block.bytes.is_empty()
    }

    fn end_own_run(&mut self, block: &Block) {
        let run = || Run { file: block.file.clone(), ..Run::default() };
        self.frames.end_run(|last| last.slot.is_none() && last.file == block.file, run);
        match self.streams.own.unwrapper.is_between_records() {
            true => self.unfinished.clear(),
            false => _ = self.unfinished.insert(None, run()),
        }
    }

    /// A file is one stream, so the names in an envelope select a sender within it.
    fn frame_exported(&mut self, entry: EntryRef<'_>, start: &Block, expected: Expected) {
        let (offset, line) =
            (start.offset + entry.offset as u64, start.lines_before + entry.lines_before + 1);
        let labels = self.frames.labels.of_pairs(entry.stored_labels());
        let frame =
            Frame { first_line_hash: start.first_line_hash, offset, line, labels, ..Frame::default() };
        let mut output = Output { input: "", frames: &mut self.frames, may_have_metadata: true };
        let unwrapper = &mut self.streams.own.unwrapper;
        match simdutf8::basic::from_utf8(entry.line) {
            Ok(text) if expected == Expected::Envelope && text.len() <= MAX_RECORD_BYTES => {
                let raw = String::from_utf8_lossy(entry.raw);
                unwrapper.entry(Line::new(frame, &raw, entry.envelope()), text, &mut output);
            }
            _ => any_line(unwrapper, frame, entry.line, &mut output),
        }
        self.end_own_run(start);
    }

    /// Whether every line so far has come out in a frame.
    pub fn is_between_records(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Ends the open records, at the end of the input or after a silence. Unless `all`, a line that
    /// a container runtime has cut goes on waiting for its last part.
    pub fn end_open_records(&mut self, all: bool) {
        let mut unfinished = Vec::from_iter(self.unfinished.drain());
        unfinished.sort_by_key(|(slot, _)| *slot);
        for (slot, run) in unfinished {
            let unwrapper = &mut self.streams.get(slot).unwrapper;
            unwrapper
                .flush(all, &mut Output { input: "", frames: &mut self.frames, may_have_metadata: true });
            self.frames.end_run(|_| false, || run.clone());
            if !unwrapper.is_between_records() {
                self.unfinished.insert(slot, run);
            }
        }
    }

    pub fn has_frames(&self) -> bool {
        !self.frames.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.frames.is_full()
    }

    pub fn take_frames(&mut self) -> Frames {
        self.frames.take()
    }

    /// Completes parsed records. Call it in the order in which [`Self::take_frames`] returned their frames.
    pub fn add_context(&mut self, Parsed { mut batch, infos, runs }: Parsed) -> Batch {
        let mut start = 0;
        for run in runs {
            let stream = self.streams.get(run.slot);
            for index in start..run.end {
                if infos[index].is_record {
                    self.relayed.add_context(&mut batch, index, run.metadata.as_deref());
                } else {
                    let sender = stream.unwrapper.sender(infos[index].sender);
                    let member =
                        stream.context.member(infos[index].sender, sender, &run.file, &stream.defaults);
                    stream.context.add_to(
                        &mut batch,
                        index,
                        member,
                        &infos[index..run.end],
                        &stream.defaults,
                    );
                }
            }
            start = run.end;
        }
        if infos.iter().any(|info| info.is_record) {
            batch.restore_sort_times();
        }
        if infos.iter().any(|info| info.labels != LabelSet::default()) {
            self.add_labels(&mut batch, infos.iter().map(|info| info.labels));
        }
        batch
    }

    /// The configured labels overrule an envelope's.
    fn add_labels(&self, batch: &mut Batch, sets: impl Iterator<Item = LabelSet>) {
        let mut origins = HashMap::default();
        for (index, set) in sets.enumerate() {
            let (record, Some(labels)) = (batch.record(index), self.frames.labels.get(set)) else { continue };
            let origin = origins.entry((record.origin_index(), set)).or_insert_with(|| {
                let labels = labels.clone().into_iter().chain(record.origin.labels.clone()).collect();
                std::sync::Arc::new(crate::record::Origin {
                    labels,
                    ..crate::record::Origin::clone(record.origin)
                })
            });
            batch.set_origin(index, origin);
        }
    }

    /// A `gap` record in the feed's own stream.
    pub fn gap(&self, loss: Loss) -> Batch {
        loss.into_batch(&self.streams.own.context.origin(&self.streams.own.defaults))
    }

    pub fn heartbeat(&self, now: Timestamp) -> Batch {
        self.streams.own.context.heartbeat(&self.streams.own.defaults, now)
    }

    /// The number of streams plus the number of senders in them.
    pub fn stream_count(&self) -> usize {
        self.streams.len() + self.relayed.len()
    }

    /// Whether it is time to [`Self::forget_idle`].
    pub fn is_crowded(&self) -> bool {
        self.streams.is_crowded() || self.relayed.is_crowded() || self.frames.labels.is_crowded()
    }

    /// Evicts idle streams. Call it only when no record is open and every frame has been through [`Self::add_context`].
    /// `seconds` count from any fixed moment.
    pub fn forget_idle(&mut self, seconds: u64) {
        self.streams.forget_idle(seconds);
        self.relayed.forget_idle(seconds);
        self.frames.labels.forget();
    }

    pub fn save(&self) -> SavedStreams {
        SavedStreams { lines: self.streams.save(), records: self.relayed.save() }
    }

    pub fn restore(&mut self, saved: SavedStreams) {
        self.streams.restore(saved.lines);
        self.relayed.restore(saved.records);
    }
}

#[inline]
fn any_line(unwrapper: &mut Unwrapper, frame: Frame, line: &[u8], output: &mut Output<'_>) {
    match simdutf8::basic::from_utf8(line) {
        Ok(text) if line.len() <= MAX_RECORD_BYTES => {
            unwrapper.line(frame, text, memchr::memchr(0x1b, line).is_some(), output);
        }
        _ => unwrapper.suspect_line(frame, line, output),
    }
}
