//! The `etcdship` command.

fn main() -> std::process::ExitCode {
    etcdship::cli::main()
}
