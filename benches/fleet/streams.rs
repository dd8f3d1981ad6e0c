//! The fleet's logs, as one file and as the bodies that each stream posts.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::json;

use crate::corpus;

pub const MEMBERS: usize = 3;

#[derive(Clone, Copy)]
pub enum Form {
    Lines,
    FluentBit,
    Records,
}

pub struct Stream {
    /// The path and query to post to.
    pub target: String,
    pub bodies: Vec<String>,
}

/// A file that holds every cluster's first member's log, then every second's, then every third's.
pub struct Fleet {
    pub file: PathBuf,
    pub lines: usize,
    pub clusters: usize,
}

impl Fleet {
    /// Every cluster goes through the same outage, each at its own time.
    pub fn generate(folder: &Path, lines: usize, clusters: usize) -> Result<Self> {
        let each = lines.div_ceil(clusters * MEMBERS).max(1);
        let [scratch, one_cluster, file] =
            ["scratch.log", "cluster.log", "fleet.log"].map(|name| folder.join(name));
        let mut logs = String::new();
        for member in 1..=MEMBERS {
            corpus::generate(&[&format!("examples/outage/etcd-{member}.log")], each, &scratch)?;
            logs += &std::fs::read_to_string(&scratch)?;
        }
        std::fs::write(&one_cluster, logs)?;
        let lines = each * MEMBERS * clusters;
        corpus::generate(&[&one_cluster.to_string_lossy()], lines, &scratch)?;
        // By member, as a file that changed its identity all the time would be slow to read, and easy to beat.
        let mut out = BufWriter::new(File::create(&file)?);
        for member in 0..MEMBERS {
            for (_, line) in lines_of(&scratch)?.enumerate().filter(|(at, _)| at / each % MEMBERS == member) {
                writeln!(out, "{line}")?;
            }
        }
        out.flush()?;
        Ok(Self { file, lines, clusters })
    }

    /// Each stream gets an equal stretch of the file.
    pub fn of_file(file: &Path, clusters: usize) -> Result<Self> {
        Ok(Self { file: std::path::absolute(file)?, lines: lines_of(file)?.count(), clusters })
    }

    pub fn streams(&self, form: Form, batch: usize, binary: &str) -> Result<Vec<Stream>> {
        let count = self.clusters * MEMBERS;
        let target = |index: usize| match form {
            Form::Lines => {
                format!("/?cluster_name=c{}&stream=etcd-{}", index % self.clusters, index / self.clusters)
            }
            Form::FluentBit | Form::Records => format!("/?cluster_name=c{}", index % self.clusters),
        };
        let mut streams =
            Vec::from_iter((0..count).map(|index| Stream { target: target(index), bodies: Vec::new() }));
        let mut taken = vec![0; count];
        let mut add = |line_index: usize, entry: &dyn Fn(usize) -> String| {
            let index = line_index * count / self.lines;
            let bodies = &mut streams[index].bodies;
            bodies.resize(taken[index] / batch + 1, String::new());
            bodies[taken[index] / batch].extend([&entry(index / self.clusters), "\n"]);
            taken[index] += 1;
        };
        match form {
            Form::Lines => {
                lines_of(&self.file)?.enumerate().for_each(|(at, line)| add(at, &|_| line.clone()))
            }
            Form::FluentBit => {
                lines_of(&self.file)?
                    .enumerate()
                    .for_each(|(at, line)| add(at, &|member| envelope(&line, member)));
            }
            Form::Records => {
                let mut sidecar = Command::new(binary).arg(&self.file).stdout(Stdio::piped()).spawn()?;
                let (stream, line) =
                    (Regex::new(r#""log_stream":"[^"]*""#)?, Regex::new(r#""log_line":(\d+)"#)?);
                for record in BufReader::new(sidecar.stdout.take().context("no pipe")?).lines() {
                    let record = record?;
                    let Some(number) =
                        line.captures(&record).filter(|_| record.contains(r#""record_type":"log""#))
                    else {
                        continue;
                    };
                    let named =
                        |member| stream.replace(&record, format!(r#""log_stream":"etcd-{member}""#)).into();
                    add(number[1].parse::<usize>()? - 1, &named);
                }
                ensure!(sidecar.wait()?.success(), "{binary} could not read {}", self.file.display());
            }
        }
        Ok(streams)
    }
}

fn lines_of(path: &Path) -> Result<impl Iterator<Item = String>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    Ok(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
}

/// As `tail` with the `cri` parser and the `kubernetes` filter make it, without labels and annotations.
fn envelope(line: &str, member: usize) -> String {
    json!({
        "date": 1_767_225_600.25, "time": "2026-01-01T00:00:00.250000000Z", "stream": "stderr", "_p": "F", "log": line,
        "kubernetes": {
            "pod_name": format!("etcd-{member}"), "namespace_name": "kube-system", "container_name": "etcd",
            "pod_id": "5f0c6f4e-8a54-4c0b-9d5e-1b2a3c4d5e6f", "host": format!("node-{member}"),
            "container_image": "registry.k8s.io/etcd:3.5.16-0",
        },
    })
    .to_string()
}
