//! The double's `query_range`: forward, for a selector of exact values, with line filters on lines of their own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Entry, Limits, Pairs, Reply, parse_labels};

pub fn answer(parameters: &str, entries: &[Entry], limits: &Limits) -> Reply {
    let parameters = Pairs::from_iter(form_urlencoded::parse(parameters.as_bytes()).into_owned());
    let time = |name: &str| Timestamp::from_nanosecond(parameters[name].parse().unwrap()).unwrap();
    let (range, limit) = (time("start")..time("end"), parameters["limit"].parse::<usize>().unwrap());
    assert_eq!(parameters["direction"], "forward");
    if limit > limits.entries_a_query {
        let numbers = format!("({limit} > {})", limits.entries_a_query);
        return Reply::new(
            400,
            format!("max entries limit per query exceeded, limit > max_entries_limit_per_query {numbers}"),
        );
    }
    if range.end.duration_since(range.start) > limits.query_length {
        return Reply::new(400, "the query time range exceeds the limit (query length: 4h0m0s, limit: 3h)");
    }
    let query = &parameters["query"];
    let mut found =
        Vec::from_iter(entries.iter().filter(|entry| range.contains(&entry.time) && selects(query, entry)));
    // Loki promises no order among the entries of one time.
    fastrand::Rng::with_seed(limit as u64 + found.len() as u64).shuffle(&mut found);
    found.sort_by_key(|entry| entry.time);
    let mut streams = BTreeMap::<_, Vec<Value>>::new();
    for Entry { labels, time, line, metadata } in found.into_iter().take(limit) {
        let value = json!([time.as_nanosecond().to_string(), line, { "structuredMetadata": metadata }]);
        streams.entry(labels).or_default().push(value);
    }
    let result = Value::from_iter(
        streams.iter().map(|(labels, values)| json!({ "stream": labels, "values": values })),
    );
    Reply::new(
        200,
        json!({ "status": "success", "data": { "resultType": "streams", "result": result } }).to_string(),
    )
}

fn selects(query: &str, entry: &Entry) -> bool {
    let mut stages = query.lines();
    let selector = parse_labels(stages.next().unwrap()).unwrap();
    selector.iter().all(|(name, value)| entry.labels.get(name) == Some(value))
        && stages.all(|filter| entry.line.contains(&filter[4..filter.len() - 1]) == filter.starts_with("|="))
}
