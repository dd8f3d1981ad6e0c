//! `docs/configuration.md`: every option, from the doc comments of the types.

use std::fmt::Write;

use serde_json::Value;

use super::schema::Types;
use super::shape::{Entry, Shape};

const INTRODUCTION: &str = "\
# Configuration reference

Every option of a [pipeline file](pipelines.md). `etcdship schema config --markdown` generates this page.

Each component has a `type`, and each transform and sink has `inputs`. `a.b` is the key `b` inside `a`, and `a[].b`
is that key in each item of the list `a`.

| Value | Written like |
|---|---|
| duration | `500ms`, `30s`, `1h30m`, `7d` |
| size | `65536`, `512KiB`, `1MB` |
| time | `2026-03-30T20:45:10Z`, `2026-03-30`, or `15m` for a span back from the start of the run |
| condition | `duration_ms > 500 && \"slow_request\" in tags` |
| secret | Text, usually `\"${VARIABLE}\"`, or `{ file: PATH }`. It is never printed |
";

pub fn reference() -> String {
    let types = Types::derive();
    let (tests, top): (Vec<_>, Vec<_>) =
        types.entries(&types.layout).into_iter().partition(|entry| entry.key == "tests");
    let mut page = format!("{INTRODUCTION}\n## Top level\n{}", table(&top, &mut Vec::new(), ""));
    for (section, kinds) in &types.sections {
        let _ = writeln!(page, "\n## {}{}", section[..1].to_uppercase(), &section[1..]);
        let mut described = Vec::new();
        if *section == "sinks" {
            page += "\nEvery sink has these options beside its own.\n";
            page += &table(&types.entries(&types.common_sink_options), &mut described, "");
        }
        for (name, schema) in kinds {
            let _ = writeln!(page, "\n### `{name}` {}", section.trim_end_matches('s'));
            page.extend(schema["description"].as_str().map(|description| format!("\n{description}\n")));
            page += &table(&types.entries(schema), &mut described, name);
        }
    }
    page + "\n## Tests\n" + &table(&tests, &mut Vec::new(), "")
}

/// `described` has the groups of options that an earlier kind has listed, which later ones refer to.
fn table<'a>(entries: &[Entry], described: &mut Vec<(Entry, &'a str)>, kind: &'a str) -> String {
    let mut table = "\n| Option | Value | Meaning |\n|---|---|---|\n".to_owned();
    for entry in entries {
        let is_same = |(other, _): &&(Entry, &str)| other.key == entry.key && other.shape == entry.shape;
        match described.iter().find(is_same).filter(|_| !members(&entry.shape).1.is_empty()) {
            Some((_, first)) => table += &row(&entry.key, entry, &format!("As for `{first}`.")),
            None => {
                add_rows("", entry, &mut table);
                described.push((entry.clone(), kind));
            }
        }
    }
    if entries.is_empty() { "\nIt has no options.\n".to_owned() } else { table }
}

fn add_rows(prefix: &str, entry: &Entry, table: &mut String) {
    let (path, (step, members)) = (format!("{prefix}{}", entry.key), members(&entry.shape));
    if members.is_empty() || !entry.description.is_empty() {
        *table += &row(&path, entry, "");
    }
    members.iter().for_each(|member| add_rows(&format!("{path}{step}."), member, table));
}

/// The options inside a value, and how a path goes on to them.
fn members(shape: &Shape) -> (&'static str, &[Entry]) {
    match shape {
        Shape::Options(entries) => ("", entries),
        Shape::List(item) => ("[]", members(item).1),
        Shape::Map(member) => (".NAME", members(member).1),
        Shape::Either(shapes) => shapes.iter().map(members).find(|it| !it.1.is_empty()).unwrap_or(("", &[])),
        _ => ("", &[]),
    }
}

fn row(path: &str, entry: &Entry, remark: &str) -> String {
    let ending = match &entry.default {
        _ if ["Default", "Required"].iter().any(|word| entry.description.contains(word)) => String::new(),
        _ if entry.is_required => "Required.".to_owned(),
        Value::String(text) if !text.is_empty() => format!("Default: `{text}`."),
        default @ (Value::Bool(_) | Value::Number(_)) => format!("Default: `{default}`."),
        _ => String::new(),
    };
    let words = [&entry.description, remark, &ending].into_iter().flat_map(str::split_whitespace);
    let meaning = words.collect::<Vec<_>>().join(" ").replace('|', r"\|");
    format!("| `{path}` | {} | {meaning} |\n", words_for(&entry.shape))
}

fn words_for(shape: &Shape) -> String {
    match shape {
        Shape::Scalar(word) => word.clone(),
        Shape::Secret => "secret".to_owned(),
        Shape::Address => "address".to_owned(),
        Shape::Choice(words) => format!("`{}`", words.join("`, `")),
        Shape::List(item) => match **item {
            Shape::Choice(_) => format!("list of {}", words_for(item)),
            _ => format!("[{}, …]", words_for(item)),
        },
        Shape::Map(member) if **member != Shape::Anything => format!("{{ NAME: {} }}", words_for(member)),
        Shape::Map(_) | Shape::Options(_) | Shape::Kinds(_) => "mapping".to_owned(),
        Shape::Either(shapes) => shapes.iter().map(words_for).collect::<Vec<_>>().join(" or "),
        Shape::Anything | Shape::Opaque => "anything".to_owned(),
    }
}
