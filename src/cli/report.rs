//! `etcdship report`: the filter's pipeline, with a collector for its sink.

use std::io::IsTerminal;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::sync::oneshot;

use super::args::ReportFlags;
use super::flags::Tree;
use super::{Status, print, refuse, session};
use crate::incidents::Severity;
use crate::options::Moment;
use crate::pipeline::{Sink, SinkInput};
use crate::report::Collector;
use crate::wording;

struct Collecting(Collector, oneshot::Sender<Collector>);

impl Sink for Collecting {
    fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self(mut collector, done) = *self;
        Box::pin(async move {
            while let Some(delivery) = input.next().await {
                collector.read(&delivery.batch);
                delivery.ack.confirm();
            }
            done.send(collector).map_err(|_| anyhow::anyhow!("nobody waits for the report"))
        })
    }
}

pub fn report(flags: &ReportFlags) -> Status {
    if flags.input.inputs.is_empty() && std::io::stdin().is_terminal() {
        return refuse(&["name the logs to report on, or pipe one in".to_owned()]);
    }
    let mut tree = Tree::reading(&flags.input);
    tree.add_transform("incidents", json!({ "type": "incidents" }));
    let description = match tree.describe() {
        Ok(description) => description,
        Err(problems) => return refuse(&problems),
    };
    let zone = flags.input.timezone.as_ref().and_then(|zone| zone.parse().ok());
    let [since, until] =
        [flags.since, flags.until].map(|moment| moment.map(|moment: Moment| moment.resolve(zone.as_ref())));
    let (done, mut collected) = oneshot::channel();
    let build = || {
        let mut pipeline = description.build()?;
        pipeline.add_sink("report", &["incidents"], Collecting(Collector::new(since, until), done))?;
        Ok(pipeline)
    };
    let summary = match session::run_pipeline(build, &Default::default(), false) {
        Ok(summary) => summary,
        Err(status) => return status,
    };
    let mut report = match collected.try_recv().map(Collector::finish) {
        Ok(Ok(report)) => report,
        // Inputs that could not be read have been named already.
        Ok(Err(problem)) if summary.read > 0 || summary.succeeded() => {
            tracing::error!("{problem}");
            return Status::Incomplete;
        }
        _ => return Status::Incomplete,
    };
    if let Some(zone) = &flags.input.timezone {
        report.add_to_steps(&format!(" --timezone={}", wording::shell_word(zone).trim_start_matches("./")));
    }
    let printed = print(&report.render(flags.format, wording::wants_colour(std::io::stdout().is_terminal())));
    let threshold = flags
        .fail_on
        .as_deref()
        .map(|name| if name == "critical" { Severity::Critical } else { Severity::Warning });
    match printed {
        _ if threshold.is_some() && report.worst_severity() >= threshold => Status::ThresholdMet,
        _ if !summary.succeeded() => Status::Incomplete,
        printed => printed,
    }
}
