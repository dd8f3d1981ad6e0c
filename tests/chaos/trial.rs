//! The course of one trial. The seed fixes every choice, though not the timing.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Outcome, PATIENCE, wait_until};
use crate::coverage::{BUFFER_IS_FULL, Coverage, has_drained};
use crate::ledger::Ledger;
use crate::member::Member;
use crate::pipe::{Fate, Pipe};
use crate::pipeline::Pipeline;
use crate::plan::{self, Buffer, End, Run, STEP};
use crate::process::Process;
use crate::rotation::Scheme;
use crate::sender::{self, Progress};

/// Of each log, on average. A short trial has one for each kill, as every start may unpack all the archives.
const MAX_ROTATIONS: u64 = 30;

pub trait Destination {
    /// The options of a sink that sends there.
    fn sink(&self) -> Value;
    /// Whether a log's lines must first arrive in their order.
    fn keeps_order(&self) -> bool;
    /// Starts its next kind of fault.
    fn fail(&mut self);
    fn heal(&mut self);
    /// Between two runs, hands over what has arrived since the last call. Returns whether that was all of it,
    /// which it should try for with `all`.
    fn collect(&mut self, ledger: &mut Ledger, all: bool) -> bool;
}

pub struct Trial {
    pub seed: u64,
    /// In the files. The pipe and the sender each add up to a sixth as many.
    pub lines: u64,
    pub kills: u64,
    /// A kill may cost the lines that were read from the pipe this long before it.
    pub pipe_window: Duration,
}

impl Trial {
    pub fn run(&self, destination: &mut dyn Destination) {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(self.seed));
        let (logs, twins, began) = (folder.path().join("logs"), folder.path().join("twins"), Instant::now());
        let member =
            |index: usize| Member::new(index, &logs.join(index.to_string()), &twins.join(index.to_string()));
        let runs = plan::runs(self.kills, self.pipe_window, &mut random);
        let lines_each = self.lines.div_ceil(Scheme::ALL.len() as u64);
        let lines = (lines_each + 1) * Scheme::ALL.len() as u64;
        let mut course = Course {
            members: (0..Scheme::ALL.len()).map(member).collect(),
            sender: sender::start(),
            pipeline: Pipeline::new(&logs, destination.sink()),
            ledger: Ledger::new(lines, destination.keeps_order()),
            destination,
            random,
            lines_each,
            rotations_each: self.kills.min(MAX_ROTATIONS),
            steps: runs.iter().map(|run| run.steps + 1).sum(),
            step: 0,
            run_number: 0,
            clean_stops: HashSet::new(),
            fates: Vec::new(),
            coverage: Coverage::default(),
        };
        for run in &runs {
            course.play(run);
            course.write_step();
        }
        course.deliver_the_rest();

        let Course { ledger, clean_stops, fates, mut coverage, sender, .. } = course;
        coverage.repeated_requests = sender.lock().unwrap().repeated_requests;
        println!("seed {}, {} kills, {:.0?}: {coverage:?}", self.seed, self.kills, began.elapsed());
        let (duplicates, incidents) = ledger.files_must_equal(&unbroken(&twins, lines), &clean_stops);
        println!("files: {lines} lines, none lost, {duplicates} duplicates, {incidents} incidents");
        let duplicates = ledger.posts_must_be_whole(lines_each);
        println!("http source: {lines_each} lines, none lost, {duplicates} duplicates");
        let (lost, oldest) = ledger.pipe_losses(&fates);
        println!(
            "pipe: {} lines, none lost in a stop, {lost} in kills; while the buffer had room, the oldest of \
             those was read {oldest:.2?} before its kill; {:.0?} in all",
            fates.len(),
            began.elapsed()
        );
        assert!(oldest <= self.pipe_window, "a kill cost more than the pipe's last {:?}", self.pipe_window);
        coverage.must_be_whole();
    }
}

struct Course<'a> {
    members: Vec<Member>,
    sender: Arc<Mutex<Progress>>,
    pipeline: Pipeline,
    destination: &'a mut dyn Destination,
    ledger: Ledger,
    random: fastrand::Rng,
    rotations_each: u64,
    /// Each log has `lines_each` lines when `step` has reached `steps`.
    lines_each: u64,
    steps: u64,
    step: u64,
    run_number: u64,
    /// The runs that ended with status 0, so that no later one should read their lines again.
    clean_stops: HashSet<u64>,
    /// Of each line of the pipe.
    fates: Vec<Fate>,
    coverage: Coverage,
}

