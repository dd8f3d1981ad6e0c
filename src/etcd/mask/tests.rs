use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

/// The starts of leaks, and everything that could confuse a pattern about a string's end.
const PIECES: [&str; 29] = [
    "token",
    "variable-name",
    "variable-value",
    "ETCD_PASSWORD",
    " ETCD_PASSWORD=",
    "--password",
    "=",
    "--token ",
    "--user a:",
    "'",
    "é",
    "\"token\":\"",
    "discovery URL= ",
    "K3S_TOKEN: ",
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
        r#"I | etcdserver: discovery URL= hunter2hunter2.77"#,
        r#"member "a" has previously registered with discovery service token (hunter2hunter2.77)."#,
        r#"discovery token hunter2hunter2.77 was used, but failed to bootstrap the cluster."#,
        r#"P | auth: token hunter2hunter2.77 is already used"#,
        r#"ETCD_ROOT_PASSWORD=hunter2hunter2.77"#,
        r#"+ ETCD_NAME=a ETCD_KEY_FILE=/k ETCD_ROOT_PASSWORD=hunter2hunter2.77"#,
        r#"{"msg":"env:\nAWS_SECRET_ACCESS_KEY=hunter2hunter2.77","n":1}"#,
        r#"level=info msg="K3S_TOKEN=hunter2hunter2.77" node=a"#,
        r#"      ETCD_ROOT_PASSWORD:   hunter2hunter2.77"#,
        r#"k3s server --etcd-s3-secret-key=hunter2hunter2.77 --etcd-s3-access-key hunter2hunter2.77 --etcd-s3"#,
        r#"{"args":["k3s","--etcd-s3-secret-key","hunter2hunter2.77","--name=a"]}"#,
        r#"{"msg":"running etcdctl --password hunter2hunter2.77","n":1}"#,
        r#"msg="running k3s --auth-token simple --token hunter2hunter2.77" node=a"#,
        r#"args: [etcd -discovery hunter2hunter2.77]"#,
        r#"etcdctl --user root:hunter2hunter2.77 get a"#,
        r#"{"args":["etcdctl","--user","root:hunter2hunter2.77"]}"#,
        r#"connecting with host=a password=hunter2hunter2.77 port=1"#,
        r#"{"body":"{\"name\":\"root\",\"password\":\"hunter2hunter2.77\"}","secretKey":"hunter2hunter2.77"}"#,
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
        r#"etcdctl --key /k --discovery-key=/k --user root --enable-bootstrap-token-auth=true get key=a"#,
        r#"both --discovery-token and --discovery-endpoints must be set"#,
        r#"--discovery '' --password --name a"#,
        r#"I | etcdserver: discovery URL= "#,
        r#"{"key":"/a","range-key":"/b","msg":"ETCD_PASSWORD=","n":1}"#,
        r#"{"token-fingerprint":"0123456789ab"}"#,
        r#"{"request":"key:\"/openshift.io/oauth/accesstokens/sha256~abcdefghijklmnopqrstuvwxyz\" "}"#,
    ] {
        assert_eq!(mask(line), None, "{line}");
    }
}

#[test]
fn a_value_with_spaces_or_quotes_is_hidden_whole() {
    for (line, masked) in [
        (r#"run --password "a b" -v"#, r#"run --password "[masked]" -v"#),
        (r#"run --password='a "b' -v"#, r#"run --password='[masked]' -v"#),
        (r#"run --password=a"b]c -v"#, r#"run --password=[masked] -v"#),
        (r#"{"msg":"run --token \"a\\\" b\" -v"}"#, r#"{"msg":"run --token \"[masked]\" -v"}"#),
        (r#"{"msg":"run --token 'a b","n":1}"#, r#"{"msg":"run --token '[masked]","n":1}"#),
        ("export ETCD_PASSWORD=\"a {b}\"\nnext", "export ETCD_PASSWORD=[masked]\nnext"),
        ("GET https://discovery.etcd.io/0123456789abcdef0123/a", "GET https://discovery.etcd.io/[masked]/a"),
    ] {
        assert_eq!(mask(line).as_deref(), Some(masked));
        assert_eq!(mask(masked), None);
    }
}

#[test]
fn the_words_of_etcds_own_messages_stay() {
    let messages = include_str!("../catalogue/messages.tsv").lines().filter_map(|row| row.split('\t').nth(1));
    for words in messages.flat_map(|message| message.split(['{', '}']).step_by(2)) {
        assert_eq!(mask(words), None, "{words}");
    }
}

/// A search that began again for each repeat would not end in any reasonable time.
#[test]
fn a_long_line_of_one_repeated_start_is_read_once() {
    for piece in [" ETCD_PASSWORD=a\"", " ETCD_NAME=a", "--token '", "--token --", "token=[masked]"] {
        let masked = mask(&(piece.repeat(20_000) + "{\nETCD_PASSWORD=hunter2"));
        assert!(masked.is_some_and(|masked| !masked.contains("hunter2")), "{piece}");
    }
}
