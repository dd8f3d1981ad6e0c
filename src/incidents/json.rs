//! Writes an incident as JSON: the same bytes as serde, at a fifth of the cost.

use super::{Citation, Incident};
use crate::record::{MemberId, Timestamp, text};

/// Appends each piece with a call of its own, so that a literal is copied in a move or two.
macro_rules! put {
    ($out:ident: $($piece:expr),+) => {{ $(Piece::put($piece, $out);)+ }};
}

impl Incident {
    /// Appends the members of its object, without the braces.
    pub(super) fn write_members(&self, out: &mut Vec<u8>) {
        put!(out: r#""id":""#, self.id.hex().as_flattened(), r#"","status":""#, self.status.name());
        if let Some(reason) = self.close_reason {
            put!(out: r#"","close_reason":""#, reason.name());
        }
        put!(out: if self.settling { r#"","settling":true"# } else { "\"" });
        put!(out: r#","kind":""#, self.kind.name(), r#"","scope":""#, self.scope.name());
        put!(out: r#"","severity":""#, self.severity.name(), "\"");
        if let Some(name) = &self.cluster_name {
            put!(out: r#","cluster_name":"#, name);
        }
        if let Some(id) = &self.cluster_id {
            put!(out: r#","cluster_id":"#, id);
        }
        put!(out: r#","started_at":"#, self.started_at, r#","ended_at":"#, self.ended_at);
        put!(out: r#","duration_ms":"#, self.duration_ms, r#","leaderless_ms":"#, self.leaderless_ms);
        put!(out: r#","slow_requests":"#, self.slow_requests, r#","failed_requests":"#, self.failed_requests);
        put!(out: r#","abandoned_requests":"#, self.abandoned_requests, r#","worst_ms":"#, self.worst_ms);
        put!(out: r#","cause":""#, self.cause.name(), "\"");
        if let Some(reason) = &self.reason {
            put!(out: r#","reason":"#, reason);
        }
        if let Some(offender) = &self.offender {
            put!(out: r#","offender":"#);
            serde_json::to_writer(&mut *out, offender).expect("memory takes any text");
        }
        if let Some(time) = self.exhausted_at {
            put!(out: r#","exhausted_at":"#, time);
        }
        put!(out: r#","confidence":""#, self.confidence.name());
        put!(out: r#"","suspects":"#, &self.suspects, r#","summary":"#, &self.summary);
        put!(out: r#","reasoning":"#, &self.reasoning, r#","evidence":"#, &self.evidence);
        put!(out: r#","next_steps":"#, &self.next_steps);
    }
}

/// A `&str` or bytes are JSON already. Anything else is a value.
trait Piece {
    fn put(self, out: &mut Vec<u8>);
}

impl Piece for &[u8] {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Piece for &'static str {
    #[inline(always)]
    fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Piece for &String {
    fn put(self, out: &mut Vec<u8>) {
        match text::find_special(self.as_bytes(), 0) {
            None => put!(out: "\"", self.as_bytes(), "\""),
            Some(_) => serde_json::to_writer(out, self).expect("memory takes any text"),
        }
    }
}

impl Piece for u64 {
    fn put(self, out: &mut Vec<u8>) {
        put!(out: itoa::Buffer::new().format(self).as_bytes());
    }
}

impl Piece for Timestamp {
    fn put(self, out: &mut Vec<u8>) {
        put!(out: "\"", &self.rfc3339()[..], "\"");
    }
}

impl Piece for &MemberId {
    fn put(self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.write_hex(out);
        out.push(b'"');
    }
}

impl Piece for &Citation {
    fn put(self, out: &mut Vec<u8>) {
        put!(out: r#"{"timestamp":"#, self.timestamp, r#","kind":""#, self.kind.name());
        put!(out: r#"","log_file":"#, &self.log_file, r#","log_line":"#, self.log_line);
        if let Some(id) = self.record_id {
            put!(out: r#","record_id":""#, id.hex().as_flattened(), "\"");
        }
        put!(out: r#","note":"#, &self.note, "}");
    }
}

impl<'a, T> Piece for &'a Vec<T>
where
    &'a T: Piece,
{
    fn put(self, out: &mut Vec<u8>) {
        out.push(b'[');
        for (index, item) in self.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            item.put(out);
        }
        out.push(b']');
    }
}

#[cfg(test)]
mod tests {
    use super::super::{
        Cause, CloseReason, Confidence, EvidenceKind, Kind, Offender, Scope, Severity, Status,
    };
    use super::*;
    use crate::record::RecordId;

    fn text(random: &mut fastrand::Rng) -> String {
        let alphabet = ['a', ' ', 'µ', '😀', '\u{7f}', '"', '\\', '\n', '\u{8}', '\u{c}', '\0'];
        let alphabet = &alphabet[..random.usize(1..=alphabet.len())];
        (0..random.usize(..40)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn an_incident_is_written_as_serde_writes_it() {
        let random = &mut fastrand::Rng::with_seed(1);
        for number in 1..500 {
            let time = |more| Timestamp::from_micros((number as i64 + more) * 7_777_777_777_777);
            let citation = |_| Citation {
                timestamp: time(2),
                kind: EvidenceKind::SlowFsync,
                log_file: text(random),
                log_line: random.u64(..),
                record_id: random.bool().then(|| RecordId::new(number, 1, b"")),
                note: text(random),
            };
            let incident = Incident {
                evidence: (0..number % 3).map(citation).collect(),
                id: RecordId::new(number, 0, b""),
                status: Status::Ongoing,
                close_reason: random.bool().then_some(CloseReason::Quiet),
                settling: random.bool(),
                kind: Kind::QuorumLoss,
                scope: Scope::Member,
                severity: Severity::Critical,
                cluster_name: random.bool().then(|| text(random)),
                cluster_id: MemberId::new(random.u64(..2) * number),
                started_at: time(0),
                ended_at: time(1),
                duration_ms: random.u64(..),
                leaderless_ms: random.u64(..9),
                slow_requests: random.u64(..9),
                failed_requests: random.u64(..9),
                abandoned_requests: random.u64(..9),
                worst_ms: random.u64(..9),
                cause: Cause::SlowDisk,
                reason: random.bool().then(|| text(random)),
                offender: random.bool().then(|| Offender {
                    user: None,
                    user_agent: Some(text(random)),
                    resource: text(random),
                    verb: text(random),
                }),
                exhausted_at: random.bool().then(|| time(3)),
                confidence: Confidence::Low,
                suspects: (0..number % 4).filter_map(|_| MemberId::new(random.u64(..))).collect(),
                summary: text(random),
                reasoning: text(random),
                next_steps: (0..number % 5).map(|_| text(random)).collect(),
            };
            let mut members = Vec::new();
            incident.write_members(&mut members);
            let written = format!("{{{}}}", str::from_utf8(&members).unwrap());
            assert_eq!(written, serde_json::to_string(&incident).unwrap());
        }
    }
}
