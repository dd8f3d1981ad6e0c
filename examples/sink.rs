//! Adds a sink to a pipeline: one that counts the records of each tag.
//!
//! `cargo run --example sink -- examples/outage`

use std::collections::BTreeMap;
use std::pin::Pin;

use etcdship::pipeline::{Delivery, Pipeline, Sink, SinkInput};
use tokio::sync::oneshot;

type Counts = BTreeMap<String, u64>;

struct TagCounter(oneshot::Sender<Counts>);

impl Sink for TagCounter {
    fn run(
        self: Box<Self>,
        mut input: SinkInput,
    ) -> Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>> {
        Box::pin(async move {
            let mut counts = Counts::new();
            while let Some(Delivery { batch, ack, .. }) = input.next().await {
                for tag in batch.iter().flat_map(|record| record.tags()) {
                    *counts.entry(tag.to_owned()).or_default() += 1;
                }
                input.counters().add_delivered(batch.len() as u64);
                // Only now may the source forget these lines.
                ack.confirm();
            }
            self.0.send(counts).map_err(|_| anyhow::anyhow!("nobody waits for the counts"))
        })
    }
}

async fn count_tags(path: &str) -> anyhow::Result<Counts> {
    // A pipeline file must have a sink of its own. A JSON string is YAML too, whatever is in the path.
    let path = serde_json::to_string(path)?;
    let mut pipeline = Pipeline::from_yaml(&format!(
        "
        sources: {{ etcd: {{ type: file, include: [{path}] }} }}
        transforms: {{ parsed: {{ type: parse_etcd, inputs: [etcd] }} }}
        sinks: {{ copy: {{ type: file, inputs: [parsed], path: /dev/null }} }}
        "
    ))?;
    let (sender, counts) = oneshot::channel();
    pipeline.add_sink("tags", &["parsed"], TagCounter(sender))?;
    let summary = pipeline.run(std::future::pending()).await;
    anyhow::ensure!(summary.succeeded(), "{summary}");
    Ok(counts.await?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("name a file or a folder of logs"))?;
    for (tag, count) in count_tags(&path).await? {
        println!("{count:6} {tag}");
    }
    Ok(())
}

#[tokio::test]
async fn it_counts_what_a_reader_finds() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/outage/etcd-2.log");
    let batch = etcdship::LogReader::new("etcd").read(std::fs::read(path).unwrap());
    let slow = batch.iter().filter(|record| record.tags().any(|tag| tag == "slow_request")).count();
    assert_eq!(count_tags(path).await.unwrap()["slow_request"], slow as u64);
    assert!(count_tags("absent.log").await.is_err());
}
