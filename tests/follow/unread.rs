//! Every log is read whole, or is named with the cause, whatever the mode.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::binary::{Invocation, wait_until};
use crate::packing::{gzip, utf16, xz};
use crate::rotation::POD;
use crate::scene::{Follower, Scene, lines, numbers};

const FEW_DESCRIPTORS: [&str; 4] = ["sh", "-c", "ulimit -n 64 && exec \"$@\"", "sh"];

/// Root ignores permissions unless it gives up these capabilities.
fn bound_by_permissions() -> &'static [&'static str] {
    const DROP: &str = "-dac_override,-dac_read_search";
    if rustix::process::geteuid().is_root() {
        &["setpriv", "--bounding-set", DROP, "--inh-caps", DROP]
    } else {
        &[]
    }
}

#[test]
fn more_logs_than_descriptors_are_all_read() {
    let scene = Scene::new();
    for n in 0..100 {
        scene.put(&format!("logs/{n}.log.1.gz"), gzip(lines(2 * n..2 * n + 1)));
        scene.put(&format!("logs/{n}.log"), lines(2 * n + 1..2 * n + 2));
    }
    scene.in_every_mode_under(&FEW_DESCRIPTORS, "logs").gives(0..200).is_quiet();
}

#[test]
fn a_log_that_is_not_held_open_is_followed_across_rotation() {
    let scene = Scene::new();
    (0..100).for_each(|n| scene.append(&format!("{n}.log"), lines(n..n + 1)));
    let arguments = [&FEW_DESCRIPTORS[1..], &[env!("CARGO_BIN_EXE_etcdship"), "-f", "*.log"]].concat();
    let mut invocation = Invocation::of("/bin/sh", &arguments);
    invocation.command.current_dir(scene.path(""));
    let mut follower = Follower::of(invocation);
    follower.take(100);
    for n in 0..100 {
        scene.append(&format!("{n}.log"), lines(100 + n..101 + n));
        scene.rename(&format!("{n}.log"), &format!("{n}.log.1"));
        scene.append(&format!("{n}.log"), lines(200 + n..201 + n));
    }
    let mut found = numbers(&follower.take(200));
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(100..300));
    follower.gives_no_more();
}

