//! The credentials that a real etcd has leaked.

use crate::forms::{EXPORTS, SPELLINGS, WRAPPERS, each_line};
use crate::harness::{fixture, printed, read, show_all};

const SECRETS: [&str; 3] = ["made-up-root-password", "MadeUpStaleToken.5", "LLUEsXqLjdisITac"];

#[test]
fn no_output_format_shows_a_credential_unless_asked_to() {
    for format in ["json", "pretty", "compact", "logfmt", "raw"] {
        let output = printed(fixture("3.4-auth"), &["--format", format]);
        assert!(
            output.contains("[masked]") && !SECRETS.iter().any(|secret| output.contains(secret)),
            "{format}"
        );
    }
    assert_eq!(printed(fixture("3.4-auth"), &["--format", "raw", "--no-mask"]), fixture("3.4-auth"));
}

#[test]
fn no_form_of_input_lets_one_through() {
    for (form, rewrite) in [WRAPPERS, EXPORTS, SPELLINGS].concat() {
        for format in ["json", "raw"] {
            let output = printed(each_line(&fixture("3.4-auth"), rewrite), &["--format", format]);
            assert!(output.matches("[masked]").count() >= SECRETS.len(), "{form} as {format}");
            assert_eq!(SECRETS.iter().find(|secret| output.contains(*secret)), None, "{form} as {format}");
        }
    }
}

#[test]
fn masking_changes_nothing_else() {
    let log = fixture("3.4-auth");
    let wanted = SECRETS.iter().fold(log.clone(), |log, secret| log.replace(secret, "[masked]"));
    assert_eq!(printed(&log, &["--format", "raw"]), wanted);
    let unmasked = crate::harness::log_records(&printed(&log, &["--no-mask"]));
    let names = "record_id event_name tags duration_ms client_user";
    assert_eq!(show_all(&read(&log), names), show_all(&unmasked, names));
}
