//! etcdship's own messages, on standard error, where Fluent Bit has its own.

use std::fmt::{Debug, Write as _};
use std::io::Write as _;

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub fn start() {
    // Fails if an earlier output has done it.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Stderr));
}

/// Says text that is safe for a terminal, and may have several lines.
pub fn say(lead: &str, text: &str) {
    // There is nowhere left to report a failure to write.
    let _ = std::io::stderr().write_all(format!("etcdship: {lead}{text}\n").as_bytes());
}

struct Stderr;

impl<S: Subscriber> Layer<S> for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("etcdship") && *metadata.level() <= Level::INFO
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut text, mut safe) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        for character in text.chars() {
            match character {
                '"' | '\'' | '\\' => safe.push(character),
                _ => safe.extend(character.escape_debug()),
            }
        }
        let lead = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        say(lead, &safe);
    }
}
