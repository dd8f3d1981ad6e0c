//! Sends requests to one server.

use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT,
};
use hyper::{Method, Request, Uri};
use hyper_util::client::legacy::connect::capture_connection;
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::connector::Proxy;
use super::options::ConnectionOptions;
use super::pool::Pool;
use super::reply::{self, Reply};
use super::{Body, proxy, url_secrets};
use crate::delivery::{ErrorKind, Failure};
use crate::options::Secret;
use crate::wording;

/// Limit: Time that `validate --connect` waits for an HTTP destination. The probe then fails.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Follows no redirect: a redirected POST becomes a GET, whose 200 would look like a delivery.
pub struct Client {
    pool: Pool,
    url: Url,
    proxy: Option<Url>,
    /// The headers that do not change.
    headers: HeaderMap,
    secret_headers: Vec<(HeaderName, Secret)>,
    basic: Option<(Secret, Secret)>,
    bearer: Option<Secret>,
    timeout: Duration,
}

impl Client {
    pub fn new(url: Url, content_type: &'static str, options: &ConnectionOptions) -> anyhow::Result<Self> {
        let agent = concat!("etcdship/", env!("CARGO_PKG_VERSION"));
        let mut headers: HeaderMap = [(CONTENT_TYPE, content_type), (ACCEPT, "*/*"), (USER_AGENT, agent)]
            .into_iter()
            .map(|(name, value)| (name, HeaderValue::from_static(value)))
            .collect();
        headers.extend(credentials_in(&url)?.map(|value| (AUTHORIZATION, value)));
        let proxy = proxy::choose(&url, &options.proxy, |name| std::env::var(name).ok())?;
        let route = |proxy| anyhow::Ok(Proxy { uri: target(proxy)?, authorization: credentials_in(proxy)? });
        let (route, is_https) = (proxy.as_ref().map(route).transpose()?, url.scheme() == "https");
        // Inside a tunnel, the header would reach the server and not the proxy.
        if let Some(route) = route.as_ref().filter(|_| !is_https) {
            headers.extend(route.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        }
        let header = |(name, value): (&String, &Secret)| anyhow::Ok((name.parse()?, value.clone()));
        let is_constant =
            |(name, _): &(&String, _)| options.templated_headers().all(|(other, _)| other != *name);
        let client = Self {
            pool: Pool::new(is_https, &options.tls, route)?,
            url,
            proxy,
            headers,
            secret_headers: options
                .request
                .headers
                .iter()
                .filter(is_constant)
                .map(header)
                .collect::<Result<_, _>>()?,
            basic: options.auth.as_ref().and_then(|auth| auth.user.clone().zip(auth.password.clone())),
            bearer: options.auth.as_ref().and_then(|auth| auth.token.clone()),
            timeout: Duration::try_from_secs_f64(options.request.timeout_secs)?,
        };
        // A secret that cannot be read is better found now than at the first record.
        client.request(Method::POST, &client.url, Body::default())?;
        Ok(client)
    }

    /// The URL's scheme, host and port. Any other part may hold a secret.
    pub fn shown_url(&self) -> String {
        reply::shown(&self.url)
    }

    pub async fn post(&self, body: Body) -> Result<Reply, Failure> {
        self.post_to(&self.url, body).await
    }

    /// `url` must be of the same server, as it is sent the credentials.
    pub async fn post_to(&self, url: &Url, body: Body) -> Result<Reply, Failure> {
        self.send(Method::POST, url, body, self.timeout).await
    }

    /// Reads up to about `max_bytes` of the answer. Unlike those in the URL, `parameters` are no secrets.
    pub async fn get(
        &self,
        parameters: &[(&str, &str)],
        headers: &HeaderMap,
        max_bytes: usize,
    ) -> Result<Reply, Failure> {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(parameters);
        let (mut request, secrets) =
            self.request(Method::GET, &self.url, Body::default()).map_err(misconfigured)?;
        *request.uri_mut() = target(&url).map_err(misconfigured)?;
        request.headers_mut().extend(headers.clone());
        self.exchange(request, secrets, self.timeout, max_bytes).await
    }

    /// Like [`Self::get`], for another URL of the same server.
    pub async fn get_from(&self, url: &Url, max_bytes: usize) -> Result<Reply, Failure> {
        let (request, secrets) = self.request(Method::GET, url, Body::default()).map_err(misconfigured)?;
        self.exchange(request, secrets, self.timeout, max_bytes).await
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
        let (request, secrets) = self.request(method, url, body).map_err(misconfigured)?;
        self.exchange(request, secrets, timeout, reply::MAX_TEXT_BYTES).await
    }

    async fn exchange(
        &self,
        mut request: Request<Body>,
        secrets: Vec<String>,
        timeout: Duration,
        max_bytes: usize,
    ) -> Result<Reply, Failure> {
        let (connection, deadline) = (capture_connection(&mut request), Instant::now() + timeout);
        let cause = match timeout_at(deadline, self.pool.connections().request(request)).await {
            Ok(Ok(response)) => {
                return Ok(Reply::read(response, &self.url, deadline, secrets, max_bytes).await);
            }
            Ok(Err(error)) => anyhow::Error::new(error).root_cause().to_string(),
            Err(_) => format!("no answer within {}", wording::duration(timeout)),
        };
        // HTTP/2 would end only this request, and send the next on a connection that may be dead.
        let was_connected = connection.connection_metadata().as_ref().inspect(|it| it.poison()).is_some();
        let failure = reply::unanswered(&cause, was_connected, self.proxy.as_ref());
        if failure.kind == ErrorKind::Config {
            self.pool.expire_authorities();
        }
        Err(failure)
    }

    /// The request, and the secrets in it. They are read each time, so that they can be rotated.
    fn request(&self, method: Method, url: &Url, body: Body) -> anyhow::Result<(Request<Body>, Vec<String>)> {
        let mut secrets: Vec<_> = [url].into_iter().chain(&self.proxy).flat_map(url_secrets::of).collect();
        let mut reveal = |secret: &Secret| secret.reveal().inspect(|secret| secrets.push(secret.clone()));
        let mut headers = self.headers.clone();
        headers.extend(body.headers.clone());
        if let Some((user, password)) = &self.basic {
            headers.insert(AUTHORIZATION, basic(user.reveal()?.as_bytes(), reveal(password)?.as_bytes())?);
        }
        if let Some(token) = &self.bearer {
            let value = sensitive(format!("Bearer {}", reveal(token)?));
            headers.insert(AUTHORIZATION, value.context("the credentials do not fit a header")?);
        }
        for (name, value) in &self.secret_headers {
            let value = sensitive(reveal(value)?)
                .with_context(|| format!("the header {name} has a line end or control character"))?;
            headers.insert(name, value);
        }
        let credentials = [AUTHORIZATION, PROXY_AUTHORIZATION].map(|name| headers.get(name)?.to_str().ok());
        secrets
            .extend(credentials.into_iter().filter_map(|value| value?.rsplit(' ').next()).map(str::to_owned));
        let mut request = Request::builder().method(method).uri(target(url)?).body(body)?;
        *request.headers_mut() = headers;
        Ok((request, secrets))
    }
}

fn misconfigured(error: anyhow::Error) -> Failure {
    Failure::new(ErrorKind::Config, format!("{error:#}"))
}

/// The URL without its credentials and fragment.
fn target(url: &Url) -> anyhow::Result<Uri> {
    let uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    uri.parse().context("the URL does not fit a request")
}

fn credentials_in(url: &Url) -> anyhow::Result<Option<HeaderValue>> {
    let has_some = !url.username().is_empty() || url.password().is_some();
    let [user, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|part| percent_decode_str(part).collect::<Vec<u8>>());
    has_some.then(|| basic(&user, &password)).transpose()
}

fn basic(user: &[u8], password: &[u8]) -> anyhow::Result<HeaderValue> {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode([user, password].join(&b':'))))
}

fn sensitive(value: String) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value)?;
    value.set_sensitive(true);
    Ok(value)
}
