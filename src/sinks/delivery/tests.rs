//! Runs that do not end by themselves, and what is acknowledged when.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Answer, BatchOptions, Destination, Entry, Failure, Shipper, Trouble};
use crate::codecs::Codec;
use crate::options::Period;
use crate::pipeline::{Ack, Delivery, SinkInput};
use crate::record::Batch;

/// Leaves each answer to the test.
struct Puppet(mpsc::Sender<oneshot::Sender<Answer>>);

impl Destination for Puppet {
    fn name(&self) -> &str {
        "the puppet"
    }

    async fn send(&mut self, _: &[Entry<'_>]) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.0.send(reply).await.unwrap();
        answer.await.unwrap()
    }
}

struct Follower {
    deliveries: mpsc::Sender<Delivery>,
    attempts: mpsc::Receiver<oneshot::Sender<Answer>>,
    out_of_time: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
    _state_dir: tempfile::TempDir,
}

impl Follower {
    fn start() -> Self {
        let ((deliveries, queue), (puppet, attempts)) = (mpsc::channel(1), mpsc::channel(1));
        let (out_of_time, state_dir) = (CancellationToken::new(), tempfile::tempdir().unwrap());
        let (state_dir_path, input) = (Some(state_dir.path().to_owned()), SinkInput::new("out", queue));
        let input = SinkInput { state_dir: state_dir_path, out_of_time: out_of_time.clone(), ..input };
        let sink = Shipper::boxed(
            Codec::default(),
            Puppet(puppet),
            &BatchOptions::default(),
            Period(Duration::ZERO),
        );
        Self { deliveries, attempts, out_of_time, task: tokio::spawn(sink.run(input)), _state_dir: state_dir }
    }

    async fn give(&self, records: usize) -> oneshot::Receiver<()> {
        let (mut batch, origin, (ack, acknowledged)) = (Batch::default(), Arc::default(), Ack::new());
        for index in 0..records {
            batch.draft("line");
            batch.set_origin(index, &origin);
        }
        self.deliveries.send(Delivery { batch: Arc::new(batch), ack }).await.unwrap();
        acknowledged
    }

    async fn answer(&mut self, answer: Answer) {
        assert!(self.attempts.recv().await.unwrap().send(answer).is_ok());
    }
}

fn failed(trouble: Trouble) -> Answer {
    Answer::Failed(Failure::new(trouble, "out to lunch"))
}

#[tokio::test]
async fn a_follower_holds_its_records_through_any_failure() {
    let mut follower = Follower::start();
    let mut acknowledged = follower.give(1).await;
    for answer in
        [failed(Trouble::Setup), failed(Trouble::Passing), failed(Trouble::Throttled), Answer::STORED]
    {
        assert_eq!(acknowledged.try_recv(), Err(TryRecvError::Empty));
        follower.answer(answer).await;
    }
    acknowledged.await.unwrap();
}

#[tokio::test]
async fn a_split_batch_is_acknowledged_after_its_last_part() {
    let mut follower = Follower::start();
    let mut acknowledged = follower.give(2).await;
    follower.answer(failed(Trouble::TooLarge)).await;
    follower.answer(Answer::STORED).await;
    let last_part = follower.attempts.recv().await.unwrap();
    assert_eq!(acknowledged.try_recv(), Err(TryRecvError::Empty));
    assert!(last_part.send(failed(Trouble::TooLarge)).is_ok());
    acknowledged.await.unwrap();
}

#[tokio::test]
async fn an_empty_batch_is_acknowledged_without_a_request() {
    let mut follower = Follower::start();
    follower.give(0).await.await.unwrap();
    assert!(follower.attempts.try_recv().is_err());
}

#[tokio::test]
async fn a_sink_out_of_time_gives_its_last_error_and_acknowledges_nothing() {
    let mut follower = Follower::start();
    let acknowledged = follower.give(1).await;
    follower.answer(failed(Trouble::Passing)).await;
    let _hanging = follower.attempts.recv().await.unwrap();
    follower.out_of_time.cancel();
    let error = follower.task.await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "cannot deliver to the puppet in the time left: out to lunch");
    assert!(acknowledged.await.is_err());
    follower.deliveries.closed().await;
}
