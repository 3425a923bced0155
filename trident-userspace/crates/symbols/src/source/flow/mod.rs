//! The loops of a function, from its machine code alone.

mod arm64;
mod graph;
mod nest;
mod x86;

use std::ops::Range;

use graph::Graph;
use object::Architecture;

use super::elf::{Elf, Spans};

/// A larger function has no loops.
const FUNCTION_BYTES: u64 = 1 << 20;
/// Of all of a function's jump tables.
const CASES: usize = 1 << 16;
/// So many of a loop's instructions tell whose it is.
const WITNESSES: usize = 64;

/// Padding is left out.
struct Instruction {
    address: u64,
    flow: Flow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    /// It may never return.
    Call,
    Branch(u64),
    Jump(u64),
    Switch(Table),
    /// A jump to somewhere unknown, most likely in the function.
    Computed,
    Leave,
}

/// A jump table, whose entries lead to `base + (entry << shift)`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Table {
    address: u64,
    entry_bytes: usize,
    is_signed: bool,
    base: u64,
    shift: u32,
    /// By the comparison that guards it.
    length: Option<usize>,
}

impl Table {
    /// Without a length they go on past its end.
    fn targets(self, binary: &Elf) -> impl Iterator<Item = u64> {
        let entries = binary.at(self.address).unwrap_or_default().chunks_exact(self.entry_bytes);
        entries.take(self.length.unwrap_or(usize::MAX)).map(move |entry| {
            let is_negative = self.is_signed && entry.last().is_some_and(|top| *top >= 0x80);
            let mut whole = [if is_negative { 0xff } else { 0 }; 8];
            whole[..entry.len()].copy_from_slice(entry);
            self.base.wrapping_add(u64::from_le_bytes(whole) << self.shift)
        })
    }
}

pub struct Loop {
    pub parent: Option<usize>,
    /// The branches that repeat it or leave it.
    pub controls: Vec<u64>,
    /// Some of its instructions, evenly spread.
    pub witnesses: Vec<u64>,
}

/// The loops of the function whose code is `ranges`, the first of which begins with its entry,
/// and the innermost loop of each address. A loop's parent comes before it.
pub fn loops(binary: &Elf, ranges: &[Range<u64>]) -> (Vec<Loop>, Spans<usize>) {
    let graph = Graph::new(binary, ranges, decode(binary, ranges).unwrap_or_default());
    let mut innermost = vec![None; graph.blocks.len()];
    let loops = nest::cycles(&graph).into_iter().enumerate().map(|(index, cycle)| {
        for &block in &cycle.blocks {
            innermost[block] = Some(index);
        }
        let all = || cycle.blocks.iter().flat_map(|block| graph.instructions(*block));
        let witnesses = all().step_by(all().count().div_ceil(WITNESSES).max(1));
        let controls = cycle.controls.iter().filter_map(|block| graph.instructions(*block).last());
        let controls = controls.filter(|last| !matches!(last.flow, Flow::Next | Flow::Call));
        Loop {
            parent: cycle.parent,
            controls: controls.map(|branch| branch.address).collect(),
            witnesses: witnesses.map(|instruction| instruction.address).collect(),
        }
    });
    let loops = loops.collect();
    let spans = graph.blocks.iter().zip(innermost);
    let spans = spans.filter_map(|(block, index)| Some((block.code.clone(), index?)));
    (loops, Spans::new(spans.collect()))
}

/// In order of address.
fn decode(binary: &Elf, ranges: &[Range<u64>]) -> Option<Vec<Instruction>> {
    let (mut instructions, mut left) = (Vec::new(), FUNCTION_BYTES);
    for range in ranges {
        let length = range.end.checked_sub(range.start)?;
        left = left.checked_sub(length)?;
        let code = binary.at(range.start)?.get(..length.try_into().ok()?)?;
        match binary.architecture {
            Architecture::X86_64 => x86::decode(range.start, code, &mut instructions),
            Architecture::Aarch64 => arm64::decode(range.start, code, &mut instructions),
            _ => return None,
        }
    }
    instructions.sort_by_key(|instruction| instruction.address);
    Some(instructions)
}
