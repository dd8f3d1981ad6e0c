use std::fmt;

use super::masking;
use crate::wording;

/// Limit: Faults that are shown for a pipeline file. The rest show once those are fixed.
///
/// No more than this are looked for in one component either.
pub const MAX_PROBLEMS: usize = 100;

/// A fault, and the keys that lead to it from the top of the pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: Vec<String>,
    pub message: String,
    /// Whether the fault is in the last key itself, rather than in its value.
    pub in_key: bool,
}

impl Problem {
    pub fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|&key| key.to_owned()).collect(),
            message: message.into(),
            in_key: false,
        }
    }

    pub fn at_key(path: &[&str], message: impl Into<String>) -> Self {
        Self { in_key: true, ..Self::at(path, message) }
    }

    /// The same problem, for a path that goes on with `keys`.
    pub fn below(mut self, keys: &[String]) -> Self {
        self.path.extend_from_slice(keys);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.path.iter().map(|key| masking::key(key)).collect();
        match keys.is_empty() {
            true => f.write_str(&self.message),
            false => write!(f, "{}: {}", keys.join("."), self.message),
        }
    }
}

/// The end of a message about an unknown name: the one that was meant, or else all of them.
pub fn choices(given: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    match wording::suggestion(given, known.iter().copied()) {
        hint if hint.is_empty() && !known.is_empty() => format!("; expected one of {}", known.join(", ")),
        hint => hint,
    }
}
