//! The fast path: one pass over a record whose members are in the table's order, and spelt as the encoder does.
//! It allocates only for a new origin, and for the fields that a transform has added.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::{Cursor, put};
use super::origins::{self, Origins};
use super::{MAX_FIELDS, RecordContext, by_name};
use crate::etcd::json;
use crate::record::table::{at, field_table};
use crate::record::{Batch, Field, Fields, Origin, text};

/// `None`, with the batch as it was, for any other text.
#[inline]
pub fn read(
    json: &str,
    unwritten: &RecordContext<'_>,
    origins: &mut Origins,
    batch: &mut Batch,
) -> Option<usize> {
    let mut draft = batch.draft("");
    let Some(Read { origin, added, length }) = read_into(json, unwritten, origins, draft.fields) else {
        batch.discard_last();
        return None;
    };
    draft.append(|text| text.push_str(&json[..length]));
    unwritten.add_to(&mut draft);
    let index = batch.len() - 1;
    batch.set_origin(index, origin);
    if let Some(start) = added {
        json::scan_members(json, start, |member| {
            batch.overlay(index, &text::unescape(member.name), Some(by_name::value_as_given(member.value)));
        });
    }
    Some(length)
}

struct Read<'a> {
    origin: &'a Arc<Origin>,
    /// Where the added members start.
    added: Option<usize>,
    length: usize,
}

#[inline]
fn read_into<'a>(
    json: &str,
    unwritten: &RecordContext<'a>,
    origins: &'a mut Origins,
    fields: &mut Fields,
) -> Option<Read<'a>> {
    let mut cursor = Cursor::new(json, 0);
    let origin_members = read_fields(&mut cursor, fields)?;
    let added = cursor.skip(",").then(|| cursor.position());
    let end = added.map_or(Some(cursor.position()), |start| past_added(json, start))?;
    let peer_name = cursor.peer_name.map(text::unescape);
    if !cursor.is_exact
        || json.as_bytes().get(end) != Some(&b'}')
        || peer_name.is_some() && fields.peer_id.is_none()
    {
        return None;
    }
    let known = origins.find(&json[origin_members]);
    let told = known.exact()?;
    let origin = match unwritten.origin {
        None => known.with(fields.peer_id, peer_name.as_deref(), unwritten),
        Some(given) => {
            let peer = fields.peer_id.and_then(|id| given.peer(id));
            let agrees = origins::have_same_fields(given, told)
                && peer.and_then(|peer| peer.name.as_deref()) == peer_name.as_deref()
                && (fields.peer_address.is_some() || peer.is_none_or(|peer| peer.address.is_none()));
            agrees.then_some(given)?
        }
    };
    Some(Read { origin, added, length: end + 1 })
}

/// Where some members end, if none of them is etcdship's own.
#[cold]
fn past_added(json: &str, start: usize) -> Option<usize> {
    let (mut count, mut has_own) = (Field::ALL.len(), false);
    let end = json::scan_members(json, start, |member| {
        count += 1;
        has_own |= Field::named(member.name).is_some();
    })?;
    (!has_own && count <= MAX_FIELDS).then_some(end)
}

#[rustfmt::skip]
macro_rules! key {
    (timestamp) => { "{\"timestamp\":" };
    ($name:ident) => { concat!(",\"", stringify!($name), "\":") };
}

/// Reads one member if it comes next. `$grouped` counts those that are in a group.
macro_rules! member {
    ($cursor:ident $fields:ident $grouped:ident { $name:ident $kind:ident $place:tt [$($required:ident)?] $meaning:tt }) => {
        if $cursor.skip(key!($name)) {
            put!($fields, $place, $cursor.$kind()?);
            $grouped += usize::from(is_written_with_group!($fields { $name $kind $place }));
        } else if !stringify!($($required)?).is_empty() {
            return None;
        }
    };
}

macro_rules! is_written_with_group {
    ($fields:ident { $name:ident $kind:ident ($group:ident ? . $member:ident) $($rest:tt)* }) => {
        is_present(Cursor::$kind, at!($fields, ($group?.$member)))
    };
    ($fields:ident $row:tt) => {
        false
    };
}

/// The kind's reader only tells the compiler what type the place holds.
#[inline(always)]
fn is_present<'a, T>(_reader: fn(&mut Cursor<'a>) -> Option<T>, held: Option<T>) -> bool {
    held.is_some()
}

macro_rules! decoder {
    ([$($first:tt)+] [$({ $origin_name:ident $($_rest:tt)+ })+] [$($last:tt)+]) => {
        /// Reads etcdship's own members, but for those of the origin, whose range it returns.
        #[inline(always)]
        fn read_fields(cursor: &mut Cursor<'_>, fields: &mut Fields) -> Option<Range<usize>> {
            let mut grouped = 0;
            $(member!(cursor fields grouped $first);)+
            let start = cursor.position();
            $(if cursor.skip(key!($origin_name)) {
                cursor.skip_value()?;
            })+
            let origin_members = start..cursor.position();
            $(member!(cursor fields grouped $last);)+
            // Of a group that was given in part, the encoder would write more.
            let written = $(usize::from(is_written_with_group!(fields $first)) +)+
                $(usize::from(is_written_with_group!(fields $last)) +)+ 0;
            cursor.is_exact &= grouped == written;
            Some(origin_members)
        }
    };
}

field_table!(decoder);
