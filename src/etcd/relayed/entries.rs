//! Cuts a message into its entries. It looks only at brackets and quotes, so a fault spoils one entry at most.

/// A shorter run of objects on one line is cut when it is opened, which spares most lines a second scan.
const LONG_LINE: usize = 16 << 10;

/// The elements of a JSON array, the lines of any other text, and the objects of a long line, as in
/// Fluent Bit's `json_stream`.
pub struct Entries<'a> {
    rest: &'a [u8],
    /// What is left of the current line, if it is being cut into objects.
    run: &'a [u8],
    is_in_list: bool,
}

impl<'a> Entries<'a> {
    pub fn of(body: &'a [u8]) -> Self {
        // One of etcd's text formats starts with a bracket too.
        let inside = body.trim_ascii_start().strip_prefix(b"[");
        let inside = inside.filter(|it| matches!(it.trim_ascii_start().first(), Some(b'{' | b'"' | b']')));
        Self { rest: inside.unwrap_or(body), run: &[], is_in_list: inside.is_some() }
    }

    fn next_element(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest.trim_ascii_start();
        self.rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
        let length = match self.rest.first()? {
            b']' => {
                *self = Self::of(self.rest[1..].trim_ascii_start());
                return None;
            }
            b'{' | b'[' | b'"' => value_length(self.rest),
            _ => memchr::memchr2(b',', b']', self.rest).map(|length| length.max(1)),
        };
        // What has no end is read as lines.
        self.is_in_list = length.is_some();
        self.rest.split_off(..length?)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        while self.is_in_list && !self.rest.is_empty() {
            if let element @ Some(_) = self.next_element() {
                return element;
            }
        }
        if self.run.is_empty() {
            let end = memchr::memchr(b'\n', self.rest).map_or(self.rest.len(), |end| end + 1);
            let line = self.rest.split_off(..end).filter(|line| !line.is_empty())?;
            self.run = line.strip_suffix(b"\n").unwrap_or(line);
            if line.len() <= LONG_LINE {
                return Some(std::mem::take(&mut self.run));
            }
        }
        let length = self.run.starts_with(b"{").then(|| value_length(self.run)).flatten();
        let entry = self.run.split_off(..length.unwrap_or(self.run.len()));
        self.run = self.run.trim_ascii_start();
        entry
    }
}

/// Of the object, array or string that starts `bytes`, if it ends.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}
