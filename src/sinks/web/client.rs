//! Posts bodies to one server.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Method, Proxy, Request, Url, redirect};

use super::options::{Connection, ProxyOptions, TlsOptions};
use super::reply::{self, Reply};
use super::{Body, parse_url};
use crate::delivery::{ErrorKind, Failure};
use crate::options::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    client: reqwest::Client,
    url: Url,
    path_is_secret: bool,
    /// The headers that are no secret.
    plain_headers: HeaderMap,
    secret_headers: Vec<(HeaderName, Secret)>,
    basic: Option<(Secret, Secret)>,
    bearer: Option<Secret>,
    timeout: Duration,
}

impl Client {
    pub fn new(url: Url, content_type: &'static str, options: &Connection<'_>) -> anyhow::Result<Self> {
        let timeout = Duration::try_from_secs_f64(options.request.timeout_secs)?;
        let builder = reqwest::Client::builder()
            .user_agent(concat!("etcdship/", env!("CARGO_PKG_VERSION")))
            // A redirected POST becomes a GET, whose 200 would look like a delivery.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        let (builder, proxy_has_tls) = with_proxy(builder, &url, options.proxy)?;
        let builder = with_tls(builder, url.scheme() == "https" || proxy_has_tls, options.tls)?;
        let header = |(name, value): (&String, &Secret)| anyhow::Ok((name.parse()?, value.clone()));
        let client = Self {
            client: builder.build().context("cannot set up TLS; see the `tls` options")?,
            url,
            path_is_secret: false,
            plain_headers: [(CONTENT_TYPE, HeaderValue::from_static(content_type))].into_iter().collect(),
            secret_headers: options.request.headers.iter().map(header).collect::<Result<_, _>>()?,
            basic: options.auth.and_then(|auth| auth.user.clone().zip(auth.password.clone())),
            bearer: options.auth.and_then(|auth| auth.token.clone()),
            timeout,
        };
        // A secret that cannot be read is better found now than at the first record.
        client.request(Method::POST, &client.url, Body::default())?;
        Ok(client)
    }

    pub fn hide_path(&mut self) {
        self.path_is_secret = true;
    }

    /// The URL without credentials or query.
    pub fn shown_url(&self) -> String {
        if self.path_is_secret { self.url.origin().ascii_serialization() } else { reply::shown(&self.url) }
    }

    pub async fn post(&self, body: Body) -> Result<Reply, Failure> {
        self.post_to(&self.url, body).await
    }

    /// `url` must be of the same server, as it is sent the credentials.
    pub async fn post_to(&self, url: &Url, body: Body) -> Result<Reply, Failure> {
        self.send(Method::POST, url, body, self.timeout).await
    }

    /// Posts a body that holds no records, or without one asks for the headers only.
    pub async fn probe(&self, body: Option<Body>) -> anyhow::Result<Reply> {
        let method = if body.is_some() { Method::POST } else { Method::HEAD };
        let reply = self.send(method, &self.url, body.unwrap_or_default(), self.timeout.min(PROBE_TIMEOUT));
        reply.await.map_err(|failure| self.error(&failure))
    }

    pub fn error(&self, failure: &Failure) -> anyhow::Error {
        anyhow!("{}: {}", self.shown_url(), failure.cause)
    }

    async fn send(&self, method: Method, url: &Url, body: Body, timeout: Duration) -> Result<Reply, Failure> {
        let (mut request, secrets) = self
            .request(method, url, body)
            .map_err(|error| Failure::new(ErrorKind::Config, format!("{error:#}")))?;
        *request.timeout_mut() = Some(timeout);
        match self.client.execute(request).await {
            Ok(response) => Ok(Reply::read(response, secrets).await),
            Err(error) => Err(reply::unanswered(error, timeout)),
        }
    }

    /// The request, and the secrets in it. They are read each time, so that they can be rotated.
    fn request(&self, method: Method, url: &Url, body: Body) -> anyhow::Result<(Request, Vec<String>)> {
        let mut secrets: Vec<String> = self.url.query_pairs().map(|(_, value)| value.into_owned()).collect();
        secrets.extend(self.url.password().map(str::to_owned));
        secrets.extend(self.path_is_secret.then(|| url.path().to_owned()));
        let mut reveal = |secret: &Secret| secret.reveal().inspect(|secret| secrets.push(secret.clone()));
        let mut headers = self.plain_headers.clone();
        headers.extend(body.headers.clone());
        for (name, value) in &self.secret_headers {
            let mut value = HeaderValue::try_from(reveal(value)?)
                .with_context(|| format!("the header {name} has a line end or control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let mut request = self.client.request(method, url.clone());
        if let Some((user, password)) = &self.basic {
            request = request.basic_auth(user.reveal()?, Some(reveal(password)?));
        }
        if let Some(token) = &self.bearer {
            request = request.bearer_auth(reveal(token)?);
        }
        let request = request.headers(headers).body(reqwest::Body::wrap(body)).build();
        let request =
            request.map_err(reqwest::Error::without_url).context("the credentials do not fit a header")?;
        let credential = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        secrets.extend(credential.and_then(|value| value.rsplit(' ').next()).map(str::to_owned));
        Ok((request, secrets))
    }
}

/// Also tells whether the proxy itself may be reached over TLS.
fn with_proxy(
    builder: ClientBuilder,
    url: &Url,
    options: &ProxyOptions,
) -> anyhow::Result<(ClientBuilder, bool)> {
    let configured = if url.scheme() == "https" { &options.https } else { &options.http };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    Ok(match configured {
        _ if options.enabled == Some(false) => (builder.no_proxy(), false),
        Some(proxy) => {
            let proxy = parse_url(proxy)?;
            let has_tls = proxy.scheme() == "https";
            (builder.proxy(Proxy::all(proxy).map_err(reqwest::Error::without_url)?), has_tls)
        }
        // The environment's proxy has a loopback of its own, which is not the one that is meant.
        None if loopback => (builder.no_proxy(), false),
        None => {
            let has_tls = |name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
            (builder, ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].into_iter().any(has_tls))
        }
    })
}

fn with_tls(mut builder: ClientBuilder, needed: bool, options: &TlsOptions) -> anyhow::Result<ClientBuilder> {
    let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    if let Some(path) = &options.ca_file {
        let authorities = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no certificate in PEM", path.display());
        builder = builder.tls_certs_only(authorities);
    } else if !needed {
        // Otherwise the system's store is loaded, and a machine without one is an error.
        builder = builder.tls_certs_only([]);
    }
    if let Some(path) = &options.crt_file {
        let key = options.key_file.as_deref().map(read).transpose()?.unwrap_or_default();
        let identity = Identity::from_pem(&[read(path)?, key].join(&b'\n')).ok().with_context(|| {
            format!(
                "{} and `key_file` do not hold a certificate and an unencrypted key in PEM",
                path.display()
            )
        })?;
        builder = builder.identity(identity);
    }
    Ok(builder.tls_danger_accept_invalid_certs(options.verify_certificate == Some(false)))
}
