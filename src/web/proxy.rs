//! Chooses the proxy for a destination.

use std::net::IpAddr;

use anyhow::Context;
use ipnet::IpNet;
use url::Url;

use super::options::{ProxyOptions, parse_url};

/// `None` for a direct connection. `variable` reads the environment.
pub fn choose(
    url: &Url,
    options: &ProxyOptions,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Url>> {
    let (configured, name) = match url.scheme() {
        "https" => (&options.https, "HTTPS_PROXY"),
        _ => (&options.http, "HTTP_PROXY"),
    };
    if options.enabled == Some(false) {
        return Ok(None);
    }
    if let Some(proxy) = configured {
        return parse_url(proxy).map(Some);
    }
    let find = |name: &str| {
        [name.to_owned(), name.to_lowercase()].into_iter().find_map(|name| {
            variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
        })
    };
    let Some((name, proxy)) = find(name).or_else(|| find("ALL_PROXY")) else { return Ok(None) };
    let destination = Destination::of(url);
    let exceptions = find("NO_PROXY").unwrap_or_default().1.to_lowercase();
    if destination.is_loopback() || exceptions.split(',').any(|entry| destination.matches(entry.trim())) {
        return Ok(None);
    }
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    parse_url(&format!("{scheme}{}", proxy.trim())).map(Some).with_context(|| {
        format!(
            "{name} does not name an HTTP proxy, and no other kind is supported; to connect directly, \
             add {} to NO_PROXY or set `proxy.enabled: false`",
            destination.host
        )
    })
}

struct Destination<'a> {
    host: &'a str,
    address: Option<IpAddr>,
    port: Option<u16>,
}

impl<'a> Destination<'a> {
    fn of(url: &'a Url) -> Self {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        Self { host, address: address(host), port: url.port_or_known_default() }
    }

    /// The environment's proxy has a loopback of its own, which is not the one that is meant.
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.address.is_some_and(|address| address.is_loopback())
    }

    /// Reads an entry of `NO_PROXY` as Go does, so that a node's setting means what it does to the kubelet.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self.address.is_some_and(|address| network.contains(&address));
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if address(entry).is_none() && !entry.ends_with(']') => (host, port),
            _ => (entry, ""),
        };
        if !port.is_empty() && port.parse().ok() != self.port {
            return false;
        }
        if self.address.is_some() {
            return address(host.trim_matches(['[', ']'])) == self.address;
        }
        let domain = host.strip_prefix("*.").or_else(|| host.strip_prefix('.')).unwrap_or(host);
        let Ok(url::Host::Domain(ascii)) = url::Host::parse(domain) else { return false };
        let is_itself = |front: &str| front.is_empty() && domain == host;
        self.host.strip_suffix(&ascii).is_some_and(|front| front.ends_with('.') || is_itself(front))
    }
}

fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, environment: &[(&str, &str)]) -> anyhow::Result<Option<String>> {
        let variable = |name: &str| environment.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Ok(choose(&url.parse()?, &ProxyOptions::default(), variable)?.map(String::from))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (entries, url, is_direct) in [
            ("*", "http://loki.test", true),
            ("a.test, * ", "http://192.0.2.1", true),
            ("*.cluster.local", "http://loki.svc.cluster.local:3100", true),
            ("*.cluster.local", "http://cluster.local", false),
            (".cluster.local", "http://loki.cluster.local", true),
            (".cluster.local", "http://cluster.local", false),
            ("Cluster.Local", "http://cluster.local", true),
            ("cluster.local", "http://loki.cluster.local", true),
            ("cluster.local", "http://mycluster.local", false),
            ("loki.test:3100", "http://loki.test:3100", true),
            ("loki.test:3100", "http://loki.test:3101", false),
            ("loki.test:443", "https://loki.test", true),
            ("*.test:80", "http://loki.test", true),
            ("bücher.test", "http://loki.bücher.test", true),
            ("192.0.2.0/24", "http://192.0.2.7:3100", true),
            ("192.0.2.0/24", "http://198.51.100.7", false),
            ("192.0.2.7", "http://192.0.2.7:3100", true),
            ("192.0.2.7:80", "http://192.0.2.7:3100", false),
            ("2.7", "http://192.0.2.7", false),
            ("2001:db8::1", "http://[2001:db8:0::1]:3100", true),
            ("[2001:db8::1]:3100", "http://[2001:db8::1]:3100", true),
            ("[2001:db8::1]:80", "http://[2001:db8::1]:3100", false),
            ("2001:db8::/32", "http://[2001:db8::1]", true),
            (",:80,.,*.", "http://loki.test", false),
            ("", "http://localhost:3100", true),
            ("", "http://[::1]:3100", true),
        ] {
            let proxy = chosen(url, &[("ALL_PROXY", "proxy.test"), ("no_proxy", entries)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{url} with {entries}");
        }
    }

    #[test]
    fn the_variable_of_the_scheme_comes_first_unless_it_is_empty() {
        let environment =
            [("HTTP_PROXY", ""), ("https_proxy", "one.test:3128"), ("ALL_PROXY", "https://two.test")];
        assert_eq!(chosen("https://loki.test", &environment).unwrap().unwrap(), "http://one.test:3128/");
        assert_eq!(chosen("http://loki.test", &environment).unwrap().unwrap(), "https://two.test/");
    }

    #[test]
    fn socks_is_an_error_only_where_it_would_be_used() {
        let environment = [("all_proxy", "socks5://ann:hunter2@proxy.test"), ("NO_PROXY", "near.test")];
        let error = format!("{:#}", chosen("http://far.test", &environment).unwrap_err());
        assert!(error.starts_with("all_proxy does not name an HTTP proxy") && !error.contains("hunter2"));
        assert_eq!(chosen("http://near.test", &environment).unwrap(), None);
    }
}
