//! One function, and the frames of its instructions.

use std::{ops::Range, rc::Rc};

use trident_core::model::profile::{Frame, FrameKind};

use super::{
    Detail, Module, demangle,
    dwarf::{Declaration, Dwarf, Unit},
    lines::Line,
    loops::Loops,
    scopes::Scopes,
};

pub struct Function {
    frame: Frame,
    /// Assembly has lines but no scopes.
    unit: Option<Rc<Unit>>,
    scopes: Option<Scopes>,
    loops: Option<Loops>,
}

impl Function {
    pub fn new(
        module: &Module,
        code: Range<u64>,
        unit: Option<Rc<Unit>>,
        scopes: Option<Scopes>,
    ) -> Self {
        let ranges = scopes.as_ref().map_or(vec![code.clone()], |scopes| scopes.ranges.clone());
        let entry = ranges.first().map_or(code.start, |first| first.start);
        let described = scopes.as_ref().zip(module.dwarf.as_ref());
        let declared = described.map(|(scopes, dwarf)| scopes.declaration(dwarf, 0).clone());
        let Declaration { name, file, line } = declared.unwrap_or_default();
        // The symbol is what other tools show, and tells an OpenMP region from its function.
        let name = match (module.symbols.at(entry), module.symbols.stub(entry)) {
            (Some(symbol), _) if symbol != "MAIN__" || name.is_empty() => demangle(&symbol).into(),
            (None, Some((_, target))) => format!("{}@plt", demangle(target)).into(),
            _ if name.is_empty() => module.unnamed(entry).name,
            _ => name,
        };
        let frame =
            Frame { kind: FrameKind::Function, name, file, line, module: module.name.clone() };
        let loops = (module.detail == Detail::Source)
            .then(|| Loops::find(&module.binary, &ranges, unit.as_deref(), described));
        Self { frame, unit, scopes, loops }
    }

    pub fn frames(&self, dwarf: Option<&Dwarf>, address: u64) -> Vec<Frame> {
        let described = self.scopes.as_ref().zip(dwarf);
        let innermost = described.map_or(0, |(scopes, _)| scopes.around(address));
        let chain = described.map_or(vec![0], |(scopes, _)| scopes.outwards(innermost).collect());
        let mut loops: Vec<_> = self.loops.iter().flat_map(|all| all.around(address)).collect();
        let mut frames = vec![self.frame.clone()];
        for &scope in chain.iter().rev() {
            if let Some((scopes, dwarf)) = described
                && scope > 0
                && !scopes.is_rejoined(dwarf, scope)
            {
                if let (caller, line @ Some(_)) = scopes.call(scope) {
                    frames.push(self.within(Some(dwarf), caller, FrameKind::Line, line));
                }
                let Declaration { name, file, line } = scopes.declaration(dwarf, scope).clone();
                let module = self.frame.module.clone();
                frames.push(Frame { kind: FrameKind::Inlined, name, file, line, module });
            }
            // An instruction may have been moved into the loop of a call that it is no part of.
            let shared = |own| described.map_or(0, |(scopes, _)| scopes.common(own, innermost));
            while let Some(own) = loops.pop_if(|own| shared(own.scope) <= scope) {
                let frame = self.within(dwarf, own.scope, FrameKind::Loop, own.line);
                // Compilers make nests of one loop, and without lines the levels tell nothing.
                if frames.last() != Some(&frame) {
                    frames.push(frame);
                }
            }
        }
        if let Some(line) = self.unit.as_ref().and_then(|unit| unit.lines().find(address)) {
            frames.push(self.within(dwarf, innermost, FrameKind::Line, Some(line)));
        }
        frames
    }

    /// A loop or a line of `scope`.
    fn within(
        &self,
        dwarf: Option<&Dwarf>,
        scope: usize,
        kind: FrameKind,
        line: Option<Line>,
    ) -> Frame {
        let name = self.scopes.as_ref().zip(dwarf).and_then(|(scopes, dwarf)| {
            let shown = |own: &usize| *own > 0 && !scopes.is_rejoined(dwarf, *own);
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
