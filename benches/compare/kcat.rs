//! The least that Kafka can cost: kcat, sending records that are finished already.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::measure::Job;

pub const TOPIC: &str = "etcdship-bench";

/// With etcdship's key, acknowledgements and compression, and a header of the same size.
pub fn job(etcdship: &str, log: &Path, broker: &str, folder: &Path) -> Result<Job> {
    let records = folder.join("records.ndjson");
    let status = Command::new(etcdship)
        .arg(log)
        .args(["--cluster", "bench"])
        .stdout(std::fs::File::create(&records)?)
        .status()?;
    ensure!(status.success(), "etcdship could not write the records for kcat");
    let options = format!(
        "kcat -P -b {broker} -t {TOPIC} -k bench -H record_id={:032x} -z lz4 -X acks=all -X enable.idempotence=true -l",
        u128::MAX / 7
    );
    let words = options.split(' ').map(str::to_owned).chain([records.display().to_string()]);
    Ok(Job { words: words.collect(), ..Job::default() })
}
