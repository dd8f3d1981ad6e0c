//! One member's log under one rotation scheme, and a twin of it that is never touched once written.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::rotation::{POD, Scheme, Writer};

/// Lines, a second apart, from one bout of trouble to the next: enough for it to close.
const CYCLE: u64 = 500;
/// In the year 2100. The wall clock's ticks then close nothing, and the lines alone decide the incidents.
const EPOCH: i64 = 4_102_444_800;

pub struct Member {
    writer: Writer,
    twin_name: PathBuf,
    twin: File,
    generation: u32,
    /// Its lines have the numbers `index`, `index + 6`, and so on.
    index: u64,
    written: u64,
    /// The end of a line whose start has been written.
    torn: Vec<u8>,
}

impl Member {
    pub fn new(index: usize, folder: &Path, twin_folder: &Path) -> Self {
        let scheme = Scheme::ALL[index];
        let twin_name = twin_folder.join(if scheme == Scheme::Kubelet {
            format!("{POD}/0.log")
        } else {
            "etcd.log".into()
        });
        std::fs::create_dir_all(twin_name.parent().unwrap()).unwrap();
        let (writer, twin) = (Writer::new(scheme, folder), twin(&twin_name, 0, 0));
        Self { writer, twin_name, twin, generation: 0, index: index as u64, written: 0, torn: Vec::new() }
    }

    /// Writes lines until it has `total`, and holds back the last `torn` bytes.
    pub fn write_up_to(&mut self, total: u64, torn: usize) {
        let mut bytes = std::mem::take(&mut self.torn);
        bytes.extend((self.written..total).flat_map(|at| self.line(at, at).into_bytes()));
        self.written = self.written.max(total);
        self.torn = bytes.split_off(bytes.len().saturating_sub(torn));
        self.write(&bytes);
    }

    /// A line so much later that it closes every incident.
    pub fn write_last(&mut self) {
        self.write_up_to(self.written, 0);
        let quiet = self.written.next_multiple_of(CYCLE) + CYCLE;
        self.write(self.line(quiet, self.written).as_bytes());
    }

    pub fn rotate(&mut self) {
        self.write_up_to(self.written, 0);
        self.generation += 1;
        self.twin = twin(&self.twin_name, self.generation, self.writer.rotate());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.writer.write(bytes);
        self.twin.write_all(bytes).unwrap();
    }

    fn line(&self, second: u64, count: u64) -> String {
        let time = jiff::Timestamp::from_second(EPOCH + second as i64).unwrap();
        let ((level, rest), n) = (story(second, self.index), count * Scheme::ALL.len() as u64 + self.index);
        let line = format!(r#"{{"level":"{level}","ts":"{time:.6}","caller":"a/b.go:1",{rest},"n":{n}}}"#);
        match self.writer.scheme {
            Scheme::Kubelet if count % 7 == 3 => {
                format!("{time:.9} stderr P {}\n{time:.9} stderr F {}\n", &line[..50], &line[50..])
            }
            Scheme::Kubelet => format!("{time:.9} stderr F {line}\n"),
            _ => line + "\n",
        }
    }
}

/// A line for the pipe or the sender, which tells of no trouble and has its number in `field`.
pub fn plain_line(field: &str, number: u64, padding: usize) -> String {
    let time = jiff::Timestamp::from_millisecond(EPOCH * 1000 + number as i64).unwrap();
    let message = format!("hello{}", " you".repeat(padding / 4));
    format!(r#"{{"level":"info","ts":"{time:.6}","caller":"a/b.go:1","msg":"{message}","{field}":{number}}}"#)
        + "\n"
}

fn twin(name: &Path, generation: u32, offset: u64) -> File {
    let mut file = File::create(format!("{}-{generation:08}", name.display())).unwrap();
    // The offset is part of a record's id, so the twin has the same hole.
    file.seek(SeekFrom::Start(offset)).unwrap();
    file
}

/// A level and the other fields. Lost leaders and slow disks take turns.
fn story(second: u64, index: u64) -> (&'static str, String) {
    let (me, leader, term) = (format!("a{index}00"), format!("b{index}00"), second / CYCLE + 2);
    let raft = |words: String| format!(r#""logger":"raft","msg":"raft.node: {me} {words} at term {term}""#);
    let slow = r#""msg":"apply request took too long","took":"1.5s","expected-duration":"100ms","prefix":"read-only range ","request":"key:\"/registry/pods/a/b\" ","response":"range_response_count:1 size:9""#;
    match (second, second % (2 * CYCLE)) {
        (0, _) => (
            "info",
            format!(r#""msg":"restarting local member","local-member-id":"{me}","cluster-id":"c{index}00""#),
        ),
        (1, _) | (_, 112) => ("info", raft(format!("elected leader {leader}"))),
        (_, 100) => ("info", raft(format!("lost leader {leader}"))),
        (_, 104 | 108 | 602 | 640 | 690) => ("warn", slow.to_owned()),
        (_, 600 | 638) => {
            ("warn", r#""msg":"slow fdatasync","took":"2.5s","expected-duration":"1s""#.to_owned())
        }
        _ => ("info", r#""msg":"hello""#.to_owned()),
    }
}
