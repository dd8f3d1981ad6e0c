//! The functions and arithmetic that conditions have: one row for each set of types that they take.

use std::borrow::Cow;

use cel::common::ast::operators::{ADD, DIVIDE, INDEX, MODULO, MULTIPLY, NEGATE, SUBSTRACT};

use super::datum::Datum;
use super::tree::{Binary, Test, Unary};
use super::types::Type::{self, Any, Bool, Duration, List, Number, Object, Text, Time};
use crate::etcd::duration;
use crate::options::Moment;

#[derive(Clone, Copy)]
pub enum Body {
    Unary(Unary),
    Binary(Binary),
    Test(Test),
}

pub struct Function {
    pub name: &'static str,
    /// A method's receiver comes first.
    pub takes: &'static [Type],
    pub gives: Type,
    pub body: Body,
}

const fn row(name: &'static str, takes: &'static [Type], gives: Type, body: Body) -> Function {
    Function { name, takes, gives, body }
}

/// Rows with one name have one body, as the type of an operand may be known only from the record.
pub const FUNCTIONS: &[Function] = &[
    row("contains", &[Text, Text], Bool, Body::Test(|a, b| Some(a.text()?.contains(b.text()?)))),
    row("startsWith", &[Text, Text], Bool, Body::Test(|a, b| Some(a.text()?.starts_with(b.text()?)))),
    row("endsWith", &[Text, Text], Bool, Body::Test(|a, b| Some(a.text()?.ends_with(b.text()?)))),
    row("lowerAscii", &[Text], Text, Body::Unary(lower_ascii)),
    row("size", &[Text], Number, Body::Unary(size)),
    row("size", &[List], Number, Body::Unary(size)),
    row("size", &[Object], Number, Body::Unary(size)),
    row("int", &[Number], Number, Body::Unary(to_integer)),
    row("int", &[Text], Number, Body::Unary(to_integer)),
    row("double", &[Number], Number, Body::Unary(to_float)),
    row("double", &[Text], Number, Body::Unary(to_float)),
    row("string", &[Text], Text, Body::Unary(to_text)),
    row("string", &[Number], Text, Body::Unary(to_text)),
    row("string", &[Bool], Text, Body::Unary(to_text)),
    row("string", &[Time], Text, Body::Unary(to_text)),
    row("timestamp", &[Text], Time, Body::Unary(to_time)),
    row("timestamp", &[Time], Time, Body::Unary(to_time)),
    row("duration", &[Text], Duration, Body::Unary(to_duration)),
    row(INDEX, &[List, Number], Any, Body::Binary(index)),
    row(INDEX, &[Object, Text], Any, Body::Binary(index)),
    row(NEGATE, &[Number], Number, Body::Unary(|a| subtract(&Datum::Integer(0), &a))),
    row(ADD, &[Number, Number], Number, Body::Binary(add)),
    row(ADD, &[Text, Text], Text, Body::Binary(add)),
    row(ADD, &[Time, Duration], Time, Body::Binary(add)),
    row(ADD, &[Duration, Duration], Duration, Body::Binary(add)),
    row(SUBSTRACT, &[Number, Number], Number, Body::Binary(subtract)),
    row(SUBSTRACT, &[Time, Time], Duration, Body::Binary(subtract)),
    row(SUBSTRACT, &[Time, Duration], Time, Body::Binary(subtract)),
    row(SUBSTRACT, &[Duration, Duration], Duration, Body::Binary(subtract)),
    row(
        MULTIPLY,
        &[Number, Number],
        Number,
        Body::Binary(|a, b| numbers(a, b, i128::checked_mul, |a, b| a * b)),
    ),
    row(
        DIVIDE,
        &[Number, Number],
        Number,
        Body::Binary(|a, b| numbers(a, b, i128::checked_div, |a, b| a / b)),
    ),
    row(
        MODULO,
        &[Number, Number],
        Number,
        Body::Binary(|a, b| numbers(a, b, i128::checked_rem, |a, b| a % b)),
    ),
];

