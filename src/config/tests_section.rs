//! Reads the `tests` section, and checks it against the components.

use serde_json::Value;

use super::components::{Declared, Role};
use super::problem::{Problem, choices};
use super::reader::Reader;
use super::test_case::Case;
use super::{names, topology};
use crate::options::{Fault, Mention};

pub fn read(tests: Vec<Value>, components: &[Declared], problems: &mut Vec<Problem>) -> Vec<Case> {
    let mut cases = Vec::new();
    for (index, test) in tests.into_iter().enumerate() {
        let mut reader = Reader::at(&["tests", &index.to_string()], problems);
        let Some(case) = reader.read::<Case>(test, |test| serde_path_to_error::deserialize(test)) else {
            continue;
        };
        reader.report_faults(case.check());
        reader.report_faults(misplaced(&case, components));
        let mut mentions = Vec::new();
        for (index, output) in case.outputs.iter().enumerate() {
            let from_the_top = |Mention { path, name, may_be_text }| {
                let keys = [vec!["outputs".to_owned(), index.to_string()], path].concat();
                Mention { path: reader.full_path(&keys), name, may_be_text }
            };
            let of_output: Vec<_> = output.mentions().into_iter().map(from_the_top).collect();
            mentions.extend(topology::producer(&output.extract_from, components).map(|at| (of_output, at)));
        }
        mentions.iter().for_each(|(mentions, at)| names::check(mentions, *at, components, problems));
        cases.push(case);
    }
    cases
}

/// The places where the test cannot put lines in, or look at records.
fn misplaced(case: &Case, components: &[Declared]) -> Vec<Fault> {
    let sources = components.iter().filter(|component| component.role == Role::Source);
    let sources: Vec<&str> = sources.map(|source| source.name.as_str()).collect();
    let mut faults = Vec::new();
    for (index, input) in case.inputs.iter().enumerate() {
        if input.cluster_name.is_some() && !super::reach::is_pushed_to(input.insert_at.as_deref(), components)
        {
            let why = "only a sender to an `http`, `kafka` or `host` source names its cluster";
            faults.push(Fault::new(&["inputs", &index.to_string(), "cluster_name"], why));
        }
        let message = match input.insert_at.as_deref() {
            None if sources.len() > 1 => {
                format!("say which source this stands in for: {}", sources.join(", "))
            }
            Some(name) if !sources.contains(&name) => {
                format!("there is no source `{name}`{}", choices(name, &sources))
            }
            _ => continue,
        };
        faults.push(Fault::new(&["inputs", &index.to_string(), "insert_at"], message));
    }
    let mut check = |name: &str, path: &[&str]| {
        let lines = || format!("`{name}` gives lines, not records; name a transform or a sink");
        let others = components.iter().filter(|component| component.role != Role::Source);
        let why = sources.contains(&name).then(lines).or_else(|| topology::absence(name, components, others));
        faults.extend(why.map(|why| Fault::new(path, why)));
    };
    for (index, output) in case.outputs.iter().enumerate() {
        check(&output.extract_from, &["outputs", &index.to_string(), "extract_from"]);
    }
    for (index, name) in case.no_outputs_from.iter().enumerate() {
        check(name, &["no_outputs_from", &index.to_string()]);
    }
    faults
}
