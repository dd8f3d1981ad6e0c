//! Each function turns a state's JSON into the version in its name.
//!
//! They use no live type or constant: those change, and what an old release wrote does not.

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Format;
use super::formats::{
    CONDENSE, DEDUPE, FILE_POSITION, INCIDENTS, JOURNAL_POSITION, REDACT, STREAMS, THROTTLE,
};

/// Tags each nested state, and keys pushed streams by the name that their sender gives.
pub fn checkpoint_v2(checkpoint: &mut Value) -> Option<()> {
    tag_transforms(checkpoint)?;
    for streams in checkpoint.get_mut("streams")?.as_object_mut()?.values_mut() {
        let streams = streams.as_object_mut()?;
        for (key, mut stream) in std::mem::take(streams) {
            let position = stream.get_mut("position")?;
            tag(position, if position.get("files").is_some() { &FILE_POSITION } else { &JOURNAL_POSITION });
            let context = stream.get_mut("context")?;
            match key.parse() {
                Ok(decoder) if context.is_null() || context.is_string() => {
                    streams.extend(by_routing_key(decoder, context.as_str())?);
                }
                _ => {
                    if context.is_object() {
                        *context = as_own_stream(context.take());
                    }
                    tag(context, &STREAMS);
                    streams.insert(key, stream);
                }
            }
        }
    }
    Some(())
}

/// Tags each nested state.
#[cfg(any(feature = "kafka", test))]
pub fn kafka_partition_v2(partition: &mut Value) -> Option<()> {
    tag(partition.get_mut("decoder")?, &STREAMS);
    tag_transforms(partition)
}

/// Version 1 saved the context of a file bare, and only the streams of messages in a list.
fn as_own_stream(context: Value) -> Value {
    let place = json!({ "node_name": null, "pod_name": null, "pod_namespace": null, "container_name": null });
    json!({ "lines": [{ "stream": "", "cluster_name": null, "place": place, "context": context }], "records": [] })
}

/// Adds a stream's zone, and its senders' clusters.
pub fn streams_v2(streams: &mut Value) -> Option<()> {
    for stream in streams.get_mut("lines")?.as_array_mut()? {
        let context = stream.get_mut("context")?;
        fill_in(context, json!({ "utc_offset": null }))?;
        for member in context.get_mut("members")?.as_array_mut()? {
            fill_in(member.get_mut(0)?, json!({ "cluster_name": null }))?;
        }
    }
    origins_v2(streams)
}

fn tag(state: &mut Value, format: &Format) {
    if !state.is_null() {
        *state = format.tag(1, state.take());
    }
}

/// Version 1 did not save a transform's type, but each type's state has a shape of its own.
fn tag_transforms(container: &mut Value) -> Option<()> {
    for state in container.get_mut("transforms")?.as_object_mut()?.values_mut() {
        let format = match &*state {
            Value::Array(_) => REDACT,
            Value::Object(fields) if fields.contains_key("origins") => CONDENSE,
            Value::Object(fields) if fields.contains_key("hashes") => DEDUPE,
            Value::Object(fields) if fields.contains_key("windows") => THROTTLE,
            _ => INCIDENTS,
        };
        tag(state, &format);
    }
    Some(())
}

