//! The generated pages of the manual. `UPDATE_DOCS=1 cargo test --test cli references` writes them.

use std::fmt::Write;

use regex::Regex;
use serde_json::Value;

use crate::binary::{etcdship, repository};

fn assert_current(page: &str, text: &str) {
    let path = repository(&format!("docs/{page}"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "docs/{page} is stale; run `UPDATE_DOCS=1 cargo test --test cli references`"
    );
}

fn printed(arguments: &[&str]) -> String {
    etcdship(arguments).run().is_quiet().stdout.clone()
}

fn cell(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").replace('|', r"\|")
}

#[test]
fn events() {
    assert_current("events.md", &printed(&["explain", "--markdown"]));
}

#[test]
#[cfg(feature = "kafka")]
fn configuration() {
    assert_current("configuration.md", &printed(&["schema", "config", "--markdown"]));
}

#[test]
#[cfg(feature = "kafka")]
fn command_line() {
    let help = printed(&["--help"]);
    let mut page = format!("# Command line\n\nGenerated from `etcdship --help`.\n\n```text\n{help}```\n");
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        commands.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        write!(page, "\n## `{name}`\n\n```text\n{}```\n", printed(&[name, "--help"])).unwrap();
    }
    assert_current("cli.md", &Regex::new(" +\n").unwrap().replace_all(&page, "\n"));
}

#[test]
fn records() {
    let schema = |subject| serde_json::from_str::<Value>(&printed(&["schema", subject])).unwrap();
    let (record, report) = (schema("record"), schema("report"));
    let mut page = "# Records\n\nGenerated from `etcdship schema record` and `etcdship schema report`.\n\n\
        A record is a flat JSON object. Each name has one type, and a field that does not apply is absent, never null.\n\
        The fields in bold are always there, unless a `fields` transform has removed them.\n"
        .to_owned();
    page += &fields(&record, &Value::Null);
    for (title, name) in
        [("`incident`", "Incident"), ("`incident.evidence`", "Citation"), ("`incident.offender`", "Offender")]
    {
        write!(page, "\n## {title}\n{}", fields(&report["$defs"][name], &report["$defs"])).unwrap();
    }
    write!(
        page,
        "\n## The report\n\nThis is what `etcdship report --format json` prints.\n{}",
        fields(&report, &report["$defs"])
    )
    .unwrap();
    assert_current("records.md", &page);
}

