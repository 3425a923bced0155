//! A function's control-flow graph: its basic blocks, and the edges between them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Elf, Flow, Instruction, MAX_CASES, Spans};

pub struct Graph {
    all: Vec<Instruction>,
    /// Sorted by address. The last block has no code, and all computed jumps lead through it.
    pub blocks: Vec<Block>,
    pub entry: Option<usize>,
}

#[derive(Default)]
pub struct Block {
    pub code: Range<u64>,
    instructions: Range<usize>,
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
}

impl Graph {
    pub fn new(binary: &Elf, ranges: &[Range<u64>], all: Vec<Instruction>) -> Self {
        let parts = Spans::new(ranges.iter().map(|range| (range.clone(), ())).collect());
        let end_of_part = |address| parts.find(address).map_or(address, |(part, ())| part.end);
        // A jump to padding leads to the instruction after the padding.
        let at = |address: u64| {
            let index = all.partition_point(|instruction| instruction.address < address);
            (all.get(index)?.address < end_of_part(address)).then_some(index)
        };
        let entry = ranges.first().and_then(|first| at(first.start));
        let mut jumps = cases(binary, &all);
        let switches: BTreeSet<usize> = jumps.iter().map(|jump| jump.0).collect();
        let mut begins = vec![false; all.len()];
        for (index, instruction) in all.iter().enumerate() {
            if let Flow::Branch(target) | Flow::Jump(target) = instruction.flow {
                jumps.extend(at(target).map(|target| (index, target)));
            }
            begins[index] = all[..index].last().is_none_or(|last| {
                !matches!(last.flow, Flow::Next | Flow::Call)
                    || instruction.address >= end_of_part(last.address)
            });
        }
        for target in jumps.iter().map(|jump| jump.1).chain(entry) {
            begins[target] = true;
        }
        let starts: Vec<usize> = (0..all.len()).filter(|index| begins[*index]).collect();
        let block_of = |index| starts.partition_point(|start| *start <= index) - 1;
        let mut edges: Vec<_> =
            jumps.iter().map(|jump| (block_of(jump.0), block_of(jump.1))).collect();
        let (mut blocks, dispatch) = (Vec::new(), starts.len());
        for (block, &start) in starts.iter().enumerate() {
            let end = starts.get(block + 1).map_or(all.len(), |next| *next);
            let limit = end_of_part(all[start].address);
            let following = all.get(end).map(|next| next.address).filter(|next| *next < limit);
            match all[end - 1].flow {
                Flow::Next | Flow::Call | Flow::Branch(_) if following.is_some() => {
                    edges.push((block, block + 1));
                }
                Flow::Computed | Flow::Switch(_) if !switches.contains(&(end - 1)) => {
                    edges.push((block, dispatch));
                }
                _ => {}
            }
            let code = all[start].address..following.unwrap_or(limit);
            blocks.push(Block { code, instructions: start..end, ..Block::default() });
        }
        blocks.push(Block::default());
        let mut graph = Self { all, blocks, entry: entry.map(block_of) };
        for (from, to) in edges {
            graph.add_edge(from, to);
        }
        // Computed jumps are assumed to lead to every block that nothing else leads to.
        if !graph.blocks[dispatch].predecessors.is_empty() {
            for block in 0..dispatch {
                if graph.blocks[block].predecessors.is_empty() && Some(block) != graph.entry {
                    graph.add_edge(dispatch, block);
                }
            }
        }
        graph
    }

    fn add_edge(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(to);
        self.blocks[to].predecessors.push(from);
    }

    pub fn instructions(&self, block: usize) -> &[Instruction] {
        &self.all[self.blocks[block].instructions.clone()]
    }

    pub fn ends_in_call(&self, block: usize) -> bool {
        self.instructions(block).last().is_some_and(|last| last.flow == Flow::Call)
    }
}

/// Returns the edges from each switch to its cases, as indices of instructions. A table ends where
/// the next table begins, or at an entry that is not the address of an instruction of the function.
fn cases(binary: &Elf, all: &[Instruction]) -> Vec<(usize, usize)> {
    let tables = all.iter().enumerate().filter_map(|(index, instruction)| match instruction.flow {
        Flow::Switch(table) => Some((index, table)),
        _ => None,
    });
    let starts: BTreeSet<u64> = tables.clone().map(|(_, table)| table.address).collect();
    let cases = tables.flat_map(|(switch, table)| {
        let next = starts.range(table.address..).nth(1);
        let room = next.and_then(|next| usize::try_from(next - table.address).ok());
        let targets = table.targets(binary).take(room.unwrap_or(usize::MAX) / table.entry_bytes);
        let found = targets.map(|target| {
            all.binary_search_by_key(&target, |instruction| instruction.address).ok()
        });
        let found = found.take_while(move |case| case.is_some() || table.length.is_some());
        found.map(move |case| Some((switch, case?)))
    });
    cases.take(MAX_CASES).flatten().collect()
}
