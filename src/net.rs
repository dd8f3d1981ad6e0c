//! What every server here shares.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The next connection, and its peer. An error is mostly a lack of file descriptors, so it is followed by a pause.
pub async fn accept(listener: &TcpListener, report: impl Fn(io::Error)) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => return (stream, peer.ip().to_canonical()),
            Err(error) => report(error),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
