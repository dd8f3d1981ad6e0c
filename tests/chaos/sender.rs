//! Posts numbered lines to the `http` source, and repeats each request until it is acknowledged.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::member::plain_line;

const MAX_LINES_PER_REQUEST: u64 = 2000;

#[derive(Default)]
pub struct Progress {
    /// Absent while no run listens.
    pub url: Option<String>,
    /// How many lines are there to be sent.
    pub written: u64,
    pub acknowledged: u64,
    pub repeated_requests: u64,
}

/// It sends for as long as the result is kept.
pub fn start() -> Arc<Mutex<Progress>> {
    let progress = Arc::default();
    let shared = Arc::downgrade(&progress);
    std::thread::spawn(move || send(&shared));
    progress
}

#[tokio::main(flavor = "current_thread")]
async fn send(progress: &Weak<Mutex<Progress>>) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut lines = 0..0;
    while let Some(progress) = progress.upgrade() {
        let url = {
            let progress = progress.lock().unwrap();
            if lines.is_empty() {
                lines.end = progress.written.min(lines.start + MAX_LINES_PER_REQUEST);
            }
            progress.url.clone().filter(|_| !lines.is_empty())
        };
        if let Some(url) = url {
            let body: String = lines.clone().map(|number| plain_line("posted", number, 0)).collect();
            let answer = client.post(format!("{url}/?stream=posts")).body(body).send().await;
            if answer.is_ok_and(|answer| answer.status() == 200) {
                progress.lock().unwrap().acknowledged = lines.end;
                lines.start = lines.end;
            } else {
                progress.lock().unwrap().repeated_requests += 1;
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
