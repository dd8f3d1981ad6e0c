//! The programs that etcdship is compared with.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::measure::Job;
use crate::rows::Output;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Jq,
    FluentBit,
    Vector,
}

pub struct Peer {
    /// As the program says it.
    pub version: String,
    kind: Kind,
    program: String,
    configs: Option<PathBuf>,
}

/// jq if it is installed, and those that the environment names.
pub fn find() -> Result<Vec<Peer>> {
    let mut peers = Vec::from_iter(Peer::new(Kind::Jq, "jq".into(), None).ok());
    for (kind, variable) in [(Kind::FluentBit, "FLUENT_BIT_BIN"), (Kind::Vector, "VECTOR_BIN")] {
        if let Some(program) = std::env::var_os(variable) {
            let configs = std::env::var_os("PEER_CONFIG_DIR").context("PEER_CONFIG_DIR is not set")?;
            let program = std::path::absolute(program)?.display().to_string();
            peers.push(Peer::new(kind, program, Some(configs.into())).context(variable)?);
        }
    }
    Ok(peers)
}

impl Peer {
    fn new(kind: Kind, program: String, configs: Option<PathBuf>) -> Result<Self> {
        let said = String::from_utf8(Command::new(&program).arg("--version").output()?.stdout)?;
        let version = said.split(['\n', '(']).next().unwrap_or_default().trim().to_owned();
        Ok(Self { version, kind, program, configs })
    }

    /// Its work that is nearest to `output`.
    pub fn nearest(&self, output: Output) -> Output {
        if self.is_jq() || output == Output::Kafka { Output::Ndjson } else { output }
    }

    pub fn is_jq(&self) -> bool {
        self.kind == Kind::Jq
    }

    pub fn job(&self, output: Output, log: &Path, only_json: &Path, loki_port: u16) -> Job {
        let letter = if output == Output::Loki { 'c' } else { 'b' };
        let arguments = match self.kind {
            Kind::Jq => vec!["-c".into(), ".".into(), only_json.display().to_string()],
            Kind::FluentBit => vec!["-qc".into(), format!("fluent-bit-{letter}.yaml")],
            Kind::Vector => {
                ["-q", "--dangerously-allow-env-var-interpolation", "-c", &format!("vector-{letter}.yaml")]
                    .map(String::from)
                    .into()
            }
        };
        Job {
            words: [vec![self.program.clone()], arguments].concat(),
            variables: vec![
                ("IN", log.display().to_string()),
                ("OUT", "/dev/stdout".into()),
                ("LOKI_PORT", loki_port.to_string()),
                ("EXIT_ON_EOF", "true".into()),
                ("DATA_DIR", "{scratch}".into()),
            ],
            directory: self.configs.clone(),
            never_ends: self.kind == Kind::Vector,
        }
    }
}
