//! The command line: flags, signals, etcdship's own messages and the exit status.
//!
//! `args` declares the flags; its doc comments are the text of `--help` and of `docs/cli.md`. `flags` turns them into
//! the tree that a pipeline file would give, so both are checked by `config` alike. `session` runs the pipeline as a
//! process, and `reload` watches its file. Most other files are one subcommand each.
//!
//! Records and reports go to standard output, and messages to standard error through `diagnostics`.

mod args;
mod checks;
mod diagnostics;
mod explain;
mod flags;
mod generated;
mod one_member;
mod reload;
mod replay;
mod report;
mod session;
mod state;
mod top;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::config::Description;
use args::{Arguments, Command};

/// The exit status. If several apply, the highest is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Done = 0,
    /// Something was not read or not delivered, or a test or a probe failed.
    Incomplete = 1,
    /// Bad flags or config.
    Misused = 2,
    /// `report --fail-on` was met.
    ThresholdMet = 3,
}

/// Runs the `etcdship` command.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    diagnostics::start(arguments.log_format, arguments.log_level);
    let status = match arguments.command {
        None if std::env::args_os().len() == 1 && std::io::stdin().is_terminal() => {
            Arguments::command().print_help().map_or(Status::Incomplete, |()| Status::Done)
        }
        None => filter(&arguments.filter).unwrap_or_else(|problems| refuse(&problems)),
        Some(Command::Report(flags)) => report::report(&flags),
        Some(Command::Run { pipeline }) => Description::from_file(&pipeline)
            .map_or_else(|problems| refuse(&problems), |it| session::run(it, Ok)),
        Some(Command::Validate { pipelines, connect }) => checks::validate(&pipelines, connect),
        Some(Command::Test { pipelines }) => checks::test(&pipelines),
        Some(Command::Schema { subject, markdown }) => generated::schema(subject, markdown),
        Some(Command::Completions { shell }) => generated::completions(shell),
        Some(Command::Man) => generated::man(),
        Some(Command::Replay(flags)) => replay::replay(&flags),
        Some(Command::State { dir }) => state::show(&dir),
        Some(Command::Explain { name, markdown }) => explain::explain(name.as_deref(), markdown),
    };
    ExitCode::from(status as u8)
}

fn filter(flags: &args::Filter) -> Result<Status, Vec<String>> {
    let (ranking, mut description) = (flags.ranking()?, flags.describe()?);
    description.ships &= ranking.is_none();
    Ok(session::run(description, |mut pipeline| {
        if let Some(ranking) = ranking {
            pipeline.add_last_sink("top", ranking)?;
        }
        Ok(flags.input.guarded(pipeline))
    }))
}

fn refuse(problems: &[String]) -> Status {
    problems.iter().for_each(|problem| diagnostics::say_lines(tracing::Level::ERROR, problem));
    Status::Misused
}

/// A closed pipe is no failure: the reader has what it wanted.
fn print(text: &str) -> Status {
    match std::io::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            tracing::error!("cannot write to standard output: {error}");
            Status::Incomplete
        }
        _ => Status::Done,
    }
}
