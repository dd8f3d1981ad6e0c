//! Frames of many streams, gathered line by line.

use super::frames::Output;
use super::prefixes::Part;
use super::{Frame, Framer, Frames, MAX_LINES_AT_ONCE, Sender};
use crate::record::{Clock, MAX_RECORD_BYTES, Timestamp};

const FULL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Mixed {
    written: String,
    frames: Vec<Frame>,
}

impl Mixed {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_LINES_AT_ONCE || self.written.len() >= FULL_BYTES
    }

    /// In the frames, each `sender` becomes the frame's own index. The senders that they had come beside them.
    pub fn take(&mut self) -> (Frames, Vec<u16>) {
        let room = Self {
            written: String::with_capacity(self.written.len()),
            frames: Vec::with_capacity(self.len()),
        };
        let Self { written, mut frames } = std::mem::replace(self, room);
        let senders =
            (0..).zip(&mut frames).map(|(index, frame)| std::mem::replace(&mut frame.sender, index));
        let senders = senders.collect();
        (Frames { written, frames, ..Frames::default() }, senders)
    }

    #[inline]
    fn write(&mut self, write: impl FnOnce(&mut Output<'_>)) {
        let Self { written, frames } = std::mem::take(self);
        let mut output = Output { input: "", written, frames };
        write(&mut output);
        *self = Self { written: output.written, frames: output.frames };
    }
}

impl Framer {
    /// Frames a line that an agent has read. `id` is what its id has in place of a first line and an offset.
    #[inline]
    pub fn mix(
        &mut self,
        line: &[u8],
        id: (u64, u64),
        time: Option<Timestamp>,
        is_partial: bool,
        mixed: &mut Mixed,
    ) {
        let time = time.map(|time| (time, Clock::Wrapper));
        let frame = Frame { first_line_hash: id.0, offset: id.1, time, ..Frame::default() };
        mixed.write(|output| match simdutf8::basic::from_utf8(line) {
            Ok(text) if line.len() <= MAX_RECORD_BYTES => {
                let has_colours = memchr::memchr(0x1b, line).is_some();
                let part = Part { is_stderr: true, is_last: !is_partial };
                match time.is_some() || is_partial {
                    true => self.unwrapper.enveloped_line(frame, text, part, has_colours, output),
                    false => self.unwrapper.line(frame, text, has_colours, output),
                }
            }
            _ => self.suspect_line(frame, line, output),
        });
    }

    pub fn flush_into(&mut self, mixed: &mut Mixed) {
        mixed.write(|output| self.unwrapper.flush(true, output));
    }

    pub fn sender(&self, index: u16) -> &Sender {
        self.unwrapper.sender(index)
    }
}
