//! A database's size against its quota.

use super::Visit;
use crate::etcd::minor_version;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::observe::DatabaseSize;
use crate::incidents::open_incident::Track;
use crate::wording::bytes;

impl Visit<'_> {
    pub(super) fn database_measured(&mut self, size: DatabaseSize) {
        let (who, member) = (self.who, &mut self.cluster.roster[self.who]);
        let was_near = member.is_near_quota();
        member.database = Some(size);
        let is_silent = member.version.as_deref().and_then(minor_version).is_none_or(|minor| minor >= 6);
        let (is_near, has_room) = (member.is_near_quota(), size.bytes < member.quota_bytes());
        if self.cluster.space_alarm {
            // From 3.6 the end of an alarm is not logged. Whoever has made room has disarmed it or is about to, and
            // any line that shows it still standing raises it again.
            if is_silent && size.has_shrunk && has_room {
                self.cluster.space_alarm = false;
                self.end_alarm(Some(
                    "the database is under its quota again, so the alarm is taken to be over",
                ));
            }
        } else if is_near {
            self.mark_in(Track::Risk, EvidenceKind::NearQuota, who, |cited| {
                cited.detail = Some(bytes(size.bytes))
            });
        } else if was_near && self.cluster.incidents.iter().any(|case| case.track == Track::Risk) {
            let (time, case) = (self.time, self.case(Track::Risk));
            case.last_trouble = Some(time);
        }
    }
}
