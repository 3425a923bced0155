//! Loops as Steensgaard has them: a loop is a strongly connected set of blocks, and those within
//! it are what stays connected without the ways back to its entries. This also covers the loops
//! with several entries that optimisers make.

use std::collections::HashSet;

use super::graph::Graph;

/// Each level costs a pass over its blocks.
const DEPTH: usize = 24;

pub struct Cycle {
    pub parent: Option<usize>,
    /// In order.
    pub blocks: Vec<usize>,
    /// Those that lead back to an entry, or out.
    pub controls: Vec<usize>,
}

/// A parent comes before its children.
pub fn cycles(graph: &Graph) -> Vec<Cycle> {
    let mut search =
        Search { graph, cut: HashSet::default(), waiting: vec![false; graph.blocks.len()] };
    let (mut cycles, mut regions) =
        (Vec::new(), vec![(None, 0, (0..graph.blocks.len()).collect::<Vec<_>>())]);
    while let Some((parent, depth, region)) = regions.pop() {
        for blocks in search.components(&region).into_iter().filter(|_| depth < DEPTH) {
            let is_outside = |block: &usize| blocks.binary_search(block).is_err();
            let is_entry = |block: &usize| {
                Some(*block) == graph.entry || graph.blocks[*block].previous.iter().any(is_outside)
            };
            let mut entries: Vec<usize> = blocks.iter().copied().filter(is_entry).collect();
            if entries.is_empty() {
                entries.push(blocks[0]);
            }
            let ways = entries.iter().flat_map(|&entry| {
                graph.blocks[entry].previous.iter().map(move |from| (*from, entry))
            });
            let back: Vec<_> =
                ways.filter(|way| !is_outside(&way.0) && !search.cut.contains(way)).collect();
            // A call that never returns seems to run on into whatever was put after it, which then
            // looks like one more entry of a loop.
            let mut doubtful = back.iter().filter(|way| graph.ends_in_call(way.0)).peekable();
            if entries.len() > 1 && doubtful.peek().is_some() {
                search.cut.extend(doubtful);
                regions.push((parent, depth + 1, blocks));
                continue;
            }
            let leaves = |block: &&usize| graph.blocks[**block].next.iter().any(is_outside);
            let controls = back.iter().map(|way| &way.0).chain(blocks.iter().filter(leaves));
            let controls = controls.copied().collect();
            search.cut.extend(back);
            regions.push((Some(cycles.len()), depth + 1, blocks.clone()));
            cycles.push(Cycle { parent, blocks, controls });
        }
    }
    cycles
}

struct Search<'a> {
    graph: &'a Graph,
    /// The ways that no longer count.
    cut: HashSet<(usize, usize), foldhash::fast::RandomState>,
    /// The blocks that the current pass has yet to reach.
    waiting: Vec<bool>,
}

impl Search<'_> {
    /// The strongly connected sets of `region` that hold a cycle, by Kosaraju's two passes.
    fn components(&mut self, region: &[usize]) -> Vec<Vec<usize>> {
        let mut finished = Vec::with_capacity(region.len());
        self.wait_for(region);
        for &block in region {
            self.walk(block, true, &mut finished);
        }
        self.wait_for(region);
        let (mut components, mut found) = (Vec::new(), Vec::new());
        for &block in finished.iter().rev() {
            found.clear();
            self.walk(block, false, &mut found);
            let repeats = || {
                self.graph.blocks[block].next.contains(&block)
                    && !self.cut.contains(&(block, block))
            };
            if found.len() > 1 || found.len() == 1 && repeats() {
                found.sort_unstable();
                components.push(found.clone());
            }
        }
        components
    }

    fn wait_for(&mut self, region: &[usize]) {
        for &block in region {
            self.waiting[block] = true;
        }
    }

    /// Lists the waiting blocks that `start` leads to, or that lead to it, each after its own.
    fn walk(&mut self, start: usize, forwards: bool, finished: &mut Vec<usize>) {
        let graph = self.graph;
        let visit = |block: usize| {
            let own = &graph.blocks[block];
            (block, if forwards { own.next.iter() } else { own.previous.iter() })
        };
        let mut path =
            Vec::from_iter(std::mem::take(&mut self.waiting[start]).then(|| visit(start)));
        while let Some((block, others)) = path.last_mut() {
            let way = |other| if forwards { (*block, other) } else { (other, *block) };
            if let Some(&other) =
                others.find(|other| self.waiting[**other] && !self.cut.contains(&way(**other)))
            {
                self.waiting[other] = false;
                path.push(visit(other));
            } else {
                finished.push(*block);
                path.pop();
            }
        }
    }
}
