//! etcdship's own messages, on standard error.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{IsTerminal, Write as _};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::record::Timestamp;
use crate::record::text::printable;
use crate::wording::{self, Style};

/// Limit: Messages of one kind that etcdship writes to its own log in a burst. Further ones are rate-limited, with a
/// count of those left out.
const BURST: u32 = 200;
/// Limit: Time between messages of one kind in etcdship's own log, after a burst. Those in between are counted and
/// left out.
const REFILL_INTERVAL: Duration = Duration::from_secs(5);

/// The bar that messages must be printed above.
pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();
static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(format: LogFormat, level: Level) {
    FORMAT.get_or_init(|| format);
    let layer = Terminal { level, allowances: Mutex::default() };
    // Fails only if a program that embeds the command has its own subscriber, which then serves.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer));
}

/// Logs text that is already safe for a terminal, and may have several lines.
pub fn say_lines(level: Level, text: &str) {
    let (style, lead) = match level {
        Level::ERROR => (Style::BoldRed, "error: "),
        Level::WARN => (Style::Yellow, "warning: "),
        _ => (Style::Plain, ""),
    };
    let line = if FORMAT.get() == Some(&LogFormat::Json) {
        let level = level.as_str().to_lowercase();
        format!(
            "{}\n",
            serde_json::json!({ "timestamp": Timestamp::now(), "level": level, "logger": "etcdship", "message": text })
        )
    } else {
        format!(
            "etcdship: {}{text}\n",
            style.paint(lead, wording::wants_colour(std::io::stderr().is_terminal()))
        )
    };
    // There is nowhere left to report a failure to write.
    let write = || drop(std::io::stderr().write_all(line.as_bytes()));
    PROGRESS.get().map_or_else(write, |bar| bar.suspend(write));
}

struct Terminal {
    level: Level,
    /// One for each call site that logs.
    allowances: Mutex<HashMap<Identifier, Allowance>>,
}

struct Allowance {
    /// When the allowance will be full again.
    spent_until: Instant,
    left_out: u64,
}

impl Allowance {
    /// `None` if the message is to be left out, or else how many were left out before it.
    fn spend(&mut self, now: Instant) -> Option<u64> {
        if self.spent_until.saturating_duration_since(now) > REFILL_INTERVAL * (BURST - 1) {
            self.left_out += 1;
            return None;
        }
        self.spent_until = self.spent_until.max(now) + REFILL_INTERVAL;
        Some(std::mem::take(&mut self.left_out))
    }
}

impl<S: Subscriber> Layer<S> for Terminal {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= self.level && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut allowances, now) =
            (self.allowances.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let allowance = allowances
            .entry(event.metadata().callsite())
            .or_insert(Allowance { spent_until: now, left_out: 0 });
        let (spent, is_first_left_out) = (allowance.spend(now), allowance.left_out == 1);
        drop(allowances);
        let mut text = String::new();
        match spent {
            None if is_first_left_out => {
                text += "there are too many messages like the last, so some are left out"
            }
            None => return,
            Some(left_out) => {
                event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                    let _ = match field.name() {
                        "message" => write!(text, "{value:?}"),
                        _ => write!(text, " {field}={value:?}"),
                    };
                });
                text.extend((left_out > 0).then(|| format!(" (and {left_out} more like it)")));
            }
        }
        say_lines(*event.metadata().level(), &printable(&text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_to_a_trickle_that_says_how_much_was_left_out() {
        let start = Instant::now();
        let mut allowance = Allowance { spent_until: start, left_out: 0 };
        assert_eq!((0..1000).filter_map(|_| allowance.spend(start)).count(), BURST as usize);
        let later = start + REFILL_INTERVAL;
        assert_eq!([allowance.spend(later), allowance.spend(later)], [Some(800), None]);
    }
}
