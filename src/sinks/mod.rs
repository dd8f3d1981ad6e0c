//! Where records go.

use crate::options::Kind;
use crate::pipeline::Sink;

pub const KINDS: &[Kind<Box<dyn Sink>>] = &[];
