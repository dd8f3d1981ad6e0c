//! etcdship's own messages, on standard error.

use std::fmt::{self, Write as _};
use std::io::{IsTerminal, Write as _};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::record::text::printable;
use crate::wording::{self, Ink};

/// The bar that messages must be printed above.
pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();

pub fn start() {
    // Fails only if a program that embeds the command has its own subscriber, which then serves.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Terminal));
}

/// Says text that is already safe for a terminal, and may have several lines.
pub fn say_lines(level: Level, text: &str) {
    let (ink, lead) = match level {
        Level::ERROR => (Ink::BoldRed, "error: "),
        Level::WARN => (Ink::Yellow, "warning: "),
        _ => (Ink::Plain, ""),
    };
    let line = format!(
        "etcdship: {}{text}\n",
        ink.paint(lead, wording::wants_colour(std::io::stderr().is_terminal()))
    );
    // There is nowhere left to report a failure to write.
    let write = || drop(std::io::stderr().write_all(line.as_bytes()));
    PROGRESS.get().map_or_else(write, |bar| bar.suspend(write));
}

struct Terminal;

impl<S: Subscriber> Layer<S> for Terminal {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = if field.name() == "message" {
                write!(text, "{value:?}")
            } else {
                write!(text, " {field}={value:?}")
            };
        });
        say_lines(*event.metadata().level(), &printable(&text));
    }
}
