//! Where functions begin and end, and what the linker calls them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SymbolKind,
};

use super::elf::{Elf, Spans};

pub struct Symbols {
    binary: Rc<Elf>,
    /// Sorted by address, with one symbol for each address.
    table: Vec<Symbol>,
    stubs: OnceCell<Spans<String>>,
    in_eh_frame: OnceCell<Spans<()>>,
}

struct Symbol {
    start: u64,
    size: u64,
    name: Bytes,
}

impl Symbols {
    pub fn read(binary: Rc<Elf>, debug: Option<&Elf>) -> Self {
        let mut table = Vec::new();
        for elf in [Some(&*binary), debug].into_iter().flatten() {
            let Some(file) = elf.parse() else { continue };
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                if symbol.kind() == SymbolKind::Text
                    && !symbol.is_undefined()
                    && let Ok(name @ [_, ..]) = symbol.name_bytes()
                {
                    let (start, size) = (symbol.address(), symbol.size());
                    let name = elf.bytes.slice_ref(name);
                    table.push((Symbol { start, size, name }, symbol.is_local()));
                }
            }
        }
        table.sort_unstable_by_key(|(symbol, _)| symbol.start);
        // Among aliases, prefer the name that programs call: `free`, not `__libc_free` or `cfree`.
        let rank = |(symbol, is_local): &(Symbol, bool)| {
            let underscores = symbol.name.iter().take_while(|byte| **byte == b'_').count();
            (symbol.size == 0, *is_local, underscores, symbol.name.len(), symbol.name.clone())
        };
        table.dedup_by(|next, kept| {
            let is_alias = next.0.start == kept.0.start;
            if is_alias && rank(next) < rank(kept) {
                std::mem::swap(next, kept);
            }
            is_alias
        });
        let mut table: Vec<_> = table.into_iter().map(|(symbol, _)| symbol).collect();
        table.shrink_to_fit();
        Self { binary, table, stubs: OnceCell::new(), in_eh_frame: OnceCell::new() }
    }

    /// Returns the address range of the function that contains `address`.
    pub fn find(&self, address: u64) -> Option<Range<u64>> {
        let before = self.table.partition_point(|symbol| symbol.start <= address);
        let symbol = self.table[..before].last();
        if let Some(symbol) = symbol.filter(|symbol| address - symbol.start < symbol.size) {
            return Some(symbol.start..symbol.start.saturating_add(symbol.size));
        }
        if let Some((range, _)) = self.stub(address) {
            return Some(range.clone());
        }
        let in_eh_frame = self
            .in_eh_frame
            .get_or_init(|| Spans::new(in_eh_frame(&self.binary).unwrap_or_default()));
        if let Some((range, ())) = in_eh_frame.find(address) {
            return Some(range.clone());
        }
        // Symbols from assembly often have no size, and are taken to extend to the next symbol.
        let sizeless = symbol.filter(|symbol| symbol.size == 0)?;
        Some(sizeless.start..self.table.get(before)?.start)
    }

    /// The symbol of the function that begins at `address`.
    pub fn at(&self, address: u64) -> Option<String> {
        let index = self.table.binary_search_by_key(&address, |symbol| symbol.start).ok()?;
        Some(String::from_utf8_lossy(&self.table[index].name).into_owned())
    }

    /// The entry of the procedure linkage table around `address`, and the symbol that it leads to.
    pub fn stub(&self, address: u64) -> Option<&(Range<u64>, String)> {
        let read = || stubs(&self.binary, |resolver| self.at(resolver)).unwrap_or_default();
        self.stubs.get_or_init(|| Spans::new(read())).find(address)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.table)
            + self.stubs.get().map_or(0, |stubs| 2 * stubs.bytes())
            + self.in_eh_frame.get().map_or(0, Spans::bytes)
    }
}

/// Returns the ranges of the functions that `.eh_frame` describes. Stripping keeps that section.
fn in_eh_frame(binary: &Elf) -> Option<Vec<(Range<u64>, ())>> {
    let file = binary.parse()?;
    let section = file.section_by_name(".eh_frame")?;
    let mut frames = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
    frames.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
        {
            functions.push((entry.initial_address()..entry.end_address(), ()));
        }
    }
    Some(functions)
}

/// Names the entries of the procedure linkage table, which have no symbols. Each entry jumps
/// through a slot of the global offset table, and the slot's relocation names the function.
/// `resolved` names an indirect function (ifunc) of this binary, from its resolver's address.
fn stubs(
    binary: &Elf,
    resolved: impl Fn(u64) -> Option<String>,
) -> Option<Vec<(Range<u64>, String)>> {
    let file = binary.parse()?;
    let mut slots = HashMap::new();
    for name in [".plt", ".plt.sec", ".plt.got"] {
        let Some(section) = file.section_by_name(name) else { continue };
        let (start, code) = (section.address(), section.data().ok()?);
        match binary.architecture {
            Architecture::X86_64 => {
                // Without `endbr64`, an eagerly bound entry is a jump and two padding bytes.
                let size = if name == ".plt.got" && code.starts_with(&[0xff]) { 8 } else { 16 };
                let entries = (start..u64::MAX).step_by(size).zip(code.chunks_exact(size));
                slots.extend(entries.filter_map(|(at, entry)| {
                    Some((x86_slot(at, entry)?, at..at.saturating_add(size as u64)))
                }));
            }
            Architecture::Aarch64 => {
                let entries = (start..u64::MAX).step_by(4).zip(code.as_chunks().0.windows(2));
                slots.extend(entries.filter_map(|(at, pair)| {
                    Some((arm64_slot(at, [pair[0], pair[1]])?, at..at.saturating_add(16)))
                }));
            }
            _ => {}
        }
    }
    let symbols = file.dynamic_symbol_table()?;
    let stubs = file.dynamic_relocations()?.filter_map(|(slot, relocation)| {
        let entry = slots.remove(&slot)?;
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                symbols.symbol_by_index(index).ok()?.name().ok()?.to_owned()
            }
            _ => resolved(relocation.addend().cast_unsigned())?,
        };
        Some((entry, name))
    });
    Some(stubs.collect())
}

/// `jmp *SLOT(%rip)`, perhaps after `endbr64` and with `bnd`.
fn x86_slot(at: u64, entry: &[u8]) -> Option<u64> {
    let rest = entry.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(entry);
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
    let (distance, rest) = rest.split_first_chunk()?;
    let next = at.checked_add((entry.len() - rest.len()) as u64)?;
    next.checked_add_signed(i32::from_le_bytes(*distance).into())
}

/// `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`.
fn arm64_slot(at: u64, pair: [[u8; 4]; 2]) -> Option<u64> {
    let [page, load] = pair.map(u32::from_le_bytes);
    if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = ((page << 8).cast_signed() >> 13 << 2) | (page >> 29 & 3).cast_signed();
    let offset = i64::from(load >> 10 & 0xfff) * 8;
    (at & !0xfff).checked_add_signed((i64::from(pages) << 12) + offset)
}
