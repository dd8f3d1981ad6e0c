//! Where lines come from.

mod archive;
mod content;
mod file;
mod inlet;
mod inputs;
mod lines;
mod pipe;
mod stdin;

use crate::options::Kind;
use crate::pipeline::Source;
pub use file::progress;

pub const KINDS: &[Kind<Box<dyn Source>>] =
    &[Kind::of::<file::FileOptions>("file"), Kind::of::<stdin::StdinOptions>("stdin")];
