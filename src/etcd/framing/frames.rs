use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::record::{Clock, Level, ParseProblem, Place, Timestamp, text};

/// Who a wrapper says wrote a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    Etcd,
    #[default]
    Unknown,
    Other,
}

impl Author {
    /// From the name of a program or a container.
    pub fn named(name: &str) -> Self {
        // These embed etcd or pass on its output.
        const CARRIERS: [&str; 19] = [
            "k3s",
            "k0s",
            "rke2",
            "docker",
            "dockerd",
            "containerd",
            "conmon",
            "podman",
            "journal",
            "rkt",
            "sh",
            "bash",
            "env",
            "sudo",
            "runc",
            "crio",
            "nerdctl",
            "microshift",
            "pd-server",
        ];
        match name {
            name if name.contains("etcd") => Self::Etcd,
            name if CARRIERS.contains(&name) => Self::Unknown,
            // Docker's journald driver names a container by its id.
            name if name.len() >= 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => Self::Unknown,
            _ => Self::Other,
        }
    }
}

/// One of the members that a prefix tells apart within a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    pub place: Place,
    /// Any other name that the prefix gives.
    pub label: Option<String>,
}

impl Sender {
    /// Node, namespace, pod, container and label, each empty if absent.
    pub fn names(&self) -> [&str; 5] {
        let Place { node_name, pod_namespace, pod_name, container_name } = &self.place;
        [node_name, pod_namespace, pod_name, container_name, &self.label]
            .map(|name| name.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    #[default]
    Line,
    /// A crash, or goroutines' stacks.
    Dump,
}

/// A stretch of the input, or, past the input's length, of the text that framing had to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    start: u32,
    end: u32,
}

/// The text of one record, and what its wrappers said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    pub raw: Stretch,
    pub content: Stretch,
    pub kind: FrameKind,
    pub first_line_hash: u64,
    pub offset: u64,
    pub line: u64,
    pub sender: u16,
    pub author: Author,
    pub time: Option<(Timestamp, Clock)>,
    pub level: Option<Level>,
    pub problem: Option<ParseProblem>,
}

/// Whole records, ready to be parsed on any thread.
#[derive(Debug, Default)]
pub struct Frames {
    /// Valid UTF-8.
    pub(super) input: Bytes,
    pub(super) written: String,
    pub(crate) frames: Vec<Frame>,
    pub(crate) senders: Arc<Vec<Sender>>,
    pub(crate) file: Option<Arc<str>>,
}

impl Frames {
    pub(crate) fn texts(&self) -> Texts<'_> {
        // Checking again costs a hundredth of the parsing, and saves an `unsafe`.
        let input = simdutf8::basic::from_utf8(&self.input).expect("framing has checked the input");
        Texts { input, written: &self.written }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.input.len() + self.written.len()
    }
}

pub struct Texts<'a> {
    input: &'a str,
    written: &'a str,
}

impl<'a> Texts<'a> {
    #[inline]
    pub fn get(&self, stretch: Stretch) -> &'a str {
        let (start, end) = (stretch.start as usize, stretch.end as usize);
        match start.checked_sub(self.input.len()) {
            Some(written_start) => &self.written[written_start..end - self.input.len()],
            None => &self.input[start..end],
        }
    }
}

/// Collects the frames of one block.
pub(super) struct Output<'a> {
    pub input: &'a str,
    pub written: String,
    pub frames: Vec<Frame>,
}

impl Output<'_> {
    #[inline(always)]
    pub fn push(&mut self, frame: Frame, raw: &str, content: &str) {
        let raw_stretch = self.keep(raw);
        let content = match text::offset_in(raw, content) {
            Some(offset) => {
                let start = raw_stretch.start + offset as u32;
                Stretch { start, end: start + content.len() as u32 }
            }
            None => self.keep(content),
        };
        self.frames.push(Frame { raw: raw_stretch, content, ..frame });
    }

    #[inline]
    fn keep(&mut self, part: &str) -> Stretch {
        let start = text::offset_in(self.input, part).unwrap_or_else(|| {
            self.written.push_str(part);
            self.input.len() + self.written.len() - part.len()
        });
        Stretch { start: start as u32, end: (start + part.len()) as u32 }
    }
}
