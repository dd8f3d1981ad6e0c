//! Which entries make one stream.

use std::collections::BTreeMap;

/// `SD_MESSAGE_JOURNAL_DROPPED`, on journald's notice that it has suppressed a unit's messages.
const SUPPRESSION: &str = "MESSAGE_ID=a596d6fe7bfa4994828e72309e95d61e";
/// `SD_MESSAGE_COREDUMP`.
const CORE_DUMP: &str = "MESSAGE_ID=fc2e22bc6ee647b6b90729ab34a250b1";

#[derive(Clone)]
pub struct Selection {
    /// The stream's name.
    pub name: String,
    /// Set if the stream is all of one unit.
    pub unit: Option<String>,
    /// An entry is selected if it has all fields of any one of these.
    alternatives: Vec<Vec<String>>,
}

impl Selection {
    /// What `--unit` selects: the unit's own entries, and those of systemd and other daemons about it. It is spelled
    /// out because journalctl can only narrow `--unit`, and journald's notices do not always have the unit's field.
    pub fn of_unit(unit: &str) -> Self {
        let mut alternatives = vec![
            vec![format!("_SYSTEMD_UNIT={unit}")],
            vec![format!("UNIT={unit}"), "_PID=1".into()],
            vec![format!("UNIT={unit}"), "_SYSTEMD_CGROUP=/init.scope".into()],
            vec![format!("OBJECT_SYSTEMD_UNIT={unit}"), "_UID=0".into()],
            vec![format!("COREDUMP_UNIT={unit}"), "_UID=0".into(), CORE_DUMP.into()],
        ];
        alternatives.extend(unit.ends_with(".slice").then(|| vec![format!("_SYSTEMD_SLICE={unit}")]));
        Self { name: unit.to_owned(), unit: Some(unit.to_owned()), alternatives }
    }

    pub fn of_matches(matches: &BTreeMap<String, Vec<String>>) -> Option<Self> {
        let matches = Vec::from_iter(
            matches
                .iter()
                .flat_map(|(field, values)| values.iter().map(move |value| format!("{field}={value}"))),
        );
        let alternatives = matches.iter().map(|one| vec![one.clone()]).collect();
        (!matches.is_empty()).then(|| Self { name: matches.join(","), unit: None, alternatives })
    }

    /// The matches for journalctl. They also select the rate-limit notices of every unit, which the reader filters.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let alternatives = self.alternatives.iter();
        alternatives.flat_map(|fields| fields.iter().map(String::as_str).chain(["+"])).chain([SUPPRESSION])
    }
}
