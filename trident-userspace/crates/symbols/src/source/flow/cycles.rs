//! Finds nested loops by Steensgaard's method. A loop is a strongly connected set of blocks. Its
//! inner loops are the sets that stay strongly connected once the edges back to its entries are
//! removed. This also handles loops with several entries, which optimisers produce.

use std::collections::HashSet;

use super::graph::{Block, Graph};

/// Each level of nesting costs a pass over its blocks.
const MAX_DEPTH: usize = 24;

pub struct Cycle {
    pub parent: Option<usize>,
    /// Sorted.
    pub blocks: Vec<usize>,
    /// The blocks that branch back to an entry, or out of the loop.
    pub branches: Vec<usize>,
}

/// A parent comes before its children.
pub fn cycles(graph: &Graph) -> Vec<Cycle> {
    let mut search =
        Search { graph, removed: HashSet::default(), unvisited: vec![false; graph.blocks.len()] };
    let (mut cycles, mut regions) =
        (Vec::new(), vec![(None, 0, (0..graph.blocks.len()).collect::<Vec<_>>())]);
    while let Some((parent, depth, region)) = regions.pop() {
        for blocks in search.components(&region).into_iter().filter(|_| depth < MAX_DEPTH) {
            let is_outside = |block: &usize| blocks.binary_search(block).is_err();
            let is_entry = |block: &usize| {
                Some(*block) == graph.entry
                    || graph.blocks[*block].predecessors.iter().any(is_outside)
            };
            let mut entries: Vec<usize> = blocks.iter().copied().filter(is_entry).collect();
            if entries.is_empty() {
                entries.push(blocks[0]);
            }
            let edges = entries.iter().flat_map(|&entry| {
                graph.blocks[entry].predecessors.iter().map(move |from| (*from, entry))
            });
            let back: Vec<_> = edges
                .filter(|edge| !is_outside(&edge.0) && !search.removed.contains(edge))
                .collect();
            // A call that never returns appears to fall through into the code placed after it,
            // which then looks like another entry of a loop.
            let mut doubtful = back.iter().filter(|edge| graph.ends_in_call(edge.0)).peekable();
            if entries.len() > 1 && doubtful.peek().is_some() {
                search.removed.extend(doubtful);
                regions.push((parent, depth + 1, blocks));
                continue;
            }
            let leaves = |block: &&usize| graph.blocks[**block].successors.iter().any(is_outside);
            let branches = back.iter().map(|edge| &edge.0).chain(blocks.iter().filter(leaves));
            let branches = branches.copied().collect();
            search.removed.extend(back);
            regions.push((Some(cycles.len()), depth + 1, blocks.clone()));
            cycles.push(Cycle { parent, blocks, branches });
        }
    }
    cycles
}

struct Search<'a> {
    graph: &'a Graph,
    /// The edges that have been removed from the graph.
    removed: HashSet<(usize, usize), foldhash::fast::RandomState>,
    unvisited: Vec<bool>,
}

impl Search<'_> {
    /// Returns the strongly connected sets in `region` that contain a cycle (Kosaraju's algorithm).
    fn components(&mut self, region: &[usize]) -> Vec<Vec<usize>> {
        let mut finished = Vec::with_capacity(region.len());
        self.mark_unvisited(region);
        for &block in region {
            self.walk(block, true, &mut finished);
        }
        self.mark_unvisited(region);
        let (mut components, mut found) = (Vec::new(), Vec::new());
        for &block in finished.iter().rev() {
            found.clear();
            self.walk(block, false, &mut found);
            let repeats = || {
                self.graph.blocks[block].successors.contains(&block)
                    && !self.removed.contains(&(block, block))
            };
            if found.len() > 1 || found.len() == 1 && repeats() {
                found.sort_unstable();
                components.push(found.clone());
            }
        }
        components
    }

    fn mark_unvisited(&mut self, region: &[usize]) {
        for &block in region {
            self.unvisited[block] = true;
        }
    }

    /// Appends, in postorder, the unvisited blocks that `start` reaches, or that reach `start`.
    fn walk(&mut self, start: usize, forwards: bool, finished: &mut Vec<usize>) {
        let graph = self.graph;
        let visit = |block: usize| {
            let Block { successors, predecessors, .. } = &graph.blocks[block];
            (block, if forwards { successors } else { predecessors }.iter())
        };
        let mut path =
            Vec::from_iter(std::mem::take(&mut self.unvisited[start]).then(|| visit(start)));
        while let Some((block, others)) = path.last_mut() {
            let edge = |other| if forwards { (*block, other) } else { (other, *block) };
            if let Some(&other) = others
                .find(|other| self.unvisited[**other] && !self.removed.contains(&edge(**other)))
            {
                self.unvisited[other] = false;
                path.push(visit(other));
            } else {
                finished.push(*block);
                path.pop();
            }
        }
    }
}
