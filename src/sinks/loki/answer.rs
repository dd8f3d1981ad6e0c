//! What Loki's answer to a push of one stream means for each entry.
//!
//! With a 400 Loki has usually stored the rest. The text names times and limits, not entries; the entries are
//! found from those. Where they cannot be, the push is refused as a whole, and so is split: Loki ignores an
//! entry that it has already.

use std::collections::BTreeSet;

use crate::delivery::{Entry, ErrorKind, Failure, Item, Outcome, Reason, Refusal};
use crate::loki::{
    METADATA_DISALLOWED, OVER_GRPC_LIMIT, TOO_FAR_BEHIND, TOO_LONG, TOO_NEW, TOO_OLD, refuses_entries,
};
use crate::record::Timestamp;
use crate::web::Reply;

/// Times are in microseconds.
const SECOND: i64 = 1_000_000;
/// Loki's nanoseconds overflow in 2262, and it calls a later time too old.
const MAX_TIME: i64 = i64::MAX / 1000;

const BAD_LABELS: [&str; 6] = [
    "parse labels",
    "parsing labels",
    "label names; limit",
    "label value too long",
    "label name too long",
    "missing required labels",
];

pub fn stated_line_limit(text: &str) -> Option<usize> {
    stated_numbers(text, TOO_LONG).next()
}

