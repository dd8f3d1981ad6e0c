//! Takes off a line's wrappers one by one, in whatever order they come, and joins the lines that belong together.

mod characters;
mod fluent_bit;
mod multiline;
mod prefixes;
mod quoted;
mod senders;
mod unknown;
mod unwrapper;

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::etcd::formats;
pub use prefixes::{priority_level, strip as strip_prefix};
pub use senders::{Sender, plain_name};
pub use unwrapper::{Line, Unwrapper};

/// Limit: Lines split out of one envelope or string. The remaining lines stay joined to the last.
pub const MAX_JOINED_LINES: usize = 10_000;

/// A piece of a line that a container runtime may have cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub channel: Channel,
    pub is_last: bool,
}

impl Part {
    /// A line out of an envelope that says nothing of parts.
    pub const WHOLE: Self = Self { channel: Channel::Envelope { is_stderr: true }, is_last: true };
}

/// Each of a container's two outputs is cut into parts on its own, and each wrapper may cut again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Cri { is_stderr: bool },
    Docker { is_stderr: bool },
    Envelope { is_stderr: bool },
}

/// Whether an agent may have added Kubernetes metadata to a line in `bytes` that starts as zap's do.
#[inline]
pub fn has_metadata(bytes: &[u8]) -> bool {
    static KUBERNETES: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(",\"kubernetes"));
    KUBERNETES.find(bytes).is_some()
}

/// Whether a text is a line of etcd's with nothing added, by its start.
#[inline]
pub fn is_bare(text: &str, may_have_metadata: bool) -> bool {
    // Fluent Bit's `path_key` comes last.
    let is_added_to = || has_metadata(text.as_bytes()) || text.ends_with(".log\"}");
    text.starts_with("{\"level\":\"") && !(may_have_metadata && is_added_to())
}

pub fn holds_etcd_line(text: &str) -> bool {
    is_native(text) || unknown::find_line(text).is_some()
}

/// The rest of a line after its first record, less the wrapper of a second line that was joined to it.
pub fn past_joined_wrapper(rest: &str) -> &str {
    let mut rest = rest;
    for _ in 0..2 {
        if rest.starts_with('{') || is_native(rest) {
            break;
        }
        rest = &rest[unknown::find_line(rest).unwrap_or(0)..];
    }
    rest
}

/// Whether `text` starts in a format of etcd's or as an audit event, so that there is no wrapper left to take off.
#[inline]
fn is_native(text: &str) -> bool {
    formats::starts(text) || crate::apiserver::audit::starts(text)
}
