//! Fluent Bit unloads its plugins when it reloads, but a thread that is blocked on a pipe, or one of
//! OpenSSL's exit handlers, may still need this one's code. So it stays in memory.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
