//! Streams by name, with eviction of idle ones.

use std::time::Duration;

use foldhash::HashMap;

/// Limit: Pushed streams whose identity one decoder remembers, for lines and for relayed records each. The eighth that
/// has been silent longest is forgotten, and learned again from later lines.
const MAX_STREAMS: usize = 8192;
/// Limit: Silence for which a pushed stream's identity is remembered. It is forgotten, and learned again from later
/// lines.
///
/// It is long because a member logs its name and its peers only when it starts.
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub struct StreamTable<T> {
    slots: HashMap<String, usize>,
    /// Each with its name, and the time of the last visit.
    entries: Vec<(String, u64, T)>,
    /// As of the last sweep.
    seconds: u64,
    /// Working space.
    wanted: String,
}

impl<T> Default for StreamTable<T> {
    fn default() -> Self {
        Self { slots: HashMap::default(), entries: Vec::new(), seconds: 0, wanted: String::new() }
    }
}

impl<T> StreamTable<T> {
    /// The slot holds until the next sweep. `make` is given a name that no other cluster's stream has.
    pub fn find_or_add(
        &mut self,
        cluster_name: Option<&str>,
        stream: &str,
        make: impl FnOnce(&str) -> T,
    ) -> usize {
        self.wanted.clear();
        self.wanted.extend([cluster_name.unwrap_or_default(), "\n", stream]);
        let name = self.wanted.as_str();
        self.slots.get(name).copied().unwrap_or_else(|| {
            self.slots.insert(name.to_owned(), self.entries.len());
            self.entries.push((name.to_owned(), self.seconds, make(name)));
            self.entries.len() - 1
        })
    }

    #[inline]
    pub fn visit(&mut self, slot: usize) -> &mut T {
        let (_, visited, entry) = &mut self.entries[slot];
        *visited = self.seconds;
        entry
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(.., entry)| entry)
    }

    pub fn is_crowded(&self) -> bool {
        self.len() > MAX_STREAMS
    }

    /// `seconds` count from any fixed moment. True if some stream was forgotten.
    pub fn sweep(&mut self, seconds: u64, may_stay: impl Fn(&T) -> bool) -> bool {
        let before = self.len();
        self.seconds = seconds;
        self.entries
            .retain(|(_, visited, it)| seconds.saturating_sub(*visited) < MAX_IDLE.as_secs() && may_stay(it));
        if self.is_crowded() {
            self.entries.sort_by_key(|(_, visited, _)| std::cmp::Reverse(*visited));
            self.entries.truncate(MAX_STREAMS / 8 * 7);
        }
        if self.len() < before {
            self.slots =
                self.entries.iter().enumerate().map(|(slot, (name, ..))| (name.clone(), slot)).collect();
        }
        self.len() < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_idle_go_first_and_then_the_longest_silent() {
        let mut table = StreamTable::default();
        let [_, busy] = ["idle", "busy"].map(|name| table.find_or_add(None, name, |_| name.to_owned()));
        assert!(!table.sweep(MAX_IDLE.as_secs() - 1, |_| true));
        table.visit(busy);
        assert!(table.sweep(MAX_IDLE.as_secs(), |_| true));
        assert_eq!(Vec::from_iter(table.iter()), ["busy"]);

        (0..MAX_STREAMS).for_each(|number| _ = table.find_or_add(None, &number.to_string(), str::to_owned));
        table.seconds += 1;
        let busy = table.find_or_add(None, "busy", str::to_owned);
        table.visit(busy);
        assert!(table.sweep(MAX_IDLE.as_secs() + 1, |_| true) && !table.is_crowded());
        let busy = table.find_or_add(None, "busy", str::to_owned);
        assert_eq!(table.visit(busy), "busy");
    }
}
