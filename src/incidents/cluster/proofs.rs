//! Keeps the lines that prove a reason with the incident that they explain, or opens one for them.

use super::Evaluation;
use crate::etcd::catalogue::reasons::When;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberState;
use crate::incidents::observe::Proof;
use crate::incidents::open_incident::Track;

impl Evaluation<'_> {
    /// Runs after the rest of the line has been evaluated.
    #[cold]
    pub(super) fn note_proof(&mut self, proof: &Proof) {
        let Some(when) = proof.row().map(|row| row.when) else { return };
        let (who, time, excerpt) = (self.who, self.time, self.line.excerpt);
        let about = self.peer().filter(|&peer| peer != who);
        let is_leaving = matches!(
            self.cluster.roster[who].life,
            MemberState::Stopped(_) | MemberState::Crashed(_) | MemberState::Removed
        );
        let is_explained = self.cluster.is_in_trouble()
            || self.cluster.service_incident().is_some_and(|incident| {
                incident.reported.is_some() && time.since(incident.last_evidence) < super::leadership::SKEW
            });
        let track = match when {
            When::Repeat | When::RepeatForPeer | When::Error if is_leaving => return,
            When::Error if is_explained => return,
            When::Error => Track::Errors,
            When::Repeat | When::RepeatForPeer => Track::Service,
            _ => match self.track {
                Some(track) => track,
                None => return,
            },
        };
        if matches!(when, When::Repeat | When::RepeatForPeer | When::Error) {
            if track == Track::Service {
                self.cluster.split_from_earlier_incident(
                    EvidenceKind::Error,
                    who,
                    time,
                    self.thresholds,
                    self.events,
                );
            }
            self.add_evidence_in(track, EvidenceKind::Error, who, |cited| {
                (cited.other, cited.detail) = (about, Some(excerpt.gist()))
            });
        }
        let (enough, incident) = (self.thresholds.repeated_failures, self.incident(track));
        incident.is_due |=
            incident.evidence.note_proof(proof, who, about, time).is_some_and(|seconds| seconds <= enough);
    }
}
