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
    Vlagent,
}

pub struct Peer {
    /// As the program says it.
    pub version: String,
    kind: Kind,
    program: String,
}

/// jq if it is installed, and the others if the environment names them.
pub fn find() -> Result<Vec<Peer>> {
    let mut peers = Vec::from_iter(Peer::new(Kind::Jq, "jq".into()).ok());
    for (kind, variable) in [(Kind::FluentBit, "FLUENT_BIT_BIN"), (Kind::Vlagent, "VLAGENT_BIN")] {
        let Some(program) = std::env::var_os(variable) else { continue };
        peers.push(Peer::new(kind, std::path::absolute(program)?.display().to_string()).context(variable)?);
    }
    Ok(peers)
}

impl Peer {
    fn new(kind: Kind, program: String) -> Result<Self> {
        let said = String::from_utf8(Command::new(&program).arg("--version").output()?.stdout)?;
        let version = said.split(['\n', '(']).next().unwrap_or_default().trim().to_owned();
        // A build from source does not know its version.
        let version = if version.is_empty() {
            program.rsplit('/').next().unwrap_or_default().to_owned()
        } else {
            version
        };
        Ok(Self { version, kind, program })
    }

    /// Its work that is nearest to `output`, if it has any.
    pub fn nearest(&self, output: Output) -> Option<Output> {
        match (self.kind, output) {
            (Kind::Vlagent, _) => (output == Output::Http).then_some(output),
            (Kind::FluentBit, Output::Loki) => Some(output),
            (Kind::FluentBit | Kind::Jq, _) => Some(Output::Ndjson),
        }
    }

    pub fn is_jq(&self) -> bool {
        self.kind == Kind::Jq
    }

    pub fn job(&self, output: Output, log: &Path, only_json: &Path, loki_port: u16) -> Job {
        let name = if output == Output::Loki { "loki" } else { "ndjson" };
        let arguments = match self.kind {
            Kind::Jq => vec!["-c".into(), ".".into(), only_json.display().to_string()],
            Kind::FluentBit => vec!["-qc".into(), format!("fluent-bit-{name}.yaml")],
            Kind::Vlagent => vec![
                "-httpListenAddr=127.0.0.1:0".into(),
                "-tmpDataPath={scratch}".into(),
                format!("-fileCollector.glob={}", log.display()),
                format!("-remoteWrite.url=http://127.0.0.1:{loki_port}/insert/jsonline"),
                "-remoteWrite.format=jsonline".into(),
            ],
        };
        Job {
            words: [vec![self.program.clone()], arguments].concat(),
            variables: vec![("IN", log.display().to_string()), ("LOKI_PORT", loki_port.to_string())],
            directory: Some(Path::new(FOLDER).join("peers")),
            never_ends: self.kind == Kind::Vlagent,
        }
    }
}
