//! Writes a log again as the programs around etcd, and people, would.

use std::io::Write;

use serde_json::{Map, Value, json};

/// From one line to one or more, without the last newline.
pub type Rewrite = fn(&str) -> String;

pub const WRAPPER_TIME: &str = "2026-12-25T09:07:00.123456789Z";

pub fn each_line(log: &str, rewrite: impl Fn(&str) -> String) -> String {
    log.lines().map(|line| rewrite(line) + "\n").collect()
}

/// Rewrites the zap lines, and leaves any other.
pub fn zap(line: &str, rewrite: impl Fn(Map<String, Value>) -> String) -> String {
    serde_json::from_str(line).map_or_else(|_| line.to_owned(), rewrite)
}

pub fn cri(line: &str) -> String {
    format!("{WRAPPER_TIME} stderr F {line}")
}

pub fn docker(line: &str) -> String {
    docker_part(line, "stderr", true)
}

pub fn cri_part(part: &str, stream: &str, is_last: bool) -> String {
    format!("{WRAPPER_TIME} {stream} {} {part}", if is_last { 'F' } else { 'P' })
}

pub fn docker_part(part: &str, stream: &str, is_last: bool) -> String {
    let log = format!("{part}{}", if is_last { "\n" } else { "" });
    let line = json!({"log": log, "stream": stream, "time": WRAPPER_TIME}).to_string();
    // As Go's encoder writes them.
    line.replace('<', r"\u003c").replace('>', r"\u003e")
}

pub fn in_parts(line: &str, stream: &str, write: fn(&str, &str, bool) -> String) -> Vec<String> {
    let (mut rest, mut parts) = (line, Vec::new());
    while parts.is_empty() || !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(70));
        parts.push(write(part, stream, rest.is_empty()));
    }
    parts
}

fn journal(line: &str) -> Value {
    json!({
        "__REALTIME_TIMESTAMP": "1798189620123456", "_HOSTNAME": "node-1", "_TRANSPORT": "stdout",
        "PRIORITY": "6", "SYSLOG_IDENTIFIER": "etcd", "MESSAGE": line,
    })
}

fn pretty(value: &Value) -> String {
    format!("{value:#}")
}

/// The wrappers that can hold any line.
pub const WRAPPERS: &[(&str, Rewrite)] = &[
    ("CRI", cri),
    ("CRI in parts", |line| in_parts(line, "stderr", cri_part).join("\n")),
    ("Docker", docker),
    ("Docker in parts", |line| in_parts(line, "stderr", docker_part).join("\n")),
    ("kubectl --timestamps", |line| format!("{WRAPPER_TIME} {line}")),
    ("kubectl --prefix", |line| format!("[pod/etcd-0/etcd] {line}")),
    ("kubectl with both", |line| format!("[pod/etcd-0/etcd] {WRAPPER_TIME} {line}")),
    ("stern", |line| format!("etcd-0 etcd {line}")),
    ("stern in colour", |line| format!("\x1b[32mkube-system\x1b[0m \x1b[32metcd-0\x1b[0m etcd {line}")),
    ("stern --timestamps", |line| format!("etcd-0 etcd {WRAPPER_TIME} {line}")),
    ("compose", |line| format!("\x1b[36metcd-1  |\x1b[0m {line}")),
    ("journal", |line| format!("Dec 25 09:07:00 node-1 etcd[812]: {line}")),
    ("journal ISO", |line| format!("2026-12-25T10:07:00+0100 node-1 etcd[812]: {line}")),
    ("journal full", |line| format!("Fri 2026-12-25 09:07:00 UTC node-1 etcd.service[812]: {line}")),
    ("journal monotonic", |line| format!("[  812.345678] node-1 etcd[812]: {line}")),
    ("journal JSON", |line| journal(line).to_string()),
    ("journal pretty JSON", |line| pretty(&journal(line))),
    ("syslog", |line| format!("Dec  5 09:07:00 node-1 etcd: {line}")),
    ("RFC 5424", |line| format!("<30>1 {WRAPPER_TIME} node-1 etcd 812 - - {line}")),
    ("k3s", |line| format!("Dec 25 09:07:00 node-1 k3s[812]: {line}")),
    ("k0s", |line| format!("time=\"2026-12-25 09:07:00\" level=info msg={} component=etcd", json!(line))),
    ("Talos", |line| format!("10.5.0.2: {line}")),
    ("grep", |line| format!("logs/etcd.log:{}:{line}", line.len())),
    ("CRI in the journal", |line| format!("Dec 25 09:07:00 node-1 conmon[812]: {}", cri(line))),
    ("Docker in CRI parts", |line| in_parts(&docker(line), "stdout", cri_part).join("\n")),
    ("the journal in Docker", |line| docker(&format!("Dec 25 09:07:00 node-1 etcd[812]: {line}"))),
    ("CRI behind grep", |line| format!("etcd/0.log:{}", cri(line))),
    ("an unknown prefix", |line| format!("<<{}>> ship/7 ~ {line}", line.len())),
    ("an unknown time", |line| format!("12/25/2026 9:07:{} AM{line}", line.len() % 60)),
    ("Loki's labels", |line| format!("{WRAPPER_TIME} {{pod=\"etcd-0\"}} {line}")),
    ("a quotation", |line| format!("> {line}")),
    ("a table", |line| format!("| 1798189620123 | {line} |")),
];

