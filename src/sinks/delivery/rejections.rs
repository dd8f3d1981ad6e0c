//! Where every record goes that a destination has refused for good.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{Reason, quoted};
use crate::pipeline::SinkCounters;
use crate::wording;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Rejections {
    destination: String,
    counters: Arc<SinkCounters>,
    /// One for each kind of reason, and those are constants.
    warnings: BTreeMap<&'static str, Warned>,
}

struct Warned {
    at: Instant,
    unmentioned_since: u64,
}

impl Rejections {
    pub fn new(destination: String, counters: Arc<SinkCounters>) -> Self {
        Self { destination, counters, warnings: BTreeMap::new() }
    }

    pub fn reject(&mut self, json: &[u8], reason: &Reason, possibly_delivered: bool) {
        self.counters.add_rejected(1);
        let unmentioned = match self.warnings.get_mut(reason.kind) {
            Some(warned) if reason.warn_once || warned.at.elapsed() < WARNING_INTERVAL => {
                warned.unmentioned_since += 1;
                return;
            }
            warned => warned.map_or(0, |warned| warned.unmentioned_since),
        };
        self.warnings.insert(reason.kind, Warned { at: Instant::now(), unmentioned_since: 0 });
        let refused = if possibly_delivered && !reason.warn_once { "may have refused" } else { "refused" };
        let what = match unmentioned {
            _ if reason.warn_once => "records".to_owned(),
            0 => identify(json),
            more => format!("{} and {more} more", identify(json)),
        };
        tracing::warn!("{} {refused} {what}: {}", self.destination, reason.text);
    }
}

/// Enough to find the record again.
fn identify(json: &[u8]) -> String {
    #[derive(Default, Deserialize)]
    struct Whereabouts {
        log_file: Option<String>,
        log_stream: Option<String>,
        log_line: Option<u64>,
    }
    let record: Whereabouts = serde_json::from_slice(json).unwrap_or_default();
    let size = wording::bytes(json.len() as u64);
    match (record.log_file.or(record.log_stream), record.log_line) {
        (Some(log), Some(line)) => format!("the record from {}:{line} ({size})", quoted(&log)),
        _ => format!("a record of {size}"),
    }
}
