//! The open connections to one server. They are replaced when a certificate is renewed on disk.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};

use super::connector::{Connector, Proxy};
use super::{Body, TlsOptions};
use crate::tls::{self, Pem};

const REREAD_EVERY: Duration = Duration::from_secs(1);
const MOST_IDLE: usize = 256;
const LONGEST_IDLE: Duration = Duration::from_secs(90);

type Connections = Client<Connector, Body>;
/// What `ca_file`, `crt_file` and `key_file` hold.
type Files = [Option<Pem>; 3];

pub struct Pool {
    /// `None` if neither the server nor the proxy speaks TLS.
    tls: Option<TlsOptions>,
    proxy: Option<Proxy>,
    state: Mutex<State>,
}

struct State {
    connections: Connections,
    /// What they were made with. `None` if they are to be made anew in any case.
    files: Option<Files>,
    read_at: Instant,
    /// Why the files could not be used, once that has been logged.
    problem: Option<String>,
}

impl Pool {
    pub fn new(is_https: bool, options: &TlsOptions, proxy: Option<Proxy>) -> anyhow::Result<Self> {
        let has_tls = is_https || proxy.as_ref().is_some_and(|proxy| proxy.uri.scheme_str() == Some("https"));
        let (tls, files) = (has_tls.then(|| options.clone()), read(options)?);
        let connections = open(tls.as_ref(), &files, proxy.clone())?;
        let state = State { connections, files: Some(files), read_at: Instant::now(), problem: None };
        Ok(Self { tls, proxy, state: state.into() })
    }

    /// Requests that are under way finish on the connections that they have.
    pub fn connections(&self) -> Connections {
        let mut state = self.state();
        if let Some(options) = self.tls.as_ref().filter(|_| state.read_at.elapsed() >= REREAD_EVERY) {
            let problem = self.renew(options, &mut state).err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != state.problem) {
                tracing::warn!("the earlier certificates stay in force: {problem}");
            }
            (state.problem, state.read_at) = (problem, Instant::now());
        }
        state.connections.clone()
    }

    /// The system's authorities are too many to read every second, so they are read after a refused handshake.
    pub fn reread_authorities(&self) {
        self.state().files = None;
    }

    fn renew(&self, options: &TlsOptions, state: &mut State) -> anyhow::Result<()> {
        let files = read(options)?;
        if state.files.as_ref() != Some(&files) {
            state.connections = open(Some(options), &files, self.proxy.clone())?;
            state.files = Some(files);
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read(options: &TlsOptions) -> anyhow::Result<Files> {
    let [authorities, chain, key] = [&options.ca_file, &options.crt_file, &options.key_file]
        .map(|path| path.as_deref().map(Pem::read).transpose());
    Ok([authorities?, chain?, key?])
}

fn open(tls: Option<&TlsOptions>, files: &Files, proxy: Option<Proxy>) -> anyhow::Result<Connections> {
    let tls = tls.map(|options| context(options, files)).transpose()?;
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(LONGEST_IDLE)
        .pool_max_idle_per_host(MOST_IDLE)
        .build(Connector { tls, proxy, offers_http2: true }))
}

fn context(options: &TlsOptions, [authorities, chain, key]: &Files) -> anyhow::Result<SslConnector> {
    let mut context = SslConnector::builder(SslMethod::tls_client())?;
    let authorities = match authorities {
        _ if options.verify_certificate == Some(false) => {
            context.set_verify(SslVerifyMode::NONE);
            Vec::new()
        }
        Some(file) => file.certificates()?,
        None => tls::system_authorities()?,
    };
    tls::trust(&mut context, authorities)?;
    if let Some(chain) = chain {
        tls::identify(&mut context, chain, key.as_ref())?;
    }
    Ok(context.build())
}
