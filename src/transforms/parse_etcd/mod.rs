//! The `parse_etcd` transform: frames each stream in order, parses on all cores, adds context in order.

mod relayed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::etcd::relayed::Switchboard;
use crate::etcd::time::Calendar;
use crate::etcd::{Context, Framer, Frames, Given, Parsed, Parser};
use crate::options::{Fault, Options, Period, Zone};
use crate::pipeline::{Decoded, Decoder, Feed, Lane, ResumePoint, SourceEvent};
use crate::record::{Batch, Block, Loss, MemberId, Place, Timestamp};
use crate::state::formats::STREAM_CONTEXT;

/// The silence after which a panic or a pretty-printed record is taken to be complete.
const RECORD_SILENCE: Duration = Duration::from_millis(500);
/// The same for a line in parts, where the runtime has promised more and a rotation may come between.
const PARTS_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParseEtcdOptions {
    /// Which cluster the logs are from.
    cluster_name: Option<String>,
    /// Which member they are from, in place of the name in the log.
    member_name: Option<String>,
    /// The cluster's id in hex, for a log that starts in mid-life. It holds until the log gives another.
    cluster_id: Option<MemberId>,
    /// The member's id in hex, likewise.
    member_id: Option<MemberId>,
    /// Where etcd runs, in place of what the path says.
    node_name: Option<String>,
    /// Likewise.
    pod_name: Option<String>,
    /// Likewise.
    pod_namespace: Option<String>,
    /// Put on every record as `labels`.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// The zone of times that name none. Default: UTC.
    timezone: Option<Zone>,
    /// The API server's `--etcd-prefix`, if it is not a usual one.
    #[serde(default)]
    k8s_prefixes: Vec<String>,
    /// Whether to hide the tokens and passwords that etcd logs. Default: true.
    mask_credentials: Option<bool>,
    /// How often each followed stream gets a `heartbeat` record, which tells a quiet etcd from a dead
    /// shipper. Default: never.
    heartbeat: Option<Period>,
}

impl Options<Box<dyn Decoder>> for ParseEtcdOptions {
    fn check(&self) -> Vec<Fault> {
        let names = [("cluster_name", &self.cluster_name), ("member_name", &self.member_name)];
        let empty = names.into_iter().filter(|(_, name)| name.as_deref() == Some(""));
        let is_rapid = self.heartbeat.is_some_and(|Period(every)| every < Duration::from_secs(1));
        let rapid = is_rapid.then(|| Fault::new(&["heartbeat"], "this must be at least 1s"));
        empty.map(|(key, _)| Fault::new(&[key], "the name is empty")).chain(rapid).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Decoder>> {
        let Self {
            cluster_name,
            member_name,
            cluster_id,
            member_id,
            node_name,
            pod_name,
            pod_namespace,
            labels,
            ..
        } = *self.clone();
        let place = Place { node_name, pod_name, pod_namespace, container_name: None };
        let given =
            Given { stream: String::new(), cluster_name, member_name, cluster_id, member_id, labels, place };
        let parser = Parser {
            calendar: Calendar { zone: self.timezone.map(|Zone(zone)| zone), now: None },
            k8s_prefixes: self
                .k8s_prefixes
                .iter()
                .map(|prefix| format!("/{}/", prefix.trim_matches('/')).replace("//", "/"))
                .collect(),
            mask_credentials: self.mask_credentials.unwrap_or(true),
        };
        Ok(Box::new(ParseEtcd { parser: Arc::new(parser), given, heartbeat: self.heartbeat }))
    }
}

struct ParseEtcd {
    parser: Arc<Parser>,
    given: Given,
    heartbeat: Option<Period>,
}

impl Decoder for ParseEtcd {
    fn decode(&self, mut feed: Feed, lane: Lane) -> BoxFuture<'static, ()> {
        if feed.has_messages {
            let board = Switchboard::new(&self.parser, &self.given);
            let relayed = relayed::Relayed::new(board, lane, feed.shard.is_some());
            return Box::pin(async move { _ = relayed.run(&mut feed).await });
        }
        let place = self.given.place.clone().or(&feed.place);
        let given = Given { stream: feed.name.clone(), place, ..self.given.clone() };
        let saved = lane.restored.as_ref().and_then(|saved| STREAM_CONTEXT.load_or_report::<Context>(saved));
        let context = saved.unwrap_or_default().under(&given);
        let (parser, framer) = (Arc::clone(&self.parser), Framer::new(self.parser.calendar.clone()));
        Box::pin(
            Stream {
                parser,
                framer,
                context,
                given,
                parsing: FuturesOrdered::new(),
                position: None,
                previewing: false,
            }
            .run(feed, lane, self.heartbeat),
        )
    }
}

