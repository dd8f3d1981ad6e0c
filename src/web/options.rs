//! The options of an HTTP connection. Faults never repeat a value, which may hold a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hyper::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::delivery::seconds_fault;
use crate::options::{Fault, Secret, SharedOptions, WithShared};

/// Limit: URLs in the `endpoints` of a sink or of an `etcd_metrics` source. More are a configuration error.
const MAX_URLS: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// `basic`, with `user` and `password`; or `bearer`, with `token`.
    pub(super) strategy: Strategy,
    /// For `basic`.
    pub(super) user: Option<Secret>,
    /// For `basic`.
    pub(super) password: Option<Secret>,
    /// For `bearer`.
    pub(super) token: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Basic,
    Bearer,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsOptions {
    /// The authorities to trust, in PEM. An intermediate authority or a self-signed server's own certificate will do.
    /// Default: the system's, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, which are read again after a failed
    /// handshake.
    pub(super) ca_file: Option<PathBuf>,
    /// The client's certificate chain for mutual TLS, in PEM. A change to this file, `key_file` or `ca_file` is
    /// picked up within a second. Until a certificate and its key match, the earlier ones stay in use, with a
    /// warning.
    pub(super) crt_file: Option<PathBuf>,
    /// The unencrypted private key, in PEM, unless `crt_file` holds that too.
    pub(super) key_file: Option<PathBuf>,
    /// `false` accepts any server, and so any eavesdropper. Default: `true`.
    pub(super) verify_certificate: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProxyOptions {
    /// `false` connects directly, whatever the environment says. A proxy from the environment, in upper or lower
    /// case, is not used for loopback or for a match in `NO_PROXY`. As in Go, an entry there is `*`, a CIDR range, an
    /// address, a domain with its subdomains, or `.domain` for the subdomains only; the last three may have a port.
    /// Default: `true`.
    pub(super) enabled: Option<bool>,
    /// The proxy for an `http://` destination. Its own URL is `http://` or `https://`; SOCKS is not supported.
    /// Default: `HTTP_PROXY`, else `ALL_PROXY`.
    #[schemars(with = "Option<crate::options::Address>")]
    pub(super) http: Option<String>,
    /// The proxy for an `https://` destination. Default: `HTTPS_PROXY`, else `ALL_PROXY`.
    #[schemars(with = "Option<crate::options::Address>")]
    pub(super) https: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RequestOptions {
    /// Added to every request. The values are treated as secrets. For the `loki` and `http` sinks, a value may hold
    /// `{{ field }}`, and records with the same values share a request.
    pub(super) headers: BTreeMap<String, Secret>,
    /// The longest that one attempt may take. Default: 30.
    pub(super) timeout_secs: f64,
}

impl Default for RequestOptions {
    fn default() -> Self {
        Self { headers: BTreeMap::new(), timeout_secs: 30.0 }
    }
}

/// The options that every component has that makes HTTP requests.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ConnectionOptions {
    /// Basic or bearer credentials. Secret files are read for each request, so tokens can be rotated.
    /// `user:password@` in the URL works too, and any other scheme goes in `request.headers`.
    pub(super) auth: Option<AuthOptions>,
    pub(super) tls: TlsOptions,
    pub(super) proxy: ProxyOptions,
    pub(super) request: RequestOptions,
}

impl SharedOptions for ConnectionOptions {
    const KEYS: &[&str] = &["auth", "tls", "proxy", "request"];
}

/// All options of such a component, whose own are `O`.
pub type WithConnection<O> = WithShared<O, ConnectionOptions>;

impl ConnectionOptions {
    /// The names and the values of the headers that hold a `{{ field }}`, which a sink fills in itself.
    pub fn templated_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.request.headers.iter().filter_map(|(name, value)| match value {
            Secret::Given(text) if text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}")) => {
                Some((name.as_str(), text.as_str()))
            }
            _ => None,
        })
    }

    pub fn check(&self, url_key: &str, urls: &[impl AsRef<str>]) -> Vec<Fault> {
        let (mut faults, url_path) = (Vec::new(), [url_key]);
        if !(1..=MAX_URLS).contains(&urls.len()) {
            faults.push(Fault::new(&url_path, format!("give 1 to {MAX_URLS} URLs")));
        }
        let proxies = [
            (&["proxy", "http"][..], self.proxy.http.as_deref()),
            (&["proxy", "https"], self.proxy.https.as_deref()),
        ];
        for (path, url) in urls.iter().map(|url| (&url_path[..], Some(url.as_ref()))).chain(proxies) {
            faults.extend(
                url.and_then(|url| parse_url(url).err()).map(|why| Fault::new(path, why.to_string())),
            );
        }
        faults.extend(self.auth.iter().flat_map(AuthOptions::check));
        let in_url = urls
            .iter()
            .flat_map(|url| parse_url(url.as_ref()))
            .any(|url| !url.username().is_empty() || url.password().is_some());
        if self.auth.is_some() && in_url {
            faults
                .push(Fault::new(&["auth"], format!("`{url_key}` has credentials too; keep one of the two")));
        }
        if self.tls.key_file.is_some() && self.tls.crt_file.is_none() {
            faults.push(Fault::new(&["tls", "key_file"], "a key needs its certificate, in `crt_file`"));
        }
        faults.extend(seconds_fault(&["request", "timeout_secs"], self.request.timeout_secs, 0.001));
        for (name, value) in &self.request.headers {
            let path = ["request", "headers", name];
            if HeaderName::try_from(name).is_err() {
                faults.push(Fault::new(
                    &path,
                    "a header's name has only letters, digits and characters like `-`",
                ));
            } else if ["content-length", "transfer-encoding"].contains(&&*name.to_ascii_lowercase()) {
                faults.push(Fault::new(&path, "this header follows from the body and cannot be set"));
            } else if matches!(value, Secret::Given(value) if HeaderValue::try_from(value).is_err()) {
                faults
                    .push(Fault::new(&path, "a header's value cannot hold a line end or control character"));
            }
        }
        faults
    }
}

impl AuthOptions {
    fn check(&self) -> impl Iterator<Item = Fault> {
        let keys = [
            ("user", self.user.is_some(), Strategy::Basic),
            ("password", self.password.is_some(), Strategy::Basic),
            ("token", self.token.is_some(), Strategy::Bearer),
        ];
        keys.into_iter().filter_map(|(key, given, owner)| match (given, owner == self.strategy) {
            (false, true) => Some(Fault::new(&["auth"], format!("this strategy needs `{key}`"))),
            (true, false) => Some(Fault::new(&["auth", key], "this belongs to the other strategy")),
            _ => None,
        })
    }
}

/// A server's base URL with `path` added, unless it ends in that path's last segment already.
pub fn api_url(endpoint: &str, path: &str) -> anyhow::Result<Url> {
    let mut url = parse_url(endpoint)?;
    let base = url.path().trim_end_matches('/').to_owned();
    url.set_path(&if base.rsplit('/').next() == path.rsplit('/').next() { base } else { base + path });
    Ok(url)
}

pub fn parse_url(text: &str) -> anyhow::Result<Url> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    anyhow::ensure!(
        matches!(scheme.as_deref(), Some("http" | "https")),
        "the URL must start with http:// or https://"
    );
    Url::parse(text).map_err(|why| anyhow::anyhow!("this is not a URL: {why}"))
}
