//! CEL's syntax tree to a typed one.

use cel::IdedExpr;
use cel::common::ast::operators::{
    ALL, CONDITIONAL, EQUALS, EXISTS, HAS, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, SUBSTRACT,
};
use cel::common::ast::{CallExpr, Expr, LiteralValue};
use regex::Regex;

use super::AnyTag;
use super::comparisons::{self, Comparison};
use super::datum::Datum;
use super::functions::{Body, FUNCTIONS, Function};
use super::syntax::{NOT, Source};
use super::tree::Node;
use super::types::{Type, Typed};
use crate::options::{Mention, Name};
use crate::wording;

const MATCHES: &str = "matches";

/// The functions that are not in [`FUNCTIONS`], each with an example.
const FORMS: [(&str, &str); 4] = [
    (HAS, "has(k8s_name)"),
    (MATCHES, r#"message.matches("pattern")"#),
    (EXISTS, r#"tags.exists(tag, tag.startsWith("slow"))"#),
    (ALL, r#"tags.all(tag, tag.startsWith("slow"))"#),
];

/// The names that a condition reads.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// Each once.
    pub all: Vec<Name>,
    /// The names that are in a position where a string could be, and so may lack their quotes.
    pub unquoted: Vec<Name>,
}

pub fn condition(whole: &IdedExpr, source: &Source) -> Result<(Node, Names), String> {
    let mut compiler = Compiler { source, names: Names::default(), variables: Vec::new() };
    Ok((compiler.boolean(whole)?, compiler.names))
}

pub fn expression(whole: &IdedExpr, source: &Source) -> Result<(Typed, Names), String> {
    let mut compiler = Compiler { source, names: Names::default(), variables: Vec::new() };
    compiler.note_unquoted(whole);
    match compiler.part(whole)? {
        Typed { holds: Type::Duration, .. } => {
            Err(source.fault(whole, "no field holds a duration; use duration_ms"))
        }
        typed => Ok((typed, compiler.names)),
    }
}

impl Names {
    pub fn mentions(&self, path: &[&str]) -> Vec<Mention> {
        let mention =
            |name: &Name| Mention { may_be_text: self.unquoted.contains(name), ..name.clone().at(path) };
        self.all.iter().map(mention).collect()
    }
}

struct Compiler<'a> {
    source: &'a Source,
    names: Names,
    variables: Vec<&'a str>,
}

impl<'a> Compiler<'a> {
    fn boolean(&mut self, part: &'a IdedExpr) -> Result<Node, String> {
        let typed = self.part(part)?;
        if typed.holds.fits(Type::Bool) {
            return Ok(typed.node);
        }
        let hint = typed.field().map(|field| format!("; compare it, or write has({field})"));
        Err(self
            .source
            .fault(part, format!("expected true or false, not {typed}{}", hint.unwrap_or_default())))
    }

    fn parts(&mut self, parts: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Typed>, String> {
        parts.into_iter().map(|part| self.part(part)).collect()
    }

    fn part(&mut self, part: &'a IdedExpr) -> Result<Typed, String> {
        let typed = match &part.expr {
            Expr::Literal(value) => literal(value),
            Expr::Ident(name) => match self.variables.iter().rposition(|variable| variable == name) {
                Some(index) => Ok(Typed { node: Node::Variable(index), holds: Type::Any }),
                // A leading dot is CEL for the outermost scope, and a habit from Vector and jq.
                None => self.field(name.trim_start_matches('.')),
            },
            Expr::Select(select) => {
                let whole = self.part(&select.operand)?;
                self.member(whole, &select.field)
            }
            Expr::List(list) => {
                let items = self.parts(&list.elements)?.into_iter().map(|item| item.node);
                Typed::new(Node::List(items.collect()), Type::List)
            }
            Expr::Call(call) => return self.call(part, call),
            _ => Err("a condition cannot build an object".to_owned()),
        };
        typed.map_err(|message| self.source.fault(part, message))
    }

    fn field(&mut self, name: &str) -> Result<Typed, String> {
        self.note(Name::Field(name.to_owned()));
        Typed::of_field(name)
    }

    fn note(&mut self, name: Name) {
        if !self.names.all.contains(&name) {
            self.names.all.push(name);
        }
    }

    fn note_unquoted(&mut self, part: &IdedExpr) {
        match &part.expr {
            Expr::Ident(word) => self.names.unquoted.push(Name::Field(word.clone())),
            // As in kube-system.
            Expr::Call(call) if call.func_name == SUBSTRACT => {
                call.args.iter().for_each(|side| self.note_unquoted(side));
            }
            _ => {}
        }
    }

    fn member(&mut self, whole: Typed, member: &str) -> Result<Typed, String> {
        match whole.field() {
            _ if !whole.holds.fits(Type::Object) => Err(format!("{whole} has no member `{member}`")),
            Some(object) if !object.contains('.') => {
                // It is the member that is read, and only that may have been added upstream.
                self.names.all.pop_if(|last| matches!(last, Name::Field(name) if name == object));
                self.field(&format!("{object}.{member}"))
            }
            _ => function(INDEX, vec![whole, Typed::text(member)]),
        }
    }

    fn call(&mut self, part: &'a IdedExpr, call: &'a CallExpr) -> Result<Typed, String> {
        let (name, source) = (call.func_name.as_str(), self.source);
        let fault = |message: String| source.fault(part, message);
        let operands: Vec<&IdedExpr> = call.target.as_deref().into_iter().chain(&call.args).collect();
        let node = match (name, &operands[..]) {
            (LOGICAL_NOT, [operand]) => Node::Not(self.boolean(operand)?.into()),
            (LOGICAL_AND | LOGICAL_OR, [left, right]) => {
                let sides = [self.boolean(left)?, self.boolean(right)?].into();
                Node::Join { decided_by: name == LOGICAL_OR, sides }
            }
            (CONDITIONAL, [test, then, otherwise]) => {
                return choice(self.boolean(test)?, self.part(then)?, self.part(otherwise)?).map_err(fault);
            }
            (EXISTS | ALL, [list, IdedExpr { expr: Expr::Ident(variable), .. }, test]) => {
                let list = self.part(list)?;
                if !list.holds.fits(Type::List) && list.holds != Type::Object {
                    return Err(fault(format!("`{name}` needs a list, not {list}")));
                }
                self.variables.push(variable);
                let test = self.boolean(test)?.into();
                self.variables.pop();
                Node::Quantify { decided_by: name == EXISTS, list: list.node.into(), test }
            }
            (IN, [item, IdedExpr { expr: Expr::List(list), .. }]) => {
                list.elements.iter().for_each(|choice| self.note_unquoted(choice));
                comparisons::among(self.part(item)?, self.parts(&list.elements)?).map_err(fault)?
            }
            (SUBSTRACT, [IdedExpr { expr: Expr::Select(_), .. }, _]) if source.is_inside_word(part) => {
                return Err(fault(
                    r#"write a name with `-` in it like etcd["expected-duration"]"#.to_owned(),
                ));
            }
            _ => {
                check_known(name).map_err(fault)?;
                let typed = self.parts(operands.iter().copied())?;
                match (&operands[..], &typed[..]) {
                    ([item, _], _) if name == IN => self.note_unquoted(item),
                    ([_, right], [left, _]) if left.holds.fits(Type::Text) => self.note_unquoted(right),
                    _ => {}
                }
                return self.apply(name, typed).map_err(fault);
            }
        };
        Ok(Typed::boolean(node))
    }

    fn apply(&mut self, name: &str, mut operands: Vec<Typed>) -> Result<Typed, String> {
        if name == HAS
            && let [Typed { node: Node::Field(_) | Node::Binary(..) | Node::Unary(..), .. }] = &operands[..]
        {
            return Ok(Typed::boolean(Node::Has(operands.remove(0).node.into())));
        }
        let [left, right] = match <[Typed; 2]>::try_from(operands) {
            Ok(pair) => pair,
            Err(operands) => return function(name, operands),
        };
        if name == EQUALS && left.field() == Some("record_type") && right.constant_text() == Some("incident")
        {
            self.note(Name::IncidentEvents);
        }
        let node = match (name, left.constant_text(), right.constant_text()) {
            (INDEX, _, Some(member)) => return self.member(left, member),
            (MATCHES, _, Some(pattern)) if left.holds.fits(Type::Text) => {
                Node::Matches(left.node.into(), regex(pattern)?)
            }
            (IN, Some(tag), _) if right.field() == Some("tags") => {
                self.note(Name::Tag(tag.to_owned()));
                Node::Tagged(AnyTag::of(vec![tag.to_owned()]))
            }
            (IN, ..) => comparisons::inside(left, right)?,
            _ => match Comparison::named(name) {
                Some(comparison) => comparison.between(left, right)?,
                None => return function(name, vec![left, right]),
            },
        };
        Ok(Typed::boolean(node))
    }
}

fn literal(value: &LiteralValue) -> Result<Typed, String> {
    let (constant, holds) = match value {
        LiteralValue::Boolean(flag) => (Datum::Bool(**flag), Type::Bool),
        LiteralValue::Int(integer) => (Datum::Integer((**integer).into()), Type::Number),
        LiteralValue::UInt(integer) => (Datum::Integer((**integer).into()), Type::Number),
        LiteralValue::Double(float) => (Datum::Float(**float), Type::Number),
        LiteralValue::String(text) => return Ok(Typed::text(text)),
        LiteralValue::Null => return Err("a field is absent, never null; write it like has(k8s_name)".into()),
        LiteralValue::Bytes(_) => return Err("no field holds bytes; leave out the `b`".into()),
    };
    Typed::new(Node::Constant(constant), holds)
}

fn choice(test: Node, then: Typed, otherwise: Typed) -> Result<Typed, String> {
    if !then.holds.fits(otherwise.holds) {
        return Err(format!("one branch gives {then} and the other {otherwise}"));
    }
    let holds = if then.holds == otherwise.holds { then.holds } else { Type::Any };
    Typed::new(Node::Choose([test, then.node, otherwise.node].into()), holds)
}

/// Reads a pattern as RE2 does, where Rust's syntax gives the same text another meaning.
pub fn regex(pattern: &str) -> Result<Regex, String> {
    let (mut translated, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => translated.push(character),
            Some(sign @ ('<' | '>')) => translated.push(sign),
            Some(edge @ ('b' | 'B')) => translated += &format!(r"(?-u:\{edge})"),
            Some(class @ ('d' | 'D' | 'w' | 'W' | 's' | 'S')) => {
                let name = match class.to_ascii_lowercase() {
                    'd' => "digit",
                    'w' => "word",
                    _ => "space",
                };
                translated += &format!("[[:{}{name}:]]", if class.is_uppercase() { "^" } else { "" });
            }
            Some(other) => translated.extend([character, other]),
        }
    }
    Regex::new(&translated).map_err(|error| {
        // The lines before the last draw the pattern.
        let drawn = error.to_string();
        format!("bad pattern: {}", drawn.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn is_operator(name: &str) -> bool {
    name == IN || name.ends_with(['_', ']']) && name.contains(|c: char| !c.is_alphanumeric() && c != '_')
}

fn check_known(name: &str) -> Result<(), String> {
    let known = FUNCTIONS.iter().map(|function| function.name).chain(FORMS.map(|(name, _)| name));
    let mut known: Vec<&str> = known.filter(|name| !is_operator(name)).collect();
    known.dedup();
    if is_operator(name) || known.contains(&name) {
        return Ok(());
    }
    let hint = match wording::suggestion(name, known.iter().copied()) {
        _ if name.eq_ignore_ascii_case("not") => NOT.to_owned(),
        hint if hint.is_empty() => format!("; there are {}", wording::listed(known.iter())),
        hint => hint,
    };
    Err(format!("there is no function `{name}`{hint}"))
}

fn function(name: &str, operands: Vec<Typed>) -> Result<Typed, String> {
    let fits = |function: &&Function| {
        function.name == name
            && function.takes.len() == operands.len()
            && function.takes.iter().zip(&operands).all(|(wanted, given)| given.holds.fits(*wanted))
    };
    let mut fitting = FUNCTIONS.iter().filter(fits);
    let first = fitting.next().ok_or_else(|| misuse(name, &operands))?;
    let gives = if fitting.all(|other| other.gives == first.gives) { first.gives } else { Type::Any };
    let mut nodes = operands.into_iter().map(|operand| operand.node);
    let mut next = || nodes.next().expect("a row takes as many operands as its body");
    let node = match first.body {
        Body::Unary(body) => Node::Unary(body, next().into()),
        Body::Binary(body) => Node::Binary(body, [next(), next()].into()),
        Body::Test(body) => Node::Test(body, [next(), next()].into()),
    };
    Typed::new(node, gives)
}

fn misuse(name: &str, operands: &[Typed]) -> String {
    let given = match operands {
        [] => "nothing".to_owned(),
        _ => wording::listed(operands.iter().map(Typed::to_string)),
    };
    let hint = match FORMS.iter().find(|(form, _)| *form == name) {
        Some((_, example)) => format!("; write it like {example}"),
        None if name == "contains" && operands.first().is_some_and(|first| first.holds == Type::List) => {
            r#"; write it like "no_leader" in tags"#.to_owned()
        }
        None => String::new(),
    };
    format!("`{}` cannot take {given}{hint}", name.replace('_', ""))
}
