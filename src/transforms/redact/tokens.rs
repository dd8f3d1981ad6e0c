use std::fmt::Write;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SHORTEST_KEY: usize = 16;
/// Two of a million names share a token with a chance of 1 in 37 million.
const TOKEN_BYTES: usize = 8;

/// Makes the tokens that stand for names: a prefix, and the start of the name's HMAC-SHA256 in hex.
#[derive(Clone)]
pub struct Tokens(Hmac<Sha256>);

impl Tokens {
    pub fn new(key: &str) -> Result<Self, String> {
        if key.len() < SHORTEST_KEY {
            return Err(format!(
                "the key must have at least {SHORTEST_KEY} bytes; `openssl rand -hex 32` makes one"
            ));
        }
        Hmac::new_from_slice(key.as_bytes()).map(Self).map_err(|error| error.to_string())
    }

    pub fn write(&self, prefix: &str, name: &str, out: &mut String) {
        let mut start = [0; TOKEN_BYTES];
        start.copy_from_slice(&self.0.clone().chain_update(name).finalize().into_bytes()[..TOKEN_BYTES]);
        write!(out, "{prefix}-{:016x}", u64::from_be_bytes(start)).expect("writing to memory cannot fail");
    }
}

/// A text of which some stretches are replaced, from left to right.
pub struct Splice<'a> {
    text: &'a str,
    out: String,
    /// Where the last replaced stretch ends.
    pub done: usize,
}

impl<'a> Splice<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, out: String::new(), done: 0 }
    }

    /// Leaves out a stretch, and returns where to write what takes its place.
    pub fn replace(&mut self, range: std::ops::Range<usize>) -> &mut String {
        self.out.push_str(&self.text[self.done..range.start]);
        self.done = range.end;
        &mut self.out
    }

    pub fn finish(self) -> std::borrow::Cow<'a, str> {
        if self.done == 0 { self.text.into() } else { (self.out + &self.text[self.done..]).into() }
    }
}
