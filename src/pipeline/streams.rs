//! Every stream of a run, and how far each has come.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use serde_json::Value;

use super::checkpoint::{Progress, StreamCheckpoint};
use super::{Feed, MAX_STREAMS, Shard};

/// By the source's name, then the stream's key.
type Saved = BTreeMap<String, BTreeMap<String, StreamCheckpoint>>;

pub struct Stream {
    pub source: String,
    key: String,
    is_shard: bool,
    /// The node that decodes it.
    pub decoder: usize,
    pub progress: Progress,
    /// Whether it is over for good, so that its position need not be kept.
    pub is_gone: bool,
    /// Whether its last commit asked for no state, so that nobody takes its clusters over.
    pub commits_without_state: bool,
}

impl Stream {
    fn save_in(&mut self, saved: &mut BTreeMap<String, StreamCheckpoint>) {
        let checkpoint = self.progress.checkpoint();
        if !self.is_shard {
            saved.insert(self.key.clone(), checkpoint);
        } else if let Some(Value::Object(by_routing_key)) = checkpoint.context {
            for (key, context) in by_routing_key {
                saved.insert(key, StreamCheckpoint { context: Some(context), ..StreamCheckpoint::default() });
            }
        }
    }
}

/// Takes out what was saved under the routing keys of `shard`, whichever feed had them then.
fn take_shard(saved: &mut BTreeMap<String, StreamCheckpoint>, shard: Shard) -> StreamCheckpoint {
    let held = saved.extract_if(.., |key, saved| saved.position.is_none() && shard.holds(key));
    let context = held.filter_map(|(key, saved)| Some((key, saved.context?))).collect();
    StreamCheckpoint { context: Some(context), ..StreamCheckpoint::default() }
}

pub struct Streams {
    all: Vec<Stream>,
    /// Free slots, which are reused so that the list does not grow with each new pod.
    free: Vec<usize>,
    /// Saved streams that this run has not opened. They are kept for a later run.
    unopened: Saved,
    was_damaged: bool,
    /// Streams whose decoder is still at work.
    open: BTreeSet<usize>,
    /// The open streams that have more to read.
    behind: BTreeSet<usize>,
}

impl Streams {
    pub fn new(unopened: Saved, was_damaged: bool) -> Self {
        let (open, behind) = Default::default();
        Self { all: Vec::new(), free: Vec::new(), unopened, was_damaged, open, behind }
    }

    /// Gives new sources the positions of sources that no longer exist, as they may have been renamed. This is safe
    /// because a position applies only to the file that it was taken in.
    pub fn follow_renames(&mut self, sources: &[&str]) {
        let new: Vec<&&str> = sources.iter().filter(|name| !self.unopened.contains_key(**name)).collect();
        if new.is_empty() {
            return;
        }
        let gone: Vec<_> =
            self.unopened.extract_if(.., |name, _| !sources.contains(&name.as_str())).collect();
        for (name, (_, streams)) in new.iter().flat_map(|name| gone.iter().map(move |gone| (name, gone))) {
            self.unopened.entry((**name).to_owned()).or_default().extend(streams.clone());
        }
    }

    /// Where a source that is starting stopped before in each stream. `None` if it has never run.
    pub fn positions_for(&mut self, source: &str) -> Option<BTreeMap<String, Value>> {
        let has_run = self.was_damaged || self.unopened.contains_key(source);
        let kept = self.unopened.entry(source.to_owned()).or_default();
        // Pushed streams have no position. Their decoders bound them.
        let excess =
            kept.values().filter(|saved| saved.position.is_some()).count().saturating_sub(MAX_STREAMS);
        kept.extract_if(.., |_, saved| saved.position.is_some()).take(excess).for_each(drop);
        let positions = kept.iter().filter_map(|(key, saved)| Some((key.clone(), saved.position.clone()?)));
        has_run.then(|| positions.collect())
    }

