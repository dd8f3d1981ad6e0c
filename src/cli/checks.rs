//! `etcdship validate` and `etcdship test`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;

use super::{Status, print, refuse};
use crate::config::{Description, Document};
use crate::pipeline::Sink;
use crate::record::text::printable;
use crate::testing::{self, Failure};
use crate::wording::{self, Style};

/// Limit: Time that `validate --connect` waits for a destination's answer. The probe then fails.
const PROBE_FOR: Duration = Duration::from_secs(30);

pub fn validate(pipelines: &[PathBuf], connect: bool) -> Status {
    worst_of(pipelines, async |path| {
        let description = Description::from_file(path)?;
        let name = printable(&path.to_string_lossy()).into_owned();
        let printed = print(&format!("{name}: ok\n"));
        Ok(if connect { printed.max(probe(&name, description).await) } else { printed })
    })
}

pub fn test(pipelines: &[PathBuf]) -> Status {
    let colour = wording::wants_colour(std::io::stdout().is_terminal());
    let [mut passed, mut failed] = [0; 2];
    let status = worst_of(pipelines, async |path| {
        let document = Document::open(path)?;
        let cases = document.describe()?.tests;
        if cases.is_empty() {
            return Err(vec![document.say_at(&["tests".to_owned()], "there are no `tests` in this file")]);
        }
        let mut status = Status::Done;
        for (index, case) in cases.iter().enumerate() {
            let say_at = |keys: &[String], message: &str| {
                document.say_at(&[&["tests".to_owned(), index.to_string()], keys].concat(), message)
            };
            let outcome = testing::run(case, document.describe()?).await;
            let is_passed = outcome.as_ref().is_ok_and(Vec::is_empty);
            *if is_passed { &mut passed } else { &mut failed } += 1;
            let (style, verdict) =
                if is_passed { (Style::Green, "ok    ") } else { (Style::BoldRed, "FAILED") };
            let mut text = format!("{} {}\n", style.paint(verdict, colour), say_at(&[], &case.name));
            for Failure { path, message, lines } in outcome.iter().flatten() {
                text += &format!("  {}\n{}", say_at(path, message), painted(lines, colour));
            }
            status = status.max(print(&text)).max(match outcome {
                Ok(_) if is_passed => Status::Done,
                Ok(_) => Status::Incomplete,
                Err(error) => refuse(&[say_at(&[], &format!("the test cannot be run: {error:#}"))]),
            });
        }
        Ok(status)
    });
    if passed + failed == 0 {
        status
    } else {
        status.max(print(&format!("{passed} passed, {failed} failed\n")))
    }
}

fn painted(lines: &[String], colour: bool) -> String {
    let paint = |line: &String| {
        let style = match line.as_bytes().first() {
            Some(b'-') => Style::Red,
            Some(b'+') => Style::Green,
            _ => Style::Plain,
        };
        format!("    {}\n", style.paint(&printable(line), colour))
    };
    lines.iter().map(paint).collect()
}

/// Continues after a bad file, so that one run reports on them all.
fn worst_of(
    pipelines: &[PathBuf],
    mut check: impl AsyncFnMut(&Path) -> Result<Status, Vec<String>>,
) -> Status {
    let runtime = match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            tracing::error!("{error}");
            return Status::Incomplete;
        }
    };
    let judge = |path: &PathBuf| runtime.block_on(check(path)).unwrap_or_else(|problems| refuse(&problems));
    let worst = pipelines.iter().map(judge).max().unwrap_or(Status::Done);
    // A probe that was given up may still block a thread.
    runtime.shutdown_background();
    worst
}

async fn probe(file: &str, description: Description) -> Status {
    let probe = async |(name, sink): (String, anyhow::Result<Box<dyn Sink>>)| {
        let answer = async {
            let answer = tokio::time::timeout(PROBE_FOR, sink?.probe()).await.ok();
            answer.with_context(|| format!("no answer in {}", wording::duration(PROBE_FOR)))?
        };
        let (status, words) = match answer.await {
            Ok(words) => (Status::Done, format!("ok: {words}")),
            Err(error) => (Status::Incomplete, format!("FAILED: {error:#}")),
        };
        status.max(print(&format!("{file}: {name}: {}\n", printable(&words))))
    };
    join_all(description.build_sinks(None).into_iter().map(probe))
        .await
        .into_iter()
        .max()
        .unwrap_or(Status::Done)
}
