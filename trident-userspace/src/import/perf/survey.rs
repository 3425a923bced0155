//! A survey of a run: its events, jobs and places, and its length.

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::{
    event,
    line::{ALWAYS, Count, Row},
    spool::Located,
};
use crate::model::{Place, Series};

pub const MOST_COLUMNS: usize = 4096;
const MOST_ROWS: usize = 1 << 20;
const MOST_CELLS: usize = 1 << 22;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Owner {
    /// By its cgroup, which may be empty.
    Job(String),
    Node(Place),
}

/// One of the times that an event is printed for an owner.
pub struct Column {
    pub series: Series,
    pub pmu: String,
    /// The running percentage and the run time of its first count.
    pub turn: (i64, String),
    pub least_running: i64,
    pub has_metric: bool,
    pub counted: bool,
    pub supported: bool,
}

/// The rows that have one part, cgroup and event.
struct Source {
    owner: usize,
    columns: Vec<usize>,
    /// The last interval that had such a row, and how many it had.
    interval: u64,
    rows: usize,
}

#[derive(Default)]
pub struct Survey {
    pub started: Option<Timestamp>,
    pub elapsed: Option<i64>,
    pub cpu_time: Option<i64>,
    /// The ends of the first three intervals.
    pub first_times: Vec<i64>,
    pub last_time: Option<i64>,
    /// By printed name and repetition.
    pub columns: IndexMap<(String, usize), Column>,
    pub owners: IndexSet<Owner>,
    sources: IndexMap<String, Source>,
    key: String,
    next: usize,
    interval: u64,
    /// The column of the last row, and whether that was its first count.
    last: Option<(usize, bool)>,
}

impl Survey {
    pub fn length(&self) -> i64 {
        self.last_time.or(self.elapsed).unwrap_or(0)
    }

    /// The row's owner and column.
    fn locate(&mut self, row: &Row) -> Result<(usize, usize)> {
        self.key.clear();
        self.key.extend([row.part, "\0", row.cgroup, "\0", row.event]);
        // Intervals repeat their order, which saves hashing.
        let expected = self.sources.get_index(self.next).filter(|(key, _)| **key == self.key);
        let known = expected.map(|_| self.next).or_else(|| self.sources.get_index_of(&self.key));
        let index = known.unwrap_or_else(|| self.add_source(row));
        self.next = index + 1;
        let source = &mut self.sources[index];
        if std::mem::replace(&mut source.interval, self.interval) != self.interval {
            source.rows = 0;
        }
        if source.rows == source.columns.len() {
            let entry = self.columns.entry((row.event.to_owned(), source.rows));
            source.columns.push(entry.index());
            entry.or_insert_with(|| Column::new(row));
        }
        source.rows += 1;
        let found = (source.owner, source.columns[source.rows - 1]);
        ensure!(
            self.columns.len() <= MOST_COLUMNS
                && self.sources.len() <= MOST_ROWS
                && self.columns.len() * self.owners.len() <= MOST_CELLS,
            "a run may have {MOST_COLUMNS} events, {MOST_ROWS} different rows and {MOST_CELLS} \
             events times cgroups; split the file"
        );
        Ok(found)
    }

    fn add_source(&mut self, row: &Row) -> usize {
        let owner = if event::is_node(&Column::new(row).pmu) {
            Owner::Node(event::place(row.event, row.part))
        } else {
            Owner::Job(row.cgroup.to_owned())
        };
        let owner = self.owners.insert_full(owner).0;
        let source = Source { owner, columns: Vec::new(), interval: self.interval, rows: 0 };
        self.sources.insert_full(self.key.clone(), source).0
    }

    pub fn add(&mut self, row: &Row) -> Result<Located> {
        if row.time != self.last_time {
            (self.interval, self.next) = (self.interval + 1, 0);
            self.last_time = row.time;
            self.first_times.extend(row.time.filter(|_| self.first_times.len() < 3));
        }
        let (owner, index) = self.locate(row)?;
        let column = &mut self.columns[index];
        column.supported |= !matches!(row.count, Count::NotSupported);
        self.last = None;
        if let Count::Value(value) = row.count {
            let is_first = !std::mem::replace(&mut column.counted, true);
            if is_first {
                row.run_time.clone_into(&mut column.turn.1);
                column.has_metric = row.has_metric;
            }
            if row.event == event::DURATION {
                self.elapsed = self.elapsed.or(Some(value));
            }
            self.last = Some((index, is_first));
            self.add_metric(row.running, false);
        }
        let value = if let Count::Value(value) = row.count { Some(value) } else { None };
        Ok(Located { time: row.time, owner, column: index, value })
    }

    /// A row's running percentage follows the last of its metrics.
    pub fn add_metric(&mut self, running: Option<i64>, is_own_line: bool) {
        let Some((index, is_first)) = self.last else { return };
        let column = &mut self.columns[index];
        column.has_metric |= is_own_line && is_first;
        if let Some(running) = running {
            column.least_running = column.least_running.min(running);
            if is_first {
                column.turn.0 = running;
            }
            self.last = None;
        }
    }

    pub fn end_row(&mut self) {
        self.last = None;
    }
}

impl Column {
    fn new(row: &Row) -> Self {
        let series = event::series(row.event, row.unit);
        Self {
            pmu: event::pmu(&series, row.part),
            series,
            turn: (ALWAYS, String::new()),
            least_running: ALWAYS,
            has_metric: false,
            counted: false,
            supported: false,
        }
    }
}
