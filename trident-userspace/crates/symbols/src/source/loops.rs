//! Finds the source line and the scope of each of a function's loops.

use std::ops::Range;

use super::{
    dwarf::Dwarf,
    elf::{Elf, Spans},
    flow,
    lines::Line,
    scopes::Scopes,
    unit::Unit,
};

pub struct Loops {
    all: Vec<Loop>,
    innermost: Spans<usize>,
}

pub struct Loop {
    parent: Option<usize>,
    /// The function or inlined call whose source contains the loop.
    pub scope: usize,
    pub line: Option<Line>,
}

impl Loops {
    pub fn find(
        binary: &Elf,
        ranges: &[Range<u64>],
        unit: Option<&Unit>,
        in_dwarf: Option<(&Scopes, &Dwarf)>,
    ) -> Self {
        let scopes = in_dwarf.map(|(scopes, _)| scopes);
        let (found, innermost) = flow::loops(binary, ranges);
        let all = found.iter().map(|found| {
            let scope = scopes.map_or(0, |scopes| scope_of(found, scopes));
            let line = |address: &u64| match scopes {
                Some(scopes) => scopes.line_in(scope, *address),
                None => unit?.lines().find(*address),
            };
            // Compilers give some branches the line of an inlined call, or of the prologue.
            let is_stray = |line: &Line| {
                in_dwarf.is_some_and(|(scopes, dwarf)| {
                    let declared = scopes.declaration(dwarf, scope);
                    line.number <= declared.line
                        || scopes.unit.file(line.file.into()) != declared.file
                })
            };
            // Take the first line, because a loop's condition comes before any `break`.
            let first = |all: &[u64]| {
                all.iter().filter_map(line).min_by_key(|line| (is_stray(line), line.number))
            };
            let line = first(&found.branches).or_else(|| first(&found.sample));
            Loop { parent: found.parent, scope, line }
        });
        Self { all: all.collect(), innermost }
    }

    /// Yields the loops around `address`, from the innermost.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Loop> {
        let innermost = self.innermost.find(address).map(|(_, index)| &self.all[*index]);
        std::iter::successors(innermost, |inner| Some(&self.all[inner.parent?]))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.all) + self.innermost.bytes()
    }
}

/// Returns the innermost scope that contains the loop's branches and most of its instructions. The
/// branches alone would point to an iterator's `next`. Requiring all instructions would point to
/// the caller, because instruction scheduling moves a few of the caller's into the loop.
fn scope_of(found: &flow::Loop, scopes: &Scopes) -> usize {
    let around = |address: &u64| scopes.around(*address);
    let branches = found.branches.iter().map(around).reduce(|one, other| scopes.common(one, other));
    let sample: Vec<usize> = found.sample.iter().map(around).collect();
    let contains_most = |scope: &usize| {
        let inside = sample.iter().filter(|other| scopes.common(**other, *scope) == *scope).count();
        inside * 3 > sample.len() * 2
    };
    scopes.outwards(branches.unwrap_or(0)).find(contains_most).unwrap_or(0)
}
