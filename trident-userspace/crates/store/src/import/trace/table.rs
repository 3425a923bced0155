//! The header of a delimited trace, and which of its columns hold the cells that a format names.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

use super::format::{MEASURES, TIME};
use super::{Format, units};
use crate::import::cells;

pub struct Table {
    pub separator: char,
    /// The headings without their units, and without empty ones at the end.
    pub headings: Vec<String>,
    /// For each wanted cell, the columns that may hold it, the first choice first.
    pub positions: Vec<Vec<usize>>,
    pub has_rows: bool,
}

impl Table {
    /// `None` unless `found` names a measure, and the time if the format needs one.
    pub fn of(
        format: &Format,
        wanted: &[&[String]],
        found: &[Cow<str>],
        separator: char,
    ) -> Option<Self> {
        let found = without_hash(found, separator);
        let position = |name: &String| {
            let matches = |text: &str| text.eq_ignore_ascii_case(name);
            let as_words = |cell: &Cow<str>| letters(cells::heading(cell).0).eq(letters(name));
            (found.iter().position(|cell| matches(cell) || matches(cells::heading(cell).0)))
                .or_else(|| found.iter().position(as_words))
        };
        let positions: Vec<Vec<_>> =
            wanted.iter().map(|names| names.iter().filter_map(position).collect()).collect();
        // A command line above the header names the columns too.
        let is_command = || found.iter().any(|cell| cell.contains("--"));
        let lacks_time =
            positions[TIME].is_empty() && (format.clock.step.is_none() || is_command());
        if lacks_time || positions[MEASURES..].iter().all(Vec::is_empty) {
            return None;
        }
        let width = found.iter().rposition(|cell| !cell.is_empty())? + 1;
        let headings = found[..width].iter().map(|cell| cells::heading(cell).0.to_owned());
        Some(Self { separator, headings: headings.collect(), positions, has_rows: false })
    }

    /// `found` is the header from which this table was made.
    pub fn check_units(&self, format: &Format, found: &[Cow<str>]) -> Result<()> {
        for (measure, positions) in format.measures.iter().zip(&self.positions[MEASURES..]) {
            for at in positions {
                if let (name, Some(unit)) =
                    cells::heading(&without_hash(found, self.separator)[*at])
                    && !measure.unit.is_empty()
                    && !unit.replace(' ', "").eq_ignore_ascii_case(&measure.unit)
                    && units::base(unit) != units::base(&measure.unit)
                {
                    bail!("{name} is in {unit:.40}, but the format declares {}", measure.unit);
                }
            }
        }
        Ok(())
    }

    /// Checks that a row has a cell for each heading.
    pub fn fit(&mut self, row: &[Cow<str>]) -> Result<()> {
        if !std::mem::replace(&mut self.has_rows, true) {
            self.close_gap(row);
        }
        let width = self.headings.len();
        ensure!(
            row.len() >= width && row[width..].iter().all(|cell| cell.is_empty()),
            "the line has {} cells, and the header has {width}",
            row.len(),
        );
        Ok(())
    }

    /// The first versions of prmon put several tabs after `Time`, to align the header. A
    /// spreadsheet then pads the rows at their end, which leaves each value under the wrong
    /// heading.
    fn close_gap(&mut self, row: &[Cow<str>]) {
        let Some(after) = self.positions[TIME].first().map(|time| time + 1) else { return };
        let gap = self.headings[after..].iter().take_while(|name| name.is_empty()).count();
        let filled = row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if row.get(after).is_some_and(|cell| !cell.is_empty())
            && filled + gap <= self.headings.len()
        {
            self.headings.drain(after..after + gap);
            let later = self.positions.iter_mut().flatten().filter(|at| **at >= after + gap);
            later.for_each(|at| *at -= gap);
        }
    }
}

/// The letters of a name in lower case, so that `read_bytes` matches `Read Bytes`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let joins = |c: &char| c.is_whitespace() || ['_', '-', '.'].contains(c);
    name.chars().filter(move |c| !joins(c)).map(|c| c.to_ascii_lowercase())
}

/// A header may be written as a comment: `# gpu pwr`.
fn without_hash<'a, 'b>(found: &'a [Cow<'b, str>], separator: char) -> &'a [Cow<'b, str>] {
    if separator == ' ' && found.first().is_some_and(|cell| cell == "#") {
        &found[1..]
    } else {
        found
    }
}
