//! The fields and tags that options speak of, so that a misspelt one is found before the run.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    /// As in [`crate::Record::get`]: `etcd.took` reaches into an object.
    Field(String),
    Tag(String),
    /// The records that open, update and close incidents.
    IncidentEvents,
}

/// A name that must be one of etcdship's own, or be added by a transform upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    /// The keys that lead from the component to the option that has it.
    pub path: Vec<String>,
    pub name: Name,
    /// It stands where a text could, so its quotes may have been forgotten.
    pub may_be_text: bool,
}

impl Name {
    pub fn at(self, path: &[&str]) -> Mention {
        Mention { path: path.iter().map(|&key| key.to_owned()).collect(), name: self, may_be_text: false }
    }
}
