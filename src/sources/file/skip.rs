//! Which files of a folder or an archive are not logs.
//!
//! Any text can turn out to hold etcd's lines, however late, so a file is never skipped for lacking them. It is
//! skipped only if its start shows it to be something else, and its name does not say that it is a log.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::wording::counted;

/// The start of a file of macOS attributes, much of which is text.
const APPLE_DOUBLE: &[u8] = b"\0\x05\x16\x07";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotLog {
    Yaml,
    KubernetesJson,
    Metrics,
    Binary,
    Temporary,
    /// A socket, a device or a pipe.
    Special,
    /// A link that is not followed.
    Link,
    StateFolder,
}

impl NotLog {
    fn noun(self) -> &'static str {
        match self {
            Self::Yaml => "YAML file",
            Self::KubernetesJson => "Kubernetes JSON file",
            Self::Metrics => "metrics dump",
            Self::Binary => "binary file",
            Self::Temporary => "temporary file",
            Self::Special => "special file",
            Self::Link => "link",
            Self::StateFolder => "state folder",
        }
    }
}

macro_rules! matches_pattern {
    ($pattern:literal, $bytes:expr) => {{
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(concat!("(?-u)", $pattern)).expect("the pattern is valid"));
        PATTERN.is_match($bytes)
    }};
}

/// macOS puts the attributes of `etcd.log` beside it in an archive, as `._etcd.log`.
pub fn is_named_as_log(path: &str) -> bool {
    matches_pattern!(r"(\.log|(^|/)(syslog|messages))([.-][^/]*)?$", path.as_bytes())
        && !matches_pattern!(r"(^|/)\._[^/]*$", path.as_bytes())
}

/// What a file that starts with `head` is, if it is not a log.
pub fn not_log(path: &str, head: &[u8]) -> Option<NotLog> {
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    match () {
        () if is_named_as_log(path) => None,
        () if is_binary(head) || head.starts_with(APPLE_DOUBLE) => Some(NotLog::Binary),
        () if matches_pattern!(r"^# (HELP|TYPE) [\w:]+ ", head) => Some(NotLog::Metrics),
        () if is_yaml(path, head) => Some(NotLog::Yaml),
        () if is_kubernetes_json(head) => Some(NotLog::KubernetesJson),
        () => None,
    }
}

/// A crash leaves a run of NULs, or a block of other data, in a log. So NULs count by their runs, and one whole
/// line with a time of day outweighs the rest.
pub fn is_binary(head: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(**byte, 1..=6 | 0x0e..=0x1a | 0x1c..=0x1f);
    let controls = head.iter().filter(is_control).count();
    let invalid: usize = head.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    let pieces = || head.split(|&byte| byte == 0).filter(|piece| !piece.is_empty());
    let is_noisy = (controls + invalid) * 10 > pieces().map(<[u8]>::len).sum() || pieces().count() > 16;
    is_noisy && !matches_pattern!(r"(?m)^[\t -~]*\d\d:\d\d:\d\d[\t -~]{16,}\r?\n", head)
}

fn is_yaml(path: &str, head: &[u8]) -> bool {
    let is_resource = matches_pattern!(r"^((#.*|---|\s*)\n)*(- )?(apiVersion|kind): ", head);
    let is_document = matches_pattern!(r"\.ya?ml(\.(gz|zst|xz))?$", path.as_bytes())
        && matches_pattern!(r"^((#.*|---|\s*)\n)*(- )?[A-Za-z_][\w.-]*:\s", head);
    // Some log stores export YAML, in which etcd's lines show by their callers and packages.
    is_resource || is_document && !matches_pattern!(r"\.go:\d|etcdserver|rafthttp|[IWEC] \| ", head)
}

/// The API server's audit log is made of Kubernetes objects too.
fn is_kubernetes_json(head: &[u8]) -> bool {
    matches_pattern!(r#"^\s*\{\s*("kind"\s*:\s*"\w+"\s*,\s*)?"apiVersion"\s*:"#, head)
        && !matches_pattern!(r#""audit\.k8s\.io/"#, head)
}

/// How many files of each kind were skipped, and the first of them.
#[derive(Default)]
pub struct Skipped(BTreeMap<NotLog, (u64, String)>);

impl Skipped {
    pub fn add(&mut self, kind: NotLog, path: &str) {
        self.0.entry(kind).or_insert_with(|| (0, path.to_owned())).0 += 1;
    }

    pub fn report(self) {
        let describe = |(kind, (count, first)): (NotLog, (u64, String))| {
            format!("{} ({first}{})", counted(count, kind.noun()), if count > 1 { ", …" } else { "" })
        };
        if !self.0.is_empty() {
            let kinds: Vec<String> = self.0.into_iter().map(describe).collect();
            tracing::warn!("skipped what is not a log: {}", kinds.join("; "));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str =
        r#"{"level":"warn","ts":"2026-01-01T00:00:00Z","caller":"wal/wal.go:805","msg":"slow fdatasync"}"#;

    #[test]
    fn only_what_shows_itself_to_be_something_else_is_skipped() {
        let noise: Vec<u8> = (0..2000_u32).map(|number| (number * 7919 % 251) as u8).collect();
        let cases: [(&str, Vec<u8>, _); 17] = [
            ("pod", b"---\napiVersion: v1\nkind: Pod\n".into(), Some(NotLog::Yaml)),
            ("a.yaml", b"# Talos\nmetadata:\n  id: a\n".into(), Some(NotLog::Yaml)),
            ("a.json", b"{\n  \"apiVersion\": \"v1\"".into(), Some(NotLog::KubernetesJson)),
            ("a.json", br#"{"kind":"PodList","apiVersion":"v1""#.into(), Some(NotLog::KubernetesJson)),
            ("metrics.json", b"# HELP go_threads Threads.\n".into(), Some(NotLog::Metrics)),
            ("db", noise.clone(), Some(NotLog::Binary)),
            (
                "__MACOSX/._etcd.log",
                b"\0\x05\x16\x07\0\x02\0\0Mac OS X        \0\x02".into(),
                Some(NotLog::Binary),
            ),
            ("a.log/db", noise.clone(), Some(NotLog::Binary)),
            ("etcd.log.1", noise.clone(), None),
            ("etcd.txt", [&noise[..], b"\n", LINE.as_bytes(), b"\n"].concat(), None),
            ("etcd.txt", [b"start\n", &[0; 3000][..], b"more\n"].concat(), None),
            ("etcd.yaml", LINE.into(), None),
            ("gcloud.yaml", format!("---\ninsertId: a\ntextPayload: '{LINE}'").into(), None),
            ("export.json", br#"{"kind":"log","message":"hello"}"#.into(), None),
            ("audit.json", br#"{"kind":"Event","apiVersion":"audit.k8s.io/v1""#.into(), None),
            ("k3s", b"Jan 01 00:00:00 cp-1 systemd[1]: Starting k3s\n".into(), None),
            ("out", b"panic: boom\n".into(), None),
        ];
        for (index, (path, head, wanted)) in cases.into_iter().enumerate() {
            assert_eq!(not_log(path, &head), wanted, "case {index}");
        }
    }
}
