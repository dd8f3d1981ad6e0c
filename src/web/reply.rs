//! What an HTTP server's answer, or the lack of one, means for the records.

use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{DATE, LOCATION, RETRY_AFTER};
use hyper::{Response, StatusCode};
use tokio::time::{Instant, timeout_at};
use url::Url;

use crate::delivery::{ErrorKind, Failure};
use crate::tls;
use crate::wording::quoted;

/// Limit: Bytes that a sink reads of an HTTP response. The rest is ignored.
///
/// Loki can spend 200 bytes on each entry that it refuses.
pub(super) const MAX_TEXT_BYTES: usize = 1 << 20;
/// Hiding shorter secrets would garble the text and give them away by the gaps.
const SHORTEST_HIDDEN: usize = 4;

pub struct Reply {
    pub status: StatusCode,
    /// As the server sent it. Use [`Self::failure`] or [`Self::quote`] to show it.
    pub text: String,
    /// The body as bytes, for a response that is not text.
    pub bytes: Vec<u8>,
    /// Whether `text` is all of it.
    pub whole: bool,
    /// The time by the server's clock.
    pub date: Option<SystemTime>,
    retry_after: Option<Duration>,
    location: Option<String>,
    secrets: Vec<String>,
}

impl Reply {
    pub(super) async fn read(
        mut response: Response<Incoming>,
        url: &Url,
        deadline: Instant,
        secrets: Vec<String>,
        max_bytes: usize,
    ) -> Self {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let retry_after = header(RETRY_AFTER).and_then(|value| retry_after(value, SystemTime::now()));
        let location = header(LOCATION)
            .and_then(|to| url.join(to).ok())
            .map(|to| if to.origin() == url.origin() { "another path".to_owned() } else { shown(&to) });
        let date = header(DATE).and_then(|value| httpdate::parse_http_date(value).ok());
        let mut bytes = Vec::new();
        let whole = loop {
            match timeout_at(deadline, response.frame()).await {
                Ok(Some(Ok(frame))) if bytes.len() < max_bytes => {
                    bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
                last => break matches!(last, Ok(None)),
            }
        };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Self { status: response.status(), text, bytes, whole, date, retry_after, location, secrets }
    }

    /// The status and the start of the text, without any secret that the server has echoed.
    pub fn quote(&self) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_HIDDEN);
        let text = secrets.fold(self.text.clone(), |text, secret| text.replace(secret, "<secret>"));
        let status =
            format!("{} {}", self.status.as_u16(), self.status.canonical_reason().unwrap_or_default());
        format!(
            "HTTP {}{}{}",
            status.trim_end(),
            if text.trim().is_empty() { "" } else { ": " },
            quoted(&text)
        )
    }

    pub fn failure(&self, kind: ErrorKind, advice: &str) -> Failure {
        let cause = format!("{}{}{advice}", self.quote(), if advice.is_empty() { "" } else { "; " });
        Failure { retry_after: self.retry_after, ..Failure::new(kind, cause) }
    }

    /// What the status means coming from any server. `None` for a success.
    pub fn usual_failure(&self) -> Option<Failure> {
        Some(match self.status.as_u16() {
            200..300 => return None,
            300..400 => {
                let to =
                    self.location.as_deref().map_or("elsewhere".into(), |to| format!("to {}", quoted(to)));
                self.failure(ErrorKind::Config, &format!("it redirects {to}, and redirects are not followed"))
            }
            400 if self.complains_of_tls() => {
                self.failure(ErrorKind::Config, "check the URL's scheme and `tls`")
            }
            401 | 403 | 407 => self.failure(ErrorKind::Config, "check the credentials"),
            404 | 405 | 410 | 414 | 421 => self.failure(ErrorKind::Config, "check the URL"),
            402 | 406 | 411 | 412 | 415 | 417 | 426 | 428 | 431 | 451 => self.failure(ErrorKind::Config, ""),
            413 => self.failure(ErrorKind::TooLarge, ""),
            429 => self.failure(ErrorKind::Throttled, ""),
            408 | 423 | 425 => self.failure(ErrorKind::Transient, ""),
            400..500 => self.failure(ErrorKind::Refused, ""),
            _ => self.failure(ErrorKind::Transient, ""),
        })
    }

    /// Like [`Self::usual_failure`], but a web page, such as a gateway's login form, is a failure too.
    pub fn api_failure(&self) -> Option<Failure> {
        let is_page = self.text.trim_start().starts_with('<') && self.text.trim_end().ends_with('>');
        let page = || self.failure(ErrorKind::Config, "this is a web page; check the URL");
        self.usual_failure().or_else(|| is_page.then(page))
    }

    /// Go's server and nginx answer these mistakes with a plain 400.
    fn complains_of_tls(&self) -> bool {
        ["request to an HTTPS server", "sent to HTTPS port", "SSL certificate"]
            .iter()
            .any(|words| self.text.contains(words))
    }
}

pub(super) fn unanswered(cause: &str, was_connected: bool, proxy: Option<&Url>) -> Failure {
    let cause = quoted(tls::reason(cause));
    // hyper passes some errors on as text, so only their words tell them apart.
    let mentions = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    let (kind, advice) = if mentions(&["certificate", "unknown ca", "handshake failure", "protocol version"])
    {
        (ErrorKind::Config, "; check the `tls` options")
    } else if mentions(&["wrong version number", "packet length too long"]) && !was_connected {
        (ErrorKind::Config, "; the server may speak http:// rather than https://")
    } else if mentions(&["proxy authorization"]) {
        (ErrorKind::Config, "; check the proxy's credentials")
    } else {
        (ErrorKind::Transient, "")
    };
    let cause = match (proxy.map(shown), was_connected) {
        (None, true) => format!("{cause}{advice}"),
        (None, false) => format!("cannot connect: {cause}{advice}"),
        (Some(proxy), true) => format!("through the proxy at {proxy}: {cause}{advice}"),
        (Some(proxy), false) => format!("cannot connect through the proxy at {proxy}: {cause}{advice}"),
    };
    Failure { possibly_stored: was_connected, ..Failure::new(kind, cause) }
}

/// Many services take a token in the path, so that is left out too.
pub(super) fn shown(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let seconds = value.trim().parse().ok().map(Duration::from_secs);
    seconds.or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_in_the_future() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        let values = ["7", "Thu, 01 Jan 1970 00:01:30 GMT", "Thu, 01 Jan 1970 00:00:30 GMT", "-1", "soon"];
        let waits = values.map(|value| retry_after(value, now).map(|wait| wait.as_secs()));
        assert_eq!(waits, [Some(7), Some(30), None, None, None]);
    }
}
