//! `${VAR}` and `${VAR:-default}` in values. The YAML is read first, so a variable cannot add any.

use std::collections::HashMap;

use serde_json::Value;

use super::Problem;

/// Which values came from the environment.
#[derive(Default)]
pub struct Substituted {
    /// Each path, with the text as written and as it became.
    values: HashMap<Vec<String>, (String, String)>,
    /// Problems of the substitution itself.
    failed: Vec<Problem>,
}

impl Substituted {
    /// Drops complaints about values that could not be substituted, and keeps variables' values,
    /// which may be secret, out of the others.
    pub fn without_follow_ups(&self, mut problems: Vec<Problem>) -> Vec<Problem> {
        let failed: HashMap<_, _> = self.failed.iter().map(|failed| (&failed.path, failed)).collect();
        problems.retain(|problem| failed.get(&problem.path).is_none_or(|failed| *failed == problem));
        for problem in &mut problems {
            if let Some((written, value)) =
                self.values.get(&problem.path).filter(|(_, value)| !value.is_empty())
            {
                for quote in ['`', '"'] {
                    problem.message = problem
                        .message
                        .replace(&format!("{quote}{value}{quote}"), &format!("{quote}{written}{quote}"));
                }
            }
        }
        problems
    }
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn substitute(tree: &mut Value, lookup: Lookup<'_>, problems: &mut Vec<Problem>) -> Substituted {
    let mut substituted = Substituted::default();
    visit(tree, &mut Vec::new(), lookup, &mut substituted);
    problems.extend_from_slice(&substituted.failed);
    substituted
}

fn visit(value: &mut Value, path: &mut Vec<String>, lookup: Lookup<'_>, substituted: &mut Substituted) {
    let children: Vec<(String, &mut Value)> = match value {
        Value::Array(items) => {
            items.iter_mut().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(members) => members.iter_mut().map(|(key, member)| (key.clone(), member)).collect(),
        Value::String(text) if is_bare_variable(text) => {
            // The name is not quoted, as it may be a password.
            let message = "a variable needs braces; write ${NAME}, or $$NAME for the text $NAME";
            return substituted.failed.push(Problem::at(&[], message).below(path));
        }
        Value::String(text) if text.strip_prefix('$').is_some_and(is_bare_variable) => {
            text.remove(0);
            return;
        }
        Value::String(text) if text.contains("${") => {
            return match expand(text, lookup) {
                Ok(expanded) => substituted
                    .values
                    .extend([(path.clone(), (std::mem::replace(text, expanded), text.clone()))]),
                Err(message) => substituted.failed.push(Problem::at(&[], message).below(path)),
            };
        }
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        visit(child, path, lookup, substituted);
        path.pop();
    }
}

/// `$NAME`, as a shell and Vector have it.
fn is_bare_variable(text: &str) -> bool {
    text.strip_prefix('$').is_some_and(|name| {
        name.starts_with(|sign: char| !sign.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    })
}

fn expand(mut text: &str, lookup: Lookup<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let (inside, after) =
            rest.split_once('}').ok_or("`${` is not closed; write `$${` to mean it literally")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            // Not quoted, as it may be a default that is secret, or part of a password.
            return Err(
                "this is not a variable; write ${NAME}, ${NAME:-default}, or $${ for the text".to_owned()
            );
        }
        let value = lookup(name)
            .filter(|value| !value.is_empty() || default.is_none())
            .or(default.map(str::to_owned));
        expanded += &value.ok_or_else(|| {
            format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")
        })?;
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_a_shell_does() {
        let lookup = |name: &str| {
            [("A", "x: ${B}"), ("EMPTY", "")]
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| value.to_string())
        };
        assert_eq!(
            expand("${A}/${B:-b}/${EMPTY:-e}/${EMPTY}/$${A}/$5", &lookup).unwrap(),
            "x: ${B}/b/e//${A}/$5"
        );
        assert!(expand("${B}", &lookup).unwrap_err().contains("B is not set"));
        assert!(expand("${A", &lookup).unwrap_err().contains("not closed"));
    }
}
