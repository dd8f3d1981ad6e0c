//! Frames the entries of a message, each in the stream that it names.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{StreamDecoder, any_line};
use crate::decode::envelope::{Content, Envelope, Expected, Opener};
use crate::decode::exports::EntryRef;
use crate::decode::frames::{Frame, Output, Run};
use crate::decode::own_record;
use crate::decode::wrappers::{Line, MAX_JOINED_LINES, Part, Unwrapper, has_metadata, is_bare};
use crate::record::{Body, MAX_RECORD_BYTES, Message, MessageMetadata};

/// How many distinct lines of one message are counted, so that identical lines get different ids.
const MAX_COUNTED: usize = 100_000;
const USUAL_LINE_BYTES: usize = 256;

/// The state of framing one message. It has no file offset, so a line's id comes from its stream, its bytes, and the
/// number of identical lines before it.
pub struct Pushed {
    metadata: Arc<MessageMetadata>,
    position: u64,
    /// Distinguishes this message from others: its position, or else a hash of its body.
    salt: u64,
    /// How often each line has occurred. Counts are per message, so a message that is sent again gives the same ids.
    line_counts: HashMap<u64, u64>,
    may_have_metadata: bool,
    /// Whether it is a page of a store's answer. Ids then include the store's time, which separates identical lines on
    /// different pages and does not depend on where a page starts.
    is_page: bool,
}

impl Pushed {
    pub fn new(Message { body, metadata, position }: &Message) -> Self {
        Self {
            metadata: Arc::clone(metadata),
            position: *position,
            salt: if *position == 0 { hash_of(body) } else { *position },
            line_counts: HashMap::with_capacity((body.bytes() / USUAL_LINE_BYTES).min(MAX_COUNTED)),
            is_page: *position != 0 && matches!(body, Body::Entries(_)),
            may_have_metadata: !matches!(body, Body::Text(text) if !has_metadata(text)),
        }
    }
}

fn hash_of(body: &Body) -> u64 {
    match body {
        Body::Text(text) => xxh3_64(text),
        Body::Entries(entries) => {
            let mut hasher = Xxh3::new();
            entries.iter().for_each(|entry| hasher.update(&entry.line));
            hasher.digest()
        }
    }
}

impl StreamDecoder {
    /// A message has any number of streams, so the outermost envelope names the stream.
    #[inline]
    pub(super) fn frame_pushed(&mut self, entry: EntryRef<'_>, message: &mut Pushed) {
        let outer =
            Envelope { kept_labels: self.frames.labels.of_pairs(entry.stored_labels()), ..entry.envelope() };
        let text = match simdutf8::basic::from_utf8(entry.line) {
            Ok(text) => text.into(),
            // An envelope still names its stream. A bare line is left to the unwrapper, which marks it.
            Err(_)
                if matches!(entry.line, [b'{' | b'"', ..]) && !entry.line.starts_with(b"{\"level\":\"") =>
            {
                String::from_utf8_lossy(entry.line)
            }
            Err(_) => return self.frame_pushed_line(entry.line, &outer, None, message),
        };
        if own_record::is_record(&text) {
            return self.frame_pushed_content(&Content::Record(text.trim_ascii_end()), &outer, message);
        }
        let (calendar, mut rest) = (self.calendar.clone(), &*text);
        let opener = Opener { calendar: &calendar, expected: Expected::Envelope };
        while !is_bare(rest, message.may_have_metadata)
            && let Some(length) = opener.open(rest, &outer, &mut |envelope, content, length| {
                let kept_labels = self.frames.labels.of_object(&rest[..length], envelope.kept_labels);
                self.frame_pushed_content(&content, &Envelope { kept_labels, ..*envelope }, message)
            })
        {
            rest = rest[length..].trim_ascii_start();
        }
        if !rest.is_empty() || text.is_empty() {
            let string = rest.starts_with('"').then(|| serde_json::from_str::<String>(rest).ok()).flatten();
            self.frame_pushed_lines(string.as_deref().unwrap_or(rest), &outer, None, message);
        }
    }

