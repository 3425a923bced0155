//! The tree of calls that were inlined into one function. A scope is the function or one such call.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::UnitOffset;

use super::dwarf::{Declaration, Dwarf};
use super::elf::Spans;
use super::unit::{Line, Unit, file_index, ranges};

/// Scope zero is the function itself. A scope's parent comes before it.
pub struct Scopes {
    pub unit: Rc<Unit>,
    /// The function's address ranges. The first begins with its entry point.
    pub ranges: Vec<Range<u64>>,
    all: Vec<Scope>,
}

struct Scope {
    entry: UnitOffset,
    parent: usize,
    call: Line,
    children: Spans<usize>,
    declaration: OnceCell<Declaration>,
}

impl Scopes {
    pub fn read(unit: Rc<Unit>, function: UnitOffset) -> Option<Self> {
        let parsed = unit.get();
        let code = ranges(parsed.die_ranges(&parsed.entry(function).ok()?));
        let mut found = vec![(function, 0, Line::default(), Vec::new())];
        let mut entries = parsed.entries_raw(Some(function)).ok()?;
        // The scopes around the next entry, with their depths. `None` is a nested function.
        let mut open: Vec<(isize, Option<usize>)> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            if open.is_empty() && offset != function {
                break;
            }
            let Some(form) = entries.read_abbreviation().ok()? else { continue };
            entries.skip_attributes(form.attributes()).ok()?;
            match (form.tag(), open.last()) {
                (_, None) => open.push((depth, Some(0))),
                (gimli::DW_TAG_subprogram, _) => open.push((depth, None)),
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(parent)))) => {
                    let (entry, index) = (parsed.entry(offset).ok()?, found.len());
                    let number = |name| file_index(&entry.attr_value(name)?)?.try_into().ok();
                    let call = Line {
                        file: number(gimli::DW_AT_call_file).unwrap_or(u32::MAX),
                        number: number(gimli::DW_AT_call_line).unwrap_or(0),
                    };
                    let ranges = ranges(parsed.die_ranges(&entry));
                    found[parent].3.extend(ranges.into_iter().map(|range| (range, index)));
                    found.push((offset, parent, call, Vec::new()));
                    open.push((depth, Some(index)));
                }
                _ => {}
            }
        }
        let all = found.into_iter().map(|(entry, parent, call, children)| Scope {
            entry,
            parent,
            call,
            children: Spans::new(children),
            declaration: OnceCell::new(),
        });
        Some(Self { ranges: code, all: all.collect(), unit })
    }

    /// Returns the innermost scope that contains `address`.
    pub fn around(&self, address: u64) -> usize {
        let mut scope = 0;
        while let Some((_, child)) = self.all[scope].children.find(address) {
            scope = *child;
        }
        scope
    }

    /// Yields `scope` and its ancestors, ending with the function.
    pub fn outwards(&self, scope: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(scope), |scope| (*scope > 0).then(|| self.all[*scope].parent))
    }

    /// Returns the innermost scope that contains both scopes.
    pub fn common(&self, mut one: usize, mut other: usize) -> usize {
        while one != other {
            (one, other) = (one.min(other), self.all[one.max(other)].parent);
        }
        one
    }

    /// Returns the line in `scope` that the instruction is on, or that it was inlined from.
    pub fn line_in(&self, scope: usize, address: u64) -> Option<Line> {
        let innermost = self.around(address);
        if innermost == scope {
            return self.unit.lines().find(address);
        }
        let called =
            self.outwards(innermost).find(|call| *call > 0 && self.all[*call].parent == scope);
        self.call(called?).1
    }

    /// The scope that `scope` was inlined into, and the line of the call.
    pub fn call(&self, scope: usize) -> (usize, Option<Line>) {
        let Scope { parent, call, .. } = self.all[scope];
        (parent, Some(call).filter(|call| call.number != 0))
    }

    pub fn declaration(&self, dwarf: &Dwarf, scope: usize) -> &Declaration {
        let scope = &self.all[scope];
        scope.declaration.get_or_init(|| dwarf.declaration(&self.unit, scope.entry))
    }

    /// Whether `scope` is really a part of its parent. GCC may split a function and then inline one
    /// part into the other, which looks like a call from the line of the function's declaration.
    pub fn is_rejoined(&self, dwarf: &Dwarf, scope: usize) -> bool {
        let (declared, Scope { parent, call, .. }) =
            (self.declaration(dwarf, scope), &self.all[scope]);
        call.number == declared.line && declared == self.declaration(dwarf, *parent)
    }

    pub fn bytes(&self) -> usize {
        self.all.iter().map(|scope| size_of::<Scope>() + scope.children.bytes()).sum()
    }
}
