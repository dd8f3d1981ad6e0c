//! What the Kafka source and sink share: how to reach the brokers.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use anyhow::anyhow;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::{Fault, Secret};
use crate::tls;
use crate::wording::quoted;

pub const TOPIC_RULE: &str = "a topic is 1 to 249 letters, digits, `.`, `_` and `-`";

const SERVERS_RULE: &str = "write this as HOST:PORT, or several with commas";

pub fn is_topic(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..250).contains(&name.len()) && name.bytes().all(allowed) && !matches!(name, "." | "..")
}

/// Whether this is a list of brokers. Messages print it, so anything like `user:password` is refused.
fn are_servers(list: &str) -> bool {
    let is_made_of =
        |text: &str, signs: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    let is_server = |server: &str| {
        let (host, port) =
            server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "0"));
        let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => is_made_of(address, ":.%"),
            None => is_made_of(host, "._-"),
        };
        is_host && port.parse::<u16>().is_ok() || server.parse::<Ipv6Addr>().is_ok()
    };
    list.split(',').all(|servers| !servers.trim().is_empty() && servers.split_whitespace().all(is_server))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SaslOptions {
    /// Default: `true`.
    enabled: Option<bool>,
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`. OIDC and MSK's IAM authentication are not supported.
    mechanism: String,
    username: Secret,
    password: Secret,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsOptions {
    /// Default: `true`.
    enabled: Option<bool>,
    /// The authorities to trust, in PEM. A change to this file, `crt_file` or `key_file` is picked up while running:
    /// a source then rejoins its group, and a sink resends what was unacknowledged. Default: the system's, or those
    /// in `SSL_CERT_FILE` and `SSL_CERT_DIR`, read at the start.
    ca_file: Option<PathBuf>,
    /// The client's certificate chain for mutual TLS, in PEM.
    crt_file: Option<PathBuf>,
    /// Its private key, in PEM.
    key_file: Option<PathBuf>,
    /// The key's passphrase.
    key_pass: Option<Secret>,
    /// `false` accepts any broker, and so any eavesdropper. Default: `true`.
    verify_certificate: Option<bool>,
}

/// The options that both components have, under these names.
pub struct Connection<'a> {
    pub bootstrap_servers: &'a str,
    pub sasl: Option<&'a SaslOptions>,
    pub tls: Option<&'a TlsOptions>,
    pub librdkafka_options: &'a BTreeMap<String, Secret>,
}

impl Connection<'_> {
    pub fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if !are_servers(self.bootstrap_servers) {
            faults.push(Fault::new(&["bootstrap_servers"], SERVERS_RULE));
        }
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
        if self.sasl.is_some_and(|sasl| !mechanisms.contains(&&*sasl.mechanism)) {
            faults.push(Fault::new(
                &["sasl", "mechanism"],
                format!("this is one of {}", mechanisms.join(", ")),
            ));
        }
        if self.tls.is_some_and(|tls| tls.crt_file.is_some() != tls.key_file.is_some()) {
            faults.push(Fault::new(&["tls"], "`crt_file` and `key_file` go together"));
        }
        for (name, value) in self.librdkafka_options {
            let Secret::Given(value) = value else { continue };
            faults
                .extend(check_setting(name, value).map(|why| Fault::new(&["librdkafka_options", name], why)));
        }
        faults
    }

    /// `librdkafka_options` overrule `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> anyhow::Result<ClientConfig> {
        let mut settings: BTreeMap<&str, String> =
            defaults.iter().map(|&(name, value)| (name, value.into())).collect();
        settings.insert("client.id", "etcdship".into());
        settings.insert("bootstrap.servers", self.bootstrap_servers.into());
        let sasl = self.sasl.filter(|sasl| sasl.enabled != Some(false));
        let tls = self.tls.filter(|tls| tls.enabled != Some(false));
        let protocol = if tls.is_some() { "ssl" } else { "plaintext" };
        settings
            .insert("security.protocol", format!("{}{protocol}", if sasl.is_some() { "sasl_" } else { "" }));
        if let Some(sasl) = sasl {
            settings.insert("sasl.mechanism", sasl.mechanism.clone());
            settings.insert("sasl.username", sasl.username.reveal()?);
            settings.insert("sasl.password", sasl.password.reveal()?);
        }
        if let Some(tls) = tls {
            let files = [
                ("ssl.ca.location", &tls.ca_file),
                ("ssl.certificate.location", &tls.crt_file),
                ("ssl.key.location", &tls.key_file),
            ];
            settings.extend(
                files
                    .into_iter()
                    .filter_map(|(name, path)| Some((name, path.as_ref()?.display().to_string()))),
            );
            settings.extend(
                tls.key_pass.as_ref().map(Secret::reveal).transpose()?.map(|pass| ("ssl.key.password", pass)),
            );
            settings.insert(
                "enable.ssl.certificate.verification",
                (tls.verify_certificate != Some(false)).to_string(),
            );
        }
        for (name, value) in self.librdkafka_options {
            let value = value.reveal()?;
            if let Some(why) = check_setting(name, &value) {
                anyhow::bail!("librdkafka_options: {name}: {why}");
            }
            settings.insert(usual_name(name), value);
        }
        if needs_system_authorities(&settings) {
            let mut bundle = Vec::new();
            for authority in tls::system_authorities()? {
                bundle.extend(authority.to_pem()?);
            }
            settings.insert("ssl.ca.pem", String::from_utf8(bundle)?);
        }
        let level =
            if settings.contains_key("debug") { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info };
        let mut config: ClientConfig =
            settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        config.set_log_level(level);
        Ok(config)
    }
}

