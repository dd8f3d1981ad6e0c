//! Compiles `==`, `<`, `in` and the other comparisons, and refuses those that could never do what they seem to.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use cel::common::ast::operators::{EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, NOT_EQUALS};

use super::datum::Datum;
use super::functions::{to_duration, to_time};
use super::tree::{Node, Test};
use super::types::{Type, Typed, Vocabulary};
use crate::etcd::duration;
use crate::wording;

pub struct Comparison {
    test: Test,
    /// The orderings of the two sides for which it holds. Empty for `==` and `!=`.
    orders: &'static [Ordering],
    /// `!=` is the negation of `==`, and so holds for an absent field.
    is_negated: bool,
}

impl Comparison {
    pub fn named(operator: &str) -> Option<Self> {
        let (test, orders): (Test, &[_]) = match operator {
            EQUALS | NOT_EQUALS => (|a, b| Some(a.equals(b)), &[]),
            LESS => (|a, b| a.compare(b).map(Ordering::is_lt), &[Less]),
            LESS_EQUALS => (|a, b| a.compare(b).map(Ordering::is_le), &[Less, Equal]),
            GREATER => (|a, b| a.compare(b).map(Ordering::is_gt), &[Greater]),
            GREATER_EQUALS => (|a, b| a.compare(b).map(Ordering::is_ge), &[Greater, Equal]),
            _ => return None,
        };
        Some(Self { test, orders, is_negated: operator == NOT_EQUALS })
    }

    pub fn between(&self, left: Typed, right: Typed) -> Result<Node, String> {
        let left = read_as(left, right.holds)?;
        let right = read_as(right, left.holds)?;
        check_comparable(&left, &right)?;
        if !self.orders.is_empty() {
            if let Some(vocabulary) = left.vocabulary() {
                return self.by_rank(left, &right, vocabulary, |order| order);
            }
            if let Some(vocabulary) = right.vocabulary() {
                return self.by_rank(right, &left, vocabulary, Ordering::reverse);
            }
            check_ordered(&left, &right)?;
            check_ordered(&right, &left)?;
        }
        let test = Node::Test(self.test, [left.node, right.node].into());
        Ok(if self.is_negated { Node::Not(test.into()) } else { test })
    }

    /// `level >= "error"` becomes `level in ["error", "panic", "fatal"]`.
    fn by_rank(
        &self,
        field: Typed,
        bound: &Typed,
        Vocabulary { words, is_ranked }: Vocabulary,
        as_written: fn(Ordering) -> Ordering,
    ) -> Result<Node, String> {
        if !is_ranked {
            return Err(format!("{field} has no order; use `==`, `!=` or `in`"));
        }
        let bound = words.iter().position(|word| Some(*word) == bound.constant_text());
        let bound = bound.ok_or_else(|| format!("{field} can be ranked only against one of its values"))?;
        let passing =
            words.iter().enumerate().filter(|(rank, _)| self.orders.contains(&as_written(rank.cmp(&bound))));
        let passing = Datum::list(passing.map(|(_, word)| Datum::Text((*word).into())));
        Ok(Node::Test(is_in, [field.node, Node::Constant(passing)].into()))
    }
}

/// `item in [a, b]`.
pub fn among(item: Typed, choices: Vec<Typed>) -> Result<Node, String> {
    let item = read_as(item, choices.first().map_or(Type::Any, |first| first.holds))?;
    let checked = choices.into_iter().map(|choice| {
        let choice = read_as(choice, item.holds)?;
        check_comparable(&item, &choice).map(|()| choice.node)
    });
    let list = Typed::new(Node::List(checked.collect::<Result<_, _>>()?), Type::List)?;
    Ok(Node::Test(is_in, [item.node, list.node].into()))
}

/// `item in whole`, for a list or an object from the record.
pub fn inside(item: Typed, whole: Typed) -> Result<Node, String> {
    let has_text = whole.holds == Type::Object || whole.field() == Some("tags");
    match whole.holds {
        Type::Text => Err(r#"`in` does not search text; write it like message.contains("text")"#.to_owned()),
        _ if has_text && !item.holds.fits(Type::Text) => Err(format!("{item} is never in {whole}")),
        Type::List | Type::Object | Type::Any => Ok(Node::Test(is_in, [item.node, whole.node].into())),
        _ => Err(format!("`in` needs a list or an object, not {whole}")),
    }
}

fn is_in<'a>(item: &Datum<'a>, whole: &Datum<'a>) -> Option<bool> {
    match whole {
        Datum::List(items) => Some(items.iter().any(|other| item.equals(other))),
        Datum::Object(_) => Some(whole.member(item.text()?).is_some()),
        _ => None,
    }
}

/// Text beside a time or a duration is read as one.
fn read_as(side: Typed, other: Type) -> Result<Typed, String> {
    match (side.holds, other) {
        (Type::Text | Type::Any, Type::Time) => Typed::new(Node::Unary(to_time, side.node.into()), other),
        (Type::Text | Type::Any, Type::Duration) => {
            Typed::new(Node::Unary(to_duration, side.node.into()), other)
        }
        _ => Ok(side),
    }
}

fn check_comparable(left: &Typed, right: &Typed) -> Result<(), String> {
    check_word(left, right)?;
    check_word(right, left)?;
    if !left.holds.fits(right.holds) {
        let hint = match left.field().or(right.field()) {
            Some(field) if field.ends_with("_ms") => format!("; write milliseconds, like {field} > 5000"),
            Some("tags") => r#"; write it like "no_leader" in tags"#.to_owned(),
            _ => String::new(),
        };
        return Err(format!("{left} cannot be compared with {right}{hint}"));
    }
    Ok(())
}

fn check_word(field: &Typed, other: &Typed) -> Result<(), String> {
    let (Some(name), Some(Vocabulary { words, .. })) = (field.field(), field.vocabulary()) else {
        return Ok(());
    };
    // As when a shell has eaten the quotes.
    if let Some(word) = other.field().filter(|word| words.contains(word)) {
        return Err(format!(r#"text needs quotes: "{word}""#));
    }
    let Some(word) = other.constant_text().filter(|word| !words.contains(word)) else { return Ok(()) };
    let hint = match wording::suggestion(&word.to_lowercase(), words.iter().copied()) {
        hint if !hint.is_empty() => hint,
        _ if name == "event_name" => "; `etcdship explain` lists its values".to_owned(),
        _ => format!("; its values are {}", wording::listed(words.iter())),
    };
    Err(format!("`{name}` is never `{word}`{hint}"))
}

fn check_ordered(side: &Typed, other: &Typed) -> Result<(), String> {
    match other.constant_text() {
        _ if matches!(side.holds, Type::List | Type::Object) => Err(format!("{side} has no order")),
        // As text, "900ms" is more than "1s".
        Some(text) if side.holds == Type::Any && duration::parse(text).is_some() => {
            Err(format!(r#"this would compare letter by letter; write duration("{text}")"#))
        }
        _ => Ok(()),
    }
}
