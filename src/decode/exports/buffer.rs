//! Collects a file that turns out to be an export, as that can only be read whole.

use super::order::Order;
use super::split::{Cut, Splitter, value_length};
use super::{Layout, is_envelope, without_bom};
use crate::decode::Input;
use crate::decode::envelope::Expected;
use crate::etcd::time::Calendar;
use crate::record::{Block, MAX_RECORD_BYTES};

/// Limit: Bytes in an export from a log store, which takes up to six times its size in memory. It is read in pieces,
/// which may be cut or out of order, and the exit status is 1.
pub const MAX_EXPORT_BYTES: usize = 256 << 20;

/// Limit: Bytes merged by time in one input that names several members, such as `kubectl logs --prefix`. The rest is
/// read in the order in which it comes. From a pipe that stays open only the first burst is merged, and with `-f`
/// nothing is.
const MAX_MERGED_BYTES: usize = 64 << 20;

/// Stands between a file's blocks and its decoder. Those of an ordinary log pass straight through.
pub struct ExportBuffer {
    calendar: Calendar,
    kept_labels: Vec<String>,
    /// Whether its source waits for more, so that the first line must not wait for the second.
    is_live: bool,
    /// The file that is being passed through, by the hash of its first line.
    log: Option<u64>,
    held: Option<Held>,
}

struct Held {
    /// Where the text starts.
    start: Block,
    text: Vec<u8>,
    kind: FileKind,
}

/// What a file is, by its first lines.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileKind {
    Log,
    /// A log whose lines say whose they are, as those of `kubectl logs --prefix` do.
    Members,
    Export(Layout),
    TooEarly,
}

impl ExportBuffer {
    pub fn new(calendar: Calendar, kept_labels: Vec<String>, is_live: bool) -> Self {
        Self { calendar, kept_labels, is_live, log: None, held: None }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_none()
    }

    /// Whether `block` is of another file, so that the buffer must be taken before it is pushed.
    pub fn ends_before(&self, block: &Block) -> bool {
        self.held.as_ref().is_some_and(|held| block.offset == 0 || held.start.file != block.file)
    }

    /// The file's name, if the buffer is full.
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
        self.log = None;
        let mut held = match self.held.take() {
            Some(held) => held,
            None if self.classify(&block.bytes, !self.is_live) == FileKind::Log => {
                self.log = Some(block.first_line_hash);
                return Some(Input::of_block(block));
            }
            None => {
                let start = Block { bytes: bytes::Bytes::new(), ..block.clone() };
                Held { start, text: Vec::new(), kind: FileKind::TooEarly }
            }
        };
        held.text.extend_from_slice(&block.bytes);
        // The rest of a line that was too long has been skipped, or the file has ended.
        let is_cut = !held.text.ends_with(b"\n");
        if held.kind == FileKind::TooEarly {
            held.kind = self.classify(&held.text, !self.is_live);
        }
        let is_ready = match held.kind {
            FileKind::Log => true,
            FileKind::Members => is_cut || held.text.len() >= MAX_MERGED_BYTES,
            FileKind::Export(_) | FileKind::TooEarly => false,
        };
        held.text.extend(is_cut.then_some(b'\n'));
        self.held = Some(held);
        if is_ready { self.take(|_| {}) } else { None }
    }

    fn classify(&self, head: &[u8], may_wait: bool) -> FileKind {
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
            return FileKind::Export(layout);
        }
        let order = Order::of(entries, &self.calendar);
        // A first line of one bracket says nothing yet.
        if may_wait && (order.is_open() || matches!(head.trim_ascii(), b"{" | b"[")) {
            return FileKind::TooEarly;
        }
        match (order.is_newest_first(), layout) {
            (true, _) => FileKind::Export(layout),
            (false, Layout::Lines)
                if order.names_members
                    && !self.is_live
                    && !Splitter::of_whole_values(head).is_in_objects() =>
            {
                FileKind::Members
            }
            (false, _) => FileKind::Log,
        }
    }

    /// Whether a short silence ends what it holds. A store may pause between the pages of its answer.
    pub fn ends_at_silence(&self) -> bool {
        self.held.as_ref().is_some_and(|held| match held.kind {
            FileKind::Export(Layout::Documents | Layout::List) => Cut::of(&held.text).is_none(),
            FileKind::Export(_) => self.is_live,
            FileKind::Log | FileKind::Members | FileKind::TooEarly => true,
        })
    }

    /// Whether the buffer holds whole entries of an input that may grow for ever, as a Collector's file does.
    /// `has_run_dry` is true if the source has been idle, which never happens with a finished file.
    pub fn may_pass_on(&self, has_run_dry: bool) -> bool {
        let is_members = self.held.as_ref().is_some_and(|held| held.kind == FileKind::Members);
        (self.is_live || is_members && has_run_dry) && self.ends_at_silence()
    }

    /// Empties the buffer. Calls `cut_short` with the file's name if its JSON is truncated.
    pub fn take(&mut self, cut_short: impl FnOnce(&str)) -> Option<Input> {
        let Held { start, mut text, kind } = self.held.take()?;
        let kind = if kind == FileKind::TooEarly { self.classify(&text, false) } else { kind };
        if matches!(kind, FileKind::Export(Layout::Documents | Layout::List))
            && let Some(cut) = Cut::of(&text)
        {
            cut_short(start.file.as_deref().unwrap_or("stdin"));
            text = cut.repair(&text);
        }
        let block = Block { bytes: text.into(), ..start };
        if matches!(kind, FileKind::Log | FileKind::Members) {
            self.log = Some(block.first_line_hash);
        }
        Some(if kind == FileKind::Log {
            Input::of_block(block)
        } else {
            Input::of_export(block, &self.calendar, &self.kept_labels)
        })
    }
}
