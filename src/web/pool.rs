//! The open connections to one server. They are replaced when a certificate is renewed on disk.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};

use super::Body;
use super::connector::{Connector, Proxy};
use super::options::TlsOptions;
use crate::tls::{self, Watch};

/// The least time between two readings of the system's authorities.
const AUTHORITIES_REREAD_INTERVAL: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

type Connections = Client<Connector, Body>;

pub struct Pool {
    /// `None` if neither the server nor the proxy speaks TLS.
    tls: Option<TlsOptions>,
    proxy: Option<Proxy>,
    state: Mutex<State>,
}

struct State {
    connections: Connections,
    files: Watch,
    /// When the system's authorities were read, and whether a server has been refused since.
    authorities: (Instant, bool),
}

impl Pool {
    pub fn new(is_https: bool, options: &TlsOptions, proxy: Option<Proxy>) -> anyhow::Result<Self> {
        let has_tls = is_https || proxy.as_ref().is_some_and(|proxy| proxy.uri.scheme_str() == Some("https"));
        let paths = || [&options.ca_file, &options.crt_file, &options.key_file].into_iter().flatten();
        // A wrong path is a fault even where it is not needed.
        paths().try_for_each(|path| tls::read(path).map(drop))?;
        let (tls, files) = (has_tls.then(|| options.clone()), Watch::new(paths()));
        let connections = open(tls.as_ref(), proxy.clone())?;
        let state = State { connections, files, authorities: (Instant::now(), false) };
        Ok(Self { tls, proxy, state: state.into() })
    }

    /// Requests that are under way finish on the connections that they have.
    pub fn connections(&self) -> Connections {
        let mut state = self.state();
        let (read_at, are_expired) = state.authorities;
        if state.files.has_changed() || are_expired && read_at.elapsed() >= AUTHORITIES_REREAD_INTERVAL {
            state.authorities = (Instant::now(), false);
            match open(self.tls.as_ref(), self.proxy.clone()) {
                Ok(connections) => state.connections = connections,
                Err(error) => tls::warn_of_renewal(&error),
            }
        }
        state.connections.clone()
    }

    /// The system's authorities are too many to watch, so they are read again after a failed handshake.
    pub fn expire_authorities(&self) {
        self.state().authorities.1 = self.tls.as_ref().is_some_and(|tls| tls.ca_file.is_none());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn open(tls: Option<&TlsOptions>, proxy: Option<Proxy>) -> anyhow::Result<Connections> {
    let tls = tls.map(context).transpose()?;
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE)
        .build(Connector { tls, proxy, offers_http2: true }))
}

fn context(options: &TlsOptions) -> anyhow::Result<SslConnector> {
    let mut context = SslConnector::builder(SslMethod::tls_client())?;
    let authorities = match &options.ca_file {
        _ if options.verify_certificate == Some(false) => {
            context.set_verify(SslVerifyMode::NONE);
            Vec::new()
        }
        Some(path) => tls::certificates(path)?,
        None => tls::system_authorities()?,
    };
    tls::trust(&mut context, authorities)?;
    if let Some(chain) = &options.crt_file {
        tls::identify(&mut context, chain, options.key_file.as_deref())?;
    }
    Ok(context.build())
}
