//! The options of parsing.

use super::time::Calendar;

#[derive(Clone, Debug)]
pub struct Parser {
    pub calendar: Calendar,
    /// Roots of Kubernetes keys beside the usual ones, each with a slash at both ends.
    pub k8s_prefixes: Vec<String>,
    pub mask_credentials: bool,
}

impl Default for Parser {
    fn default() -> Self {
        Self { calendar: Calendar::default(), k8s_prefixes: Vec::new(), mask_credentials: true }
    }
}
