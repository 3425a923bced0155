//! Where a unit's functions are, and the namespaces, classes and modules around them.

use std::ops::Range;

use gimli::UnitOffset;

use super::{
    dwarf::{Unit, ranges},
    elf::Spans,
};

pub struct Outline {
    pub functions: Spans<UnitOffset>,
    /// The entries that each namespace spans, its own first. Outer ones come before inner ones.
    namespaces: Vec<Range<usize>>,
}

impl Outline {
    pub fn read(unit: &Unit) -> Self {
        let (mut functions, mut namespaces) = (Vec::new(), Vec::<Range<usize>>::new());
        let mut read = || -> gimli::Result<()> {
            let unit = unit.get();
            let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::<(isize, usize)>::new());
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                while let Some((_, ended)) = open.pop_if(|(own, _)| *own >= depth) {
                    namespaces[ended].end = offset.0;
                }
                let Some(form) = entries.read_abbreviation()? else { continue };
                entries.skip_attributes(form.attributes())?;
                match form.tag() {
                    gimli::DW_TAG_subprogram => {
                        let mut names =
                            form.attributes().iter().map(gimli::AttributeSpecification::name);
                        if names
                            .any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
                        {
                            let ranges = ranges(unit.die_ranges(&unit.entry(offset)?));
                            functions.extend(ranges.into_iter().map(|range| (range, offset)));
                        }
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
        // What comes before a corrupt entry is still right.
        let _ = read();
        Self { functions: Spans::new(functions), namespaces }
    }

    /// Puts the namespaces around `entry` before its name.
    pub fn qualify(&self, unit: &Unit, entry: UnitOffset, name: String) -> String {
        let around = self.namespaces.iter().filter(|span| span.contains(&entry.0));
        let names = around.filter_map(|span| {
            let entry = unit.get().entry(UnitOffset(span.start)).ok()?;
            let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| unit.text(name));
            // As a mangled name has it. A class without a name is most often a lambda's.
            let is_namespace = entry.tag() == gimli::DW_TAG_namespace;
            name.or_else(|| is_namespace.then(|| "(anonymous namespace)".to_owned()))
        });
        names.chain([name]).collect::<Vec<_>>().join("::")
    }

    pub fn bytes(&self) -> usize {
        self.functions.bytes() + size_of_val(&*self.namespaces)
    }
}
