//! Certificates, keys and authorities, for every component that speaks TLS.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{SslContextBuilder, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;

/// A file in PEM, as it was when it was read.
#[derive(Clone, PartialEq)]
pub struct Pem {
    path: PathBuf,
    content: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let content = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), content })
    }

    /// At least one.
    pub fn certificates(&self) -> anyhow::Result<Vec<X509>> {
        (X509::stack_from_pem(&self.content).ok().filter(|found| !found.is_empty()))
            .with_context(|| format!("{} holds no certificate in PEM", self.path.display()))
    }
}

/// Those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else in the usual places of Linux distributions.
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

/// Accepts the peers that lead to one of `authorities`, and no others.
pub fn trust(context: &mut SslContextBuilder, authorities: Vec<X509>) -> anyhow::Result<()> {
    let mut store = X509StoreBuilder::new()?;
    authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
    // As in curl and Go, an intermediate authority or the peer's own certificate will do without its root.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    context.set_cert_store(store.build());
    Ok(context.set_min_proto_version(Some(SslVersion::TLS1_2))?)
}

/// Shows the peer `chain`. Without `key`, the key is in `chain` too.
pub fn identify(context: &mut SslContextBuilder, chain: &Pem, key: Option<&Pem>) -> anyhow::Result<()> {
    let (mut certificates, key) = (chain.certificates()?, key.unwrap_or(chain));
    let (chain_path, key_path) = (chain.path.display(), key.path.display());
    // Without a callback, OpenSSL would ask for a passphrase on the terminal.
    let private = (PKey::private_key_from_pem_callback(&key.content, |_| Ok(0)).ok())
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

/// The words of an OpenSSL error, without its code and its place in the source. Any other text is unchanged.
pub fn reason(error: &str) -> &str {
    let parts = error.find("error:").and_then(|start| error[start..].split_once(":SSL routines:"));
    parts.and_then(|(_, rest)| rest.split(':').nth(1)).unwrap_or(error)
}