/// The exports, in which a line is found only by its format.
pub const EXPORTS: &[(&str, Rewrite)] = &[
    ("CSV", |line| format!("1798189620123,\"{}\",etcd", line.replace('"', "\"\""))),
    ("a quoted cell", |line| format!("1798189620123\t{}", json!(line))),
    ("a JSON export", |line| json!({"@timestamp": WRAPPER_TIME, "message": line}).to_string()),
    ("a nested export", |line| json!({"_index": "logs", "_source": {"message": line}}).to_string()),
];

fn console(mut fields: Map<String, Value>, separator: &str) -> String {
    let mut take = |name| Some(fields.shift_remove(name)?.as_str()?.to_owned());
    let mut cells: Vec<_> =
        ["ts", "level", "logger", "caller", "msg"].into_iter().filter_map(&mut take).collect();
    let stack = take("stacktrace").map(|stack| format!("\n{stack}")).unwrap_or_default();
    if !fields.is_empty() {
        cells.push(spaced(fields, ": ", ", "));
    }
    cells.join(separator) + &stack
}

fn spaced(fields: Map<String, Value>, colon: &str, comma: &str) -> String {
    let members: Vec<_> = fields.iter().map(|(name, value)| format!("\"{name}\"{colon}{value}")).collect();
    format!("{{{}}}", members.join(comma))
}

fn ascii_only(line: &str) -> String {
    let spelt = |unit| match u8::try_from(unit) {
        Ok(byte @ ..0x80) if !b"<>&".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    line.encode_utf16().map(spelt).collect::<String>().replace('/', r"\/")
}

/// Other spellings of the same zap line.
pub const SPELLINGS: &[(&str, Rewrite)] = &[
    ("keys reversed", |line| zap(line, |fields| spaced(fields.into_iter().rev().collect(), ":", ","))),
    ("keys sorted", |line| {
        zap(line, |mut fields| {
            fields.sort_keys();
            spaced(fields, ":", ",")
        })
    }),
    ("Python's spacing", |line| zap(line, |fields| spaced(fields, ": ", ", "))),
    ("wide spacing", |line| zap(line, |fields| spaced(fields, " :  ", " ,\t"))),
    ("escapes", |line| zap(line, |_| ascii_only(line))),
    ("pretty", |line| zap(line, |fields| pretty(&fields.into()))),
    ("console", |line| zap(line, |fields| console(fields, "\t"))),
    ("indented", |line| format!("  \t{line}  ")),
    ("blank lines", |line| format!("\n{line}\n ")),
    ("CRLF", |line| format!("{line}\r")),
    ("colours", |line| format!("\x1b[1;33m{line}\x1b[0m")),
];

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

pub fn tar(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.as_ref().len() as u64);
        archive.append_data(&mut header, name.as_ref(), content.as_ref()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

/// From a log to the bytes of a file.
pub type Save = fn(&str) -> Vec<u8>;

pub const SAVINGS: &[(&str, Save)] = &[
    ("gzip", |log| gzip(log)),
    ("joined gzip", |log| log.as_bytes().chunks(5000).flat_map(gzip).collect()),
    ("zstd", |log| zstd(log)),
    ("gzip in zstd", |log| zstd(gzip(log))),
    ("tar", |log| tar(&[("a/etcd.log", log)])),
    ("gzip in tar.gz", |log| gzip(tar(&[("a/etcd.log.gz", gzip(log))]))),
    ("a BOM", |log| format!("\u{feff}{log}").into()),
    ("PowerShell", |log| utf16(&format!("\u{feff}{}", log.replace('\n', "\r\n")), u16::to_le_bytes)),
    ("big-endian UTF-16", |log| utf16(&format!("\u{feff}{log}"), u16::to_be_bytes)),
    ("no last newline", |log| log.trim_end().into()),
    ("copytruncate's hole", |log| ["\0".repeat(9000).as_str(), log].concat().into()),
];
