//! Reads the same files once, with a state folder and as a follower, and demands the same of each.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::binary::{Invocation, Outcome, logs, wait_until};
use crate::scene::{Follower, Scene, numbers};

pub struct Agreed {
    /// Of the run that read once.
    pub outcome: Outcome,
    pub records: Vec<Value>,
}

impl Agreed {
    /// Exactly these numbered lines were read, each once.
    #[track_caller]
    pub fn gives(&self, wanted: impl IntoIterator<Item = usize>) -> &Outcome {
        let numbered = self.records.iter().filter(|record| record["etcd"]["n"].is_u64());
        let mut found = numbers(&Vec::from_iter(numbered.cloned()));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(wanted), "{}", self.outcome.stderr);
        &self.outcome
    }
}

/// The errors and warnings, without what only a follower adds.
fn problems(stderr: &str) -> Vec<&str> {
    let said = stderr.lines().filter(|line| line.contains("cannot read") || line.contains("skipped"));
    let texts =
        said.filter_map(|line| line.find("cannot read").or(line.find("skipped")).map(|at| &line[at..]));
    let mut problems =
        Vec::from_iter(texts.map(|text| text.trim_end_matches("; waiting for that to change")));
    problems.sort_unstable();
    problems.dedup();
    problems
}

fn essence(records: &[Value]) -> Vec<String> {
    let names = ["log_stream", "log_file", "log_line", "record_id", "message", "pod_name", "parse_problem"];
    let mut all =
        Vec::from_iter(records.iter().map(|record| names.map(|name| record[name].to_string()).join(" ")));
    all.sort_unstable();
    all
}

impl Scene {
    /// Writes a file that is too old for a follower to wait for the rest of it.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        self.append(name, content);
        self.open(name).set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    }

    #[track_caller]
    pub fn in_every_mode(&self, inputs: &str) -> Agreed {
        self.in_every_mode_under(&[], inputs)
    }

    /// `wrapper` is a command that runs its further arguments.
    #[track_caller]
    pub fn in_every_mode_under(&self, wrapper: &[&str], inputs: &str) -> Agreed {
        let command = |flags: &[&str]| {
            let own = [env!("CARGO_BIN_EXE_etcdship"), "--no-incidents"];
            let words = [wrapper, &own, flags, &Vec::from_iter(inputs.split(' '))].concat();
            let mut invocation = Invocation::of(words[0], &words[1..]).env("PATH", "/usr/bin:/bin");
            invocation.command.current_dir(self.path(""));
            invocation
        };
        let once = command(&[]).run();
        let (records, said) = (logs(once.stdout.lines()), problems(&once.stderr));
        let wanted = (essence(&records), said.clone(), once.status);

        let resumed = command(&["--state-dir", "state"]).run();
        let found = (essence(&logs(resumed.stdout.lines())), problems(&resumed.stderr), resumed.status);
        assert_eq!(found, wanted, "with a state folder");
        let again = command(&["--state-dir", "state"]).run();
        assert_eq!((again.stdout.as_str(), again.status), ("", once.status), "{}", again.stderr);
        fs::remove_dir_all(self.path("state")).unwrap();

        let mut follower = Follower::of(command(&["-f"]));
        let followed = follower.take(records.len());
        wait_until(|| problems(&follower.running.stderr()).len() >= said.len());
        // A run that has nothing to print shows no other sign that it has started to handle signals.
        std::thread::sleep(Duration::from_millis(100));
        let stopped = follower.stop();
        assert_eq!((essence(&followed), problems(&stopped.stderr), stopped.status), wanted, "followed");
        Agreed { outcome: once, records }
    }
}
