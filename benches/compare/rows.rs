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
}

pub struct Row {
    pub name: &'static str,
    pub input: Input,
    pub output: Output,
    /// With `{input}`, `{loki}` for the server's URL, and `{scratch}` for a folder that is new in each run.
    pub arguments: &'static str,
}

const fn row(name: &'static str, input: Input, output: Output, arguments: &'static str) -> Row {
    Row { name, input, output, arguments }
}

pub const ROWS: &[Row] = &[
    row("ndjson", Input::Json, Output::Ndjson, "{input}"),
    row("no-incidents", Input::Json, Output::Ndjson, "{input} --no-incidents"),
    row("cri", Input::Cri, Output::Ndjson, "{input}"),
    row("capnslog", Input::Capnslog, Output::Ndjson, "{input}"),
    row("tag", Input::Json, Output::Ndjson, "{input} --tag no_leader"),
    row("report", Input::Json, Output::Ndjson, "report {input}"),
    row("loki", Input::Json, Output::Loki, "{input} --loki {loki} --state-dir {scratch}"),
];
