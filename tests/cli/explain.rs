//! `etcdship explain`, and the page that it generates.

use std::collections::BTreeSet;

use crate::binary::{etcdship, repository};

#[test]
fn a_tag_an_event_and_a_family_are_explained() {
    let explain = |name| etcdship(&["explain", name]).run();
    explain("NO_LEADER")
        .is_quiet()
        .prints("no_leader (tag)")
        .prints("What to do")
        .prints("raft.stepped_down");
    explain("request.slow_apply").is_quiet().prints("slow_request").prints("apply request took too long");
    explain("raft").is_quiet().prints("raft.stepped_down (event)").prints("raft.leader_lost (event)");
    explain("no_leder").exits(2).says("did you mean `no_leader`?");
    explain("zzz").exits(2).says("`etcdship explain` lists");
}

#[test]
fn the_list_has_every_name_that_the_example_shows() {
    let list = etcdship(&["explain"]).run();
    let listed: BTreeSet<_> = list.stdout.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let records = etcdship(&[&repository("examples/outage")]).run().logs();
    assert!(!records.is_empty());
    for record in records {
        for name in record["tags"].as_array().unwrap().iter().chain([&record["event_name"]]) {
            assert!(listed.contains(name.as_str().unwrap()), "{name}");
        }
    }
}
