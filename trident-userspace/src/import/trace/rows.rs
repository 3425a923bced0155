//! A delimited or JSON Lines trace as rows of the cells that its format names.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Format, cells, units};
use crate::import::{Lines, Skipped};

/// How far down the header may be.
const MAX_TITLE_LINES: u64 = 100;
const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];

/// Where each cell is in a row. Those of the measures follow.
pub const TIME: usize = 0;
pub const ENTITY: usize = 1;
pub const ELAPSED: usize = 2;
pub const MEASURES: usize = 3;

enum Layout {
    Json,
    Delimited { separator: char, width: usize, positions: Vec<Option<usize>> },
}

pub struct Rows<'a> {
    format: &'a Format,
    /// The names that each cell may have.
    wanted: Vec<&'a [String]>,
    layout: Option<Layout>,
    /// Those of the current row; empty where the trace has none.
    pub cells: Vec<String>,
    pub skipped: Skipped,
}

impl<'a> Rows<'a> {
    pub fn new(format: &'a Format) -> Self {
        let columns = format.measures.iter().map(|measure| &measure.columns);
        let wanted = [&format.time, &format.entity, &format.elapsed].into_iter().chain(columns);
        let wanted: Vec<_> = wanted.map(Vec::as_slice).collect();
        let cells = vec![String::new(); wanted.len()];
        Self { format, wanted, layout: None, cells, skipped: Skipped::default() }
    }

    /// Moves to the next row; false at the end of the file.
    pub fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        while lines.advance()? {
            match self.take(lines) {
                Ok(true) => return Ok(true),
                Ok(false) if self.layout.is_none() && lines.number() > MAX_TITLE_LINES => break,
                Ok(false) => {}
                Err(error) => return Err(fault(lines, &error)),
            }
        }
        let names = |cells: &[&[String]]| cells.concat().into_iter().take(4).collect::<Vec<_>>();
        ensure!(
            self.layout.is_some(),
            "{} is not a trace of the format {}: no line near its top names the column {:?} and a \
             value such as {}",
            lines.name(),
            self.format.name,
            self.format.time.join(" or "),
            names(&self.wanted[MEASURES..]).join(", "),
        );
        Ok(false)
    }

    /// Whether a header has been found.
    pub fn is_known(&self) -> bool {
        matches!(self.layout, Some(Layout::Delimited { .. }))
    }

    /// Whether the line is a row.
    fn take(&mut self, lines: &Lines) -> Result<bool> {
        let text = lines.text();
        if text.chars().all(|c| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c)) {
            return Ok(false);
        }
        let is_comment = text.trim_start().starts_with('#');
        if self.layout.is_none() {
            let separators = self.format.separator.into_iter().chain(SEPARATORS);
            let names: Vec<_> = self.format.columns.iter().map(Cow::from).collect();
            if text.trim_start().starts_with('{') {
                self.layout = Some(Layout::Json);
            }
            for separator in separators {
                let cells = cells::split(text, separator);
                if self.layout.is_some() {
                    break;
                } else if self.header(&cells, separator)? {
                    return Ok(false);
                } else if cells.len() == names.len() && !is_comment {
                    self.header(&names, separator)?;
                }
            }
        }
        match &self.layout {
            Some(Layout::Json) if !is_comment => self.json(text).map(|()| true),
            Some(Layout::Delimited { separator, width, positions }) if !is_comment => {
                let found = cells::split(text, *separator);
                // Tools repeat their header, and a file that is added to has one for each start.
                let is_time = |cell: &Cow<str>| names(&self.format.time, cells::heading(cell).0);
                if positions[TIME].and_then(|at| found.get(at)).is_some_and(is_time) {
                    return self.header(&found, *separator).map(|_| false);
                }
                ensure!(
                    found.len() >= *width && found[*width..].iter().all(|cell| cell.is_empty()),
                    "the line has {} cells, and the header has {width}",
                    found.len(),
                );
                for (cell, position) in self.cells.iter_mut().zip(positions) {
                    cell.clear();
                    cell.push_str(position.map_or("", |at| &found[at]));
                }
                Ok(true)
            }
            _ => {
                self.skipped.add(lines);
                Ok(false)
            }
        }
    }

    /// Takes `found` as the header, if it names the time and a measure.
    fn header(&mut self, found: &[Cow<str>], separator: char) -> Result<bool> {
        let position = |name: &String| {
            let is_it = |text: &str| text.eq_ignore_ascii_case(name);
            found.iter().position(|cell| is_it(cell) || is_it(cells::heading(cell).0))
        };
        let positions: Vec<_> =
            self.wanted.iter().map(|all| all.iter().find_map(position)).collect();
        if positions[TIME].is_none() || positions[MEASURES..].iter().all(Option::is_none) {
            return Ok(false);
        }
        for (measure, position) in self.format.measures.iter().zip(&positions[MEASURES..]) {
            if let Some((name, Some(unit))) = position.map(|at| cells::heading(&found[at]))
                && !measure.unit.is_empty()
                && !unit.eq_ignore_ascii_case(&measure.unit)
                && units::base(unit) != units::base(&measure.unit)
            {
                bail!("{name} is in {unit:.40}, but the format declares {}", measure.unit);
            }
        }
        let width = found.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        self.layout = Some(Layout::Delimited { separator, width, positions });
        Ok(true)
    }

    fn json(&mut self, text: &str) -> Result<()> {
        let row: Value = serde_json::from_str(text).context("the line is not one JSON object")?;
        let find =
            |name: &String| member(&row, name).or_else(|| name.split('.').try_fold(&row, member));
        for (cell, names) in self.cells.iter_mut().zip(&self.wanted) {
            match names.iter().find_map(find) {
                None | Some(Value::Null) => cell.clear(),
                Some(Value::String(text)) => text.trim().clone_into(cell),
                Some(Value::Array(_)) => bail!("{} is a list, not one value", names[0]),
                Some(other) => *cell = other.to_string(),
            }
        }
        ensure!(
            !self.cells[TIME].is_empty(),
            "the object has no {}",
            self.format.time.join(" or ")
        );
        Ok(())
    }
}

fn names(all: &[String], text: &str) -> bool {
    all.iter().any(|name| name.eq_ignore_ascii_case(text))
}

fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let object = object.as_object()?;
    let in_any_case = || object.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    object.get(key).or_else(|| in_any_case().map(|(_, value)| value))
}

/// Names the current line as one that cannot be read.
pub fn fault(lines: &Lines, error: &anyhow::Error) -> anyhow::Error {
    let remedy =
        if lines.is_whole() { "" } else { "; if the file was cut short, remove this line" };
    lines.error(format!("{error:#}{remedy}"))
}
