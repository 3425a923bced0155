//! Where in the source a function's loops are.

use std::ops::Range;

use super::{
    dwarf::{Dwarf, Unit},
    elf::{Elf, Spans},
    flow,
    lines::Line,
    scopes::Scopes,
};

pub struct Loops {
    all: Vec<Loop>,
    innermost: Spans<usize>,
}

pub struct Loop {
    parent: Option<usize>,
    /// The function, inlined or not, in whose source it is.
    pub scope: usize,
    pub line: Option<Line>,
}

impl Loops {
    pub fn find(
        binary: &Elf,
        ranges: &[Range<u64>],
        unit: Option<&Unit>,
        described: Option<(&Scopes, &Dwarf)>,
    ) -> Self {
        let scopes = described.map(|(scopes, _)| scopes);
        let (found, innermost) = flow::loops(binary, ranges);
        let all = found.iter().map(|found| {
            let scope = scopes.map_or(0, |scopes| owner(found, scopes));
            let line = |address: &u64| match scopes {
                Some(scopes) => scopes.line_in(scope, *address),
                None => unit?.lines().find(*address),
            };
            // Compilers leave some branches with the line of an inlined call, or of the prologue.
            let is_stray = |line: &Line| {
                described.is_some_and(|(scopes, dwarf)| {
                    let own = scopes.declaration(dwarf, scope);
                    line.number <= own.line || scopes.unit.file(line.file.into()) != own.file
                })
            };
            // A loop's own test stands above any `break`.
            let first = |all: &[u64]| {
                all.iter().filter_map(line).min_by_key(|line| (is_stray(line), line.number))
            };
            let line = first(&found.controls).or_else(|| first(&found.witnesses));
            Loop { parent: found.parent, scope, line }
        });
        Self { all: all.collect(), innermost }
    }

    /// From the inside out.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Loop> {
        let innermost = self.innermost.find(address).map(|(_, index)| &self.all[*index]);
        std::iter::successors(innermost, |own| Some(&self.all[own.parent?]))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.all) + self.innermost.bytes()
    }
}

/// The innermost scope with the loop's branches and most of its instructions. Branches alone would
/// give it to an iterator's `next`, and a scheduler moves a few of the caller's instructions in.
fn owner(found: &flow::Loop, scopes: &Scopes) -> usize {
    let around = |address: &u64| scopes.around(*address);
    let controls = found.controls.iter().map(around).reduce(|one, other| scopes.common(one, other));
    let witnesses: Vec<usize> = found.witnesses.iter().map(around).collect();
    let holds_most = |scope: &usize| {
        let held = witnesses.iter().filter(|own| scopes.common(**own, *scope) == *scope).count();
        held * 3 > witnesses.len() * 2
    };
    scopes.outwards(controls.unwrap_or(0)).find(holds_most).unwrap_or(0)
}
