//! The `etcdship` command.

fn main() {}
