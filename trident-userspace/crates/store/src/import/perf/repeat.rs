//! Each interval of `perf stat -x` repeats the rows of the first, with other numbers. A row that
//! differs from its forerunner in nothing else need not be taken apart again.

use std::ops::Range;

use super::{
    line::{Count, Row, is_digits},
    printed::Beside,
};

/// The rows of an interval that are remembered.
const MAX_ROWS: usize = 1 << 16;

/// The text around a row's count and its run time.
struct Pattern {
    /// From the count to the run time, and where the unit, event and cgroup are in that.
    middle: String,
    names: [Range<usize>; 3],
    /// From the run time to the metric.
    tail: String,
    running: Option<i64>,
}

#[derive(Default)]
pub struct Repeats {
    /// `None` for a line that is not so plain.
    patterns: Vec<Option<Pattern>>,
    /// The coming line's place in its interval.
    next: usize,
}

impl Repeats {
    pub fn begin_interval(&mut self) {
        self.next = 0;
    }

    /// Takes a line that was read in full: its text after the time, and its row if it is one.
    pub fn learn(&mut self, text: &str, separator: &str, row: Option<&Row>) {
        if self.next == self.patterns.len() && self.next < MAX_ROWS {
            self.patterns.push(row.and_then(|row| Pattern::of(text, separator, row)));
        }
        self.next += 1;
    }

    /// The row, but for its time, if the `text` after that is as the coming line's was.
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
        let (_, rest) = digits(text).filter(|_| row.part.is_empty() && is_digits(row.run_time))?;
        if Beside::wanted(row.metric.1).is_some() {
            return None;
        }
        let place = |name: &str| {
            let start =
                name.as_bytes().first().map_or(Some(0), |at| rest.as_bytes().element_offset(at));
            start.map(|start| start..start + name.len())
        };
        let run_time = place(row.run_time)?;
        let names = [place(row.unit)?, place(row.event)?, place(row.cgroup)?];
        // With a decimal comma, the percentage or the count may go on.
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

#[cfg(test)]
mod tests {
    use crate::import::perf::{
        line::{Count, Line},
        separated::Fields,
    };

    fn describe(fields: &mut Fields, text: &str) -> String {
        let Some(Ok(Line::Row(row))) = fields.parse(text) else { panic!("no row: {text}") };
        let count = if let Count::Value(count) = row.count { count } else { -1 };
        let names = [row.part, row.unit, row.event, row.cgroup, row.run_time];
        format!("{:?} {count} {names:?} {:?} {}", row.time, row.running, row.has_metric)
    }

    #[test]
    fn a_repeated_row_reads_as_it_does_alone() {
        let mut fields = Fields::default();
        for text in [
            "1.000000000,5,,cycles,a,10,100.00,,",
            "1.000000000,6,,cpu/event=1,umask=2/,b,10,100.00,,",
            "1.000000000,7,,faults,c,10,50.00,0.5,K/sec",
            "2.000000000,15,,cycles,a,20,100.00,,",
            "2.000000000,16,,cpu/event=1,umask=2/,b,20,100.00,1.5,GHz",
            "2.000000000,17,,faults,c,20,50.00,,",
            "3.000000000,25,,cycles,a,30,100.00,,",
            "3.000000000,26,,cycles,z,30,100.00,,",
            "3.000000000,27,,faults,c,30,25.00,,",
        ] {
            assert_eq!(describe(&mut fields, text), describe(&mut Fields::default(), text));
        }
    }
}
