//! Who may send.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::line;
use super::tier::{Site, invoke, pipeline};
use crate::binary::wait_until;
use crate::certificates::{Certified, Kind, LOOPBACK};

#[test]
fn a_wider_address_needs_authentication_or_a_waiver() {
    let validate = |address: &str, mut source: Value| {
        source["address"] = address.into();
        invoke("validate", &Site::new(source).pipeline).run()
    };
    for address in ["0.0.0.0:8686", "[::]:8686"] {
        validate(address, json!({})).exits(2).says("allow_unauthenticated");
        validate(address, json!({ "tls": { "crt_file": "a.pem" } })).exits(2).says("allow_unauthenticated");
        validate(address, json!({ "auth": { "tokens": [""] } })).exits(2).says("none may be empty");
        validate(address, json!({ "auth": { "tokens": [] } })).exits(2).says("at least one token");
        validate(address, json!({ "auth": { "tokens": ["sesame"] } })).exits(0);
        validate(address, json!({ "allow_unauthenticated": true })).exits(0);
    }
    validate("[::1]:8686", json!({})).exits(0);
}

#[test]
fn any_token_admits_and_those_in_a_file_can_be_rotated() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("tokens");
    std::fs::write(&file, "spring\n\nsummer\n").unwrap();
    let site = Site::new(json!({ "auth": { "tokens": ["sesame", { "file": file }] } }));
    let tier = site.start();
    let show =
        |credential: &str| tier.send("/", &format!("authorization: {credential}\r\n"), line("x")).answer();
    for wrong in [
        "Bearer sesam",
        "Bearer sesame2",
        "Bearer  ",
        "Digest sesame",
        "Basic c2VzYW1lOng=",
        "Basic !",
        "sesame",
    ] {
        show(wrong).is(401, "www-authenticate: Bearer");
    }
    tier.post("/", line("x")).is(401, "`auth.tokens`");
    assert_eq!(site.count_logs(), 0);
    ["Bearer sesame", "bearer spring", "Bearer summer"].into_iter().for_each(|right| show(right).is_ok());

    std::fs::remove_file(&file).unwrap();
    wait_until(|| tier.running.stderr().contains("the earlier credentials stay in force"));
    show("Bearer spring").is_ok();
    std::fs::write(&file, "summer\nautumn\n").unwrap();
    wait_until(|| show("Bearer autumn").status == 200);
    show("Bearer spring").is(401, "");
    tier.stop().exits(0).hides("sesam").hides("spring");
}

#[test]
fn with_an_authority_only_its_certificates_are_admitted() {
    let folder = TempDir::new().unwrap();
    let [server_ca, client_ca, other_ca] = ["server", "client", "other"].map(Certified::authority);
    let [server, client, old_client, stranger] = [
        ("server.pem", &server_ca, LOOPBACK),
        ("client.pem", &client_ca, LOOPBACK),
        ("old.pem", &client_ca, Kind::Version1),
        ("stranger.pem", &other_ca, LOOPBACK),
    ]
    .map(|(name, authority, kind)| authority.issue(name, kind).save(&folder, name));
    let (server_ca, client_ca) = (server_ca.save(&folder, "server.ca"), client_ca.save(&folder, "client.ca"));
    for (ca_file, statuses) in [(None, [0, 0, 0, 0]), (Some(&client_ca), [0, 0, 1, 1])] {
        let site = Site::new(json!({ "tls": { "crt_file": server, "ca_file": ca_file } }));
        let tier = site.start();
        for (crt_file, status) in
            [Some(&client), Some(&old_client), Some(&stranger), None].into_iter().zip(statuses)
        {
            let sink = json!({
                "type": "http", "uri": format!("https://{}", tier.address), "retry_for": "0s",
                "tls": { "ca_file": server_ca, "crt_file": crt_file },
            });
            invoke("run", &pipeline(json!({ "type": "stdin" }), sink)).feed(line("x")).exits(status);
        }
        assert_eq!(site.count_logs(), statuses.iter().filter(|status| **status == 0).count());
        assert_eq!(tier.stop().stderr.contains("no TLS handshake with 127.0.0.1"), ca_file.is_some());
    }
    let site = Site::new(json!({ "tls": { "crt_file": server, "key_file": client } }));
    invoke("run", &site.pipeline).run().exits(2).says("does not go with");
}

#[test]
fn a_renewed_certificate_is_served() {
    let (folder, [old, new]) = (TempDir::new().unwrap(), ["old", "new"].map(Certified::authority));
    let site = Site::new(json!({ "tls": { "crt_file": old.save(&folder, "server.pem") } }));
    let tier = site.start();
    let sink = json!({
        "type": "http", "uri": format!("https://{}", tier.address), "retry_for": "0s",
        "tls": { "ca_file": new.save(&folder, "new.ca") },
    });
    let send = || invoke("run", &pipeline(json!({ "type": "stdin" }), sink.clone())).feed(line("x"));
    send().exits(1).says("is not trusted");
    new.save(&folder, "server.pem");
    wait_until(|| send().status == Some(0));
}

#[test]
fn a_bound_token_writes_only_into_its_own_cluster() {
    let site = Site::new(json!({ "auth": { "clusters": { "eu": ["sesame"], "us": ["other"] } } }));
    let tier = site.start();
    let post =
        |target: &str, body: &str| tier.send(target, "authorization: Bearer sesame\r\n", body).answer();
    post("/?cluster_name=us", &line("x")).is(403, "another `cluster_name`");
    let record = crate::binary::etcdship(&["--cluster", "us"]).feed(line("relayed")).stdout.clone();
    let envelope = json!({ "cluster_name": "us", "cluster": "us", "host": "a", "log": line("wrapped") });
    for body in [line("bare"), record, envelope.to_string()] {
        post("/", &body).is_ok();
    }
    assert_eq!(Vec::from_iter(site.logs().iter().map(|record| record["cluster_name"].clone())), ["eu"; 3]);
}

#[test]
fn bound_tokens_do_not_page_with_the_senders_own_events() {
    let source = json!({ "type": "http", "auth": { "clusters": { "eu": ["sesame"] } } });
    let pipeline = json!({
        "sources": { "in": source },
        "transforms": { "parsed": { "type": "parse_etcd", "inputs": ["in"] } },
        "sinks": { "out": { "type": "alertmanager", "inputs": ["parsed"], "endpoints": ["http://127.0.0.1:1"] } },
    });
    invoke("validate", &pipeline).run().exits(2).says("add an `incidents` transform");
}
