//! Damage to an input: to its bytes, words, numbers and lines.

use std::ops::Range;

use fastrand::Rng;

const LONGEST: usize = 1 << 18;
const NUMBERS: &str = "0 1 -1 63 64 255 65536 4294967295 4294967296 9007199254740993 1e18 9e18 \
    9223372036854775807 -9223372036854775808 18446744073709551615 9100000000000000000 \
    -9100000000000000000 9223372036.854775807 9000000000.000000000 0.000000000 0.000000001 \
    253402207200 -377705023201 1e308 1e-320 1e32767 0.00 100.00 999999999999.99 nan inf 0xffffffff";
const MARKS: &str = "\n\r\t ,;:|/\\\"'#%()[]{}<>=+-.é\u{a0}\u{feff}\u{202f}İ𝟘";
const WORDS: [u64; 10] =
    [0, 1, 2, 3, 0x7f, 0xffff, 0x7fff_ffff, 0xffff_ffff, i64::MAX as u64, u64::MAX];

/// `other` is another input, which supplies the format's own words.
pub fn mutate(input: &[u8], other: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let is_binary = input.contains(&0);
    for _ in 0..1 << random.u32(..if is_binary { 6 } else { 3 }) {
        // Most of a binary's meaning lies in offsets, which a change of length would all spoil.
        if is_binary && random.u8(..64) > 0 {
            overwrite(&mut bytes, random);
        } else {
            edit(&mut bytes, other, random);
        }
        bytes.truncate(LONGEST);
    }
    bytes
}

fn overwrite(bytes: &mut [u8], random: &mut Rng) {
    let width = 1 << random.u32(..4);
    let at = random.usize(..=bytes.len()) / width * width;
    let word = if random.bool() { random.u64(..) } else { random.choice(WORDS).unwrap() };
    if let Some(place) = bytes.get_mut(at..at + width) {
        place.copy_from_slice(&word.to_le_bytes()[..width]);
    }
}

fn edit(bytes: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let unit = random.u8(..4);
    let mut place = piece(bytes, unit, random);
    let with = match random.u8(..16) {
        0 | 1 => Vec::new(),
        2 | 3 => other[piece(other, unit, random)].to_vec(),
        4 | 5 => bytes[piece(bytes, unit, random)].to_vec(),
        6 => [&other[piece(other, unit, random)], &bytes[place.clone()]].concat(),
        7 => {
            let times = random.choice([2, 2, 2, 3, 3, 40, 40, 5000]).unwrap();
            bytes[place.clone()].repeat(times.min(LONGEST / place.len().max(1)))
        }
        8 | 9 => random.choice(MARKS.chars().collect::<Vec<_>>()).unwrap().to_string().into(),
        10 => vec![random.u8(1..)],
        11 => {
            place.end = run(bytes, place.start, |byte| byte != b'\n').end.max(place.start);
            Vec::new()
        }
        _ => {
            let digits = (0..bytes.len()).filter(|at| bytes[*at].is_ascii_digit());
            let at = random.choice(digits.collect::<Vec<_>>()).unwrap_or(0);
            place = run(bytes, at, |byte| byte.is_ascii_digit() || byte == b'.');
            random.choice(NUMBERS.split(' ').collect::<Vec<_>>()).unwrap().into()
        }
    };
    bytes.splice(place, with);
}

/// A few bytes, a word, a field or a line.
fn piece(bytes: &[u8], unit: u8, random: &mut Rng) -> Range<usize> {
    let at = random.usize(..=bytes.len());
    let with_end = |range: Range<usize>| range.start..bytes.len().min(range.end + 1);
    match unit {
        0 => at..bytes.len().min(at + random.usize(..4)),
        1 => run(bytes, at, |byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)),
        2 => with_end(run(bytes, at, |byte| !b",;| \t\n".contains(&byte))),
        _ => with_end(run(bytes, at, |byte| byte != b'\n')),
    }
}

/// The bytes around `at` that belong together.
fn run(bytes: &[u8], at: usize, belongs: impl Fn(u8) -> bool) -> Range<usize> {
    let before = bytes[..at].iter().rev().take_while(|byte| belongs(**byte)).count();
    at - before..at + bytes[at..].iter().take_while(|byte| belongs(**byte)).count()
}
