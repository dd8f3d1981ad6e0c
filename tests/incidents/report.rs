//! The report's flags, formats and commands.

use serde_json::Value;

use crate::binary::{Invocation, etcdship, logs, repository};
use crate::harness::{gists, recording, with_logs};
use crate::story::{HOUR, Story, every, time};

pub const HOSTILE: &str = "<img/src=//x.invalid/onerror=alert(1)></pre>[a](http://x.invalid)|$(touch${IFS}run)`touch run`\u{1b}[2J\u{9b}\u{202e}\u{200f}\ntouch run";

/// A slow disk on a member whose name, and whose keys, try to get out of their place.
pub fn hostile_logs() -> Vec<String> {
    let mut story = Story::blank(3, 1);
    story.names[0] = HOSTILE.to_owned();
    let mut story = story.booted();
    for at in every(2.0, 100.0, 110.0) {
        story.slow_sync(at, 0);
        story.slow_read(at, 0, 1.2, "</pre><script>document.title='run'</script>|[a](b)");
    }
    story.logs()
}

fn json(run: Invocation) -> Value {
    serde_json::from_str(&run.run().is_quiet().stdout).unwrap()
}

/// Runs a next step as a person would paste it.
fn shell(step: &str) -> Invocation {
    let script = format!("etcdship() {{ \"$ETCDSHIP\" \"$@\"; }}\n{step}");
    let run = Invocation::of("bash", &["-c", &script]).env("PATH", std::env::var_os("PATH").unwrap());
    run.env("ETCDSHIP", env!("CARGO_BIN_EXE_etcdship"))
}

#[test]
fn the_text_starts_with_the_verdict_and_fits_a_screen() {
    let outcome = etcdship(&["report", &repository("examples/outage")]).run();
    assert!(outcome.is_quiet().stdout.starts_with("WARNING    cp-2 lost the leadership to cp-1"));
    outcome
        .prints("etcd-2.log:107")
        .prints("cp-2 from 09:06:58.269 (term 2), then cp-1")
        .prints("lower bounds");
    assert!(outcome.stdout.lines().count() <= 45);
}

#[test]
fn the_last_step_shows_the_timeline_and_nothing_else() {
    // In this format the times name no zone, and raft's have whole seconds.
    let (logs_in, folder) = (recording("follower_cut").0, "it's a $folder; *");
    let add = |run: Invocation| {
        logs_in
            .iter()
            .enumerate()
            .fold(run, |run, (member, log)| run.file(&format!("{folder}/m{member}.log"), log))
    };
    let names = [0, 1, 2].map(|member| format!("{folder}/m{member}.log"));
    for zone in ["UTC", "-05:00"] {
        let flags =
            ["report", "--format", "json", &format!("--timezone={zone}"), &names[0], &names[1], &names[2]];
        let incident = json(add(etcdship(&flags)))["incidents"][0].take();
        let step = incident["next_steps"].as_array().unwrap().last().unwrap();
        let shown = add(shell(step.as_str().unwrap())).run().logs();
        let cited = incident["evidence"].as_array().unwrap();
        let is_same = |line: &Value, cited: &Value| {
            line["log_file"] == cited["log_file"] && line["log_line"] == cited["log_line"]
        };
        assert!(shown.iter().all(|line| cited.iter().any(|cited| is_same(line, cited))), "{shown:?}");
        let mut turning_points = cited
            .iter()
            .filter(|cited| ["peer_lost", "elected"].contains(&cited["kind"].as_str().unwrap()))
            .peekable();
        assert!(turning_points.peek().is_some());
        assert!(turning_points.all(|cited| shown.iter().any(|line| is_same(line, cited))), "{shown:?}");
    }
}

#[test]
fn evidence_is_stamped_and_no_line_is_lost() {
    let outcome = etcdship(&[&repository("examples/outage")]).run();
    let records = logs(outcome.is_quiet().stdout.lines());
    assert_eq!(records.len(), 408);
    assert_eq!(records.iter().filter(|record| record["request_primary"] == true).count(), 37);
    let syncs: Vec<_> = records.iter().filter(|record| record["event_name"] == "disk.slow_fsync").collect();
    assert!(!syncs.is_empty() && syncs.iter().all(|record| record["incident_kind"] == "leader_change"));
}

