//! Decodes the control flow of arm64 instructions, by matching the few encodings that matter.

use super::{Flow, Instruction, JumpTable};

const NOP: u32 = 0xd503_201f;
/// How many instructions before a jump are searched for its table load and bounds check.
const LOOKBACK: usize = 10;

pub fn decode(start: u64, code: &[u8], decoded: &mut Vec<Instruction>) {
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    // The address last loaded into each register. Compilers hoist a table's address out of loops.
    let (mut addresses, mut pages) = ([None; 32], [None; 32]);
    // The last indexed load: its position, its encoding, and the address in its base register.
    let mut entry = None;
    for ((index, &word), address) in words.iter().enumerate().zip((start..u64::MAX).step_by(4)) {
        let is = |mask: u32, bits: u32| word & mask == bits;
        let target = |low, bits| address.wrapping_add_signed(signed(word, low, bits) * 4);
        let [to, from] = [word & 31, word >> 5 & 31].map(|register| register as usize);
        let flow = match word {
            NOP => continue,
            // `b`; `bl` and `blr`; `b.cond`, `cbz` and `cbnz`; `tbz` and `tbnz`.
            _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_0000, 0xd63f_0000) => Flow::Call,
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(target(5, 19))
            }
            _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
            // `br`. Tail calls go through x16 and x17.
            _ if is(0xffff_fc1f, 0xd61f_0000) && !matches!(from, 16 | 17) => {
                let before = &words[index.saturating_sub(LOOKBACK)..index];
                let entry = entry.filter(|(at, _, _)| index - at <= LOOKBACK);
                let table = entry.and_then(|(_, load, at)| table(load, at?, before, &addresses));
                table.map_or(Flow::Computed, Flow::Switch)
            }
            // Other branches to a register, such as `ret`; `brk`; `udf`.
            _ if is(0xfe00_0000, 0xd600_0000)
                || is(0xffe0_001f, 0xd420_0000)
                || word >> 16 == 0 =>
            {
                Flow::Exit
            }
            _ => {
                let distance = signed(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
                if is(0x9f00_0000, 0x1000_0000) {
                    // `adr`
                    addresses[to] = Some(address.wrapping_add_signed(distance));
                } else if is(0x9f00_0000, 0x9000_0000) {
                    // `adrp`
                    pages[to] = Some((address & !0xfff).wrapping_add_signed(distance << 12));
                } else if let Some(page) = pages[from].filter(|_| is(0xffc0_0000, 0x9100_0000)) {
                    // `add` of the offset within the page.
                    addresses[to] = Some(page | u64::from(word >> 10 & 0xfff));
                } else if is(0x3f20_0c00, 0x3820_0800) {
                    // A load with an index register.
                    entry = Some((index, word, addresses[from]));
                }
                Flow::Next
            }
        };
        decoded.push(Instruction { address, flow });
    }
}

fn signed(word: u32, low: u32, bits: u32) -> i64 {
    ((word << (32 - low - bits)).cast_signed() >> (32 - bits)).into()
}

/// Recognises the jump tables of GCC and LLVM. Both `load` an entry from `address`, and add it to a
/// base with the last `add` before the jump.
fn table(
    load: u32,
    address: u64,
    before: &[u32],
    addresses: &[Option<u64>; 32],
) -> Option<JumpTable> {
    let add = *before.iter().rfind(|word| *word & 0xffc0_0000 == 0x8b00_0000)?;
    let is_extended = add & 1 << 21 != 0;
    // `cmp INDEX, #LAST` and `b.hi` or `b.ls`.
    let guard = before
        .windows(2)
        .rfind(|pair| pair[0] & 0x7fc0_001f == 0x7100_001f && pair[1] & 0xff00_001e == 0x5400_0008);
    Some(JumpTable {
        address,
        entry_bytes: 1 << (load >> 30),
        is_signed: load & 1 << 23 != 0 || is_extended && add & 1 << 15 != 0,
        base: addresses[(add >> 5 & 31) as usize]?,
        shift: add >> 10 & 7,
        length: guard.map(|pair| (pair[0] >> 10 & 0xfff) as usize + 1),
    })
}
