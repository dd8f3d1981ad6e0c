//! JSON as spans of the line.
//!
//! [`scan`] takes only the compact spelling that zap writes. Any other goes through serde_json in
//! [`normalize`], which rewrites it in that spelling, so that everything after has one form to read.

mod normalize;
mod scan;
#[cfg(test)]
mod tests;

pub use normalize::{Normalized, normalize, normalize_tail};
pub use scan::{
    Found, expect_string, find_in_object, find_members, past_string, past_value, scan, scan_members,
    scan_with_known, strings,
};

/// Limit: Nesting of JSON in a line. A deeper value is kept as text, and `parse_problem` is `too_deep`.
///
/// etcd's own lines go three deep.
const MAX_DEPTH: usize = 16;

/// The escaped text of a value that is a string.
#[inline]
pub fn string(value: &str) -> Option<&str> {
    value.strip_prefix('"')?.strip_suffix('"')
}

/// The value of the first member called `name`, among members written without their braces.
pub fn member<'a>(members: &'a str, name: &str) -> Option<&'a str> {
    let mut found = None;
    scan_members(members, 0, |member| {
        if found.is_none() && member.name == name {
            found = Some(member.value);
        }
    });
    found
}

/// Like [`member`], for a string, or a list of strings of which the first will do.
pub fn member_text<'a>(members: &'a str, name: &str) -> Option<&'a str> {
    first_text(member(members, name)?)
}

/// A string, or the first of a list of strings, unless it is empty.
pub fn first_text(value: &str) -> Option<&str> {
    string(value).or_else(|| strings(value).next()).filter(|text| !text.is_empty())
}
