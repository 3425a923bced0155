//! One function, and the frames of its instructions.

use std::rc::Rc;

use trident_core::model::profile::{Frame, FrameKind};

use super::{
    dwarf::{Declaration, Dwarf},
    lines::Line,
    loops::Loops,
    scopes::Scopes,
    unit::Unit,
};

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
