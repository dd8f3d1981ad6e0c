//! The options' schemas, boiled down to what the reference and the masking of secrets need.

use serde_json::{Map, Value};

use super::schema::{Types, types};

/// Deeper than any option. It only ends a type that holds itself.
const DEEPEST: usize = 12;

#[derive(Clone, PartialEq)]
pub enum Shape {
    /// A single value, by the word for it: `text`, `duration`.
    Scalar(String),
    Secret,
    /// A URL or a host, which may hold credentials.
    Address,
    /// Any JSON, which may hold credentials.
    Opaque,
    /// One of these words.
    Choice(Vec<String>),
    List(Box<Self>),
    /// Names of the user's own, each with such a value.
    Map(Box<Self>),
    Options(Vec<Entry>),
    /// A component: its options depend on its `type`.
    Kinds(Vec<(&'static str, Self)>),
    Either(Vec<Self>),
    Anything,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub key: String,
    pub shape: Shape,
    pub description: String,
    pub is_required: bool,
    pub default: Value,
}

impl Shape {
    /// A whole file, with what a component has beside its kind's own options.
    pub fn of_pipeline() -> Self {
        let types = Types::derive();
        let text = || Self::Scalar("text".to_owned());
        let entry = |key: &str, shape| Entry {
            key: key.to_owned(),
            shape,
            description: String::new(),
            is_required: true,
            default: Value::Null,
        };
        let mut layout = types.entries(&types.layout);
        for (section, kinds) in &types.sections {
            let mut shared = vec![entry("type", text()), entry("inputs", Self::List(text().into()))];
            shared.extend(
                types.entries(&types.common_sink_options).into_iter().filter(|_| *section == "sinks"),
            );
            let own = kinds.iter().map(|(name, schema)| (*name, types.entries(schema)));
            // The last stands for an unknown type.
            let kinds = own.chain([("", Vec::new())]);
            let kinds = kinds.map(|(name, own)| (name, Self::Options([own, shared.clone()].concat())));
            layout.insert(0, entry(section, Self::Map(Self::Kinds(kinds.collect()).into())));
        }
        Self::Options(layout)
    }

    /// The shape of the option at `path` in `tree`, which has this shape. None, if there is no such option.
    pub fn at(&self, path: &[String], tree: &Value) -> Option<&Self> {
        let Some((key, rest)) = path.split_first() else { return Some(self) };
        let position = key.parse::<usize>().ok().filter(|_| tree.is_array());
        let child = position.map_or_else(|| &tree[key], |position| &tree[position]);
        match self {
            Self::List(item) => position.and_then(|_| item.at(rest, child)),
            Self::Map(member) => member.at(rest, child).filter(|_| position.is_none()),
            Self::Options(entries) => entries.iter().find(|entry| entry.key == *key)?.shape.at(rest, child),
            Self::Kinds(kinds) => {
                kinds.iter().find(|(name, _)| tree["type"] == *name).or(kinds.last())?.1.at(path, tree)
            }
            Self::Either(shapes) => shapes.iter().find_map(|shape| shape.at(path, tree)),
            Self::Anything => Some(self),
            _ => None,
        }
    }

    pub fn holds_addresses(&self) -> bool {
        match self {
            Self::List(item) => item.holds_addresses(),
            shape => *shape == Self::Address,
        }
    }

    /// Whether a single value that stands in its place is no secret. One in place of a mapping may be.
    pub fn is_safe_to_show(&self) -> bool {
        match self {
            Self::Scalar(_) | Self::Choice(_) | Self::Anything => true,
            Self::List(item) => item.is_safe_to_show(),
            Self::Either(shapes) => {
                shapes.iter().any(Self::is_safe_to_show) && !shapes.contains(&Self::Secret)
            }
            _ => false,
        }
    }
}

impl Types {
    /// The options of a struct's schema.
    pub fn entries(&self, schema: &Value) -> Vec<Entry> {
        match self.shape(schema, 0) {
            Shape::Options(entries) => entries,
            _ => Vec::new(),
        }
    }

    fn shape(&self, schema: &Value, depth: usize) -> Shape {
        let Some(keywords) = schema.as_object().filter(|_| depth < DEEPEST) else { return Shape::Anything };
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            return match name {
                "Secret" => Shape::Secret,
                "Address" => Shape::Address,
                "WebhookBody" => Shape::Opaque,
                "Period" => Shape::Scalar("duration".to_owned()),
                "ByteSize" => Shape::Scalar("size".to_owned()),
                "Expression" => Shape::Scalar("expression".to_owned()),
                "Moment" => Shape::Scalar("time".to_owned()),
                "Condition" => Shape::Scalar("condition".to_owned()),
                _ => self.definitions.get(name).map_or(Shape::Anything, |it| self.shape(it, depth + 1)),
            };
        }
        if let Some(variants) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            let variants = variants.iter().filter(|variant| variant["type"] != "null");
            return either(variants.map(|variant| self.shape(variant, depth + 1)).collect());
        }
        if let Some(words) =
            schema["enum"].as_array().cloned().or(schema.get("const").map(|it| vec![it.clone()]))
        {
            return Shape::Choice(words.iter().filter_map(Value::as_str).map(str::to_owned).collect());
        }
        let of_type = |name| match name {
            "null" => None,
            "array" => Some(Shape::List(self.shape(&schema["items"], depth + 1).into())),
            "object" => Some(self.object(keywords, depth + 1)),
            "string" => Some(Shape::Scalar("text".to_owned())),
            other => Some(Shape::Scalar(other.to_owned())),
        };
        either(types(keywords).into_iter().filter_map(of_type).collect())
    }

    fn object(&self, keywords: &Map<String, Value>, depth: usize) -> Shape {
        let get = |keyword| keywords.get(keyword).unwrap_or(&Value::Null);
        if get("properties").is_null() && *get("additionalProperties") != false {
            return Shape::Map(self.shape(get("additionalProperties"), depth).into());
        }
        let entry = |(key, schema): (&String, &Value)| Entry {
            key: key.clone(),
            shape: self.shape(schema, depth),
            description: schema["description"].as_str().unwrap_or_default().to_owned(),
            is_required: get("required").as_array().is_some_and(|keys| keys.iter().any(|it| it == key)),
            default: schema["default"].clone(),
        };
        Shape::Options(get("properties").as_object().into_iter().flatten().map(entry).collect())
    }
}

fn either(mut shapes: Vec<Shape>) -> Shape {
    let words = |shape: &Shape| if let Shape::Choice(words) = shape { Some(words.clone()) } else { None };
    match shapes.iter().map(words).collect::<Option<Vec<_>>>() {
        _ if shapes.len() < 2 => shapes.pop().unwrap_or(Shape::Anything),
        Some(words) => Shape::Choice(words.concat()),
        None => Shape::Either(shapes),
    }
}
