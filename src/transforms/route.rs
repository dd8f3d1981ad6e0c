//! The `route` transform: sends each record to every output whose condition it meets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::conditions::Condition;
use crate::options::{Fault, Mention, Options};
use crate::pipeline::Transform;
use crate::record::Batch;

const UNMATCHED: &str = "_unmatched";

/// Sends each record to every output whose condition it meets, and to `_unmatched` if it meets none.
///
/// The output `slow` of a `route` named `sorted` is read as `sorted.slow`. Something must read every output except
/// `_unmatched`. A test of an absent field is false and its negation is true, so of two outputs with `==` and `!=`, a
/// record that lacks the field reaches the second.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteOptions {
    /// The outputs by name, each with its condition. Others read one as `TRANSFORM.OUTPUT`. Required.
    route: BTreeMap<String, Condition>,
    /// Whether records that meet no condition go to the output `_unmatched`, rather than being dropped.
    /// Default: true.
    reroute_unmatched: Option<bool>,
}

impl RouteOptions {
    fn has_unmatched(&self) -> bool {
        self.reroute_unmatched != Some(false)
    }
}

impl Options<Vec<Box<dyn Transform>>> for RouteOptions {
    fn check(&self) -> Vec<Fault> {
        if self.route.is_empty() {
            return vec![Fault::new(&["route"], "name at least one output, with its condition")];
        }
        let is_valid = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
        };
        let rule = "an output's name has letters, digits, `_` and `-`, and starts with a letter or a digit";
        self.route
            .keys()
            .filter(|name| !is_valid(name))
            .map(|name| Fault::new(&["route", name], rule))
            .collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        self.route.iter().flat_map(|(name, condition)| condition.mentions(&["route", name])).collect()
    }

    fn outputs(&self) -> Vec<String> {
        self.route.keys().cloned().chain(self.has_unmatched().then(|| UNMATCHED.to_owned())).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Vec<Box<dyn Transform>>> {
        let unmatched = self.has_unmatched().then(|| Output::NoneOf(self.route.values().cloned().collect()));
        let outputs = self.route.into_values().map(Output::Meeting).chain(unmatched);
        Ok(outputs.map(|output| Box::new(output) as _).collect())
    }
}

enum Output {
    Meeting(Condition),
    NoneOf(Vec<Condition>),
}

impl Transform for Output {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| match self {
            Self::Meeting(condition) => condition.matches(record),
            Self::NoneOf(conditions) => !conditions.iter().any(|condition| condition.matches(record)),
        });
    }
}