#[test]
fn permissions_hide_no_log_silently() {
    let scene = Scene::new();
    for (n, name) in ["closed/etcd.log", "logs/a.log", "logs/secret.log"].into_iter().enumerate() {
        scene.put(name, lines(n..n + 1));
    }
    fs::set_permissions(scene.path("closed"), Permissions::from_mode(0o111)).unwrap();
    fs::set_permissions(scene.path("logs/secret.log"), Permissions::from_mode(0o000)).unwrap();
    let read = |inputs| scene.in_every_mode_under(bound_by_permissions(), inputs);
    read("closed/etcd.log").gives([0]).is_quiet();
    read("closed logs")
        .gives([1])
        .exits(1)
        .says("cannot read closed: Permission denied")
        .says("cannot read logs/secret.log: Permission denied");
    fs::set_permissions(scene.path("closed"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn names_that_are_not_utf8_are_read_and_stay_apart() {
    let scene = Scene::new();
    fs::create_dir(scene.path("logs")).unwrap();
    let path = |name: &[u8]| scene.path("logs").join(OsStr::from_bytes(name));
    fs::write(path(b"a\xfe.log"), lines(0..1)).unwrap();
    fs::write(path(b"a\xff.log"), lines(1..2)).unwrap();
    for input in ["logs", "logs/*.log"] {
        let read = scene.in_every_mode(input);
        read.gives(0..2).is_quiet();
        assert_eq!(read.records[1]["log_stream"], r"logs/a\xff.log");
    }
    let mut named = scene.command("--no-incidents");
    named.command.arg(path(b"a\xff.log"));
    assert_eq!(numbers(&named.run().logs()), [1]);
}

#[test]
fn linked_folders_are_read_once_and_loops_end() {
    let scene = Scene::new();
    scene.put("logs/real/a.log", lines(0..1));
    scene.put("elsewhere/b.log", lines(1..2));
    scene.put("beside.log", lines(2..3));
    for (link, target) in [("a", "real"), ("b", "../elsewhere"), ("one", "."), ("two", "."), ("up", "..")] {
        symlink(target, scene.path("logs").join(link)).unwrap();
    }
    symlink("../logs", scene.path("elsewhere/back")).unwrap();
    for input in ["logs", "logs/**/*.log"] {
        let read = scene.in_every_mode(input);
        read.gives(0..2).exits(0);
        assert!(read.records.iter().any(|record| record["log_file"] == "logs/real/a.log"));
    }
}

#[test]
fn a_dangling_link_is_named_with_its_target() {
    let scene = Scene::new();
    fs::create_dir_all(scene.path(POD)).unwrap();
    symlink("/unmounted/abc-json.log", scene.path(POD).join("0.log")).unwrap();
    for input in [POD, "*/etcd/*.log"] {
        scene
            .in_every_mode(input)
            .gives([])
            .exits(1)
            .says("etcd/0.log: it is a link to /unmounted/abc-json.log");
    }
}

#[test]
fn logs_in_any_encoding_or_with_nuls_give_the_same_records() {
    let scene = Scene::new();
    scene.put("logs/crashed", lines(0..1) + &"\0".repeat(3000) + &lines(1..2));
    scene.put("logs/hole", "\0".repeat(9000) + &lines(2..3));
    scene.put("logs/wide", utf16(&format!("\u{feff}{}", lines(3..4))));
    scene.put("logs/marked", format!("\u{feff}{}", lines(4..5)));
    scene.put("logs/padded", [gzip(lines(5..6)), gzip(lines(6..7)), vec![0; 700]].concat());
    scene.put("logs/etcd.log.1.xz", xz(lines(7..8)));
    scene.put("logs/etcd.log", lines(8..9));
    let read = scene.in_every_mode("logs");
    read.gives(0..9).is_quiet();
    let piped = scene.command("-").feed(fs::read(scene.path("logs/hole")).unwrap()).logs();
    assert!(read.records.iter().any(|record| record["record_id"] == piped[0]["record_id"]));
}

#[test]
fn a_form_that_needs_another_tool_names_it() {
    let scene = Scene::new();
    scene.put("logs/a", utf16(&lines(0..2)));
    scene.put("logs/b", lines(2..4).replace('\n', "\r"));
    scene.put("logs/c", "LPKSHHRH\0\0\0\0");
    scene.put("logs/d", lines(4..5));
    scene
        .in_every_mode("logs")
        .gives([4])
        .exits(1)
        .says("logs/a: it looks like UTF-16 without a byte order mark; use iconv -f UTF-16LE")
        .says("logs/b: its lines end in carriage returns alone; use tr")
        .says("logs/c: it is a binary journal");
}

#[test]
fn a_compressed_twin_is_read_unless_it_is_a_copy() {
    let scene = Scene::new();
    let unfinished = gzip(lines(6..500));
    for (name, plain, compressed) in [
        ("other", lines(2..4), gzip(lines(0..2))),
        ("same", lines(4..6), gzip(lines(4..6))),
        ("unfinished", lines(6..500), unfinished[..unfinished.len() / 2].to_vec()),
    ] {
        scene.put(&format!("logs/{name}.log.1"), plain);
        scene.put(&format!("logs/{name}.log.1.gz"), compressed);
    }
    let read = scene.in_every_mode("logs");
    read.gives(0..500).is_quiet();
    assert_eq!(numbers(&read.records[..4]), [0, 1, 2, 3]);
}

#[test]
fn damage_to_a_compressed_log_is_reported_after_its_lines() {
    let scene = Scene::new();
    let (mut bad_checksum, mut cut, mut cut_xz) = (gzip(lines(0..2)), gzip(lines(2..4)), xz(lines(4..6)));
    *bad_checksum.iter_mut().nth_back(6).unwrap() ^= 1;
    cut.truncate(cut.len() - 4);
    cut_xz.truncate(cut_xz.len() - 4);
    scene.put("logs/a.gz", bad_checksum);
    scene.put("logs/etcd.log.1.gz", cut);
    scene.put("logs/c.xz", cut_xz);
    scene.put("logs/etcd.log", lines(6..7));
    let read = scene.in_every_mode("logs");
    for name in ["a.gz", "etcd.log.1.gz", "c.xz"] {
        read.gives(0..7).exits(1).says(&format!("cannot read logs/{name} to its end"));
    }
}

#[test]
fn a_finite_run_does_not_wait_for_a_fresh_file_that_is_cut() {
    let (scene, whole) = (Scene::with(lines(5000..5001)), gzip(lines(0..2000)));
    scene.append("etcd.log.1.gz", &whole[..whole.len() / 2]);
    let (once, resumed) = (scene.command("etcd.log*").run(), scene.resume());
    resumed.exits(1).says("cannot read etcd.log.1.gz to its end").prints("\"n\":100}").prints("\"n\":5000}");
    assert_eq!(resumed.stdout, once.stdout);
}

#[test]
fn encoded_files_are_followed_as_they_grow() {
    let scene = Scene::new();
    ["wide.log", "packed.log"].iter().for_each(|name| scene.append(name, ""));
    let mut follower = scene.follow("wide.log packed.log");
    wait_until(|| scene.path("state/checkpoint").exists());
    let second = lines(1..2);
    scene.append("wide.log", utf16(&format!("\u{feff}{}{}", lines(0..1), &second[..20])));
    follower.gives(0..1);
    scene.append("wide.log", utf16(&second[20..]));
    follower.gives(1..2);
    for n in 2..4 {
        scene.append("packed.log", gzip(lines(n..n + 1)));
        follower.gives(n..n + 1);
    }
    follower.gives_no_more();
}

#[test]
fn a_run_inside_a_pods_folder_reads_every_restart() {
    let scene = Scene::new();
    scene.put(&format!("{POD}/0.log"), lines(0..1));
    scene.put(&format!("{POD}/1.log"), lines(1..2));
    let mut invocation = scene.command("0.log 1.log --state-dir ../state");
    invocation.command.current_dir(scene.path(POD));
    assert_eq!(numbers(&invocation.run().logs()), [0, 1]);
}

#[test]
fn a_state_folder_among_the_inputs_is_not_read() {
    let scene = Scene::with(lines(0..1));
    assert_eq!(scene.command(". --state-dir state").run().logs().len(), 1);
    assert!(scene.command(". --state-dir state").run().says("1 state folder").logs().is_empty());
}

#[test]
fn a_whole_last_line_does_not_wait_for_its_newline_for_ever() {
    let (scene, half) = (Scene::new(), lines(9..10));
    scene.put("etcd.log", lines(0..2).trim_end());
    scene.in_every_mode("etcd.log").gives(0..2).is_quiet();

    scene.put("half.log", &half[..20]);
    let mut follower = scene.follow("etcd.log half.log");
    follower.gives(0..2);
    scene.append("etcd.log", format!("\n{}", lines(2..3)));
    assert_eq!(follower.next()["log_line"], 3);
    scene.append("half.log", &half[20..]);
    follower.gives(9..10);
    follower.stop().is_quiet();
}

#[test]
fn a_followed_pipe_may_appear_later() {
    let scene = Scene::new();
    let mut follower = scene.start("-f etcd.pipe");
    wait_until(|| follower.running.stderr().contains("waiting"));
    assert!(std::process::Command::new("mkfifo").arg(scene.path("etcd.pipe")).status().unwrap().success());
    fs::write(scene.path("etcd.pipe"), lines(0..2)).unwrap();
    follower.gives(0..2);
    follower.stop().exits(0);
}

#[test]
fn hundreds_of_rotations_are_all_read_in_order() {
    let scene = Scene::new();
    (0..300).for_each(|n| scene.put(&format!("logs/etcd.log.{}", 300 - n), lines(n..n + 1)));
    let read = scene.in_every_mode("logs");
    read.outcome.is_quiet();
    assert_eq!(numbers(&read.records), Vec::from_iter(0..300));
    for wanted in [0..300, 300..301] {
        let mut follower = scene.follow("logs");
        follower.gives(wanted);
        follower.stop().is_quiet();
        scene.append("logs/etcd.log", lines(300..301));
    }
}