enum Step {
    /// With the source's position after these records, if none is left open there.
    Parsed(Parsed, Option<serde_json::Value>),
    /// Parsed only to learn from.
    Previewed(Parsed, Option<serde_json::Value>),
    Lost(Loss, Option<serde_json::Value>),
    Heartbeat,
    Said(Decoded),
}

struct Stream {
    parser: Arc<Parser>,
    framer: Framer,
    context: Context,
    given: Given,
    parsing: FuturesOrdered<JoinHandle<Step>>,
    /// Of the end of the last block.
    position: Option<serde_json::Value>,
    previewing: bool,
}

impl Stream {
    async fn run(mut self, mut feed: Feed, lane: Lane, heartbeat: Option<Period>) {
        let mut next_beat: Option<Instant> = None;
        let (mut block, mut reading) = (Block::default(), true);
        // When to stop waiting for the end of an open record, and whether that goes for all kinds.
        let mut deadline: Option<(Instant, bool)> = None;
        loop {
            while !block.bytes.is_empty() && self.parsing.len() < feed.parallelism {
                let frames = self.framer.frame(&mut block);
                self.parse(frames, block.bytes.is_empty());
            }
            let wants_input = reading && block.bytes.is_empty();
            tokio::select! {
                biased;
                input = feed.inputs.next(), if wants_input => match input {
                    Some(SourceEvent::Lines(lines, position)) => (block, self.position, self.previewing, deadline) = (lines, position, false, None),
                    Some(SourceEvent::Preview(lines, position)) => (block, self.position, self.previewing) = (lines, Some(position), true),
                    Some(SourceEvent::Gap(loss, position)) => {
                        // What is open can never be completed.
                        self.flush(true);
                        self.position = position;
                        self.queue(Step::Lost(loss, self.position.clone()));
                    }
                    Some(SourceEvent::End) => {
                        self.flush(true);
                        self.queue(Step::Said(Decoded::Gone));
                    }
                    Some(SourceEvent::Idle) => {
                        next_beat = next_beat.or(heartbeat.filter(|_| lane.is_live).map(|_| Instant::now()));
                        deadline = Some((Instant::now() + RECORD_SILENCE, false));
                        self.queue(Step::Said(Decoded::Idle));
                    }
                    Some(SourceEvent::Message(_) | SourceEvent::Commit(_) | SourceEvent::Assigned(_)) => {}
                    None => {
                        (reading, deadline) = (false, None);
                        if !(lane.leaves_unfinished() && self.position.is_some()) {
                            self.flush(true);
                        }
                    }
                },
                Some(step) = self.parsing.next() => {
                    let step = step.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    if !lane.send(self.finish(step)).await {
                        return;
                    }
                }
                () = sleep_until(deadline.map_or_else(Instant::now, |(at, _)| at)), if deadline.is_some() && !self.framer.is_between_records() => {
                    let all = deadline.is_some_and(|(_, all)| all);
                    self.flush(all);
                    self.queue(Step::Said(Decoded::Idle));
                    deadline = (!all).then(|| (Instant::now() + PARTS_SILENCE, true));
                }
                () = sleep_until(next_beat.unwrap_or_else(Instant::now)), if reading && next_beat.is_some() => {
                    next_beat = heartbeat.and_then(|Period(every)| Instant::now().checked_add(every));
                    self.queue(Step::Heartbeat);
                }
                else => return,
            }
        }
    }

    fn flush(&mut self, all: bool) {
        if !self.framer.is_between_records() {
            let frames = self.framer.flush(all);
            self.parse(frames, true);
        }
    }

    fn parse(&mut self, frames: Frames, ends_block: bool) {
        let position = self.position.clone().filter(|_| ends_block && self.framer.is_between_records());
        let (parser, step) =
            (Arc::clone(&self.parser), if self.previewing { Step::Previewed } else { Step::Parsed });
        self.parsing.push_back(tokio::spawn(async move { step(parser.parse(&frames), position) }));
    }

    /// Puts a step that needs no work in line behind those that are being parsed.
    fn queue(&mut self, step: Step) {
        self.parsing.push_back(tokio::spawn(async { step }));
    }

    fn finish(&mut self, step: Step) -> Decoded {
        let (batch, position) = match step {
            Step::Parsed(parsed, position) => (self.context.apply(parsed, &self.given), position),
            Step::Previewed(parsed, position) => {
                self.context.apply(parsed, &self.given);
                (Batch::default(), position)
            }
            Step::Lost(loss, position) => (loss.into_batch(&self.context.origin(&self.given)), position),
            Step::Heartbeat => {
                return Decoded::Pushed(self.context.heartbeat(&self.given, Timestamp::now()));
            }
            Step::Said(decoded) => return decoded,
        };
        let resume = position.map(|position| {
            let context = self.context.clone();
            ResumePoint { position, context: Box::new(move || STREAM_CONTEXT.save(&context)) }
        });
        Decoded::Records(batch, resume)
    }
}
