//! Reads the generations of a stream, the oldest first.

use super::{FEW_GENERATIONS, LAST_WRITES, RotatedFileSet};
use crate::pipeline::{Reading, SourceEvent};
use crate::sources::file::Mode;
use crate::sources::file::generation::Generation;

/// Bounds a read of many small files, whose blocks share one position.
const MAX_BLOCKS_PER_POSITION: usize = 256;

impl RotatedFileSet {
    /// About `blocks` blocks, or nothing if there is no more for now.
    pub fn read(&mut self, blocks: usize, block_bytes: usize) -> Vec<SourceEvent> {
        // A position lists every generation, so with many of them it is given only after a whole read.
        let is_many = self.mode != Mode::Once && self.generations.len() > FEW_GENERATIONS;
        let max_events = if is_many { MAX_BLOCKS_PER_POSITION } else { blocks };
        let (mut events, mut bytes, mut first) = (Vec::new(), 0, 0);
        while events.len() < max_events && bytes < blocks * block_bytes {
            let event = match self.mode {
                Mode::Once => self.read_once(block_bytes),
                Mode::Resume | Mode::Follow => self.read_from(&mut first, block_bytes),
            };
            let Some(mut event) = event else { break };
            if let SourceEvent::Lines(block, _) | SourceEvent::Preview(block, _) = &event {
                bytes += block.bytes.len();
            }
            if !is_many {
                self.add_position(&mut event);
            }
            events.push(event);
        }
        if let Some(last) = events.last_mut() {
            self.add_position(last);
        }
        events
    }

    fn add_position(&self, event: &mut SourceEvent) {
        if let (SourceEvent::Lines(_, position @ None), Mode::Resume | Mode::Follow) = (event, self.mode) {
            *position = Some(self.position());
        }
    }

    /// The generations before `first` have been found to have no more, earlier in the same read.
    fn read_from(&mut self, first: &mut usize, block_bytes: usize) -> Option<SourceEvent> {
        if let Some(loss) = self.losses.pop_front() {
            return Some(SourceEvent::Gap(loss, Some(self.position())));
        }
        loop {
            let (index, is_over) = self.oldest_unread(*first)?;
            let generation = Some(&mut self.generations[index]).filter(|it| it.log.is_some())?;
            *first = index;
            match generation.read(block_bytes, is_over) {
                Ok(Some((block, false))) => {
                    self.bytes_read += block.bytes.len() as u64;
                    return Some(SourceEvent::Lines(block, None));
                }
                Ok(Some((block, true))) => return Some(SourceEvent::Preview(block, self.position())),
                Ok(None) if generation.log.is_none() => {
                    self.scan();
                    *first = 0;
                }
                Ok(None) => {}
                Err(error) => report_damage(&self.reading, generation, &error),
            }
        }
    }

    /// The index of the oldest generation with unread data, and whether that generation has stopped growing.
    fn oldest_unread(&self, first: usize) -> Option<(usize, bool)> {
        // Generations after the second one with unread data cannot change the answer.
        let mut unread =
            (first..self.generations.len()).filter(|&index| self.generations[index].has_more(false));
        let end = unread.nth(1).map_or(self.generations.len(), |second| second + 1);
        // From the newest back: once a file has lines, all before it are complete.
        let (mut oldest, mut later_has_lines) = (None, !self.can_grow());
        for (index, generation) in self.generations[..end].iter().enumerate().skip(first).rev() {
            let is_left = generation.rank.is_none() && generation.grew_at.elapsed() > LAST_WRITES;
            let is_over = later_has_lines || is_left || generation.lacks_only_newline(LAST_WRITES);
            // One that is being looked for may have more than was seen, so the later ones wait.
            if generation.has_more(is_over) || generation.log.is_none() {
                oldest = Some((index, is_over));
            }
            later_has_lines = later_has_lines
                || generation.log.as_ref().is_some_and(|log| log.stored.size().is_ok_and(|size| size > 0));
        }
        oldest
    }

    /// Closes each file at its end, and does not come back to it.
    fn read_once(&mut self, block_bytes: usize) -> Option<SourceEvent> {
        while let Some(generation) = self.generations.first_mut() {
            let outcome = generation.read_once(block_bytes);
            self.bytes_read += generation.log.as_ref().map_or(0, |log| log.stored.take_bytes_read());
            match outcome {
                Ok(Some(block)) => return Some(SourceEvent::Lines(block, None)),
                Ok(None) => {}
                Err(error) => report_damage(&self.reading, generation, &error),
            }
            self.generations.remove(0);
        }
        None
    }
}

fn report_damage(reading: &Reading, generation: &Generation, error: &std::io::Error) {
    reading.fail(format_args!("cannot read {} to its end: {error}", generation.saved.path));
}
