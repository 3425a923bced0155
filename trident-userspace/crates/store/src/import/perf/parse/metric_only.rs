//! The tables of `perf stat --metric-only` and `--topdown`: a column for each metric, and no counts.

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use crate::import::perf::line::{self, Emit, Row};
use crate::import::perf::numbers;
use crate::import::perf::printed::{self, Label, MetricKind};
use crate::import::perf::spreadsheet::{self, CELL_ENDS};

pub const NAME: &str = "perf stat --metric-only or --topdown";
/// The headings of the columns that say when and where a row was counted.
const PLACES: [&str; 11] =
    ["#", "time", "core", "cache", "cluster", "die", "socket", "node", "cpu", "cpus", "comm-pid"];
const MAX_COLUMNS: usize = 1024;

#[derive(Default)]
pub struct Table {
    /// `None` for a metric that we have no name for.
    columns: Vec<Option<Label>>,
    /// The separator that was given to `-x`.
    separator: Option<char>,
    /// The headings of the metrics that we have no name for.
    pub left_out: IndexSet<String>,
}

impl Table {
    pub fn close(&mut self) {
        self.columns.clear();
    }

    /// Returns whether the line belonged to such a table. `is_expected` means that perf's title or
    /// date came before it.
    pub fn parse(&mut self, text: &str, is_expected: bool, emit: &mut Emit) -> Result<bool> {
        if !self.columns.is_empty() && self.row(text, emit)? {
            return Ok(true);
        }
        self.heading(text, is_expected)
    }

    fn heading(&mut self, text: &str, is_expected: bool) -> Result<bool> {
        let ends_word = |c: char| c == ' ' || CELL_ENDS.contains(&c);
        let mut rest = text;
        while let Some((word, after)) = rest.split_once(ends_word)
            && (word.is_empty() || PLACES.iter().any(|place| place.eq_ignore_ascii_case(word)))
        {
            rest = after;
        }
        let has_number = rest.split(ends_word).any(|word| {
            let word = word.trim_start_matches('-').trim_end_matches('%');
            word.starts_with(char::is_numeric) || ["nan", "inf"].contains(&word)
        });
        if has_number || rest.contains('#') || rest.len() > 32 * MAX_COLUMNS {
            return Ok(false);
        }
        let separator = CELL_ENDS.into_iter().find(|end| rest.contains(*end));
        let names = match separator {
            Some(end) => rest.split(end).map(|name| name.trim().to_owned()).collect(),
            None => names(rest),
        };
        let names: Vec<_> = names.into_iter().filter(|name| !name.is_empty()).collect();
        let columns: Vec<_> = names.iter().map(|name| printed::identify(name)).collect();
        let known = || columns.iter().flatten().map(|label| label.metric);
        // Another program's table may well have a column named IPC.
        let is_perfs = rest.contains("tma_") || rest.contains("insn") || known().count() >= 3;
        if known().next().is_none() || !(is_perfs || is_expected || text.starts_with("#   ")) {
            return Ok(false);
        }
        let mut seen = IndexSet::new();
        ensure!(
            known().all(|metric| metric.kind != MetricKind::Share || seen.insert(metric.name)),
            "{NAME} does not say which of these columns is for which kind of core; add --cputype, \
             or use -M TopdownL1"
        );
        let unknown = names.into_iter().zip(&columns).filter(|(_, label)| label.is_none());
        self.left_out.extend(unknown.map(|(name, _)| name));
        self.left_out.truncate(MAX_COLUMNS);
        (self.columns, self.separator) = (columns, separator);
        Ok(true)
    }

    fn row(&self, text: &str, emit: &mut Emit) -> Result<bool> {
        let cells: Vec<_> = match self.separator {
            Some(end) => text.split(end).map(str::trim).collect(),
            None => text.split_whitespace().collect(),
        };
        let is_value = |cell: &&str| {
            let cell = cell.trim_end_matches('%');
            matches!(cell, "" | "inf") || cell.ends_with("nan") || spreadsheet::real(cell).is_some()
        };
        let (mut at, mut cells) = (Row::default(), &cells[..]);
        // Metrics have at most three decimals. A time has more, even if a spreadsheet dropped some.
        if let [first, rest @ ..] = cells
            && first.rsplit_once(['.', ',']).is_some_and(|(_, decimals)| decimals.len() > 3)
            && let Some(time) = numbers::time(first)
        {
            (at.time, cells) = (Some(time), rest);
        }
        if let [first, rest @ ..] = cells
            && line::is_location(first)
            && !is_value(first)
        {
            let skipped = usize::from(line::is_aggregate(first)).min(rest.len());
            (at.location, cells) = (first, &rest[skipped..]);
        }
        if let [first, rest @ ..] = cells
            && !is_value(first)
            && rest.len() >= self.columns.len()
        {
            (at.cgroup, cells) = (first, rest);
        }
        if !cells.iter().all(is_value) {
            return Ok(false);
        }
        let mut values: Vec<_> = cells.iter().copied().filter(|cell| !cell.is_empty()).collect();
        if values.is_empty() {
            return Ok(true);
        }
        // `-x` leaves a cell empty for a number that is negative or unknown.
        let beyond = cells.get(self.columns.len()..);
        if values.len() != self.columns.len() && beyond.is_some_and(|rest| rest.concat().is_empty())
        {
            values = cells[..self.columns.len()].to_vec();
        }
        ensure!(
            values.len() == self.columns.len(),
            "it has {} numbers, and the heading of {NAME} names {} metrics, so they cannot be \
             matched; have perf print its counts, with -M and without --metric-only",
            values.len(),
            self.columns.len()
        );
        for (label, number) in self.columns.iter().zip(values) {
            let Some(mut label) = *label else { continue };
            let value = label.read(number);
            at.emit_metric(label, value, emit)?;
        }
        Ok(true)
    }
}

/// Splits a heading into column names. A name may hold blanks, two blanks follow a unit, and a long
/// name leaves only one blank before the next.
fn names(heading: &str) -> Vec<String> {
    let words: Vec<_> = heading.split(' ').collect();
    let (mut names, mut is_open, mut blanks) = (Vec::<String>::new(), false, 0);
    for (at, word) in words.iter().enumerate() {
        if word.is_empty() {
            blanks += 1;
            continue;
        }
        let rest = &words[at..];
        let starts_name = word.starts_with('%')
            || *word == "percent"
            || rest[1..].starts_with(&["of", "all"])
            || rest[1..].starts_with(&["cycles", "idle"])
            || rest.starts_with(&["stalled", "cycles"]);
        let follows_unit = names.last().is_some_and(|name| {
            name.starts_with('%') || name.contains('/') || name.ends_with(" slots")
        }) || (blanks == 1 && word.contains('_'));
        match names.last_mut() {
            Some(name) if is_open && !starts_name && (blanks == 0 || follows_unit) => {
                name.extend([" ", word]);
            }
            _ => names.push((*word).to_owned()),
        }
        let is_whole = names.last().and_then(|name| printed::identify(name)).is_some();
        (is_open, blanks) = (!is_whole && !word.contains('_'), 0);
    }
    names
}
