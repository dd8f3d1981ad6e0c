//! A running `http` source, and a client that sends just the bytes that it is told to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Invocation, Outcome, PATIENCE, Running, etcdship, logs, wait_until};

/// `source` and `sink` are joined by `parse_etcd` and `incidents`.
pub fn pipeline(source: Value, sink: Value) -> Value {
    let mut pipeline = json!({
        "sources": { "in": source },
        "transforms": {
            "parsed": { "type": "parse_etcd", "inputs": ["in"] },
            "tagged": { "type": "incidents", "inputs": ["parsed"] },
        },
        "sinks": { "out": sink },
    });
    pipeline["sinks"]["out"]["inputs"] = json!(["tagged"]);
    pipeline
}

pub fn invoke(command: &str, pipeline: &Value) -> Invocation {
    etcdship(&[command, "pipeline.yaml"]).file("pipeline.yaml", format!("{pipeline:#}"))
}

/// A central tier's configuration and its folder, which outlast a run.
pub struct Site {
    pub pipeline: Value,
    pub folder: TempDir,
}

impl Site {
    /// It listens on a free port unless `source` has an address, and writes its records to a file.
    pub fn new(mut source: Value) -> Self {
        let folder = TempDir::new().unwrap();
        source["type"] = "http".into();
        source.as_object_mut().unwrap().entry("address").or_insert("127.0.0.1:0".into());
        let sink = json!({ "type": "file", "path": folder.path().join("out.json") });
        Self { pipeline: pipeline(source, sink), folder }
    }

    pub fn start(&self) -> Tier {
        let invocation = invoke("run", &self.pipeline);
        let (file, mut running) = (invocation.path("pipeline.yaml"), invocation.start());
        wait_until(|| !addresses(&running).is_empty() || running.has_ended());
        let address = addresses(&running).pop().unwrap_or_else(|| panic!("{}", running.stderr()));
        Tier { running, address, file }
    }

    fn written(&self) -> String {
        let mut text = std::fs::read_to_string(self.folder.path().join("out.json")).unwrap_or_default();
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    pub fn logs(&self) -> Vec<Value> {
        logs(self.written().lines())
    }

    pub fn count_logs(&self) -> usize {
        self.written().matches("\"record_type\":\"log\"").count()
    }

    /// The last event of each incident.
    pub fn incidents(&self) -> Vec<Value> {
        let records = Vec::from_iter(self.written().lines().flat_map(serde_json::from_str::<Value>));
        let events = records.into_iter().filter(|record| record["record_type"] == "incident");
        let by_id = events.map(|event| (event["incident_id"].to_string(), event));
        std::collections::BTreeMap::from_iter(by_id).into_values().collect()
    }
}

/// Each that it has listened on.
pub fn addresses(running: &Running) -> Vec<String> {
    let said = running.stderr();
    let lines = said.split_inclusive('\n').filter(|line| line.contains("listening on"));
    lines.filter_map(|line| Some(line.split_once("://")?.1.strip_suffix('\n')?.to_owned())).collect()
}

pub struct Tier {
    pub running: Running,
    pub address: String,
    pub file: PathBuf,
}

impl Tier {
    pub fn open(&self, bytes: impl AsRef<[u8]>) -> Wire {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes.as_ref()).unwrap();
        Wire(stream)
    }

    /// Each of `headers` ends in CR LF.
    pub fn send(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> Wire {
        let body = body.as_ref();
        let head =
            format!("POST {target} HTTP/1.1\r\nhost: x\r\n{headers}content-length: {}\r\n\r\n", body.len());
        self.open([head.as_bytes(), body].concat())
    }

    pub fn post(&self, target: &str, body: impl AsRef<[u8]>) -> Answer {
        self.send(target, "", body).answer()
    }

    pub fn stop(self) -> Outcome {
        self.running.signal(Signal::TERM);
        self.running.wait()
    }
}

pub struct Wire(pub TcpStream);

impl Wire {
    pub fn answer(&mut self) -> Answer {
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            self.0.read_exact(&mut byte).unwrap();
            head.push(byte[0].into());
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let (status, mut body) = (head[9..12].parse().unwrap(), Vec::new());
        (&self.0)
            .take(length.unwrap_or(if status == 204 { 0 } else { u64::MAX }))
            .read_to_end(&mut body)
            .unwrap();
        Answer { status, text: head + &String::from_utf8_lossy(&body) }
    }

    pub fn is_closed_in_silence(&mut self) -> bool {
        matches!(self.0.read(&mut [0]), Ok(0))
    }
}

pub struct Answer {
    pub status: u16,
    /// With the head.
    text: String,
}

impl Answer {
    #[track_caller]
    pub fn is(&self, status: u16, words: &str) -> &Self {
        assert!(self.status == status && self.text.contains(words), "{}", self.text);
        assert_eq!(self.text.contains("retry-after: "), matches!(status, 429 | 503), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn is_ok(&self) {
        self.is(200, "");
    }
}
