//! Scans a JSON object once, and collects the members that `names.tsv` knows.

use std::cell::Cell;

use super::names::{Node, ROOT, Role, Row, Usage};
use super::repeated::{self, Repeated};
use crate::etcd::{formats, json};
use crate::record::text;

/// Objects of labels inside one another, as in `resource.labels`.
const MAX_LABEL_DEPTH: usize = 3;
/// Members that may hold the line. An envelope has two or three at most.
const MAX_HOLDERS: usize = 4;
/// If no label has a known name, one with any of these words in its name identifies the etcd member.
const MEMBER_WORDS: [&str; 7] = ["etcd", "member", "node", "host", "instance", "pod", "server"];

/// A JSON member that has a row in `names.tsv`, with its value as written.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub row: Row,
    pub value: &'a str,
    /// Whether it stands in the object itself, beside any members of a parsed line.
    pub is_outermost: bool,
}

#[derive(Default)]
pub struct KnownMembers<'a> {
    best: [Option<Found<'a>>; Role::COUNT],
    /// The members that may hold the line, best first.
    pub holders: [Option<Found<'a>>; MAX_HOLDERS],
    /// Whether any has a name that only shippers use.
    pub is_shippers: bool,
    /// zap's own members.
    pub msg: Option<&'a str>,
    pub level: Option<&'a str>,
    pub has_ts: bool,
    pub has_caller: bool,
    /// Whether its caller or logger is in one of etcd's packages.
    pub is_etcds: bool,
    /// How many of `record_id` and `record_type` there are.
    record_members: u8,
}

impl<'a> KnownMembers<'a> {
    /// Reads the compact object that starts `text` and returns its length. Without one, it stays empty.
    pub fn scan(&mut self, text: &'a str) -> Option<usize> {
        let mut new_object = None;
        let length = repeated::with_recent(|recent| {
            let known = Cell::new(None::<&Repeated>);
            let known_length = |value: &[u8]| {
                known.set(recent.iter().find(|it| value.starts_with(it.object.as_bytes())));
                known.get().map(|it| it.object.len())
            };
            json::scan_with_known(text, known_length, |member| match known.take() {
                Some(known) if *known.name == *member.name => self.add_repeated(known, member.value),
                _ if member.value.starts_with('{') => {
                    new_object = self.add_object(member.name, member.value).or(new_object.take());
                }
                _ => self.add(member.name, member.value, false),
            })
        });
        if let Some(object) = new_object {
            repeated::remember(object);
        }
        // Which names count depends on `msg`, which may have come last.
        if self.msg.is_some() || length.is_none() {
            *self = Self::default();
            length?;
            json::scan(text, 0, |member| self.add(member.name, member.value, true));
        }
        length
    }

    /// Reads a nested object. Returns a cache entry if it only names the line's source, and so is likely to recur.
    fn add_object(&mut self, name: &str, object: &'a str) -> Option<Repeated> {
        self.add(name, object, false);
        let node =
            ROOT.child(name).filter(|node| !node.has(Role::Line) && object.len() <= repeated::MAX_BYTES)?;
        let mut own = Self::default();
        own.visit(node, object, 0, false);
        let place = |found: &Found<'_>| {
            let start = text::offset_in(object, found.value)?;
            found.row.role.is_name().then_some((found.row, start..start + found.value.len()))
        };
        let names = own.best.iter().flatten().map(place).collect::<Option<Vec<_>>>()?;
        let is_only_names = !names.is_empty() && own.holders[0].is_none();
        is_only_names.then(|| Repeated {
            name: name.into(),
            object: object.into(),
            names,
            is_shippers: own.is_shippers,
        })
    }

    #[inline]
    fn add_repeated(&mut self, known: &Repeated, object: &'a str) {
        self.is_shippers |= known.is_shippers;
        for (row, range) in &known.names {
            self.note(Found { row: *row, value: &object[range.clone()], is_outermost: false });
        }
    }

    #[inline]
    fn add(&mut self, name: &str, value: &'a str, is_parsed_line: bool) {
        match name {
            "msg" => self.msg = Some(value),
            "level" => self.level = Some(value),
            "ts" => self.has_ts = true,
            "caller" | "logger" => {
                self.has_caller = true;
                self.is_etcds |= json::string(value).is_some_and(formats::is_etcd_package);
            }
            "record_id" | "record_type" => self.record_members = self.record_members.saturating_add(1),
            _ => match ROOT.child(name) {
                Some(node) if is_parsed_line && !is_added_to_line(name, value) => {
                    self.note_level(node, value);
                }
                Some(node) => self.visit(node, value, 0, false),
                None if is_parsed_line => {}
                None => self.add_dotted_label(name, value),
            },
        }
    }

    /// A label whose name starts with its object's, as the column `resource.labels.pod_name` does.
    fn add_dotted_label(&mut self, name: &str, value: &'a str) {
        let mut label = name;
        while let Some((outer, inner)) = label.split_once('.')
            && ROOT.child(outer).is_some_and(|node| node.has(Role::Labels))
        {
            label = inner;
        }
        if label.len() < name.len() {
            self.add_label(label, value, 1);
        }
    }

    fn note_level(&mut self, node: &Node, value: &'a str) {
        if let Some(&row) = node.rows.iter().find(|row| row.role == Role::Level) {
            self.note(Found { row, value, is_outermost: true });
        }
    }

    fn visit(&mut self, node: &Node, value: &'a str, depth: usize, only_names: bool) {
        let is_object = value.starts_with('{');
        for &row in node.rows.iter().filter(|row| !only_names || row.role.is_name()) {
            let found = Found { row, value, is_outermost: depth == 0 };
            match row.role {
                Role::Line => self.note_holder(found),
                Role::Labels | Role::Unused => {}
                _ if is_object => continue,
                _ => self.note(found),
            }
            self.is_shippers |= row.usage == Usage::Shipper;
        }
        if !is_object || depth == MAX_LABEL_DEPTH {
            return;
        }
        if node.has(Role::Labels) {
            json::scan(value, 0, |label| self.add_label(label.name, label.value, depth + 1));
        } else if node.has_children() {
            json::scan(value, 0, |member| {
                if let Some(child) = node.child(member.name) {
                    self.visit(child, member.value, depth + 1, only_names);
                }
            });
        }
    }

    /// `value` is JSON, or the plain text of a label that was never in JSON.
    pub fn add_label(&mut self, name: &str, value: &'a str, depth: usize) {
        match ROOT.child(name) {
            Some(node) => self.visit(node, value, depth, true),
            None if MEMBER_WORDS.iter().any(|word| name.contains(word)) && !value.starts_with('{') => {
                let row = Row { role: Role::Member, usage: Usage::Label, rank: u8::MAX, is_exact: false };
                self.note(Found { row, value, is_outermost: false });
            }
            None => {}
        }
    }

    fn note(&mut self, found: Found<'a>) {
        let best = &mut self.best[found.row.role as usize];
        let is_empty = matches!(found.value, "\"\"" | "null" | "" | "\"0\"");
        if !is_empty && best.is_none_or(|best| found.row.rank < best.row.rank) {
            *best = Some(found);
        }
    }

    fn note_holder(&mut self, found: Found<'a>) {
        let is_later = |holder: &Option<Found<'_>>| holder.is_none_or(|it| it.row.rank > found.row.rank);
        if let Some(place) = self.holders.iter().position(is_later) {
            self.holders[place..].rotate_right(1);
            self.holders[place] = Some(found);
        }
    }

    pub fn get(&self, role: Role) -> Option<Found<'a>> {
        self.best[role as usize]
    }

    /// Still escaped, and empty if absent. Of a list, as Elasticsearch's `fields` has, the first will do.
    pub fn text(&self, role: Role) -> &'a str {
        self.get(role).map_or("", |found| json::first_text(found.value).unwrap_or(found.value))
    }

    pub fn has_names(&self) -> bool {
        self.best.iter().flatten().any(|found| found.row.role.is_name())
    }

    pub fn is_record(&self) -> bool {
        self.record_members == 2 && self.get(Role::Time).is_some()
    }
}

/// Whether a member beside those of a parsed line is the agent's, and not etcd's.
pub fn is_added_to_line(name: &str, value: &str) -> bool {
    let Some(node) = ROOT.child(name) else { return false };
    let is_agents = |row: &Row| match (row.role, row.usage) {
        // etcd has a `path` of its own, and a `file`.
        (Role::File, _) => is_log_file(value),
        (Role::Line, Usage::Shared) => value.starts_with("\"{") || value.starts_with('{'),
        (_, Usage::Label) => value.starts_with('{'),
        (_, Usage::Shipper | Usage::Shared) => true,
    };
    node.rows.iter().any(is_agents) || node.has_children() && value.starts_with('{')
}

pub fn is_log_file(path: &str) -> bool {
    path.contains(".log") || path.contains("/var/log/") || path.contains("\\/var\\/log\\/")
}
