use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Fields, Level, Origin, Peer, Pool, Raw, Span, Tag, Tags, Timestamp, Value, text};

/// Records that travel together, in order.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    text: String,
    stored: Vec<Fields>,
    /// Indices into `stored`. Fields are large, so inserting and removing happen only here.
    order: Vec<u32>,
    origins: Vec<Arc<Origin>>,
}

static TEXTS: Pool<u8> = Pool::new();
static FIELDS: Pool<Fields> = Pool::new();

impl Drop for Batch {
    fn drop(&mut self) {
        TEXTS.give(std::mem::take(&mut self.text).into_bytes());
        FIELDS.give(std::mem::take(&mut self.stored));
    }
}

impl Batch {
    pub(crate) fn with_capacity(records: usize, text_bytes: usize) -> Self {
        let text = String::from_utf8(TEXTS.take(text_bytes)).expect("an empty buffer is text");
        Self { text, stored: FIELDS.take(records), order: Vec::with_capacity(records), origins: Vec::new() }
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// The records, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.record(index))
    }

    /// The record at `index`.
    ///
    /// # Panics
    /// If `index` is not below [`Self::len`].
    #[inline(always)]
    pub fn record(&self, index: usize) -> Record<'_> {
        view(&self.stored[self.order[index] as usize], &self.text, &self.origins)
    }

    /// Removes the records for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(Record<'_>) -> bool) {
        self.order.retain(|&at| keep(view(&self.stored[at as usize], &self.text, &self.origins)));
    }

    pub(crate) fn remove_first(&mut self, count: usize) {
        self.order.drain(..count);
    }

    /// A guide for sizing buffers: the text that the records were read from.
    pub(crate) fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.text.capacity() + self.stored.capacity() * size_of::<Fields>()
    }

    #[inline]
    pub(crate) fn fields_mut(&mut self, index: usize) -> &mut Fields {
        &mut self.stored[self.order[index] as usize]
    }

    /// The fields and the text of the record at `index`, which need not have an origin yet.
    #[inline]
    pub(crate) fn unplaced(&mut self, index: usize) -> (&mut Fields, &str) {
        let fields = &mut self.stored[self.order[index] as usize];
        let text = &self.text[fields.text.start as usize..fields.text.end as usize];
        (fields, text)
    }

    #[inline]
    pub(crate) fn set_origin(&mut self, index: usize, origin: &Arc<Origin>) {
        if self.origins.last().is_some_and(|last| Arc::ptr_eq(last, origin)) {
            self.fields_mut(index).origin = self.origins.len() as u32 - 1;
        } else {
            self.set_other_origin(index, origin);
        }
    }

    fn set_other_origin(&mut self, index: usize, origin: &Arc<Origin>) {
        // Only the latest few are searched: an origin that is listed twice is harmless.
        let known = self.origins.iter().rev().take(16).position(|known| Arc::ptr_eq(known, origin));
        if known.is_none() {
            self.origins.push(Arc::clone(origin));
        }
        self.fields_mut(index).origin = (self.origins.len() - 1 - known.unwrap_or(0)) as u32;
    }

    pub(crate) fn origins(&self) -> &[Arc<Origin>] {
        &self.origins
    }

    pub(crate) fn edit_origins(&mut self, mut edit: impl FnMut(&mut Origin)) {
        self.origins.iter_mut().for_each(|origin| edit(Arc::make_mut(origin)));
    }

    /// Appends a copy of some records of another batch.
    pub(crate) fn copy_from(&mut self, other: &Self, indices: Range<usize>) {
        for fields in other.order[indices].iter().map(|&at| &other.stored[at as usize]) {
            let start = self.text.len() as u32;
            self.text.push_str(&other.text[fields.text.start as usize..fields.text.end as usize]);
            self.order.push(self.stored.len() as u32);
            self.stored.push(Fields { text: start..self.text.len() as u32, ..fields.clone() });
            self.set_origin(self.len() - 1, &other.origins[fields.origin as usize]);
        }
    }

    /// Makes room for a derived record. A batch gets few of them, for which doubling its buffers would waste much.
    pub(crate) fn reserve_derived(&mut self, text_bytes: usize) {
        if self.text.capacity() - self.text.len() < text_bytes {
            self.text.reserve_exact(text_bytes + self.text.len() / 4);
        }
        if self.stored.len() == self.stored.capacity() {
            self.stored.reserve_exact(1 + self.stored.len() / 4);
        }
    }

    /// Starts a new last record, read from `raw`. It needs an origin before it is viewed.
    #[inline]
    pub(crate) fn draft<'a>(&'a mut self, raw: &'a str) -> Draft<'a> {
        let start = self.text.len() as u32;
        self.text.push_str(raw);
        let text = start..self.text.len() as u32;
        self.order.push(self.stored.len() as u32);
        // Unlike `push`, this builds the fields where they will stay.
        self.stored.extend(std::iter::once_with(Fields::default));
        let fields = self.stored.last_mut().expect("one has just been added");
        (fields.text, fields.raw) = (text, Raw::Read(Span::new(0, raw.len())));
        Draft { raw, text: &mut self.text, fields }
    }

    /// Reopens the record at `index`, so that text can be added to it.
    pub(crate) fn redraft(&mut self, index: usize) -> Draft<'_> {
        let fields = &mut self.stored[self.order[index] as usize];
        let end = self.text.len() as u32;
        if fields.text.end != end {
            self.text.extend_from_within(fields.text.start as usize..fields.text.end as usize);
            fields.text = end..self.text.len() as u32;
        }
        Draft { raw: "", text: &mut self.text, fields }
    }

    /// Takes back the record that was drafted last.
    pub(crate) fn discard_last(&mut self) {
        self.order.pop();
        if let Some(last) = self.stored.pop() {
            self.text.truncate(last.text.start as usize);
        }
    }

    /// Moves the last records forward: each to just before the record at its position.
    /// `positions` ascend, and count only the records that stay.
    pub(crate) fn place_last(&mut self, positions: &[usize]) {
        let mut unplaced = self.len() - positions.len();
        for (earlier, &position) in positions.iter().enumerate().rev() {
            // What is still to be placed moves as one block, so each record shifts once.
            self.order[position..=unplaced + earlier].rotate_right(earlier + 1);
            unplaced = position;
        }
    }
}

