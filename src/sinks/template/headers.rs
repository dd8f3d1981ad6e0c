//! Request headers that depend on the record. Records with the same values share a request.

use std::sync::Arc;

use hyper::header::{HeaderName, HeaderValue};

use super::{Names, Naming, Spelling, Template};
use crate::options::{Fault, Mention};
use crate::record::Record;
use crate::web::{Body, ConnectionOptions};

/// Ends each value in a key. No value holds it.
const END: char = '\r';

pub struct Headers(Vec<(HeaderName, Names)>);

fn naming(cap_key: &'static str) -> Naming {
    let rule = "a header's value cannot hold a line end or control character";
    let is_valid = |value: &str| HeaderValue::try_from(value).is_ok();
    Naming {
        path: &["request", "headers"],
        cap_key,
        has_dates: false,
        spelling: Spelling::Distinct,
        is_valid,
        rule,
    }
}

impl Headers {
    pub fn check(connection: &ConnectionOptions) -> Vec<Fault> {
        let fault = |(name, text)| {
            Template::parse(text).err().map(|why| Fault::new(&["request", "headers", name], why))
        };
        connection.templated_headers().filter_map(fault).collect()
    }

    pub fn mentions(connection: &ConnectionOptions) -> Vec<Mention> {
        let mentions = |(name, text)| Template::mentions(text, &["request", "headers", name]);
        connection.templated_headers().flat_map(mentions).collect()
    }

    /// Each header has at most `most` values, as the option `cap_key` says.
    pub fn new(connection: &ConnectionOptions, cap_key: &'static str, most: usize) -> anyhow::Result<Self> {
        let header = |(name, text): (&str, _)| Ok((name.parse()?, naming(cap_key).names(text, most)?));
        Ok(Self(connection.templated_headers().map(header).collect::<anyhow::Result<_>>()?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &Names> {
        self.0.iter().map(|(_, names)| names)
    }

    /// `key`, with the record's values before it.
    pub fn add_to_key(&self, record: Record<'_>, key: &str) -> Arc<str> {
        (String::from_iter(self.names().map(|names| format!("{}{END}", names.of(record)))) + key).into()
    }

    /// The key that was given to [`Self::add_to_key`].
    pub fn rest_of<'a>(&self, key: &'a str) -> &'a str {
        key.splitn(self.0.len() + 1, END).last().unwrap_or_default()
    }

    pub fn add_to_body(&self, key: &str, body: Body) -> Body {
        let values = key.split(END).flat_map(HeaderValue::try_from);
        self.0.iter().zip(values).fold(body, |body, ((name, _), value)| body.with_header(name.clone(), value))
    }
}
