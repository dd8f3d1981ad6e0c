//! `etcdship explain`, and the reference page that is generated from the same tables.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use super::{Status, print};
use crate::etcd::catalogue::{self, Explanation};
use crate::incidents::{self, RuleDescription};
use crate::record::{Tag, Tags};
use crate::wording::{self, Style};

/// Messages shown for one event.
const MAX_MESSAGES: usize = 6;

struct Topic {
    heading: &'static str,
    kind: &'static str,
    entries: Vec<(Explanation, Tags)>,
}

fn topics() -> Vec<Topic> {
    let topic = |heading, kind, entries: &mut dyn Iterator<Item = Explanation>| Topic {
        heading,
        kind,
        entries: entries.map(|about| (about, Tags::default())).collect(),
    };
    let events = catalogue::EVENTS.iter().map(|event| (event.about, event.tags));
    vec![
        topic("Kinds of incident", "kind", &mut incidents::kinds()),
        topic("Causes", "cause", &mut incidents::causes()),
        topic("Other words of a report", "word", &mut incidents::other_words()),
        topic("Tags", "tag", &mut catalogue::tags()),
        Topic { heading: "Events", kind: "event", entries: events.collect() },
    ]
}

/// Each reason with the ways in which it is found, in the order of the catalogue.
fn reasons(rule_descriptions: &[RuleDescription]) -> Vec<(&'static str, Vec<&RuleDescription>)> {
    let mut reasons: Vec<(&str, Vec<&RuleDescription>)> = Vec::new();
    for (reason, account) in rule_descriptions.iter().filter_map(|account| Some((account.reason?, account))) {
        match reasons.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, known)) if known.iter().any(|known| known.found_when == account.found_when) => {}
            Some((_, known)) => known.push(account),
            None => reasons.push((reason, vec![account])),
        }
    }
    reasons
}

/// All that can be explained.
pub fn names() -> BTreeSet<&'static str> {
    let of_topics = topics().into_iter().flat_map(|topic| topic.entries).map(|(about, _)| about.name);
    of_topics.chain(incidents::rule_descriptions().into_iter().filter_map(|account| account.reason)).collect()
}

pub fn explain(name: Option<&str>, markdown: bool) -> Status {
    let (topics, colour) = (topics(), wording::wants_colour(std::io::stdout().is_terminal()));
    let rule_descriptions = incidents::rule_descriptions();
    let Some(name) = name else {
        return print(&if markdown {
            page(&topics, &rule_descriptions)
        } else {
            list(&topics, &rule_descriptions, colour)
        });
    };
    let name = &*name.to_lowercase();
    let entries = || topics.iter().flat_map(|topic| topic.entries.iter().map(|entry| (topic.kind, entry)));
    // `raft` stands for every `raft.…`, unless something has just that name.
    let is_exact = entries().any(|(_, (about, _))| about.name == name);
    let is_meant =
        |about: &Explanation| about.name == name || !is_exact && about.name.split('.').next() == Some(name);
    let of_reasons = reasons(&rule_descriptions).into_iter().filter(|(reason, _)| *reason == name);
    let found: Vec<String> = (of_reasons.map(|(reason, ways)| describe_reason(reason, &ways, colour)))
        .chain(
            entries()
                .filter(|(_, (about, _))| is_meant(about))
                .map(|(kind, entry)| describe(kind, entry, &rule_descriptions, colour)),
        )
        .collect();
    if found.is_empty() {
        let hint = wording::suggestion(name, names());
        tracing::error!(
            "nothing is called `{name}`{}",
            if hint.is_empty() { "; `etcdship explain` lists all names" } else { &hint }
        );
        return Status::Misused;
    }
    print(&found.join("\n"))
}

fn add_row(text: &mut String, label: &str, value: &str, colour: bool) {
    for (index, line) in wording::wrapped(value, 84).iter().enumerate() {
        let label = format!("{:11}", if index == 0 { label } else { "" });
        *text += &format!("  {} {line}\n", Style::Dim.paint(&label, colour));
    }
}

fn add_account(text: &mut String, account: &RuleDescription, colour: bool) {
    add_row(text, "Found when", &account.found_when, colour);
    for (index, step) in account.steps.iter().enumerate() {
        add_row(text, if index == 0 { "Steps" } else { "" }, step, colour);
    }
}

