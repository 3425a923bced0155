//! One function, its loops, and the frames of its instructions.

use std::ops::Range;
use std::rc::Rc;

use trident_core::model::profile::{Frame, FrameKind};

use super::dwarf::{Declaration, Dwarf};
use super::elf::{Elf, Spans};
use super::flow;
use super::scopes::Scopes;
use super::unit::{Line, Unit};

pub struct Function {
    pub frame: Frame,
    /// Assembly code has a unit, for its lines, but no scopes.
    pub unit: Option<Rc<Unit>>,
    pub scopes: Option<Scopes>,
    pub loops: Option<Loops>,
}

impl Function {
    pub fn frames(&self, dwarf: Option<&Dwarf>, address: u64) -> Vec<Frame> {
        let in_dwarf = self.scopes.as_ref().zip(dwarf);
        let innermost = in_dwarf.map_or(0, |(scopes, _)| scopes.around(address));
        let chain = in_dwarf.map_or(vec![0], |(scopes, _)| scopes.outwards(innermost).collect());
        let mut loops: Vec<_> = self.loops.iter().flat_map(|all| all.around(address)).collect();
        let mut frames = vec![self.frame.clone()];
        for &scope in chain.iter().rev() {
            if let Some((scopes, dwarf)) = in_dwarf
                && scope > 0
                && !scopes.is_rejoined(dwarf, scope)
            {
                if let (caller, line @ Some(_)) = scopes.call(scope) {
                    frames.push(self.frame_in(Some(dwarf), caller, FrameKind::Line, line));
                }
                let Declaration { name, file, line } = scopes.declaration(dwarf, scope).clone();
                let module = self.frame.module.clone();
                frames.push(Frame { kind: FrameKind::Inlined, name, file, line, module });
            }
            // The compiler may move a caller's instruction into a loop of an inlined call.
            let shared = |scope| in_dwarf.map_or(0, |(scopes, _)| scopes.common(scope, innermost));
            while let Some(next) = loops.pop_if(|next| shared(next.scope) <= scope) {
                let frame = self.frame_in(dwarf, next.scope, FrameKind::Loop, next.line);
                // Skip repeats: compilers nest one loop, and loops without lines look alike.
                if frames.last() != Some(&frame) {
                    frames.push(frame);
                }
            }
        }
        if let Some(line) = self.unit.as_ref().and_then(|unit| unit.lines().find(address)) {
            frames.push(self.frame_in(dwarf, innermost, FrameKind::Line, Some(line)));
        }
        frames
    }

    /// Makes the frame for a loop or a line in `scope`.
    fn frame_in(
        &self,
        dwarf: Option<&Dwarf>,
        scope: usize,
        kind: FrameKind,
        line: Option<Line>,
    ) -> Frame {
        let name = self.scopes.as_ref().zip(dwarf).and_then(|(scopes, dwarf)| {
            let shown = |scope: &usize| *scope > 0 && !scopes.is_rejoined(dwarf, *scope);
            Some(&scopes.declaration(dwarf, scopes.outwards(scope).find(shown)?).name)
        });
        let place = self.unit.as_ref().zip(line);
        let place = place.map(|(unit, line)| (unit.file(line.file.into()), line.number));
        let (file, line) = place.unwrap_or_default();
        let name = name.unwrap_or(&self.frame.name).clone();
        Frame { kind, name, file, line, module: self.frame.module.clone() }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.frame.name.len()
            + self.scopes.as_ref().map_or(0, Scopes::bytes)
            + self.loops.as_ref().map_or(0, Loops::bytes)
    }
}

/// The source line and the scope of each of a function's loops.
pub struct Loops {
    all: Vec<Loop>,
    innermost: Spans<usize>,
}

struct Loop {
    parent: Option<usize>,
    /// The function or inlined call whose source contains the loop.
    scope: usize,
    line: Option<Line>,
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
    fn around(&self, address: u64) -> impl Iterator<Item = &Loop> {
        let innermost = self.innermost.find(address).map(|(_, index)| &self.all[*index]);
        std::iter::successors(innermost, |inner| Some(&self.all[inner.parent?]))
    }

    fn bytes(&self) -> usize {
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
