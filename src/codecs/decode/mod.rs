//! Records as etcdship wrote them in JSON, back into a batch that sinks treat like the original.
//!
//! A record that the typed fields would write again as it is takes one pass, in `in_order`. Any other, such as
//! one that a transform edited, a newer version made or a store reordered, goes through `by_name`, which keeps
//! the difference beside the typed fields.

mod by_name;
mod cursor;
mod in_order;
mod origins;
#[cfg(test)]
mod tests;
mod words;

use std::sync::Arc;

use crate::record::{Batch, Draft, Origin, Raw, RequestLine, Route};
use origins::Origins;

/// Limit: Fields in one of etcdship's own records that is read back. It is not accepted as a record; as input, it is
/// read as an ordinary line.
///
/// Added fields are searched one by one.
const MAX_FIELDS: usize = 1024;

/// What sinks use of a record, but its JSON does not hold.
#[derive(Default)]
pub struct RecordContext<'a> {
    /// Without it, the origin is put together from the record's fields.
    pub origin: Option<&'a Arc<Origin>>,
    /// Without it or an origin: the pod or node, else the stream's name.
    pub instance: Option<&'a str>,
    pub route: Option<&'a Route>,
    pub raw: &'a str,
    pub request_line: Option<RequestLine>,
}

impl RecordContext<'_> {
    #[inline]
    fn add_to(&self, draft: &mut Draft<'_>) {
        draft.fields.raw = Raw::Read(draft.append(|text| text.push_str(self.raw)));
        draft.fields.request.line = self.request_line;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record is not a JSON object")]
    NotAnObject,
    #[error("the record lacks a valid `timestamp` or `record_id`")]
    Unidentified,
    #[error("the record has more than {MAX_FIELDS} fields")]
    TooManyFields,
}

/// Remembers recent origins, so that records share them. A new one costs nothing.
#[derive(Default)]
pub struct RecordDecoder {
    origins: Origins,
}

impl RecordDecoder {
    /// Appends the record whose object starts `json`, and returns the object's length. After an error the batch
    /// is as it was. The batch keeps the whole object, so its `text_bytes` also bound its origins and added fields.
    #[inline]
    pub fn read(
        &mut self,
        json: &str,
        unwritten: &RecordContext<'_>,
        batch: &mut Batch,
    ) -> Result<usize, DecodeError> {
        if let Some(length) = in_order::read(json, unwritten, &mut self.origins, batch) {
            return Ok(length);
        }
        by_name::read(json, unwritten, &mut self.origins, batch)
    }
}
