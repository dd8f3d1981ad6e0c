//! Protobuf's wire format, written in place so that a record's text is copied once.

/// A length-delimited field. Its length is padded to `WIDTH` bytes, as protobuf allows, so that it
/// can be filled in after the content without moving that.
pub struct Field<const WIDTH: usize> {
    pub content: usize,
}

impl<const WIDTH: usize> Field<WIDTH> {
    #[inline(always)]
    pub fn open(number: u8, out: &mut Vec<u8>) -> Self {
        out.push(number << 3 | 2);
        out.extend_from_slice(&[0; WIDTH]);
        Self { content: out.len() }
    }

    #[inline(always)]
    pub fn close(self, out: &mut [u8]) {
        self.close_at(out.len(), out);
    }

    #[inline(always)]
    pub fn close_at(self, end: usize, out: &mut [u8]) {
        let length = end - self.content;
        debug_assert!((length as u64) >> (7 * WIDTH) == 0);
        for (place, byte) in out[self.content - WIDTH..self.content].iter_mut().enumerate() {
            *byte = (length >> (7 * place)) as u8 & 0x7f | if place + 1 < WIDTH { 0x80 } else { 0 };
        }
    }
}

#[inline(always)]
pub fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn write_bytes(number: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(number << 3 | 2);
    write_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn write_integer(number: u8, value: u64, out: &mut Vec<u8>) {
    out.push(number << 3);
    write_varint(value, out);
}

#[inline]
pub fn write_fixed(number: u8, bits: u64, out: &mut Vec<u8>) {
    out.push(number << 3 | 1);
    out.extend_from_slice(&bits.to_le_bytes());
}

/// The first field with this number: its value if it is an integer, and its content if it has a length.
/// `None` also if the message is broken before it.
pub fn find(mut message: &[u8], number: u64) -> Option<(u64, &[u8])> {
    loop {
        let key = read_varint(&mut message)?;
        let (value, length) = match key & 7 {
            0 => (read_varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, read_varint(&mut message)?),
            5 => (0, 4),
            _ => return None,
        };
        let content = message.split_off(..usize::try_from(length).ok()?)?;
        if key >> 3 == number {
            return Some((value, content));
        }
    }
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}
