//! Well-formed zap lines with any text in their fields: requests, traces, keys, durations, times and ids.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = String::from_utf8_lossy(input);
    let mut lines = input.split('\n');
    let [request, response, detail, step, took, time] = [(); 6].map(|()| lines.next().unwrap_or_default());
    let log = [
        json!({"level": "warn", "ts": time, "msg": "apply request took too long", "took": took, "request": request, "response": response}),
        json!({"level": "warn", "ts": 1, "msg": "request stats", "start time": time, "time spent": took, "response type": response, "request content": request}),
        json!({"level": "info", "ts": 1, "msg": "trace[1] range", "detail": detail, "duration": took, "steps": [step, step]}),
        json!({"level": "info", "ts": 1, "msg": "starting an etcd server", "name": response, "initial-cluster": detail}),
    ];
    etcdship_fuzz::check(log.map(|line| format!("{line}\n")).concat().as_bytes());
});