/// librdkafka reads certificates only as a client is made, so a renewal takes a new client.
pub struct Renewals {
    files: tls::Watch,
    /// Only the TLS settings. A client made from them checks the files without connecting.
    trial: ClientConfig,
}

impl Renewals {
    pub fn of(config: &ClientConfig) -> Self {
        let names =
            ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location"];
        let mut trial = ClientConfig::new();
        trial.set("security.protocol", "ssl").set("enable.ssl.certificate.verification", "false");
        for (name, value) in config.config_map().iter().filter(|(name, _)| name.starts_with("ssl.")) {
            trial.set(name.to_string(), value.to_string());
        }
        Self { files: tls::Watch::new(names.into_iter().filter_map(|name| config.get(name))), trial }
    }

    /// Whether the files have changed, to ones that a new client can use.
    pub fn is_due(&mut self) -> bool {
        self.files.has_changed()
            && self
                .trial
                .create::<BaseProducer>()
                .map_err(|error| tls::warn_of_renewal(&cannot_start(error)))
                .is_ok()
    }
}

fn needs_system_authorities(settings: &BTreeMap<&str, String>) -> bool {
    let setting = |name| settings.get(name).map(|value| value.to_ascii_lowercase()).unwrap_or_default();
    setting("security.protocol").ends_with("ssl")
        && !matches!(&*setting("enable.ssl.certificate.verification"), "false" | "f" | "0")
        && !["ssl.ca.location", "ssl.ca.pem"].iter().any(|name| settings.contains_key(name))
}

fn check_setting(name: &str, value: &str) -> Option<String> {
    // A check must not load code, and a delivery must be reported without a transaction.
    if ["plugin.library.paths", "transactional.id", "delivery.report.only.error"].contains(&name) {
        return Some("etcdship does not work with this setting".into());
    }
    // librdkafka also takes a protocol before each.
    let bare =
        || value.split(',').map(|it| it.rsplit("://").next().unwrap_or(it)).collect::<Vec<_>>().join(",");
    if usual_name(name) == "bootstrap.servers" && !are_servers(&bare()) {
        return Some(SERVERS_RULE.into());
    }
    match ClientConfig::new().set(name, value).create_native_config().err()? {
        KafkaError::ClientConfig(_, why, ..) if why.starts_with("No such") => {
            Some("librdkafka has no such setting".into())
        }
        // librdkafka's own message would repeat the value, which may be a secret.
        _ => Some("librdkafka does not take this value".into()),
    }
}

/// Settings reach librdkafka in no fixed order, so each must have one name for the user's to win.
fn usual_name(name: &str) -> &str {
    match name {
        "request.required.acks" => "acks",
        "delivery.timeout.ms" => "message.timeout.ms",
        "queue.buffering.max.ms" => "linger.ms",
        "compression.codec" => "compression.type",
        "metadata.broker.list" => "bootstrap.servers",
        "sasl.mechanisms" => "sasl.mechanism",
        name => name,
    }
}

/// Why a client could not be made, without any setting's value.
pub fn cannot_start(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientCreation(why) => anyhow!("librdkafka cannot start: {}", quoted(&why)),
        KafkaError::ClientConfig(_, _, name, _) => anyhow!("librdkafka does not take the value of {name}"),
        _ => anyhow!("a Kafka setting holds a NUL character"),
    }
}

/// Passes on a line of librdkafka's log. Those that its `debug` setting asks for are always shown.
pub fn log(level: RDKafkaLogLevel, facility: &str, message: &str) {
    if matches!(level, RDKafkaLogLevel::Debug) {
        tracing::info!("librdkafka: {facility}: {}", quoted(message));
    } else {
        tracing::debug!("librdkafka: {facility}: {}", quoted(message));
    }
}
