//! Tokens and certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use hyper::header::{AUTHORIZATION, HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use super::HttpOptions;
use crate::options::{Fault, Secret};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// A request needs `Authorization: Bearer` with any one of them. A file may hold several, one to a line.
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
            digests.extend(tokens.map(|token| digest(&SHA256, token.as_bytes())));
        }
        Ok(digests)
    }
}

impl ServerTlsOptions {
    fn read(&self) -> anyhow::Result<TlsAcceptor> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?;
        let builder = match &self.ca_file {
            Some(path) => {
                let mut authorities = RootCertStore::empty();
                (certificates(path)?.into_iter().try_for_each(|authority| authorities.add(authority)))
                    .with_context(|| format!("{} holds a damaged certificate", path.display()))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
                builder.with_client_cert_verifier(verifier.build()?)
            }
            None => builder.with_no_client_auth(),
        };
        let (chain, key_file) =
            (certificates(&self.crt_file)?, self.key_file.as_ref().unwrap_or(&self.crt_file));
        let key = (PrivateKeyDer::from_pem_slice(&read(key_file)?).ok())
            .with_context(|| format!("{} holds no unencrypted key in PEM", key_file.display()))?;
        let config = builder.with_single_cert(chain, key).with_context(|| {
            format!("the key in {} does not go with {}", key_file.display(), self.crt_file.display())
        })?;
        Ok(Arc::new(config).into())
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    (found.ok().filter(|found| !found.is_empty()))
        .with_context(|| format!("{} holds no certificate in PEM", path.display()))
}

pub struct Credentials {
    /// Digests have one length, so that the time of a comparison does not tell a token's.
    tokens: Option<Vec<Digest>>,
    pub tls: Option<TlsAcceptor>,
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
        let shown = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        shown.is_some_and(|(scheme, token)| {
            let shown = digest(&SHA256, token.trim_ascii());
            let matches =
                tokens.iter().filter(|it| verify_slices_are_equal(it.as_ref(), shown.as_ref()).is_ok());
            matches.count() > 0 && scheme.eq_ignore_ascii_case(b"Bearer ")
        })
    }
}
