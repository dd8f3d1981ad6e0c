//! Detects whether entries are newest first, as most stores give them, and sorts them oldest first.

use std::cmp::Ordering;
use std::time::Duration;

use foldhash::HashMap;

use super::Placed;
use super::times::Times;
use crate::etcd::time::Calendar;
use crate::record::Timestamp;

/// The direction is decided after this many entries, or after `ENOUGH_STEPS` changes of time.
const MAX_SAMPLED: usize = 256;
const ENOUGH_STEPS: usize = 16;
/// etcd's goroutines take the time before they take turns to write, so a few of its lines can be out of order.
const MIN_STEPS_BACK_IN_A_LOG: usize = 8;
/// For the same reason, entries that go back in time by no more than this keep their order.
const MAX_JITTER: Duration = Duration::from_secs(1);

/// How time moves from each of the first entries of a text to the next.
#[derive(Default)]
pub struct Order {
    forward: usize,
    back: usize,
    sampled: usize,
    is_from_store: bool,
    /// Whether any entry names its member, so that entries of other members may follow.
    pub names_members: bool,
}

impl Order {
    pub fn of<'a>(entries: impl Iterator<Item = &'a [u8]>, calendar: &Calendar) -> Self {
        let (mut order, mut previous, mut entries) = (Self::default(), None, entries);
        while let Some(entry) = entries.next().filter(|_| !order.has_seen_enough()) {
            order.sampled += 1;
            let Some(times) = Times::of(entry, calendar) else { continue };
            order.is_from_store |= times.is_from_store;
            order.names_members |= times.names_member;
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

    /// Whether the entries are from a store, and too few to be sure of the direction.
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

/// An entry with the times that it is sorted by.
struct Timed {
    placed: Placed,
    stored_at: Option<Timestamp>,
    written_at: Option<Timestamp>,
    member: u64,
}

/// Oldest first. Each member's entries end up in the order in which they were written, and members are merged by their
/// lines' own times, as a store's may be when an agent read them.
pub fn sort(entries: &mut Vec<Placed>, calendar: &Calendar) {
    let timed = |placed: Placed| {
        let times = Times::of(&placed.entry.line, calendar);
        let of_line = times.filter(|times| times.is_from_store).map(|times| times.outer);
        let member = Times::member_of(&placed.entry, calendar);
        Timed {
            stored_at: placed.entry.time.or(of_line),
            written_at: times.and_then(|it| it.exact),
            member,
            placed,
        }
    };
    let mut timed: Vec<Timed> = entries.drain(..).map(timed).collect();
    if is_newest_first(&timed, calendar) {
        timed.reverse();
        // Elasticsearch lists hits of one time as they were indexed, in either direction.
        if timed
            .first()
            .is_some_and(|first| memchr::memmem::find(&first.placed.entry.line, b"\"_source\"").is_some())
        {
            timed.chunk_by_mut(is_tie).for_each(<[Timed]>::reverse);
        }
    }
    let mut stored_at = None;
    for entry in &mut timed {
        stored_at = entry.stored_at.or(stored_at);
        entry.stored_at = stored_at;
    }
    if goes_back(timed.iter().filter_map(|entry| entry.stored_at)) {
        timed.sort_by_key(|entry| entry.stored_at);
    }
    order_ties(&mut timed);
    let is_exact = Vec::from_iter(timed.iter().map(|entry| entry.written_at.is_some()));
    make_monotonic(&mut timed);
    if goes_back(
        timed.iter().zip(&is_exact).filter_map(|(entry, &is_exact)| entry.written_at.filter(|_| is_exact)),
    ) {
        timed.sort_by_key(|entry| entry.written_at);
    }
    entries.extend(timed.into_iter().map(|entry| entry.placed));
}

fn goes_back(times: impl Iterator<Item = Timestamp> + Clone) -> bool {
    times.clone().zip(times.skip(1)).any(|(earlier, later)| earlier.since(later) > MAX_JITTER)
}

fn is_newest_first(timed: &[Timed], calendar: &Calendar) -> bool {
    // A store lists stream after stream, in any order, so only steps within one tell the direction.
    let times = || timed.iter().filter_map(|entry| Some((entry.stored_at?, &entry.placed.entry.labels)));
    let count = |step: Ordering| {
        let pairs = times().zip(times().skip(1));
        pairs.filter(|(earlier, later)| later.0.cmp(&earlier.0) == step && earlier.1 == later.1).count()
    };
    match count(Ordering::Less).cmp(&count(Ordering::Greater)) {
        Ordering::Equal => {
            timed.is_sorted_by(|earlier, later| earlier.placed.entry.labels == later.placed.entry.labels)
                && Order::of(timed.iter().map(|entry| &entry.placed.entry.line[..]), calendar)
                    .is_newest_first()
        }
        unequal => unequal == Ordering::Greater,
    }
}

fn is_tie(earlier: &Timed, later: &Timed) -> bool {
    earlier.stored_at.is_some() && earlier.stored_at == later.stored_at
}

/// A store may list entries of one time oldest first even when it lists newest first, or in no order at all.
fn order_ties(timed: &mut [Timed]) {
    let count = |step: Ordering| {
        let is_step = |pair: &&[Timed]| {
            let times = pair[0].written_at.zip(pair[1].written_at);
            is_tie(&pair[0], &pair[1])
                && pair[0].member == pair[1].member
                && times.is_some_and(|(a, b)| b.cmp(&a) == step)
        };
        timed.windows(2).filter(is_step).count()
    };
    let (forward, back) = (count(Ordering::Greater), count(Ordering::Less));
    if back < MIN_STEPS_BACK_IN_A_LOG || forward > 3 * back {
        return;
    }
    for ties in timed.chunk_by_mut(is_tie) {
        match back > 3 * forward {
            true => ties.reverse(),
            false => ties.sort_by_key(|entry| entry.written_at),
        }
    }
}

/// Gives each entry a time to merge by that keeps its member's order. One without a time stays behind the one before
/// it, and none is later than one that follows it, which also takes care of a wrong date.
fn make_monotonic(timed: &mut [Timed]) {
    let mut previous = HashMap::<u64, Option<Timestamp>>::default();
    for entry in timed.iter_mut() {
        let previous = previous.entry(entry.member).or_default();
        *previous = entry.written_at.or(*previous);
        entry.written_at = *previous;
    }
    let mut earliest = HashMap::<u64, Option<Timestamp>>::default();
    for entry in timed.iter_mut().rev() {
        let earliest = earliest.entry(entry.member).or_default();
        *earliest = earliest.iter().chain(&entry.written_at).min().copied();
        entry.written_at = earliest.or(entry.stored_at);
    }
}
