//! Credentials and proxies, which the sinks that speak HTTP share.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::{fs, io, thread};

use serde_json::json;
use tempfile::TempDir;

use crate::certificates::Certified;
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
    let authority = Certified::authority("ours");
    let (receiver, (proxy, listener)) = (Receiver::with_tls(authority.server(None).build()), listen());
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
        json!({"tls": {"ca_file": "ca.crt"}, "proxy": {"https": format!("http://ann:hunter2@{proxy}")}});
    let pipeline = Pipeline::reading(&log(1), sink(&receiver, options));
    pipeline.file("ca.crt", authority.certificate_pem()).run().settles(1, 0);
    let head = request.try_recv().unwrap();
    assert!(
        head[0] == wanted && head.contains(&"Proxy-Authorization: Basic YW5uOmh1bnRlcjI=".into()),
        "{head:?}"
    );
    assert_eq!(receiver.requests()[0].header("proxy-authorization"), "");
}

#[test]
fn a_proxy_may_itself_speak_tls() {
    let (authority, (address, _held)) = (Certified::authority("ours"), dead_address());
    let (proxy, uri) = (Receiver::with_tls(authority.server(None).build()), format!("http://{address}/in"));
    let sink =
        json!({"type": "http", "uri": uri, "proxy": {"http": proxy.url}, "tls": {"ca_file": "ca.crt"}});
    Pipeline::reading(&log(1), sink).file("ca.crt", authority.certificate_pem()).run().settles(1, 0);
    assert_eq!(proxy.requests()[0].target, uri);
}

#[test]
fn a_proxy_that_is_down_is_named_without_its_password() {
    let (proxy, _held) = dead_address();
    for scheme in ["http", "https"] {
        let sink = json!({
            "type": "http", "uri": format!("{scheme}://127.0.0.1:9"), "retry_for": "0s",
            "proxy": {scheme: format!("http://ann:hunter2@{proxy}")}, "tls": {"verify_certificate": false},
        });
        let words = format!("cannot connect through the proxy at http://{proxy}: Connection refused");
        ship(&log(1), sink).exits(1).says(&words).hides("hunter2");
    }
}

#[test]
fn the_environments_proxy_is_used_unless_it_is_socks() {
    let proxy = Receiver::accepting();
    let through = |url: &str| {
        Pipeline::reading(&log(1), json!({"type": "http", "uri": "http://logs.invalid"}))
            .env("ALL_PROXY", url)
            .run()
    };
    through(&proxy.url.replace("http", "socks5")).exits(2).says("ALL_PROXY does not name an HTTP proxy");
    through(&proxy.url).settles(1, 0);
    assert_eq!(proxy.requests()[0].target, "http://logs.invalid/");
}
