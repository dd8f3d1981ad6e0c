//! Support bundles as they are downloaded.

use std::fs;

use crate::binary::logs;
use crate::packing::{gzip, tar, xz, xz_with_dictionary, zip};
use crate::scene::{Scene, lines, numbers};

const POD_LOGS: &str = "must-gather/namespaces/openshift-etcd/pods/etcd-cp1/etcd/etcd/logs";
const RESOURCE: &str = "---\napiVersion: v1\nkind: ConfigMap\n";

fn two_logs() -> [(&'static str, String); 2] {
    [("a.log", lines(0..2)), ("b.log", lines(2..4))]
}

#[test]
fn a_talos_bundle_is_read_from_a_path_or_a_pipe() {
    let scene = Scene::new();
    let bundle = zip(&[
        ("cp1/resources/members.cluster.talos.dev.yaml", "metadata:\n    namespace: cluster\n".to_owned()),
        ("cp1/service-logs/etcd.log", lines(0..2)),
        ("cp2/service-logs/etcd.log", lines(2..4)),
    ]);
    scene.put("support.zip", &bundle);
    let read = scene.in_every_mode("support.zip");
    read.gives(0..4)
        .exits(0)
        .says("skipped what is not a log: 1 YAML file (support.zip/cp1/resources/members");
    assert_eq!(
        (&read.records[0]["node_name"], &read.records[3]["node_name"]),
        (&"cp1".into(), &"cp2".into())
    );
    for flags in ["-", "-f"] {
        let mut piped = numbers(&scene.command(flags).feed(&bundle).logs());
        piped.sort_unstable();
        assert_eq!(piped, [0, 1, 2, 3]);
    }
}

#[test]
fn thousands_of_resources_do_not_hide_a_must_gathers_logs() {
    let scene = Scene::new();
    let mut files = Vec::from_iter((0..4200).map(|n| (format!("must-gather/a/{n}.yaml"), RESOURCE.into())));
    files.extend([
        (format!("{POD_LOGS}/current.log"), lines(2..3).into_bytes()),
        (format!("{POD_LOGS}/previous.log"), lines(1..2).into()),
        (format!("{POD_LOGS}/previous.insecure.log"), Vec::new()),
        (format!("{POD_LOGS}/rotated/0.log.20260101-100000.gz"), gzip(lines(0..1))),
    ]);
    scene.put("must-gather.tar.xz", xz(tar(&files)));
    let read = scene.in_every_mode("must-gather.tar.xz");
    read.gives(0..3).exits(0).says("4200 YAML files");
    let stream = format!("must-gather.tar.xz/{POD_LOGS}");
    assert!(read.records.iter().all(|it| it["pod_name"] == "etcd-cp1" && it["log_stream"] == stream));
}

#[test]
fn past_the_limit_on_streams_etcds_are_kept() {
    let mut files = Vec::from_iter((0..4100).map(|n| (format!("a/{n}.log"), "\n".to_owned())));
    files.push(("z/etcd.log".to_owned(), lines(0..1)));
    let scene = Scene::new();
    scene.put("etcd-case.tar", tar(&files));
    scene.command("etcd-case.tar").run().exits(1).says("cannot read 5 logs").prints("z/etcd.log");
}

#[test]
fn what_is_no_log_is_skipped_in_a_folder_but_read_when_named() {
    let scene = Scene::new();
    scene.put("case/pod.yaml", RESOURCE);
    scene.put("case/metrics", "# HELP up Up.\nup 1\n");
    scene.put("case/db", [1, 2, 0, 0xff].repeat(100));
    scene.put("case/k3s.txt", "Jan 01 00:00:00 cp1 k3s[1]: starting\n".repeat(300) + &lines(0..1));
    scene.put("case/records.json", lines(1..2));
    let read = scene.in_every_mode("case");
    read.gives(0..2)
        .exits(0)
        .says("1 YAML file (case/pod.yaml); 1 metrics dump (case/metrics); 1 binary file");
    assert_eq!(read.records.len(), 302);
    scene.command("case case/pod.yaml").run().exits(0).prints("kind: ConfigMap");
}

#[test]
fn archives_nest_up_to_a_limit() {
    let scene = Scene::new();
    let nested = gzip(tar(&[("b.zip", zip(&[("c.tar.xz", xz(tar(&two_logs())))]))]));
    scene.put("a.tgz", &nested);
    scene.in_every_mode("a.tgz").gives(0..4).is_quiet();
    scene.put("deep.zip", zip(&[("a.tgz", nested), ("etcd.log", lines(9..10).into())]));
    scene
        .in_every_mode("deep.zip")
        .gives([9])
        .exits(1)
        .says("c.tar.xz to its end: it is an archive inside 3");
}

#[test]
fn a_damaged_tar_gives_its_logs_and_the_cause() {
    let whole = tar(&two_logs());
    let mut bad_checksum = gzip(&whole);
    *bad_checksum.iter_mut().nth_back(6).unwrap() ^= 1;
    let inside = 1536 + lines(2..3).len();
    for (archive, count, cause) in [
        (whole[..1024].to_vec(), 2, "cut short after a.log"),
        (gzip(&whole[..1024]), 2, "cut short after a.log"),
        (whole[..inside].to_vec(), 3, "cut short inside b.log"),
        (gzip(&whole[..inside]), 3, "cut short inside b.log"),
        (bad_checksum, 4, "checksum"),
    ] {
        let scene = Scene::new();
        scene.put("bundle", &archive);
        scene.in_every_mode("bundle").gives(0..count).exits(1).says(cause).hides("TMPDIR");
        assert_eq!(logs(scene.command("-").feed(archive).exits(1).says(cause).stdout.lines()).len(), count);
    }
}

#[test]
fn a_download_that_is_cut_anywhere_fails() {
    let scene = Scene::new();
    for whole in [gzip(tar(&two_logs())), xz(tar(&two_logs())), zip(&two_logs())] {
        for end in (8..whole.len()).step_by(whole.len() / 12).chain([whole.len() - 1]) {
            scene.command("-").feed(&whole[..end]).exits(1).says("cannot read stdin").hides("panicked");
        }
    }
}

#[test]
fn padded_and_joined_archives_are_whole() {
    let ([first, second], scene) = (two_logs(), Scene::new());
    scene.put("padded.tgz", [gzip(tar(&two_logs())), vec![0; 10_000]].concat());
    scene.put("joined.tar", [tar(&[first]), tar(&[second])].concat());
    for name in ["padded.tgz", "joined.tar"] {
        scene.in_every_mode(name).gives(0..4).is_quiet();
    }
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(at) = memchr::memmem::find(bytes, old) {
        bytes[at..at + new.len()].copy_from_slice(new);
    }
}

#[test]
fn a_zip_entry_hides_no_other_by_its_name_or_its_damage() {
    let (scene, mut twins, mut damaged) = (Scene::new(), zip(&two_logs()), zip(&two_logs()));
    replace(&mut twins, b"b.log", b"a.log");
    scene.put("twins.zip", twins);
    scene.in_every_mode("twins.zip").gives(0..4).is_quiet();

    let mut checksum = flate2::Crc::new();
    checksum.update(lines(0..2).as_bytes());
    replace(&mut damaged, &checksum.sum().to_le_bytes(), b"oops");
    scene.put("damaged.zip", damaged);
    scene.in_every_mode("damaged.zip").gives(0..4).exits(1).says("cannot read damaged.zip/a.log to its end");
}

#[test]
fn odd_names_stay_text_and_bounds_hold() {
    let scene = Scene::new();
    scene
        .put("in/names.tgz", gzip(tar(&[("../../out.log", lines(0..1)), ("\x1b[2J.yaml", RESOURCE.into())])));
    let read = scene.in_every_mode("in/names.tgz");
    read.gives([0]).exits(0).hides("\x1b");
    assert_eq!(read.records[0]["log_file"], "in/names.tgz/../../out.log");
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 1);

    let long_name = |bytes| tar(&[("x".repeat(bytes), "text\n")]);
    for (input, cause) in [
        (long_name(2000), "a name of over 1024 bytes"),
        (long_name(17 << 20), "a header of over 16 MiB"),
        (xz_with_dictionary(b"text\n", 36), "memory"),
    ] {
        scene.command("-").feed(input).exits(1).says(cause);
    }
}

#[test]
fn only_a_missing_temporary_folder_is_blamed_on_it() {
    let scene = Scene::new();
    scene.put("a.tar", tar(&two_logs()));
    scene.put("a.zip", zip(&two_logs()));
    let run = |name| scene.command(name).env("TMPDIR", scene.path("missing")).run();
    assert_eq!(run("a.tar").logs().len(), 4);
    run("a.zip").exits(1).says("set TMPDIR");
}

#[test]
fn a_follower_reads_a_bundle_that_arrives_and_what_is_new_in_its_replacement() {
    let scene = Scene::new();
    scene.append("in/etcd.log", lines(0..1));
    let mut follower = scene.follow("in");
    follower.gives(0..1);
    for end in [3, 5] {
        scene.append("next", zip(&[("etcd.log", lines(1..end))]));
        scene.rename("next", "in/support.zip");
        follower.gives(end - 2..end);
    }
    follower.gives_no_more();
    assert!(scene.state().contains("after 4 lines; 0 B unread\n"), "{}", scene.state());
}
