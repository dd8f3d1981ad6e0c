//! What an HTTP server's answer, or the lack of one, means for the records.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, LOCATION, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url};

use crate::sinks::delivery::{Failure, Trouble};
use crate::wording;
use crate::wording::quoted;

/// Loki can spend 200 bytes on each entry that it refuses.
const LONGEST_TEXT: usize = 1 << 20;
/// Hiding shorter secrets would garble the text and give them away by the gaps.
const SHORTEST_HIDDEN: usize = 4;

pub struct Reply {
    pub status: StatusCode,
    /// As the server sent it. Use [`Self::failure`] or [`Self::quote`] to show it.
    pub text: String,
    /// The same, for an answer that is not text.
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
    pub(super) async fn read(mut response: Response, secrets: Vec<String>) -> Self {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let retry_after = header(RETRY_AFTER).and_then(|value| retry_after(value, SystemTime::now()));
        let location = header(LOCATION).and_then(|to| response.url().join(to).ok()).map(|to| shown(&to));
        let date = header(DATE).and_then(|value| httpdate::parse_http_date(value).ok());
        let mut bytes = Vec::new();
        let whole = loop {
            match response.chunk().await {
                Ok(Some(chunk)) if bytes.len() < LONGEST_TEXT => bytes.extend_from_slice(&chunk),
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

    pub fn failure(&self, trouble: Trouble, advice: &str) -> Failure {
        let cause = format!("{}{}{advice}", self.quote(), if advice.is_empty() { "" } else { "; " });
        Failure { retry_after: self.retry_after, ..Failure::new(trouble, cause) }
    }

    /// What the status means coming from any server. `None` for a success.
    pub fn usual_failure(&self) -> Option<Failure> {
        Some(match self.status.as_u16() {
            200..300 => return None,
            300..400 => {
                let to =
                    self.location.as_deref().map_or("elsewhere".into(), |to| format!("to {}", quoted(to)));
                self.failure(Trouble::Setup, &format!("it redirects {to}, and redirects are not followed"))
            }
            400 if self.complains_of_tls() => {
                self.failure(Trouble::Setup, "check the URL's scheme and `tls`")
            }
            401 | 403 | 407 => self.failure(Trouble::Setup, "check the credentials"),
            404 | 405 | 410 | 414 | 421 => self.failure(Trouble::Setup, "check the URL"),
            402 | 406 | 411 | 412 | 415 | 417 | 426 | 428 | 431 | 451 => self.failure(Trouble::Setup, ""),
            413 => self.failure(Trouble::TooLarge, ""),
            429 => self.failure(Trouble::Throttled, ""),
            408 | 423 | 425 => self.failure(Trouble::Passing, ""),
            400..500 => self.failure(Trouble::Refused, ""),
            _ => self.failure(Trouble::Passing, ""),
        })
    }

    /// The same for an API, whose success is never a web page such as a gateway's login form.
    pub fn api_failure(&self) -> Option<Failure> {
        let is_page = self.text.trim_start().starts_with('<') && self.text.trim_end().ends_with('>');
        let page = || self.failure(Trouble::Setup, "this is a web page; check the URL");
        self.usual_failure().or_else(|| is_page.then(page))
    }

    /// Go's server and nginx answer these mistakes with a plain 400.
    fn complains_of_tls(&self) -> bool {
        ["request to an HTTPS server", "sent to HTTPS port", "SSL certificate"]
            .iter()
            .any(|words| self.text.contains(words))
    }
}

pub(super) fn unanswered(error: reqwest::Error, timeout: Duration) -> Failure {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let root = quoted(&causes.last().map(ToString::to_string).unwrap_or_default());
    // The TLS library's errors arrive wrapped in opaque ones, so only their words tell them apart.
    let mentions = |words: &[&str]| words.iter().any(|word| root.contains(word));
    let (trouble, cause) = if mentions(&["certificate", "Certificate", "UnknownCA"]) {
        (Trouble::Setup, format!("{root}; check the `tls` options"))
    } else if mentions(&["corrupt message"]) && error.is_connect() {
        (Trouble::Setup, format!("{root}; the server may speak http:// rather than https://"))
    } else if mentions(&["proxy authorization"]) {
        (Trouble::Setup, root)
    } else if error.is_connect() {
        (Trouble::Passing, format!("cannot connect: {root}"))
    } else if error.is_timeout() {
        (Trouble::Passing, format!("no answer within {}", wording::duration(timeout)))
    } else {
        (Trouble::Passing, root)
    };
    Failure { possibly_stored: !error.is_connect(), ..Failure::new(trouble, cause) }
}

pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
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
