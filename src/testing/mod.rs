//! Runs the `tests` of a pipeline file through the engine, with stand-ins for its sources and sinks.
//!
//! `doubles` feeds a test's inputs in and collects the records at each place that the test names. `expectations`
//! compares them with the test, and `diff` shows how they differ. The transforms are real, and are built anew for
//! each test. The syntax of a test is in `config::test_case`.

mod diff;
mod doubles;
mod expectations;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;

use crate::config::Description;
use crate::config::test_case::Case;
use crate::pipeline::Sink;
use doubles::Tap;
pub use expectations::Failure;

/// Consumes `description`, so that no test sees the state that another has left. An error means that the test could
/// not be run.
pub async fn run(case: &Case, description: Description) -> anyhow::Result<Vec<Failure>> {
    let folder = description.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let mut sources = Vec::new();
    for (input, number) in case.inputs.iter().zip(1..) {
        let name = input.insert_at.as_deref();
        sources.push((name, doubles::source(input, number, folder, description.is_pushed_to(name))?));
    }
    let taps: BTreeMap<&str, Tap> = case.taps().into_iter().map(|name| (name, Tap::default())).collect();
    let sinks = taps.iter().map(|(name, tap)| (*name, Box::new(tap.clone()) as Box<dyn Sink>)).collect();
    let summary = description.build_between(sources, sinks)?.run(std::future::pending()).await;
    ensure!(summary.read_failures == 0, "its input could not be read");
    ensure!(summary.read > 0, "its input has no records");
    ensure!(summary.succeeded(), "it did not run to its end");
    let batches = taps.into_iter().map(|(name, tap)| (name, tap.batches())).collect();
    Ok(expectations::failures(case, &batches))
}
