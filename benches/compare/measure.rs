//! The cost of one run of a program.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// How long a program that never ends must be idle to count as done.
const IDLE: Duration = Duration::from_secs(2);
/// The hundredths of a second that it may spend on polling in that time.
const IDLE_TICKS: u64 = 4;

#[derive(Default)]
pub struct Job {
    /// The program and its arguments. Here and in the variables, `{scratch}` is a new folder.
    pub words: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub directory: Option<PathBuf>,
    pub never_ends: bool,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mib: f64,
}

impl Cost {
    pub fn median(costs: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| {
            let mut values: Vec<f64> = costs.iter().map(part).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self {
            cpu_seconds: of(|cost| cost.cpu_seconds),
            wall_seconds: of(|cost| cost.wall_seconds),
            peak_mib: of(|cost| cost.peak_mib),
        }
    }
}

impl Job {
    pub fn measure(&self) -> Result<Cost> {
        self.run(Stdio::null()).map(|(cost, _)| cost)
    }

    /// How many lines it prints.
    pub fn count(&self) -> Result<usize> {
        self.run(Stdio::piped()).map(|(_, lines)| lines)
    }

    /// GNU time reports what `wait4` does, which Rust cannot call without unsafe code.
    fn run(&self, stdout: Stdio) -> Result<(Cost, usize)> {
        let (scratch, stderr) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
        let filled = |text: &String| text.replace("{scratch}", &scratch.path().to_string_lossy());
        let mut command = Command::new("time");
        command.args(["-f", "\n%U %S %M"]).args(self.words.iter().map(filled));
        command.envs(self.variables.iter().map(|(name, value)| (name, filled(value))));
        command.current_dir(self.directory.as_deref().unwrap_or(".".as_ref()));
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr.reopen()?);
        let started = Instant::now();
        let mut child = command.spawn().context("cannot run GNU time")?;
        let pipe = child.stdout.take();
        let counter = std::thread::spawn(|| pipe.map_or(0, |pipe| BufReader::new(pipe).split(b'\n').count()));
        let busy_until = if self.never_ends { stop_when_idle(&mut child)? } else { None };
        let status = child.wait()?;
        let wall_seconds = (busy_until.unwrap_or_else(Instant::now) - started).as_secs_f64();
        let said = std::fs::read_to_string(stderr.path())?;
        ensure!(status.success(), "`{}` failed:\n{said}", self.words.join(" "));
        let figures: Vec<f64> =
            said.lines().last().unwrap_or_default().split(' ').flat_map(str::parse).collect();
        let [user, system, peak_kib] = figures[..].try_into().context("this is not GNU time")?;
        let cost = Cost { cpu_seconds: user + system, wall_seconds, peak_mib: peak_kib / 1024.0 };
        Ok((cost, counter.join().unwrap_or(0)))
    }
}

/// Ends the program under `timer`, and returns when it was last at work. `None` if it ended by itself.
fn stop_when_idle(timer: &mut Child) -> Result<Option<Instant>> {
    let (mut ticks, mut busy_at) = (0, Instant::now());
    while timer.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(100));
        let Some((pid, used)) = program_under(timer) else { continue };
        if used > ticks + IDLE_TICKS {
            (ticks, busy_at) = (used, Instant::now());
        } else if busy_at.elapsed() > IDLE {
            kill_process(pid, Signal::TERM)?;
            return Ok(Some(busy_at));
        }
    }
    Ok(None)
}

/// Its id, and its CPU time so far.
fn program_under(timer: &Child) -> Option<(Pid, u64)> {
    let parent = timer.id().to_string();
    std::fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        (fields[1] == parent).then(|| (pid, fields[11..=12].iter().flat_map(|n| n.parse::<u64>()).sum()))
    })
}
