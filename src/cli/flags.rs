//! Flags are another way to write a pipeline file: this builds the tree that the file would give.

use std::io::IsTerminal;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::args::{Destinations, Filter, InputFlags, ReplayFlags, Selection};
use super::one_member::OneMember;
use super::top::{MEASURES, Top};
use crate::codecs::Format;
use crate::config::{Description, Problem};
use crate::pipeline::Pipeline;
use crate::record::{Field, RecordType};
use crate::wording::{listed, quoted, suggestion};

/// The flag behind each option, for messages: the component, the key, and the flag.
const FLAGS: &[(&str, &str, &str)] = &[
    ("from_loki", "endpoint", "--from-loki"),
    ("from_loki", "tenant_id", "--loki-tenant"),
    ("from_loki", "request", "--header"),
    ("metrics", "endpoints", "--metrics"),
    ("parsed", "cluster_name", "--cluster"),
    ("parsed", "member_name", "--member"),
    ("selected", "tags", "--tag"),
    ("selected", "condition", "--where"),
    ("stdout", "encoding", "--fields"),
    ("loki", "endpoint", "--loki"),
    ("loki", "tenant_id", "--loki-tenant"),
    ("kafka", "type", "--kafka (this build may be without Kafka)"),
    ("kafka", "bootstrap_servers", "--kafka"),
    ("kafka", "topic", "--kafka"),
    ("kafka", "librdkafka_options", "--kafka-option"),
    ("http", "uri", "--http"),
    ("http", "request", "--header"),
];

pub struct LokiSourceFlags<'a> {
    pub since: &'a Option<String>,
    pub until: &'a Option<String>,
    pub tenant: &'a Option<String>,
    pub headers: &'a [String],
    pub retry_for: &'a Option<String>,
}

/// A straight pipeline, built from its start to its sinks.
pub struct Tree {
    sources: Map<String, Value>,
    transforms: Map<String, Value>,
    sinks: Map<String, Value>,
    /// The options of the pipeline as a whole.
    top: Value,
}

impl Tree {
    pub fn reading(flags: &InputFlags) -> Self {
        let mut tree =
            Self { sources: Map::new(), transforms: Map::new(), sinks: Map::new(), top: json!({}) };
        let files: Vec<&String> = flags.inputs.iter().filter(|input| *input != "-").collect();
        if !files.is_empty() {
            tree.sources.insert("files".into(), json!({ "type": "file", "include": files }));
        }
        if let Some(endpoint) = &flags.from_loki {
            let mut loki = json!({ "type": "loki", "endpoint": endpoint, "timezone": flags.timezone });
            if let Some(query) = &flags.query {
                loki["query"] = json!(query);
            }
            tree.sources.insert("from_loki".into(), loki);
        } else if files.len() < flags.inputs.len() || files.is_empty() {
            tree.sources.insert("stdin".into(), json!({ "type": "stdin" }));
        }
        let labels: Map<String, Value> =
            flags.label.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        let parsed = json!({
            "type": "parse_etcd",
            "inputs": tree.sources.keys().collect::<Vec<_>>(),
            "cluster_name": flags.cluster,
            "member_name": flags.member,
            "labels": labels,
            "timezone": flags.timezone,
            "k8s_prefixes": flags.k8s_prefix,
            "mask_credentials": !flags.no_mask,
        });
        tree.transforms.insert("parsed".into(), parsed);
        tree
    }

    /// Gives the source of `--from-loki`, if there is one, the flags that it shares with others.
    pub fn complete_loki_source(&mut self, flags: LokiSourceFlags<'_>) -> Result<(), String> {
        let Some(Value::Object(source)) = self.sources.get_mut("from_loki") else { return Ok(()) };
        let LokiSourceFlags { since, until, tenant, headers, retry_for } = flags;
        let options = [("since", since), ("until", until), ("tenant_id", tenant), ("retry_for", retry_for)];
        source.extend(
            options.into_iter().filter_map(|(key, value)| Some((key.to_owned(), json!(value.as_ref()?)))),
        );
        source.insert("request".into(), request_options(headers)?);
        Ok(())
    }

    /// Joins a component to the last transform. Options that are null were not given.
    fn joined(&self, mut options: Value) -> Value {
        options["inputs"] = json!([self.transforms.keys().next_back()]);
        if let Value::Object(members) = &mut options {
            members.retain(|_, value| !value.is_null());
        }
        options
    }

