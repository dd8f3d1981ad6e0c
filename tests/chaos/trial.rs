//! The course of one trial. The seed fixes every choice, though not the timing.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Invocation, PATIENCE, Running};
use crate::ledger::Ledger;
use crate::member::Member;
use crate::rotation::Scheme;

const STEP: Duration = Duration::from_millis(100);
/// After this many kills comes a stop by SIGTERM.
const KILLS_PER_STOP: u64 = 4;
/// Of each log, on average.
const ROTATIONS: u64 = 30;

pub trait Destination {
    /// The options of a sink that sends there.
    fn sink(&self) -> Value;
    /// Starts its next kind of fault.
    fn fail(&mut self);
    fn heal(&mut self);
    /// Hands over what has arrived since the last call. With `all`, it must not lag behind.
    fn collect(&mut self, ledger: &mut Ledger, all: bool);
}

pub struct Trial {
    pub seed: u64,
    pub lines: u64,
    pub kills: u64,
}

impl Trial {
    pub fn run(&self, destination: &mut dyn Destination) {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(self.seed));
        let (logs, twins, began) = (folder.path().join("logs"), folder.path().join("twins"), Instant::now());
        let member =
            |index: usize| Member::new(index, &logs.join(index.to_string()), &twins.join(index.to_string()));
        let mut members: Vec<Member> = (0..Scheme::ALL.len()).map(member).collect();
        let each = self.lines.div_ceil(members.len() as u64);
        let lines = (each + 1) * members.len() as u64;
        let (mut ledger, mut drained) = (Ledger::new(lines), HashSet::new());

        // Some runs end before their first checkpoint, and most after it.
        let lives: Vec<u64> =
            (0..self.kills + self.kills / KILLS_PER_STOP).map(|_| random.u64(1..28)).collect();
        let (steps, mut step, mut rotations) = (lives.iter().map(|life| life + 1).sum::<u64>(), 0, 0);
        let mut write = |random: &mut fastrand::Rng| {
            step += 1;
            for member in &mut members {
                member.write_up_to(each * step / steps, if random.bool() { random.usize(..80) } else { 0 });
                if random.u64(..steps) < ROTATIONS {
                    member.rotate();
                    rotations += 1;
                }
            }
        };
        for (run, &life) in (0..).zip(&lives) {
            let running = start(&logs, run, true, destination.sink());
            // Half of the runs meet a fault, and half of those end during it.
            let fails_at = random.u64(..2 * life);
            let heals_at = if random.bool() { random.u64(fails_at..2 * life) } else { life };
            for at in 0..life {
                let next = Instant::now() + STEP;
                if at == fails_at {
                    destination.fail();
                } else if at == heals_at {
                    destination.heal();
                }
                write(&mut random);
                std::thread::sleep(next.saturating_duration_since(Instant::now()));
            }
            if can_drain(run) {
                destination.heal();
            }
            let is_stop = run % (KILLS_PER_STOP + 1) == KILLS_PER_STOP;
            running.signal(if is_stop { Signal::TERM } else { Signal::KILL });
            let outcome = running.wait();
            outcome.hides("panicked").hides("damaged").hides("overwritten");
            assert!(is_stop || outcome.status.is_none(), "run {run} ended by itself:\n{}", outcome.stderr);
            drained.extend((outcome.status == Some(0)).then_some(run));
            destination.heal();
            write(&mut random);
            destination.collect(&mut ledger, false);
        }

        let running = start(&logs, lives.len() as u64, true, destination.sink());
        members.iter_mut().for_each(Member::write_last);
        let mut progress = (ledger.records, Instant::now());
        while !ledger.has_last(members.len()) {
            std::thread::sleep(STEP);
            destination.collect(&mut ledger, true);
            progress = if ledger.records > progress.0 { (ledger.records, Instant::now()) } else { progress };
            assert!(progress.1.elapsed() < 3 * PATIENCE, "nothing more arrives:\n{}", running.stderr());
        }
        running.signal(Signal::TERM);
        running.wait().exits(0);
        destination.collect(&mut ledger, true);

        let (duplicates, incidents) = ledger.must_equal(&unbroken(&twins, lines), &drained);
        println!(
            "seed {}: {lines} lines, {rotations} rotations, {} kills, {} stops of which {} drained; \
             none lost, {duplicates} duplicates, {incidents} incidents; {:.0?}",
            self.seed,
            self.kills,
            self.kills / KILLS_PER_STOP,
            drained.len(),
            began.elapsed()
        );
    }
}

/// Every other stop has a healthy destination and time enough, even on a busy machine.
fn can_drain(run: u64) -> bool {
    run % (2 * (KILLS_PER_STOP + 1)) == KILLS_PER_STOP
}

fn unbroken(twins: &Path, lines: u64) -> Ledger {
    let (mut running, mut ledger) = (start(twins, 0, false, json!({"type": "stdout"})), Ledger::new(lines));
    std::iter::from_fn(running.lines()).for_each(|record| ledger.add(&record));
    running.wait().exits(0);
    ledger
}

/// Each log is a cluster of its own, as live streams have no order among them. A label tells the runs apart.
fn start(folder: &Path, run: u64, follow: bool, mut sink: Value) -> Running {
    let drain_for = if can_drain(run) { "50s" } else { "3s" };
    let mut pipeline = json!({"state_dir": folder.join("state"), "drain_for": drain_for});
    let names: Vec<String> = Scheme::ALL.iter().map(|scheme| format!("{scheme:?}")).collect();
    for (index, (name, scheme)) in names.iter().zip(Scheme::ALL).enumerate() {
        let include = if follow { format!("{index}/{}", scheme.pattern()) } else { index.to_string() };
        pipeline["sources"][index.to_string()] =
            json!({"type": "file", "include": [include], "follow": follow});
        pipeline["transforms"][name] = json!({
            "type": "parse_etcd", "inputs": [index.to_string()], "cluster_name": name, "labels": {"run": run.to_string()},
        });
    }
    pipeline["transforms"]["incidents"] = json!({"type": "incidents", "inputs": names});
    sink["inputs"] = json!(["incidents"]);
    pipeline["sinks"]["out"] = sink;
    std::fs::write(folder.join("pipeline.yaml"), format!("{pipeline:#}")).unwrap();
    let binary = std::env::var("ETCDSHIP_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_etcdship").to_owned());
    let mut invocation = Invocation::of(&binary, &["run", "pipeline.yaml"]);
    invocation.command.current_dir(folder);
    invocation.start()
}
