//! The record that every component shares, and the batches that carry it. This module knows no component.
//!
//! A [`Batch`] owns one text buffer. Each record in it is a set of typed `Fields`, whose strings are spans of that
//! buffer, already escaped for JSON (`text`), so that writing JSON is mostly copying. What is constant for a run of
//! records, such as the member and the file, is in a shared `Origin`. A [`Record`] is a borrowed view of all three.
//!
//! | Files | Job |
//! |---|---|
//! | `block`, `naming`, `watermark` | From sources: unparsed input, what a path implies, and how far they have read |
//! | `batch`, `fields`, `origin`, `raw`, `pool` | Storage |
//! | `table` | The one list of fields, from which `by_name`, `schema` and the JSON codec are generated |
//! | `overlay`, `rewrite`, `cut` | Edits. What the typed fields cannot hold goes in the record's overlay |
//! | `gap`, `heartbeat`, `sample` | Records that are not log lines |
//! | `dating`, `sort_time` | Times to order by, for lines whose own time is wrong or coarse |
//!
//! A span is valid only with the text of its own record, and a record needs an origin before it is viewed.

mod batch;
mod block;
mod by_name;
mod cut;
mod dating;
pub(crate) mod digits;
mod fields;
mod gap;
mod heartbeat;
mod ids;
pub(crate) mod naming;
mod origin;
mod overlay;
mod pool;
mod raw;
mod rewrite;
mod sample;
mod schema;
mod sort_time;
pub(crate) mod table;
mod tags;
pub(crate) mod text;
mod time;
mod value;
mod watermark;

pub(crate) use batch::Draft;
pub use batch::{Batch, Record};
pub(crate) use block::{
    Block, Body, Entry, Labels, MAX_NAME_BYTES, MAX_RECORD_BYTES, Message, MessageMetadata,
};
pub(crate) use by_name::{Field, FieldType};
pub(crate) use dating::{Dating, MAX_LIVE_AGE, MAX_ZONE_ERROR};
pub use fields::Level;
pub(crate) use fields::{
    Clock, Condensed, Fields, IncidentStamp, ParseProblem, RecordType, Request, RequestLine, Span, Step,
};
pub(crate) use gap::Loss;
pub(crate) use ids::{MemberId, RecordId};
pub(crate) use origin::{Origin, Peer, Place, Route};
pub(crate) use pool::Pool;
pub(crate) use raw::Raw;
pub(crate) use sample::{Health, Metrics, PeerMetrics, Pressure, Sample, ScrapeFailure};
pub(crate) use schema::schema;
pub(crate) use tags::{Tag, Tags};
pub(crate) use time::LastDate;
pub use time::Timestamp;
pub use value::Value;
pub(crate) use watermark::{Reached, Watermark};
