//! The documentation and the example pipelines, against the binary.
//!
//! An `sh` block that calls etcdship is run, and a `yaml` block with `sources:` is validated and tested.
//! `docs/contributing.md` lists the stand-ins that commands meet.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::binary::{Invocation, etcdship, logs, repository};
use crate::destinations::Destinations;
use crate::samples::recent_outage;

const STAND_INS: &str = r#"
set -euo pipefail
# `head` may end a pipe early, and the stand-ins must take that as quietly as etcdship does.
kubectl() { cat etcd.log || true; }
journalctl() { cat etcd.log || true; }
etcdship() { "$ETCDSHIP" "$@"; }
cargo() { if [[ "$1 ${2-}" == "run --" ]]; then etcdship "${@:3}"; fi; }
command -v jq > /dev/null || jq() { cat; }
"#;

fn files(pattern: &str) -> Vec<String> {
    let pattern = format!("{}{pattern}", glob::Pattern::escape(&repository("")));
    glob::glob(&pattern).unwrap().map(|path| path.unwrap().display().to_string()).collect()
}

fn pages() -> Vec<(String, String)> {
    let paths = [files("*.md"), files("docs/*.md")].concat();
    paths.into_iter().map(|path| (std::fs::read_to_string(&path).unwrap(), path)).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let fenced = page.split("\n```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}

#[test]
fn every_command_works() {
    let mut ran = 0;
    for (page, path) in pages() {
        for block in blocks(&page, "sh") {
            let mut words = block.split([' ', '\n', '(', '|']);
            if !block.contains("cargo run") && !words.any(|word| word == "etcdship") {
                continue;
            }
            let to = Destinations::start();
            let script = block
                .replace("http://localhost:3100", &to.loki.receiver.url)
                .replace("localhost:9092", &to.kafka.bootstrap_servers())
                .replace("http://localhost:8080", &to.http.url);
            assert!(
                !script.replace("http://127.0.0.1:", "").contains("://"),
                "{path}: a command that needs another server belongs in a `console` block:\n{block}"
            );
            let run = to
                .named_to(Invocation::of("bash", &["-c", &format!("{STAND_INS}{script}")]))
                .env("PATH", std::env::var_os("PATH").unwrap())
                .env("ETCDSHIP", env!("CARGO_BIN_EXE_etcdship"))
                .env("ETCD_LOGS", "etcd.log")
                .file("etcd.log", recent_outage());
            for folder in ["examples", "pipelines", "tests"] {
                symlink(repository(folder), run.path(folder)).unwrap();
            }
            let outcome = run.run();
            assert_eq!(outcome.status, Some(0), "{path}:\n{block}\n{}", outcome.stderr);
            ran += 1;
        }
    }
    assert!(ran >= 5, "only {ran} blocks were found");
}

#[test]
fn a_command_that_cannot_be_run_here_has_only_flags_that_exist() {
    let call = regex::Regex::new(r"(?m)(?:^|sudo |\| |=\S+ )etcdship ([^#|\n]*)").unwrap();
    let text: Vec<_> = pages().iter().flat_map(|(page, _)| blocks(page, "console")).collect();
    let text = text.join("\n");
    assert!(call.is_match(&text));
    for found in call.captures_iter(&text) {
        // An unknown flag is refused before `--help` is reached.
        let arguments: Vec<_> = found[1].split_whitespace().chain(["--help"]).collect();
        let outcome = etcdship(&arguments).run();
        assert_eq!(outcome.status, Some(0), "etcdship {}\n{}", &found[1], outcome.stderr);
    }
}

#[test]
fn every_whole_pipeline_is_valid_without_variables() {
    let in_pages = pages().into_iter().flat_map(|(page, _)| blocks(&page, "yaml"));
    let in_pages: Vec<_> =
        in_pages.filter(|block| block.lines().any(|line| line.starts_with("sources:"))).collect();
    assert!(!in_pages.is_empty());
    for yaml in in_pages {
        let command = if yaml.contains("\ntests:") { "test" } else { "validate" };
        let outcome = etcdship(&[command, "p.yaml"]).file("p.yaml", &yaml).run();
        assert_eq!(outcome.status, Some(0), "{yaml}\n{}{}", outcome.stdout, outcome.stderr);
    }
}

#[test]
fn the_example_pipelines_deliver() {
    let log = recent_outage();
    let all = log.lines().count();
    let run = |name: &str, to: &Destinations| {
        let run = to.named_to(etcdship(&["run", &repository(&format!("pipelines/{name}.yaml"))]));
        run.env("ETCD_LOGS", "etcd.log").file("etcd.log", &log).run()
    };
    for (name, counts) in [
        ("loki", [all, 0, 0]),
        ("kafka", [0, all, 0]),
        ("http", [0, 0, all]),
        ("all", [all; 3]),
        ("backfill", [all, 0, 0]),
    ] {
        let to = Destinations::start();
        run(name, &to).exits(0);
        assert_eq!(to.logs().map(|records| records.len()), counts, "{name}");
    }
    let outcome = run("file", &Destinations::start());
    assert_eq!(logs(outcome.exits(0).file("out/etcd.ndjson").lines()).len(), all);
    assert!(outcome.file("out/slow.txt").contains("[slow_request"));
}

#[test]
fn the_output_in_the_readme_is_real() {
    let outcome = etcdship(&["report", &repository("examples/outage")]).run();
    let excerpt = blocks(&std::fs::read_to_string(repository("README.md")).unwrap(), "text").remove(0);
    for line in excerpt.lines() {
        outcome.prints(line);
    }
    let loki = Destinations::start().loki;
    let flags = ["--loki", &loki.receiver.url, "--encoding", "compact"];
    etcdship(&flags).feed(recent_outage()).exits(0);
    let shipped = blocks(&std::fs::read_to_string(repository("README.md")).unwrap(), "text").remove(1);
    for line in shipped.lines() {
        assert!(
            loki.entries().iter().any(|entry| entry.line.starts_with(line.trim_end_matches('…'))),
            "{line}"
        );
    }
}

#[test]
fn the_readme_lists_every_page_and_no_link_is_dead() {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    for (page, path) in pages() {
        let name = path.strip_prefix(&repository("")).unwrap();
        assert!(name == "README.md" || readme.contains(&format!("]({name})")), "the README lacks {name}");
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            assert!(link.contains("://") || resolves(link, &path), "{name}: {link}");
        }
    }
}

/// Whether the file exists, and has the heading if the link names one.
fn resolves(link: &str, from: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target =
        if file.is_empty() { Path::new(from).to_owned() } else { Path::new(from).with_file_name(file) };
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|sign: char| !sign.is_alphanumeric() && !"-_".contains(sign), "")
    };
    let has_anchor =
        |page: String| page.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
    if anchor.is_empty() { target.exists() } else { std::fs::read_to_string(target).is_ok_and(has_anchor) }
}
