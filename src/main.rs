//! The `etcdship` command.

/// A batch is allocated on one thread and freed on another, for which glibc's allocator took a quarter of a central
/// tier's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    etcdship::cli::main()
}
