//! OTLP's attributes and values, and their form in JSON.

use bytes::Bytes;
use prost::{Message, Oneof};

use super::entries::Budget;
use super::{MAX_DEPTH, repeated};
use crate::codecs::json::write_string;
use crate::sources::http::refusal::Refusal;

/// The one field of `ArrayValue` and of `KeyValueList`.
pub const ITEMS: u32 = 1;

#[derive(Message)]
pub struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub value: Option<Value>,
}

/// Arrays and maps stay encoded until they are walked.
#[derive(Clone, Oneof)]
pub enum Value {
    #[prost(bytes, tag = "1")]
    Text(Bytes),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(bytes, tag = "5")]
    Array(Bytes),
    #[prost(bytes, tag = "6")]
    Map(Bytes),
    #[prost(bytes, tag = "7")]
    Binary(Bytes),
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

pub type Attribute = (Bytes, Option<Value>);

pub fn attributes(message: &Bytes, tag: u32) -> impl Iterator<Item = Result<Attribute, Refusal>> + use<> {
    repeated(message, tag).map(|pair| {
        let KeyValue { key, value } = KeyValue::decode(pair?)?;
        Ok((key, value.and_then(|any| any.value)))
    })
}

/// Writes one line of JSON after another into a buffer that is charged as it grows.
pub struct JsonWriter<'a, 'claim> {
    pub buffer: &'a mut Vec<u8>,
    pub budget: &'a mut Budget<'claim>,
    /// Whether text within an array or a map may stand for an integer that OTLP has no room for.
    pub restores_integers: bool,
}

impl JsonWriter<'_, '_> {
    pub fn raw(&mut self, json: &str) -> Result<(), Refusal> {
        self.budget.reserve(self.buffer, json.len())?;
        self.buffer.extend_from_slice(json.as_bytes());
        Ok(())
    }

    pub fn text(&mut self, text: &[u8]) -> Result<(), Refusal> {
        let longest_form = |byte: &u8| match byte {
            ..b' ' | 0x7f => 6,
            b'"' | b'\\' => 2,
            0x80.. => 3,
            _ => 1,
        };
        self.budget.reserve(self.buffer, text.iter().map(longest_form).sum::<usize>() + 2)?;
        write_string(&String::from_utf8_lossy(text), self.buffer);
        Ok(())
    }

    /// Starts a member of the object that is open.
    pub fn name(&mut self, name: &[u8]) -> Result<(), Refusal> {
        self.separate()?;
        self.text(name)?;
        self.raw(":")
    }

    fn separate(&mut self) -> Result<(), Refusal> {
        if matches!(self.buffer.last(), Some(b'{' | b'[')) { Ok(()) } else { self.raw(",") }
    }

    pub fn value(&mut self, value: Option<&Value>, depth: usize) -> Result<(), Refusal> {
        match value {
            _ if depth > MAX_DEPTH => Err(Refusal::TooDeep),
            None => self.raw("null"),
            Some(Value::Text(text)) => match large_integer(text) {
                Some(digits) if self.restores_integers && depth > 0 => self.raw(digits),
                _ => self.text(text),
            },
            Some(Value::Binary(bytes)) => self.text(bytes),
            Some(Value::Bool(flag)) => self.raw(if *flag { "true" } else { "false" }),
            Some(Value::Integer(integer)) => self.raw(itoa::Buffer::new().format(*integer)),
            Some(Value::Double(number)) => self.raw(&serde_json::Value::from(*number).to_string()),
            Some(Value::Array(items)) => self.array(items, depth),
            Some(Value::Map(members)) => self.object(members, ITEMS, depth),
        }
    }

    fn array(&mut self, items: &Bytes, depth: usize) -> Result<(), Refusal> {
        self.raw("[")?;
        for item in repeated(items, ITEMS) {
            self.separate()?;
            self.value(AnyValue::decode(item?)?.value.as_ref(), depth + 1)?;
        }
        self.raw("]")
    }

    /// The attributes that `message` has under `tag`.
    pub fn object(&mut self, message: &Bytes, tag: u32, depth: usize) -> Result<(), Refusal> {
        self.raw("{")?;
        for member in attributes(message, tag) {
            let (name, value) = member?;
            self.name(&name)?;
            self.value(value.as_ref(), depth + 1)?;
        }
        self.raw("}")
    }

    pub fn finish(self) -> Result<Bytes, Refusal> {
        self.budget.charge(self.buffer.len())?;
        let line = Bytes::copy_from_slice(self.buffer);
        self.buffer.clear();
        Ok(line)
    }
}

/// The digits of an unsigned integer above the largest signed one, as etcd's request ids often are.
fn large_integer(text: &[u8]) -> Option<&str> {
    let is_plain = matches!(text, [b'1'..=b'9', ..]) && text.len() <= 20;
    let digits = is_plain.then(|| str::from_utf8(text))?.ok()?;
    (digits.parse::<u64>().ok()? > i64::MAX as u64).then_some(digits)
}
