//! The usual input: one start, and then a member's recorded trouble over and over, with new times, ids and terms.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};

/// A leader under Kubernetes' requests that is cut off from its peers.
const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/lab/leader_cut/m1.log.gz");
/// Long enough for each round's incident to close.
const ROUND: SignedDuration = SignedDuration::from_mins(30);

pub fn generate(lines: usize, path: &Path) -> Result<()> {
    let recording = std::io::read_to_string(flate2::read::GzDecoder::new(File::open(RECORDING)?))?;
    let first_request = recording.find("took too long").context("the recording has no slow request")?;
    let (start, trouble) =
        recording.split_at(recording[..first_request].rfind('\n').map_or(0, |end| end + 1));
    let changing = Regex::new(r#"(\d{4}-[-\dT:.]+Z)|(trace\[|ID:|term |revision:)(\d+)"#)?;
    let rounds = (0..).map(|round: i32| {
        changing.replace_all(trouble, |found: &Captures<'_>| match found.get(1) {
            Some(time) => {
                format!("{:.6}", time.as_str().parse::<Timestamp>().expect("a recorded time") + ROUND * round)
            }
            None => format!(
                "{}{}",
                &found[2],
                found[3].parse::<u64>().unwrap_or(0).wrapping_add(round as u64 * 7919)
            ),
        })
    });
    let (mut out, mut left) = (BufWriter::new(File::create(path)?), lines);
    for text in [start.into()].into_iter().chain(rounds) {
        for line in text.lines().take(left) {
            writeln!(out, "{line}")?;
            left -= 1;
        }
        if left == 0 {
            break;
        }
    }
    Ok(out.flush()?)
}
