//! A live sender, against a destination whose every answer the test gives.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::{BatchOptions, RetryingSender};
use crate::delivery::encode::EncodedBatch;
use crate::delivery::{
    Destination, Encode, Encoded, Entry, ErrorKind, Failure, Item, Outcome, Runner, RunnerHandle, SinkContext,
};
use crate::options::Period;
use crate::record::Batch;

/// A record is a line such as `a1`, whose first letter is its key.
struct Scripted {
    attempts: mpsc::Sender<Sent>,
    overlaps: bool,
}

struct Sent {
    lines: String,
    answer: oneshot::Sender<Outcome>,
}

impl Sent {
    fn answer(self, outcome: Outcome) {
        assert!(self.answer.send(outcome).is_ok());
    }
}

impl Encode for Scripted {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        for record in batch.iter() {
            let start = out.bytes.len();
            out.bytes.extend_from_slice(record.raw().as_bytes());
            out.groups.push(record.raw()[..1].into());
            out.items.push(Item {
                bytes: start..out.bytes.len(),
                group: out.groups.len() - 1,
                ..Item::default()
            });
        }
    }
}

impl Destination for Scripted {
    fn name(&self) -> &str {
        "the script"
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        let lines =
            entries.iter().map(|entry| String::from_utf8_lossy(entry.bytes())).collect::<Vec<_>>().join(" ");
        let (answer, answered) = oneshot::channel();
        self.attempts.send(Sent { lines, answer }).await.unwrap();
        match answered.await {
            Ok(outcome) => outcome,
            Err(_) => std::future::pending().await,
        }
    }

    async fn send_empty(&self, _: &str) -> Option<Outcome> {
        Some(self.send(&[]).await)
    }

    fn may_overlap(&self, _: Duration) -> bool {
        self.overlaps
    }

    async fn probe(&self) -> anyhow::Result<String> {
        unreachable!("no test probes")
    }
}

struct Follower {
    handle: RunnerHandle,
    attempts: mpsc::Receiver<Sent>,
    task: JoinHandle<anyhow::Result<()>>,
    state_dir: tempfile::TempDir,
}

impl Follower {
    fn start(overlaps: bool) -> Self {
        let ((sender, attempts), state_dir) = (mpsc::channel(1), tempfile::tempdir().unwrap());
        let context = Arc::new(SinkContext::default());
        let batch = BatchOptions { timeout_secs: 0.0, ..BatchOptions::default() };
        let sink =
            RetryingSender::boxed(Scripted { attempts: sender, overlaps }, &batch, Period(Duration::ZERO));
        let mut sink = crate::delivery::ConfiguredSink::from(sink);
        sink.options.dead_letter_path = Some(state_dir.path().join("dead"));
        let (runner, replacements, handle) = Runner::new("out", Default::default(), &context);
        Self { handle, attempts, task: tokio::spawn(runner.run(sink, replacements)), state_dir }
    }

    async fn give(&self, lines: &str) {
        self.handle.batches.send(Arc::new(batch_of(lines))).await.unwrap();
    }

    async fn expect(&mut self, lines: &str) -> Sent {
        let sent = self.attempts.recv().await.unwrap();
        assert_eq!(sent.lines, lines);
        sent
    }

    async fn script(&mut self, steps: impl IntoIterator<Item = (&str, Outcome)>) {
        for (lines, outcome) in steps {
            self.expect(lines).await.answer(outcome);
        }
    }

    fn acknowledged(&self) -> u64 {
        *self.handle.acknowledged.borrow()
    }

    async fn wait_for_acknowledged(&mut self, batches: u64) {
        self.handle.acknowledged.wait_for(|count| *count == batches).await.unwrap();
    }

    fn dead_letters(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.state_dir.path().join("dead")).unwrap_or_default();
        let message =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["record"]["message"].take();
        text.lines().map(|line| message(line).as_str().unwrap().to_owned()).collect()
    }
}

fn batch_of(lines: &str) -> Batch {
    let (mut batch, origin) = (Batch::default(), Arc::default());
    for (index, line) in lines.split_whitespace().enumerate() {
        let mut draft = batch.draft(line);
        draft.fields.message = draft.keep(line);
        batch.set_origin(index, &origin);
    }
    batch
}

const STORED: Outcome = Outcome::STORED;

fn failed(kind: ErrorKind) -> Outcome {
    Outcome::Failed(Failure::new(kind, "no"))
}

fn refused() -> Outcome {
    failed(ErrorKind::Refused)
}

#[tokio::test]
async fn a_follower_holds_its_records_through_any_failure() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    for outcome in
        [failed(ErrorKind::Config), failed(ErrorKind::Transient), failed(ErrorKind::Throttled), STORED]
    {
        let sent = follower.expect("a1").await;
        assert_eq!(follower.acknowledged(), 0);
        sent.answer(outcome);
    }
    follower.wait_for_acknowledged(1).await;
}

#[tokio::test]
async fn overlapping_requests_are_acknowledged_in_order() {
    let mut follower = Follower::start(true);
    follower.give("a1").await;
    let first = follower.expect("a1").await;
    follower.give("a2").await;
    follower.expect("a2").await.answer(STORED);
    follower.give("a3").await;
    follower.expect("a3").await.answer(STORED);
    first.answer(failed(ErrorKind::Transient));
    let again = follower.expect("a1").await;
    assert_eq!(follower.acknowledged(), 0);
    again.answer(STORED);
    follower.wait_for_acknowledged(3).await;
}