    fn frame_pushed_content(&mut self, content: &Content<'_>, envelope: &Envelope<'_>, message: &mut Pushed) {
        match content {
            Content::Lines(lines, part) => self.frame_pushed_lines(lines, envelope, Some(*part), message),
            Content::Record(json) => {
                self.in_stream(&Envelope::default(), message, |unwrapper, seed, _, output| {
                    let frame =
                        Frame { first_line_hash: seed, labels: envelope.kept_labels, ..Frame::default() };
                    unwrapper.content_of_envelope(
                        Line::new(frame, json, Envelope::default()),
                        content,
                        output,
                    );
                })
            }
        }
    }

    #[inline]
    fn frame_pushed_lines(
        &mut self,
        lines: &str,
        envelope: &Envelope<'_>,
        part: Option<Part>,
        message: &mut Pushed,
    ) {
        let (lines, mut start) = (lines.strip_suffix('\n').unwrap_or(lines).as_bytes(), 0);
        for end in memchr::memchr_iter(b'\n', lines).take(MAX_JOINED_LINES - 1).chain([lines.len()]) {
            // A blank line matters only inside a record.
            if start < end || !self.unfinished.is_empty() {
                self.frame_pushed_line(&lines[start..end], envelope, part, message);
            }
            start = end + 1;
        }
    }

    #[inline]
    fn frame_pushed_line(
        &mut self,
        line: &[u8],
        envelope: &Envelope<'_>,
        part: Option<Part>,
        message: &mut Pushed,
    ) {
        let stored_at = envelope.time.filter(|_| message.is_page).map_or(0, |(time, _)| time.micros() as u64);
        self.in_stream(envelope, message, |unwrapper, seed, line_counts, output| {
            let seed = seed ^ stored_at;
            if line_counts.len() == MAX_COUNTED {
                line_counts.clear();
            }
            let count = line_counts.entry(xxh3_64(line) ^ seed).or_default();
            // A line can hold several records, whose offsets count on from this.
            let offset = std::mem::replace(count, *count + 1) << 32;
            let frame = Frame {
                first_line_hash: seed,
                offset,
                time: envelope.time,
                labels: envelope.kept_labels,
                ..Frame::default()
            };
            let Envelope { time, level, author, label, .. } = *envelope;
            match simdutf8::basic::from_utf8(line) {
                Ok(text)
                    if line.len() <= MAX_RECORD_BYTES
                        && (part.is_some() || time.is_some() || !label.is_empty()) =>
                {
                    let inner = Envelope { time, level, author, label, ..Envelope::default() };
                    let raw = text.strip_suffix('\r').unwrap_or(text);
                    unwrapper.unwrapped(Line::new(frame, raw, inner), raw, part, output);
                }
                _ => any_line(unwrapper, frame, line, output),
            }
        });
    }

    /// Calls `frame` with the unwrapper and the id seed of the stream that the message and the envelope name.
    #[inline]
    fn in_stream(
        &mut self,
        envelope: &Envelope<'_>,
        message: &mut Pushed,
        frame: impl FnOnce(&mut Unwrapper, u64, &mut HashMap<u64, u64>, &mut Output<'_>),
    ) {
        let (slot, file) = self.streams.find_or_add(&message.metadata, envelope).clone();
        let (slot, may_have_metadata) = (Some(slot), message.may_have_metadata);
        let stream = self.streams.get(slot);
        let senders = stream.unwrapper.sender_count();
        let mut output = Output { input: "", frames: &mut self.frames, may_have_metadata };
        frame(&mut stream.unwrapper, stream.seed, &mut message.line_counts, &mut output);
        let (is_open, senders_now) =
            (!stream.unwrapper.is_between_records(), stream.unwrapper.sender_count());
        self.streams.sender_count = (self.streams.sender_count + senders_now).saturating_sub(senders);
        let salt = envelope.time.map_or(message.salt, |(time, _)| time.micros() as u64 ^ message.position);
        let run =
            || Run { end: 0, slot, file: file.clone(), metadata: Some(Arc::clone(&message.metadata)), salt };
        let is_same = |last: &Run| {
            (last.slot, last.salt, &last.file) == (slot, salt, &file)
                && last.metadata.as_ref().is_some_and(|it| Arc::ptr_eq(it, &message.metadata))
        };
        self.frames.end_run(is_same, run);
        if is_open {
            self.unfinished.insert(slot, Run { salt: 0, ..run() });
        } else if !self.unfinished.is_empty() {
            self.unfinished.remove(&slot);
        }
    }
}
