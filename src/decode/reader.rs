use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{Input, StreamDecoder, StreamDefaults, parse};
use crate::etcd::Parser;
use crate::record::{Batch, Block};

/// Turns the lines of one member's log into records, on the calling thread.
///
/// ```
/// let mut reader = etcdship::LogReader::new("etcd.log");
/// let batch = reader.read("2021-05-14 16:47:40.070062 W | wal: sync duration of 2s, expected less than 1s\n");
/// assert_eq!(batch.record(0).event_name(), "disk.slow_fsync");
/// assert_eq!(batch.record(0).get("duration_ms"), Some(etcdship::Value::Number(2000.0)));
/// ```
#[derive(Debug)]
pub struct LogReader {
    parser: Parser,
    decoder: StreamDecoder,
    /// The position after the last lines.
    position: Block,
}

impl LogReader {
    /// A reader whose records have `stream` as their `log_stream`.
    pub fn new(stream: &str) -> Self {
        let (parser, defaults) =
            (Parser::default(), StreamDefaults { stream: stream.to_owned(), ..StreamDefaults::default() });
        Self { decoder: StreamDecoder::new(defaults, &parser.calendar), parser, position: Block::default() }
    }

    /// Reads one or more whole lines. A record of several lines comes out once its end has been seen.
    pub fn read(&mut self, lines: impl AsRef<[u8]>) -> Batch {
        let lines = lines.as_ref();
        if self.position.offset == 0 {
            self.position.first_line_hash =
                xxh3_64(lines.split(|&byte| byte == b'\n').next().unwrap_or_default());
        }
        let mut input =
            Input::of_block(Block { bytes: Bytes::copy_from_slice(lines), ..self.position.clone() });
        self.position.offset += lines.len() as u64;
        self.position.lines_before += lines.split_inclusive(|&byte| byte == b'\n').count() as u64;
        let mut has_more = self.decoder.frame(&mut input);
        let mut batch = self.records();
        while has_more {
            has_more = self.decoder.frame(&mut input);
            let more = self.records();
            batch.copy_from(&more, 0..more.len());
        }
        batch
    }

    /// Ends the log, and returns the record that was still open, if any.
    pub fn finish(&mut self) -> Batch {
        self.decoder.end_open_records(true);
        self.records()
    }

    fn records(&mut self) -> Batch {
        let parsed = parse(&self.parser, self.decoder.take_frames());
        self.decoder.add_context(parsed)
    }
}
