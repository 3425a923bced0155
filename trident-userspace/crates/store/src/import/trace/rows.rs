//! A delimited or JSON trace as rows of the cells that its format names.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use trident_core::model::{Note, NoteCode};

use super::clock::{Timer, Timing};
use super::format::{DATE, ELAPSED, ENTITY, Kind, MEASURES, TIME};
use super::json::{self, Objects};
use super::table::Table;
use super::truncation::{Cell, TruncationCheck};
use super::{Format, units};
use crate::import::cells::{self, SEPARATORS};
use crate::import::numbers::{self, DecimalMarks};
use crate::import::{Lines, Skipped, cut_line_note};

/// The header must be within this many lines of the top.
const MAX_TITLE_LINES: u64 = 100;
const MISSING: [&str; 8] = ["", "-", "n/a", "#n/a", "na", "nan", "null", "none"];

enum Layout {
    /// The flags say whether the current object has each cell.
    Json(Objects, Vec<bool>),
    Table(Table),
}

pub struct Rows<'a> {
    format: &'a Format,
    /// The names that each cell may have.
    wanted: Vec<&'a [String]>,
    layout: Option<Layout>,
    pub timer: Timer,
    decimal: Option<char>,
    /// The current row's cells, empty where the trace has none. From [`ELAPSED`] on, they are plain
    /// numbers.
    pub cells: Vec<String>,
    /// In milliseconds.
    pub time: i64,
    /// The error for the first ambiguous number, while the decimal mark is not known.
    pub ambiguity: Option<anyhow::Error>,
    pub marks: DecimalMarks,
    pub truncation: TruncationCheck,
    pub skipped: Skipped,
}

impl<'a> Rows<'a> {
    pub fn new(format: &'a Format, decimal: Option<char>) -> Self {
        let columns = format.measures.iter().map(|measure| &measure.columns);
        let fixed = [&format.time, &format.date, &format.entity, &format.elapsed];
        let wanted: Vec<_> = fixed.into_iter().chain(columns).map(Vec::as_slice).collect();
        Self {
            format,
            cells: vec![String::new(); wanted.len()],
            wanted,
            layout: None,
            timer: Timer::default(),
            decimal,
            time: 0,
            ambiguity: None,
            marks: DecimalMarks::default(),
            truncation: TruncationCheck::default(),
            skipped: Skipped::default(),
        }
    }

