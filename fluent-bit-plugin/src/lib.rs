//! etcdship as an output plugin of Fluent Bit, named `etcdship`, on the C interface that its Go plugins use.
//!
//! ```console
//! $ cargo build --release --locked -p etcdship-fluent-bit
//! $ fluent-bit -e target/release/libetcdship_fluent_bit.so -c integrations/fluent-bit-plugin/fluent-bit.yaml
//! ```
//!
//! Build it against a C library no newer than the one in Fluent Bit's image. Its file name must not start with
//! `flb-`, which selects another interface. `--no-default-features` leaves Kafka out.
//!
//! # Options
//!
//! - `pipeline`: the pipeline file, with one source of `type: host`. Required.
//! - `cluster_name`: overrides the cluster that the records or the pipeline name.
//! - `stream`: the name of the one stream that all lines belong to. By default it is the record's host, or else the
//!   tag, with its pod or file: `etcd:kube-system/etcd-n1/etcd`. With many nodes, check that streams differ in their
//!   pod, host or tag.
//! - `timeout`: the seconds to wait for a chunk's delivery. The default is 20.
//!
//! Fluent Bit does not check these names, so a misspelt one has no effect.
//!
//! # Answers to a chunk
//!
//! - Ok: every sink, or its disk buffer, has the records.
//! - Retry: delivery took longer than `timeout`, or an earlier chunk is still overdue, which is answered at once. It
//!   is also the answer after a panic, and once a sink has failed for good, which needs a restart.
//! - Error: the chunk is not valid. The records before the damage are delivered first.
//!
//! An overdue chunk stays in the pipeline, and is not delivered twice when Fluent Bit retries it. The plugin holds at
//! most 32 chunks beside those that workers are waiting on. Bytes that are not UTF-8 become U+FFFD.
//!
//! # Starting and stopping
//!
//! A pipeline file with faults keeps Fluent Bit from starting, and all are printed. `etcdship validate` and `etcdship
//! test` take the same file. etcdship's messages go to standard error, whatever Fluent Bit's `log_file` is. Each
//! output has its own pipeline and threads, and needs its own `state_dir`.
//!
//! A stop drains for up to the pipeline's `drain_for`, after Fluent Bit's own `grace`, so allow for both. The plugin
//! handles no signal and does not watch its file. Fluent Bit's hot reload stops the pipeline, and starts it again
//! from the file.
//!
//! # Code
//!
//! This file has the C interface, and all of the plugin's `unsafe`. `msgpack` and `chunk` turn a chunk into JSON
//! lines, and `output` hands them to an `etcdship::Embedded`.

#![allow(non_snake_case, reason = "Fluent Bit looks the functions up by these names")]

mod chunk;
mod messages;
mod msgpack;
mod output;

use std::ffi::{CStr, c_char, c_int, c_void};

use output::{Answer, Output, Settings};

const KIND_OUTPUT: c_int = 2;
const INTERFACE_GO: c_int = 11;

/// The start of what Fluent Bit knows of a plugin. It has zeroed the fields that later versions append.
#[repr(C)]
pub struct Definition {
    kind: c_int,
    interface: c_int,
    flags: c_int,
    name: *const c_char,
    description: *const c_char,
}

/// The start of what Fluent Bit passes for each output that it starts.
#[repr(C)]
pub struct Instance {
    name: *const c_char,
    /// The first of Fluent Bit's functions, which looks up an option of `handle`.
    option: *const unsafe extern "C" fn(*const c_char, *mut c_void) -> *const c_char,
    handle: *mut c_void,
    /// Whatever is put here comes back with each chunk.
    context: *mut *mut Output,
}

/// Names the plugin.
///
/// # Safety
///
/// `definition` must be valid for writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn FLBPluginRegister(definition: *mut Definition) -> c_int {
    let (name, description) = (c"etcdship".as_ptr(), c"Runs an etcdship pipeline on etcd's logs".as_ptr());
    // SAFETY: the caller's promise. The strings are static, and Fluent Bit frees only its copies of them.
    unsafe {
        definition.write(Definition {
            kind: KIND_OUTPUT,
            interface: INTERFACE_GO,
            flags: 0,
            name,
            description,
        });
    }
    0
}

/// Starts one output's pipeline.
///
/// # Safety
///
/// `instance` and all that it points to must be valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn FLBPluginInit(instance: *const Instance) -> c_int {
    // SAFETY: the caller's promise.
    let instance = unsafe { &*instance };
    let settings = Settings::read(|name| {
        // SAFETY: the function is Fluent Bit's, and is given the handle that it came with.
        let value = unsafe { (*instance.option)(name.as_ptr(), instance.handle) };
        // SAFETY: it returns null, or a C string that lives as long as the output.
        unsafe { text_of(value) }
    });
    let Some(output) = on_own_thread(|| Output::start(settings)).flatten() else {
        return Answer::Error as c_int;
    };
    // SAFETY: the place is this output's own, and is for the plugin to fill.
    unsafe { instance.context.write(Box::into_raw(Box::new(output))) };
    Answer::Ok as c_int
}

/// Delivers one chunk. Several workers may call it at once.
///
/// # Safety
///
/// `context` must be null or what [`FLBPluginInit`] has left. `data` must have `length` bytes, and `tag`
/// must be a C string. All must stay as they are during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn FLBPluginFlushCtx(
    context: *const Output,
    data: *const u8,
    length: usize,
    tag: *const c_char,
) -> c_int {
    // SAFETY: the caller's promise. Nothing changes an `Output` but through its own locks.
    let (output, tag) = unsafe { (context.as_ref(), text_of(tag).unwrap_or_default()) };
    // SAFETY: the caller's promise. An empty chunk may have no address.
    let chunk = if data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(data, length) } };
    output.and_then(|output| on_own_thread(|| output.flush(chunk, tag))).unwrap_or(Answer::Retry) as c_int
}

/// Drains and ends one output's pipeline.
///
/// # Safety
///
/// `context` must be null, as after a failed start, or what [`FLBPluginInit`] has left. No other call may
/// use it from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn FLBPluginExitCtx(context: *mut Output) -> c_int {
    if !context.is_null() {
        // SAFETY: it came from `Box::into_raw`, and Fluent Bit has ended the output's workers.
        let output = unsafe { Box::from_raw(context) };
        on_own_thread(|| output.stop());
    }
    Answer::Ok as c_int
}

/// # Safety
///
/// `text` must be null or a C string.
unsafe fn text_of(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Runs `work` on a thread of its own, and waits. A panic ends there, and gives `None`. Catching it in
/// place would not do: Fluent Bit flushes on a coroutine whose stack is a few dozen KiB.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("etcdship-plugin".to_owned()).spawn_scoped(scope, work);
        thread
            .inspect_err(|error| messages::say("error: ", &format!("cannot start a thread: {error}")))
            .ok()?
            .join()
            .ok()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_does_not_reach_the_caller() {
        assert_eq!(super::on_own_thread(|| -> u8 { panic!("on purpose") }), None);
        assert_eq!(super::on_own_thread(|| 7), Some(7));
    }
}
