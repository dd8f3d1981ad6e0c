//! Certificates, keys and authorities, for every component that speaks TLS. All TLS is done by the OpenSSL that is
//! built into the binary.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{SslContextBuilder, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;

const REREAD_EVERY: Duration = Duration::from_secs(1);

/// Notices that a certificate, a key or an authority has been renewed on disk.
pub struct Watch {
    /// Each with its content, if it could be read.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
    read_at: Instant,
}

impl Watch {
    /// Make it before the files are used, so that no change falls between the two.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let files = paths.into_iter().map(|path| (path.into(), None)).collect();
        let mut watch = Self { files, read_at: Instant::now() };
        watch.reread();
        watch
    }

    /// Whether a file differs from what it was at the last `true`. It looks once a second at most.
    pub fn has_changed(&mut self) -> bool {
        self.read_at.elapsed() >= REREAD_EVERY && self.reread()
    }

    fn reread(&mut self) -> bool {
        let mut has_changed = false;
        for (path, known) in &mut self.files {
            let content = std::fs::read(path).ok();
            has_changed |= content != *known;
            *known = content;
        }
        self.read_at = Instant::now();
        has_changed
    }
}

/// Warns that changed files cannot be used, as when a certificate has been renewed and its key not yet.
pub fn warn_of_renewal(error: &anyhow::Error) {
    tracing::warn!("the earlier certificates stay in force: {error:#}");
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The certificates in a PEM file. It is an error if there are none.
pub fn certificates(path: &Path) -> anyhow::Result<Vec<X509>> {
    (X509::stack_from_pem(&read(path)?).ok().filter(|found| !found.is_empty()))
        .with_context(|| format!("{} holds no certificate in PEM", path.display()))
}

/// The authorities in `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else in the usual places of Linux distributions.
///
/// OpenSSL's own default is no use: built into the binary, it looks in `/usr/local/ssl`.
pub fn system_authorities() -> anyhow::Result<Vec<X509>> {
    let found = rustls_native_certs::load_native_certs().certs;
    let authorities: Vec<_> = found.iter().flat_map(|der| X509::from_der(der)).collect();
    ensure!(
        !authorities.is_empty(),
        "this system has no certificate authorities; install them, or set `tls.ca_file`"
    );
    Ok(authorities)
}

/// Accepts only peers whose certificate chains to one of `authorities`.
pub fn trust(context: &mut SslContextBuilder, authorities: Vec<X509>) -> anyhow::Result<()> {
    let mut store = X509StoreBuilder::new()?;
    authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
    // As in curl and Go, an intermediate authority or the peer's own certificate will do without its root.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    context.set_cert_store(store.build());
    Ok(context.set_min_proto_version(Some(SslVersion::TLS1_2))?)
}

/// Sets the certificate chain to present to the peer. Without `key`, the key is read from `chain` too.
pub fn identify(context: &mut SslContextBuilder, chain: &Path, key: Option<&Path>) -> anyhow::Result<()> {
    let (mut certificates, key) = (certificates(chain)?, key.unwrap_or(chain));
    let (chain_path, key_path) = (chain.display(), key.display());
    // Without a callback, OpenSSL would ask for a passphrase on the terminal.
    let private = (PKey::private_key_from_pem_callback(&read(key)?, |_| Ok(0)).ok())
        .with_context(|| format!("{key_path} holds no unencrypted key in PEM"))?;
    let own = certificates.remove(0);
    ensure!(
        own.public_key().is_ok_and(|public| public.public_eq(&private)),
        "the key in {key_path} does not go with {chain_path}"
    );
    (context.set_certificate(&own).and_then(|()| context.set_private_key(&private)))
        .and_then(|()| certificates.into_iter().try_for_each(|next| context.add_extra_chain_cert(next)))
        .map_err(|error| anyhow::anyhow!("{chain_path} cannot be used: {}", reason(&error.to_string())))
}

/// The message of an OpenSSL error, without its code and source location. Any other text is unchanged.
pub fn reason(error: &str) -> &str {
    let parts = error.find("error:").and_then(|start| error[start..].split_once(":SSL routines:"));
    parts.and_then(|(_, rest)| rest.split(':').nth(1)).unwrap_or(error)
}
