//! One compilation unit. Its line table and its index of functions are each read on first use.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, IncompleteLineProgram, Reader as _, UnitOffset, UnitRef};

use super::elf::{Reader, Spans};

/// An estimate of the heap that a unit's abbreviations and list of files take.
const UNIT_BYTES: usize = 32 << 10;

pub struct Unit {
    sections: Arc<gimli::Dwarf<Reader>>,
    parsed: gimli::Unit<Reader>,
    pub in_supplement: bool,
    lines: OnceCell<Lines>,
    index: OnceCell<Index>,
    files: RefCell<HashMap<u64, Arc<str>>>,
    /// The heap that all of the binary's units take.
    cached_bytes: Rc<Cell<usize>>,
}

struct Index {
    functions: Spans<UnitOffset>,
    /// The offsets of the entries that each namespace, class or module spans, outer ones first.
    namespaces: Vec<Range<usize>>,
}

impl Unit {
    pub fn new(
        sections: Arc<gimli::Dwarf<Reader>>,
        parsed: gimli::Unit<Reader>,
        in_supplement: bool,
        cached_bytes: Rc<Cell<usize>>,
    ) -> Self {
        cached_bytes.update(|bytes| bytes + UNIT_BYTES);
        let (lines, index, files) = Default::default();
        Self { sections, parsed, in_supplement, lines, index, files, cached_bytes }
    }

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

    pub fn function_around(&self, address: u64) -> Option<&(Range<u64>, UnitOffset)> {
        self.index().functions.find(address)
    }

    /// Prefixes `name` with the namespaces around `entry`.
    pub fn qualify(&self, entry: UnitOffset, name: String) -> String {
        let around = self.index().namespaces.iter().filter(|span| span.contains(&entry.0));
        let names = around.filter_map(|span| {
            let entry = self.parsed.entry(UnitOffset(span.start)).ok()?;
            let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| self.text(name));
            // This follows the demanglers. A class without a name is usually a lambda, and is skipped.
            let is_namespace = entry.tag() == gimli::DW_TAG_namespace;
            name.or_else(|| is_namespace.then(|| "(anonymous namespace)".to_owned()))
        });
        names.chain([name]).collect::<Vec<_>>().join("::")
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let index = Index::read(self.get());
            let size = index.functions.bytes() + size_of_val(&*index.namespaces);
            self.cached_bytes.update(|bytes| bytes + size);
            index
        })
    }

    pub fn text(&self, value: AttributeValue<Reader>) -> Option<String> {
        Some(self.get().attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    }

    /// Returns the path of a source file, or an empty string if it is unknown.
    pub fn file(&self, index: u64) -> Arc<str> {
        let path = || {
            let header = self.parsed.line_program.as_ref()?.header();
            let file = header.file(index)?;
            let base = self.parsed.comp_dir.as_ref().and_then(|base| base.to_string_lossy().ok());
            let mut path = PathBuf::from(&*base.unwrap_or_default());
            // Directory zero is the compilation directory, which `path` already holds.
            if file.directory_index() != 0 || path.as_os_str().is_empty() {
                path.extend(file.directory(header).and_then(|folder| self.text(folder)));
            }
            path.push(self.text(file.path_name())?);
            Some(path.components().collect::<PathBuf>().to_str()?.into())
        };
        self.files.borrow_mut().entry(index).or_insert_with(|| path().unwrap_or_default()).clone()
    }
}

impl Index {
    fn read(unit: UnitRef<Reader>) -> Self {
        let (mut functions, mut namespaces) = (Vec::new(), Vec::<Range<usize>>::new());
        let mut read = || -> gimli::Result<()> {
            let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::<(isize, usize)>::new());
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                while let Some((_, ended)) = open.pop_if(|(opened_at, _)| *opened_at >= depth) {
                    namespaces[ended].end = offset.0;
                }
                let Some(form) = entries.read_abbreviation()? else { continue };
                entries.skip_attributes(form.attributes())?;
                let mut names = form.attributes().iter().map(gimli::AttributeSpecification::name);
                let is_address = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
                match form.tag() {
                    gimli::DW_TAG_subprogram if names.any(is_address) => {
                        let ranges = ranges(unit.die_ranges(&unit.entry(offset)?));
                        functions.extend(ranges.into_iter().map(|range| (range, offset)));
                    }
                    gimli::DW_TAG_namespace
                    | gimli::DW_TAG_class_type
                    | gimli::DW_TAG_structure_type
                    | gimli::DW_TAG_module => {
                        open.push((depth, namespaces.len()));
                        namespaces.push(offset.0..usize::MAX);
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        // The entries before a corrupt one are still valid.
        let _ = read();
        Self { functions: Spans::new(functions), namespaces }
    }
}

pub fn file_index(value: &AttributeValue<Reader>) -> Option<u64> {
    if let AttributeValue::FileIndex(index) = value { Some(*index) } else { value.udata_value() }
}

/// Returns the ranges up to the first corrupt one.
pub fn ranges(list: gimli::Result<gimli::RangeIter<Reader>>) -> Vec<Range<u64>> {
    let Ok(mut list) = list else { return Vec::new() };
    std::iter::from_fn(|| list.next().ok()?).map(|range| range.begin..range.end).collect()
}

/// A line number, and the index of its file in the unit. Zero means that the code has no line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Line {
    pub file: u32,
    pub number: u32,
}

/// A unit's line table: contiguous runs of code, each with the addresses at which the line changes.
pub struct Lines {
    sequences: Spans<Vec<(u64, Line)>>,
    rows: usize,
}

impl Lines {
    fn read(program: Option<IncompleteLineProgram<Reader>>) -> Self {
        let (mut sequences, mut sequence, mut count) = (Vec::new(), Vec::<(u64, Line)>::new(), 0);
        let mut rows = program.map(IncompleteLineProgram::rows);
        while let Some(Ok(Some((_, row)))) = rows.as_mut().map(gimli::LineRows::next_row) {
            if row.end_sequence() {
                let start = sequence.first().map_or(0, |first| first.0);
                count += sequence.len();
                sequences.push((start..row.address(), sequence.clone()));
                sequence.clear();
                continue;
            }
            let number = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
            let line = Line { file: row.file_index().try_into().unwrap_or(u32::MAX), number };
            // If several rows have the same address, the last one describes the instruction.
            sequence.pop_if(|last| last.0 == row.address());
            if sequence.last().is_none_or(|last| last.1 != line) {
                sequence.push((row.address(), line));
            }
        }
        Self { sequences: Spans::new(sequences), rows: count }
    }

    pub fn find(&self, address: u64) -> Option<Line> {
        let (_, rows) = self.sequences.find(address)?;
        let (_, line) = rows[..rows.partition_point(|row| row.0 <= address)].last()?;
        (line.number != 0).then_some(*line)
    }

    fn bytes(&self) -> usize {
        self.sequences.bytes() + self.rows * size_of::<(u64, Line)>()
    }
}
