//! Records → observations → requests → incidents → causes. A deterministic state machine in event time:
//! no I/O, no async, no clock. `docs/incidents.md` states the rules.
//!
//! [`observe`] turns each record into an observation, and [`reorder`] puts those of pushed backlogs in order of time.
//! [`fleet`] sorts streams into clusters. A [`cluster::Cluster`] keeps its members' state, and adds to the
//! [`evidence::Evidence`] of an open [`open_incident::OpenIncident`].
//! Samples and the API server's requests reach a cluster through [`witnesses`]. What they show is kept in [`sampled`],
//! [`trends`], [`load`] and [`clients`], which build on the bounded [`series`].
//! [`assess`] and the [`rules`] are pure functions of that evidence.

mod assess;
mod clients;
mod cluster;
mod etcdctl;
mod evidence;
mod explanations;
mod fleet;
mod json;
mod load;
mod member;
mod model;
mod narrative;
mod next_steps;
mod notes;
mod observe;
mod offender;
mod open_incident;
mod placeholders;
mod reorder;
mod requests;
mod rules;
mod sampled;
mod seen;
mod series;
mod summary;
mod tally;
#[cfg(test)]
mod tests;
mod thresholds;
mod ticks;
mod timeline;
mod tracker;
mod trends;
mod witnesses;

pub use evidence::EvidenceKind;
pub use explanations::{RuleDescription, causes, kinds, other_words, rule_descriptions};
pub use model::{
    Cause, Citation, CloseReason, Confidence, Incident, Kind, Offender, Scope, Severity, Status,
};
pub use tally::{Counts, Tally};
pub use thresholds::Thresholds;
pub use ticks::REMIND_EVERY;
pub use timeline::turning_points;
pub use tracker::IncidentTracker;