impl Course<'_> {
    fn play(&mut self, run: &Run) -> Outcome {
        let invocation = self.pipeline.for_run(self.run_number, run);
        let mut process = Process::start(invocation, run.has_pipe.then(|| Pipe::new(self.fates.len())));
        let mut had_room = self.pipeline.buffer != Buffer::Small;
        for at in 0..run.steps {
            let next = Instant::now() + STEP;
            if at == run.fault.end {
                self.destination.heal();
            } else if at == run.fault.start {
                self.destination.fail();
            }
            process.write_to_pipe(self.lines_each.div_ceil(self.steps), 0);
            if run.is_awaited && at == 0 {
                process.wait_until_started();
            }
            for &(_, change) in run.reloads.iter().filter(|(step, _)| *step == at) {
                self.pipeline.change(change);
                had_room &= self.pipeline.buffer != Buffer::Small;
                process.reload(run.is_awaited);
                self.coverage.reloads_in_an_outage += u64::from(run.is_awaited && run.fault.contains(&at));
            }
            self.sender.lock().unwrap().url = process.url();
            self.write_step();
            process.watch_pipe_until(next);
        }
        let killed_at = self.end(run, &mut process);
        let (outcome, pipe) = process.wait();
        self.sender.lock().unwrap().url = None;
        self.destination.heal();
        self.fates.extend(pipe.iter().flat_map(|pipe| pipe.fates(killed_at, had_room)));
        self.judge(run, &outcome, had_room);
        self.run_number += 1;
        outcome
    }

    /// Returns the time of a kill.
    fn end(&mut self, run: &Run, process: &mut Process) -> Option<Instant> {
        match run.end {
            End::Kill => {
                let now = Instant::now();
                process.running.signal(Signal::KILL);
                return Some(now);
            }
            End::Stop => {}
            End::PatientStop => self.destination.heal(),
            End::StopWhenFull => wait_until(|| {
                process.write_to_pipe(100, 1500);
                process.running.stderr().contains(BUFFER_IS_FULL)
            }),
        }
        if run.has_pipe {
            process.wait_until_started();
        }
        process.running.signal(Signal::TERM);
        None
    }

    fn judge(&mut self, run: &Run, outcome: &Outcome, had_room: bool) {
        let number = self.run_number;
        // Shown if the test fails.
        eprintln!("run {number}: {run:?}\nstatus {:?}\n{}", outcome.status, outcome.stderr);
        outcome.hides("panicked").hides("damaged").hides("overwritten").hides("no such sink");
        // A signal that comes before its handler ends the process too.
        let is_expected = match outcome.status {
            None => run.end == End::Kill || !run.has_pipe && !run.is_awaited,
            Some(status) => run.end != End::Kill && (status == 0 || status == 1 && !had_room),
        };
        assert!(is_expected, "run {number} ended with status {:?}:\n{}", outcome.status, outcome.stderr);
        self.coverage.note(outcome);
        self.clean_stops.extend((outcome.status == Some(0)).then_some(number));
        for record in self.pipeline.replay_dead_letters().lines() {
            assert!(
                run.has_pipe && !had_room,
                "run {number} had no need of dead letters:\n{}",
                outcome.stderr
            );
            self.ledger.add_dead_letter(record);
            self.coverage.dead_letters += 1;
        }
        if self.destination.collect(&mut self.ledger, false) && has_drained(outcome) {
            self.ledger.expect_nothing_before(number + 1);
        }
    }

    fn write_step(&mut self) {
        if self.step == self.steps {
            return;
        }
        self.step += 1;
        let total = self.lines_each * self.step / self.steps;
        self.sender.lock().unwrap().written = total;
        for member in &mut self.members {
            member.write_up_to(total, if self.random.bool() { self.random.usize(..80) } else { 0 });
            if self.random.u64(..self.steps) < self.rotations_each {
                member.rotate();
                self.coverage.rotations += 1;
            }
        }
    }

    fn deliver_the_rest(&mut self) {
        self.members.iter_mut().for_each(Member::write_last);
        let (mut run, mut progress) = (Run::undisturbed(), (self.ledger.records, Instant::now()));
        loop {
            let outcome = self.play(&run);
            let is_sent = self.sender.lock().unwrap().acknowledged == self.lines_each;
            let is_collected = self.destination.collect(&mut self.ledger, true);
            if has_drained(&outcome) && is_sent && is_collected && self.ledger.has_last(self.members.len()) {
                return;
            }
            if self.ledger.records > progress.0 {
                progress = (self.ledger.records, Instant::now());
            }
            assert!(progress.1.elapsed() < 3 * PATIENCE, "nothing more arrives:\n{}", outcome.stderr);
            run.steps *= 2;
        }
    }
}

fn unbroken(twins: &Path, lines: u64) -> Ledger {
    let mut running = Pipeline::new(twins, json!({"type": "stdout"})).for_unbroken_run().start();
    let mut ledger = Ledger::new(lines, true);
    std::iter::from_fn(running.lines()).for_each(|record| ledger.add(&record));
    running.wait().exits(0);
    ledger
}
