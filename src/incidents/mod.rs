//! Records → observations → requests → incidents → causes. A deterministic state machine in event time:
//! no I/O, no async, no clock. `docs/incidents.md` states the rules.
//!
//! [`observe`] turns each record into an observation, and [`reorder`] puts those of pushed backlogs in order of time.
//! [`fleet`] sorts streams into clusters. A [`cluster::Cluster`] keeps its members' state, and adds to the
//! [`evidence::Evidence`] of an open [`open_incident::OpenIncident`].
//! [`assess`] and [`causes`] are pure functions of that evidence.

mod assess;
mod causes;
mod cluster;
mod evidence;
mod fleet;
mod json;
mod member;
mod model;
mod narrative;
mod next_steps;
mod notes;
mod observe;
mod open_incident;
mod reorder;
mod requests;
mod seen;
mod tally;
#[cfg(test)]
mod tests;
mod thresholds;
mod ticks;
mod tracker;

pub use causes::explanations;
pub use evidence::EvidenceKind;
pub use model::{Cause, Citation, CloseReason, Confidence, Incident, Kind, Scope, Severity, Status};
pub use tally::{Counts, Tally};
pub use thresholds::Thresholds;
pub use ticks::REMIND_EVERY;
pub use tracker::IncidentTracker;
