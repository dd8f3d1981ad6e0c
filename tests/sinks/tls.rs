//! Certificates, and the connections that they are used for.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use openssl::ssl::{AlpnError, SslVerifyMode, select_next_proto};
use serde_json::{Value, json};

use crate::certificates::{Certified, Kind, LOOPBACK};
use crate::harness::{Pipeline, listen, log, wait_until};
use crate::http::sink;
use crate::receiver::Receiver;

fn receiver(server: &Certified, clients: Option<&Certified>) -> Receiver {
    Receiver::with_tls(server.server(clients).build())
}

fn one_attempt(receiver: &Receiver, tls: Value) -> Pipeline {
    Pipeline::reading(&log(1), sink(receiver, json!({"tls": tls, "retry_for": "0s"})))
}

fn trusting(authority: &Certified, receiver: &Receiver) -> Pipeline {
    one_attempt(receiver, json!({"ca_file": "ca.crt"})).file("ca.crt", authority.certificate_pem())
}

fn mutual() -> Value {
    json!({"ca_file": "ca.crt", "crt_file": "client.crt", "key_file": "client.key"})
}

impl Pipeline {
    fn with_client(self, authority: &Certified, client: &Certified) -> Self {
        (self.file("ca.crt", authority.certificate_pem()))
            .file("client.crt", client.certificate_pem())
            .file("client.key", client.key_pem())
    }
}

#[test]
fn a_server_is_trusted_only_through_its_authority_and_for_its_name() {
    let [authority, other] = ["ours", "other"].map(Certified::authority);
    let [right, misnamed] =
        [LOOPBACK, Kind::For("192.0.2.1")].map(|kind| receiver(&authority.issue("server", kind), None));
    trusting(&other, &right).run().exits(1).says("certificate of 127.0.0.1 is not trusted").says("`tls`");
    trusting(&authority, &misnamed).run().exits(1).says("IP address mismatch");
    let on_system = trusting(&other, &right).file("system.crt", authority.certificate_pem());
    on_system.env("SSL_CERT_FILE", "system.crt").run().exits(1);
    assert!(right.requests().is_empty() && misnamed.requests().is_empty());
    trusting(&authority, &right).run().settles(1, 0);
    one_attempt(&misnamed, json!({"verify_certificate": false})).run().settles(1, 0);
}

#[test]
fn the_ca_file_may_be_the_servers_own_certificate_or_an_intermediate_one() {
    let root = Certified::authority("root");
    trusting(&root, &receiver(&root, None)).run().settles(1, 0);
    let intermediate = root.issue("intermediate", Kind::Authority);
    trusting(&intermediate, &receiver(&intermediate.issue("server", LOOPBACK), None)).run().settles(1, 0);
}

#[test]
fn mutual_tls_needs_a_certificate_of_any_version() {
    let authority = Certified::authority("ours");
    let receiver = receiver(&authority, Some(&authority));
    trusting(&authority, &receiver).run().exits(1);
    assert!(receiver.requests().is_empty());
    for kind in [LOOPBACK, Kind::Version1] {
        one_attempt(&receiver, mutual())
            .with_client(&authority, &authority.issue("client", kind))
            .run()
            .settles(1, 0);
    }
}

#[test]
fn files_that_cannot_be_used_are_named() {
    let authority = Certified::authority("ours");
    let receiver = receiver(&authority, None);
    for (file, content, words) in [
        ("ca.crt", authority.key_pem(), "ca.crt holds no certificate"),
        ("client.key", authority.certificate_pem(), "client.key holds no unencrypted key"),
        ("client.key", Certified::authority("other").key_pem(), "client.key does not go with client.crt"),
    ] {
        let pipeline = one_attempt(&receiver, mutual()).with_client(&authority, &authority);
        pipeline.file(file, content).run().exits(2).says(words);
    }
}

#[test]
fn a_server_without_tls_is_told_from_an_outage() {
    let (receiver, authority) = (Receiver::accepting(), Certified::authority("ours"));
    let options = json!({"uri": receiver.url.replace("http", "https"), "tls": mutual(), "retry_for": "0s"});
    let pipeline = Pipeline::reading(&log(1), sink(&receiver, options)).with_client(&authority, &authority);
    pipeline.run().exits(1).says("may speak http://");
}

#[test]
fn a_renewed_certificate_is_used_although_the_old_connection_is_open() {
    let (authority, shown) = (Certified::authority("ours"), Arc::new(AtomicUsize::new(0)));
    let [old, new] = ["old", "new"].map(|name| authority.issue(name, LOOPBACK));
    let (mut server, wanted, count) = (authority.server(None), new.certificate_pem(), Arc::clone(&shown));
    server.set_verify_callback(SslVerifyMode::PEER, move |_, chain| {
        count.fetch_add(usize::from(chain.current_cert().unwrap().to_pem().unwrap() == wanted), SeqCst);
        true
    });
    let receiver = Receiver::with_tls(server.build());
    let pipeline = Pipeline::piped(sink(&receiver, json!({"tls": mutual()}))).with_client(&authority, &old);
    let [certificate, key] = ["client.crt", "client.key"].map(|name| pipeline.path(name));
    let (mut running, mut lines) = (pipeline.start(), 0);
    let mut write_until = |done: &dyn Fn(String) -> bool| {
        wait_until(|| {
            running.write(&log(1));
            lines += 1;
            done(running.stderr())
        });
    };
    write_until(&|_| !receiver.requests().is_empty());
    fs::write(certificate, new.certificate_pem()).unwrap();
    write_until(&|stderr| stderr.contains("the earlier certificates stay in force"));
    fs::write(key, new.key_pem()).unwrap();
    write_until(&|_| shown.load(SeqCst) > 0);
    running.finish().settles(lines, 0);
}

