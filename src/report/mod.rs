//! `etcdship report`: what a stream of records and incident events adds up to, in bounded memory.
//!
//! A [`Collector`] builds the [`Report`], which is also the JSON format. The other formats share
//! the wording in [`outline`].

mod chart;
mod collector;
mod html;
mod incidents;
mod markdown;
mod members;
mod model;
mod outline;
mod requests;
mod settings;
mod text;

pub use collector::Collector;
pub use model::Report;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

impl Report {
    pub fn render(&self, format: Format, colour: bool) -> String {
        match format {
            Format::Text => text::render(self, colour),
            Format::Json => serde_json::to_string_pretty(self).expect("a report is plain data") + "\n",
            Format::Markdown => markdown::render(self),
            Format::Html => html::render(self),
        }
    }
}
