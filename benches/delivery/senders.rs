//! Streams that each log a line a second, and post it on a connection of their own as an agent would.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const MEMBERS: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Load {
    pub streams: u32,
    pub seconds: u32,
}

impl Load {
    pub fn lines(self) -> usize {
        self.streams as usize * self.seconds as usize
    }

    /// How long after the start a line is logged. The streams are spread evenly over each second.
    fn due(self, stream: u32, line: u32) -> Duration {
        Duration::from_secs(line.into()) + Duration::from_secs(1) * stream / self.streams
    }
}

/// Ends when all its lines are acknowledged. Each has its time from `start`, in nanoseconds, in the field `due`,
/// which thus also tells the lines apart. A request holds all that are due, and is repeated until it is accepted.
pub async fn send(address: SocketAddr, load: Load, stream: u32, start: Instant) {
    let target = format!("/?cluster_name=c{}&stream=etcd-{}", stream / MEMBERS, stream % MEMBERS);
    let (mut connection, mut sent) = (None, 0);
    while sent < load.seconds {
        tokio::time::sleep_until((start + load.due(stream, sent)).into()).await;
        let due = (sent..load.seconds).map(|line| load.due(stream, line));
        let lines: Vec<String> = due.take_while(|&due| due <= start.elapsed()).map(line).collect();
        let body = lines.concat();
        let request = format!("POST {target} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        while post(&mut connection, address, &request).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        sent += lines.len() as u32;
    }
}

fn line(due: Duration) -> String {
    let (time, due) = (Timestamp::now(), due.as_nanos());
    let rest = r#""caller":"mvcc/index.go:214","msg":"compact tree index","revision":123456"#;
    format!("{{\"level\":\"info\",\"ts\":\"{time:.6}\",{rest},\"due\":{due}}}\n")
}

/// The connection is kept only after a success, which has no body.
async fn post(kept: &mut Option<BufReader<TcpStream>>, address: SocketAddr, request: &str) -> Result<()> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => BufReader::with_capacity(512, TcpStream::connect(address).await?),
    };
    connection.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(connection.read_line(&mut head).await? > 0, "the connection was closed");
    }
    ensure!(head.starts_with("HTTP/1.1 200"), "{head}");
    *kept = Some(connection);
    Ok(())
}