/// Version 1 saved pushed streams under the number of their decoder, which was a hash of the name that the sender gave:
/// the cluster's, else the stream's. That name is the one with the right hash.
fn by_routing_key(decoder: u64, context: Option<&str>) -> Option<Map<String, Value>> {
    const DECODERS: u64 = 8;
    let Some(context) = context.filter(|_| decoder < DECODERS) else { return Some(Map::new()) };
    let is_routed_here =
        |key: &String| decoder == if key.is_empty() { 0 } else { xxh3_64(key.as_bytes()) % DECODERS };
    let (mut saved, mut keyed) = (serde_json::from_str::<Value>(context).ok()?, Map::new());
    for (list, cluster_name, stream_name) in
        [("lines", "/cluster_name", "/stream"), ("records", "/0/origin/cluster_name", "/0/origin/log_stream")]
    {
        for stream in std::mem::take(saved.get_mut(list)?.as_array_mut()?) {
            let names = [cluster_name, stream_name].into_iter().filter_map(|at| stream.pointer(at)?.as_str());
            // A relayed record does not keep its sender's name for it. Any key with that hash does until the next one.
            let stand_ins = (0..).map(|number| format!("unknown-{number}"));
            let key = names.chain([""]).map(str::to_owned).chain(stand_ins).find(is_routed_here)?;
            let streams = keyed.entry(key).or_insert_with(|| json!({ "lines": [], "records": [] }));
            streams[list].as_array_mut()?.push(stream);
        }
    }
    for streams in keyed.values_mut() {
        let context = STREAMS.tag(1, streams.to_string().into());
        *streams = json!({ "position": null, "context": context, "records_past_position": 0, "first_past_position": null });
    }
    Some(keyed)
}

/// Version 1 could leave out two fields of an origin.
fn origins_v2(state: &mut Value) -> Option<()> {
    match state {
        Value::Object(fields) if fields.contains_key("log_stream") && fields.contains_key("peers") => {
            fill_in(state, json!({ "namesake": 0, "former_cluster_name": null }))
        }
        Value::Object(fields) => fields.values_mut().try_for_each(origins_v2),
        Value::Array(items) => items.iter_mut().try_for_each(origins_v2),
        _ => Some(()),
    }
}

/// Saves kinds of evidence and tracks by name and not by position, renames three fields, and fills in those that
/// version 1 could leave out or did not have.
pub fn incidents_v2(fleet: &mut Value) -> Option<()> {
    let no_time = json!({ "secs": 0, "nanos": 0 });
    origins_v2(fleet)?;
    fleet.as_object_mut()?.remove("stream_named");
    fill_in(fleet, json!({ "backlogs": {} }))?;
    for stream in fleet.get_mut("streams").and_then(Value::as_array_mut).into_iter().flatten() {
        let start = stream.get_mut("start")?.take();
        stream["settings"] = if start[1].is_null() { Value::Null } else { settings_v2(&start[1]) };
        stream["start"] = start[0].clone();
    }
    for cluster in fleet.get_mut("clusters")?.as_array_mut()? {
        for member in
            cluster.pointer_mut("/roster/members").and_then(Value::as_array_mut).into_iter().flatten()
        {
            let starts = json!({
                "is_waiting": false, "is_awaited": false, "is_closing": false, "follows_removal": false,
                "last_exit": null, "repeats_by": null, "restarts": [],
            });
            fill_in(
                member,
                json!({ "was_ever_ready": false, "database": null, "reached_at": null, "node": null, "version": null, "earlier_version": null }),
            )?;
            fill_in(member, json!({ "settings": settings_v2(&Value::Null), "starts": starts }))?;
        }
        fill_in(
            cluster,
            json!({ "silent_for": no_time, "history": { "closed": [], "alarms_ended_at": [null, null] } }),
        )?;
        fill_in(cluster, json!({ "last_repeated_loss": null }))?;
        name_positions(cluster.get_mut("last_closed")?, &["Service", "Tls", "Auth", "Drift"])?;
        for incident in rename(cluster, "cases", "incidents")?.as_array_mut()? {
            fill_in(
                incident,
                json!({ "ongoing_as_of": null, "is_settling": false, "reported_reason": null, "reported_client": null }),
            )?;
            for cited in incident.get_mut("cited").and_then(Value::as_array_mut).into_iter().flatten() {
                fill_in(cited, json!({ "record_id": null }))?;
                rename(cited, "mark", "evidence_kind")?;
            }
            rename(incident, "last_grave", "last_critical")?;
            rename(incident, "told", "reported")?;
            rename(incident, "patience", "quiet_factor")?;
            let evidence = incident.get_mut("evidence")?;
            name_bits(rename(evidence, "marks", "kinds")?)?;
            fill_in(
                evidence,
                json!({ "is_heaviest_write": false, "has_hash_mismatch": false, "proofs": [] }),
            )?;
            fill_in(
                evidence,
                json!({ "heaviest_keys": null, "was_all_silent": false, "slow_links": [], "surges": null }),
            )?;
            for name in ["seconds", "failures"] {
                if let Some(seconds) = evidence.get_mut(name) {
                    let count = seconds["count"].clone();
                    fill_in(seconds, json!({ "most_in_window": count, "in_window": 0, "window_start": 0 }))?;
                }
            }
            for member in rename(evidence, "conduct", "by_member")?.as_array_mut()? {
                fill_in(member, json!({ "longest_lateness": no_time, "longest_fsync": no_time }))?;
                fill_in(member, json!({ "slow_logins": 0, "failed_starts": 0, "is_stuck": false }))?;
                name_bits(rename(member, "marks", "kinds")?)?;
            }
        }
    }
    Some(())
}

