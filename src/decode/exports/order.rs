//! Most stores give the newest line first.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Placed;
use crate::decode::envelope::{Content, Envelope, Expected, Opener};
use crate::decode::wrappers::loki_labels;
use crate::etcd::own_record;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Timestamp};

/// The order is judged from so many entries at most, or so many changes of time.
const MAX_SAMPLED: usize = 256;
const ENOUGH_STEPS: usize = 16;
/// etcd's goroutines take the time before they take turns to write, so a few of its lines can be out of order.
const MIN_STEPS_BACK_IN_A_LOG: usize = 8;

/// How time moves from each of the first entries of a text to the next.
#[derive(Default)]
pub struct Order {
    forward: usize,
    back: usize,
    sampled: usize,
    is_from_store: bool,
}

impl Order {
    pub fn of<'a>(entries: impl Iterator<Item = &'a [u8]>, calendar: &Calendar) -> Self {
        let (mut order, mut previous, mut entries) = (Self::default(), None, entries);
        while let Some(entry) = entries.next().filter(|_| !order.has_seen_enough()) {
            order.sampled += 1;
            let Some(times) = Times::of(entry, calendar) else { continue };
            order.is_from_store |= times.is_from_store;
            match previous.replace(times.key()).map(|previous| times.key().cmp(&previous)) {
                Some(Ordering::Greater) => order.forward += 1,
                Some(Ordering::Less) => order.back += 1,
                _ => {}
            }
        }
        order
    }

    fn has_seen_enough(&self) -> bool {
        self.forward > self.back + 3
            || self.forward + self.back == ENOUGH_STEPS
            || self.sampled == MAX_SAMPLED
    }

    /// Whether these are out of a store, and so few that more of them could change the verdict.
    pub fn is_open(&self) -> bool {
        self.is_from_store && !self.has_seen_enough()
    }

    pub fn is_newest_first(&self) -> bool {
        match self.is_from_store {
            true => self.back > 2 * self.forward,
            false => self.back >= MIN_STEPS_BACK_IN_A_LOG && self.back > 3 * self.forward,
        }
    }
}

/// A store's time may be coarse, or be that of a whole batch, so the line's own breaks ties.
#[derive(Clone, Copy)]
struct Times {
    outer: Timestamp,
    inner: Option<Timestamp>,
    is_from_store: bool,
}

impl Times {
    fn of(entry: &[u8], calendar: &Calendar) -> Option<Self> {
        let text = simdutf8::basic::from_utf8(entry).ok()?;
        let mut times = None;
        if !text.starts_with("{\"level\":\"") && !own_record::is_record(text) {
            let opener = Opener { calendar, expected: Expected::Envelope };
            opener.open(text, &Envelope::default(), &mut |envelope, content, _| {
                let inner = match &content {
                    Content::Lines(line, _) => first_time(line, calendar),
                    Content::Record(json) => first_time(json, calendar),
                };
                let is_from_store = !matches!(envelope.time, Some((_, Clock::Wrapper)));
                let outer = envelope.time.map(|(time, _)| time).or(inner);
                times = outer.map(|outer| Self { outer, inner, is_from_store });
            });
        }
        times.or_else(|| {
            let past_labels =
                || loki_labels(Written::split(text)?.1.strip_prefix(' ')?, &mut Envelope::default());
            let line = past_labels();
            let inner = line.and_then(|line| first_time(line, calendar));
            Some(Self { outer: first_time(text, calendar)?, inner, is_from_store: line.is_some() })
        })
    }

    fn key(self) -> (Timestamp, Timestamp) {
        (self.outer, self.inner.unwrap_or(self.outer))
    }
}

fn first_time(text: &str, calendar: &Calendar) -> Option<Timestamp> {
    /// A line's time, or its wrapper's, is near its start.
    const SEARCHED_BYTES: usize = 256;
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[ T][0-9]{2}:").expect("a valid pattern")
    });
    let found = TIME.find(&text.as_bytes()[..text.len().min(SEARCHED_BYTES)])?;
    Some(calendar.resolve(Written::split(&text[found.start()..])?.0))
}

/// Oldest first. Entries of one time end up in the order in which they were written.
pub fn sort(entries: &mut Vec<Placed>, calendar: &Calendar) {
    let time_of = |placed: &Placed| {
        let of_line = || Times::of(&placed.entry.line, calendar).filter(|times| times.is_from_store);
        placed.entry.time.or_else(|| of_line().map(|times| times.outer))
    };
    let mut timed: Vec<_> = entries.drain(..).map(|placed| (time_of(&placed), placed)).collect();
    // A store lists stream after stream, in any order, so only steps within one tell the direction.
    let times = || timed.iter().filter_map(|(time, placed)| Some(((*time)?, &placed.entry.labels)));
    let count = |step: Ordering| {
        let pairs = times().zip(times().skip(1));
        pairs.filter(|(earlier, later)| later.0.cmp(&earlier.0) == step && earlier.1 == later.1).count()
    };
    let (forward, back) = (count(Ordering::Greater), count(Ordering::Less));
    let lines = timed.iter().map(|(_, placed)| &placed.entry.line[..]);
    let is_newest_first = match forward.cmp(&back) {
        Ordering::Equal => {
            let is_one_list =
                timed.is_sorted_by(|earlier, later| earlier.1.entry.labels == later.1.entry.labels);
            is_one_list && Order::of(lines, calendar).is_newest_first()
        }
        unequal => unequal == Ordering::Less,
    };
    if is_newest_first {
        timed.reverse();
    }
    // An entry without a time stays behind the one before it.
    let mut latest = None;
    for (time, _) in &mut timed {
        latest = time.or(latest);
        *time = latest;
    }
    timed.sort_by_key(|(time, _)| *time);
    entries.extend(timed.into_iter().map(|(_, placed)| placed));
}