    pub fn add_transform(&mut self, name: &str, options: Value) {
        self.transforms.insert(name.into(), self.joined(options));
    }

    fn join_requests(&mut self) {
        // A request's lines follow each other at once, and a longer wait would move it far from its place.
        self.add_transform(
            "joined",
            json!({ "type": "condense", "repeats": false, "request_wait": "100ms" }),
        );
    }

    fn add_sink(&mut self, kind: &str, mut options: Value) {
        options["type"] = json!(kind);
        self.sinks.insert(kind.into(), self.joined(options));
    }

    /// Gives each sink so far a file in `folder`, named after it.
    fn keep_dead_letters(&mut self, folder: &Path) {
        for (name, sink) in &mut self.sinks {
            sink["dead_letter_path"] = json!(folder.join(format!("{name}.ndjson")).to_string_lossy());
        }
    }

    /// Adds standard output, if it is asked for or there is no other sink.
    /// Without a destination, standard output is the one that `encoding` is for.
    fn print(&mut self, format: Option<Format>, encoding: Option<Format>) {
        if format.is_some() || self.sinks.is_empty() {
            let format = format.or(encoding);
            self.add_sink("stdout", json!({ "encoding": format.map(|format| json!({ "codec": format })) }));
        }
    }

    /// Without a sink, the caller is to add one to the last transform.
    pub fn describe(self) -> Result<Description, Vec<String>> {
        // A pipeline file may leave it empty, but here it is a script's variable that was not set.
        if self.transforms["parsed"]["cluster_name"] == "" {
            return Err(vec!["--cluster: the name is empty".to_owned()]);
        }
        let tapped = self.transforms.keys().next_back().filter(|_| self.sinks.is_empty()).cloned();
        let mut tree = self.top;
        (tree["sources"], tree["transforms"], tree["sinks"]) =
            (self.sources.into(), self.transforms.into(), self.sinks.into());
        Description::from_tree(tree, tapped.as_deref()).map_err(|problems| {
            // One flag can stand behind options of several components.
            let mut messages: Vec<String> = problems.iter().map(in_terms_of_flags).collect();
            messages.sort();
            messages.dedup();
            messages
        })
    }
}

fn in_terms_of_flags(problem: &Problem) -> String {
    let (component, key) = match &problem.path[..] {
        [_, component, key, ..] => (component.as_str(), key),
        [key] => ("", key),
        _ => return problem.to_string(),
    };
    let component = if key == "encoding" { "stdout" } else { component };
    let flag = FLAGS.iter().find(|(name, option, _)| *name == component && option == key);
    let flag = flag.map_or_else(|| format!("--{}", key.replace('_', "-")), |(.., flag)| (*flag).to_owned());
    let message = match problem.path.get(2..).unwrap_or_default() {
        [key, property] if key == "librdkafka_options" => format!("{flag} {property}: {}", problem.message),
        _ => format!("{flag}: {}", problem.message),
    };
    crate::record::text::printable(&message).into_owned()
}

