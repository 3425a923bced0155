//! Names the entries of the procedure linkage table, which have no symbols. Each entry jumps
//! through a slot of the global offset table, and the slot's relocation names the function.

use std::{collections::HashMap, ops::Range};

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use super::elf::Elf;

/// `resolved` names an indirect function (ifunc) of this binary, from its resolver's address.
pub fn stubs(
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
