//! Saves a state with its version, and loads any version up to the current one.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Turns one version's JSON into the next one's. `None` if the JSON is not of that version.
pub(super) type Migration = fn(&mut Value) -> Option<()>;

/// One kind of saved state. [`super::formats`] lists them.
pub struct Format {
    pub name: &'static str,
    /// From version 1 to 2, from 2 to 3, and so on.
    pub(super) migrations: &'static [Migration],
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "it is from a newer etcdship: `{format}` has version {found}, and this one reads up to {supported}"
    )]
    Newer { format: &'static str, found: u64, supported: u64 },
    #[error("it is not a valid `{format}` state: {reason}")]
    Invalid { format: &'static str, reason: String },
}

impl Format {
    pub const fn version(&self) -> u64 {
        self.migrations.len() as u64 + 1
    }

    /// The state, tagged with this format's name and version.
    pub fn save(&self, state: &impl Serialize) -> Value {
        self.tag(self.version(), serde_json::to_value(state).expect("state is plain data"))
    }

    /// As [`Self::save`], with the state as a string of JSON. For thousands of streams, a tree takes ten times the
    /// memory.
    pub fn save_compact(&self, state: &impl Serialize) -> Value {
        self.tag(self.version(), serde_json::to_string(state).expect("state is plain data").into())
    }

    pub fn tag(&self, version: u64, state: Value) -> Value {
        let mut tagged = json!({ "format": self.name, "version": version });
        tagged["state"] = state;
        tagged
    }

    /// The name of the format that a tagged state has.
    pub fn name_of(saved: &Value) -> Option<&str> {
        saved["format"].as_str()
    }

    /// Reads what [`Self::save`] or [`Self::save_compact`] has made, in this release or an earlier one.
    pub fn load<T: Serialize + DeserializeOwned>(&self, saved: &Value) -> Result<T, LoadError> {
        match (Self::name_of(saved), saved["version"].as_u64()) {
            (Some(name), Some(version)) if name == self.name => self.load_version(version, &saved["state"]),
            (Some(name), Some(_)) => Err(self.invalid(format!("it is the state of `{name}`"))),
            _ => Err(self.invalid("it has no version")),
        }
    }

    /// Loads a state that the caller can do without, and logs any error. Also `None` for a state of another format,
    /// as a source gets after its type has changed.
    pub fn load_or_report<T: Serialize + DeserializeOwned>(&self, saved: &Value) -> Option<T> {
        if Self::name_of(saved).is_some_and(|name| name != self.name) {
            return None;
        }
        self.load(saved).inspect_err(|error| tracing::error!("a saved state is left out, as {error}")).ok()
    }

    /// Reads a state whose version is stored beside it.
    ///
    /// What was read must save to the same fields. serde skips a field that it does not know and fills in one that is
    /// missing, so without this check a rename would reset the field.
    pub fn load_version<T>(&self, version: u64, state: &Value) -> Result<T, LoadError>
    where
        T: Serialize + DeserializeOwned,
    {
        self.check_version(version)?;
        let pending = version.checked_sub(1).ok_or_else(|| self.invalid("it has version 0"))?;
        let pending = &self.migrations[pending as usize..];
        let mut state = match state.as_str() {
            // A compact state that needs no migration is never made into a tree.
            Some(text)
                if pending.is_empty()
                    && let Some(loaded) = load_unchanged(text) =>
            {
                return Ok(loaded);
            }
            Some(text) => Cow::Owned(serde_json::from_str(text).map_err(|error| self.invalid(error))?),
            None => Cow::Borrowed(state),
        };
        for migrate in pending {
            migrate(state.to_mut()).ok_or_else(|| self.invalid(format!("it is not of version {version}")))?;
        }
        let loaded: T = serde_path_to_error::deserialize(&*state).map_err(|error| self.invalid(error))?;
        let saved_again = serde_json::to_value(&loaded).map_err(|error| self.invalid(error))?;
        match differing_field(&state, &saved_again) {
            Some((path, problem)) => Err(self.invalid(format!("the field `{path}` is {problem}"))),
            None => Ok(loaded),
        }
    }

    pub fn check_version(&self, found: u64) -> Result<(), LoadError> {
        if found > self.version() {
            return Err(LoadError::Newer { format: self.name, found, supported: self.version() });
        }
        Ok(())
    }

    fn invalid(&self, reason: impl ToString) -> LoadError {
        LoadError::Invalid { format: self.name, reason: reason.to_string() }
    }
}

fn load_unchanged<T: Serialize + DeserializeOwned>(text: &str) -> Option<T> {
    let loaded = serde_json::from_str(text).ok()?;
    (serde_json::to_string(&loaded).ok()? == text).then_some(loaded)
}

/// The path of the first field that only one of the two has, and what is wrong with it in `stored`.
fn differing_field(stored: &Value, expected: &Value) -> Option<(String, &'static str)> {
    let below = |step: &dyn std::fmt::Display, (path, problem): (String, &'static str)| {
        (format!("{step}.{path}"), problem)
    };
    match (stored, expected) {
        (Value::Object(stored), Value::Object(expected)) => {
            if let Some(missing) = expected.keys().find(|key| !stored.contains_key(*key)) {
                return Some((missing.clone(), "missing"));
            }
            stored.iter().find_map(|(key, value)| match expected.get(key) {
                Some(other) => Some(below(key, differing_field(value, other)?)),
                None => Some((key.clone(), "unknown")),
            })
        }
        (Value::Array(stored), Value::Array(expected)) => (stored.iter().zip(expected).enumerate())
            .find_map(|(index, (value, other))| Some(below(&index, differing_field(value, other)?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct Member {
        name: Option<String>,
        term: u64,
    }

    const MEMBERS: Format = Format {
        name: "members",
        migrations: &[|members| {
            for member in members.as_array_mut()? {
                member["term"] = member.as_object_mut()?.remove("epoch")?;
            }
            Some(())
        }],
    };

    /// The same for a tree and for a compact state.
    fn load(version: u64, state: Value) -> Result<Vec<Member>, String> {
        let [compact, tree] = [state.to_string().into(), state]
            .map(|state| MEMBERS.load(&MEMBERS.tag(version, state)).map_err(|error| error.to_string()));
        assert_eq!(compact, tree);
        tree
    }

    #[test]
    fn every_version_up_to_the_current_one_loads() {
        let members = vec![Member { name: Some("a".into()), term: 7 }];
        assert_eq!(load(1, json!([{"name": "a", "epoch": 7}])).unwrap(), members);
        assert_eq!(load(2, json!([{"term": 7, "name": "a"}])).unwrap(), members);
        for saved in [MEMBERS.save(&members), MEMBERS.save_compact(&members)] {
            assert_eq!(MEMBERS.load::<Vec<Member>>(&saved).unwrap(), members);
        }
    }

    #[test]
    fn nothing_else_loads_as_a_default() {
        for (version, state, words) in [
            (2, json!([{"term": 7}]), "`0.name` is missing"),
            (2, json!([{"name": "a", "epoch": 7}]), "`0.term` is missing"),
            (2, json!([{"name": "a", "term": 7, "vote": 1}]), "`0.vote` is unknown"),
            (2, json!([{"name": "a", "term": "7"}]), "[0].term: invalid type"),
            (1, json!([{"name": "a", "term": 7}]), "not of version 1"),
            (0, json!([]), "version 0"),
            (3, json!([]), "newer etcdship: `members` has version 3"),
        ] {
            let error = load(version, state).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
