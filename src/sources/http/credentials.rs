//! Tokens and certificates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap};
use openssl::ssl::{SslAcceptor, SslMethod, SslOptions, SslSessionCacheMode, SslVerifyMode};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::HttpOptions;
use super::refusal::Refusal;
use crate::options::{Fault, Secret};
use crate::record::MAX_NAME_BYTES;
use crate::tls;

/// Maps a token's digest to the cluster that it is bound to. Digests keep the lookup time from revealing a token.
type Tokens = BTreeMap<sha2::digest::Output<Sha256>, Option<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// Tokens that may write into any cluster. A request gives one as `Authorization: Bearer`, or as the basic
    /// password of any user. A file may hold several, one to a line.
    #[serde(default)]
    tokens: Vec<Secret>,
    /// More tokens, by the name of the cluster that each is bound to. All that is sent with one gets that
    /// `cluster_name`, and a request that names another is refused.
    #[serde(default)]
    clusters: BTreeMap<String, Vec<Secret>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTlsOptions {
    /// The server's certificate, then any intermediate ones, in PEM.
    crt_file: PathBuf,
    /// Its unencrypted key, in PEM. Default: it is in `crt_file`.
    key_file: Option<PathBuf>,
    /// Senders must present a certificate that one of these authorities has signed. Its name is not checked, and
    /// revocation lists are not read. Default: they need none.
    pub ca_file: Option<PathBuf>,
}

impl AuthOptions {
    /// Each secret, with the cluster that it is bound to.
    fn secrets(&self) -> impl Iterator<Item = (&Secret, Option<&String>)> {
        let bound =
            self.clusters.iter().flat_map(|(name, secrets)| secrets.iter().map(move |it| (it, Some(name))));
        self.tokens.iter().map(|secret| (secret, None)).chain(bound)
    }

    pub fn check(&self) -> Option<Fault> {
        let is_empty = |token: &Secret| matches!(token, Secret::Given(token) if token.trim().is_empty());
        if self.clusters.keys().any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            return Some(Fault::new(
                &["auth", "clusters"],
                format!("a cluster's name has 1 to {MAX_NAME_BYTES} bytes"),
            ));
        }
        (self.secrets().next().is_none() || self.secrets().any(|(token, _)| is_empty(token)))
            .then(|| Fault::new(&["auth", "tokens"], "needs at least one token, and none may be empty"))
    }

    fn read(&self) -> anyhow::Result<Tokens> {
        let mut tokens = Tokens::new();
        for ((secret, cluster), number) in self.secrets().zip(1..) {
            let (text, place) = (
                secret.reveal()?,
                cluster.map_or(format!("entry {number} of `auth.tokens`"), |name| {
                    format!("a token of `{name}`")
                }),
            );
            ensure!(!text.trim().is_empty(), "{place} is empty");
            for token in text.lines().map(str::trim).filter(|token| !token.is_empty()) {
                let earlier = tokens.insert(Sha256::digest(token), cluster.cloned());
                ensure!(
                    earlier.is_none_or(|earlier| earlier.as_ref() == cluster),
                    "{place} is also given for another cluster, or for all"
                );
            }
        }
        Ok(tokens)
    }
}

impl ServerTlsOptions {
    fn read(&self) -> anyhow::Result<SslAcceptor> {
        let mut context = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        // No session is resumed, so each sender's certificate is checked and nothing is kept for it.
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        context.set_options(SslOptions::NO_TICKET);
        context.set_num_tickets(0)?;
        if let Some(path) = &self.ca_file {
            let authorities = tls::certificates(path)?;
            authorities.iter().try_for_each(|authority| context.add_client_ca(authority))?;
            tls::trust(&mut context, authorities)?;
            context.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        tls::identify(&mut context, &self.crt_file, self.key_file.as_deref())?;
        Ok(context.build())
    }
}

pub struct Credentials {
    tokens: Option<Tokens>,
    pub tls: Option<SslAcceptor>,
}

impl Credentials {
    pub fn read(options: &HttpOptions) -> anyhow::Result<Self> {
        Ok(Self {
            tokens: options.auth.as_ref().map(AuthOptions::read).transpose()?,
            tls: options.tls.as_ref().map(ServerTlsOptions::read).transpose()?,
        })
    }

    /// Returns the cluster that the request's token is bound to.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
        let Some(tokens) = &self.tokens else { return Ok(None) };
        let known = shown_token(headers).and_then(|token| tokens.get(&Sha256::digest(token.trim_ascii())));
        known.cloned().ok_or(Refusal::Unauthenticated)
    }
}

/// Some clients take credentials only in their URL, and send those as basic ones. The user is then ignored.
fn shown_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(AUTHORIZATION)?.as_bytes();
    let (scheme, credentials) = value.split_at(memchr::memchr(b' ', value)?);
    match &scheme.to_ascii_lowercase()[..] {
        b"bearer" => Some(credentials.to_vec()),
        b"basic" => {
            let mut pair = BASE64_STANDARD.decode(credentials.trim_ascii()).ok()?;
            Some(pair.split_off(memchr::memchr(b':', &pair)? + 1))
        }
        _ => None,
    }
}
