//! The schemas of the values that are read from text, or written as text, by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{ByteSize, Moment, Period, Secret, Zone};
use crate::record::{MemberId, RecordId, Timestamp};

/// For `#[schemars(with)]` on options that may hold credentials, so that messages do not quote them whole.
pub enum Address {}
pub enum WebhookBody {}

macro_rules! schemas {
    ($($type:ident $schema:tt)+) => {
        $(impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        })+
    };
}

schemas! {
    Period { "type": "string", "description": "A duration with its unit, like `500ms` or `1h30m`." }
    ByteSize { "type": ["integer", "string"], "description": "A size, like `65536`, `512KiB` or `1MB`." }
    Moment { "type": "string", "description": "A time, or a span back from the start of the run." }
    Zone { "type": "string", "description": "A time zone, like `Europe/Berlin`, `+05:30` or `local`." }
    MemberId { "type": "string", "description": "An id in etcd's hex." }
    RecordId { "type": "string", "description": "A record's id: 32 hex digits." }
    Timestamp { "type": "string", "format": "date-time", "description": "RFC 3339, in UTC." }
    Address { "type": "string" }
    WebhookBody {}
    Secret { "type": ["string", "object"], "description": "The secret itself, or `{ file: PATH }`." }
}
