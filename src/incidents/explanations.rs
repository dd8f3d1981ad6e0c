//! The meanings of kinds, causes, reasons and other values, for `explain` and the manual. A rule's description comes
//! from the rule itself.

use super::placeholders::in_general;
use super::rules::{self, Advice, REPLACE, RULES};
use super::{Cause, Confidence};
use crate::etcd::catalogue::{self, Explanation, reasons};

/// One way in which a cause or a reason is found.
pub struct RuleDescription {
    pub cause: Cause,
    pub reason: Option<&'static str>,
    pub found_when: String,
    pub steps: Vec<String>,
}

pub fn causes() -> impl Iterator<Item = Explanation> {
    catalogue::explanations(include_str!("causes.tsv"))
}

pub fn kinds() -> impl Iterator<Item = Explanation> {
    catalogue::explanations(include_str!("kinds.tsv"))
}

/// Severities, scopes, statuses and the like.
pub fn other_words() -> impl Iterator<Item = Explanation> {
    catalogue::explanations(include_str!("words.tsv"))
}

pub fn rule_descriptions() -> Vec<RuleDescription> {
    let of_rows = reasons::ROWS.iter().map(|row| {
        let confidence = match rules::confidence_of(row) {
            Confidence::High => "High",
            Confidence::Medium => "Medium",
            Confidence::Low => "Low",
        };
        let lead = if row.when.is_exit() { "A member exits" } else { "A line shows it" };
        RuleDescription {
            cause: rules::cause_of(row),
            reason: Some(row.reason),
            found_when: format!("{lead}: {}. {confidence} confidence.", in_general(row.fault)),
            steps: match row.command {
                "replace" => steps(REPLACE),
                command => vec![step(command.trim_start_matches('-'), row.fix)],
            },
        }
    });
    let of_rules = RULES.iter().map(|rule| RuleDescription {
        cause: rule.cause,
        reason: rule.reason,
        found_when: rule.about.to_owned(),
        steps: steps(rule.advice),
    });
    of_rows.chain(of_rules).collect()
}

fn steps(advice: &[Advice]) -> Vec<String> {
    advice.iter().map(|advice| step(advice.command, advice.purpose)).collect()
}

fn step(command: &str, purpose: &str) -> String {
    format!("{}  # {}", in_general(command), in_general(purpose)).trim_start().to_owned()
}
