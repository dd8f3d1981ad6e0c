//! `etcdship report`: the filter's pipeline, with a collector for its sink.

use std::io::IsTerminal;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::sync::oneshot;

use super::args::ReportFlags;
use super::flags::{LokiSourceFlags, Tree};
use super::{Status, print, refuse, session};
use crate::config::Description;
use crate::incidents::Severity;
use crate::options::{Moment, Window};
use crate::pipeline::{Sink, SinkInput};
use crate::report::{Collector, Layout};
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

    fn takes_samples(&self) -> bool {
        true
    }
}

impl ReportFlags {
    fn describe(&self) -> Result<Description, Vec<String>> {
        if self.input.is_terminal() {
            return Err(vec!["name the logs to report on, or pipe one in".to_owned()]);
        }
        let Self { since, until, loki_tenant: tenant, header: headers, retry_for, .. } = self;
        let mut tree = Tree::reading(&self.input);
        tree.complete_loki_source(LokiSourceFlags { since, until, tenant, headers, retry_for })
            .map_err(|problem| vec![problem])?;
        tree.add_transform("incidents", json!({ "type": "incidents" }));
        tree.describe()
    }

    fn window(&self) -> Result<Window, Vec<String>> {
        let zone = self.input.timezone.as_ref().and_then(|zone| zone.parse().ok());
        let resolve = |flag: &str, limit| {
            let moment = self.input.record_limit(limit).as_deref().map(str::parse::<Moment>).transpose();
            moment.map_err(|why| vec![format!("{flag}: {}", wording::quoted(&why))])
        };
        Ok(Window::new(resolve("--since", &self.since)?, resolve("--until", &self.until)?, zone))
    }
}

pub fn report(flags: &ReportFlags) -> Status {
    let (description, window) = match (flags.describe(), flags.window()) {
        (Ok(description), Ok(window)) => (description, window),
        (Err(problems), _) | (_, Err(problems)) => return refuse(&problems),
    };
    let (done, mut collected) = oneshot::channel();
    let build = || {
        let mut pipeline = flags.input.guarded(description.build()?);
        pipeline.add_sink("report", &["incidents"], Collecting(Collector::new(window), done))?;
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
    let colour = wording::wants_colour(std::io::stdout().is_terminal());
    let layout = Layout { colour, width: wording::terminal_width(), limit: flags.limit.map(usize::from) };
    let printed = print(&report.render(flags.format, layout));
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
