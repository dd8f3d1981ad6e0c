//! Text with `{{ field }}` in it, for labels, metadata and keys.

use std::io::Write;

use crate::record::Record;

/// Fields that all unedited records with one origin and one `record_type` share.
const STEADY: &[&str] = &[
    "instance",
    "record_type",
    "cluster_name",
    "labels",
    "cluster_id",
    "member_id",
    "member_name",
    "etcd_version",
    "node_name",
    "pod_namespace",
    "pod_name",
    "container_name",
    "log_stream",
    "log_file",
];

/// Appends a field that is read without a search by name or an allocation, if the record has it.
type Shortcut = fn(Record<'_>, &mut Vec<u8>);

const SHORTCUTS: &[(&str, Shortcut)] = &[
    ("instance", |record, out| out.extend_from_slice(record.origin.instance.as_bytes())),
    ("level", |record, out| out.extend_from_slice(record.fields.level.name().as_bytes())),
    ("event_name", |record, out| out.extend_from_slice(record.fields.event_name.as_bytes())),
    ("record_id", |record, out| out.extend_from_slice(record.fields.record_id.hex().as_flattened())),
    ("incident_id", |record, out| {
        if let Some(stamp) = record.fields.incident_stamp {
            out.extend_from_slice(stamp.id.hex().as_flattened());
        }
    }),
    ("tags", |record, out| {
        for (index, tag) in record.tags().enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(tag.as_bytes());
        }
    }),
];

enum Part {
    Text(String),
    Field { name: String, shortcut: Option<Shortcut> },
}

pub struct Template(Vec<Part>);

impl Template {
    pub fn parse(mut rest: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((text, opened)) = rest.split_once("{{") {
            let (name, after) = opened.split_once("}}").ok_or("`{{` has no `}}` after it")?;
            // Vector's templates may start a field with a dot.
            let name = name.trim().trim_start_matches('.');
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == '{') {
                return Err("write one field's name between the braces, like {{ member_name }}".into());
            }
            parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
            parts.extend(Self::field(name).0);
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.to_owned())));
        Ok(Self(parts))
    }

    pub fn field(name: &str) -> Self {
        let shortcut = SHORTCUTS.iter().find(|(known, _)| *known == name).map(|(_, shortcut)| *shortcut);
        Self(vec![Part::Field { name: name.to_owned(), shortcut }])
    }

    pub fn is_constant(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Whether the result is the same for all unedited records with one origin and `record_type`.
    pub fn is_steady(&self) -> bool {
        self.0.iter().all(|part| match part {
            Part::Text(_) => true,
            Part::Field { name, .. } => STEADY.contains(&name.split('.').next().unwrap_or(name)),
        })
    }

    /// Appends at most `most_bytes` of UTF-8, or nothing if a field is absent or empty.
    /// Returns the length of what it appended.
    #[inline]
    pub fn write(&self, record: Record<'_>, most_bytes: usize, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        for part in &self.0 {
            let before = out.len();
            match part {
                Part::Text(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field { shortcut: Some(write), .. } if !record.is_edited() => write(record, out),
                Part::Field { name, .. } => write_by_name(record, name, out),
            }
            if out.len() == before {
                out.truncate(start);
                return 0;
            }
        }
        let mut end = out.len().min(start + most_bytes);
        while out.get(end).is_some_and(|byte| byte & 0xc0 == 0x80) {
            end -= 1;
        }
        out.truncate(end);
        end - start
    }
}

fn write_by_name(record: Record<'_>, name: &str, out: &mut Vec<u8>) {
    match record.get(name) {
        Some(value) => write!(out, "{value}").expect("writing to memory cannot fail"),
        None if name == "instance" => out.extend_from_slice(record.origin.instance.as_bytes()),
        None => {}
    }
}
