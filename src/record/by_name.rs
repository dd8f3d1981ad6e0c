//! Fields by name, from the table.

use super::table::{at, field_table};
use super::{Fields, Level, Record, RecordType, Span, Value};

/// What a field's values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    Text,
    /// Text in RFC 3339, which sorts as the times do.
    Time,
    Integer,
    Number,
    Bool,
    List,
    Object,
}

/// What the schema can say of a field beyond its type.
#[derive(Clone, Copy, Debug)]
pub(super) enum Constraint {
    OneOf(&'static [&'static str]),
    Pattern(&'static str),
    StringMembers,
}

/// The place of a field that is a span of its record's text.
#[derive(Clone, Copy, Debug)]
pub struct SpanPlace {
    pub get: fn(&Fields) -> Option<Span>,
    /// `None` if the field's group is absent.
    pub set: fn(&mut Fields, Span) -> Option<()>,
}

/// One of etcdship's own fields. Finding it once spares each record the search by name.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub holds: FieldType,
    pub span: Option<SpanPlace>,
    /// Whether the value comes from the origin, and so is the same for all records that share one.
    pub is_of_origin: bool,
    pub(super) meaning: &'static str,
    pub(super) is_required: bool,
    pub(super) constraint: Option<Constraint>,
    /// Resets the place, if the field has one to itself.
    pub(super) clear: fn(&mut Fields),
    get: for<'a> fn(&Record<'a>) -> Option<Value<'a>>,
}

impl Field {
    pub const ALL: &[Self] = FIELDS;

    pub fn named(name: &str) -> Option<Self> {
        FIELDS.iter().find(|field| field.name == name).copied()
    }

    /// The same as [`Record::get`] with this field's name.
    #[inline]
    pub fn of<'a>(&self, record: Record<'a>) -> Option<Value<'a>> {
        match record.fields.overlay.as_ref().and_then(|overlay| overlay.change(self.name)) {
            Some(changed) => changed.cloned(),
            None => (self.get)(&record),
        }
    }
}

#[rustfmt::skip]
macro_rules! field_type {
    (time) => { FieldType::Time };
    (integer) => { FieldType::Integer };
    (ordinal) => { FieldType::Integer };
    (millis) => { FieldType::Number };
    (flag) => { FieldType::Bool };
    (tags) => { FieldType::List };
    (object) => { FieldType::Object };
    (labels) => { FieldType::Object };
    ($other:ident) => { FieldType::Text };
}

#[rustfmt::skip]
macro_rules! constraint {
    (level) => { Some(Constraint::OneOf(Level::NAMES)) };
    (record_type) => { Some(Constraint::OneOf(RecordType::NAMES)) };
    (record_id) => { Some(Constraint::Pattern("^[0-9a-f]{32}$")) };
    (member_id) => { Some(Constraint::Pattern("^[0-9a-f]{1,16}$")) };
    (labels) => { Some(Constraint::StringMembers) };
    ($other:ident) => { None };
}

#[rustfmt::skip]
macro_rules! span_place {
    (object $place:tt) => { span_place!(text $place) };
    (peer_address $place:tt) => { span_place!(text $place) };
    (text ($group:ident ? . $member:ident)) => {
        Some(SpanPlace {
            get: |fields| at!(fields, ($group?.$member)),
            set: |fields, span| fields.$group.as_mut().map(|group| group.$member = span),
        })
    };
    (text ($($member:ident).+)) => {
        Some(SpanPlace {
            get: |fields| at!(fields, ($($member).+)),
            set: |fields, span| {
                fields.$($member).+ = span.into();
                Some(())
            },
        })
    };
    ($other:ident $place:tt) => { None };
}

#[rustfmt::skip]
macro_rules! clear {
    (record ($($member:ident).+)) => { |fields| fields.$($member).+ = Default::default() };
    ($owner:ident $place:tt) => { |_| {} };
}

#[rustfmt::skip]
macro_rules! getter {
    (record $kind:ident $place:tt) => { |record| value::$kind(record, at!(record.fields, $place)) };
    (origin member_id $place:tt) => { |record| value::member_id(record, at!(record.origin, $place)) };
    (origin $kind:ident ($($member:ident).+)) => { |record| value::$kind((&record.origin.$($member).+).into()) };
}

macro_rules! field {
    ($owner:ident { $name:ident $kind:ident $place:tt [$($required:ident)?] $meaning:tt }) => {
        Field {
            name: stringify!($name),
            holds: field_type!($kind),
            span: span_place!($kind $place),
            is_of_origin: matches!(stringify!($owner).as_bytes(), b"origin"),
            meaning: $meaning.trim_ascii_start(),
            is_required: !stringify!($($required)?).is_empty(),
            constraint: constraint!($kind),
            clear: clear!($owner $place),
            get: getter!($owner $kind $place),
        }
    };
}

macro_rules! fields {
    ([$($first:tt)+] [$($origin:tt)+] [$($last:tt)+]) => {
        const FIELDS: &[Field] = &[$(field!(record $first),)+ $(field!(origin $origin),)+ $(field!(record $last),)+];
    };
}