fn fields(object: &Value, definitions: &Value) -> String {
    let mut table = "\n| Field | Type | Meaning |\n|---|---|---|\n".to_owned();
    for (name, field) in object["properties"].as_object().unwrap() {
        let is_required =
            object["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let (bold, meaning) = (if is_required { "**" } else { "" }, field["description"].as_str());
        let meaning = cell(meaning.unwrap_or_else(|| panic!("`{name}` has no doc comment")));
        writeln!(table, "| {bold}`{name}`{bold} | {} | {meaning} |", type_of(field, definitions)).unwrap();
    }
    table
}

fn type_of<'a>(schema: &'a Value, definitions: &'a Value) -> &'a str {
    if let Some(reference) = schema["$ref"].as_str() {
        return type_of(&definitions[reference.rsplit('/').next().unwrap()], definitions);
    }
    match schema.get("anyOf").or(schema.get("oneOf")) {
        Some(variants) => type_of(&variants[0], definitions),
        None => schema["type"].as_str().or(schema["type"][0].as_str()).unwrap(),
    }
}

#[test]
fn metrics() {
    let source = std::fs::read_to_string(repository("src/telemetry/metrics.rs")).unwrap();
    let mut page = "# Metrics\n\nGenerated from `src/telemetry/metrics.rs`.\n\n\
        `--telemetry ADDRESS`, or `telemetry.address`, serves these at `/metrics`. Those with `cluster_name` come from the\n\
        `incidents` transform, count old logs too, and stand still while a full buffer stops the reading. A label without a\n\
        value is left out. A counter appears with its first count, which `rate` does not see, so alert on the gauge\n\
        `etcdship_open_incidents`.\n\n| Name | Labels | Meaning |\n|---|---|---|\n"
        .to_owned();
    let rows = Regex::new(r#"(?m)^    [A-Z_]+ "(\w+)" \[(.*)\] "(.*)"$"#).unwrap();
    let word = Regex::new(r"\w+").unwrap();
    for (_, [name, labels, help]) in rows.captures_iter(&source).map(|row| row.extract()) {
        let labels = word.replace_all(labels, "`$0`");
        writeln!(page, "| `etcdship_{name}` | {labels} | {help} |").unwrap();
    }
    assert_current("metrics.md", &page);
}

/// Each section, with the parts of `src` whose limits it lists. The first that matches a file holds.
const SECTIONS: [(&str, &[&str]); 10] = [
    ("Lines and records", &["record", "decode", "etcd", "apiserver", "codecs", "transforms/parse_etcd"]),
    ("Files and archives", &["sources/file"]),
    ("The `http` source", &["sources/http"]),
    ("Other sources", &["sources"]),
    ("Incidents", &["incidents", "transforms/incidents"]),
    ("The report", &["report"]),
    ("Transforms and conditions", &["transforms", "conditions"]),
    ("Buffers and delivery", &["delivery"]),
    ("Sinks and connections", &["sinks", "web", "kafka", "loki", "tls"]),
    ("Pipelines and the command line", &[""]),
];

#[test]
fn limits() {
    let documented =
        Regex::new(r"/// Limit: ((?:.*\n *///)*.*)\n *(?:#.*\n *)?(?:pub\S* )?const (\w+): .*? = (.*);")
            .unwrap();
    let mut tables = SECTIONS.map(|_| String::new());
    let root = repository("src/");
    for path in glob::glob(&format!("{}**/*.rs", glob::Pattern::escape(&root))).unwrap().map(Result::unwrap) {
        let (source, file) =
            (std::fs::read_to_string(&path).unwrap(), path.strip_prefix(&root).unwrap().to_str().unwrap());
        let section =
            SECTIONS.iter().position(|(_, parts)| parts.iter().any(|part| file.starts_with(part))).unwrap();
        let found = Vec::from_iter(documented.captures_iter(&source).map(|limit| limit.extract().1));
        assert_eq!(
            found.len(),
            source.matches("/// Limit: ").count(),
            "{file} has a limit that is no simple constant"
        );
        for [comment, name, expression] in found {
            let paragraph = cell(&comment.split("///\n").next().unwrap().replace("///", ""));
            let (what, beyond) = paragraph.split_once(". ").unwrap_or((paragraph.trim_end_matches('.'), ""));
            writeln!(tables[section], "| {what} | {} | {beyond} |", value(name, expression)).unwrap();
        }
    }
    let mut page = "# Limits\n\nGenerated from the constants in `src` whose comments start with `Limit:`. Limits that you can change are in the\n\
        [configuration reference](configuration.md).\n"
        .to_owned();
    for ((title, _), table) in SECTIONS.iter().zip(tables) {
        write!(page, "\n## {title}\n\n| What | Limit | Past it |\n|---|---|---|\n{table}").unwrap();
    }
    assert_current("limits.md", &page);
}

/// A constant's value, in the largest unit that divides it.
fn value(name: &str, expression: &str) -> String {
    const TIME: &[(&str, u64)] = &[("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];
    const SIZE: &[(&str, u64)] = &[("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("bytes", 1)];
    let (amount, units) =
        match expression.strip_prefix("Duration::from_").and_then(|rest| rest.split_once('(')) {
            Some((unit, count)) => {
                let unit =
                    ["hours", "mins", "secs", "millis"].iter().position(|known| *known == unit).unwrap();
                (integer(count.trim_end_matches(')')) * TIME[unit].1, TIME)
            }
            None if name.ends_with("_BYTES") => (integer(expression), SIZE),
            None => (integer(expression), &[("", 1)][..]),
        };
    let (unit, size) = units.iter().find(|(_, size)| amount % size == 0).unwrap();
    let digits = (amount / size).to_string();
    let groups =
        Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()));
    format!("{} {unit}", groups.join(",")).trim_end().to_owned()
}

fn integer(expression: &str) -> u64 {
    if let Some((base, shift)) = expression.split_once("<<") {
        return integer(base) << integer(shift);
    }
    let factor = |text: &str| text.trim().replace('_', "").parse::<u64>();
    expression
        .split('*')
        .map(|text| factor(text).unwrap_or_else(|_| panic!("not a number: {expression}")))
        .product()
}
