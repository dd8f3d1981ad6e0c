//! Which flags, variables and fields hold a credential.

/// In the name of any field, written in any case and with or without separators.
const SECRET_ENDS: [&str; 11] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "secretkey",
    "accesskey",
    "apikey",
    "privatekey",
    // A discovery URL lets its holder register members, and a user may come with `:password`.
    "discoveryurl",
    "discoveryuser",
];
/// Only at the end of a flag or a variable, as a field's `key` is one of etcd's.
const SETTING_ENDS: [&str; 4] = ["-key", "-pass", "-discovery", "etcdctl-user"];
/// Anywhere in one of etcd's variables, which it logs with their values even if it does not know them.
const SECRET_WORDS: [&str; 11] = [
    "password",
    "passwd",
    "pass",
    "passphrase",
    "pw",
    "pwd",
    "secret",
    "token",
    "credential",
    "credentials",
    "key",
];
/// The cluster token is a label.
const HARMLESS_ENDS: [&str; 6] = ["clustertoken", "ttl", "file", "path", "dir", "emptypassword"];
/// `auth-token` names a kind of token, and these keys are files.
const HARMLESS: [&str; 4] = ["authtoken", "etcdauthtoken", "key", "discoverykey"];

/// A flag's name comes with its dashes.
pub fn is_secret(name: &str) -> bool {
    let words = name.to_ascii_lowercase().replace(['_', '.'], "-");
    let joined = words.replace('-', "");
    let ends_in = |name: &str, ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    if ends_in(&joined, &HARMLESS_ENDS) || HARMLESS.contains(&&*joined) {
        return false;
    }
    let is_setting = name.starts_with('-') || !name.contains(|c: char| c.is_ascii_lowercase());
    ends_in(&joined, &SECRET_ENDS)
        || is_setting && ends_in(&words, &SETTING_ENDS)
        || name.starts_with("ETCD") && words.split('-').any(|word| SECRET_WORDS.contains(&word))
}
