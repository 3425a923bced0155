//! What an instruction is in the source. This parses untrusted files, and runs only in the
//! confined child.

mod debug_files;
mod demangle;
mod dwarf;
mod elf;
mod flow;
mod function;
mod lines;
mod loops;
mod outline;
mod plt;
mod scopes;
mod symbols;

use std::{collections::HashMap, fs::File, path::Path, rc::Rc, sync::Arc};

pub use debug_files::Place;
pub use demangle::demangle;
use dwarf::Dwarf;
use elf::Elf;
use function::Function;
use scopes::Scopes;
use serde::{Deserialize, Serialize};
use symbols::Symbols;
use trident_core::model::profile::{Frame, FrameKind};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Only the functions, by the binary's own symbols.
    Symbols,
    Source,
}

pub fn module_name(path: &Path) -> Arc<str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// A binary, its debug files, and what has been learnt from them so far.
pub struct Module {
    name: Arc<str>,
    detail: Detail,
    binary: Rc<Elf>,
    symbols: Symbols,
    dwarf: Option<Dwarf>,
    /// By the start of the stretch of code that was asked for.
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
            let (debug, path) = separate.as_ref().map_or((&*binary, path), |(elf, own)| (elf, own));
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

    /// The frames of the instruction at `offset` in the file. There is at least one.
    pub fn name(&mut self, offset: u64) -> Vec<Frame> {
        let Some(address) = self.binary.address_of(offset) else {
            return vec![self.unnamed(offset)];
        };
        let unit = self.dwarf.as_ref().and_then(|dwarf| dwarf.unit_around(address));
        let described = unit.as_ref().and_then(|unit| unit.outline().functions.find(address));
        let code = described.map(|(code, _)| code.clone());
        let Some(code) = code.or_else(|| self.symbols.find(address)) else {
            return vec![self.unnamed(address)];
        };
        if !self.functions.contains_key(&code.start) {
            let scopes = described.and_then(|(_, entry)| Scopes::read(unit.clone()?, *entry));
            let function = Function::new(self, code.clone(), unit.clone(), scopes);
            self.function_bytes += function.bytes();
            self.functions.insert(code.start, function);
        }
        self.functions[&code.start].frames(self.dwarf.as_ref(), address)
    }

    fn unnamed(&self, address: u64) -> Frame {
        let name = format!("{}+{address:#x}", self.name);
        Frame::named(FrameKind::Function, &name, self.name.clone())
    }

    /// Roughly, of the heap.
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
