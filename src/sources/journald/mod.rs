//! The `journald` source.
//!
//! Each `selection` is one stream. Its `reader` runs `journalctl`, restarts it from the last cursor, and detects
//! losses. `entry` turns journalctl's JSON into a line, and `parts` joins split lines. The saved cursor never passes
//! a line that is still incomplete.

mod entry;
mod journalctl;
mod parts;
mod reader;
mod selection;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::{Fault, Options};
use crate::pipeline::{Feed, Source, SourceOutput};
use crate::record::Place;
use crate::state::formats::JOURNAL_POSITION;
use journalctl::Query;
use reader::Position;
use selection::Selection;

/// Limit: Units in `include_units` of a `journald` source. The pipeline is refused.
///
/// Each has a journalctl process of its own.
const MAX_UNITS: usize = 64;
/// Entries that are parsed at once.
const PARALLELISM: usize = 32;

/// Reads the systemd journal. It runs one `journalctl` for each unit, and one for all of `include_matches`; an entry
/// that two of them select is read twice. The user must be root or in the group `systemd-journal`. Do not select
/// etcdship's own unit, as a match on `_TRANSPORT` or `PRIORITY` would: its log would feed itself.
///
/// A stream is named after its unit and host, as in `etcd.service[cp-1]`, and has systemd's lines about the unit as
/// `foreign` records. Lines that journald, Docker or Podman have split are joined. With a `state_dir`, reading
/// resumes at the saved cursor, also after a reboot if the journal is persistent. A `record_id` comes from the
/// entry's boot, time and content, so equal lines of the same microsecond share one.
///
/// | When | Then |
/// |---|---|
/// | journald's rate limit drops entries | A warning and a `gap` record, with a count only for `include_units` |
/// | The cursor's entry has been vacuumed | A `gap` record, an error and exit status 1, even if nothing was lost |
/// | An entry is not valid JSON | A `gap` record, an error and exit status 1 |
/// | journalctl skips a damaged file | An error and exit status 1 |
/// | journalctl is missing, finds no journal or may not read it | An error, and the stream ends |
/// | journalctl dies | A warning, and it restarts from the cursor after a second |
///
/// To keep every line of a burst, set `LogRateLimitIntervalSec=0` in etcd's unit. Entries that are vacuumed while
/// journalctl waits for a sink give no `gap` record. The source does not know its lag, so `etcdship_source_lag_bytes`
/// is 0. For a large backfill, piping `journalctl -o json --all` into etcdship takes less CPU.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JournaldOptions {
    /// The systemd units to read, each as a stream of its own. A name without a dot is a `.service`.
    #[serde(default)]
    include_units: Vec<String>,
    /// Values of journal fields, such as `CONTAINER_NAME: [etcd]`. The entries that have any of them
    /// are one more stream.
    #[serde(default)]
    include_matches: BTreeMap<String, Vec<String>>,
    /// A folder of journal files. Default: this machine's journal.
    journal_directory: Option<PathBuf>,
    /// The program that reads the journal. Default: `journalctl`, from `PATH`.
    journalctl_path: Option<PathBuf>,
    /// Whether a first run leaves out earlier boots. A saved cursor is followed across them. Default: only
    /// with `since_now`.
    current_boot_only: Option<bool>,
    /// Whether a first run passes on only what is written after it starts.
    #[serde(default)]
    since_now: bool,
    /// Whether to wait for more entries. Default: true.
    follow: Option<bool>,
}

impl JournaldOptions {
    fn selections(&self) -> Vec<Selection> {
        let full_name =
            |unit: &String| if unit.contains('.') { unit.clone() } else { format!("{unit}.service") };
        let units = BTreeSet::from_iter(self.include_units.iter().map(full_name));
        let of_units = units.iter().map(|unit| Selection::of_unit(unit));
        of_units.chain(Selection::of_matches(&self.include_matches)).collect()
    }
}

impl Options<Box<dyn Source>> for JournaldOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        // The whole journal would have etcdship's own log in it.
        if self.include_units.is_empty() && self.include_matches.is_empty() {
            faults
                .push(Fault::new(&[], "say which entries are etcd's: `include_units` or `include_matches`"));
        }
        if self.include_units.len() > MAX_UNITS {
            faults.push(Fault::new(&["include_units"], format!("name at most {MAX_UNITS} units")));
        }
        for (index, unit) in self.include_units.iter().enumerate() {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
            if unit.is_empty() || !unit.chars().all(is_allowed) {
                let message = format!("`{unit}` is not the name of one unit, such as `etcd.service`");
                faults.push(Fault::new(&["include_units", &index.to_string()], message));
            }
        }
        for (field, values) in &self.include_matches {
            let is_allowed = |c: char| matches!(c, 'A'..='Z' | '0'..='9' | '_');
            if field.is_empty() || !field.chars().all(is_allowed) {
                let message = "the name of a journal field has only capitals, digits and `_`";
                faults.push(Fault::new(&["include_matches", field], message));
            } else if values.is_empty() {
                faults.push(Fault::new(&["include_matches", field], "name at least one value"));
            }
        }
        if self.since_now && !self.is_live() {
            faults.push(Fault::new(&["since_now"], "starting at the end needs `follow: true`"));
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        Ok(self)
    }
}

impl Source for JournaldOptions {
    fn is_live(&self) -> bool {
        self.follow.unwrap_or(true)
    }

    fn is_replaceable(&self) -> bool {
        self.is_live()
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let positions = output.positions();
            let folder = self.journal_directory.as_ref();
            for selection in self.selections() {
                let name = selection.name.clone();
                // A cursor means nothing in another journal.
                let key = match folder {
                    Some(folder) => format!("journal of {name} in {}", folder.display()),
                    None => format!("journal of {name}"),
                };
                let position = match &positions {
                    None if self.since_now => Position::now(),
                    None => Position::default(),
                    Some(saved) => saved
                        .get(&key)
                        .and_then(|saved| JOURNAL_POSITION.load_or_report(saved))
                        .unwrap_or_default(),
                };
                let query = Query {
                    program: self.journalctl_path.clone().unwrap_or_else(|| "journalctl".into()),
                    directory: folder.cloned(),
                    selection,
                    current_boot_only: self.current_boot_only.unwrap_or(self.since_now),
                    follow: self.is_live(),
                };
                let inputs = reader::read(
                    key.clone(),
                    query,
                    position,
                    Arc::clone(&output.reading),
                    output.stop.clone(),
                );
                output.announce(Feed::of_lines(key, name, Place::default(), PARALLELISM, inputs)).await;
            }
        })
    }
}
