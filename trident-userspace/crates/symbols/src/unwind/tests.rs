use std::fs;
use std::process::Command;

use proptest::prelude::*;

use super::*;

const BINARY: &str = "/usr/bin/env";
const STACK: u64 = 1 << 40;

/// One binary mapped at address zero, and a stack whose words `word` computes from their addresses.
struct Thread<'a, F> {
    table: &'a Table,
    word: F,
    frames: Vec<u64>,
}

impl<F: Fn(u64) -> Option<u64>> Sampled for Thread<'_, F> {
    fn word(&self, address: u64) -> Option<u64> {
        (self.word)(address)
    }

    fn code<T>(&mut self, address: u64, is_frame: bool, inspect: impl FnOnce(Code) -> T) -> T {
        self.frames.extend(is_frame.then_some(address));
        inspect(if address < STACK { Code::File(self.table, address) } else { Code::Unknown })
    }
}

fn walk(table: &Table, pc: u64, word: impl Fn(u64) -> Option<u64>) -> (End, Vec<u64>) {
    let mut registers = Registers::of(&[STACK; 33]);
    registers.pc = pc;
    let mut thread = Thread { table, word, frames: Vec::new() };
    (Unwinder::default().walk(registers, true, &mut thread), thread.frames)
}

#[test]
fn looks_for_each_return_address_where_readelf_says_it_is() {
    let table = Table::read(&fs::File::open(BINARY).unwrap()).unwrap();
    let words = ["--debug-dump=frames-interp,no-follow-links", BINARY];
    let text = String::from_utf8(Command::new("readelf").args(words).output().unwrap().stdout);
    let mut rows = 0;
    for line in text.unwrap().lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let row = || {
            let (pc, frame) = (u64::from_str_radix(fields.first()?, 16).ok()?, fields.get(1)?);
            let above = frame.split_once('+')?.1.parse::<u64>().ok()?;
            let below = fields.last()?.strip_prefix("c-")?.parse::<u64>().ok()?;
            // The rows at address zero are the initial rules that functions share.
            (pc != 0).then_some((pc, STACK + above - below))
        };
        if let Some((pc, slot)) = row() {
            assert_eq!(walk(&table, pc, |_| None).0, End::Needs(slot), "{line}");
            rows += 1;
        }
    }
    assert!(rows > 100, "{rows}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn any_damage_to_a_table_or_a_stack_ends_the_walk_within_its_limit(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..400),
        pcs in prop::collection::vec(0x2000..0x7000_u64, 8),
    ) {
        let mut bytes = fs::read(BINARY).unwrap();
        for (slot, byte) in damage {
            *slot.get_mut(&mut bytes) = byte;
        }
        if let Ok(table) = Table::parse(&bytes[..]) {
            for pc in &pcs {
                let (_, frames) = walk(&table, *pc, |address| Some(pcs[(address / 8 % 8) as usize]));
                prop_assert!(frames[0] == *pc && frames.len() <= 1024);
            }
        }
    }
}
