//! The form of `likwid-perfctr -t`.
//!
//! A row has the group's number, the number of its values and that of the threads, the time, and
//! then each value for each thread. Only the heading, which likwid 5 prints, names the values.

use anyhow::{Result, ensure};

use super::block::{Block, Heading, Kind};
use crate::import::perf::line::{Emit, Machine};
use crate::import::perf::numbers;
use crate::import::perf::spreadsheet::{self, CELL_ENDS};

#[derive(Default)]
pub struct Timeline {
    /// Some rows had no heading to name their values.
    pub has_unnamed_rows: bool,
    /// For each group, whether it has events or metrics, and their names.
    groups: Vec<(Kind, Vec<String>)>,
    has_begun: bool,
}

impl Timeline {
    /// Returns whether the line belonged to a timeline.
    pub fn parse(&mut self, text: &str, machine: &Machine, emit: &mut Emit) -> Result<bool> {
        if let Some(rest) = text.strip_prefix("# GID") {
            return self.heading(rest);
        } else if text.starts_with("# HWThreads") || text.starts_with("# Cores") {
            return Ok(true);
        }
        if !text.starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(false);
        }
        let separator = [';', '\t', ',', ' '].into_iter().find(|c| text.contains(*c));
        let cells = text.split(separator.unwrap_or(' ')).filter(|cell| !cell.is_empty());
        let mut sizes = cells.clone().map(|cell| cell.parse::<u16>().ok().filter(|size| *size > 0));
        let mut size = || sizes.next().flatten().map(usize::from);
        let (Some(group), Some(count), Some(threads)) = (size(), size(), size()) else {
            return Ok(false);
        };
        let cells: Vec<_> = cells.skip(3).collect();
        let time = cells.first().and_then(|time| numbers::time(time));
        let known = self.groups.get(group - 1).filter(|(_, names)| names.len() == count);
        let is_whole = cells.len() == 1 + count * threads;
        let Some((kind, names)) = known.filter(|_| time.is_some()) else {
            self.has_unnamed_rows |= is_whole && time.is_some();
            return Ok(false);
        };
        ensure!(is_whole, "this row of likwid's timeline has not {count} values for each thread");
        if !std::mem::replace(&mut self.has_begun, true) {
            emit(super::title(machine))?;
        }
        let (heading, mut block) = (Heading::plain(*kind, threads), Block::default());
        for (name, values) in names.iter().zip(cells[1..].chunks(threads)) {
            block.add(&heading, &[&[name.as_str()], values].concat())?;
        }
        block.emit(time, "", emit)?;
        Ok(true)
    }

    fn heading(&mut self, text: &str) -> Result<bool> {
        let Some(separator) = text.chars().next().filter(|c| *c == '|' || CELL_ENDS.contains(c))
        else {
            return Ok(false);
        };
        if std::mem::take(&mut self.has_begun) {
            self.groups.clear();
        }
        let kind = if text.contains("EventCount") { Kind::Events } else { Kind::Metrics };
        let cells = spreadsheet::cells(text.trim_end_matches(CELL_ENDS), separator);
        self.groups.push((kind, cells.iter().skip(4).map(|name| name.clone().into()).collect()));
        ensure!(
            self.groups.len() == 1 || self.groups.iter().all(|(kind, _)| *kind == Kind::Metrics),
            "a timeline of likwid-perfctr in which sets of events take turns is not read; give -g once"
        );
        Ok(true)
    }
}
