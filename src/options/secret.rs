use std::fmt;
use std::path::PathBuf;

use anyhow::Context;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A credential: a string, usually `"${VARIABLE}"`, or `{ file: PATH }`. It never prints.
#[derive(Clone)]
pub enum Secret {
    Given(String),
    File(PathBuf),
}

impl Secret {
    /// A file is read each time, so that a rotated credential is picked up.
    pub fn reveal(&self) -> anyhow::Result<String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::File(path) => std::fs::read_to_string(path)
                .map(|secret| secret.trim_end_matches(['\r', '\n']).to_owned())
                .with_context(|| format!("cannot read the secret in {}", path.display())),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or { file: PATH }")
    }

    fn visit_str<E: de::Error>(self, secret: &str) -> Result<Secret, E> {
        Ok(Secret::Given(secret.to_owned()))
    }

    // Refusing an all-digit password would print it.
    fn visit_u64<E: de::Error>(self, secret: u64) -> Result<Secret, E> {
        Ok(Secret::Given(secret.to_string()))
    }

    // Options that are passed on as text, such as librdkafka's, can be flags or negative.
    fn visit_i64<E: de::Error>(self, secret: i64) -> Result<Secret, E> {
        Ok(Secret::Given(secret.to_string()))
    }

    fn visit_bool<E: de::Error>(self, secret: bool) -> Result<Secret, E> {
        Ok(Secret::Given(secret.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct InFile {
            file: PathBuf,
        }
        InFile::deserialize(de::value::MapAccessDeserializer::new(map))
            .map(|secret| Secret::File(secret.file))
    }
}
