//! Paths as text, for records, messages and checkpoints.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Bytes that are not UTF-8 become `\xff`, so that two such names stay apart, and can be given as inputs.
pub fn to_text(path: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in path.as_ref().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The reverse of [`to_text`], unless a file has that very name.
pub fn from_text(text: &str) -> PathBuf {
    if !text.contains("\\x") || Path::new(text).symlink_metadata().is_ok() {
        return text.into();
    }
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte @ 0x80..) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            _ => bytes.extend([b"\\x", piece.as_bytes()].concat()),
        }
    }
    OsString::from_vec(bytes).into()
}

pub fn absolute(text: &str) -> String {
    std::path::absolute(text).map_or_else(|_| text.to_owned(), to_text)
}

/// The folder in which `path` is listed, which for a bare name is the empty path.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// The system does not take the empty path for the current folder.
pub fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}
