//! The JSON Schema of a pipeline file, from the types of the options.

use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Layout;
use crate::delivery::CommonSinkOptions;
use crate::options::Kind;
use crate::{sinks, sources, transforms};

/// The schemas of the types, as they are derived.
pub struct Types {
    pub layout: Value,
    /// Each section, with the name and the options of each of its kinds.
    pub sections: [(&'static str, Vec<(&'static str, Value)>); 3],
    /// The options that every sink has.
    pub common_sink_options: Value,
    pub definitions: Map<String, Value>,
}

impl Types {
    pub fn derive() -> Self {
        fn of<C>(kinds: &[Kind<C>], generator: &mut SchemaGenerator) -> Vec<(&'static str, Value)> {
            kinds.iter().map(|kind| (kind.name, (kind.schema)(generator).to_value())).collect()
        }
        let generator = &mut SchemaGenerator::default();
        let transforms = [
            of(transforms::DECODERS, generator),
            of(transforms::KINDS, generator),
            of(transforms::ROUTERS, generator),
        ];
        Self {
            layout: Layout::json_schema(generator).to_value(),
            sections: [
                ("sources", of(sources::KINDS, generator)),
                ("transforms", transforms.concat()),
                ("sinks", of(sinks::KINDS, generator)),
            ],
            common_sink_options: CommonSinkOptions::json_schema(generator).to_value(),
            definitions: generator.take_definitions(true),
        }
    }
}

pub fn schema() -> Value {
    let Types { layout, sections, common_sink_options, mut definitions } = Types::derive();
    definitions.values_mut().for_each(|definition| *definition = as_written(definition.take()));
    let (mut layout, common_sink_options) = (as_written(layout), as_written(common_sink_options));
    for (section, kinds) in sections {
        let mut component = json!({ "type": "object", "required": ["type"] });
        let names: Vec<_> = kinds.iter().map(|(name, _)| *name).collect();
        component["properties"]["type"] = json!({ "enum": names });
        // With `if`, an editor tells what is wrong for the given type, rather than that no type fits.
        let mut by_kind = Vec::new();
        for (name, options) in kinds {
            let mut options = as_written(options);
            options["properties"]["type"] = json!({ "const": name });
            if section != "sources" {
                options["properties"]["inputs"] = json!({
                    "description": "The components to read from. A router's output is `router.output`.",
                    "type": "array", "items": { "type": "string" }, "minItems": 1,
                });
            }
            for key in CommonSinkOptions::KEYS.into_iter().filter(|_| section == "sinks") {
                options["properties"][key] = common_sink_options["properties"][key].clone();
            }
            let is_kind = json!({ "properties": { "type": { "const": name } }, "required": ["type"] });
            by_kind.push(json!({ "if": is_kind, "then": options }));
        }
        if section != "sources" {
            component["required"] = json!(["type", "inputs"]);
        }
        component["allOf"] = by_kind.into();
        layout["properties"][section]["additionalProperties"] = component;
        layout["properties"][section]["propertyNames"] = json!({ "pattern": "^[A-Za-z0-9_-]+$" });
    }
    let mut root = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "etcdship pipeline",
        "required": ["sources", "transforms", "sinks"],
    });
    layout.as_object_mut().into_iter().flatten().for_each(|(key, value)| root[key] = value.take());
    root["$defs"] = definitions.into();
    root
}

/// Widens a type's schema to what a file may hold before its variables are filled in.
fn as_written(schema: Value) -> Value {
    let mut schema = Schema::try_from(schema).unwrap_or_default();
    widen(&mut schema);
    schema.to_value()
}

fn widen(schema: &mut Schema) {
    const VARIABLE: &str = r"\$\{";
    transform_subschemas(&mut widen_member, schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    // A variable fits every choice at once.
    if let Some(choices) = keywords.remove("oneOf") {
        keywords.insert("anyOf".into(), choices);
    }
    if let Some((keyword, choices)) = keywords.remove_entry("enum").or_else(|| keywords.remove_entry("const"))
    {
        keywords
            .insert("anyOf".into(), json!([{ keyword: choices }, { "type": "string", "pattern": VARIABLE }]));
    }
    let mut types = types(keywords);
    if !types.contains(&"string") && types.iter().any(|it| ["integer", "number", "boolean"].contains(it)) {
        types.push("string");
        let widened = [("type".into(), json!(types)), ("pattern".into(), json!(VARIABLE))];
        keywords.extend(widened);
    }
}

/// Where an option wants any text, a number or a flag is that text.
fn widen_member(schema: &mut Schema) {
    let is_choice = schema.get("enum").or(schema.get("const")).is_some();
    if let Some(keywords) = schema.as_object_mut().filter(|_| !is_choice)
        && let types @ (["string"] | ["string", "null"]) = &types(keywords)[..]
    {
        keywords["type"] = json!([types, &["number", "boolean"]].concat());
    }
    widen(schema);
}

/// What `type` allows, whether it is one name or a list.
pub fn types(keywords: &Map<String, Value>) -> Vec<&'static str> {
    let given = keywords.get("type").unwrap_or(&Value::Null);
    let allows =
        |name: &&str| given == name || given.as_array().is_some_and(|all| all.contains(&json!(name)));
    ["string", "integer", "number", "boolean", "array", "object", "null"].into_iter().filter(allows).collect()
}
