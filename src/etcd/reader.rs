use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{Context, Framer, Frames, Given, Parser};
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
    framer: Framer,
    context: Context,
    given: Given,
    /// The position after the last lines.
    block: Block,
}

impl LogReader {
    /// A reader whose records have `stream` as their `log_stream`.
    pub fn new(stream: &str) -> Self {
        let (parser, given) = (Parser::default(), Given { stream: stream.to_owned(), ..Given::default() });
        Self {
            framer: Framer::new(parser.calendar.clone()),
            parser,
            context: Context::default(),
            given,
            block: Block::default(),
        }
    }

    /// Reads one or more whole lines. A record of several lines comes out once its end has been seen.
    pub fn read(&mut self, lines: impl AsRef<[u8]>) -> Batch {
        let lines = lines.as_ref();
        if self.block.offset == 0 {
            self.block.first_line_hash =
                xxh3_64(lines.split(|&byte| byte == b'\n').next().unwrap_or_default());
        }
        self.block.bytes = Bytes::copy_from_slice(lines);
        let frames = self.framer.frame(&mut self.block);
        let mut batch = self.records(&frames);
        while !self.block.bytes.is_empty() {
            let frames = self.framer.frame(&mut self.block);
            let more = self.records(&frames);
            batch.copy_from(&more, 0..more.len());
        }
        batch
    }

    /// Ends the log, and returns the record that was still open, if any.
    pub fn finish(&mut self) -> Batch {
        let frames = self.framer.flush(true);
        self.records(&frames)
    }

    fn records(&mut self, frames: &Frames) -> Batch {
        self.context.apply(self.parser.parse(frames), &self.given)
    }
}
