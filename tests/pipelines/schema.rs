//! `etcdship schema` and `etcdship completions`.

use serde_json::Value;

use crate::binary::{etcdship, repository};

fn printed(arguments: &[&str]) -> Value {
    serde_json::from_str(&etcdship(arguments).run().is_quiet().stdout).unwrap()
}

/// The members of `value` that `schema` does not name, and those that it requires in vain.
fn misfits(value: &Value, schema: &Value, root: &Value) -> Vec<String> {
    if let Some(path) = schema["$ref"].as_str() {
        return misfits(value, root.pointer(&path[1..]).unwrap(), root);
    }
    let required = schema["required"].as_array().into_iter().flatten().map(|key| key.as_str().unwrap());
    let mut found: Vec<_> = required.filter(|key| value[key].is_null()).map(str::to_owned).collect();
    for (key, member) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(key) {
            Some(schema) => found.extend(misfits(member, schema, root)),
            None => found.push(key.clone()),
        }
    }
    found.extend(
        value.as_array().into_iter().flatten().flat_map(|item| misfits(item, &schema["items"], root)),
    );
    found
}

#[test]
fn the_schema_of_the_report_has_the_members_of_a_real_one() {
    let schema = printed(&["schema", "report"]);
    let report = printed(&["report", "--format", "json", &repository("examples/outage")]);
    assert!(report["incidents"][0]["evidence"][0].is_object());
    assert_eq!(misfits(&report, &schema, &schema), [""; 0]);
}

#[test]
fn the_schema_of_a_pipeline_has_each_type_with_its_own_options() {
    let schema = printed(&["schema", "config"]);
    let options = |section: &str, kind: &str| {
        let kinds = schema["properties"][section]["additionalProperties"]["allOf"].as_array().unwrap();
        kinds.iter().find(|it| it["if"]["properties"]["type"]["const"] == kind).unwrap()["then"].clone()
    };
    let loki = options("sinks", "loki");
    assert_eq!(
        [&loki["required"][0], &loki["additionalProperties"]],
        [&Value::from("endpoint"), &false.into()]
    );
    assert!(["inputs", "buffer", "tenant_id"].iter().all(|key| loki["properties"][key].is_object()));
    assert!(options("transforms", "route")["properties"]["route"].is_object());
    let follow = &options("sources", "file")["properties"]["follow"];
    assert_eq!([&follow["type"][0], &follow["type"][1], &follow["pattern"]], ["boolean", "string", r"\$\{"]);
    for reference in schema.to_string().split(r##""$ref":"#"##).skip(1) {
        assert!(schema.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        etcdship(&["completions", shell]).run().is_quiet().prints("validate").prints("slower-than");
    }
    etcdship(&["completions", "dos"]).run().exits(2).says("bash");
}