#[test]
fn a_renewed_authority_is_picked_up_from_its_file_or_from_the_system() {
    let [old, new] = ["old", "new"].map(Certified::authority);
    let receiver = receiver(&new.issue("server", LOOPBACK), None);
    for tls in [json!({"ca_file": "trusted/ca.crt"}), json!({})] {
        let pipeline =
            Pipeline::new(json!({"type": "stdin", "follow": true}), sink(&receiver, json!({"tls": tls})));
        let pipeline = pipeline.file("trusted/ca.crt", old.certificate_pem()).env("SSL_CERT_DIR", "trusted");
        let (file, mut running) = (pipeline.path("trusted/ca.crt"), pipeline.start());
        running.write(&log(1));
        wait_until(|| running.stderr().contains("is not trusted"));
        fs::write(file, new.certificate_pem()).unwrap();
        wait_until(|| !receiver.take_accepted().is_empty());
        running.finish().settles(1, 0);
    }
}

/// Passes connections on to a server. Those that are declared dead stay open, but carry nothing.
#[derive(Default)]
struct Balancer {
    opened: AtomicUsize,
    dead: AtomicUsize,
}

impl Balancer {
    fn before(receiver: &Receiver) -> (String, Arc<Self>) {
        let ((address, listener), balancer) = (listen(), Arc::new(Self::default()));
        let (server, shared) = (receiver.url.replace("https://", ""), Arc::clone(&balancer));
        thread::spawn(move || {
            for front in listener.incoming().flatten() {
                let (back, number) =
                    (TcpStream::connect(&server).unwrap(), shared.opened.fetch_add(1, SeqCst));
                for (from, to) in [(front.try_clone().unwrap(), back.try_clone().unwrap()), (back, front)] {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.carry(number, from, to));
                }
            }
        });
        (format!("https://{address}"), balancer)
    }

    fn carry(&self, number: usize, mut from: TcpStream, mut to: TcpStream) {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            if number >= self.dead.load(SeqCst) {
                let _ = to.write_all(&bytes[..length]);
            }
        }
    }
}

#[test]
fn an_http2_connection_is_kept_until_it_gives_no_answer() {
    let authority = Certified::authority("ours");
    let mut server = authority.server(None);
    server.set_alpn_select_callback(|_, offered| {
        select_next_proto(b"\x02h2", offered).ok_or(AlpnError::ALERT_FATAL)
    });
    let receiver = Receiver::with_tls(server.build());
    let (uri, balancer) = Balancer::before(&receiver);
    let options = json!({"uri": uri, "tls": mutual(), "request": {"timeout_secs": 3}});
    let mut running = Pipeline::piped(sink(&receiver, options)).with_client(&authority, &authority).start();
    for dead in [0, 0, 1] {
        balancer.dead.store(dead, SeqCst);
        running.write(&log(1));
        wait_until(|| !receiver.take_accepted().is_empty());
        assert_eq!(balancer.opened.load(SeqCst), 1 + dead);
    }
    running.finish().settles(3, 0);
}

/// A listener that shakes hands as a broker would, and keeps the certificates of those that trusted it.
#[cfg(feature = "kafka")]
fn broker(authority: &Certified) -> (String, impl Fn(&Certified) -> bool + use<>) {
    let ((address, listener), server) = (listen(), authority.server(Some(authority)).build());
    let clients = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = Arc::clone(&clients);
    thread::spawn(move || {
        for stream in listener.incoming().flatten().flat_map(|stream| server.accept(stream)) {
            clients.lock().unwrap().push(stream.ssl().peer_certificate().unwrap().to_pem().unwrap());
        }
    });
    (address, move |client: &Certified| seen.lock().unwrap().contains(&client.certificate_pem()))
}

#[test]
#[cfg(feature = "kafka")]
fn kafka_trusts_the_systems_authorities_and_picks_up_a_renewed_certificate() {
    let authority = Certified::authority("ours");
    let [old, new] = ["old", "new"].map(|name| authority.issue(name, LOOPBACK));
    for is_sink in [true, false] {
        let (address, has_seen) = broker(&authority);
        let tls = json!({"crt_file": "client.crt", "key_file": "client.key"});
        let kafka = |more| {
            crate::harness::with(json!({"type": "kafka", "bootstrap_servers": address, "tls": tls}), more)
        };
        let pipeline = match is_sink {
            true => Pipeline::piped(kafka(json!({"topic": "logs"}))),
            false => {
                Pipeline::new(kafka(json!({"topics": ["logs"], "group_id": "g"})), json!({"type": "stdout"}))
            }
        };
        // OpenSSL's own search would not find a file of this name.
        let pipeline =
            pipeline.file("system/ours.crt", authority.certificate_pem()).env("SSL_CERT_DIR", "system");
        let [certificate, key] = ["client.crt", "client.key"].map(|name| pipeline.path(name));
        let mut running = pipeline.with_client(&authority, &old).start();
        running.write(&log(1));
        wait_until(|| has_seen(&old));
        fs::write(certificate, new.certificate_pem()).unwrap();
        wait_until(|| running.stderr().contains("the earlier certificates stay in force"));
        fs::write(key, new.key_pem()).unwrap();
        wait_until(|| has_seen(&new));
    }
}
