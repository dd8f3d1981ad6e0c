//! Many clusters through one `http` source.

fn main() {}
