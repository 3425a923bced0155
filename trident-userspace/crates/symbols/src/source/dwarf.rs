//! A binary's DWARF, of which only the units that were sampled are ever parsed.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{HashMap, HashSet},
    convert::Infallible,
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use gimli::{AttributeValue, DebugInfoOffset, Reader as _, SectionId, UnitOffset, UnitRef};

use super::{
    demangle,
    elf::{Elf, Reader, Spans, reader},
    lines::Lines,
    outline::Outline,
};

/// The others, of variables' places and of macros, are not worth decompressing.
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
/// About what a unit's abbreviations and list of files take.
const UNIT_BYTES: usize = 32 << 10;

pub struct Dwarf {
    own: Part,
    supplement: Option<Part>,
    /// The unit of each address, by `.debug_aranges`, and by the units that this leaves out.
    listed: Spans<usize>,
    unlisted: OnceCell<Spans<usize>>,
    listed_units: HashSet<usize>,
    pub section_bytes: usize,
    cached_bytes: Rc<Cell<usize>>,
}

/// The DWARF of one file.
struct Part {
    sections: Arc<gimli::Dwarf<Reader>>,
    starts: OnceCell<Vec<usize>>,
    units: RefCell<HashMap<usize, Option<Rc<Unit>>>>,
}

pub struct Unit {
    sections: Arc<gimli::Dwarf<Reader>>,
    parsed: gimli::Unit<Reader>,
    in_supplement: bool,
    lines: OnceCell<Lines>,
    outline: OnceCell<Outline>,
    files: RefCell<HashMap<u64, Arc<str>>>,
    cached_bytes: Rc<Cell<usize>>,
}

/// A function as its source has it.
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
                Ok::<_, Infallible>(if SECTIONS.contains(&id) {
                    elf.section(id.name(), &mut section_bytes)
                } else {
                    reader(Bytes::new())
                })
            });
            sections
        };
        let mut own = load(debug);
        own.sup = supplement.map(|elf| Arc::new(load(elf)));
        let (mut listed, mut headers) = (Vec::new(), own.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                listed.push((entry.range().begin..entry.range().end, header.debug_info_offset().0));
            }
        }
        Self {
            supplement: own.sup.clone().map(Part::new),
            own: Part::new(Arc::new(own)),
            listed_units: listed.iter().map(|(_, unit)| *unit).collect(),
            listed: Spans::new(listed),
            unlisted: OnceCell::new(),
            section_bytes,
            cached_bytes: Rc::default(),
        }
    }

    pub fn unit_around(&self, address: u64) -> Option<Rc<Unit>> {
        let unlisted = || self.unlisted.get_or_init(|| self.read_unlisted()).find(address);
        self.unit(false, self.listed.find(address).or_else(unlisted)?.1)
    }

    /// Clang lists none.
    fn read_unlisted(&self) -> Spans<usize> {
        let mut spans = Vec::new();
        for &start in self.own.starts().iter().filter(|start| !self.listed_units.contains(start)) {
            if let Some(unit) = self.own.parse(start) {
                let ranges = ranges(self.own.sections.unit_ranges(&unit));
                spans.extend(ranges.into_iter().map(|range| (range, start)));
            }
        }
        Spans::new(spans)
    }

    fn part(&self, supplement: bool) -> Option<&Part> {
        if supplement { self.supplement.as_ref() } else { Some(&self.own) }
    }

    fn unit(&self, in_supplement: bool, start: usize) -> Option<Rc<Unit>> {
        let part = self.part(in_supplement)?;
        let parse = || {
            self.cached_bytes.update(|bytes| bytes + UNIT_BYTES);
            Some(Rc::new(Unit {
                sections: part.sections.clone(),
                parsed: part.parse(start)?,
                in_supplement,
                lines: OnceCell::new(),
                outline: OnceCell::new(),
                files: RefCell::default(),
                cached_bytes: self.cached_bytes.clone(),
            }))
        };
        part.units.borrow_mut().entry(start).or_insert_with(parse).clone()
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
        let starts = self.part(in_supplement)?.starts();
        let start = starts[..starts.partition_point(|start| *start <= offset.0)].last()?;
        let unit = self.unit(in_supplement, *start)?;
        let offset = offset.to_unit_offset(&unit.parsed.header)?;
        Some((unit, offset))
    }

    /// Of a function or an inlined call. Its parts are spread over a chain of entries: the code,
    /// the definition that it is an instance of, and the declaration in a class.
    pub fn declaration(&self, unit: &Rc<Unit>, entry: UnitOffset) -> Declaration {
        let (mut mangled, mut plain, mut file, mut line) = (None, None, None, None);
        let mut next = Some((unit.clone(), entry));
        // A corrupt chain may be a circle.
        for _ in 0..8 {
            let Some((unit, offset)) = next.take() else { break };
            let Ok(entry) = unit.parsed.entry(offset) else { break };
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
            (_, Some((name, unit, offset))) => unit.outline().qualify(&unit, offset, name),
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
        for part in [&self.own].into_iter().chain(&self.supplement) {
            part.units.take();
        }
        self.cached_bytes.set(0);
    }
}

impl Part {
    fn new(sections: Arc<gimli::Dwarf<Reader>>) -> Self {
        Self { sections, starts: OnceCell::new(), units: RefCell::default() }
    }

    fn starts(&self) -> &[usize] {
        self.starts.get_or_init(|| {
            let mut headers = self.sections.units();
            std::iter::from_fn(|| Some(headers.next().ok()??.debug_info_offset()?.0)).collect()
        })
    }

    fn parse(&self, start: usize) -> Option<gimli::Unit<Reader>> {
        let header = self.sections.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?;
        self.sections.unit(header).ok()
    }
}

impl Unit {
    pub fn get(&self) -> UnitRef<'_, Reader> {
        self.parsed.unit_ref(&self.sections)
    }

    pub fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| {
            let lines = Lines::read(self.parsed.line_program.clone());
            self.cached_bytes.update(|bytes| bytes + lines.bytes());
            lines
        })
    }

    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| {
            let outline = Outline::read(self);
            self.cached_bytes.update(|bytes| bytes + outline.bytes());
            outline
        })
    }

    pub fn text(&self, value: AttributeValue<Reader>) -> Option<String> {
        Some(self.get().attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    }

    /// Empty if unknown.
    pub fn file(&self, index: u64) -> Arc<str> {
        let path = || {
            let header = self.parsed.line_program.as_ref()?.header();
            let file = header.file(index)?;
            let base = self.parsed.comp_dir.as_ref().and_then(|base| base.to_string_lossy().ok());
            let mut path = std::path::PathBuf::from(&*base.unwrap_or_default());
            // Folder zero is the compiler's own.
            if file.directory_index() != 0 || path.as_os_str().is_empty() {
                path.extend(file.directory(header).and_then(|folder| self.text(folder)));
            }
            path.push(self.text(file.path_name())?);
            Some(path.components().collect::<std::path::PathBuf>().to_str()?.into())
        };
        self.files.borrow_mut().entry(index).or_insert_with(|| path().unwrap_or_default()).clone()
    }
}

pub fn file_index(value: &AttributeValue<Reader>) -> Option<u64> {
    if let AttributeValue::FileIndex(index) = value { Some(*index) } else { value.udata_value() }
}

/// As many as can be read.
pub fn ranges(list: gimli::Result<gimli::RangeIter<Reader>>) -> Vec<Range<u64>> {
    let Ok(mut list) = list else { return Vec::new() };
    std::iter::from_fn(|| list.next().ok()?).map(|range| range.begin..range.end).collect()
}