fn lower_ascii(text: Datum<'_>) -> Option<Datum<'_>> {
    Some(Datum::Text(text.text()?.to_ascii_lowercase().into()))
}

fn size(value: Datum<'_>) -> Option<Datum<'_>> {
    let size = if let Some(items) = value.items() { items.len() } else { value.text()?.chars().count() };
    Some(Datum::Integer(size as i128))
}

fn to_integer(value: Datum<'_>) -> Option<Datum<'_>> {
    match value {
        Datum::Integer(_) => Some(value),
        Datum::Float(float) => float.is_finite().then_some(float as i128).and_then(without_overflow),
        _ => value.text()?.parse().ok().map(Datum::Integer),
    }
}

/// Whole numbers are those of CEL's `int` and `uint` together.
fn without_overflow(integer: i128) -> Option<Datum<'static>> {
    (i64::MIN.into()..=u64::MAX.into()).contains(&integer).then_some(Datum::Integer(integer))
}

fn to_float(value: Datum<'_>) -> Option<Datum<'_>> {
    value.float().or_else(|| value.text()?.parse().ok()).map(Datum::Float)
}

fn to_text(value: Datum<'_>) -> Option<Datum<'_>> {
    Some(Datum::Text(Cow::Owned(match value {
        Datum::Text(_) => return Some(value),
        Datum::Bool(flag) => flag.to_string(),
        Datum::Integer(integer) => integer.to_string(),
        Datum::Float(float) => float.to_string(),
        Datum::Time(nanos) => jiff::Timestamp::from_nanosecond(nanos).ok()?.to_string(),
        Datum::Duration(_) | Datum::List(_) | Datum::Object(_) | Datum::Null => return None,
    })))
}

pub fn to_time(value: Datum<'_>) -> Option<Datum<'_>> {
    if let Datum::Time(_) = value {
        return Some(value);
    }
    match value.text()?.parse().ok()? {
        // It would stay at the start of the run, which nobody who follows a log means.
        Moment::Ago(_) | Moment::TimeOfDay(_) => None,
        moment => Some(Datum::time(moment.resolve(None))),
    }
}

pub fn to_duration(value: Datum<'_>) -> Option<Datum<'_>> {
    let text = value.text()?;
    let (sign, length) = text.strip_prefix('-').map_or((1, text), |length| (-1, length));
    Some(Datum::Duration(sign * duration::parse(length)?.as_nanos() as i128))
}

fn index(whole: &Datum<'_>, key: &Datum<'_>) -> Option<Datum<'static>> {
    match (whole, key) {
        (Datum::List(items), Datum::Integer(at)) => {
            items.get(usize::try_from(*at).ok()?).filter(|it| !matches!(it, Datum::Null)).cloned()
        }
        _ => whole.member(key.text()?),
    }
}

fn add(one: &Datum<'_>, other: &Datum<'_>) -> Option<Datum<'static>> {
    match (one, other) {
        (Datum::Text(one), Datum::Text(other)) => Some(Datum::Text(format!("{one}{other}").into())),
        (Datum::Time(one), Datum::Duration(other)) => one.checked_add(*other).map(Datum::Time),
        (Datum::Duration(one), Datum::Duration(other)) => one.checked_add(*other).map(Datum::Duration),
        _ => numbers(one, other, i128::checked_add, |a, b| a + b),
    }
}

fn subtract(one: &Datum<'_>, other: &Datum<'_>) -> Option<Datum<'static>> {
    match (one, other) {
        (Datum::Time(one), Datum::Duration(other)) => one.checked_sub(*other).map(Datum::Time),
        (Datum::Time(one), Datum::Time(other)) | (Datum::Duration(one), Datum::Duration(other)) => {
            one.checked_sub(*other).map(Datum::Duration)
        }
        _ => numbers(one, other, i128::checked_sub, |a, b| a - b),
    }
}

fn numbers(
    one: &Datum<'_>,
    other: &Datum<'_>,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> f64,
) -> Option<Datum<'static>> {
    match (one, other) {
        (Datum::Integer(one), Datum::Integer(other)) => on_integers(*one, *other).and_then(without_overflow),
        _ => Some(Datum::Float(on_floats(one.float()?, other.float()?))),
    }
}
