//! Finds where one run ends and the next begins, in a file that does not say.
//!
//! `perf stat -x, 2>> FILE` in a loop writes neither a date nor a heading. A single run may also
//! list an event several times, once for each group. Two things tell these cases apart: a loop
//! repeats all its rows in order, and a single run has no reason to count a software event twice.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};

use super::event;
use super::line::Line;

const MAX_ROWS: usize = 1 << 22;

struct Seen {
    line: u64,
    /// Hashes of the row's location, cgroup and event, and of its run time if it has one.
    key: u64,
    run_time: Option<u64>,
    is_software: bool,
}

/// The kind of the last line that marked the start or end of a run.
#[derive(Default, PartialEq, Eq)]
enum After {
    #[default]
    Other,
    Title,
    Footer,
}

#[derive(Default)]
pub struct RunStarts {
    /// The lines on which a run starts without a heading, in order.
    pub lines: Vec<u64>,
    pub has_rows: bool,
    /// The times of intervals show where runs start, so the search ends at the first interval.
    pub has_intervals: bool,
    /// The rows since the last heading or footer.
    rows: Vec<Seen>,
    after: After,
    hasher: RandomState,
}

impl RunStarts {
    pub fn add(&mut self, line: &Line, number: u64) -> Result<()> {
        match line {
            Line::Row(row) => {
                self.has_rows = true;
                self.has_intervals |= row.time.is_some();
                if self.after == After::Footer {
                    self.after = After::Other;
                    self.lines.push(number);
                }
                if self.after != After::Title && !self.has_intervals {
                    ensure!(
                        self.rows.len() < MAX_ROWS,
                        "over {MAX_ROWS} rows have no time or heading"
                    );
                    let is_timed = !matches!(row.run_time, "" | "0") && !row.run_time.contains('E');
                    self.rows.push(Seen {
                        line: number,
                        key: self.hasher.hash_one((row.location, row.cgroup, row.event)),
                        run_time: is_timed.then(|| self.hasher.hash_one(row.run_time)),
                        is_software: event::is_software(row.event),
                    });
                }
            }
            Line::Started(_) => self.begin_section(After::Other),
            Line::Title(_) => self.begin_section(After::Title),
            Line::Elapsed(_) => self.begin_section(After::Footer),
            _ => {}
        }
        Ok(())
    }

    fn begin_section(&mut self, after: After) {
        self.end_section();
        self.after = after;
    }

    pub fn end_section(&mut self) {
        let rows = std::mem::take(&mut self.rows);
        let Some(first) = rows.first() else { return };
        let period = period(&rows);
        let starts: Vec<_> = if rows.len() >= 2 * period {
            rows.iter().step_by(period).collect()
        } else {
            starts_by_software_events(&rows)
        };
        // Two runs never take the same number of nanoseconds.
        if first.run_time.is_none() || starts.iter().any(|row| row.run_time != first.run_time) {
            self.lines.extend(starts[1..].iter().map(|row| row.line));
        }
    }
}

/// The first row of each run. When a software event repeats, a new run has begun. It starts where
/// the previous run's first row repeated, or else at this row, because `--per-thread` sorts each
/// run's rows differently.
fn starts_by_software_events(rows: &[Seen]) -> Vec<&Seen> {
    let (mut starts, mut again, mut keys) = (vec![&rows[0]], None, HashSet::new());
    let mut first = 0;
    for (at, row) in rows.iter().enumerate() {
        if at > first && row.key == rows[first].key {
            again = again.or(Some(at));
        }
        if row.is_software && !keys.insert(row.key) {
            first = again.take().unwrap_or(at);
            starts.push(&rows[first]);
            keys = rows[first..=at].iter().map(|row| row.key).collect();
        }
    }
    starts
}

/// The length of the shortest sequence of rows that repeats, found by Knuth-Morris-Pratt.
fn period(rows: &[Seen]) -> usize {
    let (mut borders, mut border) = (vec![0; rows.len()], 0);
    for (at, row) in rows.iter().enumerate().skip(1) {
        while border > 0 && rows[border].key != row.key {
            border = borders[border - 1];
        }
        border += usize::from(rows[border].key == row.key);
        borders[at] = border;
    }
    rows.len() - border
}