fn describe_reason(reason: &str, ways: &[&RuleDescription], colour: bool) -> String {
    let mut text = format!("{} (reason)\n", Style::Bold.paint(reason, colour));
    add_row(&mut text, "Cause", ways[0].cause.name(), colour);
    ways.iter().for_each(|account| add_account(&mut text, account, colour));
    text
}

fn describe(
    kind: &str,
    (about, tags): &(Explanation, Tags),
    rule_descriptions: &[RuleDescription],
    colour: bool,
) -> String {
    let mut text = format!("{} ({kind})\n", Style::Bold.paint(about.name, colour));
    let mut row = |label: &str, value: &str| add_row(&mut text, label, value, colour);
    row("Meaning", about.meaning);
    row("Harmless", about.harmless);
    row("What to do", about.action);
    row("Tags", &tags.iter().map(Tag::name).collect::<Vec<_>>().join(", "));
    if let Some(tag) = Tag::named(about.name).filter(|_| kind == "tag") {
        let events: Vec<&str> = catalogue::EVENTS
            .iter()
            .filter(|event| event.tags.has(tag))
            .map(|event| event.about.name)
            .collect();
        row("Always on", &events.join(", "));
    }
    let messages = catalogue::messages().filter(|[event, _]| *event == about.name).take(MAX_MESSAGES);
    messages
        .enumerate()
        .for_each(|(index, [_, message])| row(if index == 0 { "Logged as" } else { "" }, message));
    let of_cause =
        || rule_descriptions.iter().filter(|account| kind == "cause" && account.cause.name() == about.name);
    let reasons = BTreeSet::from_iter(of_cause().filter_map(|account| account.reason));
    row("Reasons", &Vec::from_iter(reasons).join(", "));
    of_cause()
        .filter(|account| account.reason.is_none())
        .for_each(|account| add_account(&mut text, account, colour));
    text
}

fn list(topics: &[Topic], rule_descriptions: &[RuleDescription], colour: bool) -> String {
    let section = |topic: &Topic| {
        let width = topic.entries.iter().map(|(about, _)| about.name.len()).max().unwrap_or(0);
        let rows =
            topic.entries.iter().map(|(about, _)| format!("  {:width$}  {}\n", about.name, about.meaning));
        format!("{}\n{}", Style::Bold.paint(topic.heading, colour), rows.collect::<String>())
    };
    let reasons = reasons(rule_descriptions);
    let width = reasons.iter().map(|(reason, _)| reason.len()).max().unwrap_or(0);
    let rows = reasons.iter().map(|(reason, ways)| format!("  {reason:width$}  {}\n", ways[0].found_when));
    let reasons = format!("{}\n{}", Style::Bold.paint("Reasons", colour), rows.collect::<String>());
    [reasons].into_iter().chain(topics.iter().map(section)).collect::<Vec<_>>().join("\n")
}

fn page(topics: &[Topic], rule_descriptions: &[RuleDescription]) -> String {
    let mut page = String::from(
        "# What the names mean\n\nGenerated by `etcdship explain --markdown`. The verdicts and the advice are model-written.\n",
    );
    let cell = |text: &str| text.replace('|', "\\|").replace('<', "\\<");
    page += "\n## Reasons and rules\n\n| cause | reason | found when | steps |\n|---|---|---|---|\n";
    let with_reason = reasons(rule_descriptions).into_iter().flat_map(|(_, ways)| ways);
    for account in with_reason.chain(rule_descriptions.iter().filter(|account| account.reason.is_none())) {
        let reason = account.reason.map(|reason| format!("`{reason}`")).unwrap_or_default();
        let steps =
            Vec::from_iter(account.steps.iter().map(|step| format!("`{}`", step.replace('|', "\\|"))));
        let (cause, found_when) = (account.cause.name(), cell(&account.found_when));
        page += &format!("| `{cause}` | {reason} | {found_when} | {} |\n", steps.join(", "));
    }
    for topic in topics {
        page += &format!(
            "\n## {}\n\n| {} | harmless | meaning | what to do |\n|---|---|---|---|\n",
            topic.heading, topic.kind
        );
        for (about, tags) in &topic.entries {
            let tags: String = tags.iter().map(|tag| format!(" `#{}`", tag.name())).collect();
            let [meaning, action] = [about.meaning, about.action].map(cell);
            page += &format!("| `{}`{tags} | {} | {meaning} | {action} |\n", about.name, about.harmless);
        }
    }
    page
}