#[test]
fn hostile_text_stays_text() {
    let render =
        |format| with_logs(&["report", "--format", format], &hostile_logs()).run().is_quiet().stdout.clone();
    let (text, markdown, html) = (render("text"), render("markdown"), render("html"));
    for page in [&text, &markdown, &html, &render("json")] {
        assert!(
            page.contains("x.invalid")
                && !page.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{200f}'])
                && !page.contains("\ntouch"),
            "{page}"
        );
    }
    assert!(!html.contains("<img") && !html.contains("<script"));
    let unescaped = markdown.lines().filter(|line| !line.starts_with("    ")).collect::<String>();
    for markup in ["<", "[", "`", "://"] {
        assert!(!unescaped.replace(&format!("\\{markup}"), "").contains(markup), "{markup} in {markdown}");
    }
    let report: Value = serde_json::from_str(&render("json")).unwrap();
    assert!(report.to_string().contains("\u{9b}\u{202e}"));
    let filter = regex::Regex::new(r#"'record_id\.matches\("\^\([0-9a-f|]+\)"\)'"#).unwrap();
    for step in report["incidents"][0]["next_steps"].as_array().unwrap() {
        assert!(!filter.replace(step.as_str().unwrap(), "").contains(['$', '`', '\n', '<', '(']), "{step}");
    }
}

#[test]
fn since_until_and_fail_on_choose_what_counts() {
    let mut story = Story::new();
    story.outage(100.0, 5.0);
    story.slow_sync(HOUR, 0);
    story.slow_read(HOUR, 0, 1.2, "/a");
    story.compact(2.0 * HOUR);
    let (logs, [early, late]) = (story.logs(), [0.5, 1.5].map(|hours| time(hours * HOUR).to_string()));
    let run = |flags: &[&str]| with_logs(&[&["report", "--format", "json"], flags].concat(), &logs);
    let before = json(run(&["--until", &early]));
    assert_eq!(
        (gists(&before), &before["requests"]["slow"]),
        (vec!["critical quorum_loss closed".to_owned()], &0.into())
    );
    assert_eq!(gists(&json(run(&["--since", &early]))), ["warning latency closed"]);
    run(&["--fail-on", "critical"]).run().exits(3).prints("quorum_loss");
    run(&["--fail-on", "critical", "--since", &early]).run().exits(0);
    run(&["--fail-on", "warning", "--since", &early]).run().exits(3);
    run(&["--fail-on", "warning", "--since", &late]).run().exits(0);
    run(&["--since", "2030-01-01"]).run().exits(1).says("between --since and --until");
}

#[test]
fn input_without_etcd_is_an_error() {
    for input in ["", "hello\nworld\n", "{\"level\":\"info\",\"msg\":\"GET /\",\"status\":200}\n"] {
        let outcome = etcdship(&["report"]).feed(input);
        assert_eq!(outcome.exits(1).says("no etcd lines").stdout, "");
    }
}

#[test]
fn a_month_is_ranked_and_folded() {
    let mut story = Story::new();
    every(3.0 * HOUR, HOUR, 720.0 * HOUR).for_each(|at| story.outage(at, 0.5));
    story.outage(720.0 * HOUR, 9.0);
    let outcome = with_logs(&["report"], &story.logs()).run();
    assert!(outcome.is_quiet().stdout.starts_with("CRITICAL   The cluster had no leader for 9.00s"));
    outcome.prints("240 × leader_change");
    assert!(outcome.stdout.lines().count() <= 60, "{}", outcome.stdout);
}

#[test]
fn a_calm_verdict_says_that_a_members_log_is_missing() {
    let [first, second] =
        ["m1", "m2"].map(|name| repository(&format!("tests/fixtures/lab/healthy/{name}.log.gz")));
    etcdship(&["report", &first, &second])
        .run()
        .exits(0)
        .prints("OK")
        .prints("The log of one member was not read.");
}
