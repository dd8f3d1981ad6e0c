//! Describes the offending client and its requests in words.

use super::Offender;
use super::load::Culprit;
use crate::wording::{in_thousands, rough_duration, shortened};

const MAX_NAME_CHARACTERS: usize = 64;

/// `monitoring/ops-dashboard (python)`.
pub fn name(Offender { user, user_agent, .. }: &Offender) -> String {
    let user = user.as_deref().map(|user| match user.strip_prefix("system:serviceaccount:") {
        Some(account) => account.replacen(':', "/", 1),
        None => user.to_owned(),
    });
    let program =
        user_agent.as_deref().and_then(|agent| agent.split(['/', ' ']).next()).filter(|it| !it.is_empty());
    let name = match (user, program) {
        (Some(user), Some(program)) if !user.ends_with(program) => format!("{user} ({program})"),
        (Some(user), _) => user,
        (None, program) => program.unwrap_or("a client").to_owned(),
    };
    shortened(&name, MAX_NAME_CHARACTERS).into_owned()
}

/// `monitoring/ops-dashboard (python) lists 42,000 events twice a second`.
pub fn describe_requests(Culprit { offender, requests_per_hour }: &Culprit, keys: Option<u64>) -> String {
    let does = match offender.verb.as_str() {
        "patch" => "patches".to_owned(),
        "deletecollection" => "deletes".to_owned(),
        verb => format!("{verb}s"),
    };
    let count = keys.filter(|&keys| keys > 1).map(|keys| in_thousands(keys) + " ");
    let how_often = match (requests_per_hour + 1800) / 3600 {
        0 => format!(
            "every {}",
            rough_duration(std::time::Duration::from_secs(3600 / requests_per_hour.max(&1)))
        ),
        1 => "once a second".to_owned(),
        2 => "twice a second".to_owned(),
        times => format!("{times} times a second"),
    };
    format!("{} {does} {}{} {how_often}", name(offender), count.unwrap_or_default(), offender.resource)
}
