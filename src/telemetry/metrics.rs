//! Every metric, and Prometheus's text format. `docs/metrics.md` is generated from the list.

use std::fmt::Write;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    /// A counter's ends in `_total`, and any other is a gauge.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident $name:literal [$($label:ident),*] $help:literal)+) => {
        $(pub const $constant: &Metric =
            &Metric { name: concat!("etcdship_", $name), labels: &[$(stringify!($label)),*], help: $help };)+
        pub const ALL: &[&Metric] = &[$($constant),+];
    };
}

metrics! {
    SLOW_REQUESTS "slow_requests_total" [cluster_name, k8s_resource, request_op] "Requests that etcd logged as slow, each counted once."
    FAILED_REQUESTS "failed_requests_total" [cluster_name, k8s_resource, request_op] "Requests that etcd logged as failed, each counted once."
    LEADERLESS "leaderless_seconds_total" [cluster_name] "Time without a leader, as the incidents tell it."
    OPEN_INCIDENTS "open_incidents" [cluster_name, kind, cause, severity] "Incidents that are open."
    INCIDENTS "incidents_total" [cluster_name, kind, cause, severity] "Incidents that have closed, as they were last judged."
    WAITING_LINES "backlog_waiting_lines" [cluster_name] "Lines of pushed backlogs that wait for a member before they are judged."
    SOURCE_RECORDS "source_records_total" [component] "Records that a source's input has given."
    SOURCE_BYTES "source_bytes_total" [component] "Bytes that a source has read."
    SOURCE_ERRORS "source_errors_total" [component] "Inputs that could not be read, requests that were refused, and trouble with Kafka."
    SOURCE_DAMAGED "source_damaged_records_total" [component] "Records with a parse_problem."
    SOURCE_GAPS "source_gaps_total" [component] "Known losses before the source, such as a file that was deleted unread."
    SOURCE_LAG_BYTES "source_lag_bytes" [component] "Bytes of followed files that are still to be read."
    SOURCE_LAG_MESSAGES "source_lag_messages" [component] "Messages of assigned Kafka partitions that are not committed yet."
    TRANSFORM_RECEIVED "transform_received_records_total" [component] "Records that a transform was given."
    TRANSFORM_SENT "transform_sent_records_total" [component] "Records that it has passed on, with those that it has made."
    SUPERSEDED "superseded_events_total" [component] "Incident events of an earlier tier that were dropped."
    SINK_RECEIVED "sink_received_records_total" [component] "Records that a sink was given."
    SINK_DELIVERED "sink_delivered_records_total" [component] "Records that its destination has stored."
    SINK_REJECTED "sink_rejected_records_total" [component] "Records that were refused for good, and are dead letters."
    SINK_DROPPED "sink_dropped_records_total" [component] "Records that a full buffer turned away, or a damaged one lost."
    SINK_BYTES "sink_bytes_total" [component] "Bytes that were delivered, before compression."
    SINK_ERRORS "sink_errors_total" [component] "Attempts to deliver that have failed."
    SINK_RETRIES "sink_retries_total" [component] "Attempts that were made again after a wait."
    SINK_UP "sink_up" [component] "0 from a failed attempt until the next success, else 1."
    SINK_BLOCKING "sink_blocks_reading" [component] "1 while a sink's full buffer has stopped the reading, and with it the detection of incidents."
    SINK_PENDING "sink_pending_records" [component] "Records that a sink has and has not settled, with those in its buffer."
    SINK_LAG "sink_lag_seconds" [component] "How long a sink has had pending records without settling any."
    BUFFER_BYTES "buffer_bytes" [component] "What a sink's buffer holds."
    BUFFER_MAX_BYTES "buffer_max_bytes" [component] "What it can hold."
    RELOADS "reloads_total" [outcome] "Reloads, by whether they were applied or refused."
    CONFIG_CURRENT "config_is_current" [] "0 while the last reload was refused, so that an older pipeline runs."
    BUILD_INFO "build_info" [version] "Always 1."
}

/// One series. Its label values are in the metric's order; an empty one is left out.
#[derive(Clone, Debug)]
pub struct Sample {
    pub metric: &'static Metric,
    pub labels: Vec<String>,
    pub value: f64,
}

impl Metric {
    pub fn sample(&'static self, labels: &[&str], value: f64) -> Sample {
        Sample { metric: self, labels: labels.iter().map(|&label| label.to_owned()).collect(), value }
    }
}

/// Samples of one series, as from two `incidents` transforms, are added up.
pub fn exposition(mut samples: Vec<Sample>) -> String {
    let mut text = String::new();
    samples.sort_by(|a, b| a.labels.cmp(&b.labels));
    for &metric in ALL {
        let own: Vec<&Sample> = samples.iter().filter(|sample| sample.metric.name == metric.name).collect();
        let Metric { name, labels, help } = metric;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for series in own.chunk_by(|a, b| a.labels == b.labels) {
            let given = labels.iter().zip(&series[0].labels).filter(|(_, value)| !value.is_empty());
            let pairs: Vec<String> =
                given.map(|(label, value)| format!("{label}=\"{}\"", escaped(value))).collect();
            let pairs = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
            let _ = writeln!(text, "{name}{pairs} {}", series.iter().map(|sample| sample.value).sum::<f64>());
        }
    }
    text
}

fn escaped(value: &str) -> String {
    crate::record::text::printable(value).replace('\\', "\\\\").replace('"', "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_text_stays_in_its_place() {
        let samples = [1.0, 2.5].map(|value| LEADERLESS.sample(&["a\"} 9\nb\\"], value));
        let wanted = r#"etcdship_leaderless_seconds_total{cluster_name="a\"} 9\\nb\\"} 3.5"#;
        assert!(exposition(samples.into()).lines().any(|line| line == wanted));
    }
}
