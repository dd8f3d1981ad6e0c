//! Every stream of a run, and how far each has come.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use serde_json::Value;

use super::MAX_STREAMS;
use super::checkpoint::{Progress, StreamCheckpoint};

/// By the source's name, then the stream's key.
type Saved = BTreeMap<String, BTreeMap<String, StreamCheckpoint>>;

pub struct Stream {
    pub source: String,
    key: String,
    /// The node that decodes it.
    pub decoder: usize,
    pub progress: Progress,
    /// Whether it is over for good, so that its position need not be kept.
    pub is_gone: bool,
}

pub struct Streams {
    all: Vec<Stream>,
    /// Places that are used again, so that the list does not grow with each new pod.
    free: Vec<usize>,
    /// Saved streams that this run has not met, which are kept for one that will.
    unopened: Saved,
    was_damaged: bool,
    /// Live streams whose decoder is still at work.
    open: BTreeSet<usize>,
    /// Those of them that have more to read.
    behind: BTreeSet<usize>,
}

impl Streams {
    pub fn new(unopened: Saved, was_damaged: bool) -> Self {
        let (open, behind) = Default::default();
        Self { all: Vec::new(), free: Vec::new(), unopened, was_damaged, open, behind }
    }

    /// Gives the sources that have never run the positions of those that are no longer there, as they may
    /// be the same under new names. A position holds only for the very file that it was taken in.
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
        while kept.len() > MAX_STREAMS && kept.pop_first().is_some() {}
        let positions = kept.iter().filter_map(|(key, saved)| Some((key.clone(), saved.position.clone()?)));
        has_run.then(|| positions.collect())
    }

    /// Returns its index, and the decoder's saved state.
    pub fn add(&mut self, source: &str, key: &str, decoder: usize) -> (usize, Option<Value>) {
        let saved = self.unopened.get_mut(source).and_then(|kept| kept.remove(key)).unwrap_or_default();
        let (context, progress) = (saved.context.clone(), Progress::resuming(saved));
        let stream =
            Stream { source: source.to_owned(), key: key.to_owned(), decoder, progress, is_gone: false };
        let index = self.free.pop().unwrap_or(self.all.len());
        self.all.splice(index..self.all.len().min(index + 1), [stream]);
        (index, context)
    }

    pub fn set_behind(&mut self, index: usize, is_behind: bool) {
        self.open.insert(index);
        let _ = if is_behind { self.behind.insert(index) } else { self.behind.remove(&index) };
    }

    /// Notes that nothing more will come from a live stream.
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

    /// Keeps the positions of a source that has ended, for the next of its name.
    pub fn put_away(&mut self, source: &str) {
        let streams = self.all.iter_mut().enumerate().filter(|(_, it)| it.source == source && !it.is_gone);
        for (index, stream) in streams {
            let kept = self.unopened.entry(source.to_owned()).or_default();
            kept.insert(stream.key.clone(), stream.progress.checkpoint());
            (stream.is_gone, stream.progress.last) = (true, None);
            self.free.push(index);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.all.iter_mut()
    }

    pub fn checkpoint(&mut self) -> Saved {
        let mut saved = self.unopened.clone();
        for Stream { source, key, progress, .. } in self.all.iter_mut().filter(|stream| !stream.is_gone) {
            saved.entry(source.clone()).or_default().insert(key.clone(), progress.checkpoint());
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
