//! Conditions on records, in CEL.