field_table!(fields);

/// For each kind, the value of what its place holds.
mod value {
    use std::borrow::Cow;
    use std::collections::BTreeMap;
    use std::time::Duration;

    use crate::record::{
        Level, MemberId, ParseProblem, Record, RecordId, RecordType, Span, Tags, Timestamp, Value,
    };

    fn borrowed(text: Option<&str>) -> Option<Value<'_>> {
        text.map(|text| Value::Text(Cow::Borrowed(text)))
    }

    fn shown<'a>(value: Option<impl ToString>) -> Option<Value<'a>> {
        value.map(|value| Value::Text(Cow::Owned(value.to_string())))
    }

    pub fn text<'a>(record: &Record<'a>, span: Option<Span>) -> Option<Value<'a>> {
        span.map(|span| Value::Text(record.plain(span)))
    }

    pub fn object<'a>(record: &Record<'a>, members: Option<Span>) -> Option<Value<'a>> {
        members.map(|members| Value::Json(Cow::Owned(format!("{{{}}}", record.escaped(members)))))
    }

    pub fn word<'a>(_: &Record<'a>, word: Option<&'static str>) -> Option<Value<'a>> {
        borrowed(word)
    }

    pub fn integer<'a>(_: &Record<'a>, integer: Option<u64>) -> Option<Value<'a>> {
        integer.map(Value::Integer)
    }

    pub fn ordinal<'a>(_: &Record<'a>, ordinal: u64) -> Option<Value<'a>> {
        (ordinal > 0).then_some(Value::Integer(ordinal))
    }

    pub fn flag<'a>(_: &Record<'a>, flag: bool) -> Option<Value<'a>> {
        flag.then_some(Value::Bool(true))
    }

    pub fn time<'a>(_: &Record<'a>, time: Option<Timestamp>) -> Option<Value<'a>> {
        shown(time)
    }

    pub fn millis<'a>(_: &Record<'a>, duration: Option<Duration>) -> Option<Value<'a>> {
        duration.map(|duration| Value::Number(duration.as_nanos() as f64 / 1e6))
    }

    pub fn record_id<'a>(_: &Record<'a>, id: Option<RecordId>) -> Option<Value<'a>> {
        shown(id)
    }

    pub fn member_id<'a>(_: &Record<'a>, id: Option<MemberId>) -> Option<Value<'a>> {
        shown(id)
    }

    pub fn level<'a>(_: &Record<'a>, level: Level) -> Option<Value<'a>> {
        borrowed(Some(level.name()))
    }

    pub fn tags<'a>(_: &Record<'a>, tags: Tags) -> Option<Value<'a>> {
        Some(Value::List(tags.iter().map(|tag| Cow::Borrowed(tag.name())).collect()))
    }

    pub fn record_type<'a>(_: &Record<'a>, record_type: RecordType) -> Option<Value<'a>> {
        borrowed(Some(record_type.name()))
    }

    pub fn problem<'a>(_: &Record<'a>, problem: Option<ParseProblem>) -> Option<Value<'a>> {
        borrowed(problem.map(ParseProblem::name))
    }

    pub fn peer_name<'a>(record: &Record<'a>, (): ()) -> Option<Value<'a>> {
        borrowed(record.peer()?.name.as_deref())
    }

    pub fn peer_address<'a>(record: &Record<'a>, own: Option<Span>) -> Option<Value<'a>> {
        text(record, own).or_else(|| borrowed(record.peer()?.address.as_deref()))
    }

    pub fn plain(plain: Option<&String>) -> Option<Value<'_>> {
        borrowed(plain.map(String::as_str))
    }

    pub fn labels<'a>(labels: &BTreeMap<String, String>) -> Option<Value<'a>> {
        let labels = Some(labels).filter(|labels| !labels.is_empty())?;
        serde_json::to_string(labels).ok().map(|json| Value::Json(Cow::Owned(json)))
    }
}

impl<'a> Record<'a> {
    /// A field by the name it has in JSON output. `etcd.took` reaches into an object.
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        if let Some(changed) = self.fields.overlay.as_ref().and_then(|overlay| overlay.change(name)) {
            return changed.cloned();
        }
        if let Some(field) = Field::named(name) {
            return (field.get)(self);
        }
        let (object, member) = name.split_once('.')?;
        self.get(object)?.members().remove(member)
    }

    /// Every field that the record has, in output order.
    pub fn all(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let record = *self;
        let cloned = |(name, value): (&'a str, &'a Value<'static>)| (name, value.clone());
        let in_place = FIELDS.iter().flat_map(move |field| {
            let own = field.of(record).map(|value| (field.name, value));
            record.added_before(field.name).map(cloned).chain(own)
        });
        in_place.chain(self.added_last().map(cloned))
    }

    /// Whether a transform has added, renamed or removed a field, so that the typed ones may be stale.
    pub(crate) fn is_edited(&self) -> bool {
        self.fields.overlay.is_some()
    }
}
