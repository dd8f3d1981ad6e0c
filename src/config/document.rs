//! A pipeline file, read once, and the places of what is in it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::problem::MAX_PROBLEMS;
use super::snippet::Quoter;
use super::yaml::{self, Places};
use super::{Description, Problem, variables};

pub struct Document {
    file: Option<PathBuf>,
    /// What messages call it.
    name: String,
    text: String,
    tree: Value,
    places: Places,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, Vec<String>> {
        let name = crate::record::text::printable(&path.to_string_lossy()).into_owned();
        let text =
            std::fs::read_to_string(path).map_err(|error| vec![format!("cannot read {name}: {error}")])?;
        Ok(Self { file: Some(path.to_owned()), ..Self::parse(name, &text)? })
    }

    pub(super) fn parse(name: String, text: &str) -> Result<Self, Vec<String>> {
        // The parser's places count from after a byte order mark.
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let (tree, places) = yaml::read(&text).map_err(|(place, message)| {
            vec![place.show(&name, &message) + &Quoter::of_broken(&text, place).quote(place)]
        })?;
        Ok(Self { file: None, name, text, tree, places })
    }

    /// Each error starts with `file:line:column`, and goes on with that line of the file.
    pub fn describe(&self) -> Result<Description, Vec<String>> {
        let (mut tree, mut problems) = (self.tree.clone(), Vec::new());
        let substituted =
            variables::substitute(&mut tree, &|variable| std::env::var(variable).ok(), &mut problems);
        match Description::check(tree, None, problems) {
            Ok(description) => Ok(Description { file: self.file.clone(), ..description }),
            Err(problems) => Err(self.show(&substituted.without_follow_ups(problems))),
        }
    }

    /// `file:line:column: message`, for the key that `path` leads to.
    pub fn say_at(&self, path: &[String], message: &str) -> String {
        self.places.of(&Problem::at_key(&[], "").below(path)).show(&self.name, message)
    }

    fn show(&self, problems: &[Problem]) -> Vec<String> {
        let quoter = Quoter::new(&self.text, &self.tree, &self.places);
        let mut placed: Vec<_> =
            problems.iter().take(MAX_PROBLEMS).map(|problem| (self.places.of(problem), problem)).collect();
        placed.sort_by_key(|(place, _)| *place);
        let show = |(place, problem): (yaml::Place, &Problem)| {
            place.show(&self.name, &problem.to_string()) + &quoter.quote(place)
        };
        let more = (problems.len() > MAX_PROBLEMS).then(|| format!("{}: there are more faults", self.name));
        placed.into_iter().map(show).chain(more).collect()
    }
}
