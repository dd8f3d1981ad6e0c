//! Finds the line of a fault inside a value that has several.

use serde_json::Value;

use super::Problem;
use super::yaml::{Place, Places};

pub fn within_value(problem: &Problem, text: &str, tree: &Value, places: &Places) -> Option<Place> {
    let word =
        places.words().iter().find(|word| !word.is_key && !problem.in_key && *word.path == *problem.path)?;
    let written = text.get(word.span.clone()).filter(|written| written.trim_end().contains('\n'))?;
    let value = problem
        .path
        .iter()
        .try_fold(tree, |tree, key| tree.get(key).or_else(|| tree.get(key.parse::<usize>().ok()?)))?;
    let value = value.as_str()?;
    let offset = stated(&problem.message, value).or_else(|| named(&problem.message, value))?;
    // YAML indents and folds, so only what is not white space is the same in both. Counting from the
    // end passes over a block's header and an opening quote.
    let is_visible = |sign: &char| !sign.is_whitespace();
    let closing = usize::from(
        written.starts_with(['"', '\'']) && !written.trim_end().ends_with(value.trim_end().lines().last()?),
    );
    let following = value[offset..].chars().filter(is_visible).count() + closing;
    let (at, _) =
        written.char_indices().rev().filter(|(_, sign)| is_visible(sign)).nth(following.saturating_sub(1))?;
    Some(Place::at(text, word.span.start + at))
}

/// Where a message that starts `line 2, column 5 of the condition` points.
fn stated(message: &str, value: &str) -> Option<usize> {
    let (place, _) = message.split_once(" of the condition")?;
    let (line, column) = place.split_once("column ")?;
    let line: usize =
        line.strip_prefix("line ").map_or(Ok(1), |line| line.trim_end_matches(", ").parse()).ok()?;
    let start: usize = value.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    let column = value[start..].char_indices().nth(column.parse::<usize>().ok()?.checked_sub(1)?);
    Some(column.map_or(value.len(), |(at, _)| start + at))
}

/// Where the first name that a message quotes stands as a word of its own.
fn named(message: &str, value: &str) -> Option<usize> {
    let name = message.split('`').nth(1)?;
    let is_in_word = |sign: char| sign.is_alphanumeric() || sign == '_';
    let stands_alone =
        |&at: &usize| !value[..at].ends_with(is_in_word) && !value[at + name.len()..].starts_with(is_in_word);
    value.match_indices(name).map(|(at, _)| at).find(stands_alone)
}
