//! A record as Fluent Bit's `file` and `stdout` outputs print it, which another shipper may have read as a line.

use std::sync::LazyLock;

use regex::Regex;

use super::quoted::Unquoted;
use crate::record::text;

/// `TAG: [TIME, {…}]`, or `[0] TAG: [[TIME, {…}], {…}]`, as an envelope with the time as its `date`.
pub fn printed_record(line: &str) -> Option<Unquoted> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:\[[0-9]+\] )?[^ ]+: \[(?:\[([0-9.]+), \{[^\]]*\}\]|([0-9.]+)), ?\{")
            .expect("a valid pattern")
    });
    let line = line.trim_end().strip_suffix(']').filter(|line| line.ends_with('}'))?;
    let start = START.captures(line)?;
    let time = start.get(1).or(start.get(2))?.as_str();
    let members = &line[start.get(0)?.end()..];
    let is_json = members.split_once("\":").is_some_and(|(name, _)| !name.contains("=>"));
    let members = if is_json { members.to_owned() } else { arrows_as_json(members) };
    Some(Unquoted::bare(format!("{{\"date\":\"{time}\",{members}")))
}

/// `"name"=>"value", "other"=>{…}}`. Strings are not escaped, so one ends only where the next name starts.
fn arrows_as_json(members: &str) -> String {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?:^|, |\{)"[^"]+"=>"#).expect("a valid pattern"));
    let (mut json, mut names) = (String::new(), NAME.find_iter(members).peekable());
    while let Some(name) = names.next() {
        let value = &members[name.end()..names.peek().map_or(members.len(), |next| next.start())];
        json.extend([name.as_str().trim_end_matches("=>"), ":"]);
        let unclosed = value.trim_end_matches('}');
        match unclosed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(string) => json.extend(["\"", &text::escape(string), "\"", &value[unclosed.len()..]]),
            None => json.push_str(&value.replace("nil", "null")),
        }
    }
    json
}
