//! The flags that name destinations.

use crate::binary::{dead_address, etcdship};
use crate::loki_double::{Limits, Loki};
use crate::receiver::{Receiver, Reply};
use crate::samples::{chatter, line};

#[test]
#[cfg(feature = "kafka")]
fn one_command_delivers_the_same_records_to_all_three() {
    use crate::destinations::{Destinations, TOPIC};

    let (to, log) = (Destinations::start(), crate::samples::recent_outage());
    let kafka = format!("{}/{TOPIC}", to.kafka.bootstrap_servers());
    let flags = ["--loki", &to.loki.receiver.url, "--kafka", &kafka, "--http", &to.http.url];
    let run = etcdship(&[&flags[..], &["--kafka-option", "linger.ms=1"]].concat()).feed(&log);
    let lines = log.lines().count();
    run.exits(0).says(&format!("read {lines} records; loki: ")).says("; kafka: ").says("; http: ");
    assert_eq!((run.stdout.as_str(), run.stderr.lines().count()), ("", 1));
    let printed = etcdship(&[]).feed(&log).logs();
    assert_eq!(printed.len(), lines);
    assert_eq!(to.logs(), [(); 3].map(|()| printed.clone()));
}

#[test]
fn a_tenant_and_headers_are_sent() {
    let (loki, http) =
        (Loki::start(Limits { needs_tenant: true, ..Limits::default() }), Receiver::accepting());
    let to_loki = ["--loki", &loki.receiver.url, "--loki-tenant", "team-a"];
    let to_http = ["--http", &http.url, "--header", "X-From: a:b", "--header", "X-Also:c"];
    etcdship(&[&to_loki[..], &to_http].concat()).feed(chatter(2)).exits(0);
    assert_eq!(loki.receiver.requests()[0].header("x-scope-orgid"), "team-a");
    assert_eq!(["x-from", "x-also"].map(|name| http.requests()[0].header(name).to_owned()), ["a:b", "c"]);
}

#[test]
fn an_old_log_is_refused_with_a_remedy_that_works() {
    let (loki, log) = (Loki::start(Limits::default()), line("2020-01-01T00:00:00Z".parse().unwrap(), "old"));
    let flags = ["--loki", &loki.receiver.url, "--loki-timestamp", "now"];
    etcdship(&flags[..2]).feed(&log).exits(1).says("--loki-timestamp now").says("0 delivered, 1 rejected");
    etcdship(&flags).feed(&log).exits(0).says("1 delivered, 0 rejected");
}

#[test]
fn the_summary_accounts_for_filtered_records() {
    let receiver = Receiver::accepting();
    let run = etcdship(&["--http", &receiver.url, "--level", "warn"]).feed(chatter(5));
    assert_eq!(run.exits(0).stderr, "etcdship: read 5 records; http: 0 delivered, 0 rejected, 5 filtered\n");
}

#[test]
fn a_dead_destination_is_named_and_the_other_gets_everything() {
    let ((dead, _held), receiver) = (dead_address(), Receiver::accepting());
    let flags = ["--loki", &format!("http://{dead}"), "--http", &receiver.url, "--retry-for", "100ms"];
    let run = etcdship(&flags).feed(chatter(20_000));
    run.exits(1).says(&dead).says("Connection refused").says("0 delivered, 0 rejected, 20000 not delivered");
    assert_eq!(receiver.records().len(), 20_000);
}

#[test]
fn secrets_in_flags_are_never_printed() {
    let receiver = Receiver::answering(|_| Reply::new(401, "no"));
    let with_secrets = receiver.url.replace("://", "://ann:hunter2@") + "/in?key=hunter2";
    let cases: &[(&[&str], i32)] = &[
        (&["--http", &with_secrets, "--header", "X-Key: hunter2", "--retry-for", "100ms"], 1),
        (&["--loki", &with_secrets, "--retry-for", "100ms"], 1),
        (&["--http", &with_secrets[1..]], 2),
        (&["--http", &receiver.url, "--header", "Bearer hunter2"], 2),
        (&["--http", &receiver.url, "--header", "X Key: hunter2"], 2),
        (&["--kafka", "127.0.0.1:1/t", "--kafka-option", "sasl.pasword=hunter2"], 2),
        (&["--kafka", "127.0.0.1:1/t", "--kafka-option", "hunter2"], 2),
    ];
    for (flags, status) in cases {
        etcdship(flags).feed(chatter(1)).exits(*status).says("error").hides("hunter2");
    }
}

#[test]
fn a_token_in_a_urls_path_is_never_shown() {
    let ((dead, _held), secret) = (dead_address(), "T0K3N%2Bs3cret");
    let echoing = [400, 404, 307].map(|status| {
        Receiver::answering(move |request| match status {
            307 => Reply::with_header(status, "location", format!("/v2{}", request.target)),
            _ => Reply::new(status, format!("cannot POST {}: T0K3N+s3cret is unknown", request.target)),
        })
    });
    for server in echoing.iter().map(|it| it.url.clone()).chain([format!("http://{dead}")]) {
        for flag in ["--http", "--loki"] {
            let (url, letters) = (format!("{server}/in/{secret}"), tempfile::TempDir::new().unwrap());
            let flags = [flag, &url, "--retry-for", "0s", "--dead-letters", letters.path().to_str().unwrap()];
            etcdship(&flags)
                .feed(line(jiff::Timestamp::now(), "hello"))
                .exits(1)
                .says(&server)
                .hides("s3cret");
            for file in std::fs::read_dir(&letters).unwrap() {
                assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("s3cret"));
            }
        }
    }
}

#[test]
#[cfg(feature = "kafka")]
fn a_password_among_kafkas_servers_is_refused_and_not_shown() {
    for flags in [
        &["ann:hunter2@127.0.0.1:1"][..],
        &["ann:hunter2@127.0.0.1:1/logs"],
        &["kafka://ann:hunter2@127.0.0.1:1/logs"],
        &["ann:a/hunter2@127.0.0.1:1"],
        &["127.0.0.1:hunter2/logs"],
        &["127.0.0.1:1,sasl.password=hunter2/logs"],
        &["127.0.0.1:1/logs?password=hunter2"],
        &["127.0.0.1:1/logs", "--kafka-option", "bootstrap.servers=ann:hunter2@127.0.0.1:1"],
    ] {
        etcdship(&[&["--kafka"], flags].concat()).run().exits(2).says("--kafka").hides("hunter2");
    }
}
