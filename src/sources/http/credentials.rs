//! Tokens and certificates.

use std::path::PathBuf;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap};
use openssl::memcmp;
use openssl::ssl::{SslAcceptor, SslMethod, SslOptions, SslSessionCacheMode, SslVerifyMode};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::HttpOptions;
use crate::options::{Fault, Secret};
use crate::tls;

type Digest = sha2::digest::Output<Sha256>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// A request needs `Authorization: Bearer` with any one of them, or has one as its basic password. A file
    /// may hold several, one to a line.
    tokens: Vec<Secret>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTlsOptions {
    /// The server's certificate, then any intermediate ones, in PEM.
    crt_file: PathBuf,
    /// Its unencrypted key, in PEM. Default: it is in `crt_file`.
    key_file: Option<PathBuf>,
    /// Senders must show a certificate that one of these authorities has signed. Default: they need none.
    pub ca_file: Option<PathBuf>,
}

impl AuthOptions {
    pub fn check(&self) -> Option<Fault> {
        let is_empty = |token: &Secret| matches!(token, Secret::Given(token) if token.trim().is_empty());
        (self.tokens.is_empty() || self.tokens.iter().any(is_empty))
            .then(|| Fault::new(&["auth", "tokens"], "needs at least one token, and none may be empty"))
    }

    fn read(&self) -> anyhow::Result<Vec<Digest>> {
        let mut digests = Vec::new();
        for (secret, number) in self.tokens.iter().zip(1..) {
            let text = secret.reveal()?;
            ensure!(!text.trim().is_empty(), "entry {number} of `auth.tokens` is empty");
            let tokens = text.lines().map(str::trim).filter(|token| !token.is_empty());
            digests.extend(tokens.map(Sha256::digest));
        }
        Ok(digests)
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
    /// Digests have one length, so that the time of a comparison does not tell a token's.
    tokens: Option<Vec<Digest>>,
    pub tls: Option<SslAcceptor>,
}

impl Credentials {
    pub fn read(options: &HttpOptions) -> anyhow::Result<Self> {
        Ok(Self {
            tokens: options.auth.as_ref().map(AuthOptions::read).transpose()?,
            tls: options.tls.as_ref().map(ServerTlsOptions::read).transpose()?,
        })
    }

    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let Some(tokens) = &self.tokens else { return true };
        shown_token(headers).is_some_and(|token| {
            let shown = Sha256::digest(token.trim_ascii());
            tokens.iter().filter(|it| memcmp::eq(it, &shown)).count() > 0
        })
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
