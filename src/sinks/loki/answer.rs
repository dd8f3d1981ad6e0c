//! What Loki's answer to a push of one stream means for each entry.
//!
//! With a 400 Loki has usually stored the rest, so a push is never sent again after one. The text
//! names times and limits, not entries; the entries are found from those.

use std::collections::BTreeSet;

use crate::record::Timestamp;
use crate::sinks::delivery::{Answer, Entry, Failure, Reason, Refusal, Trouble};
use crate::sinks::web::Reply;

/// Times are in microseconds.
const SECOND: i64 = 1_000_000;
/// Loki's defaults, for the cases in which its answer does not state a limit.
const USUAL_WINDOW: i64 = 3600 * SECOND;
const USUAL_LONGEST_LINE: usize = 256 << 10;

pub fn interpret(reply: &Reply, entries: &[Entry<'_>]) -> Answer {
    let says = |words| reply.text.contains(words);
    let hold = |advice| reply.failure(Trouble::Setup, advice);
    Answer::Failed(match reply.status.as_u16() {
        260 => hold("Loki has ingestion blocked for this tenant and stores nothing"),
        200 if reply.text.trim_start().starts_with('<') => {
            hold("this is a web page, not Loki; check the URL")
        }
        401 if says("no org id") => hold("Loki wants a tenant: `--loki-tenant`, or `tenant_id`"),
        400 if says("this feature is disallowed") => hold("set `send_structured_metadata: false`"),
        400 if [
            "parse labels",
            "parsing labels",
            "label names; limit",
            "label value too long",
            "label name too long",
            "missing required labels",
        ]
        .into_iter()
        .any(says) =>
        {
            hold("change the sink's `labels`")
        }
        500 if says("larger than max") => reply.failure(Trouble::TooLarge, ""),
        429 if says("total ignored") => {
            Failure { possibly_stored: true, ..reply.failure(Trouble::Throttled, "") }
        }
        status => match reply.usual_failure() {
            None => return Answer::STORED,
            Some(failure) if status == 400 && failure.trouble == Trouble::Refused => {
                return Answer::Settled(refusals(reply, entries));
            }
            // Loki has no other answer that is about single entries.
            Some(failure) if failure.trouble == Trouble::Refused => hold(""),
            Some(failure) => failure,
        },
    })
}

/// For each entry, the reason and whether it was possibly stored all the same.
struct Verdicts(Vec<Option<(Reason, bool)>>);

impl Verdicts {
    fn mark(&mut self, entries: impl IntoIterator<Item = usize>, reason: &Reason, doubtful: bool) {
        for entry in entries {
            if self.0[entry].as_ref().is_none_or(|(_, was_doubtful)| *was_doubtful && !doubtful) {
                self.0[entry] = Some((reason.clone(), doubtful));
            }
        }
    }
}

fn refusals(reply: &Reply, entries: &[Entry<'_>]) -> Vec<Refusal> {
    let (text, mut verdicts) = (&*reply.text, Verdicts(vec![None; entries.len()]));
    let times: Vec<i64> = entries.iter().map(|entry| entry.item.time.micros()).collect();
    let reason = |kind, warn_once, text: String| Reason { kind, text: text.into(), warn_once };
    let with_time = |matches: &dyn Fn(i64) -> bool| positions(&times, |&time| matches(time));
    let longer_than = |limit| positions(entries, |entry| entry.line().len() > limit);

    if let Some(newest) = stated_times(text, "timestamp too old: ").max() {
        let oldest_taken = stated_times(text, "oldest acceptable timestamp is: ").max().unwrap_or(newest);
        let too_old = reason(
            "too_old",
            true,
            format!(
                "they are older than it accepts (the oldest acceptable time is {}). Stamp them with the time of \
             shipping (`--loki-timestamp now`, or `timestamp: now`), or set `reject_old_samples: false` in \
             Loki's limits_config",
                shown(oldest_taken)
            ),
        );
        // Loki states whole seconds, and its limit falls somewhere within one.
        verdicts.mark(with_time(&|time| time < oldest_taken), &too_old, false);
        verdicts.mark(with_time(&|time| time < newest + SECOND), &too_old, true);
    }
    if let Some(oldest) = stated_times(text, "timestamp too new: ").min() {
        let why = format!("its time, {} or later, is too far ahead of Loki's clock", shown(oldest));
        verdicts.mark(with_time(&|time| time >= oldest), &reason("too_new", false, why), false);
    }
    if let Some(limit) = stated_numbers(text, "ax entry size '").next() {
        let why = format!("it is longer than Loki's `max_line_size` of {limit} bytes");
        verdicts.mark(longer_than(limit), &reason("too_long", false, why), false);
    }
    if text.contains("entry too far behind") || text.contains("entry out of order") {
        let behind = reason(
            "too_far_behind",
            true,
            "they are too far behind the newest entry of their stream. Ship older logs first or under other \
             labels, or stamp them with the time of shipping (`--loki-timestamp now`, or `timestamp: now`)"
                .into(),
        );
        let (refused, doubtful) = too_far_behind(text, &times);
        verdicts.mark(refused, &behind, doubtful);
        if stated_numbers(text, " out of ").next() != Some(entries.len()) {
            // This complaint hides those about entries that were dropped before they got that far.
            let hidden = reason("unexplained", false, reply.quote());
            let now = Timestamp::now().micros();
            verdicts.mark(longer_than(USUAL_LONGEST_LINE), &hidden, true);
            verdicts.mark(with_time(&|time| time > now), &hidden, true);
        }
    }
    let unexplained = text.split(" errors like: ").skip(1).any(|complaint| {
        !["timestamp too old", "timestamp too new", "ax entry size"]
            .iter()
            .any(|known| complaint.contains(known))
    });
    if unexplained || !reply.whole || verdicts.0.iter().all(Option::is_none) {
        verdicts.mark(0..entries.len(), &reason("unexplained", false, reply.quote()), true);
    }
    let refusal = |(entry, verdict): (usize, Option<(Reason, bool)>)| {
        verdict.map(|(reason, possibly_delivered)| Refusal { entry, reason, possibly_delivered })
    };
    verdicts.0.into_iter().enumerate().filter_map(refusal).collect()
}

/// The entries, and whether they are only candidates. Loki lists ten and counts the rest, so a
/// guess is taken as right when its count agrees.
fn too_far_behind(text: &str, times: &[i64]) -> (Vec<usize>, bool) {
    let listed: BTreeSet<i64> = after(text, "entry with timestamp ").filter_map(go_time).collect();
    let cutoffs: Vec<i64> = stated_times(text, "oldest acceptable timestamp is: ").collect();
    let first_listed = times.iter().position(|time| listed.contains(time)).unwrap_or(0);
    // The limit moves on with each entry that is accepted, so it can be behind one of this push.
    let older_than = |from: usize, cutoff: i64, window: i64| {
        let mut newest = 0;
        let mut behind = positions(times, |&time| {
            newest = time.max(newest);
            time < cutoff || time < newest - window || listed.contains(&time)
        });
        behind.retain(|&entry| entry >= from);
        behind
    };
    let earliest_cutoff = cutoffs.first().copied().unwrap_or(0);
    let latest_cutoff = cutoffs.last().map_or(i64::MAX, |cutoff| cutoff + SECOND);
    let guesses = [
        positions(times, |time| listed.contains(time)),
        older_than(first_listed, earliest_cutoff, USUAL_WINDOW),
        older_than(first_listed, latest_cutoff, USUAL_WINDOW),
        older_than(first_listed, latest_cutoff, 0),
    ];
    let ignored = stated_numbers(text, "total ignored: ").next();
    let saw_all = stated_numbers(text, " out of ").next() == Some(times.len());
    match guesses.into_iter().find(|guess| saw_all && Some(guess.len()) == ignored) {
        Some(refused) => (refused, false),
        None => (older_than(0, latest_cutoff, 0), true),
    }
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
    fn unlisted_entries_are_found_by_their_count() {
        let minutes = [10, 11, 12, 150, 400, 160, 390];
        assert_eq!(behind(&complaint(&[10], 140, 4, 7), &minutes), (vec![0, 1, 2, 5], false));
    }

    #[test]
    fn a_count_that_fits_no_guess_leaves_candidates() {
        let minutes = [10, 11, 200, 190, 180, 210];
        assert_eq!(behind(&complaint(&[10], 140, 3, 6), &minutes), (vec![0, 1, 3, 4], true));
    }
}
