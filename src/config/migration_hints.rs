//! Hints for names that Vector or etcd's own lines have, and etcdship does not.

/// For a key that is unknown at `path`, from the top of the pipeline.
pub fn key(path: &[String]) -> Option<&'static str> {
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    Some(match path[..] {
        ["data_dir"] => "here it is `state_dir`",
        ["healthchecks"] | ["sinks", _, "healthcheck"] => "`etcdship validate --connect` checks the sinks",
        ["acknowledgements"] | [_, _, "acknowledgements"] => "remove it, as acknowledgements are always on",
        ["sinks", _, "encoding"] => "remove it, as this sink sends JSON",
        ["sinks", _, "buffer", "max_events"] => "a buffer is bounded by `max_size`",
        ["sinks", _, "request", "retry_attempts"] => "the sink's `retry_for` bounds the retries",
        ["sources", _, "multiline" | "decoding"] => "remove it, as `parse_etcd` joins and decodes lines",
        _ => return None,
    })
}

/// For a `type` that is unknown in `section`.
pub fn kind(section: &str, kind: &str) -> Option<&'static str> {
    Some(match (section, kind) {
        ("sources", "kubernetes_logs") => "use `file` on /var/log/pods/kube-system_etcd-*/etcd",
        ("transforms", "remap" | "lua") => {
            "there is no scripting: `parse_etcd` parses, and `fields`, `redact` and `tag` edit"
        }
        ("transforms", "reduce") => "`condense` joins requests and repeats",
        ("sinks", "console") => "here it is `stdout`",
        ("sinks", "opentelemetry") => "here it is `otlp`",
        _ => return None,
    })
}

/// For a field that etcd's lines have, and records do not.
pub fn field(name: &str) -> Option<&'static str> {
    Some(match name {
        "msg" => "did you mean `message`?",
        "ts" | "time" => "did you mean `timestamp`?",
        "took" => "did you mean `duration_ms`, or etcd's own text, `etcd.took`?",
        "error" | "err" => "did you mean `error_message`, or `error_type`?",
        _ => return None,
    })
}
