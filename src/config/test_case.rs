//! A test, as it is written in a pipeline file.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::conditions::Condition;
use crate::options::{Fault, Mention, Name};

/// Some of a record's fields. `null` stands for an absent one.
pub type ExpectedFields = Map<String, Value>;

/// Lines of log, and what should become of them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// What the test shows.
    pub name: String,
    /// Each is one member's log. Several are merged by time.
    pub inputs: Vec<Input>,
    /// What should reach some sinks, or leave some transforms.
    #[serde(default)]
    pub outputs: Vec<Expectation>,
    /// Sinks that nothing should reach, and transforms that nothing should leave.
    #[serde(default)]
    pub no_outputs_from: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The source that it stands in for. Default: the only one.
    pub insert_at: Option<String>,
    /// For an `http`, `kafka` or `host` source: the cluster that the sender names. Default: none.
    pub cluster_name: Option<String>,
    /// The lines themselves: what a file would hold, or what a sender would push.
    pub lines: Option<String>,
    /// Or a file, folder, archive or glob, from the pipeline file's folder.
    pub file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    /// A sink, a transform, or `router.output`.
    pub extract_from: String,
    /// Looks only at the records that meet this condition. Default: at all.
    #[serde(rename = "where")]
    pub selection: Option<Condition>,
    /// There are exactly this many records.
    pub count: Option<usize>,
    /// There are this many or more.
    pub at_least: Option<usize>,
    /// There are this many or fewer.
    pub at_most: Option<usize>,
    /// These are the records, in order. Each gives the fields to compare; `null` means absent.
    pub records: Option<Vec<ExpectedFields>>,
    /// For each of these, some record has those fields.
    #[serde(default)]
    pub contains: Vec<ExpectedFields>,
    /// There are records, and every one meets each of these conditions.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl Case {
    pub fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.inputs.is_empty() {
            faults.push(Fault::new(&["inputs"], "a test needs at least one"));
        }
        if self.outputs.is_empty() && self.no_outputs_from.is_empty() {
            faults.push(Fault::new(&[], "the test expects nothing; give `outputs` or `no_outputs_from`"));
        }
        for (index, input) in self.inputs.iter().enumerate() {
            // With no line at all, `no_outputs_from` would hold for any pipeline.
            let has_lines = input.lines.as_ref().is_some_and(|lines| !lines.trim().is_empty());
            if has_lines == input.file.is_some() {
                faults.push(Fault::new(&["inputs", &index.to_string()], "give either `lines` or `file`"));
            }
        }
        for (index, _) in self.outputs.iter().enumerate().filter(|(_, output)| output.is_empty()) {
            let advice = "this expects nothing; give `count`, `at_least`, `at_most`, `records`, `contains` or `conditions`";
            faults.push(Fault::new(&["outputs", &index.to_string()], advice));
        }
        for (index, _) in self.outputs.iter().enumerate().filter(|(_, output)| output.at_least == Some(0)) {
            let advice = "this cannot fail; write 1 or more, or `count: 0` for no records";
            faults.push(Fault::new(&["outputs", &index.to_string(), "at_least"], advice));
        }
        faults
    }

    /// Where it looks at the records, each place once.
    pub fn taps(&self) -> Vec<&str> {
        let all = self.outputs.iter().map(|output| &output.extract_from).chain(&self.no_outputs_from);
        let mut taps: Vec<&str> = all.map(String::as_str).collect();
        taps.sort_unstable();
        taps.dedup();
        taps
    }
}

impl Expectation {
    fn is_empty(&self) -> bool {
        [self.count, self.at_least, self.at_most] == [None; 3]
            && self.records.is_none()
            && self.contains.is_empty()
            && self.conditions.is_empty()
    }

    pub fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Vec::new();
        let mut add = |condition: &Condition, path: &[&str]| {
            mentions.extend(condition.mentions(path));
        };
        self.selection.iter().for_each(|condition| add(condition, &["where"]));
        for (index, condition) in self.conditions.iter().enumerate() {
            add(condition, &["conditions", &index.to_string()]);
        }
        for (key, expected_records) in
            [("records", self.records.as_deref()), ("contains", Some(&self.contains[..]))]
        {
            for (index, expected) in expected_records.into_iter().flatten().enumerate() {
                let at = |(field, _): (String, _)| {
                    Name::Field(field.clone()).at(&[key, &index.to_string(), &field])
                };
                mentions.extend(leaves(expected).into_iter().map(at));
            }
        }
        mentions
    }
}

/// Objects are compared member by member, so `incident: { kind: x }` is `incident.kind: x`.
pub fn leaves(expected: &ExpectedFields) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (name, value) in expected {
        match value.as_object().filter(|members| !members.is_empty()) {
            Some(members) => {
                found.extend(leaves(members).into_iter().map(|(path, leaf)| (format!("{name}.{path}"), leaf)))
            }
            None => found.push((name.clone(), value)),
        }
    }
    found
}
