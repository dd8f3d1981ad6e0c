//! The engine alone: every component here is a fake.

mod fakes;

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Checkpoint, Control, Pipeline, Summary};
use fakes::{Behaviour, Builder, Log, Saved, Taken};

/// Several of the driver's barriers go by in this time.
const A_WHILE: Duration = Duration::from_millis(2500);

async fn run(pipeline: Pipeline, control: Control) -> Summary {
    let running = tokio::time::timeout(Duration::from_secs(60), pipeline.run_with(control));
    running.await.expect("the pipeline hangs")
}

async fn until(done: impl Fn() -> bool) {
    let waiting = async {
        while !done() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("waited a minute in vain");
}

/// One source of `logs`, and a sink of each behaviour behind the node `parsed`.
fn straight<const N: usize>(logs: Vec<Log>, sinks: [Behaviour; N]) -> (Pipeline, [Taken; N]) {
    let mut builder = Builder::default();
    let source = builder.source("in", logs);
    let parsed = builder.decoder("parsed", &[source]);
    let taken = sinks.map(|behaviour| builder.sink(&[parsed], behaviour));
    (builder.build(), taken)
}

fn passed(checkpoint: &Checkpoint) -> u64 {
    let streams = checkpoint.streams.values().flat_map(|streams| streams.values());
    streams.map(|at| at.position.as_ref().map_or(0, |n| n.as_u64().unwrap()) + at.records_past_position).sum()
}

#[tokio::test]
async fn sources_fan_in_and_branches_fan_out() {
    let mut builder = Builder::default();
    let sources = [("a", [1, 4]), ("b", [2, 5]), ("c", [3, 6])]
        .map(|(name, times)| builder.source(name, vec![Log::new(name, times)]));
    let parsed = [builder.decoder("first", &sources[..2]), builder.decoder("second", &sources[2..])];
    let even = builder.keep("even", &parsed, |time| time % 2 == 0);
    let sinks = [&[even][..], &parsed, &parsed[1..]].map(|inputs| builder.sink(inputs, Behaviour::Confirms));
    let summary = run(builder.build(), Control::default()).await;

    assert_eq!(sinks.map(|sink| sink.lines().join(" ")), ["b2 a4 c6", "a1 b2 c3 a4 b5 c6", "c3 c6"]);
    assert!(summary.succeeded());
    let balances: Vec<_> = summary.sinks.iter().map(|sink| (sink.delivered, sink.filtered)).collect();
    assert_eq!((summary.read, balances), (6, vec![(3, 3), (6, 0), (2, 4)]));
}

#[tokio::test]
async fn ties_go_by_name_and_each_stream_keeps_its_order() {
    let logs = vec![Log::new("b", [1, 2, 2, 9, 3]), Log::new("empty", []), Log::new("a", [2, 2, 4, 9])];
    let (pipeline, [sink]) = straight(logs, [Behaviour::Confirms]);
    run(pipeline, Control::default()).await;
    assert_eq!(sink.lines().join(" "), "b1 a2 a2 b2 b2 a4 a9 b9 b3");
}

fn random_logs(random: &mut fastrand::Rng) -> Vec<Log> {
    let log = |name| {
        let mut times: Vec<i64> = (0..random.usize(..400)).map(|_| random.i64(0..300)).collect();
        times.sort_unstable();
        Log { block_lines: random.usize(1..700), ..Log::new(name, times) }
    };
    ["c", "a", "d", "b"].map(log).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_merge_is_a_sort_whatever_the_block_sizes() {
    for seed in 0..30 {
        let logs = random_logs(&mut fastrand::Rng::with_seed(seed));
        let mut sorted: Vec<_> =
            logs.iter().flat_map(|log| log.times.iter().map(|&time| (time, log.name))).collect();
        sorted.sort_unstable();
        let (pipeline, [sink]) = straight(logs, [Behaviour::Confirms]);
        run(pipeline, Control::default()).await;
        let expected: Vec<_> = sorted.iter().map(|(time, name)| format!("{name}{time}")).collect();
        assert_eq!(sink.lines(), expected, "seed {seed}");
    }
}

#[tokio::test]
async fn followed_backlogs_are_merged_and_a_stalled_stream_is_waited_for_a_bounded_time() {
    let case = async |stall| {
        let stalls =
            Log { live: true, pause: Some((1, Duration::from_secs(stall))), ..Log::new("a", [1, 3, 4]) };
        let (pipeline, [sink]) =
            straight(vec![Log { live: true, ..Log::new("b", [2, 5]) }, stalls], [Behaviour::Confirms]);
        let control = Control::default();
        let (stop, running) = (control.stop.clone(), tokio::spawn(run(pipeline, control)));
        until(|| sink.lines().len() == 5).await;
        stop.cancel();
        assert!(running.await.unwrap().succeeded());
        sink.lines().join(" ")
    };
    assert_eq!(tokio::join!(case(1), case(13)), ("a1 b2 a3 a4 b5".into(), "a1 b2 a3 b5 a4".into()));
}

#[tokio::test]
async fn a_stalled_sink_bounds_what_is_read_ahead() {
    for live in [false, true] {
        let log = Log { block_lines: 512, live, ..Log::new("a", 0..50_000) };
        let (blocks, control) = (log.blocks_read.clone(), Control::default());
        let (pipeline, [stalled, other]) = straight(vec![log], [Behaviour::Stalls, Behaviour::Confirms]);
        let stop = control.stop.clone();
        let running = tokio::spawn(run(pipeline, control));
        until(|| !other.lines().is_empty()).await;
        // The runtime has one thread, so this is enough turns for every task to get stuck.
        for _ in 0..1000 {
            tokio::task::yield_now().await;
        }
        assert!(blocks.load(Ordering::Relaxed) <= 8, "{blocks:?} blocks were read");
        stalled.release();
        until(|| stalled.lines().len() == 50_000).await;
        stop.cancel();
        assert!(running.await.unwrap().succeeded());
        assert_eq!(stalled.lines(), other.lines());
    }
}

#[tokio::test]
async fn a_checkpoint_waits_for_the_last_sink() {
    let (saved, log) = (Saved::default(), Log { live: true, ..Log::new("a", 0..10) });
    let (pipeline, [prompt, late]) = straight(vec![log], [Behaviour::Confirms, Behaviour::HoldsAcks]);
    let control = saved.control();
    let stop = control.stop.clone();
    let running = tokio::spawn(run(pipeline, control));
    until(|| prompt.lines().len() == 10 && late.lines().len() == 10).await;
    tokio::time::sleep(A_WHILE).await;
    assert!(saved.all().iter().all(|checkpoint| checkpoint.streams["in"].is_empty()));

    late.release();
    until(|| saved.all().last().map(passed) == Some(10)).await;
    stop.cancel();
    assert_eq!(running.await.unwrap().acknowledged, ["a:10"]);
}

#[tokio::test]
async fn a_dead_sink_ends_the_checkpoints_but_not_the_other_sink() {
    let saved = Saved::default();
    let log = Log { block_lines: 1, live: true, pause: Some((4, A_WHILE)), ..Log::new("a", 0..100) };
    let (pipeline, [_, healthy]) = straight(vec![log], [Behaviour::FailsAfter(4), Behaviour::Confirms]);
    let control = saved.control();
    let stop = control.stop.clone();
    let running = tokio::spawn(run(pipeline, control));
    until(|| healthy.lines().len() == 100).await;
    stop.cancel();
    let summary = running.await.unwrap();

    assert_eq!(saved.all().iter().map(passed).max(), Some(4));
    assert_eq!(summary.acknowledged, ["a:4"]);
    assert!(!summary.succeeded());
    assert_eq!(
        summary.to_string(),
        "read 100 records; sink2: 4 delivered, 0 rejected, 96 not delivered; sink3: 100 delivered, 0 rejected"
    );
}

#[tokio::test]
async fn reading_stops_when_no_sink_is_left() {
    let log = Log { block_lines: 1, ..Log::new("a", 0..10_000) };
    let (pipeline, _) = straight(vec![log], [Behaviour::FailsAfter(0)]);
    let summary = run(pipeline, Control::default()).await;
    assert!(!summary.succeeded() && summary.read < 100, "{summary}");
    assert!(summary.to_string().contains("stopped, as no sink took more"));
}

#[tokio::test]
async fn a_sink_that_hangs_is_given_up_after_the_time_to_drain() {
    let saved = Saved::default();
    let log = Log { block_lines: 1, live: true, ..Log::new("a", 0..100) };
    let (pipeline, [_, other]) = straight(vec![log], [Behaviour::Stalls, Behaviour::Confirms]);
    let control = Control { drain_for: Duration::ZERO, ..saved.control() };
    let stop = control.stop.clone();
    let running = tokio::spawn(run(pipeline, control));
    until(|| !other.lines().is_empty()).await;
    stop.cancel();
    let summary = running.await.unwrap();
    assert!(summary.sinks[0].error.as_ref().unwrap().to_string().contains("time to drain"));
    assert_eq!(summary.sinks[0].pending, summary.read);
    assert_eq!(summary.sinks[1].delivered + summary.sinks[1].pending, summary.read);
    assert!(saved.all().iter().all(|checkpoint| checkpoint.streams["in"].is_empty()));
}

#[tokio::test]
async fn a_sink_that_panics_fails_the_run() {
    let (pipeline, [_, other]) =
        straight(vec![Log::new("a", 0..50)], [Behaviour::Panics, Behaviour::Confirms]);
    let summary = run(pipeline, Control::default()).await;
    assert!(!summary.succeeded());
    assert_eq!(other.lines().len(), 50);
}

/// The output of a pipeline with a stateful transform, and its checkpoints.
async fn counted(logs: Vec<Log>, restored: Checkpoint) -> (Vec<String>, Vec<Checkpoint>) {
    let (mut builder, saved) = (Builder::default(), Saved::default());
    let source = builder.source("in", logs);
    let parsed = builder.decoder("parsed", &[source]);
    let counter = builder.count("counter", &[parsed]);
    let sink = builder.sink(&[counter], Behaviour::Confirms);
    assert!(run(builder.build(), Control { restored, ..saved.control() }).await.succeeded());
    (sink.lines(), saved.all())
}

#[tokio::test]
async fn resuming_from_any_checkpoint_gives_exactly_the_rest() {
    let case = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut logs = random_logs(&mut random);
        // While the merge waits for this stream, a barrier finds the others in mid-block.
        let pause = Some((random.usize(1..30), A_WHILE));
        logs.push(Log { block_lines: 10, pause, ..Log::new("slow", 0..300) });
        let (whole, checkpoints) = counted(logs.clone(), Checkpoint::default()).await;
        assert!(checkpoints.iter().any(|checkpoint| passed(checkpoint) < whole.len() as u64 - 1));
        for checkpoint in checkpoints {
            let done = passed(&checkpoint) as usize;
            assert_eq!(checkpoint.transforms["counter"], done);
            let stored = serde_json::from_str(&serde_json::to_string(&checkpoint).unwrap()).unwrap();
            // The next run's blocks end elsewhere.
            let again =
                logs.iter().map(|log| Log { block_lines: random.usize(1..50), pause: None, ..log.clone() });
            let (rest, later) = counted(again.collect(), stored).await;
            assert_eq!(rest, whole[done..], "seed {seed}");
            assert_eq!(passed(later.last().unwrap()), whole.len() as u64 - 1);
        }
    };
    futures_util::future::join_all((0..8).map(case)).await;
}

#[tokio::test]
async fn a_live_run_passes_records_at_once_and_ticks_but_never_finishes() {
    let mut builder = Builder::default();
    let silent = Log { live: true, ..Log::new("a", []) };
    let source = builder.source("in", vec![silent, Log { live: true, ..Log::new("b", [7]) }]);
    let parsed = builder.decoder("parsed", &[source]);
    let counter = builder.count("counter", &[parsed]);
    let (sink, control) = (builder.sink(&[counter], Behaviour::Confirms), Control::default());
    let stop = control.stop.clone();
    let running = tokio::spawn(run(builder.build(), control));
    until(|| sink.lines().len() > 1).await;
    stop.cancel();
    let summary = running.await.unwrap();
    let mut lines = sink.lines();
    assert_eq!((summary.read, summary.sinks[0].derived), (1, lines.len() as u64 - 1));
    lines.dedup();
    assert_eq!(lines, ["b7", "tick"]);
}
