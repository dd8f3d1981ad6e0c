//! A test, as it is written in a pipeline file.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::conditions::Condition;
use crate::options::{Fault, Mention, Name};

/// Some of a record's fields. `null` stands for an absent one.
pub type ExpectedFields = Map<String, Value>;

/// A test gives lines of log and says what should become of them. `etcdship test` runs them through the real
/// transforms, which start afresh for each test. It builds no source or sink, leaves `state_dir` alone and needs no
/// network. `validate` and `run` check the tests, but do not run them.
///
/// A test that cannot fail is an error: one that expects nothing, or names a field, tag or component that does not
/// exist. A failure names the line of its expectation. In a diff, `*` starts a record, `-` is what was expected and
/// `+` is what arrived.
///
/// A test sees records as they reach a sink, not the labels, bodies or alerts that the sink makes of them. Its input
/// is finite even for a source with `follow`. Time passes only in the lines; at their end, `condense` releases what
/// it holds and open incidents become `ongoing`. `since: 15m` still counts back from now.
///
/// Variables are substituted as for `run`, in the tests too. One without a default must be set, though to anything if
/// only a sink reads it. A transform's secret file is read.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// What the test shows.
    pub name: String,
    /// The logs to read. Each is one member's log, in any format, and several are merged by time.
    pub inputs: Vec<Input>,
    /// What should reach some sinks, or leave some transforms. Everything that an item gives must hold.
    #[serde(default)]
    pub outputs: Vec<Expectation>,
    /// Sinks that no record should reach, and transforms that no record should leave.
    #[serde(default)]
    pub no_outputs_from: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The source that this input stands in for. For an `http`, `kafka` or `host` source, the input is one request or
    /// message, and can hold envelopes and a sidecar's records. Default: the only source.
    pub insert_at: Option<String>,
    /// For an `http`, `kafka` or `host` source: the cluster that the sender or its token names. Default: none.
    pub cluster_name: Option<String>,
    /// The lines themselves: what a file would hold, or what a sender would push.
    pub lines: Option<String>,
    /// In place of `lines`: a file, folder, archive or glob, relative to the pipeline file.
    pub file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    /// A sink, for the records that reach it, or a transform or `router.output`, for the records that leave it.
    pub extract_from: String,
    /// Considers only the records that meet this condition, such as `record_type == "log"` to leave out incident
    /// events. With `count: 0`, it asserts that no record meets it. Default: all records.
    #[serde(rename = "where")]
    pub selection: Option<Condition>,
    /// There are exactly this many records.
    pub count: Option<usize>,
    /// There are at least this many records. 0 is refused, as it cannot fail.
    pub at_least: Option<usize>,
    /// There are at most this many records.
    pub at_most: Option<usize>,
    /// These are the records, in order. Only the fields given are compared, and `null` means absent. Objects are
    /// compared member by member, so `incident: { kind: latency }` is the same as `incident.kind: latency`. Times are
    /// compared as instants. Lists such as `tags` must be equal; for one tag, use a condition.
    pub records: Option<Vec<ExpectedFields>>,
    /// Each of these is among the records, compared as for `records`.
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

    /// The components whose records the test looks at, each once.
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
