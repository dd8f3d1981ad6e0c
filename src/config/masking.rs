//! What a message may show of a pipeline file's keys and values.

use std::borrow::Cow;

use super::shape::Shape;

pub const MASK: &str = "***";

pub fn is_plain(sign: char) -> bool {
    sign.is_ascii_alphanumeric() || matches!(sign, '_' | '-')
}

/// Without a space after its colon, a value becomes part of its key.
pub fn key(written: &str) -> Cow<'_, str> {
    match written.find([':', '=']) {
        Some(at) => Cow::Owned(format!("{}{MASK}", &written[..=at])),
        None => Cow::Borrowed(written),
    }
}

/// `shape` is that of the value's option. Without one the key is unknown, and may be a secret's that is misspelt.
pub fn value(written: &str, shape: Option<&Shape>) -> String {
    let bare = written.trim_matches(['"', '\'']);
    let variable = bare.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    match shape {
        _ if variable.is_some_and(|name| name.chars().all(is_plain)) => written.to_owned(),
        Some(shape) if shape.holds_addresses() || shape.is_safe_to_show() && bare.contains("://") => {
            written.replacen(bare, &address(bare), 1)
        }
        Some(shape) if shape.is_safe_to_show() => written.to_owned(),
        _ => MASK.to_owned(),
    }
}

/// Only the scheme and the host, as a webhook's path is its credential.
fn address(written: &str) -> String {
    let is_lead = |lead: &&str| lead.chars().all(|sign| is_plain(sign) || "${:+".contains(sign));
    let lead = written.find("://").map(|at| &written[..at]).filter(is_lead).map_or(0, |lead| lead.len() + 3);
    let (scheme, rest) = written.split_at(lead);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#', ' ']).unwrap_or(rest.len()));
    let (user, host) =
        authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
    // A password may hold a slash, and what is not a port may be a password.
    let is_port = |port: &str| port.trim_end_matches('}').bytes().all(|byte| byte.is_ascii_digit());
    let is_host =
        |host: &str| !host.contains('=') && host.rsplit_once(':').is_none_or(|(_, port)| is_port(port));
    if path.contains('@') || !host.split(',').all(is_host) || (lead == 0 && !host.contains([':', '.'])) {
        return format!("{scheme}{MASK}");
    }
    let user = user.map_or(String::new(), |_| format!("{MASK}@"));
    let path = if path.len() > 1 { format!("/{MASK}") } else { path.to_owned() };
    format!("{scheme}{user}{host}{path}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_only_its_scheme_and_host() {
        for (written, shown) in [
            ("http://loki:3100/", "http://loki:3100/"),
            ("${URL:-http://localhost:3100}", "${URL:-http://localhost:3100}"),
            ("a:9092,b:9092", "a:9092,b:9092"),
            ("https://me:p@ss@loki/push?key=k", "https://***@loki/***"),
            ("https://me:12/34@loki", "https://***"),
            ("https://loki?key=a@b", "https://***"),
            ("https://me:password", "https://***"),
            ("me:password@loki:3100", "***@loki:3100"),
            ("hooks.example.com/T0/key?next=http://a", "hooks.example.com/***"),
            ("password", "***"),
            ("a:9092,sasl.password=x", "***"),
        ] {
            assert_eq!(address(written), shown);
        }
    }
}
