//! Checks for options that are valid alone, but not in this pipeline.

use super::Problem;
use super::components::Declared;
use crate::options::Moment;

/// `has_state_dir` is `None` if a faulty key may have been meant to give the state folder.
pub fn check(components: &[Declared], has_state_dir: Option<bool>, problems: &mut Vec<Problem>) {
    let has = |kind: &str| components.iter().any(|component| component.kind == kind);
    for component in components {
        let mut refuse = |key: &str, why: &str| {
            problems.push(Problem::at_key(&[&component.section, &component.name, key], why));
        };
        if component.buffers_on_disk() && has_state_dir == Some(false) {
            refuse("buffer", "a disk buffer needs a state folder: `state_dir`, or --state-dir");
        }
        for key in ["since", "until"].into_iter().filter(|_| has_state_dir == Some(true)) {
            let moment = component.settings[key].as_str().and_then(|text| text.parse().ok());
            if moment.is_some_and(Moment::is_time_of_day) {
                refuse(
                    key,
                    "a run that resumes would take a time of day to be on another date; give the date too",
                );
            }
        }
        if component.settings["auth"]["clusters"].is_object() && has("alertmanager") && !has("incidents") {
            refuse(
                "auth",
                "a sender's own incident events could end another cluster's alert; add an `incidents` transform, which replaces them",
            );
        }
    }
}