fn settings_v2(election_timeout: &Value) -> Value {
    json!({
        "name": null, "election_timeout": election_timeout, "data_dir": null, "quota_bytes": null, "client_url": null,
        "peer_url": null, "listen_peer_urls": null, "initial_members": null, "is_first_start": null,
        "client_tls": null, "peer_tls": null, "is_peer_tls_latest": null,
    })
}

fn name_bits(bits: &mut Value) -> Option<()> {
    const FROM_LOWEST: &str = "slow_request failed_request slow_write heavy_request compute_wait read_stall \
        slow_fsync late_heartbeat missed_tick lost_leader stepped_down elected transfer peer_lost peer_back stopped \
        restarted vanished crashed membership defrag alarm disarmed disk_full corrupt corrupt_alarm exhausted \
        mismatch tls auth drift";
    let set = bits.as_u64()?;
    *bits = FROM_LOWEST
        .split(' ')
        .zip(0..)
        .filter(|(_, bit)| set >> bit & 1 == 1)
        .map(|(name, _)| name)
        .collect();
    Some(())
}

/// Saves severities by name, not by position, and adds the link.
pub fn alerts_v2(incidents: &mut Value) -> Option<()> {
    for incident in incidents.as_object_mut()?.values_mut() {
        fill_in(incident.get_mut("latest")?, json!({ "generator_url": null }))?;
        name_positions(incident.get_mut("since")?, &["info", "warning", "critical"])?;
    }
    Some(())
}

/// Turns an array into an object with these keys, without the nulls.
fn name_positions(array: &mut Value, names: &[&str]) -> Option<()> {
    let items = names.iter().copied().zip(std::mem::take(array.as_array_mut()?));
    *array = items.filter(|(_, item)| !item.is_null()).collect();
    Some(())
}

/// Returns the field.
fn rename<'a>(object: &'a mut Value, from: &str, to: &str) -> Option<&'a mut Value> {
    let fields = object.as_object_mut()?;
    let value = fields.remove(from)?;
    Some(fields.entry(to).or_insert(value))
}

fn fill_in(object: &mut Value, defaults: Value) -> Option<()> {
    for (key, default) in defaults.as_object()? {
        object.as_object_mut()?.entry(key).or_insert_with(|| default.clone());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_become_the_names_that_version_1_gave_them() {
        let evidence = json!({ "marks": 1 | 1 << 21 | 1 << 30, "conduct": [] });
        let cases = json!([{ "last_grave": null, "told": null, "patience": 1, "evidence": evidence }]);
        let mut fleet =
            json!({ "clusters": [{ "last_closed": [null, null, ["t", 4], null], "cases": cases }] });
        incidents_v2(&mut fleet).unwrap();
        let cluster = &fleet["clusters"][0];
        assert_eq!(cluster["last_closed"], json!({ "Auth": ["t", 4] }));
        assert_eq!(cluster["incidents"][0]["evidence"]["kinds"], json!(["slow_request", "alarm", "drift"]));
    }
}
