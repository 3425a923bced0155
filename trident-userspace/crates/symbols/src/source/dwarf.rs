//! A binary's DWARF. Only the compilation units that were sampled are parsed.
//!
//! The `addr2line` crate (0.27) is not used, because it parses the header, abbreviations and file
//! list of every unit first. For 100 addresses in Debian 12's libc (2,063 units) it took 21 MiB of
//! heap and 38 ms, against 2.4 MiB and 11 ms here; in our own debug build, 23 MiB and 70 ms against
//! 13 MiB and 53 ms. One corrupt unit header makes it reject the whole file. It also does not give
//! a function's address ranges, declaration or namespaces, which frames and loops need.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use gimli::{AttributeValue, DebugInfoOffset, SectionId, UnitOffset};

use super::demangle::demangle;
use super::elf::{Elf, Reader, Spans, reader};
use super::unit::{Unit, file_index, ranges};

/// The other sections describe variables and macros, and are not worth decompressing.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// Whether a unit is in the `dwz` supplement, and its offset in `.debug_info`.
type UnitKey = (bool, usize);

pub struct Dwarf {
    main: DwarfFile,
    supplement: Option<DwarfFile>,
    /// The unit of each address: `listed` from `.debug_aranges`, `unlisted` for the other units.
    listed: Spans<usize>,
    unlisted: OnceCell<Spans<usize>>,
    listed_units: HashSet<usize>,
    units: RefCell<HashMap<UnitKey, Option<Rc<Unit>>>>,
    pub section_bytes: usize,
    cached_bytes: Rc<Cell<usize>>,
}

struct DwarfFile {
    sections: Arc<gimli::Dwarf<Reader>>,
    unit_offsets: OnceCell<Vec<usize>>,
}

/// A function's name and position in the source.
#[derive(Clone, Default, PartialEq)]
pub struct Declaration {
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

impl Dwarf {
    #[expect(clippy::arc_with_non_send_sync, reason = "gimli holds a supplement in an `Arc`")]
    pub fn load(debug: &Elf, supplement: Option<&Elf>) -> Self {
        let mut section_bytes = 0;
        let mut load = |elf: &Elf| {
            let Ok(sections) = gimli::Dwarf::load(|id| {
                let section =
                    SECTIONS.contains(&id).then(|| elf.section(id.name(), &mut section_bytes));
                Ok::<_, Infallible>(section.unwrap_or_else(|| reader(Bytes::new())))
            });
            sections
        };
        let mut main = load(debug);
        main.sup = supplement.map(|elf| Arc::new(load(elf)));
        let (mut listed, mut headers) = (Vec::new(), main.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                listed.push((entry.range().begin..entry.range().end, header.debug_info_offset().0));
            }
        }
        Self {
            supplement: main.sup.clone().map(DwarfFile::new),
            main: DwarfFile::new(Arc::new(main)),
            listed_units: listed.iter().map(|(_, unit)| *unit).collect(),
            listed: Spans::new(listed),
            unlisted: OnceCell::new(),
            units: RefCell::default(),
            section_bytes,
            cached_bytes: Rc::default(),
        }
    }

    pub fn unit_around(&self, address: u64) -> Option<Rc<Unit>> {
        let unlisted = || self.unlisted.get_or_init(|| self.read_unlisted()).find(address);
        self.unit(false, self.listed.find(address).or_else(unlisted)?.1)
    }

    /// Clang writes no `.debug_aranges`, so the ranges must be read from the units themselves.
    fn read_unlisted(&self) -> Spans<usize> {
        let mut spans = Vec::new();
        for &start in
            self.main.unit_offsets().iter().filter(|start| !self.listed_units.contains(start))
        {
            if let Some(unit) = self.main.parse(start) {
                let ranges = ranges(self.main.sections.unit_ranges(&unit));
                spans.extend(ranges.into_iter().map(|range| (range, start)));
            }
        }
        Spans::new(spans)
    }

