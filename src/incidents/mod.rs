//! Ordered records → requests → incidents → causes. A deterministic state machine in event time:
//! no I/O, no async, no clock. `docs/incidents.md` states the rules.
//!
//! [`fleet`] sorts streams into clusters. A [`cluster::Cluster`] reads each record as a
//! [`signal::Signal`], keeps its members' state, and adds to the [`evidence::Evidence`] of an open
//! [`open_incident::OpenIncident`]. [`assess`] and [`causes`] are pure functions of that evidence.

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
mod open_incident;
mod requests;
mod seen;
mod signal;
mod tally;
#[cfg(test)]
mod tests;
mod thresholds;
mod tracker;

pub use causes::explanations;
pub use evidence::EvidenceKind;
pub use model::{Cause, Citation, CloseReason, Confidence, Incident, Kind, Scope, Severity, Status};
pub use tally::{Counts, Tally};
pub use thresholds::Thresholds;
pub use tracker::{IncidentTracker, REMIND_EVERY};
