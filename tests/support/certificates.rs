//! Makes certificates, as the `openssl` command does.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::path::{Path, PathBuf};

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

#[derive(Clone, Copy)]
pub enum Kind {
    /// It is also good for 127.0.0.1, as from `openssl req -x509 -addext`.
    Authority,
    For(&'static str),
    /// Without extensions, as from `openssl x509 -req` before OpenSSL 3.2.
    Version1,
}

pub const LOOPBACK: Kind = Kind::For("127.0.0.1");

pub struct Certified {
    certificate: X509,
    key: PKey<Private>,
}

impl Certified {
    pub fn authority(name: &str) -> Self {
        Self::new(name, Kind::Authority, None)
    }

    pub fn issue(&self, name: &str, kind: Kind) -> Self {
        Self::new(name, kind, Some(self))
    }

    fn new(name: &str, kind: Kind, issuer: Option<&Self>) -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let (mut subject, mut draft) = (X509Name::builder().unwrap(), X509::builder().unwrap());
        subject.append_entry_by_nid(Nid::COMMONNAME, name).unwrap();
        let subject = subject.build();
        draft.set_subject_name(&subject).unwrap();
        draft.set_issuer_name(issuer.map_or(&*subject, |issuer| issuer.certificate.subject_name())).unwrap();
        draft.set_pubkey(&key).unwrap();
        draft.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        draft.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        if !matches!(kind, Kind::Version1) {
            draft.set_version(2).unwrap();
            let address = if let Kind::For(address) = kind { address } else { "127.0.0.1" };
            let names = SubjectAlternativeName::new().ip(address).build(&draft.x509v3_context(None, None));
            draft.append_extension(names.unwrap()).unwrap();
        }
        if matches!(kind, Kind::Authority) {
            draft.append_extension(BasicConstraints::new().critical().ca().build().unwrap()).unwrap();
        }
        draft.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256()).unwrap();
        Self { certificate: draft.build(), key }
    }

    pub fn certificate_pem(&self) -> Vec<u8> {
        self.certificate.to_pem().unwrap()
    }

    /// In the older form, `EC PRIVATE KEY`.
    pub fn key_pem(&self) -> Vec<u8> {
        self.key.ec_key().unwrap().private_key_to_pem().unwrap()
    }

    /// Writes the certificate and its key to one file.
    pub fn save(&self, folder: impl AsRef<Path>, name: &str) -> PathBuf {
        let path = folder.as_ref().join(name);
        std::fs::write(&path, [self.certificate_pem(), self.key_pem()].concat()).unwrap();
        path
    }

    /// A server that shows this certificate, and asks for one that `clients` has signed.
    pub fn server(&self, clients: Option<&Self>) -> SslAcceptorBuilder {
        let mut server = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        server.set_certificate(&self.certificate).unwrap();
        server.set_private_key(&self.key).unwrap();
        if let Some(authority) = clients {
            server.cert_store_mut().add_cert(authority.certificate.clone()).unwrap();
            server.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        server
    }
}
