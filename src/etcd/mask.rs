//! Hides the credentials that etcd logs. It works on a line's text, so that every field and format,
//! `raw` included, is made from the masked line.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::packed;
use regex::{Captures, Regex};

const MASK: &str = "[masked]";

/// The inside of a JSON string.
const TEXT: &str = r#"(?:[^"\\]|\\.)+"#;
/// Pretty-printers differ in the space around it.
const COLON: &str = r"[ \t]*:[ \t]*";
/// A word that ends at a space or a string's end.
const WORD: &str = r#"(?:[^"\\ \]]|\\.)+"#;

/// In each pattern the last group that took part is the secret. A group called `name` must name one.
struct Rule {
    /// A cheap test, so that most lines compile and run no pattern.
    hints: &'static [&'static str],
    pattern: LazyLock<Regex>,
}

macro_rules! rule {
    ($hints:expr, $($pattern:tt)+) => {
        Rule { hints: &$hints, pattern: LazyLock::new(|| Regex::new(&format!($($pattern)+)).expect("a valid pattern")) }
    };
}

static RULES: [Rule; 9] = [
    // A field of zap's.
    rule!(
        ["oken\"", "assword\"", "ecret\"", "discovery-"],
        r#""(?<name>[a-z-]*(?:token|password|secret)|discovery-(?:url|user))"{COLON}"({TEXT})"#
    ),
    // An environment variable in two fields, in either order.
    rule!(
        ["variable-value"],
        r#"variable-name"{COLON}"(?<name>[A-Z0-9_]+)"(?s:.*?)"variable-value"{COLON}"({TEXT})"#
    ),
    rule!(
        ["variable-value"],
        r#"variable-value"{COLON}"({TEXT})"(?s:.*?)"variable-name"{COLON}"(?<name>[A-Z0-9_]+)""#
    ),
    // An environment variable in one field, or to the end of a line of text. Its value may hold spaces.
    rule!(["ETCD"], r#""(?<name>ETCD[A-Z0-9_]*)=({TEXT})"#),
    rule!(["ETCD"], r#" (?<name>ETCD[A-Z0-9_]*)=((?:[^"\\\n]|\\.)+(?:"[^{{}}\n]*$)?)"#),
    // A flag, or a field in brackets. A string before a colon is a name, not the flag's value.
    rule!(
        ["oken", "assword", "-discovery"],
        r#"(?:-|\[)(?<name>[a-z][a-z-]*(?:token|password)|token|password|discovery|discovery-user)(?:=({WORD})|",[ \t\r\n]*"((?:[^-"\\]|\\.)(?:{TEXT})?)(?:" *[^: ]|"?$))"#
    ),
    // The text of a request, which has a second layer of escapes.
    rule!(
        ["simple_token:", "assword:", "value:", "Val:"],
        r#"(?:simple_token|[pP]assword|[ <{{]value|Val):(?:\\"((?:[^"\\]|\\\\\\.|\\[^"])+)|([^ >}}"\\]+))"#
    ),
    // capnslog's sentences, any JWT, and the OpenShift tokens that are their object's name.
    rule!(
        ["oken", "eyJ"],
        r#"(?:auth token: |invalid jwt token: |deleting token |token is )([0-9A-Za-z._=-]{{8,}})|(eyJ[0-9A-Za-z_-]{{8,}}\.[0-9A-Za-z._-]+)|oauth/(?:access|authorize)tokens/([0-9A-Za-z_-]{{16,}})"#
    ),
    rule!(["@"], r#"://[^/@:" \\]*:([^/" \\]+)@"#),
];

/// The hints of several bytes, searched for with vector instructions where there are any.
static LONG_HINTS: LazyLock<Option<packed::Searcher>> = LazyLock::new(|| {
    packed::Searcher::new(RULES.iter().flat_map(|rule| rule.hints).filter(|hint| **hint != "@"))
});

/// `text` with its credentials masked, or `None` if it has none.
pub fn mask(text: &str) -> Option<String> {
    let has_hint = LONG_HINTS.as_ref().is_none_or(|hints| hints.find(text).is_some());
    if !has_hint && memchr::memchr(b'@', text.as_bytes()).is_none() {
        return None;
    }
    let mut masked = Cow::Borrowed(text);
    for rule in RULES.iter().filter(|rule| rule.hints.iter().any(|hint| text.contains(hint))) {
        if let Cow::Owned(changed) = rule.pattern.replace_all(&masked, hide) {
            masked = Cow::Owned(changed);
        }
    }
    (masked != text).then(|| masked.into_owned())
}

fn hide(found: &Captures<'_>) -> String {
    let (whole, name) = (found.get_match(), found.name("name"));
    let secret = found.iter().skip(1).flatten().filter(|group| Some(*group) != name).last();
    match secret.filter(|secret| {
        !secret.as_str().starts_with("[masked") && name.is_none_or(|name| names_secret(name.as_str()))
    }) {
        Some(secret) => {
            let text = whole.as_str();
            [&text[..secret.start() - whole.start()], MASK, &text[secret.end() - whole.start()..]].concat()
        }
        None => whole.as_str().to_owned(),
    }
}

/// Whether a field, flag or variable of this name holds a credential.
fn names_secret(name: &str) -> bool {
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
    // The cluster token is a label, and `auth-token` names a kind of token.
    const HARMLESS_ENDS: [&str; 7] =
        ["cluster-token", "auth-token", "-ttl", "-file", "-path", "-dir", "empty-password"];
    // A discovery URL lets its holder register members, and a user may come with `:password`.
    const SECRET_ENDS: [&str; 4] = ["discovery", "discovery-url", "discovery-user", "etcdctl-user"];
    let name = name.to_ascii_lowercase().replace('_', "-");
    let ends_in = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    !ends_in(&HARMLESS_ENDS)
        && (ends_in(&SECRET_ENDS) || name.split('-').any(|word| SECRET_WORDS.contains(&word)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    /// The starts of leaks, and everything that could confuse a pattern about a string's end.
    const PIECES: [&str; 22] = [
        "token",
        "variable-name",
        "variable-value",
        "ETCD_PASSWORD",
        " ETCD_PASSWORD=",
        "--password",
        "=",
        "simple_token:",
        " value:",
        "auth token: ",
        "://a:",
        "@",
        "abcdefghij",
        "\"",
        "\\",
        "\n",
        "\u{1}",
        " ",
        ":",
        ",",
        "}",
        "]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(3000) })]

        #[test]
        fn json_stays_valid(texts in prop::collection::vec(prop::collection::vec(select(&PIECES[..]), 1..6), 4)) {
            let text = |index: usize| texts[index].concat();
            let line = serde_json::json!({"msg": text(0), "token": text(1), "args": [text(2), text(3)], "n": 1});
            for line in [line.to_string(), format!("{line:#}")] {
                let masked = mask(&line).unwrap_or(line);
                let read = serde_json::from_str::<Value>(&masked);
                prop_assert!(read.is_ok_and(|read| read["n"] == 1 && read["token"] == MASK), "{}", masked);
            }
        }
    }

    #[test]
    fn hides_each_known_leak_and_nothing_around_it() {
        for line in [
            r#"{"msg":"invalid auth token","token":"hunter2hunter2.77"}"#,
            r#"invalid auth token {"token": "hunter2hunter2.77"}"#,
            r#"["invalid auth token"] [token=hunter2hunter2.77]"#,
            r#"W | auth: invalid auth token: hunter2hunter2.77"#,
            r#"I | auth: deleting token hunter2hunter2.77 for user root"#,
            r#"{"request":"header:<ID:1 > authenticate:<name:root simple_token:hunter2hunter2.77>","response":"size:1"}"#,
            r#"{"request":"auth_user_add:<name:\"a\" password:\"hunter2hunter2.77\" > "}"#,
            r#"{"request":"put:<key:\"a\" value:\"hunter2hunter2.77\" > "}"#,
            r#"{"variable-name":"ETCD_ROOT_PASSWORD","variable-value":"hunter2hunter2.77"}"#,
            r#"{"variable-value":"hunter2hunter2.77","variable-name":"ETCD_DISCOVERY"}"#,
            r#"{"environment-variable":"ETCD_ROOT_PASSWORD=hunter2hunter2.77"}"#,
            r#"W | pkg/flags: unrecognized environment variable ETCD_ROOT_PASSWORD=hunter2hunter2.77"#,
            r#"{"args":["etcd","--discovery-password=hunter2hunter2.77","--name=a"]}"#,
            r#"{"args":["etcd","--discovery-password","hunter2hunter2.77","--name=a"]}"#,
            r#"{"discovery-url":"hunter2hunter2.77","discovery-proxy":""}"#,
            r#"{"address":"https://root:hunter2hunter2.77@10.0.0.1:2379/x"}"#,
        ] {
            assert_eq!(mask(line), Some(line.replace("hunter2hunter2.77", MASK)), "{line}");
        }
        assert_eq!(mask("got eyJhbGciOiJSUzI1NiJ9.eyJleHAiOjF9.c2ln!").unwrap(), "got [masked]!");
        assert_eq!(
            mask(r#"{"e":"ETCD_PASSWORD=a \"b\" c","f":1}"#).unwrap(),
            r#"{"e":"ETCD_PASSWORD=[masked]","f":1}"#
        );
    }

    #[test]
    fn leaves_what_only_sounds_secret() {
        for line in [
            r#"{"initial-cluster-token":"etcd-cluster","discovery-url":""}"#,
            r#"{"args":["--initial-cluster-token=abc","--auth-token=simple","--key-file=/k","--initial-cluster-token","abc"]}"#,
            r#"{"variable-name":"ETCD_INITIAL_CLUSTER_TOKEN","variable-value":"abc"}"#,
            r#"{"variable-name":"ETCD_PEER_KEY_FILE","variable-value":"/k"}"#,
            r#"{"msg":"simple token is not cryptographically signed","caller":"v3@v3.6.0/raft.go:1"}"#,
            r#"{"token-fingerprint":"0123456789ab"}"#,
            r#"{"request":"key:\"/openshift.io/oauth/accesstokens/sha256~abcdefghijklmnopqrstuvwxyz\" "}"#,
        ] {
            assert_eq!(mask(line), None, "{line}");
        }
    }
}
