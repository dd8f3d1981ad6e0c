//! What a cited line shows, in words.

use super::case::Cited;
use super::evidence::Mark;
use super::member::Roster;
use crate::wording::duration;

/// Every event words all its notes, so they are joined from pieces: `format!` takes four times as long.
pub fn note(cited: &Cited, roster: &Roster) -> String {
    let who = &*roster[cited.who].label();
    let other = &*cited.other.map_or("a peer".into(), |other| roster[other].label());
    let detail = cited.detail.as_deref().unwrap_or_default();
    let took = &*cited.duration.map(duration).unwrap_or_default();
    let words: &[&str] = match cited.mark {
        Mark::SlowRequest => &[detail, " takes ", took, " on ", who],
        Mark::FailedRequest => &["a request fails on ", who, " after ", took, ": ", detail],
        Mark::SlowWrite => &[detail, " takes ", took, " to apply on ", who],
        Mark::HeavyRequest => &[detail, " takes ", took, " on ", who],
        Mark::ComputeWait if detail.is_empty() => &[who, " loses ", took, " between the steps of a request"],
        Mark::ComputeWait => &[who, " takes ", took, " for a request, the slowest step being '", detail, "'"],
        Mark::ReadStall => &["reads stall on ", who],
        Mark::SlowFsync => &[who, " takes ", took, " to sync its log to disk"],
        Mark::LateHeartbeat => &[who, ", the leader, sends a heartbeat ", took, " late"],
        Mark::MissedTick => &[who, " misses a raft tick"],
        Mark::LostLeader => &[who, " has no leader"],
        Mark::SteppedDown => &[who, " steps down as leader: it hears no majority"],
        Mark::Elected if cited.other == Some(cited.who) => &[who, " is elected leader (", detail, ")"],
        Mark::Elected => &[who, " has ", other, " as leader (", detail, ")"],
        Mark::Transfer => &[who, " hands the leadership to ", other],
        Mark::PeerLost if detail.is_empty() => &[other, " loses ", who],
        Mark::PeerLost => &[other, " loses ", who, ": ", detail],
        Mark::PeerBack => &[other, " reaches ", who, " again"],
        Mark::Stopped => &[who, " stops on request"],
        Mark::Restarted => &[who, " starts again"],
        Mark::Vanished => &[who, " starts again, without having logged a stop"],
        Mark::Crashed => &[who, " crashes: ", detail],
        Mark::Membership => &[who, " is ", detail],
        Mark::Defrag => &[who, " defragments"],
        Mark::Disarmed => &["the alarm is over"],
        Mark::Drift => &[who, " finds its clock ", took, " off that of ", other],
        Mark::Alarm
        | Mark::CorruptAlarm
        | Mark::DiskFull
        | Mark::Corrupt
        | Mark::Exhausted
        | Mark::Mismatch
        | Mark::Tls
        | Mark::Auth => match cited.other {
            Some(_) => &[who, " reports about ", other, ": ", detail],
            None => &[who, " reports: ", detail],
        },
    };
    words.concat()
}
