//! What is measured.

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Json,
    Cri,
    Capnslog,
}

/// Where records go. A peer is compared on the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Ndjson,
    Loki,
    Http,
    Kafka,
}

pub struct Row {
    pub name: &'static str,
    pub input: Input,
    pub output: Output,
    /// With `{etcdship}`, `{input}`, `{loki}` for the server's URL, `{kafka}` for the broker and topic, `{benches}` for
    /// this folder, and `{scratch}` for a folder that is new in each run.
    pub command: &'static str,
}

const fn row(name: &'static str, input: Input, output: Output, command: &'static str) -> Row {
    Row { name, input, output, command }
}

pub const ROWS: &[Row] = &[
    row("ndjson", Input::Json, Output::Ndjson, "{etcdship} {input}"),
    row("no-incidents", Input::Json, Output::Ndjson, "{etcdship} {input} --no-incidents"),
    row("cri", Input::Cri, Output::Ndjson, "{etcdship} {input}"),
    row("capnslog", Input::Capnslog, Output::Ndjson, "{etcdship} {input}"),
    row("tag", Input::Json, Output::Ndjson, "{etcdship} {input} --tag no_leader"),
    row("grep", Input::Json, Output::Ndjson, "{etcdship} {input} --grep kube-scheduler"),
    row("set", Input::Json, Output::Ndjson, "env IN={input} {etcdship} run {benches}/set.yaml"),
    row("report", Input::Json, Output::Ndjson, "{etcdship} report {input}"),
    row("loki", Input::Json, Output::Loki, "{etcdship} {input} --loki {loki} --state-dir {scratch}"),
    row(
        "loki-compact",
        Input::Json,
        Output::Loki,
        "{etcdship} {input} --loki {loki} --encoding compact --state-dir {scratch}",
    ),
    row(
        "http-zstd",
        Input::Json,
        Output::Http,
        "env IN={input} URL={loki} {etcdship} run {benches}/http-zstd.yaml",
    ),
    row(
        "kafka",
        Input::Json,
        Output::Kafka,
        "{etcdship} {input} --kafka {kafka} --cluster bench --state-dir {scratch}",
    ),
    row("one-core", Input::Json, Output::Ndjson, "taskset -c 0 {etcdship} {input}"),
];