#[inline(always)]
fn view<'a>(fields: &'a Fields, text: &'a str, origins: &'a [Arc<Origin>]) -> Record<'a> {
    Record { fields, batch_text: text, origin: &origins[fields.origin as usize] }
}

/// A record being filled in.
pub struct Draft<'a> {
    raw: &'a str,
    text: &'a mut String,
    pub fields: &'a mut Fields,
}

impl Draft<'_> {
    /// A span for text that is already escaped. A slice of the raw line is not copied again.
    #[inline(always)]
    pub fn keep(&mut self, escaped: &str) -> Span {
        match text::offset_in(self.raw, escaped) {
            Some(offset) => Span::new(offset, escaped.len()),
            None => self.copy(escaped),
        }
    }

    #[inline(never)]
    fn copy(&mut self, escaped: &str) -> Span {
        self.append(|text| text.push_str(escaped))
    }

    /// A span for plain text.
    pub fn keep_plain(&mut self, plain: &str) -> Span {
        match text::find_special(plain.as_bytes(), 0) {
            None => self.keep(plain),
            Some(_) => self.append(|out| text::escape_into(plain, out)),
        }
    }

    /// A span for whatever `write` appends.
    pub fn append(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.text.len();
        write(self.text);
        self.fields.text.end = self.text.len() as u32;
        Span::new(start - self.fields.text.start as usize, self.text.len() - start)
    }
}

/// One record of a [`Batch`]. Any field can be read by name, with [`Record::get`].
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) fields: &'a Fields,
    pub(crate) origin: &'a Arc<Origin>,
    batch_text: &'a str,
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.all()).finish()
    }
}

impl<'a> Record<'a> {
    /// When it happened.
    pub fn timestamp(&self) -> Timestamp {
        self.fields.timestamp
    }

    /// How serious etcd thought it was.
    pub fn level(&self) -> Level {
        self.fields.level
    }

    /// etcd's message, without time, level or fields.
    pub fn message(&self) -> Cow<'a, str> {
        self.plain(self.fields.message)
    }

    /// What happened, such as `raft.stepped_down`.
    pub fn event_name(&self) -> &'a str {
        self.fields.event_name
    }

    /// What the line shows, such as `no_leader`, with any tags that a transform has given it.
    pub fn tags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let (own, given) = match self.fields.overlay.as_ref().and_then(|overlay| overlay.change("tags")) {
            None => (self.fields.tags, &[][..]),
            Some(Some(Value::List(tags))) => (Tags::default(), &tags[..]),
            Some(_) => (Tags::default(), &[][..]),
        };
        own.iter().map(|tag| -> &'a str { Tag::name(tag) }).chain(given.iter().map(|tag| &**tag))
    }

    #[inline]
    pub(crate) fn escaped(&self, span: Span) -> &'a str {
        &self.batch_text[self.in_batch(span)]
    }

    #[inline]
    pub(crate) fn escaped_bytes(&self, span: Span) -> &'a [u8] {
        &self.batch_text.as_bytes()[self.in_batch(span)]
    }

    #[inline]
    fn in_batch(&self, span: Span) -> Range<usize> {
        let start = self.fields.text.start as usize + span.range().start;
        start..start + span.length()
    }

    /// All of its own text: the line as it was read, and the fields that were taken from it.
    #[inline]
    pub(crate) fn text(&self) -> &'a str {
        &self.batch_text[self.fields.text.start as usize..self.fields.text.end as usize]
    }

    /// The text that the spans index, and whatever follows it in the batch.
    #[inline]
    pub(crate) fn text_onwards(&self) -> &'a [u8] {
        &self.batch_text.as_bytes()[self.fields.text.start as usize..]
    }

    pub(crate) fn plain(&self, span: Span) -> Cow<'a, str> {
        text::unescape(self.escaped(span))
    }

    /// The position of this record's origin in [`Batch::origins`].
    pub(crate) fn origin_index(&self) -> usize {
        self.fields.origin as usize
    }

    /// What the stream has stated about this record's peer.
    pub(crate) fn peer(&self) -> Option<&'a Peer> {
        self.origin.peer(self.fields.peer_id?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_records_are_placed_after_their_causes() {
        let (mut batch, origin) = (Batch::default(), Arc::default());
        for (index, raw) in ["a", "b", "c", "d", "1", "2", "3", "4"].into_iter().enumerate() {
            batch.draft(raw);
            batch.set_origin(index, &origin);
        }
        batch.place_last(&[0, 1, 1, 4]);
        assert_eq!(batch.iter().map(|record| record.raw()).collect::<String>(), "1a23bcd4");
    }
}
