//! A compiled condition, and its evaluation.
//!
//! A value is `None` if a field is absent, or an operation has no result. A test of such a value is false.

use regex::Regex;

use super::datum::Datum;
use super::{AnyTag, FieldPath};
use crate::record::Record;

pub type Unary = for<'a> fn(Datum<'a>) -> Option<Datum<'a>>;
pub type Binary = for<'a> fn(&Datum<'a>, &Datum<'a>) -> Option<Datum<'static>>;
pub type Test = for<'a> fn(&Datum<'a>, &Datum<'a>) -> Option<bool>;

#[derive(Debug)]
pub enum Node {
    Constant(Datum<'static>),
    Field(FieldPath),
    /// The item that an enclosing [`Node::Quantify`] is at, counted from the outermost.
    Variable(usize),
    List(Vec<Node>),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
    Choose(Box<[Node; 3]>),
    Test(Test, Box<[Node; 2]>),
    Tagged(AnyTag),
    Has(Box<Node>),
    Matches(Box<Node>, Regex),
    Not(Box<Node>),
    /// A chain of `||`, which stops at the first true, or of `&&`, which stops at the first false.
    Join {
        decided_by: bool,
        sides: Box<[Node; 2]>,
    },
    /// `exists`, which stops at the first true, or `all`, which stops at the first false.
    Quantify {
        decided_by: bool,
        list: Box<Node>,
        test: Box<Node>,
    },
}

#[derive(Default)]
pub struct Scope<'a> {
    /// Absent while constants are worked out.
    record: Option<Record<'a>>,
    variables: &'a [&'a Datum<'static>],
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn of(record: Record<'a>) -> Self {
        Self { record: Some(record), variables: &[] }
    }
}

impl Node {
    /// Whether all that it works on is constant.
    pub fn is_foldable(&self) -> bool {
        let operands = match self {
            Self::List(items) => &items[..],
            Self::Unary(_, operand) => std::slice::from_ref(&**operand),
            Self::Binary(_, operands) => &operands[..],
            _ => return false,
        };
        operands.iter().all(|operand| matches!(operand, Self::Constant(_)))
    }

    pub fn value<'a>(&'a self, scope: &Scope<'a>) -> Option<Datum<'a>> {
        match self {
            Self::Constant(constant) => Some(constant.borrowed()),
            // A flag is written only where it is true.
            Self::Field(path) => {
                path.read(scope.record?).or_else(|| path.is_flag().then_some(Datum::Bool(false)))
            }
            Self::Variable(index) => Some(scope.variables.get(*index)?.borrowed()),
            Self::List(items) => {
                items.iter().map(|item| item.value(scope)).collect::<Option<Vec<_>>>().map(Datum::list)
            }
            Self::Unary(function, operand) => function(operand.value(scope)?),
            Self::Binary(function, operands) => {
                function(&operands[0].value(scope)?, &operands[1].value(scope)?)
            }
            Self::Choose(parts) => parts[if parts[0].truth(scope) { 1 } else { 2 }].value(scope),
            Self::Test(..)
            | Self::Tagged(_)
            | Self::Has(_)
            | Self::Matches(..)
            | Self::Not(_)
            | Self::Join { .. }
            | Self::Quantify { .. } => Some(Datum::Bool(self.truth(scope))),
        }
    }

    #[inline]
    pub fn truth(&self, scope: &Scope<'_>) -> bool {
        self.answer(scope) == Some(true)
    }

    fn answer(&self, scope: &Scope<'_>) -> Option<bool> {
        match self {
            Self::Test(test, operands) => match &**operands {
                [left, Self::Constant(right)] => test(&left.value(scope)?, right),
                [left, right] => test(&left.value(scope)?, &right.value(scope)?),
            },
            Self::Tagged(tag) => tag.is_on(scope.record?),
            Self::Has(operand) => Some(match &**operand {
                Self::Field(path) => path.read(scope.record?).is_some(),
                member => member.value(scope).is_some(),
            }),
            Self::Matches(operand, pattern) => Some(pattern.is_match(operand.value(scope)?.text()?)),
            Self::Not(operand) => Some(!operand.truth(scope)),
            Self::Join { decided_by, sides } => {
                Some(join(*decided_by, sides.iter().map(|side| side.truth(scope))))
            }
            Self::Quantify { decided_by, list, test } => {
                let items = list.value(scope)?.items()?;
                let truth_for = |item| {
                    test.truth(&Scope {
                        record: scope.record,
                        variables: &[scope.variables, &[item]].concat(),
                    })
                };
                Some(join(*decided_by, items.iter().map(truth_for)))
            }
            _ => Some(matches!(self.value(scope)?, Datum::Bool(true))),
        }
    }
}

#[inline]
fn join(decided_by: bool, mut parts: impl Iterator<Item = bool>) -> bool {
    parts.any(|part| part == decided_by) == decided_by
}
