//! Hides the credentials that etcd logs. It works on a line's text, so that every field and format,
//! `raw` included, is made from the masked line.

mod names;
#[cfg(test)]
mod tests;
mod values;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::packed;
use regex::{Captures, Regex};

use values::Values;

const MASK: &str = "[masked]";

/// The inside of a JSON string.
const TEXT: &str = r#"(?:[^"\\]|\\.)+"#;
/// The inside of a quoted text in a JSON string, which has a second layer of escapes.
const INNER_TEXT: &str = r#"(?:[^"\\]|\\\\\\.|\\[^"])+"#;
/// A name that may be a secret's. Most are not, and are passed over without a match.
const NAME: &str = r"(?-u:[\w.-]*(?i:token|pass|secret|key|discovery)[\w.-]*)";
/// Pretty-printers differ in the space around it.
const COLON: &str = r"[ \t]*:[ \t]*";

/// A group called `name` in the pattern must name a secret.
struct Rule {
    /// A cheap test, so that most lines compile and run no pattern.
    hints: &'static [&'static str],
    pattern: LazyLock<Regex>,
    secret: Secret,
}

/// Where the secret is. One that follows the match is read only after a secret's name, so that a harmless
/// setting does not hide the next from the pattern.
#[derive(Clone, Copy)]
enum Secret {
    LastGroup,
    NextWord,
    /// Or the rest of the JSON string.
    RestOfLine,
}

macro_rules! rule {
    ($hints:expr, $secret:ident, $($pattern:tt)+) => {
        Rule {
            hints: &$hints,
            pattern: LazyLock::new(|| Regex::new(&format!($($pattern)+)).expect("a valid pattern")),
            secret: Secret::$secret,
        }
    };
}

/// Parts of the names in [`names`]. Most lack the first letter, which may be in either case.
const IN_NAMES: [&str; 11] =
    ["OKEN", "PASS", "ECRET", "oken", "assw", "assphrase", "ecret", "iscovery", "-key", "_key", "-pass"];
const IN_VARIABLES: [&str; 5] = ["ETCD", "OKEN", "PASS", "ECRET", "_KEY"];

