//! Checks how the components are joined.

use super::Problem;
use super::components::{Declared, Role};
use crate::wording;

/// Returns the components' indices, with inputs before their consumers.
pub fn check(components: &[Declared], problems: &mut Vec<Problem>) -> Vec<usize> {
    let index_of = |name: &str| components.iter().position(|component| component.name == name);
    for (section, role) in [("sources", Role::Source), ("sinks", Role::Sink)] {
        if !components.iter().any(|component| component.role == role) {
            problems.push(Problem::at_key(&[section], "a pipeline needs at least one"));
        }
    }
    // A component is only unused for sure if every input was understood.
    let mut all_inputs_known = components.iter().any(|component| component.role == Role::Sink);
    for (index, component) in components.iter().enumerate() {
        let path = [component.section.as_str(), &component.name];
        if let Some(first) = index_of(&component.name).filter(|&first| first != index) {
            problems.push(Problem::at_key(
                &path,
                format!("the name is taken in `{}`", components[first].section),
            ));
        }
        let reads_stdin = |other: &&Declared| other.role == Role::Source && other.kind == "stdin";
        if let Some(first) = components[..index].iter().find(reads_stdin).filter(|_| reads_stdin(&component))
        {
            problems.push(Problem::at_key(&path, format!("`{}` already reads standard input", first.name)));
        }
        all_inputs_known &= component.role == Role::Source || !component.inputs.is_empty();
        for (position, input) in component.inputs.iter().enumerate() {
            let fault = match index_of(input) {
                _ if component.inputs[..position].contains(input) => {
                    Some(format!("`{input}` is listed twice"))
                }
                Some(input) => misfit(&components[input], component, components),
                None => {
                    all_inputs_known = false;
                    let others = components
                        .iter()
                        .filter(|other| other.role != Role::Sink && other.name != component.name);
                    Some(format!(
                        "there is no component `{input}`{}",
                        wording::suggestion(input, others.map(|other| other.name.as_str()))
                    ))
                }
            };
            problems.extend(
                fault.map(|fault| Problem::at(&[path[0], path[1], "inputs", &position.to_string()], fault)),
            );
        }
    }
    for component in components.iter().filter(|component| all_inputs_known && component.role != Role::Sink) {
        if !components.iter().any(|other| other.inputs.contains(&component.name)) {
            problems.push(Problem::at_key(
                &[&component.section, &component.name],
                "nothing reads from it; list it in some `inputs`, or remove it",
            ));
        }
    }
    let mut order = Vec::new();
    (0..components.len()).for_each(|index| visit(index, components, &mut Vec::new(), &mut order, problems));
    order
}

/// Why `consumer` cannot read from `input`, if it cannot.
fn misfit(input: &Declared, consumer: &Declared, components: &[Declared]) -> Option<String> {
    let name = &input.name;
    match (input.role, consumer.role) {
        (Role::Sink, _) => Some(format!("`{name}` is a sink, and has no output")),
        (Role::Source, Role::Transform | Role::Sink) => {
            Some(format!("`{name}` gives lines, not records; put a `parse_etcd` transform between"))
        }
        (Role::Decoder | Role::Transform, Role::Decoder) => {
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
        let message = format!("records would go round in a cycle: {}", names.join(" → "));
        return problems.push(Problem::at(&[&component.section, &component.name, "inputs"], message));
    }
    if order.contains(&index) {
        return;
    }
    trail.push(index);
    for input in
        component.inputs.iter().filter_map(|input| components.iter().position(|other| other.name == *input))
    {
        visit(input, components, trail, order, problems);
    }
    trail.pop();
    order.push(index);
}
