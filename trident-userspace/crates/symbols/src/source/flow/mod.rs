//! Finds the loops of a function from its machine code alone.

mod arm64;
mod cycles;
mod graph;
mod x86;

use std::ops::Range;

use graph::Graph;
use object::Architecture;

use super::elf::{Elf, Spans};

/// No loops are looked for in a larger function.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The limit on entries in all of a function's jump tables together.
const MAX_CASES: usize = 1 << 16;
/// At most this many of a loop's instructions are used to decide which inlined call it is in.
const MAX_SAMPLE: usize = 64;

/// A decoded instruction. Padding (`nop`) is not decoded into one.
struct Instruction {
    address: u64,
    flow: Flow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    /// The called function may never return.
    Call,
    Branch(u64),
    Jump(u64),
    Switch(JumpTable),
    /// A jump to an unknown target, most likely within the function.
    Computed,
    Exit,
}

/// A jump table, whose entries lead to `base + (entry << shift)`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct JumpTable {
    address: u64,
    entry_bytes: usize,
    is_signed: bool,
    base: u64,
    shift: u32,
    /// The number of entries, if a bounds check before the jump reveals it.
    length: Option<usize>,
}

impl JumpTable {
    /// If the length is unknown, the targets continue past the end of the table.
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
    /// The addresses of the branches that repeat or leave the loop.
    pub branches: Vec<u64>,
    /// The addresses of some of the loop's instructions, evenly spread.
    pub sample: Vec<u64>,
}

/// Returns a function's loops, parents first, and the innermost loop of each address. `ranges` is
/// the function's code, and the first range begins with its entry point.
pub fn loops(binary: &Elf, ranges: &[Range<u64>]) -> (Vec<Loop>, Spans<usize>) {
    let graph = Graph::new(binary, ranges, decode(binary, ranges).unwrap_or_default());
    let mut innermost = vec![None; graph.blocks.len()];
    let loops = cycles::cycles(&graph).into_iter().enumerate().map(|(index, cycle)| {
        for &block in &cycle.blocks {
            innermost[block] = Some(index);
        }
        let all = || cycle.blocks.iter().flat_map(|block| graph.instructions(*block));
        let sample = all().step_by(all().count().div_ceil(MAX_SAMPLE).max(1));
        let branches = cycle.branches.iter().filter_map(|block| graph.instructions(*block).last());
        let branches = branches.filter(|last| !matches!(last.flow, Flow::Next | Flow::Call));
        Loop {
            parent: cycle.parent,
            branches: branches.map(|branch| branch.address).collect(),
            sample: sample.map(|instruction| instruction.address).collect(),
        }
    });
    let loops = loops.collect();
    let spans = graph.blocks.iter().zip(innermost);
    let spans = spans.filter_map(|(block, index)| Some((block.code.clone(), index?)));
    (loops, Spans::new(spans.collect()))
}

/// Returns the instructions sorted by address.
fn decode(binary: &Elf, ranges: &[Range<u64>]) -> Option<Vec<Instruction>> {
    let (mut instructions, mut left) = (Vec::new(), MAX_FUNCTION_BYTES);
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