static RULES: [Rule; 12] = [
    // A field of zap's.
    rule!(IN_NAMES, LastGroup, r#""(?<name>{NAME})"{COLON}"({TEXT})"#),
    // An environment variable in two fields, in either order.
    rule!(
        ["variable-value"],
        LastGroup,
        r#"variable-name"{COLON}"(?<name>[A-Z0-9_]+)"(?s:.*?)"variable-value"{COLON}"({TEXT})"#
    ),
    rule!(
        ["variable-value"],
        LastGroup,
        r#"variable-value"{COLON}"({TEXT})"(?s:.*?)"variable-name"{COLON}"(?<name>[A-Z0-9_]+)""#
    ),
    // An environment variable as etcd, a shell or `kubectl describe` shows it. Its value may hold spaces.
    rule!(IN_VARIABLES, RestOfLine, r"(?<name>[A-Z][A-Z0-9_]*)(?:=|: +)"),
    // A flag or a field with `=`, a flag with a space, and a member of JSON that is inside a string.
    rule!(IN_NAMES, NextWord, r"(?<name>{NAME})="),
    rule!(IN_NAMES, NextWord, r"(?<name>(?:-|(?-u:\B))-[a-z][a-z0-9_-]*)[ \t]+"),
    rule!(IN_NAMES, LastGroup, r#"\\"(?<name>{NAME})\\"{COLON}\\"({INNER_TEXT})"#),
    // A flag in a list of arguments. A string before a colon is a name, not the flag's value.
    rule!(
        IN_NAMES,
        LastGroup,
        r#"(?<name>-[a-z0-9_-]+)",[ \t\r\n]*"((?:[^-"\\]|\\.)(?:{TEXT})?)(?:" *[^: ]|"?$)"#
    ),
    // etcdctl's `--user name:password`.
    rule!(["--user"], NextWord, r#"--user(?:[= ]|", ?")(?:\\?["'])?[A-Za-z0-9_.@-]+:"#),
    // The text of a request.
    rule!(
        ["oken", "assw", "value:", "Val:"],
        LastGroup,
        r#"(?:simple_token|[pP]assword|[ <{{]value|Val):(?:\\"({INNER_TEXT})|([^ >}}"\\]+))"#
    ),
    // capnslog's sentences, any JWT, and the tokens in the paths of OpenShift and of the public discovery service.
    rule!(
        ["oken", "eyJ", "iscovery"],
        LastGroup,
        r#"(?:auth token: |invalid jwt token: |deleting token |token is )([0-9A-Za-z._=-]{{8,}})|token ([0-9A-Za-z._=-]{{8,}}) is alrea?dy used|(eyJ[0-9A-Za-z_-]{{8,}}\.[0-9A-Za-z._-]+)|(?:oauth/(?:access|authorize)tokens|discovery\.etcd\.io(?::[0-9]+)?(?:/v2/keys)?)/([0-9A-Za-z_-]{{16,}})|discovery (?:URL ?= ?|service token ?\()([^ \t\n"\\)]+)|discovery token ([^ \t\n"\\]+) was used"#
    ),
    rule!(["@"], LastGroup, r#"://[^/@:" \\]*:([^/" \\]+)@"#),
];

/// The hints of several bytes, searched for with vector instructions where there are any.
static LONG_HINTS: LazyLock<Option<packed::Searcher>> = LazyLock::new(|| {
    let hints = RULES.iter().flat_map(|rule| rule.hints).filter(|hint| **hint != "@");
    packed::Searcher::new(hints.collect::<BTreeSet<_>>())
});

/// `text` with its credentials masked, or `None` if it has none.
pub fn mask(text: &str) -> Option<String> {
    let has_hint = LONG_HINTS.as_ref().is_none_or(|hints| hints.find(text).is_some());
    if !has_hint && memchr::memchr(b'@', text.as_bytes()).is_none() {
        return None;
    }
    let mut masked = Cow::Borrowed(text);
    for rule in RULES.iter().filter(|rule| rule.hints.iter().any(|hint| text.contains(hint))) {
        masked = rule.apply(&masked).map_or(masked, Cow::Owned);
    }
    (masked != text).then(|| masked.into_owned())
}

impl Rule {
    fn apply(&self, text: &str) -> Option<String> {
        let (values, mut masked, mut done, mut at) = (Values::of(text), String::new(), 0, 0);
        while let Some(found) = self.pattern.captures_at(text, at) {
            at = found.get_match().end();
            let Some(secret) = self.secret_of(&found, text, &values) else { continue };
            at = at.max(secret.end);
            if !secret.is_empty() && !text[secret.start..].starts_with("[masked") {
                masked.extend([&text[done..secret.start], MASK]);
                done = secret.end;
            }
        }
        (done > 0).then(|| masked + &text[done..])
    }

    fn secret_of(&self, found: &Captures<'_>, text: &str, values: &Values<'_>) -> Option<Range<usize>> {
        let (whole, name) = (found.get_match(), found.name("name"));
        if name.is_some_and(|name| !names::is_secret(name.as_str())) {
            return None;
        }
        let fills_string = text[..whole.start()].ends_with('"');
        match self.secret {
            Secret::LastGroup => found
                .iter()
                .skip(1)
                .flatten()
                .filter(|group| Some(*group) != name)
                .last()
                .map(|it| it.range()),
            Secret::NextWord if whole.as_str().ends_with([' ', '\t']) => values.argument(whole.end()),
            Secret::NextWord => Some(values.word(whole.end())),
            Secret::RestOfLine => Some(values.rest_of_line(whole.end(), fills_string)),
        }
    }
}
