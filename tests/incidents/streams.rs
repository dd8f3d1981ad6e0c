//! The same answer, however the logs arrive.

use proptest::prelude::{Just, Strategy};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::binary::{etcdship, repository};
use crate::harness::{gists, recording, report, report_of_pipe, with_logs};
use crate::planned::rolling_restart;
use crate::story::{HOUR, Story, every, time};

fn cut_off(victim: usize) -> Story {
    let mut story = Story::new();
    let others = story.others(victim);
    story.lose_leader(101.0, victim);
    story.campaign(101.5, 115.0, victim);
    if victim == 0 {
        others.iter().for_each(|&member| story.lose_leader(101.2, member));
        story.elect(101.3, 1, &others);
    }
    story.disconnect(105.0, victim, &others, "i/o timeout");
    story.connect(115.0, victim, &others);
    story.follow(115.1, victim);
    story
}

#[test]
fn clocks_may_differ_by_seconds() {
    for (member, by) in [0, 1, 2].into_iter().flat_map(|member| [(member, -3.0), (member, 3.0)]) {
        let stories = [
            (rolling_restart(), "info planned closed"),
            (cut_off(0), "warning peer_unreachable closed"),
            (cut_off(2), "warning peer_unreachable closed"),
        ];
        for (mut story, expected) in stories {
            story.skew(member, by);
            assert_eq!(gists(&report(&story.logs())), [expected], "member {member} by {by}");
        }
    }
}

#[test]
fn a_late_stream_revises_the_incident() {
    for late in [[30.0, 0.0, 0.0], [0.0, 30.0, 0.0], [0.0, 0.0, 30.0], [0.0, 25.0, 25.0], [25.0, 25.0, 0.0]] {
        let stories = [
            (rolling_restart(), "info planned closed"),
            (cut_off(0), "warning peer_unreachable closed"),
            (cut_off(2), "warning peer_unreachable closed"),
        ];
        for (story, expected) in stories {
            let mut live = story.live(|member| late[member]);
            live.tick(time(HOUR));
            let closed: Vec<_> = live.told.iter().filter(|gist| gist.ends_with("closed")).collect();
            assert_eq!(closed, [expected], "{late:?}: {:?}", live.told);
        }
    }
}

#[test]
fn a_run_with_a_state_goes_on_with_what_the_last_left_ongoing() {
    let log = std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap();
    let first_part = &log[..log.find("slow fdatasync").unwrap()];
    let first_part = &first_part[..=first_part.rfind('\n').unwrap()];
    let folder = tempfile::tempdir().unwrap();
    let (file, state) = (folder.path().join("etcd.log"), folder.path().join("state"));
    let events_after = |text: &str| -> Vec<Value> {
        std::fs::write(&file, text).unwrap();
        let arguments = ["--incidents", file.to_str().unwrap(), "--state-dir", state.to_str().unwrap()];
        let outcome = etcdship(&arguments).run();
        outcome.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let first = events_after(first_part);
    assert_eq!(first.last().unwrap()["incident"]["status"], "ongoing");
    assert_eq!(events_after(first_part), Vec::<Value>::new());
    let second = events_after(&log);
    assert!(!second.is_empty());
    for event in &second {
        assert_eq!(event["incident"]["id"], first[0]["incident"]["id"]);
        assert_ne!(event["event_name"], "incident.opened");
    }
}

#[test]
fn a_copy_of_a_log_counts_once() {
    let mut nameless = Story::blank(1, 1);
    every(2.0, 0.0, 20.0).for_each(|at| nameless.slow_read(at + 5.0, 0, 1.5, "/a"));
    for logs in [recording("followers_killed").0, nameless.logs()] {
        let (once, twice) = (report(&logs), report(&[&logs[..], &logs[..]].concat()));
        assert_eq!(gists(&once), gists(&twice));
        assert_eq!(once["requests"], twice["requests"]);
        assert_eq!(once["incidents"][0]["slow_requests"], twice["incidents"][0]["slow_requests"]);
    }
}

#[test]
fn a_write_that_every_member_logs_is_one_request() {
    let mut story = Story::new();
    (0..5).for_each(|serial| story.slow_write(100.0 + serial as f64, &[0, 1, 2], serial));
    let report = report(&story.logs());
    assert_eq!(
        (&report["requests"]["slow"], &report["incidents"][0]["slow_requests"]),
        (&5.into(), &5.into())
    );
}

#[test]
fn logs_may_begin_in_mid_life() {
    for name in ["mild_disk", "large_lists", "followers_killed", "leader_cut"] {
        let logs = recording(name).0;
        // What follows this line still belongs to the start, but the election is gone.
        let cut = |log: &String| log.split_once("ready to serve client requests\"}\n").unwrap().1.to_owned();
        let (whole, rest) = (report(&logs), report(&logs.iter().map(cut).collect::<Vec<_>>()));
        assert_eq!(gists(&rest), gists(&whole), "{name}");
        assert_eq!(rest["verdict"]["cause"], whole["verdict"]["cause"], "{name}");
    }
}

#[test]
fn what_a_log_said_before_it_gave_its_id_still_counts() {
    let mut story = Story::blank(3, 1);
    story.follow(50.0, 0);
    story.disconnect(60.0, 1, &[0], "EOF");
    story.say(
        59.9,
        1,
        "info",
        "received signal; shutting down",
        serde_json::json!({ "signal": "terminated" }),
    );
    story.lose_leader(60.1, 1);
    story.rejoin(63.0, 1);
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["info planned closed"]);
    assert_eq!(report["verdict"]["summary"], "Planned: cp-1 restarted.");
}

