//! A fast path for `perf stat -x`. Each interval repeats the rows of the first with other numbers,
//! so a row that differs only in its numbers need not be parsed again.

use std::ops::Range;

use super::InlineMetrics;
use crate::import::perf::line::{Count, Row};
use crate::import::perf::numbers::is_digits;

/// The limit on the rows of an interval that are remembered.
const MAX_ROWS: usize = 1 << 16;

/// The text around a row's count and its run time.
struct Pattern {
    /// The text from the count to the run time. `names` locates the unit, event and cgroup in it.
    middle: String,
    names: [Range<usize>; 3],
    /// The text from the run time to the metric.
    tail: String,
    running: Option<i64>,
}

#[derive(Default)]
pub struct RowPatterns {
    /// `None` for a line that must always be parsed in full.
    patterns: Vec<Option<Pattern>>,
    /// The index of the next line within its interval.
    next: usize,
}

impl RowPatterns {
    pub fn begin_interval(&mut self) {
        self.next = 0;
    }

    /// Remembers a line that was parsed in full: its text after the time, and its row if any.
    pub fn learn(&mut self, text: &str, separator: &str, row: Option<&Row>) {
        if self.next == self.patterns.len() && self.next < MAX_ROWS {
            self.patterns.push(row.and_then(|row| Pattern::of(text, separator, row)));
        }
        self.next += 1;
    }

    /// The row without its time, if `text`, which follows the time, matches the next pattern.
    pub fn follow<'a>(&mut self, text: &'a str, separator: &str) -> Option<Row<'a>> {
        let pattern = self.patterns.get(self.next)?.as_ref()?;
        let (count, middle) = digits(text)?;
        let (run_time, tail) = digits(middle.strip_prefix(&pattern.middle)?)?;
        let metric = tail.strip_prefix(&pattern.tail)?;
        // A share may be printed in only some of the intervals.
        if metric.starts_with(' ') || metric.contains('%') {
            return None;
        }
        let [unit, event, cgroup] = pattern.names.clone().map(|name| &middle[name]);
        let count = Count::parse(count, unit).ok()?;
        self.next += 1;
        let (running, has_metric) =
            (pattern.running, !metric.is_empty() && !metric.starts_with(separator));
        Some(Row { cgroup, event, unit, count, running, run_time, has_metric, ..Row::default() })
    }
}

impl Pattern {
    fn of(text: &str, separator: &str, row: &Row) -> Option<Self> {
        let (_, rest) =
            digits(text).filter(|_| row.location.is_empty() && is_digits(row.run_time))?;
        if InlineMetrics::wanted(row.metric.1).is_some() {
            return None;
        }
        let place = |name: &str| {
            let start =
                name.as_bytes().first().map_or(Some(0), |at| rest.as_bytes().element_offset(at));
            start.map(|start| start..start + name.len())
        };
        let run_time = place(row.run_time)?;
        let names = [place(row.unit)?, place(row.event)?, place(row.cgroup)?];
        // With a decimal comma, the percentage or the count may continue in the next field.
        let (percentage, _) =
            rest[run_time.end..].strip_prefix(separator)?.split_once(separator)?;
        let is_whole = rest.strip_prefix(separator)?.starts_with(separator);
        (is_whole && percentage.contains('.')).then(|| Self {
            middle: rest[..run_time.start].to_owned(),
            names,
            tail: [separator, percentage, separator].concat(),
            running: row.running,
        })
    }
}

/// Splits off the digits with which `text` must start.
fn digits(text: &str) -> Option<(&str, &str)> {
    let length = text.bytes().position(|byte| !byte.is_ascii_digit())?;
    (length > 0).then(|| text.split_at(length))
}
