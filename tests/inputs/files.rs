//! Files as people save them, and the merge by time.

use crate::forms::{SAVINGS, SPELLINGS, WRAPPERS, cri, each_line, gzip, tar, zstd};
use crate::harness::{
    ESSENCE, LOG, MEMBERS, assert_same, folder, log_records, read, read_files, run_in, show, show_all,
};

#[test]
fn every_saving_gives_the_same_records() {
    let clean = read(LOG);
    for (form, save) in SAVINGS {
        assert_same(&read(save(LOG)), &clean, ESSENCE, form);
    }
}

#[test]
fn a_prompt_above_is_foreign() {
    let records = read(format!("root@cp-2:~# kubectl logs etcd-cp-2\nLogs of the outage\n\n{LOG}"));
    assert_eq!(show_all(&records[..2], "event_name"), ["foreign"; 2]);
    assert_same(&records[2..], &read(LOG), ESSENCE, "titles");
}

fn named<T>(logs: [T; 3]) -> Vec<(String, T)> {
    logs.into_iter().enumerate().map(|(member, log)| (format!("etcd-{member}.log"), log)).collect()
}

#[test]
fn members_are_merged_by_time_in_any_mix_of_forms() {
    let wanted = read_files(&named(MEMBERS));
    let mut by_time: Vec<_> = MEMBERS.iter().flat_map(read).collect();
    by_time.sort_by_key(|record| show(record, "timestamp"));
    // A member's own lines are a little out of order, and stay so.
    let to_the_second =
        |records| show_all(records, "timestamp").into_iter().map(|time| time[..19].to_owned());
    assert!(to_the_second(&wanted).eq(to_the_second(&by_time)));

    let rewrites: Vec<_> = WRAPPERS.iter().chain(SPELLINGS).collect();
    for round in 0..rewrites.len().div_ceil(3) {
        let forms = [0, 1, 2].map(|member| {
            let index = round * 3 + member;
            (member, rewrites[index % rewrites.len()], SAVINGS[index % SAVINGS.len()])
        });
        let titled = |log| format!("# member log\n{log}");
        let logs =
            forms.map(|(member, (_, rewrite), (_, save))| save(&titled(each_line(MEMBERS[member], rewrite))));
        let mut found = read_files(&named(logs));
        found.retain(|record| record["message"] != "# member log");
        let names = forms.map(|(_, (rewrite, _), (save, _))| (rewrite, save));
        assert_same(&found, &wanted, ESSENCE, &format!("{names:?}"));
    }
}

#[test]
fn the_files_of_an_archive_are_merged_too() {
    let (archive, wanted) = (tar(&named(MEMBERS)), read_files(&named(MEMBERS)));
    for bundle in [gzip(&archive), zstd(&archive), tar(&[("inner.tar", &archive)]), archive] {
        assert_same(&read(bundle), &wanted, ESSENCE, "archive");
    }
}

#[test]
fn the_kubelets_files_are_one_stream_with_its_pod() {
    let pod = "pods/kube-system_etcd-cp-2_0123456789abcdef0123456789abcdef/etcd";
    let lines: Vec<_> = LOG.lines().map(|line| cri(line) + "\n").collect();
    let part = |range: std::ops::Range<usize>| lines[range].concat().into_bytes();
    let records = read_files(&[
        (format!("{pod}/9.log.20261225-090000.gz"), gzip(part(0..40))),
        (format!("{pod}/9.log.20261225-090000.tmp"), gzip(part(0..20))),
        (format!("{pod}/9.log.20261225-091000"), part(40..80)),
        (format!("{pod}/9.log"), part(80..120)),
        (format!("{pod}/10.log"), part(120..lines.len())),
    ]);
    assert_same(&records, &read(LOG), ESSENCE, "rotations");
    let mut places = show_all(&records, "log_stream node_name pod_namespace pod_name container_name");
    places.dedup();
    assert_eq!(places, ["./pods/kube-system_etcd-cp-2/etcd cp-2 kube-system etcd-cp-2 etcd"]);
}

#[test]
fn record_ids_survive_compression_and_tell_twins_apart() {
    let twice = LOG.repeat(2);
    let mut ids = show_all(&read(&twice), "record_id");
    assert_eq!(show_all(&read_files(&[("renamed.log.1.gz", gzip(&twice))]), "record_id"), ids);
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), twice.lines().count());
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_rest_are_read() {
    let whole = gzip(LOG);
    for (content, complaint) in
        [(&whole[..whole.len() / 2], "to its end"), (b"PK\x03\x04", "not a whole zip archive")]
    {
        let files = folder(&[("bad", content), ("good", MEMBERS[0].as_bytes())]);
        let output = run_in(&files, &["bad", "good"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("cannot read bad") && said.contains(complaint), "{said}");
        assert_eq!(output.status.code(), Some(1));
        let mut records = log_records(&String::from_utf8_lossy(&output.stdout));
        records.retain(|record| record["log_file"] == "good");
        assert_eq!(records.len(), MEMBERS[0].lines().count());
    }
}
