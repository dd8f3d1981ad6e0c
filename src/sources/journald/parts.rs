//! Joins the parts of long lines, also where other writers' entries come between them.

use super::entry::Entry;

/// Limit: Journal entries that are held while the rest of a split line is awaited. The parts stay separate records.
const MAX_HELD_ENTRIES: usize = 256;
/// Limit: Size of the journal entries that are held while the rest of a split line is awaited. The parts stay
/// separate records.
const MAX_HELD_BYTES: usize = 8 << 20;

/// The entries from the start of the oldest unfinished line on, in the order of their starts.
#[derive(Default)]
pub struct Parts {
    held: Vec<Entry>,
    last_cursor: Option<String>,
}

impl Parts {
    pub fn push(&mut self, entry: Entry) {
        self.last_cursor = Some(entry.cursor.clone());
        match self.held.iter_mut().find(|start| start.is_unfinished() && start.is_continued_by(&entry)) {
            Some(start) => start.append(entry),
            None => self.held.push(entry),
        }
    }

    /// The cursor of the last entry that was pushed, if any is held.
    pub fn last_cursor(&self) -> Option<&String> {
        self.last_cursor.as_ref()
    }

    pub fn should_wait(&self) -> bool {
        self.held.iter().any(Entry::is_unfinished)
            && self.held.len() < MAX_HELD_ENTRIES
            && self.held.iter().map(Entry::bytes).sum::<usize>() < MAX_HELD_BYTES
    }

    /// All entries, and the cursor that lies after all of them.
    pub fn take(&mut self) -> Option<(Vec<Entry>, String)> {
        Some((std::mem::take(&mut self.held), self.last_cursor.take()?))
    }
}