#[tokio::test]
async fn an_ordered_key_waits_for_its_answer_while_another_goes_on() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    let first = follower.expect("a1").await;
    follower.give("a2 b1").await;
    follower.script([("b1", STORED)]).await;
    follower.give("b2 a3").await;
    follower.script([("b2", STORED)]).await;
    first.answer(STORED);
    follower.script([("a2 a3", STORED)]).await;
    follower.wait_for_acknowledged(3).await;
}

#[tokio::test]
async fn a_refusal_is_believed_once_another_record_is_stored() {
    let mut follower = Follower::start(false);
    follower.give("a1 a2 a3").await;
    let search = [("a1 a2 a3", refused()), ("a1", refused()), ("a2", refused()), ("a3", STORED)];
    follower.script(search.into_iter().chain([("a1", refused()), ("a2", refused())])).await;
    follower.wait_for_acknowledged(1).await;
    assert_eq!(follower.dead_letters(), ["a1", "a2"]);
}

#[tokio::test]
async fn a_sender_that_is_refused_without_any_record_holds_everything_in_order() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    follower.script([("a1", STORED)]).await;
    follower.give("a2 a3").await;
    follower.script([("a2 a3", refused()), ("a2", refused()), ("a3", refused()), ("", refused())]).await;
    let after_the_wait = follower.expect("a2").await;
    assert!(follower.handle.counters.is_down());
    after_the_wait.answer(STORED);
    follower.script([("a3", STORED)]).await;
    follower.wait_for_acknowledged(2).await;
    assert_eq!(follower.dead_letters(), [""; 0]);
}

#[tokio::test]
async fn an_outage_during_the_search_keeps_the_order() {
    let mut follower = Follower::start(false);
    follower.give("a1 a2 a3").await;
    follower.script([("a1 a2 a3", refused()), ("a1", refused()), ("a2", failed(ErrorKind::Transient))]).await;
    follower.script([("a1", refused()), ("a2", STORED), ("a1", refused()), ("a3", STORED)]).await;
    follower.wait_for_acknowledged(1).await;
    assert_eq!(follower.dead_letters(), ["a1"]);
}

#[tokio::test]
async fn another_keys_delivery_proves_nothing_against_a_record() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    follower.script([("a1", refused())]).await;
    let empty = follower.expect("").await;
    follower.give("b1").await;
    follower.script([("b1", STORED)]).await;
    empty.answer(refused());
    follower.script([("a1", refused()), ("", refused()), ("a1", STORED)]).await;
    follower.wait_for_acknowledged(2).await;
    assert_eq!(follower.dead_letters(), [""; 0]);
}

#[tokio::test]
async fn a_request_that_was_never_refused_is_not_rejected_for_a_later_one() {
    let mut follower = Follower::start(true);
    follower.give("a1").await;
    let first = follower.expect("a1").await;
    follower.give("a2").await;
    follower.script([("a2", refused())]).await;
    first.answer(failed(ErrorKind::Transient));
    follower.script([("a1", STORED), ("a2", refused())]).await;
    follower.wait_for_acknowledged(2).await;
    assert_eq!(follower.dead_letters(), ["a2"]);
}

#[test]
fn a_narrowed_batch_weighs_only_what_is_left_and_finds_it_by_its_first_position() {
    let destination = Scripted { attempts: mpsc::channel(1).0, overlaps: false };
    let lines: Vec<String> = (0..1000).map(|number| format!("a{number}")).collect();
    let whole = EncodedBatch::new(Arc::new(batch_of(&lines.join(" "))), Default::default(), &destination);
    let keeping = |kept: &[usize]| Vec::from_iter((0..1000).map(|position| !kept.contains(&position)));
    let narrowed = whole.without(&keeping(&[7, 500, 999])).without(&keeping(&[500]));
    assert_eq!(&narrowed.bytes[narrowed.item(500).bytes.clone()], b"a500");
    assert_eq!(narrowed.records.record(narrowed.index_of(500)).raw(), "a500");
    assert!(narrowed.memory_bytes() < whole.memory_bytes() / 500);
}

#[tokio::test]
async fn a_last_record_is_rejected_if_an_empty_request_is_taken() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    follower.script([("a1", failed(ErrorKind::TooLarge)), ("", STORED)]).await;
    follower.wait_for_acknowledged(1).await;
    assert_eq!(follower.dead_letters(), ["a1"]);
}

#[tokio::test]
async fn an_empty_batch_is_acknowledged_without_a_request() {
    let mut follower = Follower::start(false);
    follower.give("").await;
    follower.wait_for_acknowledged(1).await;
    assert!(follower.attempts.try_recv().is_err());
}

#[tokio::test]
async fn a_sink_out_of_time_gives_its_last_error_and_acknowledges_nothing() {
    let mut follower = Follower::start(false);
    follower.give("a1").await;
    follower.script([("a1", failed(ErrorKind::Transient))]).await;
    let _hanging = follower.expect("a1").await;
    follower.handle.out_of_time.cancel();
    let error = (&mut follower.task).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "cannot deliver to the script in the time left: no");
    assert_eq!(follower.acknowledged(), 0);
}
