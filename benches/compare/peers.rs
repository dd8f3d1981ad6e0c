//! The programs that etcdship is compared with.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::measure::Job;
use crate::rows::Output;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare");

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Jq,
    FluentBit,
}

pub struct Peer {
    /// As the program says it.
    pub version: String,
    kind: Kind,
    program: String,
}

/// jq if it is installed, and Fluent Bit if the environment names it.
pub fn find() -> Result<Vec<Peer>> {
    let mut peers = Vec::from_iter(Peer::new(Kind::Jq, "jq".into()).ok());
    if let Some(program) = std::env::var_os("FLUENT_BIT_BIN") {
        let program = std::path::absolute(program)?.display().to_string();
        peers.push(Peer::new(Kind::FluentBit, program).context("FLUENT_BIT_BIN")?);
    }
    Ok(peers)
}

impl Peer {
    fn new(kind: Kind, program: String) -> Result<Self> {
        let said = String::from_utf8(Command::new(&program).arg("--version").output()?.stdout)?;
        let version = said.split(['\n', '(']).next().unwrap_or_default().trim().to_owned();
        Ok(Self { version, kind, program })
    }

    /// Its work that is nearest to `output`.
    pub fn nearest(&self, output: Output) -> Output {
        if self.is_jq() || output == Output::Kafka { Output::Ndjson } else { output }
    }

    pub fn is_jq(&self) -> bool {
        self.kind == Kind::Jq
    }

    pub fn job(&self, output: Output, log: &Path, only_json: &Path, loki_port: u16) -> Job {
        let name = if output == Output::Loki { "loki" } else { "ndjson" };
        let arguments = match self.kind {
            Kind::Jq => vec!["-c".into(), ".".into(), only_json.display().to_string()],
            Kind::FluentBit => vec!["-qc".into(), format!("fluent-bit-{name}.yaml")],
        };
        Job {
            words: [vec![self.program.clone()], arguments].concat(),
            variables: vec![("IN", log.display().to_string()), ("LOKI_PORT", loki_port.to_string())],
            directory: Some(Path::new(FOLDER).join("peers")),
            never_ends: false,
        }
    }
}
