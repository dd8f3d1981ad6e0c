//! Finds incidents in a stream of records. An incident is one period of trouble in one cluster, however many lines and
//! members report it. `docs/incidents.md` is the user's guide, and [`Thresholds`] states the exact rules.
//!
//! # The path of a record
//!
//! 1. [`IncidentTracker`] takes a batch, and [`observe`] reduces each record to an observation: a signal such as
//!    "leader lost", with its time and a few values.
//! 2. [`reorder`] queues the observations of pushed backlogs until they are in order of time. Files arrive merged.
//! 3. [`fleet`] finds the stream's cluster and member.
//! 4. The [`cluster`] drops duplicates ([`seen`]), joins the lines of a request ([`requests`]), updates the [`member`],
//!    and adds [`evidence`] to an [`open_incident`]. It also decides when incidents open, split and close.
//! 5. [`assess`] derives the kind, scope and severity from the evidence, and the [`rules`] find the cause.
//! 6. If any of those has changed, [`narrative`] builds an [`Incident`], with its [`summary`], [`notes`] and
//!    [`next_steps`]. The tracker inserts it into the batch as an event.
//!
//! Samples and the API server's requests reach a cluster through [`witnesses`]. What they show is kept in [`sampled`],
//! [`trends`], [`load`] and [`clients`], which build on [`series`]. In a live run, [`ticks`] advances time while no
//! record arrives.
//!
//! # Terms
//!
//! - A *track* is a category of trouble. A cluster has at most one open incident in each. The service track has
//!   outages, lost members and slowness; TLS, auth, clock drift, repeated errors, each sort of risk and addresses without
//!   metrics have their own.
//! - A *blip* is slowness too brief for a warning. A *stall* is a period in which requests go unanswered. A *gap* is a
//!   period in which no member is known to have a leader, and has nothing to do with `gap` records.
//!   A *surge* is a rise in clients' load.
//! - A *witness* is a kind of input, such as etcd's log, its metrics or the audit log. A gap's `witness` is a member
//!   that had a leader throughout it.
//! - A *proof* is a line that matches a row of the catalogue of reasons.
//! - A *pushed* record comes from a sender, over HTTP or Kafka for example, and is not merged with other members'
//!   records.
//!
//! # Invariants
//!
//! - This is a deterministic state machine in event time. It does no I/O and reads no clock: callers pass the time in.
//! - Records are never held back. Only their observations wait.
//! - Only [`observe`] reads log text. [`assess`] and the [`rules`] are pure functions of the collected state.
//! - Silence is not recovery, since a dead etcd is silent too. Only evidence ends an outage.
//! - An incident's id derives from the record that opened it, and never changes.
//! - All state is bounded. [`fleet::Fleet`] is saved in checkpoints, so the names of the fields in it are a stored
//!   format.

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
