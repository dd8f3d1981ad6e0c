//! The one list of a record's fields, in output order.
//!
//! A row is a field's meaning, which the schema shows, and then `name: kind(place)`. The place is in
//! [`super::Fields`], or in [`super::Origin`] for the rows under `origin`. `a?.b` is a place in a group that
//! is present or absent as a whole.
//!
//! The accessor (`by_name.rs`), the JSON encoder and the decoder each expand the table, and each has a
//! function for every kind:
//!
//! | Kind | The place holds |
//! |---|---|
//! | `text`, `object` | A span of escaped text, or of an object's members |
//! | `word` | A `&'static str` that `codecs/decode/words.rs` knows |
//! | `integer`, `ordinal` | A `u64`. An ordinal of 0 is absent |
//! | `flag` | A `bool`, which is absent unless it is true |
//! | `time`, `millis` | A `Timestamp`, a `Duration` |
//! | `record_id`, `member_id`, `level`, `tags`, `record_type`, `problem` | The type of that name |
//! | `peer_name`, `peer_address` | Nothing, and a span. The origin's entry for `peer_id` fills in for them |
//! | `plain`, `labels` | In an origin: a `String`, a map |

/// Calls the macro `$expand` with three lists of rows: those before the origin's, the origin's, and the rest.
/// Each row is `{ name kind (place) [required] (meaning) }`.
macro_rules! field_table {
    ($expand:ident) => {
        $crate::record::table::rows! {
            $expand
            record {
                /// RFC 3339 in UTC, with microseconds
                timestamp: time(timestamp) required;
                /// `debug`, `info`, `warn`, `error`, `panic` or `fatal`
                level: level(level) required;
                /// zap's `msg`, or capnslog's text after the package; otherwise the line without wrapper,
                /// time and level
                message: text(message) required;
                /// The same in every version and format, such as `request.slow_apply`. `unknown` if the
                /// catalogue lacks the message, `foreign` if etcd did not write it
                event_name: word(event_name) required;
                /// What the line shows; the list may be empty. `etcdship explain` describes each tag and event
                tags: tags(tags) required;
                /// The line's main duration
                duration_ms: millis(duration);
                /// When that duration began
                started_at: time(started_at);
                /// Joins the apply, trace and stats lines of one slow request. It is the `record_id` of the
                /// first of them
                request_id: record_id(request.id);
                /// `true` on that first line only. Count these to count requests
                request_primary: flag(request.primary);
                /// `range`, `put`, `txn`, `delete_range`, `compact`, `lease_grant`, `authenticate`, …, or
                /// `other`
                request_op: word(request.op);
                /// The first key. A control character, or a byte that is not UTF-8, is written as `\x00`
                request_key: text(request.key);
                /// The end of the range, spelt like `request_key`
                request_range_end: text(request.range_end);
                /// The request's size; on an apply line, that of its values
                request_bytes: integer(request.bytes);
                /// The response's size. Absent where etcd logs `-1`
                response_bytes: integer(request.response_bytes);
                /// How many keys the response counts. Absent where etcd logs `-1`
                response_count: integer(request.response_count);
                /// Where the client connected from
                client_address: text(request.client_address);
                /// The user who asked
                client_user: text(request.client_user);
                /// What a client of the API server calls itself
                user_agent: text(request.user_agent);
                /// The HTTP status of the API server's answer
                status_code: integer(request.status_code);
                /// The step of a trace that took longest
                slowest_step: text(slowest_step?.name);
                /// The time of that step
                slowest_step_ms: millis(slowest_step?.duration);
                /// `get`, `list`, `count`, `create`, `update` or `delete`; at the API server also `patch`,
                /// `watch` and `deletecollection`
                k8s_verb: word(k8s_verb);
                /// The API group of the Kubernetes object behind the key. The core group is absent
                k8s_group: text(k8s_group);
                /// That object's resource, by its name in the API
                k8s_resource: text(k8s_resource);
                /// That object's namespace
                k8s_namespace: text(k8s_namespace);
                /// That object's name
                k8s_name: text(k8s_name);
                /// The kind of error, such as `leader_changed`, `deadline_exceeded` or `no_space`
                error_type: word(error_type);
                /// The error's text
                error_message: text(error_message);
                /// zap's stack, or the dump of a crash
                stacktrace: text(stacktrace);
                /// The incident that the record is evidence for, or reports. It stays the same as the incident grows
                incident_id: record_id(incident_stamp?.id);
                /// The incident's kind as known at this record, such as `quorum_loss` or `latency`
                incident_kind: word(incident_stamp?.kind);
                /// `info`, `warning` or `critical`, as known at this record
                incident_severity: word(incident_stamp?.severity);
                /// On an incident event only: all that is known of the incident so far
                incident: object(incident);
                /// On a `sample` only: what the member's endpoints and its host showed
                sample: object(sample);
                /// The leader, as last stated in the stream. Absent while there is none
                leader_id: member_id(leader_id);
                /// The latest term stated in the stream
                raft_term: integer(raft_term);
                /// The other member that the line is about
                peer_id: member_id(peer_id);
                /// That member's name
                peer_name: peer_name();
                /// That member's host and port
                peer_address: peer_address(peer_address);
                /// As logged; capnslog's package
                logger: text(logger);
                /// The place in etcd's source, as logged
                caller: text(caller);
                /// Every original field that has no place of its own here, names and values untouched. For a
                /// line of text, the values in its sentence, under zap's names
                etcd: object(etcd);
                /// What is wrong with a damaged record: `truncated`, its start or end is missing; `too_long`, it was
                /// cut at the size limit or to fit its destination; `too_many_lines`, it was cut at the limit on lines;
                /// `too_deep`, a value is nested too deeply and kept as text; `invalid_utf8`, bad bytes were replaced
                /// with U+FFFD; `invalid_json`, the JSON breaks part-way, and the rest is in `etcd.unparsed`;
                /// `invalid_time`, `ts` cannot be read and is kept in `etcd`. The fields that can be read are filled in
                /// as usual
                parse_problem: problem(parse_problem);
                /// On a `gap`: the fewest bytes that were lost, where it is known
                lost_bytes: integer(lost_bytes);
                /// On a `gap`: the fewest records that were lost, where it is known
                lost_records: integer(lost_records);
                /// After `condense`: how many records of the input a `summary` or a joined request stands for
                line_count: integer(condensed?.line_count);
                /// On a `summary`: the `record_id` of the line that was repeated, which `line_count` leaves
                /// out
                repeat_of: record_id(condensed?.repeat_of);
                /// On a `summary`: the time of the first repeat. `timestamp` is that of the last
                first_timestamp: time(condensed?.first_timestamp);
                /// `log`, read from the input; `incident`, an event that etcdship adds; `gap`, a known loss;
                /// `summary`, the repeats of a line; `heartbeat`, a sign of life; or `sample`, a member's metrics
                record_type: record_type(record_type) required;
                /// 32 hex digits to deduplicate on. For a line of a file or standard input, it is the XXH3-128 hash of
                /// four little-endian 64-bit numbers: the high and the low half of the XXH3-128 hash of the record's
                /// text (with wrappers, before masking, without its line end); the XXH3-64 hash of the file's first
                /// line, without its newline; and the record's offset in the uncompressed file. So it survives a
                /// restart, a rename and compression, and identical lines differ. A pushed line keeps its id when its
                /// request is retried or its Kafka message is read again. A joined request has the id of its first
                /// line, and a summary's derives from its count, its time and the id of one repeat
                record_id: record_id(record_id) required;
            }
            origin {
                /// The cluster's name, from the configuration, the sender or an envelope
                cluster_name: plain(cluster_name);
                /// Strings: the configured labels, and any that `envelope_labels` keeps
                labels: labels(labels);
                /// The cluster's id once it is learned, in etcd's hex, without padding
                cluster_id: member_id(cluster_id);
                /// The id of the member whose log it is, once it is learned, in the same hex
                member_id: member_id(member_id);
                /// That member's name
                member_name: plain(member_name);
                /// That member's version
                etcd_version: plain(etcd_version);
                /// The node on which etcd runs, from the wrapper, the configuration or the path
                node_name: plain(place.node_name);
                /// The namespace of etcd's pod
                pod_namespace: plain(place.pod_namespace);
                /// The name of etcd's pod
                pod_name: plain(place.pod_name);
                /// The name of etcd's container
                container_name: plain(place.container_name);
                /// The member's log, across rotations and restarts
                log_stream: plain(log_stream) required;
                /// The file, with its path inside any archive. Absent for standard input
                log_file: plain(log_file);
            }
            record {
                /// The record's first line in that file, from 1
                log_line: ordinal(log_line);
            }
        }
    };
}

macro_rules! rows {
    ($expand:ident $($owner:ident {
        $($(#[doc = $meaning:literal])+ $name:ident: $kind:ident $place:tt $($required:ident)?;)+
    })+) => {
        $expand! { $([$({ $name $kind $place [$($required)?] (concat!($($meaning),+)) })+])+ }
    };
}

/// What is at a place of the table, as an `Option` whether or not the place is one.
macro_rules! at {
    ($owner:expr, ()) => {
        ()
    };
    ($owner:expr, ($group:ident ? . $member:ident)) => {
        match &$owner.$group {
            Some(group) => group.$member.into(),
            None => None,
        }
    };
    ($owner:expr, ($($member:ident).+)) => {
        $owner.$($member).+.into()
    };
}

pub(crate) use {at, field_table, rows};
