//! Stands in for a Loki that takes a fixed time over each push. It searches a push and does not decode it, to
//! leave the cores to the program that is measured.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;
use memchr::memmem::find_iter;

const LARGEST_PUSH: usize = 100 << 20;
/// Thousands of connections may be opened at once.
const LISTEN_BACKLOG: u32 = 4096;

#[derive(Default)]
pub struct Stored {
    pub pushes: usize,
    pub records: usize,
    /// Their label sets.
    pub streams: HashSet<Vec<u8>>,
    /// When each line was first answered for, by its field `due`.
    pub answered: HashMap<u64, Instant>,
}

pub struct Loki {
    pub url: String,
    stored: Arc<Mutex<Stored>>,
    _runtime: tokio::runtime::Runtime,
}

impl Loki {
    pub fn start(delay: Duration) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = runtime.block_on(async { socket.listen(LISTEN_BACKLOG) })?;
        let (url, stored) = (format!("http://{}", listener.local_addr()?), Arc::<Mutex<Stored>>::default());
        let shared = Arc::clone(&stored);
        let accept = async move |body: bytes::Bytes| {
            let answer_at = Instant::now() + delay;
            let Ok(push) = snap::raw::Decoder::new().decompress_vec(&body) else {
                return StatusCode::BAD_REQUEST;
            };
            shared.lock().expect("no holder panics").add(&push, answer_at);
            tokio::time::sleep_until(answer_at.into()).await;
            StatusCode::NO_CONTENT
        };
        let app =
            axum::Router::new().fallback(accept).layer(axum::extract::DefaultBodyLimit::max(LARGEST_PUSH));
        runtime.spawn(axum::serve(listener, app).into_future());
        Ok(Self { url, stored, _runtime: runtime })
    }

    pub fn stored(&self) -> MutexGuard<'_, Stored> {
        self.stored.lock().expect("no holder panics")
    }
}

impl Stored {
    fn add(&mut self, push: &[u8], answer_at: Instant) {
        self.pushes += 1;
        self.records += find_iter(push, br#""record_type":"log""#).count();
        // In a line, such a quote would be escaped.
        for at in find_iter(push, br#"record_type="log""#) {
            let start = memchr::memrchr(b'{', &push[..at]).unwrap_or(0);
            self.streams.insert(push[start..at].to_vec());
        }
        let key = br#""due":"#;
        for at in find_iter(push, key) {
            let digits = push[at + key.len()..].iter().take_while(|byte| byte.is_ascii_digit());
            let due = digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
            self.answered.entry(due).or_insert(answer_at);
        }
    }
}
