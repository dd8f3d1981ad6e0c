//! Refuses a `{{ field }}` in an option that would send the braces as they are.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Problem;
use super::components::Declared;

/// By section and type: the options that take a template, or that read braces in a way of their own.
const ALLOWED: &[(&str, &str, &[&str])] = &[
    ("sinks", "loki", &["labels", "structured_metadata", "tenant_id", "request.headers"]),
    ("sinks", "http", &["uri", "body", "request.headers"]),
    ("sinks", "kafka", &["topic", "key"]),
    ("sinks", "elasticsearch", &["bulk.index"]),
    ("sinks", "file", &["path"]),
    ("sinks", "alertmanager", &["labels", "annotations", "generator_url"]),
    ("sources", "loki", &["query"]),
    ("transforms", "filter", &["condition", "grep"]),
    ("transforms", "route", &["route"]),
    ("transforms", "tag", &["rules"]),
    ("transforms", "sample", &["key_field", "exclude"]),
    ("transforms", "throttle", &["key_field", "exclude"]),
    ("transforms", "dedupe", &["fields"]),
    ("transforms", "fields", &["add", "set"]),
    ("transforms", "redact", &["patterns"]),
];

pub fn check(component: &Declared, problems: &mut Vec<Problem>) {
    let own =
        ALLOWED.iter().find(|(section, kind, _)| *section == component.section && *kind == component.kind);
    let (allowed, mut found) = (own.map_or(&[][..], |(.., options)| options), Vec::new());
    find(&component.settings, &mut Vec::new(), &mut found);
    for path in found
        .into_iter()
        .filter(|path| !(1..=path.len()).any(|end| allowed.contains(&&*path[..end].join("."))))
    {
        let problem =
            Problem::at(&[&component.section, &component.name], "this option takes no `{{ field }}`")
                .below(&path);
        if problems.iter().all(|known| known.path != problem.path) {
            problems.push(problem);
        }
    }
}

fn find(value: &Value, path: &mut Vec<String>, found: &mut Vec<Vec<String>>) {
    static TEMPLATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{ *[A-Za-z_.][0-9A-Za-z_.-]* *\}\}").expect("a valid pattern"));
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) if TEMPLATE.is_match(text) => return found.push(path.clone()),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), member)).collect(),
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        find(child, path, found);
        path.pop();
    }
}