#[test]
fn logs_may_be_joined_end_to_end_or_behind_prefixes() {
    for name in ["healthy", "rolling_restart", "followers_killed", "leader_cut", "follower_cut"] {
        let logs = recording(name).0;
        let prefixed = logs.iter().enumerate().flat_map(|(member, log)| {
            log.lines().map(move |line| format!("[pod/etcd-{member}/etcd] {line}\n"))
        });
        let apart = report(&logs);
        for joined in [report_of_pipe(&logs.concat()), report_of_pipe(&prefixed.collect::<String>())] {
            assert_eq!(gists(&joined), gists(&apart), "{name}");
            assert_eq!(joined["verdict"]["cause"], apart["verdict"]["cause"], "{name}");
            assert_eq!(joined["requests"]["slow"], apart["requests"]["slow"], "{name}");
        }
    }
}

#[test]
fn clusters_are_kept_apart_although_their_members_share_names() {
    let (mut first, mut second) = (Story::blank(1, 1).booted(), Story::blank(1, 2).booted());
    first.slow_sync(100.0, 0);
    second.slow_sync(101.0, 0);
    let logs = [first.logs(), second.logs()].concat();
    for report in [report(&logs), report_of_pipe(&logs.concat())] {
        assert_eq!(gists(&report), ["warning latency ongoing"; 2]);
        assert_ne!(report["incidents"][0]["cluster_id"], report["incidents"][1]["cluster_id"]);
        assert!(report["members"].as_array().unwrap().iter().all(|member| member["restarts"] == 0));
    }
    let outcome = with_logs(&["report", "--format", "json", "--cluster", "prod"], &logs).run();
    let named: Value = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
    assert_eq!(gists(&named), ["warning latency ongoing"]);
    assert_eq!(named["incidents"][0]["cluster_name"], "prod");
}

proptest::proptest! {
    #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_of_the_files_changes_nothing(
        name in proptest::sample::select(&["follower_cut", "followers_killed", "denied_writes"][..]),
        order in Just(vec![1, 2, 3]).prop_shuffle(),
    ) {
        let stream = |order: &[u32]| {
            let mut run = etcdship(&["--incidents"]);
            run.command.args(order.iter().map(|member| repository(&format!("tests/fixtures/lab/{name}/m{member}.log.gz"))));
            run.run().prints("incident.opened").stdout.clone()
        };
        assert_eq!(stream(&order), stream(&[3, 2, 1]));
    }
}
