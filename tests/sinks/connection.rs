//! Credentials, TLS and proxies, which the HTTP and Loki sinks share.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::harness::{Pipeline, dead_address, listen, log, ship, wait_until};
use crate::http::sink;
use crate::receiver::{Receiver, Reply};

#[test]
fn credentials_and_headers_are_sent() {
    let receiver = Receiver::accepting();
    let in_url = receiver.url.replace("://", "://ann:hunter2@");
    for options in [
        json!({"auth": {"strategy": "basic", "user": "ann", "password": "hunter2"}}),
        json!({"uri": in_url}),
        json!({"auth": {"strategy": "bearer", "token": "sesame"}}),
        json!({"request": {"headers": {"Authorization": "Key 1234"}}}),
    ] {
        ship(&log(1), sink(&receiver, options)).settles(1, 0);
    }
    let sent: Vec<_> =
        receiver.requests().iter().map(|request| request.header("authorization").to_owned()).collect();
    assert_eq!(sent, ["Basic YW5uOmh1bnRlcjI=", "Basic YW5uOmh1bnRlcjI=", "Bearer sesame", "Key 1234"]);
}

#[test]
fn secrets_that_the_server_echoes_are_not_printed() {
    let receiver = Receiver::answering(|request| {
        Reply::new(403, format!("no {} or {}", request.header("authorization"), request.header("x-key")))
    });
    let options = json!({
        "auth": {"strategy": "basic", "user": "ann", "password": "hunter2"},
        "request": {"headers": {"X-Key": "sesame"}},
        "retry_for": "0s",
    });
    ship(&log(1), sink(&receiver, options)).exits(1).says("no Basic <secret> or <secret>");
}

#[test]
fn a_rotated_token_is_picked_up() {
    let receiver = Receiver::answering(|request| {
        Reply::new(if request.header("authorization") == "Bearer new" { 200 } else { 401 }, "")
    });
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "old\n").unwrap();
    let auth = json!({"auth": {"strategy": "bearer", "token": {"file": token.path()}}});
    let mut running = Pipeline::piped(sink(&receiver, auth)).start();
    running.write(&log(1));
    wait_until(|| !receiver.requests().is_empty());
    fs::write(&token, "new\n").unwrap();
    running.finish().settles(1, 0);
}

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, directory: TempDir::new().unwrap() }
    }

    fn save(&self, name: &str, pem: String) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, pem).unwrap();
        path
    }

    fn ca_file(&self) -> PathBuf {
        self.save("ca.crt", self.issuer.pem())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let (params, key) =
            (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    fn receiver(&self, wants_client_certificate: bool) -> Receiver {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let crypto = Arc::new(aws_lc_rs::default_provider());
        let clients = match wants_client_certificate {
            true => WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&crypto))
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (certificate, key) = self.issue();
        let (chain, key) = (vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
        let config =
            ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
        Receiver::with_tls(config.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap())
    }
}

#[test]
fn a_server_is_trusted_only_through_its_authority() {
    let (authority, other) = (Authority::new(), Authority::new());
    let receiver = authority.receiver(false);
    let ship_with = |tls| ship(&log(1), sink(&receiver, json!({"tls": tls, "retry_for": "0s"})));
    ship_with(json!({"ca_file": other.ca_file()})).exits(1).says("certificate").says("`tls`");
    assert!(receiver.requests().is_empty());
    ship_with(json!({"ca_file": authority.ca_file()})).settles(1, 0);
    ship_with(json!({"verify_certificate": false})).settles(1, 0);
}

#[test]
fn mutual_tls_needs_the_clients_certificate() {
    let authority = Authority::new();
    let (receiver, (certificate, key)) = (authority.receiver(true), authority.issue());
    let ship_with = |tls| ship(&log(1), sink(&receiver, json!({"tls": tls, "retry_for": "0s"})));
    ship_with(json!({"ca_file": authority.ca_file()})).exits(1);
    assert!(receiver.requests().is_empty());
    let tls = json!({
        "ca_file": authority.ca_file(),
        "crt_file": authority.save("client.crt", certificate.pem()),
        "key_file": authority.save("client.key", key.serialize_pem()),
    });
    ship_with(tls).settles(1, 0);
}

#[test]
fn plain_http_on_loopback_needs_no_authorities_and_ignores_the_environments_proxy() {
    let (receiver, proxy, empty) = (Receiver::accepting(), Receiver::accepting(), TempDir::new().unwrap());
    let mut pipeline = Pipeline::reading(&log(1), sink(&receiver, json!({})));
    pipeline.command.env("HTTP_PROXY", &proxy.url).env("SSL_CERT_DIR", empty.path());
    pipeline.command.env("SSL_CERT_FILE", empty.path().join("none"));
    pipeline.start().finish().settles(1, 0);
    assert_eq!((receiver.requests().len(), proxy.requests().len()), (1, 0));
}

#[test]
fn plain_http_goes_through_the_configured_proxy() {
    let (proxy, (address, _held)) = (Receiver::accepting(), dead_address());
    let (uri, proxy_url) = (format!("http://{address}/in"), proxy.url.replace("://", "://ann:hunter2@"));
    ship(&log(1), json!({"type": "http", "uri": uri, "proxy": {"http": proxy_url}})).settles(1, 0);
    let request = &proxy.requests()[0];
    assert_eq!((&*request.target, request.header("proxy-authorization")), (&*uri, "Basic YW5uOmh1bnRlcjI="));
}

#[test]
fn https_is_tunnelled_through_the_configured_proxy() {
    let authority = Authority::new();
    let (receiver, (proxy, listener)) = (authority.receiver(false), listen());
    let server = receiver.url.trim_start_matches("https://").to_owned();
    let (asked, request) = std::sync::mpsc::channel();
    let wanted = format!("CONNECT {server} HTTP/1.1");
    thread::spawn(move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
        let head = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        asked.send(head.collect::<Vec<_>>()).unwrap();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            scope.spawn(|| io::copy(&mut &server, &mut &client));
        });
    });
    let options =
        json!({"tls": {"ca_file": authority.ca_file()}, "proxy": {"https": format!("http://{proxy}")}});
    ship(&log(1), sink(&receiver, options)).settles(1, 0);
    assert_eq!(request.try_recv().unwrap()[0], wanted);
}
