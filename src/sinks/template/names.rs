//! Topics, indices, paths and URIs that depend on the record.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Cap, Part, Template, cap_fault};
use crate::options::Fault;
use crate::record::Record;

const ABSENT: &str = "none";
const OVERFLOW: &str = "overflow";
/// Limit: Bytes of a field's value in a templated topic, index, path, URI, tenant or header. A longer value is cut,
/// and ends in a hash.
const MAX_WORD_BYTES: usize = 64;
const _: () = assert!(Naming::ANY_FIELD.len() == MAX_WORD_BYTES);
const HASH_DIGITS: usize = 8;
const CAP_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// How a field's value is sanitised for use in a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Plain,
    LowerCase,
    /// A value that had to be changed ends in a hash, so that two tenants never get the same name.
    Distinct,
}

/// An option that holds the template of a name.
pub struct Naming {
    pub path: &'static [&'static str],
    /// The option that limits how many names there are.
    pub cap_key: &'static str,
    pub has_dates: bool,
    pub spelling: Spelling,
    /// Validates a name, in which [`Self::ANY_FIELD`] stands for each field.
    pub is_valid: fn(&str) -> bool,
    pub rule: &'static str,
}

impl Naming {
    /// A placeholder with the greatest length that a field's value can have in a name.
    pub const ANY_FIELD: &str = "any-field-any-field-any-field-any-field-any-field-any-field-any-";

    pub fn check(&self, text: &str, most: usize) -> Vec<Fault> {
        let why = Template::parse(text).map_or_else(Some, |template| {
            let longest = template.filled_with(Self::ANY_FIELD);
            let longest = self.dated(Template(vec![Part::Text(longest)])).filled_with("0000-00-00");
            let counts = if template.is_constant() {
                String::new()
            } else {
                format!("; a field counts as {MAX_WORD_BYTES} bytes")
            };
            (!(self.is_valid)(&longest)).then(|| format!("{}{counts}", self.rule))
        });
        why.map(|why| Fault::new(self.path, why)).into_iter().chain(cap_fault(self.cap_key, most)).collect()
    }

    pub fn names(&self, text: &str, most: usize) -> anyhow::Result<Names> {
        let template = self.dated(Template::parse(text).map_err(anyhow::Error::msg)?);
        let warning = format!(
            "`{}` makes more than {most} names, so further ones have `{OVERFLOW}` for each field; \
             use fields with fewer values, or raise `{}`",
            self.path.join("."),
            self.cap_key
        );
        Ok(Names {
            overflow: template.filled_with(OVERFLOW).into(),
            is_constant: template.is_constant(),
            spelling: self.spelling,
            template,
            cap: Cap::new(most, CAP_WINDOW, warning),
        })
    }

    fn dated(&self, template: Template) -> Template {
        if self.has_dates { template.with_dates() } else { template }
    }
}

/// Gives each record its name.
pub struct Names {
    template: Template,
    is_constant: bool,
    spelling: Spelling,
    overflow: Arc<str>,
    cap: Cap,
}

impl Names {
    /// The name, if all records have the same.
    pub fn constant(&self) -> Option<&str> {
        self.is_constant.then_some(&self.overflow)
    }

    /// One of the names that records can get.
    pub fn example(&self) -> &str {
        &self.overflow
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    /// The name for a single record.
    pub fn of(&self, record: Record<'_>) -> Arc<str> {
        let mut found = Vec::new();
        let index = self.of_batch(&mut found).index(record);
        found.swap_remove(index)
    }

    pub fn of_batch<'a>(&'a self, found: &'a mut Vec<Arc<str>>) -> BatchNames<'a> {
        found.extend(self.is_constant.then(|| Arc::clone(&self.overflow)));
        BatchNames { names: self, found, positions: HashMap::default(), name: Vec::new() }
    }

    /// Appends a field's value, sanitised so that it is valid in any name and cannot start a hidden or internal one.
    fn write_word(&self, whole: &str, out: &mut Vec<u8>) {
        let text = whole.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let start = out.len();
        out.extend(text.chars().take(MAX_WORD_BYTES + 1).map(|c| match c {
            'A'..='Z' if self.spelling == Spelling::LowerCase => c.to_ascii_lowercase() as u8,
            'A'..='Z' | 'a'..='z' | '0'..='9' | '.' | '-' => c as u8,
            _ => b'_',
        }));
        let is_ambiguous = self.spelling == Spelling::Distinct && out[start..] != *whole.as_bytes();
        if text.is_empty() {
            out.extend_from_slice(ABSENT.as_bytes());
        }
        // Long values, such as paths, often differ only at the end.
        if is_ambiguous || out.len() - start > MAX_WORD_BYTES {
            let text = if is_ambiguous { whole } else { text };
            out.truncate(start + MAX_WORD_BYTES - HASH_DIGITS - 1);
            out.extend(format!("-{:0HASH_DIGITS$x}", xxh3_64(text.as_bytes()) as u32).bytes());
        }
    }
}

/// The names of one batch. Its map has at most an entry for each record.
pub struct BatchNames<'a> {
    names: &'a Names,
    found: &'a mut Vec<Arc<str>>,
    positions: HashMap<Arc<str>, usize>,
    name: Vec<u8>,
}

impl BatchNames<'_> {
    /// The position of the record's name among those found, each of which is there once.
    #[inline]
    pub fn index(&mut self, record: Record<'_>) -> usize {
        if self.names.is_constant { 0 } else { self.look_up(record) }
    }

    pub fn name(&self, index: usize) -> &str {
        &self.found[index]
    }

    fn look_up(&mut self, record: Record<'_>) -> usize {
        let names = self.names;
        self.name.clear();
        names.template.write_with(record, &mut self.name, |text, out| names.write_word(text, out));
        let name = String::from_utf8_lossy(&self.name);
        if let Some(&position) = self.positions.get(&*name) {
            return position;
        }
        let name = Some(name.into()).filter(|name| names.cap.admits(name));
        *self.positions.entry(name.unwrap_or_else(|| Arc::clone(&names.overflow))).or_insert_with_key(
            |name| {
                self.found.push(Arc::clone(name));
                self.found.len() - 1
            },
        )
    }
}