    /// Moves to the next row; false at the end of the file.
    pub fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        while lines.advance()? {
            match self.take(lines) {
                Ok(true) => return Ok(true),
                Ok(false) if self.layout.is_none() && lines.number() > MAX_TITLE_LINES => break,
                Ok(false) => {}
                Err(_) if !lines.is_whole() && self.timer.has_begun() => {
                    self.truncation.note = Some(cut_line_note(lines));
                }
                Err(error) => return Err(lines.error(error)),
            }
        }
        if matches!(&self.layout, Some(Layout::Json(objects, _)) if objects.is_open()) {
            return Err(lines.error("the file ends within a JSON object"));
        }
        let names = |cells: &[&[String]]| cells.concat().into_iter().take(4).collect::<Vec<_>>();
        ensure!(
            self.layout.is_some(),
            "{} is not a trace of the format {}: no line near its top is a header that names the \
             column {:?} and a value such as {}",
            lines.name(),
            self.format.name,
            self.format.time.join(" or "),
            names(&self.wanted[MEASURES..]).join(", "),
        );
        Ok(false)
    }

    /// The column headings, if a header has been found.
    pub fn headings(&self) -> Option<&[String]> {
        if let Some(Layout::Table(table)) = &self.layout { Some(&table.headings) } else { None }
    }

    /// Whether the current row has this cell, even if it is empty.
    pub fn has(&self, cell: usize) -> bool {
        match &self.layout {
            Some(Layout::Table(table)) => !table.positions[cell].is_empty(),
            Some(Layout::Json(_, has)) => has[cell],
            None => false,
        }
    }

    /// Returns whether the line completes a row.
    fn take(&mut self, lines: &Lines) -> Result<bool> {
        if cells::is_blank(lines.text()) || (self.layout.is_none() && self.begin(lines.text())?) {
            return Ok(false);
        }
        let is_row = match self.layout {
            Some(Layout::Table(_)) => self.delimited(lines)?,
            Some(Layout::Json(..)) if !is_comment(lines.text()) => self.json(lines.text())?,
            _ => {
                self.skipped.add(lines);
                false
            }
        };
        if is_row {
            self.read_numbers(lines)?;
            let [date, time, entity] = [DATE, TIME, ENTITY].map(|at| &self.cells[at]);
            self.time = self.timer.next(&self.format.clock, date, time, entity)?;
        }
        Ok(is_row)
    }

    /// Finds the layout, if the line shows it. True if the line is a header.
    fn begin(&mut self, text: &str) -> Result<bool> {
        if text.trim_start().starts_with('{') || text.trim() == "[" {
            self.layout = Some(Layout::Json(Objects::default(), vec![false; self.cells.len()]));
            self.decimal.get_or_insert('.');
            return Ok(false);
        }
        let names: Vec<_> = self.format.columns.iter().map(Cow::from).collect();
        for separator in self.format.separator.into_iter().chain(SEPARATORS) {
            let found = cells::split(text, separator);
            if self.header(&found, separator)? {
                return Ok(true);
            }
            if found.len() == names.len() && !is_comment(text) && self.header(&names, separator)? {
                break;
            }
        }
        Ok(false)
    }

    /// Uses `found` as the header, if it is one.
    fn header(&mut self, found: &[Cow<str>], separator: char) -> Result<bool> {
        let Some(table) = Table::of(self.format, &self.wanted, found, separator) else {
            return Ok(false);
        };
        let checked = table.check_units(self.format, found);
        self.layout = Some(Layout::Table(table));
        let timing = match (self.has(TIME), self.has(DATE) || self.format.date.is_empty()) {
            (true, true) => Timing::Stated,
            (true, false) => Timing::TimeOfDay,
            (false, _) => Timing::Counted,
        };
        ensure!(
            std::mem::replace(&mut self.timer.timing, timing) == timing || !self.timer.has_begun(),
            "this header tells the time otherwise than the one before; split the file here"
        );
        checked.map(|()| true)
    }

    fn delimited(&mut self, lines: &Lines) -> Result<bool> {
        let (text, format) = (lines.text(), self.format);
        let Some(Layout::Table(table)) = &self.layout else { return Ok(false) };
        let (found, has_rows) = (cells::split(text, table.separator), table.has_rows);
        // Tools repeat their header, and a file that is appended to has one for each start.
        let has_no_number =
            !found.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        let is_remark = is_comment(text) && table.headings.len() > found.len() + 1;
        if has_no_number && !is_remark && self.header(&found, table.separator)? {
            self.truncation.forget();
            return Ok(false);
        } else if !has_rows && !text.contains(|c: char| c.is_ascii_digit()) {
            // This is a line of units below the header.
            return Ok(false);
        } else if is_comment(text) {
            self.skipped.add(lines);
            return Ok(false);
        }
        let Some(Layout::Table(table)) = &mut self.layout else { return Ok(false) };
        if lines.is_last() && lines.is_whole() && has_rows && found.len() < table.headings.len() {
            self.truncation.cut.add(lines);
            return Ok(false);
        }
        table.fit(&found)?;
        for (at, (cell, positions)) in self.cells.iter_mut().zip(&table.positions).enumerate() {
            let mut choices = positions.iter().map(|at| &*found[*at]);
            let choice = choices.find(|text| at < ELAPSED || !is_missing(format, text));
            choice.unwrap_or_default().clone_into(cell);
        }

        let last = table.headings.len() - 1;
        let at = table.positions.iter().position(|all| all.contains(&last));
        if lines.is_whole() || found.len() > last + 1 || !text.ends_with(&*found[last]) {
            let (cell, is_final) = (&*found[last], format.is_builtin && lines.is_last());
            if (at >= Some(ELAPSED) && self.truncation.lacks_unit(cell))
                || (is_final && self.truncation.lacks_digits(cell, at == Some(ELAPSED)))
            {
                self.truncation.cut.add(lines);
                self.truncation.forget();
                return Ok(false);
            }
            self.truncation.remember(cell);
        } else if let Some(at) = at {
            let is_total = |at: usize| matches!(format.measures[at].kind, Kind::Cumulative { .. });
            let rises = at == ELAPSED || at.checked_sub(MEASURES).is_some_and(is_total);
            let cell = self.truncation.judge(&found[last], rises && format.entity.is_empty());
            ensure!(cell != Cell::Cut, "the line is cut short");
            if cell == Cell::Doubtful {
                let (number, cell) = (lines.number(), &found[last]);
                let text = format!("line {number} has no end, so its \"{cell:.40}\" may be cut");
                self.truncation.note = Some(Note::new(NoteCode::CutShort, text));
            }
        }
        Ok(true)
    }

    fn json(&mut self, text: &str) -> Result<bool> {
        let Some(Layout::Json(objects, has)) = &mut self.layout else { return Ok(false) };
        let Some(object) = objects.take(text)? else { return Ok(false) };
        for (at, (cell, names)) in self.cells.iter_mut().zip(&self.wanted).enumerate() {
            cell.clear();
            has[at] = false;
            for name in *names {
                let Some(text) = json::text(&object, name)? else { continue };
                has[at] = true;
                if at < ELAPSED || !is_missing(self.format, &text) {
                    *cell = text;
                    break;
                }
            }
        }
        let time = &self.format.time;
        ensure!(!self.cells[TIME].is_empty(), "the object has no {}", time.join(" or "));
        Ok(true)
    }

    fn read_numbers(&mut self, lines: &Lines) -> Result<()> {
        let format = self.format;
        self.read_number(ELAPSED, "s", lines)?;
        for (measure, at) in format.measures.iter().zip(MEASURES..) {
            if measure.parts.is_empty() {
                self.read_number(at, &measure.unit, lines)?;
                continue;
            }
            let nanoseconds = |&part: &usize| {
                let measure = &format.measures[part];
                let number = self.cells[MEASURES + part].parse::<f64>().ok()?;
                Some(number * measure.scale * units::base(&measure.unit).1 * 1e9)
            };
            let parts = measure.parts.iter().filter(|part| self.has(MEASURES + **part));
            let sum = parts.map(nanoseconds).reduce(|sum, part| Some(sum? + part?)).flatten();
            self.cells[at] = sum.map(|sum| format!("{sum:.0}")).unwrap_or_default();
        }
        Ok(())
    }

    fn read_number(&mut self, at: usize, unit: &str, lines: &Lines) -> Result<()> {
        let cell = &self.cells[at];
        if cell.len() < 19 && cell.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(());
        }
        let column = || self.wanted[at].join(" or ");
        let text = cell.strip_suffix(unit).unwrap_or(cell).trim_end();
        self.marks.add(text);
        let plain = numbers::plain(text, self.decimal).unwrap_or_else(|| {
            let other = if self.format.is_builtin { "" } else { ", or declare `decimal`" };
            let why = || lines.error(format!("{}: {}{other}", column(), numbers::ambiguity(text)));
            self.ambiguity.get_or_insert_with(why);
            "0".into()
        });
        let is_number = plain.parse().is_ok_and(|number: f64| number.abs() < 9.2e18);
        self.cells[at] = is_number.then(|| plain.into_owned()).with_context(|| {
            format!(
                "{}: \"{cell:.40}\" is not a number{}{unit} of at most 63 bits; if it stands for \
                 no value, {}",
                column(),
                if unit.is_empty() { "" } else { " in " },
                if self.format.is_builtin { "write N/A" } else { "list it under `missing`" },
            )
        })?;
        Ok(())
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start_matches([' ', '\t', '"']).starts_with('#')
}

fn is_missing(format: &Format, cell: &str) -> bool {
    format.missing.iter().any(|word| word == cell)
        || MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
        || (cell.starts_with('[') && cell.ends_with(']'))
}
