//! What a cited line shows, in words.

use super::evidence::EvidenceKind;
use super::member::Roster;
use super::open_incident::Cited;
use crate::wording::duration;

/// Every event builds all of its notes, so they are joined from pieces: `format!` takes four times as long.
pub fn note(cited: &Cited, roster: &Roster) -> String {
    if cited.evidence_kind == EvidenceKind::UnusableEndpoint {
        return cited.detail.clone().unwrap_or_default();
    }
    let who = &*roster.names(&[cited.who]);
    let other = &*cited.other.map_or("a peer".into(), |other| roster[other].label());
    let detail = cited.detail.as_deref().unwrap_or_default();
    let took = &*cited.duration.map(duration).unwrap_or_default();
    let words: &[&str] = match cited.evidence_kind {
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
        EvidenceKind::Crashed => &[who, " exits: ", detail],
        EvidenceKind::StartWaits => &[who, " has not finished starting: ", detail],
        EvidenceKind::Awaited => &[other, " waits for ", who, ": ", detail],
        EvidenceKind::Removed | EvidenceKind::SelfRemoved => &[who, " learns that it was removed, and stops"],
        EvidenceKind::RestartLoop => &[who, " restarts for the fourth time or more in half an hour"],
        EvidenceKind::NearQuota => &["the database of ", who, " has ", detail],
        EvidenceKind::Growing => &["the database of ", who, " grows steadily, and has ", detail],
        EvidenceKind::NoCompaction => &["a compaction is overdue on ", who],
        EvidenceKind::Fragmented => &["half of the ", detail, " of ", who, " is unused"],
        EvidenceKind::Slowing => &[who, " has had a second slow day"],
        EvidenceKind::BadVersion => &[who, " runs etcd ", detail],
        EvidenceKind::UnusableEndpoint => &[detail],
        EvidenceKind::NoAnswer => &[who, " gives ", detail],
        EvidenceKind::Answers => &[who, " shows that it runs again"],
        EvidenceKind::SlowDisk => &[who, " takes ", detail, " on average to sync to disk"],
        EvidenceKind::Throttled => &["a CPU limit throttles ", who, " in ", detail, " of the periods"],
        EvidenceKind::CpuWait => &["tasks on ", who, " wait for a CPU ", detail, " of the time"],
        EvidenceKind::MemoryWait => &["tasks on ", who, " wait for memory ", detail, " of the time"],
        EvidenceKind::SlowLink => &["a round trip from ", who, " to ", other, " takes ", took],
        EvidenceKind::ReadSurge => &[who, " sends its clients ", detail, " a second"],
        EvidenceKind::WriteSurge => &[who, " applies ", detail],
        EvidenceKind::StartedEmpty => &[who, " starts with an empty data directory"],
        EvidenceKind::Membership => &[who, " is ", detail],
        EvidenceKind::Defrag => &[who, " defragments"],
        EvidenceKind::Disarmed if detail.is_empty() => &["the alarm is over"],
        EvidenceKind::Disarmed => &[detail],
        EvidenceKind::Drift => &[who, " finds its clock ", took, " off that of ", other],
        EvidenceKind::Alarm if cited.other.is_some() => &[other, " raises the space alarm"],
        EvidenceKind::CorruptAlarm if cited.other.is_some() => {
            &["the corruption alarm is raised for ", other]
        }
        EvidenceKind::Alarm | EvidenceKind::CorruptAlarm => &[who, " reports: ", detail],
        EvidenceKind::Tls if cited.other.is_some() => {
            &["TLS fails between ", who, " and ", other, ": ", detail]
        }
        EvidenceKind::DataLost
        | EvidenceKind::Error
        | EvidenceKind::DiskFull
        | EvidenceKind::Corrupt
        | EvidenceKind::Exhausted
        | EvidenceKind::Mismatch
        | EvidenceKind::Tls
        | EvidenceKind::Auth => match cited.other {
            Some(_) => &[who, " logs a problem with ", other, ": ", detail],
            None => &[who, " logs: ", detail],
        },
    };
    words.concat()
}