pub fn interpret(reply: &Reply, entries: &[Entry<'_>]) -> Outcome {
    let says = |words| reply.text.contains(words);
    let hold = |advice| reply.failure(ErrorKind::Config, advice);
    let of_stream = |failure| Failure { is_about_key: true, ..failure };
    Outcome::Failed(match reply.status.as_u16() {
        // Loki looks at the credentials and the tenant before it finds that there are no streams.
        status if entries.is_empty() && (status == 422 || says("at least one valid stream")) => {
            return Outcome::STORED;
        }
        260 => hold("Loki has ingestion blocked for this tenant and stores nothing"),
        200 if reply.text.trim_start().starts_with('<') => {
            hold("this is a web page, not Loki; check the URL")
        }
        401 if says("no org id") => hold("Loki wants a tenant: `--loki-tenant`, or `tenant_id`"),
        400 if says("unsupported path") => hold("for VictoriaLogs the URL ends in /insert/loki/api/v1/push"),
        400 if says(METADATA_DISALLOWED) => hold("remove `send_structured_metadata: true`"),
        400 if BAD_LABELS.into_iter().any(says) => of_stream(hold("change the sink's `labels`")),
        500 if says(OVER_GRPC_LIMIT) => reply.failure(ErrorKind::TooLarge, ""),
        429 if says("active stream limit") => of_stream(hold(
            "raise `max_global_streams_per_user` in Loki's limits_config, or use fewer `labels`",
        )),
        // The last entry that the ingester has refused sets the status, so a 400 can cover others that are
        // only over the rate.
        status if status == 429 && says("total ignored") || says("Per stream rate limit") => {
            of_stream(Failure { possibly_stored: true, ..reply.failure(ErrorKind::Throttled, "") })
        }
        status => match reply.usual_failure() {
            None => return Outcome::STORED,
            Some(failure) if status == 400 => match refusals(reply, entries) {
                Some(refusals) => return Outcome::Settled(refusals),
                None => failure,
            },
            // Loki has no other answer that is about single entries.
            Some(failure) if failure.kind == ErrorKind::Refused => hold(""),
            Some(failure) => failure,
        },
    })
}

/// For each entry, the reason and whether it was possibly stored all the same.
struct Verdicts(Vec<Option<(Reason, bool)>>);

impl Verdicts {
    fn mark(&mut self, entries: impl IntoIterator<Item = usize>, reason: &Reason, uncertain: bool) {
        for entry in entries {
            if self.0[entry].as_ref().is_none_or(|(_, was_uncertain)| *was_uncertain && !uncertain) {
                self.0[entry] = Some((reason.clone(), uncertain));
            }
        }
    }
}

/// The refused entries. `None` if the response does not show that entries are at fault, or which.
fn refusals(reply: &Reply, entries: &[Entry<'_>]) -> Option<Vec<Refusal>> {
    let (text, mut verdicts) = (&*reply.text, Verdicts(vec![None; entries.len()]));
    if !refuses_entries(text) || !after(text, " errors like: ").all(refuses_entries) {
        return None;
    }
    let times: Vec<i64> = entries.iter().map(|entry| entry.item.time.micros()).collect();
    let with_time = |matches: &dyn Fn(i64) -> bool| positions(&times, |&time| matches(time));

    if let Some(newest) = stated_times(text, TOO_OLD).filter(|time| *time <= MAX_TIME).max() {
        let oldest_taken = stated_times(text, "oldest acceptable timestamp is: ").max().unwrap_or(newest);
        let why = format!(
            "they are older than it accepts (the oldest acceptable time is {}). Stamp them with the time of \
             shipping (`--loki-timestamp now`, or `timestamp: now`), or set `reject_old_samples: false` in \
             Loki's limits_config",
            shown(oldest_taken)
        );
        let too_old = Reason { warn_once: true, ..Reason::new("too_old", why) };
        // Loki states whole seconds, and its limit falls somewhere within one.
        verdicts.mark(with_time(&|time| time < oldest_taken), &too_old, false);
        verdicts.mark(with_time(&|time| time < newest + SECOND), &too_old, true);
    }
    if let Some(oldest) = stated_times(text, TOO_NEW).min() {
        let why = format!("its time, {} or later, is too far ahead of Loki's clock", shown(oldest));
        verdicts.mark(with_time(&|time| time >= oldest), &Reason::new("too_new", why), false);
    }
    if let Some(limit) = stated_line_limit(text) {
        let why = format!("it is longer than Loki's `max_line_size` of {limit} bytes");
        let too_long = positions(entries, |entry| entry.item.record_bytes > limit);
        verdicts.mark(too_long, &Reason::new("too_long", why), false);
    }
    let overflowing = Reason::new("too_new", "its time is too far ahead for Loki");
    verdicts.mark(with_time(&|time| time > MAX_TIME), &overflowing, false);
    let unexplained = Reason::new("unexplained", reply.quote());
    if TOO_FAR_BEHIND.into_iter().any(|words| text.contains(words)) {
        let why = "they are too far behind the newest entry of their stream. Ship older logs first or under other \
                   labels, or stamp them with the time of shipping (`--loki-timestamp now`, or `timestamp: now`)";
        let (refused, uncertain) = too_far_behind(text, &times);
        verdicts.mark(refused, &Reason { warn_once: true, ..Reason::new("too_far_behind", why) }, uncertain);
        // The ingester's error replaces any error about entries that were dropped before they reached it.
        let hidden = entries.len().saturating_sub(stated_numbers(text, " out of ").next().unwrap_or(0));
        let now = reply
            .date
            .and_then(|date| jiff::Timestamp::try_from(date).ok())
            .unwrap_or_else(jiff::Timestamp::now);
        verdicts.mark(possibly_dropped(entries, hidden, now.as_microsecond()), &unexplained, true);
    }
    if !reply.whole || verdicts.0.iter().all(Option::is_none) {
        verdicts.mark(0..entries.len(), &unexplained, true);
    }
    let refusal = |(entry, verdict): (usize, Option<(Reason, bool)>)| {
        verdict.map(|(reason, possibly_delivered)| Refusal { entry, reason, possibly_delivered })
    };
    Some(verdicts.0.into_iter().enumerate().filter_map(refusal).collect())
}

/// The candidates for `count` entries that were dropped as too old, too new or too long, by limits that are not
/// known. Whatever those are, the entries are among the `count` oldest, newest and longest.
fn possibly_dropped(entries: &[Entry<'_>], count: usize, now: i64) -> BTreeSet<usize> {
    // How far an entry is past the strictest limit that a Loki can sensibly have.
    let excesses: [&dyn Fn(&Item) -> i64; 3] =
        [&|item| now - 600 * SECOND - item.time.micros(), &|item| item.time.micros() - now, &|item| {
            item.record_bytes as i64 - super::MIN_LINE_BYTES as i64
        }];
    let mut candidates = BTreeSet::new();
    for excess in excesses {
        let mut past_limit = positions(entries, |entry| excess(entry.item) > 0);
        past_limit.sort_by_key(|&entry| -excess(entries[entry].item));
        candidates.extend(past_limit.into_iter().take(count));
    }
    if candidates.len() < count { (0..entries.len()).collect() } else { candidates }
}

/// The entries, and whether they are only candidates. Loki lists ten and counts the rest.
fn too_far_behind(text: &str, times: &[i64]) -> (Vec<usize>, bool) {
    let listed: BTreeSet<i64> = after(text, "entry with timestamp ").filter_map(go_time).collect();
    let ignored = stated_numbers(text, "total ignored: ").next();
    let mut refused = positions(times, |time| listed.contains(time));
    if Some(refused.len()) != ignored {
        // The limit moves on with each entry that is accepted, so it can be behind any earlier one of this push.
        let mut limit =
            stated_times(text, "oldest acceptable timestamp is: ").max().map_or(i64::MAX, |at| at + SECOND);
        refused = positions(times, |&time| {
            limit = limit.max(time);
            time < limit || listed.contains(&time)
        });
    }
    let is_uncertain = Some(refused.len()) != ignored;
    (refused, is_uncertain)
}

fn positions<T>(items: &[T], mut matches: impl FnMut(&T) -> bool) -> Vec<usize> {
    (0..items.len()).filter(|&index| matches(&items[index])).collect()
}

fn after<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(words).skip(1)
}

fn stated_numbers<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = usize> {
    after(text, words).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

fn stated_times<'a>(text: &'a str, words: &'a str) -> impl Iterator<Item = i64> {
    after(text, words).filter_map(|rest| micros(rest.split([',', ';', '\'', ' ', '\n']).next()?))
}

/// As in `2026-12-25 06:21:01.702461 +0000 UTC`.
fn go_time(text: &str) -> Option<i64> {
    let mut words = text.split(' ');
    micros(&format!("{}T{}{}", words.next()?, words.next()?, words.next()?))
}

fn micros(time: &str) -> Option<i64> {
    time.parse().ok().map(jiff::Timestamp::as_microsecond)
}

fn shown(micros: i64) -> String {
    format!("{:.19}Z", Timestamp::from_micros(micros))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60 * SECOND;

    fn complaint(listed_minutes: &[i64], cutoff_minute: i64, ignored: usize, total: usize) -> String {
        let line = |minute: &i64| {
            let (time, cutoff) = (shown(minute * MINUTE), shown(cutoff_minute * MINUTE));
            format!(
                "entry with timestamp {} {} +0000 UTC ignored, reason: 'entry too far behind, entry timestamp \
                 is: {time}, oldest acceptable timestamp is: {cutoff}',\n",
                &time[..10],
                &time[11..19]
            )
        };
        let lines: String = listed_minutes.iter().map(line).collect();
        format!("{lines}user 'fake', total ignored: {ignored} out of {total} for stream: {{job=\"etcd\"}}")
    }

    fn behind(text: &str, minutes: &[i64]) -> (Vec<usize>, bool) {
        too_far_behind(text, &minutes.iter().map(|minute| minute * MINUTE).collect::<Vec<_>>())
    }

    #[test]
    fn an_old_entry_before_the_limit_moved_was_stored() {
        assert_eq!(behind(&complaint(&[11], 140, 1, 4), &[10, 200, 11, 190]), (vec![2], false));
    }

    #[test]
    fn candidates_are_certain_when_there_are_as_many_as_loki_counts() {
        let minutes = [10, 11, 12, 150, 400, 160];
        assert_eq!(behind(&complaint(&[10], 140, 4, 6), &minutes), (vec![0, 1, 2, 5], false));
    }

    #[test]
    fn more_candidates_than_loki_counts_are_possibly_delivered() {
        let minutes = [10, 11, 200, 190, 180, 210];
        assert_eq!(behind(&complaint(&[10], 140, 3, 6), &minutes), (vec![0, 1, 3, 4], true));
    }
}
