//! Checks one component on its own.

use serde_json::Value;

use super::migration_hints;
use super::problem::{Problem, choices};
use super::reader::Reader;
use crate::delivery::CommonSinkOptions;
use crate::options::{Kind, Mention, Name, Options, take_keys};
use crate::pipeline::{Decoder, Sink, Source, Transform};
use crate::{sinks, sources, transforms};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Source,
    Decoder,
    Transform,
    Router,
    /// A transform of an unknown type, whose inputs and outputs cannot be checked.
    #[default]
    Unknown,
    Sink,
}

pub enum Unbuilt {
    Source(Box<dyn Options<Box<dyn Source>>>),
    Decoder(Box<dyn Options<Box<dyn Decoder>>>),
    Transform(Box<dyn Options<Box<dyn Transform>>>),
    Router(Box<dyn Options<Vec<Box<dyn Transform>>>>),
    Sink(Box<dyn Options<Box<dyn Sink>>>, CommonSinkOptions),
}

#[derive(Default)]
pub struct Declared {
    pub section: String,
    pub name: String,
    pub kind: String,
    pub role: Role,
    pub inputs: Vec<String>,
    /// Everything that was written except `inputs`.
    pub settings: Value,
    /// `None` if the options have too many faults to be read.
    pub options: Option<Unbuilt>,
    /// Whether all options could be read. If not, there may be more outputs and additions.
    pub is_whole: bool,
    /// A router's output names, without the router's name in front.
    pub outputs: Vec<String>,
    pub additions: Vec<Name>,
    pub removals: Vec<Name>,
    /// With paths from the top of the pipeline.
    pub mentions: Vec<Mention>,
}

impl Declared {
    pub fn read(section: &str, name: String, mut value: Value, problems: &mut Vec<Problem>) -> Self {
        let mut take = |key| value.as_object_mut().and_then(|members| members.shift_remove(key));
        let inputs = if section == "sources" { None } else { Some(take("inputs")) };
        let inputs = inputs.map(|inputs| read_inputs([section, &name], inputs, problems)).unwrap_or_default();
        let settings = value.clone();
        let kind = value.as_object_mut().and_then(|members| members.shift_remove("type"));
        let kind = kind.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
        // They become the names of files, and of labels in metrics.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            problems.push(Problem::at_key(
                &[section, &name],
                "a name may have only letters, digits, `_` and `-`",
            ));
        }
        let mut declared =
            Self { section: section.to_owned(), name, kind, inputs, settings, ..Self::default() };
        declared.read_options(value, problems);
        declared
    }

    /// Stands for a sink that is added to the built pipeline.
    pub fn tap(input: &str) -> Self {
        let (section, inputs) = ("sinks".to_owned(), vec![input.to_owned()]);
        Self { section, role: Role::Sink, inputs, ..Self::default() }
    }

    pub fn buffers_on_disk(&self) -> bool {
        matches!(&self.options, Some(Unbuilt::Sink(_, common_sink_options)) if common_sink_options.buffers_on_disk())
    }

    /// The names that other components put in `inputs` to read from it.
    pub fn output_names(&self) -> Vec<String> {
        match self.role {
            Role::Router => self.outputs.iter().map(|output| format!("{}.{output}", self.name)).collect(),
            _ => vec![self.name.clone()],
        }
    }

    fn read_options(&mut self, mut value: Value, problems: &mut Vec<Problem>) {
        let (decoders, routers) = (names(transforms::DECODERS), names(transforms::ROUTERS));
        let known = match self.section.as_str() {
            "sources" => names(sources::KINDS),
            "sinks" => names(sinks::KINDS),
            _ => [&decoders[..], &routers, &names(transforms::KINDS)].concat(),
        };
        let kind = self.kind.as_str();
        if !known.contains(&kind) {
            let message = match (kind, migration_hints::kind(&self.section, kind)) {
                (_, Some(answer)) => format!("unknown type `{kind}`; {answer}"),
                ("", _) => format!("expected one of {}", known.join(", ")),
                _ => format!("unknown type `{kind}`{}", choices(kind, &known)),
            };
            problems.push(Problem::at(&[&self.section, &self.name, "type"], message));
        }
        (self.role, self.options) = match self.section.as_str() {
            "sources" => (Role::Source, self.options(sources::KINDS, value, problems).map(Unbuilt::Source)),
            "sinks" => {
                let common_sink_options = self.common_sink_options(&mut value, problems);
                let options = self.options(sinks::KINDS, value, problems);
                (Role::Sink, options.map(|options| Unbuilt::Sink(options, common_sink_options)))
            }
            _ if decoders.contains(&kind) => {
                (Role::Decoder, self.options(transforms::DECODERS, value, problems).map(Unbuilt::Decoder))
            }
            _ if routers.contains(&kind) => {
                (Role::Router, self.options(transforms::ROUTERS, value, problems).map(Unbuilt::Router))
            }
            _ if known.contains(&kind) => {
                (Role::Transform, self.options(transforms::KINDS, value, problems).map(Unbuilt::Transform))
            }
            _ => (Role::Unknown, None),
        };
    }

    fn options<C>(
        &mut self,
        kinds: &[Kind<C>],
        value: Value,
        problems: &mut Vec<Problem>,
    ) -> Option<Box<dyn Options<C>>> {
        let kind = kinds.iter().find(|known| known.name == self.kind)?;
        let others = match self.section.as_str() {
            "sources" => Vec::new(),
            "sinks" => [&["inputs"][..], &CommonSinkOptions::KEYS, kind.shared_keys].concat(),
            _ => vec!["inputs"],
        };
        let mut reader = Reader::at(&[&self.section, &self.name], problems).beside(others);
        let options = reader.read(value, kind.read)?;
        reader.report_faults(options.check());
        let from_the_top = |mention: Mention| Mention { path: reader.full_path(&mention.path), ..mention };
        self.mentions = options.mentions().into_iter().map(from_the_top).collect();
        self.removals = options.removals();
        (self.is_whole, self.outputs, self.additions) =
            (reader.is_whole(), options.outputs(), options.additions());
        Some(options)
    }

    /// Takes out the options that every sink has.
    fn common_sink_options(&self, sink: &mut Value, problems: &mut Vec<Problem>) -> CommonSinkOptions {
        let shared = take_keys(sink, &CommonSinkOptions::KEYS);
        let mut reader = Reader::at(&[&self.section, &self.name], problems);
        let options: CommonSinkOptions =
            reader.read(shared, |value| serde_path_to_error::deserialize(value)).unwrap_or_default();
        reader.report_faults(options.check());
        options
    }
}

fn names<C>(kinds: &[Kind<C>]) -> Vec<&'static str> {
    kinds.iter().map(|kind| kind.name).collect()
}

fn read_inputs(
    [section, name]: [&str; 2],
    inputs: Option<Value>,
    problems: &mut Vec<Problem>,
) -> Vec<String> {
    let inputs: Vec<String> =
        inputs.and_then(|inputs| serde_json::from_value(inputs).ok()).unwrap_or_default();
    if inputs.is_empty() {
        let message = "expected a list of the components to read from, like [parsed]";
        problems.push(Problem::at(&[section, name, "inputs"], message));
    }
    inputs
}
