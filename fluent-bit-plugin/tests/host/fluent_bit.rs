//! A small stand-in for Fluent Bit. It loads the built library, and knows only the C interface.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

pub const ERROR: c_int = 0;
pub const OK: c_int = 1;
pub const RETRY: c_int = 2;

/// Less than one of Fluent Bit's coroutines has.
const SMALL_STACK: usize = 24 << 10;

type Options = Vec<(CString, CString)>;

static PLUGIN: LazyLock<Library> = LazyLock::new(|| {
    let path =
        std::env::current_exe().unwrap().with_file_name(libloading::library_filename("etcdship_fluent_bit"));
    // SAFETY: it is this package's own library.
    unsafe { Library::new(path) }.unwrap()
});

#[repr(C)]
struct Definition {
    numbers: [c_int; 3],
    texts: [*const c_char; 2],
    appended: [usize; 2],
}

/// The kind, interface and flags, and the name.
pub fn register() -> ([c_int; 3], String) {
    let mut definition = Definition { numbers: [-1; 3], texts: [std::ptr::null(); 2], appended: [7; 2] };
    // SAFETY: the signature is the interface's, by which the name is a C string.
    unsafe {
        let register = PLUGIN.get::<unsafe extern "C" fn(*mut Definition) -> c_int>(b"FLBPluginRegister");
        assert_eq!(register.unwrap()(&mut definition), 0);
        assert_eq!(definition.appended, [7; 2], "older versions have no such fields");
        (definition.numbers, CStr::from_ptr(definition.texts[0]).to_str().unwrap().to_owned())
    }
}

unsafe extern "C" fn option(name: *const c_char, options: *const Options) -> *const c_char {
    // SAFETY: the plugin passes a C string, and the handle that it was given.
    let (name, options) = unsafe { (CStr::from_ptr(name), &*options) };
    options.iter().find(|(key, _)| **key == *name).map_or(std::ptr::null(), |(_, value)| value.as_ptr())
}

/// The address of the plugin's context. It exits when dropped.
pub struct Output(usize);

impl Output {
    pub fn start(options: &[(&str, &str)]) -> Option<Self> {
        let text = |text| CString::new(text).unwrap();
        let options: Options = options.iter().map(|&(name, value)| (text(name), text(value))).collect();
        let (functions, mut context) = ([option as *const c_void], [null_mut::<c_void>(); 2]);
        let instance: [*const c_void; 4] = [
            c"etcdship".as_ptr().cast(),
            functions.as_ptr().cast(),
            (&raw const options).cast(),
            context.as_mut_ptr().cast_const().cast(),
        ];
        // SAFETY: the signature and the layout are the interface's, and all outlives the call.
        let answer = unsafe {
            let init = PLUGIN.get::<unsafe extern "C" fn(*const *const c_void) -> c_int>(b"FLBPluginInit");
            init.unwrap()(instance.as_ptr())
        };
        // One that has failed is told to exit too.
        Some(Self(context[0] as usize)).filter(|_| answer == OK)
    }

    pub fn flush(&self, tag: &CStr, chunk: &[u8]) -> c_int {
        type Flush = unsafe extern "C" fn(usize, *const u8, usize, *const c_char) -> c_int;
        // SAFETY: the signature is the interface's.
        let flush = *unsafe { PLUGIN.get::<Flush>(b"FLBPluginFlushCtx") }.unwrap();
        // SAFETY: the context is the plugin's, and all outlives the call.
        let flush = || unsafe { flush(self.0, chunk.as_ptr(), chunk.len(), tag.as_ptr()) };
        let coroutine = std::thread::Builder::new().stack_size(SMALL_STACK);
        std::thread::scope(|scope| coroutine.spawn_scoped(scope, flush).unwrap().join().unwrap())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: the signature is the interface's, and nothing uses the context any more.
        unsafe { PLUGIN.get::<unsafe extern "C" fn(usize) -> c_int>(b"FLBPluginExitCtx").unwrap()(self.0) };
    }
}

/// What `tail` makes of a log: `[[time, {}], {"log": line}]` for each line.
pub fn chunk_of(log: &str) -> Vec<u8> {
    let entry = |line: &str| {
        let (time, length) = (1_767_607_200_u32.to_be_bytes(), (line.len() as u32).to_be_bytes());
        [b"\x92\x92\xd7\x00", &time[..], b"\x1d\xcd\x65\x00\x80\x81\xa3log\xdb", &length, line.as_bytes()]
            .concat()
    };
    log.lines().flat_map(entry).collect()
}
