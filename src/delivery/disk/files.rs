//! The files of a disk buffer: segments of frames, and the cursor.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use xxhash_rust::xxh3::xxh3_64;

use super::frame::{HEAD_BYTES, Head, MARKER};

const VERSION: u32 = 1;
const SEGMENT_MAGIC: &str = "etcdship-buffer";
const CURSOR_MAGIC: &str = "etcdship-cursor";
pub const CURSOR_FILE: &str = "cursor";
/// How much is searched at a time for the frame after a damaged stretch.
const SEARCH_BYTES: u64 = 64 << 10;

/// A line with its own checksum, so that a flipped digit is not taken for a newer format.
fn sealed(text: &str) -> String {
    format!("{text} {:016x}\n", xxh3_64(text.as_bytes()))
}

/// The numbers after the version in a file's first line. `None` if that is damaged.
fn first_line(path: &Path, magic: &str) -> anyhow::Result<Option<Vec<u64>>> {
    let mut start = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut start)?;
    let numbers = || {
        let line = str::from_utf8(start.split_inclusive(|&byte| byte == b'\n').next()?).ok()?;
        let text = line.rsplit_once(' ').map(|(text, _)| text).filter(|text| sealed(text) == line)?;
        text.strip_prefix(magic)?
            .split_whitespace()
            .map(|word| word.parse().ok())
            .collect::<Option<Vec<u64>>>()
    };
    match numbers().as_deref() {
        Some([version, ..]) if *version > VERSION.into() => {
            bail!("{} has format {version}, from a newer etcdship; use that to send it", path.display())
        }
        Some([_, rest @ ..]) => Ok(Some(rest.to_vec())),
        _ => Ok(None),
    }
}

pub fn segment_header() -> String {
    sealed(&format!("{SEGMENT_MAGIC} {VERSION}"))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    /// The sink has acknowledged every record with a lower number.
    pub settled: u64,
    /// Every record with a lower number was synced, so a segment that ends earlier was cut.
    pub written: u64,
    /// Records that were dropped, and that no `gap` record stands for yet.
    pub unreported_drops: u64,
}

impl Cursor {
    /// Always of one length, so that it can be overwritten on a full disk.
    pub fn line(&self) -> String {
        sealed(&format!(
            "{CURSOR_MAGIC} {VERSION} {:020} {:020} {:020}",
            self.settled, self.written, self.unreported_drops
        ))
    }
}

pub struct Segment {
    pub path: PathBuf,
    /// The number of its first record, and the one after its last.
    pub first: u64,
    pub end: u64,
    pub bytes: u64,
}

impl Segment {
    pub fn starting_at(dir: &Path, first: u64) -> Self {
        Self { path: dir.join(format!("{first:020}.segment")), first, end: first, bytes: 0 }
    }

    /// The first intact frame at or after `offset`. Moves `offset` past that frame, or else to the segment's end.
    pub fn next_frame(&self, offset: &mut u64) -> io::Result<Option<(Head, Vec<u8>)>> {
        let file = File::open(&self.path)?;
        let length = self.bytes.min(file.metadata()?.len());
        while *offset + HEAD_BYTES as u64 <= length {
            let (mut head, body_at) = ([0; HEAD_BYTES], *offset + HEAD_BYTES as u64);
            file.read_exact_at(&mut head, *offset)?;
            if let Some(head) =
                Head::read(&head).filter(|head| u64::from(head.body_bytes) <= length - body_at)
            {
                let mut body = vec![0; head.body_bytes as usize];
                file.read_exact_at(&mut body, body_at)?;
                if head.matches_checksum(&body) {
                    *offset = body_at + body.len() as u64;
                    return Ok(Some((head, body)));
                }
            }
            let mut window = vec![0; SEARCH_BYTES.min(length - *offset - 1) as usize];
            file.read_exact_at(&mut window, *offset + 1)?;
            let found = memchr::memmem::find(&window, &MARKER);
            *offset += 1 + found.unwrap_or(window.len() - MARKER.len()) as u64;
        }
        *offset = self.bytes;
        Ok(None)
    }
}

/// What a buffer's folder holds. Reading it changes no file.
pub struct Contents {
    pub segments: Vec<Segment>,
    pub cursor: Cursor,
    /// Whether the cursor is damaged or missing, so that it had to be guessed from the segments.
    pub is_guessed: bool,
    /// Bytes after the last intact frame that are not known to have held acknowledged records.
    pub torn_bytes: u64,
}

impl Contents {
    pub fn of(dir: &Path) -> anyhow::Result<Self> {
        let mut segments = list_segments(dir)?;
        let path = dir.join(CURSOR_FILE);
        let has_cursor = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let saved =
            match has_cursor.then(|| first_line(&path, CURSOR_MAGIC)).transpose()?.flatten().as_deref() {
                Some(&[settled, written, unreported_drops]) => {
                    Some(Cursor { settled, written, unreported_drops })
                }
                _ => None,
            };
        let oldest = segments.first().map_or(0, |segment| segment.first);
        let mut cursor = saved.unwrap_or(Cursor { settled: oldest, written: oldest, unreported_drops: 0 });
        let mut torn_bytes = 0;
        if let Some(last) = segments.last_mut() {
            let (mut offset, mut intact) = (0, segment_header().len() as u64);
            while let Some((head, _)) = last.next_frame(&mut offset)? {
                (last.end, intact) = (head.end(), offset);
            }
            if last.end >= cursor.written {
                torn_bytes = last.bytes.saturating_sub(intact);
            }
            last.end = last.end.max(cursor.written);
            cursor.written = last.end;
        }
        cursor.written = cursor.written.max(cursor.settled);
        let is_guessed = saved.is_none() && (has_cursor || !segments.is_empty());
        Ok(Self { segments, cursor, is_guessed, torn_bytes })
    }

    pub fn records(&self) -> u64 {
        self.cursor.written - self.cursor.settled
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }
}

/// The segments in order. Each ends where the next begins.
fn list_segments(dir: &Path) -> anyhow::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        let Some(segment) = number.map(|first| Segment::starting_at(dir, first)) else { continue };
        match fs::metadata(&path) {
            // A follower may be deleting them while `etcdship state` looks.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata if segment.path == path => {
                first_line(&path, SEGMENT_MAGIC)?;
                segments.push(Segment { bytes: metadata?.len(), ..segment });
            }
            _ => {}
        }
    }
    segments.sort_by_key(|segment| segment.first);
    for index in 1..segments.len() {
        segments[index - 1].end = segments[index].first;
    }
    Ok(segments)
}
