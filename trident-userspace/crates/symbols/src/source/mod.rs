//! Maps an instruction to its place in the source code. This module parses untrusted files, so it
//! runs only in the confined child.

mod debug_files;
mod demangle;
mod dwarf;
mod elf;
mod flow;
mod function;
mod scopes;
mod symbols;
mod unit;

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

pub use debug_files::FileSystem;
pub use demangle::demangle;
use dwarf::{Declaration, Dwarf};
use elf::Elf;
use function::{Function, Loops};
use scopes::Scopes;
use serde::{Deserialize, Serialize};
use symbols::Symbols;
use trident_core::model::profile::{Frame, FrameKind};
use unit::Unit;

use crate::binary::module_name;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Only function names, from the binary's own symbol tables.
    Symbols,
    Source,
}

/// A binary, its debug files, and what has been parsed from them so far.
pub struct Module {
    name: Arc<str>,
    detail: Detail,
    binary: Rc<Elf>,
    symbols: Symbols,
    dwarf: Option<Dwarf>,
    /// The functions read so far, by the start of the address range that was looked up.
    functions: HashMap<u64, Function>,
    function_bytes: usize,
}

impl Module {
    pub fn load(
        file: &File,
        path: &Path,
        detail: Detail,
        open: &mut debug_files::Open,
    ) -> Result<Self, String> {
        let binary = Rc::new(Elf::map(file)?);
        let (mut separate, mut dwarf) = (None, None);
        if detail == Detail::Source {
            if !binary.has_section(".debug_info") {
                separate = debug_files::separate(&binary, path, open)
                    .or_else(|| Some((debug_files::embedded(&binary)?, path.to_owned())));
            }
            let (debug, path) =
                separate.as_ref().map_or((&*binary, path), |(elf, path)| (elf, path));
            if debug.has_section(".debug_info") {
                dwarf =
                    Some(Dwarf::load(debug, debug_files::supplement(debug, path, open).as_ref()));
            }
        }
        Ok(Self {
            name: module_name(path),
            detail,
            symbols: Symbols::read(binary.clone(), separate.as_ref().map(|(elf, _)| elf)),
            binary,
            dwarf,
            functions: HashMap::new(),
            function_bytes: 0,
        })
    }

    /// Returns the frames of the instruction at `offset` in the file. There is at least one.
    pub fn name(&mut self, offset: u64) -> Vec<Frame> {
        let Some(address) = self.binary.address_of(offset) else {
            return vec![self.unnamed(offset)];
        };
        let unit = self.dwarf.as_ref().and_then(|dwarf| dwarf.unit_around(address));
        let in_dwarf = unit.as_ref().and_then(|unit| unit.function_around(address));
        let code = in_dwarf.map(|(code, _)| code.clone());
        let Some(code) = code.or_else(|| self.symbols.find(address)) else {
            return vec![self.unnamed(address)];
        };
        if !self.functions.contains_key(&code.start) {
            let scopes = in_dwarf.and_then(|(_, entry)| Scopes::read(unit.clone()?, *entry));
            let function = self.read_function(code.clone(), unit.clone(), scopes);
            self.function_bytes += function.bytes();
            self.functions.insert(code.start, function);
        }
        self.functions[&code.start].frames(self.dwarf.as_ref(), address)
    }

    fn read_function(
        &self,
        code: Range<u64>,
        unit: Option<Rc<Unit>>,
        scopes: Option<Scopes>,
    ) -> Function {
        let ranges = scopes.as_ref().map_or(vec![code.clone()], |scopes| scopes.ranges.clone());
        let entry = ranges.first().map_or(code.start, |first| first.start);
        let in_dwarf = scopes.as_ref().zip(self.dwarf.as_ref());
        let declared = in_dwarf.map(|(scopes, dwarf)| scopes.declaration(dwarf, 0).clone());
        let Declaration { name, file, line } = declared.unwrap_or_default();
        // Prefer the symbol: other tools show it, and it tells an OpenMP region from its function.
        let name = match (self.symbols.at(entry), self.symbols.stub(entry)) {
            (Some(symbol), _) if symbol != "MAIN__" || name.is_empty() => demangle(&symbol).into(),
            (None, Some((_, target))) => format!("{}@plt", demangle(target)).into(),
            _ if name.is_empty() => self.unnamed(entry).name,
            _ => name,
        };
        let frame =
            Frame { kind: FrameKind::Function, name, file, line, module: self.name.clone() };
        let loops = (self.detail == Detail::Source)
            .then(|| Loops::find(&self.binary, &ranges, unit.as_deref(), in_dwarf));
        Function { frame, unit, scopes, loops }
    }

    fn unnamed(&self, address: u64) -> Frame {
        let name = format!("{}+{address:#x}", self.name);
        Frame::named(FrameKind::Function, &name, self.name.clone())
    }

    /// An estimate of the heap that this module takes.
    pub fn bytes(&self) -> usize {
        let sections = self.dwarf.as_ref().map_or(0, |dwarf| dwarf.section_bytes);
        sections + self.symbols.bytes() + self.cached_bytes()
    }

    pub fn cached_bytes(&self) -> usize {
        self.function_bytes + self.dwarf.as_ref().map_or(0, Dwarf::cached_bytes)
    }

    pub fn clear_caches(&mut self) {
        (self.functions, self.function_bytes) = (HashMap::new(), 0);
        self.dwarf.iter().for_each(Dwarf::clear_caches);
    }
}
