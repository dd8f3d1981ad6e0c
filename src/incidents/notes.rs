//! What a cited line shows, in words.

use super::evidence::EvidenceKind;
use super::member::Roster;
use super::open_incident::Cited;
use crate::wording::duration;

/// Every event words all its notes, so they are joined from pieces: `format!` takes four times as long.
pub fn note(cited: &Cited, roster: &Roster) -> String {
    let who = &*roster[cited.who].label();
    let other = &*cited.other.map_or("a peer".into(), |other| roster[other].label());
    let detail = cited.detail.as_deref().unwrap_or_default();
    let took = &*cited.duration.map(duration).unwrap_or_default();
    let words: &[&str] = match cited.mark {
        EvidenceKind::SlowRequest => &[detail, " takes ", took, " on ", who],
        EvidenceKind::FailedRequest => &["a request fails on ", who, " after ", took, ": ", detail],
        EvidenceKind::SlowWrite => &[detail, " takes ", took, " to apply on ", who],
        EvidenceKind::HeavyRequest => &[detail, " takes ", took, " on ", who],
        EvidenceKind::ComputeWait if detail.is_empty() => {
            &[who, " loses ", took, " between the steps of a request"]
        }
        EvidenceKind::ComputeWait => {
            &[who, " takes ", took, " for a request, the slowest step being '", detail, "'"]
        }
        EvidenceKind::ReadStall => &["reads stall on ", who],
        EvidenceKind::SlowFsync => &[who, " takes ", took, " to sync its log to disk"],
        EvidenceKind::LateHeartbeat => &[who, ", the leader, sends a heartbeat ", took, " late"],
        EvidenceKind::MissedTick => &[who, " misses a raft tick"],
        EvidenceKind::LostLeader => &[who, " has no leader"],
        EvidenceKind::SteppedDown => &[who, " steps down as leader: it hears no majority"],
        EvidenceKind::Elected if cited.other == Some(cited.who) => {
            &[who, " is elected leader (", detail, ")"]
        }
        EvidenceKind::Elected => &[who, " has ", other, " as leader (", detail, ")"],
        EvidenceKind::Transfer => &[who, " hands the leadership to ", other],
        EvidenceKind::PeerLost if detail.is_empty() => &[other, " loses ", who],
        EvidenceKind::PeerLost => &[other, " loses ", who, ": ", detail],
        EvidenceKind::PeerBack => &[other, " reaches ", who, " again"],
        EvidenceKind::Stopped => &[who, " stops on request"],
        EvidenceKind::Restarted => &[who, " starts again"],
        EvidenceKind::Vanished => &[who, " starts again, without having logged a stop"],
        EvidenceKind::Crashed => &[who, " crashes: ", detail],
        EvidenceKind::Membership => &[who, " is ", detail],
        EvidenceKind::Defrag => &[who, " defragments"],
        EvidenceKind::Disarmed => &["the alarm is over"],
        EvidenceKind::Drift => &[who, " finds its clock ", took, " off that of ", other],
        EvidenceKind::Alarm
        | EvidenceKind::CorruptAlarm
        | EvidenceKind::DiskFull
        | EvidenceKind::Corrupt
        | EvidenceKind::Exhausted
        | EvidenceKind::Mismatch
        | EvidenceKind::Tls
        | EvidenceKind::Auth => match cited.other {
            Some(_) => &[who, " reports about ", other, ": ", detail],
            None => &[who, " reports: ", detail],
        },
    };
    words.concat()
}
