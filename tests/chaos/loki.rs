//! Reads back what a real Loki has stored of one trial.

use std::sync::mpsc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// An answer must fit Loki's default limit on a gRPC message, 4 MiB.
const PAGE: usize = 1500;
const ATTEMPTS: u32 = 5;

/// Entries are stamped as they are shipped, so once a run has ended, no later one adds to its span of time.
/// A thread reads each span while the next run goes on.
pub struct Reader {
    /// The value of the label `trial`.
    pub trial: String,
    span_ends: mpsc::Sender<i128>,
    spans: mpsc::Receiver<Vec<String>>,
    unanswered: usize,
}

impl Reader {
    pub fn new(url: String) -> Self {
        let trial = fastrand::u64(..).to_string();
        let ((span_ends, ends), (answers, spans)) = (mpsc::channel(), mpsc::channel());
        let (query, start) = (format!(r#"{{trial="{trial}"}}"#), Timestamp::now().as_nanosecond());
        std::thread::spawn(move || read_spans(&url, &query, start, &ends, &answers));
        Self { trial, span_ends, spans, unanswered: 0 }
    }

    /// To be called between runs. With `all`, it waits for everything up to now.
    pub fn take_lines(&mut self, all: bool) -> Vec<String> {
        if all {
            // The entries of a batch are a microsecond apart, so the last may be stamped a little ahead.
            std::thread::sleep(Duration::from_millis(100));
        }
        self.span_ends.send(Timestamp::now().as_nanosecond()).expect("Loki could not be read");
        self.unanswered += 1;
        let spans: Vec<Vec<String>> = match all {
            true => {
                (0..self.unanswered).map(|_| self.spans.recv().expect("Loki could not be read")).collect()
            }
            false => self.spans.try_iter().collect(),
        };
        self.unanswered -= spans.len();
        spans.into_iter().flatten().collect()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn read_spans(
    url: &str,
    query: &str,
    mut start: i128,
    ends: &mpsc::Receiver<i128>,
    answers: &mpsc::Sender<Vec<String>>,
) {
    let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
    for end in ends {
        let mut lines = Vec::new();
        while start < end {
            let entries = page(&client, url, query, start, end).await;
            // A full page may end among entries with the same time, so those are left for the next.
            let last = entries.iter().map(|(time, _)| *time).max().filter(|_| entries.len() == PAGE);
            assert_ne!(last, Some(start), "a whole page has one time");
            start = last.unwrap_or(end);
            lines.extend(entries.into_iter().filter(|(time, _)| *time < start).map(|(_, line)| line));
        }
        _ = answers.send(lines);
    }
}

/// The oldest entries from `start` and before `end`, of all streams and all their shards.
async fn page(
    client: &reqwest::Client,
    url: &str,
    query: &str,
    start: i128,
    end: i128,
) -> Vec<(i128, String)> {
    #[derive(Deserialize)]
    struct Answer {
        data: Data,
    }
    #[derive(Deserialize)]
    struct Data {
        result: Vec<Stream>,
    }
    #[derive(Deserialize)]
    struct Stream {
        values: Vec<(String, String, IgnoredAny)>,
    }
    let [start, end, limit] = [start, end, PAGE as i128].map(|number| number.to_string());
    let parameters =
        [("query", query), ("start", &start), ("end", &end), ("limit", &limit), ("direction", "forward")];
    let url = reqwest::Url::parse_with_params(&format!("{url}/loki/api/v1/query_range"), parameters).unwrap();
    let mut refusal = String::new();
    for _ in 0..ATTEMPTS {
        // Without this header, each `record_id` would make a stream of its own in the answer.
        let request = client.get(url.clone()).header("X-Loki-Response-Encoding-Flags", "categorize-labels");
        let response = request.send().await.unwrap();
        if response.status() == 200 {
            let answer: Answer = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
            let values = answer.data.result.into_iter().flat_map(|stream| stream.values);
            return values.map(|(time, line, _)| (time.parse().unwrap(), line)).collect();
        }
        refusal = response.text().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    panic!("{url}: {refusal}");
}
