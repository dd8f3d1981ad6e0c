//! Checks how the components are joined.

use super::components::{Declared, Role};
use super::problem::{Problem, choices};
use crate::wording;

/// The output of a router for the records that no other takes. Nothing need read it.
const UNMATCHED: &str = "_unmatched";

/// The index of the component that produces `input`, which may be `router.output`.
pub fn producer(input: &str, components: &[Declared]) -> Option<usize> {
    let name = input.split_once('.').map_or(input, |(router, _)| router);
    components.iter().position(|component| component.name == input || component.name == name)
}

/// Why nothing can be read from `input`, if that is so. `known` are the names to suggest.
pub fn absence<'a>(
    input: &str,
    components: &[Declared],
    known: impl Iterator<Item = &'a Declared>,
) -> Option<String> {
    let Some(component) = producer(input, components).map(|index| &components[index]) else {
        let names: Vec<String> = known.flat_map(Declared::output_names).collect();
        let hint = choices(input, &names);
        return Some(format!("there is no component `{input}`{hint}"));
    };
    let (name, outputs) = (&component.name, component.output_names());
    match component.role {
        _ if outputs.iter().any(|output| output == input) => None,
        Role::Unknown => None,
        Role::Router if !component.is_whole => None,
        Role::Router if input == name => {
            Some(format!("`{name}` has named outputs; write one of {}", outputs.join(", ")))
        }
        Role::Router => {
            let output = &input[name.len() + 1..];
            let hint = match wording::closest(output, component.outputs.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean `{name}.{meant}`?"),
                None => format!("expected one of {}", outputs.join(", ")),
            };
            Some(format!("`{name}` has no output `{output}`; {hint}"))
        }
        _ => Some(format!("`{name}` has no named outputs; did you mean `{name}`?")),
    }
}

/// Returns the components' indices, with inputs before their consumers.
pub fn check(components: &[Declared], problems: &mut Vec<Problem>) -> Vec<usize> {
    for (section, role) in [("sources", Role::Source), ("sinks", Role::Sink)] {
        if !components.iter().any(|component| component.role == role) {
            problems.push(Problem::at_key(&[section], "a pipeline needs at least one"));
        }
    }
    for (index, component) in components.iter().enumerate() {
        let path = [component.section.as_str(), &component.name];
        if let Some(first) = components[..index].iter().find(|other| other.name == component.name) {
            problems.push(Problem::at_key(&path, format!("the name is taken in `{}`", first.section)));
        }
        let reads_stdin = |other: &&Declared| other.role == Role::Source && other.kind == "stdin";
        if let Some(first) = components[..index].iter().find(reads_stdin).filter(|_| reads_stdin(&component))
        {
            problems.push(Problem::at_key(&path, format!("`{}` already reads standard input", first.name)));
        }
        for (position, input) in component.inputs.iter().enumerate() {
            let others =
                components.iter().filter(|other| other.role != Role::Sink && other.name != component.name);
            let fault = match absence(input, components, others) {
                _ if component.inputs[..position].contains(input) => {
                    Some(format!("`{input}` is listed twice"))
                }
                None => {
                    producer(input, components).and_then(|at| misfit(&components[at], component, components))
                }
                absence => absence,
            };
            problems.extend(
                fault.map(|fault| Problem::at(&[path[0], path[1], "inputs", &position.to_string()], fault)),
            );
        }
    }
    if let Some(read) = meant_inputs(components) {
        problems.extend(components.iter().flat_map(|component| unread(component, &read)));
    }
    let mut order = Vec::new();
    (0..components.len()).for_each(|index| visit(index, components, &mut Vec::new(), &mut order, problems));
    order
}

/// Every input, with misspelt names corrected so that one typo is one fault. `None` if some are missing.
fn meant_inputs(components: &[Declared]) -> Option<Vec<String>> {
    let consumers = || components.iter().filter(|component| component.role != Role::Source);
    if consumers().any(|it| it.inputs.is_empty()) || !consumers().any(|it| it.role == Role::Sink) {
        return None;
    }
    let givers = components.iter().filter(|component| component.role != Role::Sink);
    let names: Vec<String> = givers.flat_map(Declared::output_names).collect();
    let meant = |input: &String| {
        let closest = wording::closest(input, names.iter().map(String::as_str));
        [Some(input.clone()), closest.map(str::to_owned)]
    };
    Some(consumers().flat_map(|it| &it.inputs).flat_map(meant).flatten().collect())
}

fn unread(component: &Declared, read: &[String]) -> Vec<Problem> {
    const ADVICE: &str = "list it in some `inputs`, or remove it";
    let Declared { section, name, kind, role, outputs, is_whole, .. } = component;
    if *role != Role::Sink && !read.iter().any(|input| input.split('.').next() == name.split('.').next()) {
        return vec![Problem::at_key(&[section, name], format!("nothing reads from it; {ADVICE}"))];
    }
    let unread = |output: &String| {
        let full = format!("{name}.{output}");
        let is_unread = output != UNMATCHED && !read.contains(&full) && !read.contains(name);
        // `route` has its outputs under a key of its own name. Elsewhere the place is the component's.
        let path: &[&str] = &[section, name, kind, output];
        is_unread.then(|| Problem::at_key(path, format!("nothing reads from `{full}`; {ADVICE}")))
    };
    outputs.iter().filter(|_| *is_whole).filter_map(unread).collect()
}

/// Why `consumer` cannot read from `input`, if it cannot.
fn misfit(input: &Declared, consumer: &Declared, components: &[Declared]) -> Option<String> {
    let name = &input.name;
    match (input.role, consumer.role) {
        (Role::Sink, _) => Some(format!("`{name}` is a sink, and has no output")),
        (Role::Source, Role::Transform | Role::Router | Role::Sink) => {
            Some(format!("`{name}` gives lines, not records; put a `parse_etcd` transform between"))
        }
        (Role::Decoder | Role::Transform | Role::Router, Role::Decoder) => {
            Some(format!("`{name}` gives records, and `{}` reads only from sources", consumer.kind))
        }
        (Role::Source, Role::Decoder) => {
            let first =
                components.iter().find(|other| other.role == Role::Decoder && other.inputs.contains(name))?;
            (first.name != consumer.name)
                .then(|| format!("`{name}` is already parsed by `{}`; branch after that", first.name))
        }
        _ => None,
    }
}

fn visit(
    index: usize,
    components: &[Declared],
    trail: &mut Vec<usize>,
    order: &mut Vec<usize>,
    problems: &mut Vec<Problem>,
) {
    let component = &components[index];
    if let Some(start) = trail.iter().position(|&earlier| earlier == index) {
        let names: Vec<&str> = trail[start..]
            .iter()
            .chain([&index])
            .rev()
            .map(|&index| components[index].name.as_str())
            .collect();
        let message =
            format!("records would go round in a cycle: {}; take one of these inputs out", names.join(" → "));
        return problems.push(Problem::at(&[&component.section, &component.name, "inputs"], message));
    }
    if order.contains(&index) {
        return;
    }
    trail.push(index);
    for input in component.inputs.iter().filter_map(|input| producer(input, components)) {
        visit(input, components, trail, order, problems);
    }
    trail.pop();
    order.push(index);
}
