//! Checks that what a component reads is not lost, or never made, on every path that leads to it.

use std::collections::BTreeSet;

use super::Problem;
use super::components::{Declared, Role};
use super::topology::producer;
use crate::options::{Mention, Name};

/// The sources that can take records from an earlier etcdship.
const RELAYS: [&str; 3] = ["http", "kafka", "host"];
/// The transforms that make records of their own, whatever was removed before them.
const MAKERS: [&str; 2] = ["incidents", "condense"];

pub fn is_pushed_to(source: Option<&str>, components: &[Declared]) -> bool {
    let mut sources = components.iter().filter(|it| it.role == Role::Source);
    sources
        .find(|it| source.is_none_or(|name| name == it.name))
        .is_some_and(|it| RELAYS.contains(&it.kind.as_str()))
}

pub fn check(component: &Declared, components: &[Declared], problems: &mut Vec<Problem>) {
    for Mention { path, name, .. } in &component.mentions {
        // One of its own rules may add what another reads.
        let is_own = matches!(name, Name::Tag(_)) && component.additions.contains(name);
        let problem = loss(name, component, components).map(|why| Problem::at(&[], why).below(path));
        if let Some(problem) = problem.filter(|problem| !is_own && !problems.contains(problem)) {
            problems.push(problem);
        }
    }
}

/// Why no record with `name` can reach `reader`, if that is certain.
fn loss(name: &Name, reader: &Declared, components: &[Declared]) -> Option<String> {
    let (mut seen, mut waiting) = (BTreeSet::new(), Vec::from_iter(&reader.inputs));
    let (mut remover, mut has_source) = (None, false);
    while let Some(input) = waiting.pop() {
        let at = producer(input, components)?;
        let component = &components[at];
        if may_give(component, name) {
            return None;
        } else if component.removals.iter().any(|removed| covers(removed, name)) {
            remover = Some(&component.name);
        } else if seen.insert(at) {
            has_source |= component.role == Role::Source;
            waiting.extend(&component.inputs);
        }
    }
    Some(match (name, remover) {
        (Name::IncidentEvents, Some(remover)) => {
            format!("no incident event can get here; `{remover}` drops them all")
        }
        (Name::IncidentEvents, None) if has_source => {
            "no incident event can get here; put an `incidents` transform upstream".to_owned()
        }
        (Name::Field(name) | Name::Tag(name), Some(remover)) => {
            format!("no record has `{name}` here; `{remover}` renames or removes it")
        }
        _ => return None,
    })
}

fn may_give(component: &Declared, name: &Name) -> bool {
    let kind = component.kind.as_str();
    match (component.role, name) {
        (Role::Source, Name::IncidentEvents) => RELAYS.contains(&kind),
        (Role::Source | Role::Unknown, _) => true,
        (_, Name::IncidentEvents) => kind == "incidents",
        _ if !component.is_whole || MAKERS.contains(&kind) => true,
        _ => component.additions.iter().any(|added| covers(added, name) || covers(name, added)),
    }
}

/// Whether `part` is `whole`, or is inside it.
fn covers(whole: &Name, part: &Name) -> bool {
    match (whole, part) {
        _ if whole == part => true,
        (Name::Field(whole), Name::Field(part)) => {
            part.strip_prefix(whole.as_str()).is_some_and(|rest| rest.starts_with('.'))
        }
        (Name::Field(whole), Name::Tag(_)) => whole == "tags",
        _ => false,
    }
}