    fn dwarf_file(&self, supplement: bool) -> Option<&DwarfFile> {
        if supplement { self.supplement.as_ref() } else { Some(&self.main) }
    }

    fn unit(&self, in_supplement: bool, start: usize) -> Option<Rc<Unit>> {
        let dwarf_file = self.dwarf_file(in_supplement)?;
        let parse = || {
            let (sections, bytes) = (dwarf_file.sections.clone(), self.cached_bytes.clone());
            Some(Unit::new(sections, dwarf_file.parse(start)?, in_supplement, bytes).into())
        };
        self.units.borrow_mut().entry((in_supplement, start)).or_insert_with(parse).clone()
    }

    fn follow(
        &self,
        from: &Rc<Unit>,
        reference: &AttributeValue<Reader>,
    ) -> Option<(Rc<Unit>, UnitOffset)> {
        let (in_supplement, offset) = match *reference {
            AttributeValue::UnitRef(offset) => return Some((from.clone(), offset)),
            AttributeValue::DebugInfoRef(offset) => (from.in_supplement, offset),
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let unit_offsets = self.dwarf_file(in_supplement)?.unit_offsets();
        let start =
            unit_offsets[..unit_offsets.partition_point(|start| *start <= offset.0)].last()?;
        let unit = self.unit(in_supplement, *start)?;
        let offset = offset.to_unit_offset(&unit.get().header)?;
        Some((unit, offset))
    }

    /// Returns the declaration of a function or an inlined call. The attributes are spread over a
    /// chain of entries: the code, the definition that it instantiates, and the declaration in a
    /// class.
    pub fn declaration(&self, unit: &Rc<Unit>, entry: UnitOffset) -> Declaration {
        let (mut mangled, mut plain, mut file, mut line) = (None, None, None, None);
        let mut next = Some((unit.clone(), entry));
        // A corrupt chain may be circular.
        for _ in 0..8 {
            let Some((unit, offset)) = next.take() else { break };
            let Ok(entry) = unit.get().unit.entry(offset) else { break };
            for attribute in entry.attrs() {
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        mangled = mangled.or_else(|| unit.text(attribute.value()));
                    }
                    gimli::DW_AT_name => {
                        plain =
                            unit.text(attribute.value()).map(|name| (name, unit.clone(), offset));
                    }
                    gimli::DW_AT_decl_file => {
                        file = file.or_else(|| Some(unit.file(file_index(&attribute.value())?)));
                    }
                    gimli::DW_AT_decl_line => line = line.or(attribute.udata_value()),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = self.follow(&unit, &attribute.value());
                    }
                    _ => {}
                }
            }
        }
        // In C a linkage name is an alias, such as glibc's `__GI_memcpy`.
        let is_mangled = |name: &String| name.starts_with("_Z") || name.starts_with("_R");
        let name = match (mangled, plain) {
            (Some(name), plain) if plain.is_none() || is_mangled(&name) => demangle(&name),
            (_, Some((name, unit, offset))) => unit.qualify(offset, name),
            _ => String::new(),
        };
        self.cached_bytes.update(|bytes| bytes + name.len());
        let line = line.and_then(|line| line.try_into().ok()).unwrap_or(0);
        Declaration { name: name.into(), file: file.unwrap_or_default(), line }
    }

    pub fn cached_bytes(&self) -> usize {
        self.cached_bytes.get()
    }

    pub fn clear_caches(&self) {
        self.units.take();
        self.cached_bytes.set(0);
    }
}

impl DwarfFile {
    fn new(sections: Arc<gimli::Dwarf<Reader>>) -> Self {
        Self { sections, unit_offsets: OnceCell::new() }
    }

    fn unit_offsets(&self) -> &[usize] {
        self.unit_offsets.get_or_init(|| {
            let mut headers = self.sections.units();
            std::iter::from_fn(|| Some(headers.next().ok()??.debug_info_offset()?.0)).collect()
        })
    }

    fn parse(&self, start: usize) -> Option<gimli::Unit<Reader>> {
        let header = self.sections.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?;
        self.sections.unit(header).ok()
    }
}
