//! The form of `perf stat -x` in old versions, which end a row with its event. The oldest have no
//! unit either.

use anyhow::Result;

use crate::import::perf::line::{self, Count, Line, Row};
use crate::import::perf::{event, numbers};

#[derive(Default)]
pub struct Rows {
    /// Any program could print a number and a word, so rows count only after one is clearly perf's.
    is_perfs: bool,
}

impl Rows {
    /// `None` if the line is not of this form.
    pub fn parse<'a>(&mut self, text: &'a str) -> Option<Result<Line<'a>>> {
        let separator = [';', '\t', ','].into_iter().find(|c| text.contains(*c))?;
        let cell = |text: &'a str| {
            let (first, rest) = text.split_once(separator).unwrap_or((text, ""));
            (first.trim(), rest)
        };
        let mut row = Row { time: numbers::interval_end(cell(text).0), ..Row::default() };
        let mut rest = if row.time.is_some() { cell(text).1 } else { text };
        if line::is_location(cell(rest).0) {
            (row.location, rest) = cell(rest);
            rest = if line::is_aggregate(row.location) { cell(rest).1 } else { rest };
        }
        let (value, mut rest) = cell(rest);
        let has_unit = ["", "msec", "Joules", "MiB"].contains(&cell(rest).0);
        if has_unit {
            (row.unit, rest) = cell(rest);
        }
        // The variance from `-r` ends the row, and the terms of a raw event hold commas.
        if rest.ends_with('%') {
            rest = rest.rsplit_once(separator)?.0;
        }
        (row.event, row.cgroup) = if rest.contains('=') { (rest, "") } else { cell(rest) };
        row.event = row.event.trim_end_matches(" (msec)");
        let is_word = |text: &str| !text.contains([' ', separator]) && !numbers::is_digits(text);
        let is_row = row.event.starts_with(char::is_alphabetic)
            && !row.event.contains(' ')
            && is_word(row.cgroup)
            && (value.starts_with("<not ") || numbers::fixed(value, 0).is_some());
        self.is_perfs |=
            is_row && (event::is_generic(row.event) || (has_unit && event::is_name(row.event)));
        (is_row && self.is_perfs).then(|| {
            row.normalize_clock(value)?;
            row.count = Count::parse(value, row.unit)?;
            Ok(Line::Row(row))
        })
    }
}