    /// Returns its index, and the decoder's saved state.
    pub fn add(&mut self, source: &str, feed: &Feed, decoder: usize) -> (usize, Option<Value>) {
        let saved = self.unopened.get_mut(source).and_then(|kept| match feed.shard {
            Some(shard) => Some(take_shard(kept, shard)),
            None => kept.remove(&feed.key),
        });
        let saved = saved.unwrap_or_default();
        let (context, progress) = (saved.context.clone(), Progress::resuming(saved));
        let stream = Stream {
            source: source.to_owned(),
            key: feed.key.clone(),
            is_shard: feed.shard.is_some(),
            decoder,
            progress,
            is_gone: false,
            commits_without_state: false,
        };
        let index = self.free.pop().unwrap_or(self.all.len());
        self.all.splice(index..self.all.len().min(index + 1), [stream]);
        (index, context)
    }

    pub fn set_behind(&mut self, index: usize, is_behind: bool) {
        self.open.insert(index);
        let _ = if is_behind { self.behind.insert(index) } else { self.behind.remove(&index) };
    }

    /// Notes that nothing more will come from a stream.
    pub fn end(&mut self, index: usize) {
        self.open.remove(&index);
        self.behind.remove(&index);
        self.free.extend(self.all[index].is_gone.then_some(index));
    }

    pub fn has_open(&self, is_of: impl Fn(&str) -> bool) -> bool {
        self.open.iter().any(|&index| is_of(&self.all[index].source))
    }

    /// Whether there are streams, and none has more to read.
    pub fn have_caught_up(&self) -> bool {
        !self.all.is_empty() && self.behind.is_empty()
    }

    /// Keeps the positions of a source that has ended, for the next source of that name.
    pub fn keep_positions(&mut self, source: &str) {
        let streams = self.all.iter_mut().enumerate().filter(|(_, it)| it.source == source && !it.is_gone);
        for (index, stream) in streams {
            stream.save_in(self.unopened.entry(source.to_owned()).or_default());
            (stream.is_gone, stream.progress.last) = (true, None);
            self.free.push(index);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.all.iter_mut()
    }

    pub fn checkpoint(&mut self) -> Saved {
        let mut saved = self.unopened.clone();
        for stream in self.all.iter_mut().filter(|stream| !stream.is_gone) {
            stream.save_in(saved.entry(stream.source.clone()).or_default());
        }
        saved
    }

    /// Where the last record passed on from each stream was read.
    pub fn last_lines(&self) -> Vec<String> {
        let last = self.all.iter().filter_map(|stream| stream.progress.last.as_ref());
        last.map(|(origin, line)| {
            format!("{}:{line}", origin.log_file.as_ref().unwrap_or(&origin.log_stream))
        })
        .collect()
    }
}

impl Index<usize> for Streams {
    type Output = Stream;

    fn index(&self, index: usize) -> &Stream {
        &self.all[index]
    }
}

impl IndexMut<usize> for Streams {
    fn index_mut(&mut self, index: usize) -> &mut Stream {
        &mut self.all[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pushed_streams_reach_their_feed_however_many_there_are_of_either() {
        let stream = |number: usize| {
            let context = Some(number.to_string().into());
            (number.to_string(), StreamCheckpoint { context, ..StreamCheckpoint::default() })
        };
        let saved = Saved::from([("in".to_owned(), (0..MAX_STREAMS + 10).map(stream).collect())]);
        for count in [1, 3, 8] {
            let (mut streams, mut restored) = (Streams::new(saved.clone(), false), 0);
            streams.positions_for("in");
            for index in 0..count {
                let feed = Feed::of_messages(index.to_string(), futures_util::stream::empty());
                let (_, context) =
                    streams.add("in", &Feed { shard: Some(Shard { index, count }), ..feed }, 0);
                for (key, context) in context.unwrap().as_object().unwrap() {
                    assert!(Shard::index_of(key, count) == index && context == key);
                    restored += 1;
                }
            }
            assert_eq!(restored, MAX_STREAMS + 10);
            assert!(streams.checkpoint() == saved);
        }
    }
}
