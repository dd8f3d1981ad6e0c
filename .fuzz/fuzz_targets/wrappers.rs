//! Any text inside wrappers. The first three bytes of each line choose up to three, innermost first.

#![no_main]

use serde_json::json;

const TIME: &str = "2026-01-02T03:04:05.678901234Z";

fn wrap(line: String, choice: u8) -> String {
    match choice % 20 {
        0 => format!("{TIME} stderr F {line}"),
        1 => format!("{TIME} stderr P {line}"),
        2 => format!("{TIME} stdout P {line}"),
        3 => json!({"log": line + "\n", "stream": "stderr", "time": TIME}).to_string(),
        4 => json!({"log": line, "stream": "stderr", "time": TIME}).to_string(),
        5 => format!("[pod/etcd-{choice}/etcd] {line}"),
        6 => format!("etcd-{choice}  | {line}"),
        7 => format!("etcd-{choice} etcd {TIME} {line}"),
        8 => format!("Jan  2 03:04:05 node etcd[7]: {line}"),
        9 => format!("Fri 2026-01-02 03:04:05 UTC node k3s[7]: {line}"),
        10 => format!("<30>1 {TIME} node etcd 7 - - {line}"),
        11 => json!({"MESSAGE": line, "_HOSTNAME": "node", "PRIORITY": "4"}).to_string(),
        12 => format!("time=\"2026-01-02 03:04:05\" level=info msg={} component=etcd", json!(line)),
        13 => format!("17,\"{}\",x", line.replace('"', "\"\"")),
        14 => format!("10.0.0.{choice}: \x1b[32m{line}\x1b[0m"),
        15 => format!("{:#}", json!({"message": line})),
        _ => line,
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = input.split(|&byte| byte == b'\n').filter_map(|line| line.split_at_checked(3));
    let wrapped = lines.map(|(choices, text)| {
        choices.iter().copied().fold(String::from_utf8_lossy(text).into_owned(), wrap) + "\n"
    });
    etcdship_fuzz::check(wrapped.collect::<String>().as_bytes());
});