impl Filter {
    pub fn describe(&self) -> Result<Description, Vec<String>> {
        let mut tree = Tree::reading(&self.input);
        let telemetry = self.telemetry.map(|address| json!({ "address": address }));
        tree.top =
            json!({ "state_dir": self.state_dir, "drain_for": self.drain_for, "telemetry": telemetry });
        tree.transforms["parsed"]["heartbeat"] = json!(self.heartbeat);
        if self.input.from_loki.is_none() {
            tree.sources
                .values_mut()
                .for_each(|source| source["follow"] = json!(self.follow || !self.metrics.is_empty()));
        }
        let reads_terminal = self.input.is_terminal() && self.metrics.is_empty();
        if !self.metrics.is_empty() {
            tree.sources.retain(|name, _| name != "stdin" || !self.input.is_terminal());
            tree.sources
                .insert("metrics".into(), json!({ "type": "etcd_metrics", "endpoints": self.metrics }));
            tree.transforms["parsed"]["inputs"] = json!(Vec::from_iter(tree.sources.keys()));
        }
        tree.complete_loki_source(self.loki_source_flags()).map_err(|problem| vec![problem])?;
        if let (Some(files), Some(read_from)) = (tree.sources.get_mut("files"), &self.read_from) {
            files["read_from"] = json!(read_from);
        }
        if !self.no_incidents {
            tree.add_transform("incidents", json!({ "type": "incidents" }));
        }
        if self.selection.incidents && self.format == Some(Format::Raw) {
            return Err(vec![
                "--incidents: incident events have no raw form; use another --format".to_owned(),
            ]);
        }
        // Alone, the terminal or a ranking has the requests joined first, so that a test sees all of a request's fields.
        let joins_first = self.joins_requests() && !self.destinations.has_any();
        if joins_first {
            tree.join_requests();
        }
        self.selection.add_to(&mut tree, &self.input);
        if self.selection.context.is_some() && !tree.transforms.contains_key("selected") {
            return Err(vec!["--context: give something to match too, such as --grep or --tag".to_owned()]);
        }
        self.destinations.add_to(&mut tree).map_err(|problem| vec![problem])?;
        if let Some(folder) = &self.destinations.dead_letters {
            tree.keep_dead_letters(folder);
        }
        if self.buffer.is_some() || self.when_full.is_some() {
            let medium = if self.state_dir.is_none() && self.when_full.is_some() { "memory" } else { "disk" };
            let when_full = self.when_full.as_deref().unwrap_or("block");
            let buffer = json!({ "type": medium, "max_size": self.buffer, "when_full": when_full });
            tree.sinks.values_mut().for_each(|sink| sink["buffer"] = buffer.clone());
        }
        if self.joins_requests() && !joins_first {
            tree.join_requests();
        }
        if self.top.is_empty() {
            tree.print(self.format, self.destinations.encoding);
        }
        for sink in tree.sinks.values_mut().filter(|_| !self.fields.is_empty()) {
            sink["encoding"]["only_fields"] = json!(self.fields);
        }
        if self.include_samples {
            tree.sinks.values_mut().for_each(|sink| sink["include_samples"] = json!(true));
        }
        let description = tree.describe()?;
        if reads_terminal {
            tracing::info!("no input was named, so reading what you type or paste; Ctrl-D ends it");
        }
        Ok(description)
    }

    /// Whether each request is wanted once, and not as its lines.
    fn joins_requests(&self) -> bool {
        let by_default =
            (std::io::stdout().is_terminal() && !self.destinations.has_any()).then_some(Format::Pretty);
        let format = self.format.or(self.destinations.encoding).or(by_default);
        !self.no_incidents && (!self.top.is_empty() || format == Some(Format::Pretty))
    }

    /// The sink for `--top`, if that is given.
    pub fn ranking(&self) -> Result<Option<Top>, Vec<String>> {
        let columns = Vec::from_iter(self.top.iter().cloned().chain(MEASURES.map(str::to_owned)));
        let names = || Field::ALL.iter().map(|field| field.name);
        let is_unknown = |name: &&String| Field::named(name.split('.').next().unwrap_or(name)).is_none();
        let problem =
            match (self.top.iter().find(is_unknown), self.fields.iter().find(|name| !columns.contains(name)))
            {
                _ if self.top.is_empty() => return Ok(None),
                (Some(name), _) => {
                    format!("--top: there is no field `{}`{}", quoted(name), suggestion(name, names()))
                }
                (_, Some(name)) => format!(
                    "--fields: the ranking has no `{}`, only {}",
                    quoted(name),
                    listed(columns.iter())
                ),
                (None, None) => {
                    let shown = if self.fields.is_empty() { columns } else { self.fields.clone() };
                    let record_type =
                        if self.selection.incidents { RecordType::Incident } else { RecordType::Log };
                    let (format, limit) = (self.format.or(self.destinations.encoding), self.limit.get());
                    return Ok(Some(Top {
                        fields: self.top.clone(),
                        shown,
                        by: self.by,
                        limit,
                        record_type,
                        format,
                    }));
                }
            };
        Err(vec![problem])
    }

    fn loki_source_flags(&self) -> LokiSourceFlags<'_> {
        let Destinations { loki_tenant, http, header, retry_for, .. } = &self.destinations;
        // A header may hold a credential, which must not reach a second server.
        let headers = if http.is_some() { &[][..] } else { header };
        let Selection { since, until, .. } = &self.selection;
        LokiSourceFlags { since, until, tenant: loki_tenant, headers, retry_for }
    }
}

impl InputFlags {
    pub fn guarded(&self, mut pipeline: Pipeline) -> Pipeline {
        if self.member.is_some() {
            pipeline.insert_after("parsed", "one_member", OneMember::default());
        }
        pipeline
    }

