//! `names.tsv` as a tree, in which a member's name is looked up.

use std::sync::LazyLock;

use foldhash::HashMap;

/// What a member of an envelope holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Line,
    Time,
    Cluster,
    Node,
    Namespace,
    Pod,
    Container,
    File,
    Member,
    Program,
    Priority,
    Transport,
    Output,
    Partial,
    LastPart,
    Level,
    SourceType,
    Labels,
    Unused,
}

impl Role {
    pub const COUNT: usize = Self::Unused as usize + 1;

    /// Whether it identifies the line's source.
    pub fn is_name(self) -> bool {
        (Self::Cluster as usize..=Self::Member as usize).contains(&(self as usize))
    }
}

/// Who uses a name. `names.tsv` says what follows from that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Shipper,
    Shared,
    Label,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub role: Role,
    pub usage: Usage,
    /// The lower wins.
    pub rank: u8,
    /// For a time: whether it was taken as the line was written.
    pub is_exact: bool,
}

/// One name, with its rows and the names inside it.
#[derive(Debug, Default)]
pub struct Node {
    pub rows: Vec<Row>,
    children: HashMap<Box<str>, Node>,
}

pub static ROOT: LazyLock<Node> = LazyLock::new(|| {
    let mut root = Node::default();
    let lines = include_str!("names.tsv").lines().filter(|line| !line.starts_with('#'));
    for (rank, line) in (0..).zip(lines) {
        let (path, row) = read_row(line, rank).unwrap_or_else(|| panic!("names.tsv has a bad row: {line}"));
        root.insert(path, row);
        if path.contains('.') {
            root.insert(&path.replace('.', "_"), row);
        }
    }
    root
});

fn read_row(line: &str, rank: u8) -> Option<(&str, Row)> {
    let [role_name, path, usage] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
    let role = match role_name {
        "line" => Role::Line,
        "time" | "exact_time" => Role::Time,
        "cluster" => Role::Cluster,
        "node" => Role::Node,
        "namespace" => Role::Namespace,
        "pod" => Role::Pod,
        "container" => Role::Container,
        "file" => Role::File,
        "member" => Role::Member,
        "program" => Role::Program,
        "priority" => Role::Priority,
        "transport" => Role::Transport,
        "output" => Role::Output,
        "partial" => Role::Partial,
        "last_part" => Role::LastPart,
        "level" => Role::Level,
        "source_type" => Role::SourceType,
        "labels" => Role::Labels,
        "unused" => Role::Unused,
        _ => return None,
    };
    let usage = match usage {
        "shipper" => Usage::Shipper,
        "shared" => Usage::Shared,
        "label" => Usage::Label,
        _ => return None,
    };
    Some((path, Row { role, usage, rank, is_exact: role_name == "exact_time" }))
}

impl Node {
    /// Inserts `row` under every split of `path` into nested names, as any of its dots may be part of a name.
    fn insert(&mut self, path: &str, row: Row) {
        self.children.entry(path.into()).or_default().rows.push(row);
        for (dot, _) in path.match_indices('.') {
            self.children.entry(path[..dot].into()).or_default().insert(&path[dot + 1..], row);
        }
    }

    #[inline]
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.get(name)
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn has(&self, role: Role) -> bool {
        self.rows.iter().any(|row| row.role == role)
    }
}
