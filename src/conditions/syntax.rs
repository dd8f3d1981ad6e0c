//! Text to CEL's syntax tree, with the parser's complaints reworded.

use cel::common::ast::SourceInfo;
use cel::{Env, IdedExpr, ParseError};

use crate::record::text::printable;
use crate::wording;

/// Limit: Bytes in a condition. A longer one is refused.
///
/// Parsing, compiling and evaluating all recurse, so this and the depth bound the stack.
const MAX_BYTES: usize = 64 * 1024;
/// Limit: Levels of nesting in a condition, where a chain of `&&` or `||` is one level. A deeper one is refused.
const MAX_DEPTH: u16 = 24;
/// Unoptimised, the generated parser needs more than a thread's usual 2 MiB for that depth.
const PARSER_STACK_BYTES: usize = 16 << 20;
const INVALID: &str = "the condition is not valid CEL";
pub const NOT: &str = r#"; `not` is `!`, as in !("crash" in tags)"#;

/// A condition's text, and where its parts stand.
pub struct Source(SourceInfo);

impl Source {
    /// An error about a part.
    pub fn fault(&self, part: &IdedExpr, message: impl AsRef<str>) -> String {
        let before = self.0.source.get(..self.offset(part)).unwrap_or_default();
        let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n'));
        placed(&self.0.source, (line, column.count() + 1), message.as_ref())
    }

    /// Whether an operator is written between two letters, as if it were part of a name.
    pub fn is_inside_word(&self, operator: &IdedExpr) -> bool {
        let (text, at) = (self.0.source.as_bytes(), self.offset(operator));
        [at.wrapping_sub(1), at + 1].iter().all(|&at| text.get(at).is_some_and(u8::is_ascii_alphabetic))
    }

    fn offset(&self, part: &IdedExpr) -> usize {
        self.0.offset_for(part.id).map_or(0, |(start, _)| start as usize)
    }
}

pub fn parse(text: &str) -> Result<(IdedExpr, Source), String> {
    if text.trim().is_empty() {
        return Err("the condition is empty".to_owned());
    }
    if text.len() > MAX_BYTES {
        return Err(format!("the condition is longer than {} KiB", MAX_BYTES / 1024));
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parsing = thread.spawn_scoped(scope, || run_parser(text.trim_end()));
        let parsing =
            parsing.map_err(|error| format!("cannot start a thread to read the condition: {error}"))?;
        parsing.join().unwrap_or_else(|_| Err(INVALID.to_owned()))
    })
}

fn run_parser(text: &str) -> Result<(IdedExpr, Source), String> {
    // An empty environment has no macros, so `has` and `exists` stay calls, and `has` can take any field.
    let parser = Env::default().parser().enable_optional_syntax(false).max_recursion_depth(MAX_DEPTH);
    match parser.parse_with_source_info(text) {
        Ok((expression, places)) => Ok((expression, Source(places))),
        Err(failure) => Err(reworded(text, &failure.errors)),
    }
}

fn reworded(text: &str, errors: &[ParseError]) -> String {
    if errors.iter().any(|error| error.msg.to_lowercase().contains("recursion")) {
        return format!("the condition is nested more than {MAX_DEPTH} deep");
    }
    // The later errors follow from the first.
    let Some(error) = errors.iter().find(|error| error.pos.0 > 0) else {
        return INVALID.to_owned();
    };
    let (line, column) = (error.pos.0 as usize, error.pos.1.max(1) as usize);
    let characters = || text.split('\n').nth(line - 1).unwrap_or_default().chars();
    let rest: String = characters().skip(column - 1).collect();
    let before: String = characters().take(column - 1).collect();
    let message = match error.msg.strip_prefix("Syntax error: ") {
        Some(complaint) => explained(complaint, &before, &rest),
        None => error.msg.clone(),
    };
    placed(text, (line, column), &message)
}

/// What is wrong with `rest`, the line from where the parser gave up.
fn explained(complaint: &str, before: &str, rest: &str) -> String {
    let follows_digit = before.ends_with(|c: char| c.is_ascii_digit());
    if before.trim_end().rsplit([' ', '(']).next().is_some_and(|last| last.eq_ignore_ascii_case("not")) {
        return format!("unexpected `not`{NOT}");
    }
    let word = rest.split_whitespace().next().unwrap_or_default();
    if let Some((closing, _)) = complaint.strip_prefix("missing '").and_then(|it| it.split_once('\'')) {
        return format!("`{closing}` is missing");
    }
    if complaint.starts_with("token recognition") && word.starts_with(['"', '\'']) {
        return if complaint.contains('\\') {
            r#"the string has an unknown escape; write a pattern as a raw string, like r"\d+""#
        } else {
            "the string has no closing quote"
        }
        .to_owned();
    }
    let hint = match word.to_lowercase().as_str() {
        "" => return "the condition ends too early".to_owned(),
        "and" | "&" => "; write `&&`",
        "or" | "|" => "; write `||`",
        "not" => NOT,
        "contains" | "like" => r#"; write it like message.contains("text")"#,
        word if word.contains('~') => r#"; write it like message.matches("pattern")"#,
        word if word.starts_with('=') && !word.starts_with("==") => "; compare with `==`",
        word if follows_digit && word.starts_with(char::is_alphabetic) => {
            "; a number has no unit, as in duration_ms > 5000"
        }
        _ => "",
    };
    format!("unexpected `{}`{hint}", wording::shortened(word, 24))
}

fn placed(text: &str, (line, column): (usize, usize), message: &str) -> String {
    let line = if text.contains('\n') { format!("line {line}, ") } else { String::new() };
    format!("{line}column {column} of the condition: {}", printable(message))
}
