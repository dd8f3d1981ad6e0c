//! Numbers to digits and back, several at a time: every record carries times, counts and ids.

use wide::u8x16;

use super::text::is_between;

/// Eight `0`s, as a little-endian word.
pub const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
/// What [`eight`] takes is below this.
pub const EIGHT_DIGITS: u64 = 100_000_000;

/// The values of a number's eight decimal digits, as a little-endian word. [`ZEROS`] makes them text.
#[inline(always)]
pub fn eight(number: u32) -> u64 {
    // Each step halves every lane, dividing by a multiplication that is exact in the lane's range.
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

/// Sixteen hex digits.
#[inline(always)]
pub fn hex(value: u64) -> [u8; 16] {
    let lanes = |word: u64| u8x16::from_array(u128::from(word).to_le_bytes());
    let bytes = value.swap_bytes();
    let nibbles = lanes(bytes >> 4).interleave_low(lanes(bytes)) & u8x16::splat(0xf);
    let letters = nibbles.simd_gt(u8x16::splat(9)) & u8x16::splat(b'a' - b'0' - 10);
    (nibbles + u8x16::splat(b'0') + letters).to_array()
}

/// Reverses [`hex`], which writes lower case only.
#[inline]
pub fn read_hex(digits: [u8; 16]) -> Option<u64> {
    let digits = u8x16::from_array(digits);
    let letters = is_between(digits, b'a', b'f');
    let nibbles =
        u128::from_be_bytes(((digits & u8x16::splat(0xf)) + (letters & u8x16::splat(9))).to_array());
    let pack = |eight: u64| {
        let bytes = (eight | eight >> 4) & 0x00ff_00ff_00ff_00ff;
        let pairs = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
        (pairs | pairs >> 16) & 0xffff_ffff
    };
    (letters | is_between(digits, b'0', b'9'))
        .all()
        .then(|| pack((nibbles >> 64) as u64) << 32 | pack(nibbles as u64))
}

/// Eight bytes in which `0` stands for any digit.
pub struct Layout {
    bytes: u64,
    /// Added to a byte's distance from the layout, this sets its high bit if that is too far.
    limits: u64,
}

impl Layout {
    pub const fn of(layout: &[u8; 8]) -> Self {
        let (mut limits, mut at) = ([0x7f; 8], 0);
        while at < 8 {
            limits[at] -= if layout[at] == b'0' { 9 } else { 0 };
            at += 1;
        }
        Self { bytes: u64::from_le_bytes(*layout), limits: u64::from_le_bytes(limits) }
    }
}

/// If `word` fits the layout: in each byte, the two-digit number that starts there.
#[inline(always)]
pub fn digit_pairs(word: u64, layout: Layout) -> Option<u64> {
    let values = word ^ layout.bytes;
    let fits = (values | values.wrapping_add(layout.limits)) & 0x8080_8080_8080_8080 == 0;
    fits.then_some(values.wrapping_mul(10).wrapping_add(values >> 8))
}

/// The number that the first six digits of some [`digit_pairs`] make.
#[inline(always)]
pub fn first_six(pairs: u64) -> u32 {
    let at = |byte: u32| (pairs >> (8 * byte)) as u32 & 0xff;
    at(0) * 10_000 + at(2) * 100 + at(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_what_the_formatter_prints() {
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..10_000).flat_map(|half| [half, half * 10_000, half * 10_001]) {
            assert_eq!((eight(number) | ZEROS).to_le_bytes(), format!("{number:08}").as_bytes());
            let value = random.u64(..) >> (number % 64);
            assert_eq!(hex(value), format!("{value:016x}").as_bytes());
            assert_eq!(read_hex(hex(value)), Some(value));
            let mut damaged = hex(value);
            damaged[random.usize(..16)] = random.choice(*b"/:`gA \xb0").unwrap();
            assert_eq!(read_hex(damaged), None);
        }
    }
}
