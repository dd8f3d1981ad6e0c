//! A limit on how many different things the values of fields may create at a destination.

use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::options::Fault;

pub fn cap_fault(key: &str, most: usize) -> Option<Fault> {
    (!(1..=100_000).contains(&most)).then(|| Fault::new(&[key], "this must be from 1 to 100000"))
}

pub struct Cap {
    most: usize,
    /// After this the count starts again, so that names that are no longer used make room.
    window: Duration,
    /// The at most `most` names in use, and since when they have been collected.
    active: Mutex<(HashSet<Arc<str>>, Instant)>,
    warning: String,
    warned: Once,
}

impl Cap {
    pub fn new(most: usize, window: Duration, warning: String) -> Self {
        let active = Mutex::new((HashSet::default(), Instant::now()));
        Self { most, window, active, warning, warned: Once::new() }
    }

    /// Whether `name` is within the cap. Logs the warning the first time that one is not.
    pub fn admits(&self, name: &Arc<str>) -> bool {
        let (active, since) = &mut *self.active.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() > self.window {
            (*active, *since) = (HashSet::default(), Instant::now());
        }
        if active.len() < self.most || active.contains(name) {
            active.insert(Arc::clone(name));
            return true;
        }
        self.warned.call_once(|| tracing::warn!("{}", self.warning));
        false
    }
}
