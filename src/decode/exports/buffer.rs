//! Collects a file that turns out to be an export, as that can only be read whole.

use super::order::Order;
use super::split::{Cut, Splitter, value_length};
use super::{Layout, is_envelope, without_bom};
use crate::decode::Input;
use crate::decode::envelope::Expected;
use crate::etcd::time::Calendar;
use crate::record::{Block, MAX_RECORD_BYTES};

/// An export is held in memory, with up to five times as much for its entries.
pub const MAX_EXPORT_BYTES: usize = 256 << 20;

/// Stands between a file's blocks and its decoder. Those of an ordinary log pass straight through.
pub struct ExportBuffer {
    calendar: Calendar,
    /// Whether its source waits for more, so that the first line must not wait for the second.
    is_live: bool,
    /// The file whose lines pass, by the hash of its first.
    log: Option<u64>,
    held: Option<Held>,
}

struct Held {
    /// Where the text starts.
    start: Block,
    text: Vec<u8>,
    /// Absent while its first lines leave open whether it is in order.
    layout: Option<Layout>,
}

/// What a file is, by its first lines.
#[derive(PartialEq, Eq)]
enum Verdict {
    Log,
    Export(Layout),
    TooEarly,
}

impl ExportBuffer {
    pub fn new(calendar: Calendar, is_live: bool) -> Self {
        Self { calendar, is_live, log: None, held: None }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_none()
    }

    /// Whether what it holds must be taken before `block` is pushed, as that is of another file.
    pub fn ends_before(&self, block: &Block) -> bool {
        self.held.as_ref().is_some_and(|held| block.offset == 0 || held.start.file != block.file)
    }

    /// The file's name, if it holds all that it can.
    pub fn overflowing(&self) -> Option<&str> {
        let held = self.held.as_ref().filter(|held| held.text.len() >= MAX_EXPORT_BYTES)?;
        Some(held.start.file.as_deref().unwrap_or("stdin"))
    }

    /// Returns what can be decoded now.
    #[inline]
    pub fn push(&mut self, block: Block) -> Option<Input> {
        if self.log == Some(block.first_line_hash) && block.offset > 0 {
            return Some(Input::of_block(block));
        }
        if self.held.is_none() && self.judge(&block.bytes, !self.is_live) == Verdict::Log {
            self.log = Some(block.first_line_hash);
            return Some(Input::of_block(block));
        }
        self.log = None;
        let start = || Block { bytes: bytes::Bytes::new(), ..block.clone() };
        let held = self.held.get_or_insert_with(|| Held { start: start(), text: Vec::new(), layout: None });
        // The rest of a line that was too long has been skipped.
        if !held.text.is_empty() && !held.text.ends_with(b"\n") {
            held.text.push(b'\n');
        }
        held.text.extend_from_slice(&block.bytes);
        let held = self.held.as_ref().filter(|held| held.layout.is_none())?;
        match self.judge(&held.text, !self.is_live) {
            Verdict::Log => return self.take(|_| {}),
            Verdict::Export(layout) => self.held.as_mut()?.layout = Some(layout),
            Verdict::TooEarly => {}
        }
        None
    }

    fn judge(&self, head: &[u8], may_wait: bool) -> Verdict {
        let head = without_bom(head);
        let mut entries = Splitter::of_whole_values(head).entries(head).map(|entry| &head[entry]).peekable();
        let layout = Layout::of(head);
        // A list of etcd's own lines is read as it comes, unless it is on one line that is too long for that.
        let is_logs = |first: &&[u8]| {
            value_length(first).is_some()
                && !is_envelope(first, Expected::Anything, &self.calendar)
                && !super::documents::starts(first)
                && memchr::memchr(b'\n', head).unwrap_or(head.len()) <= MAX_RECORD_BYTES
        };
        if layout != Layout::Lines && !(layout == Layout::List && entries.peek().is_some_and(is_logs)) {
            return Verdict::Export(layout);
        }
        let order = Order::of(entries, &self.calendar);
        // A first line of one bracket says nothing yet.
        if may_wait && (order.is_open() || matches!(head.trim_ascii(), b"{" | b"[")) {
            return Verdict::TooEarly;
        }
        if order.is_newest_first() { Verdict::Export(layout) } else { Verdict::Log }
    }

    /// Whether a short silence ends what it holds. A store may pause between the pages of its answer.
    pub fn ends_at_silence(&self) -> bool {
        self.held.as_ref().is_some_and(|held| match held.layout {
            None => true,
            Some(Layout::Documents | Layout::List) => Cut::of(&held.text).is_none(),
            Some(_) => self.is_live,
        })
    }

    /// Whether it holds whole entries of a file that may grow for ever, as a Collector's does.
    pub fn has_whole_entries(&self) -> bool {
        self.is_live && self.ends_at_silence()
    }

    /// Gives `cut_short` the file's name if its JSON has no end.
    pub fn take(&mut self, cut_short: impl FnOnce(&str)) -> Option<Input> {
        let Held { start, mut text, layout } = self.held.take()?;
        if matches!(layout, Some(Layout::Documents | Layout::List))
            && let Some(cut) = Cut::of(&text)
        {
            cut_short(start.file.as_deref().unwrap_or("stdin"));
            text = cut.repair(&text);
        }
        let block = Block { bytes: text.into(), ..start };
        if layout.is_some() || self.judge(&block.bytes, false) != Verdict::Log {
            return Some(Input::of_export(block, &self.calendar));
        }
        self.log = Some(block.first_line_hash);
        Some(Input::of_block(block))
    }
}
