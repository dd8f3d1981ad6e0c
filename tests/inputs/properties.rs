//! What holds for any input.

use std::process::Command;
use std::sync::LazyLock;

use etcdship::{Batch, LogReader, Value};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::forms::{EXPORTS, SPELLINGS, WRAPPERS, each_line};
use crate::harness::{BINARY, LOG, MEMBERS, fixture, folder, log_records, printed, success};

static LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let logs =
        ["3.4-capnslog", "3.4-auth", "3.4-panic", "3.6-console", "3.7-json"].map(fixture).concat() + LOG;
    logs.lines().map(str::to_owned).collect()
});

/// A real line in some form, with a stretch of it replaced.
fn mangled_line() -> impl Strategy<Value = Vec<u8>> {
    let noise = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..4),
        r#"[{}\[\]"\\:, \t\n<>|é0-9]{0,4}"#.prop_map(String::into_bytes),
    ];
    let forms = prop::collection::vec(select([WRAPPERS, EXPORTS, SPELLINGS].concat()), 0..3);
    let damage = prop::option::of((any::<Index>(), prop_oneof![0..4usize, 0..400usize], noise));
    (select(&LINES[..]), forms, damage).prop_map(|(line, forms, damage)| {
        let mut bytes =
            forms.iter().fold(line + "\n", |log, (_, rewrite)| each_line(&log, rewrite)).into_bytes();
        if let Some((start, length, noise)) = damage {
            let start = start.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), noise);
        }
        bytes
    })
}

/// It starts with a time, so that no record gets the time of reading.
fn mangled_log(lines: usize) -> impl Strategy<Value = Vec<u8>> {
    let line = prop_oneof![9 => mangled_line(), 1 => prop::collection::vec(any::<u8>(), 0..200)];
    let first = format!("{}\n", LOG.lines().next().unwrap()).into_bytes();
    prop::collection::vec(line, lines).prop_map(move |lines| [first.clone(), lines.concat()].concat())
}

fn fields_of(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<(String, Value<'static>)> {
    let mut reader = LogReader::new("etcd.log");
    let mut batches: Vec<Batch> = pieces.into_iter().map(|piece| reader.read(piece)).collect();
    batches.push(reader.finish());
    let fields = batches.iter().flat_map(Batch::iter).flat_map(|record| record.all());
    fields.map(|(name, value)| (name.to_owned(), value.into_owned())).collect()
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, max_shrink_iters: 200, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn records_do_not_depend_on_how_the_input_is_cut(log in mangled_log(12), lines_at_once in 1..5usize) {
        let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
        prop_assert_eq!(fields_of(lines.chunks(lines_at_once).map(<[_]>::concat)), fields_of([&log]));
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn any_input_gives_valid_json_with_a_valid_time(log in mangled_log(500)) {
        for record in log_records(&printed(&log, &[])) {
            prop_assert!(record["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{}", record);
        }
    }
}

#[test]
fn a_pipe_may_deliver_any_pieces() {
    use std::io::Write;
    use std::process::Stdio;

    let log = each_line(&fixture("3.7-json"), WRAPPERS[1].1);
    let through_pipe = |piece_bytes| {
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut child =
            Command::new(BINARY).stdin(Stdio::piped()).stdout(output.reopen().unwrap()).spawn().unwrap();
        for piece in log.as_bytes().chunks(piece_bytes) {
            child.stdin.as_mut().unwrap().write_all(piece).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        assert!(child.wait().unwrap().success());
        log_records(&std::fs::read_to_string(output).unwrap())
    };
    let at_once = through_pipe(log.len());
    assert_eq!(at_once.len(), fixture("3.7-json").lines().count());
    assert_eq!(through_pipe(37), at_once);
}

#[cfg(target_os = "linux")]
#[test]
fn output_does_not_depend_on_the_number_of_threads() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let one_core = allowed.trim().split(['-', ',']).next().unwrap();
    // Long enough for many blocks, and one stream alone is parsed on all cores.
    let files = folder(&[("a/1.log", MEMBERS[0].repeat(12)), ("a/2.log", LOG.repeat(20))]);
    for input in ["a", "a/2.log"] {
        let on = |cores| {
            let mut command = Command::new("taskset");
            success(command.args(["-c", cores, BINARY, input]).current_dir(&files).output().unwrap())
        };
        assert!(on(one_core) == on(allowed.trim()), "{input}");
    }
}
