//! A hash that is equal for lines that repeat each other. It covers everything not known to be incidental.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::etcd::json;
use crate::record::{MemberId, Record, text};

/// etcd's fields that differ from one try to the next.
const COUNTERS: [&str; 3] = ["sent-request-id", "received-request-id", "trace_id"];
/// The read loop's trace holds only indices and timings. Its slowest step is compared.
const READ_LOOP: &str = "read.loop_trace";
/// Where Linux starts the ports that it gives to outgoing connections.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// A hash that is the same in every run, as it is kept in checkpoints.
struct SimilarityHash {
    hash: u64,
    /// Whether the durations in the text are measurements, rather than settings.
    is_timed: bool,
}

pub fn of(line: Record<'_>) -> u64 {
    let fields = line.fields;
    let mut similarity = SimilarityHash { hash: 0, is_timed: fields.duration.is_some() };
    let id = |id: Option<MemberId>| id.map_or(0, MemberId::get);
    // Below a second, then by powers of four: a far slower line is not a repeat.
    let magnitude =
        fields.duration.and_then(|took| took.as_secs().checked_ilog(4)).map_or(0, |power| power + 1);
    let numbers = [id(line.origin.member_id), id(fields.peer_id), fields.level as u64, magnitude.into()];
    similarity.add(numbers.map(u64::to_le_bytes).as_flattened());
    similarity.add(fields.incident_stamp.map(|stamp| stamp.id.hex()).unwrap_or_default().as_flattened());
    let step = fields.slowest_step.map(|step| step.name);
    for span in [Some(fields.message), fields.error_message, fields.stacktrace, fields.logger, step] {
        similarity.add_text(span.map_or("", |span| line.escaped(span)));
    }
    if let Some(members) = fields.etcd.filter(|_| fields.event_name != READ_LOOP) {
        json::scan_members(line.escaped(members), 0, |member| {
            if !COUNTERS.contains(&member.name) {
                similarity.add_text(&line.escaped(members)[member.range]);
            }
        });
    }
    // Without `etcd`, which a transform may have removed, these are all that tell clients apart.
    for span in [fields.request.client_address, fields.request.client_user, fields.request.key] {
        span.into_iter().for_each(|span| similarity.add_text(line.escaped(span)));
    }
    for (name, value) in line.added() {
        similarity.add(name.as_bytes());
        similarity.add_text(&value.to_string());
    }
    if line.is_edited() {
        let users_own = line.tags().filter(|tag| fields.tags.iter().all(|own| own.name() != *tag));
        users_own.for_each(|tag| similarity.add(tag.as_bytes()));
    }
    similarity.hash
}

impl SimilarityHash {
    fn add(&mut self, bytes: &[u8]) {
        self.hash = xxh3_64_with_seed(bytes, self.hash);
    }

    /// Adds all of `text` but its incidental numbers.
    fn add_text(&mut self, text: &str) {
        let (bytes, mut added, mut at) = (text.as_bytes(), 0, 0);
        while let Some(start) = text::find_where(bytes, at, |block| text::is_between(block, b'0', b'9')) {
            let (before, rest) = text.split_at(start);
            match self.incidental(before, rest) {
                Some(length) => {
                    self.add(&bytes[added..start]);
                    (added, at) = (start + length, start + length);
                }
                None => at = start + leading(rest, |c| c.is_ascii_alphanumeric()),
            }
        }
        self.add(&bytes[added..]);
    }

    /// The length of the trace id, client port, time or measurement that starts `rest`.
    fn incidental(&self, before: &str, rest: &str) -> Option<usize> {
        let digits = leading(rest, |c| c.is_ascii_digit());
        let follows_host = || {
            let host = before.strip_suffix(':').unwrap_or_default();
            host.ends_with(|c: char| c.is_ascii_digit() || c == ']')
        };
        let is_port =
            || follows_host() && rest[..digits].parse().is_ok_and(|port: u16| port >= FIRST_EPHEMERAL_PORT);
        if before.ends_with("race[") || digits == 5 && is_port() {
            return Some(digits);
        }
        if let [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] = rest.as_bytes() {
            return Some(leading(rest, |c| c.is_ascii_digit() || "-T:.+Z".contains(c)));
        }
        if !self.is_timed || before.ends_with(|c: char| c.is_alphanumeric() || c == '-') {
            return None;
        }
        let word = &rest[..leading(rest, |c| c.is_alphanumeric() || c == '.')];
        (word.ends_with('s') && crate::etcd::duration::parse(word).is_some()).then_some(word.len())
    }
}

fn leading(text: &str, fits: impl Fn(char) -> bool) -> usize {
    text.len() - text.trim_start_matches(fits).len()
}
