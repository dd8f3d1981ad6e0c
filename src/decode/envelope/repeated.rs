//! A cache of recent metadata objects, such as `kubernetes`. An agent adds the same one to every line of a stream, so
//! it is parsed once and then only compared. The cache changes no result.

use std::cell::RefCell;
use std::ops::Range;

use super::names::Row;

/// A larger object is read every time.
pub const MAX_BYTES: usize = 16 << 10;
/// For each thread: enough for the members of a cluster whose lines alternate.
const MAX_OBJECTS: usize = 8;

pub struct Repeated {
    /// The key under which the object was found.
    pub name: Box<str>,
    pub object: Box<str>,
    /// The names in the object, each with the range of its value.
    pub names: Vec<(Row, Range<usize>)>,
    pub is_shippers: bool,
}

thread_local! {
    /// The newest first.
    static RECENT: RefCell<Vec<Repeated>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub fn with_recent<T>(read: impl FnOnce(&[Repeated]) -> T) -> T {
    RECENT.with_borrow(|recent| read(recent))
}

#[cold]
pub fn remember(object: Repeated) {
    RECENT.with_borrow_mut(|recent| {
        recent.truncate(MAX_OBJECTS - 1);
        recent.insert(0, object);
    });
}