    /// Whether the input would be what the user types.
    pub fn is_terminal(&self) -> bool {
        self.inputs.is_empty() && self.from_loki.is_none() && std::io::stdin().is_terminal()
    }

    /// What is left of `--since` or `--until` to test records against. From Loki they select by Loki's time alone:
    /// a record that was shipped with `--loki-timestamp now` has another time of its own, and could not pass both.
    pub fn record_limit<'a>(&self, limit: &'a Option<String>) -> &'a Option<String> {
        if self.from_loki.is_some() { &None } else { limit }
    }
}

impl ReplayFlags {
    /// A pipeline of which only the sinks are of use.
    pub fn describe(&self) -> Result<Description, Vec<String>> {
        if let Some(file) = &self.pipeline {
            return Description::from_file(file);
        }
        if self.format == Some(Format::Raw) {
            return Err(vec!["--format: dead letters have no raw form; use another".to_owned()]);
        }
        let mut tree = Tree::reading(&InputFlags::default());
        self.destinations.add_to(&mut tree).map_err(|problem| vec![problem])?;
        tree.print(self.format, self.destinations.encoding);
        tree.describe()
    }
}

impl Selection {
    fn add_to(&self, tree: &mut Tree, input: &InputFlags) {
        let Self { level, tag, since, until, slower_than, condition, incidents, grep, incident, context } =
            self;
        let [since, until] = [since, until].map(|limit| input.record_limit(limit));
        if *incidents
            || !tag.is_empty()
            || !grep.is_empty()
            || [level, since, until, slower_than, condition, incident].iter().any(|flag| flag.is_some())
        {
            let mut options = json!({
                "type": "filter",
                "level": level.as_ref().map(|level| level.to_lowercase()),
                "tags": tag,
                "since": since,
                "until": until,
                "timezone": input.timezone,
                "slower_than": slower_than,
                "condition": condition,
                "grep": grep,
                "incident": incident,
                "context": context,
                "record_type": incidents.then_some("incident"),
            });
            options.as_object_mut().into_iter().for_each(|given| given.retain(|_, value| !value.is_null()));
            tree.add_transform("selected", options);
        }
    }
}

impl Destinations {
    fn has_any(&self) -> bool {
        self.loki.is_some() || self.kafka.is_some() || self.http.is_some()
    }

    fn add_to(&self, tree: &mut Tree) -> Result<(), String> {
        let retry_for = &self.retry_for;
        if let Some(endpoint) = &self.loki {
            let (tenant, timestamp) = (&self.loki_tenant, &self.loki_timestamp);
            tree.add_sink("loki", json!({ "endpoint": endpoint, "tenant_id": tenant, "timestamp": timestamp, "retry_for": retry_for }));
        }
        if let Some(kafka) = &self.kafka {
            let (brokers, topic) = brokers_and_topic(kafka)
                .ok_or("--kafka: expected brokers and a topic, like localhost:9092/etcd-logs")?;
            let options = pairs(&self.kafka_option, '=').ok_or("--kafka-option: expected KEY=VALUE")?;
            tree.add_sink("kafka", json!({ "bootstrap_servers": brokers, "topic": topic, "librdkafka_options": options, "retry_for": retry_for }));
        }
        if let Some(uri) = &self.http {
            let request = request_options(&self.header)?;
            tree.add_sink("http", json!({ "uri": uri, "request": request, "retry_for": retry_for }));
        }
        if let Some(codec) = self.encoding {
            tree.sinks.values_mut().for_each(|sink| sink["encoding"] = json!({ "codec": codec }));
        }
        Ok(())
    }
}

fn request_options(headers: &[String]) -> Result<Value, String> {
    Ok(json!({ "headers": pairs(headers, ':').ok_or("--header: expected 'NAME: VALUE'")? }))
}

/// Split here rather than by clap, whose messages would repeat a password in it.
fn brokers_and_topic(text: &str) -> Option<(&str, &str)> {
    text.rsplit_once('/')
        .filter(|(brokers, topic)| !brokers.is_empty() && !brokers.ends_with('/') && !topic.is_empty())
}

/// Split here rather than by clap, whose messages would repeat a secret.
fn pairs(texts: &[String], separator: char) -> Option<Map<String, Value>> {
    texts
        .iter()
        .map(|text| {
            text.split_once(separator).map(|(key, value)| (key.trim().to_owned(), json!(value.trim())))
        })
        .collect()
}
