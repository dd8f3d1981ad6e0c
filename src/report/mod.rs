//! `etcdship report`: summarises a stream of records and incident events, in bounded memory.
//!
//! A [`Collector`] reads the output of the `incidents` transform and detects no incidents itself, so a report cannot
//! disagree with the stream. It passes each record to [`incidents`], [`members`], [`requests`], [`unexplained`] or
//! [`witnesses`], each of which builds one part of the [`Report`]. At the end, [`verdict`] picks what to read first.
//!
//! The [`Report`] in [`model`] is also the JSON format. [`text`], [`markdown`] and [`html`] render it with the shared
//! wording in [`outline`]. Text from a log is untrusted, and each format escapes it.

mod chart;
mod collector;
mod history;
mod html;
mod incidents;
mod markdown;
mod members;
mod model;
mod outline;
mod requests;
mod settings;
mod text;
mod unexplained;
mod verdict;
mod witnesses;

use crate::record::text::printable_json;
pub use collector::Collector;
pub use model::Report;
use model::Requests;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

/// How a report is laid out.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub colour: bool,
    /// The terminal's width in columns.
    pub width: Option<usize>,
    /// The rows of each ranking. Each format has a default.
    pub limit: Option<usize>,
}

impl Report {
    /// Adds flags, such as `--timezone`, without which the next steps would read the logs differently.
    pub fn add_to_steps(&mut self, flags: &str) {
        let steps = self.incidents.iter_mut().flat_map(|incident| &mut incident.next_steps);
        for step in steps.filter(|step| step.starts_with("etcdship ")) {
            step.insert_str(step.rfind("  # ").unwrap_or(step.len()), flags);
        }
    }

    pub fn render(&mut self, format: Format, layout: Layout) -> String {
        let usual = match format {
            Format::Text => 3,
            Format::Markdown => 5,
            Format::Html => 8,
            Format::Json => 20,
        };
        let Requests { by_resource, by_key, by_client, .. } = &mut self.requests;
        [by_resource, by_key, by_client]
            .into_iter()
            .for_each(|groups| groups.truncate(layout.limit.unwrap_or(usual)));
        match format {
            Format::Text => text::render(self, layout),
            Format::Json => {
                let json = serde_json::to_string_pretty(self).expect("a report is plain data");
                printable_json(&json).into_owned() + "\n"
            }
            Format::Markdown => markdown::render(self),
            Format::Html => html::render(self),
        }
    }
}
