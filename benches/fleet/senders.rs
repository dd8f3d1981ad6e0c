//! Posts every stream's bodies, each stream in order and on a connection of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::streams::Stream;

/// Requests that wait for an answer at once.
const IN_FLIGHT: usize = 64;
const START_UP: Duration = Duration::from_secs(30);

/// The time from the first connection to the last answer.
pub fn post_all(address: SocketAddr, streams: &[Stream]) -> Result<Duration> {
    let launched = Instant::now();
    while let Err(error) = TcpStream::connect(address) {
        ensure!(launched.elapsed() < START_UP, "nothing listens on {address}: {error}");
        std::thread::sleep(Duration::from_millis(10));
    }
    let started = Instant::now();
    std::thread::scope(|scope| {
        let spawn = |part| scope.spawn(move || post_in_turn(address, part));
        let senders = Vec::from_iter(streams.chunks(streams.len().div_ceil(IN_FLIGHT)).map(spawn));
        // The connections stay open until all is sent, as they count towards the peak of memory.
        let open = senders.into_iter().map(|sender| sender.join().ok().context("a sender panicked")?);
        open.collect::<Result<Vec<_>>>().map(|_| started.elapsed())
    })
}

fn post_in_turn(address: SocketAddr, streams: &[Stream]) -> Result<Vec<TcpStream>> {
    let connections = streams.iter().map(|_| TcpStream::connect(address)).collect::<Result<Vec<_>, _>>()?;
    for round in 0..streams.iter().map(|stream| stream.bodies.len()).max().unwrap_or(0) {
        for (Stream { target, bodies }, mut connection) in streams.iter().zip(&connections) {
            let Some(body) = bodies.get(round) else { continue };
            let request = format!("POST {target} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            connection.write_all(request.as_bytes())?;
            // A success has no body, so nothing is read ahead.
            let lines = BufReader::new(connection).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            ensure!(
                head.first().is_some_and(|status| status.contains(" 200 ")),
                "{target} was answered {head:?}"
            );
        }
    }
    Ok(connections)
}
