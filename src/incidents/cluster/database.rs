//! Compares a database's size with its quota.

use super::{Cluster, Evaluation};
use crate::etcd::minor_version;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{Member, MemberIndex};
use crate::incidents::observe::DatabaseSize;
use crate::incidents::open_incident::Track;
use crate::wording::bytes;

impl Evaluation<'_> {
    pub(super) fn database_measured(&mut self, size: DatabaseSize) {
        self.note_size(size);
        let has_recent_health_sample = self.cluster.has_recent_health_sample(self.time);
        let (who, member) = (self.who, &mut self.cluster.roster[self.who]);
        member.database = Some(size);
        let is_logged = member.log.is_some()
            && member.version.as_deref().and_then(minor_version).is_some_and(|minor| minor < 6);
        let is_silent = !is_logged && !has_recent_health_sample;
        // From 3.6, neither the alarm nor its end may be logged, so without a health check they are inferred.
        if member.settings.quota_bytes.is_some_and(|quota| size.bytes >= quota) && is_silent {
            self.add_evidence(EvidenceKind::Alarm, who, |cited| {
                cited.detail = Some(format!("its database has {}", bytes(size.bytes)))
            });
            self.blame(Track::Service, who);
            self.incident(Track::Service).last_critical = Some(self.time);
            self.cluster.space_alarm = true;
        } else if self.cluster.space_alarm {
            // Whoever has made room has disarmed it or is about to, and any line that shows it standing raises it again.
            if is_silent && self.has_room_again() {
                self.cluster.space_alarm = false;
                self.end_alarm(Some(
                    "the database is well under its quota again, so the alarm is taken to be over",
                ));
            }
        } else {
            self.check_space();
        }
    }

    /// Whether no database is near its quota, and those that raised the alarm have been measured since.
    fn has_room_again(&self) -> bool {
        let Cluster { incidents, roster, .. } = &*self.cluster;
        let evidence = incidents
            .iter()
            .find(|incident| incident.track == Track::Service)
            .map(|incident| &incident.evidence);
        let has_raised =
            |who: MemberIndex| evidence.and_then(|it| it.by_member.get(who)).is_some_and(|own| own.blamed);
        // Without a known quota, only a change shows that there is room.
        let shows_room = |member: &Member| {
            let is_telling = |size: DatabaseSize| size.has_shrunk || member.settings.quota_bytes.is_some();
            member.database.is_some_and(|size| is_telling(size) && size.bytes < member.quota_bytes())
        };
        shows_room(&roster[self.who])
            && roster.voting().all(|(who, member)| {
                !member.is_near_quota() && (shows_room(member) || !has_raised(who) || member.log.is_none())
            })
    }
}
