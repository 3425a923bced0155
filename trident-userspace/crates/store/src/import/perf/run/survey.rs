//! A survey of a run: its events, jobs and places, and its length.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use trident_core::model::{Place, Series};

use super::spool::LocatedRow;
use crate::import::perf::line::{self, Count, FULL_TIME, MAX_COLUMNS, Row, Scope, Title};
use crate::import::perf::printed::{self, Label, MetricKind};
use crate::import::perf::{event, numbers, spreadsheet};

const MAX_ROWS: usize = 1 << 20;
const MAX_CELLS: usize = 1 << 22;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A job, identified by its cgroup, which may be empty.
    Job(String),
    Node(Place),
}

/// One occurrence of an event. An event that is printed twice for an owner has two columns.
pub struct Column {
    pub series: Series,
    pub pmu: String,
    /// The running percentage and the run time of the column's first count.
    pub first_timing: (i64, String),
    pub least_running: i64,
    pub has_metric: bool,
    pub counted: bool,
    pub supported: bool,
    /// How many times the event counts in a cycle, if that is fixed.
    per_cycle: Option<i64>,
    /// Set for a metric, which is never `counted`.
    pub printed: Option<Label>,
    /// The number of the column's values, and their sum.
    pub values: u64,
    pub total: f64,
}

/// The rows that share a location, cgroup and event.
struct RowSource {
    owner: usize,
    columns: Vec<usize>,
    /// The last interval that had such a row, and how many it had.
    interval: u64,
    rows: usize,
}

#[derive(Default)]
pub struct Survey {
    pub title: Title,
    pub started: Option<Timestamp>,
    pub elapsed: Option<i64>,
    pub cpu_time: Option<i64>,
    /// The ends of the first three intervals.
    pub first_times: Vec<i64>,
    pub last_time: Option<i64>,
    /// The key is the printed name and the number of its repetition.
    pub columns: IndexMap<(String, usize), Column>,
    pub owners: IndexSet<Owner>,
    sources: IndexMap<String, RowSource>,
    key: String,
    next: usize,
    interval: u64,
    /// The owner and column of the last count, and whether that was the column's first.
    last: Option<(usize, usize, bool)>,
    /// This interval's cycles, by CPU or thread, cgroup and kind of core.
    cycles: HashMap<[String; 3], i64>,
    pub has_unweighted_locations: bool,
    pub has_rounded_counts: bool,
    /// Whether the rows' locations are tasks or CPUs.
    pub location_scope: Scope,
    location_names: IndexSet<String>,
    /// The "CPUs utilized" that perf printed beside its clock.
    pub utilized: Option<f64>,
}

impl Survey {
    pub fn length(&self) -> i64 {
        self.last_time.or(self.elapsed).unwrap_or(0)
    }

    /// Where the first interval starts. An excerpt starts in the middle of a run.
    pub fn start(&self) -> i64 {
        match self.first_times[..] {
            [first, second, _] if first / 2 > second - first => first - (second - first),
            _ => 0,
        }
    }

    /// The column of perf's clock.
    pub fn clock(&self) -> Option<usize> {
        ["task-clock", "cpu-clock"].iter().find_map(|name| {
            self.columns.values().position(|column| column.counted && column.series.event == *name)
        })
    }

    /// The cycles in a nanosecond of that clock.
    pub fn gigahertz(&self) -> Option<f64> {
        let is_cycles =
            |column: &&Column| column.per_cycle == Some(1) && column.series.modifiers.is_empty();
        let cycles: f64 = self.columns.values().filter(is_cycles).map(|column| column.total).sum();
        Some(cycles / self.columns[self.clock()?].total).filter(|_| cycles > 0.0)
    }

    /// A column that counts the cycles of this PMU, and its counts per cycle.
    pub fn cycles(&self, pmu: &str) -> Option<(usize, i64)> {
        let of_pmu = self.columns.values().enumerate().filter(|(_, column)| column.pmu == pmu);
        let counted = of_pmu.filter(|(_, column)| column.counted);
        let cycles = counted.filter_map(|(index, column)| Some((index, column.per_cycle?)));
        cycles.min_by_key(|(_, each)| *each)
    }

    /// The row's owner and column.
    fn locate(&mut self, row: &Row) -> Result<(usize, usize)> {
        self.key.clear();
        self.key.extend([row.location, "\0", row.cgroup, "\0", row.event]);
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
            self.columns.len() <= MAX_COLUMNS
                && self.sources.len() <= MAX_ROWS
                && self.columns.len() * self.owners.len() <= MAX_CELLS,
            "a run may have {MAX_COLUMNS} events, {MAX_ROWS} different rows and {MAX_CELLS} \
             events times cgroups; split the file"
        );
        Ok(found)
    }

    fn add_source(&mut self, row: &Row) -> usize {
        if !row.location.is_empty() {
            let is_thread = row.location.contains('-') && !line::is_aggregate(row.location);
            self.location_scope = if is_thread { Scope::Tasks } else { Scope::Cpus };
        }
        let is_node = match row.printed {
            Some(label) => label.metric.kind == MetricKind::NodeRate,
            None => event::is_node(&Column::new(row).pmu),
        };
        // A rate of the node is a quotient of two sums, so the sockets must be added up first.
        let owner = match (is_node, row.printed) {
            (true, Some(_)) => Owner::Node(Place::Node),
            (true, None) => Owner::Node(event::place(row.event, row.location)),
            (false, _) => Owner::Job(row.cgroup.to_owned()),
        };
        let owner = self.owners.insert_full(owner).0;
        let source = RowSource { owner, columns: Vec::new(), interval: self.interval, rows: 0 };
        self.sources.insert_full(self.key.clone(), source).0
    }

    pub fn add(&mut self, row: &Row) -> Result<LocatedRow> {
        if row.time != self.last_time {
            (self.interval, self.next) = (self.interval + 1, 0);
            self.last_time = row.time;
            self.cycles.clear();
            self.first_times.extend(row.time.filter(|_| self.first_times.len() < 3));
        }
        let (owner, index) = self.locate(row)?;
        let column = &mut self.columns[index];
        let value = if let Count::Value(value) = row.count { Some(value) } else { None };
        column.values += u64::from(value.is_some());
        column.total += value.unwrap_or(0) as f64;
        let mut located =
            LocatedRow { time: row.time, owner, column: index, value, ..LocatedRow::default() };
        let place = |kind: &str| [row.location, row.cgroup, kind].map(str::to_owned);
        if let Some(label) = row.printed {
            let weight =
                self.cycles.get(&place(label.core_kind)).copied().filter(|_| value.is_some());
            let is_mean = matches!(label.metric.kind, MetricKind::Share | MetricKind::Ratio);
            self.has_unweighted_locations |=
                is_mean && value.is_some() && weight.is_none() && !row.location.is_empty();
            column.printed = column.printed.filter(|_| value.is_none()).or(Some(label));
            return Ok(LocatedRow { weight, ..located });
        }
        column.supported |= !matches!(row.count, Count::NotSupported);
        self.has_rounded_counts |= row.is_rounded;
        self.last = None;
        if let Some(value) = value {
            let is_first = !std::mem::replace(&mut column.counted, true);
            if is_first {
                row.run_time.clone_into(&mut column.first_timing.1);
                column.has_metric = row.has_metric;
            }
            if let Some(each) = column.per_cycle.filter(|_| !row.location.is_empty()) {
                self.cycles.insert(place(printed::core_kind(row.event)), value / each);
            }
            if column.is_of_one_core_kind() {
                let location = self.location_names.insert_full(row.location.to_owned()).0;
                located.location = Some(i64::try_from(location)?);
                located.run_time = numbers::fixed(&spreadsheet::plain(row.run_time, true), 0);
            }
            if is_first && row.metric.1.ends_with("utilized") {
                self.utilized = self.utilized.or(spreadsheet::real(row.metric.0));
            }
            if row.event == event::DURATION {
                self.elapsed = self.elapsed.or(Some(value));
            }
            self.last = Some((owner, index, is_first));
        }
        Ok(located)
    }

    /// Notes the last count's running percentage, which perf prints after that count's last metric.
    /// On a hybrid CPU, also returns it as a row to spool.
    pub fn add_metric(&mut self, running: Option<i64>, is_own_line: bool) -> Option<LocatedRow> {
        let (owner, index, is_first) = self.last?;
        let column = &mut self.columns[index];
        column.has_metric |= is_own_line && is_first;
        let running = running?;
        column.least_running = column.least_running.min(running);
        if is_first {
            column.first_timing.0 = running;
        }
        self.last = None;
        let (time, weight) = (self.last_time, Some(running));
        let row = LocatedRow { time, owner, column: index, weight, ..LocatedRow::default() };
        column.is_of_one_core_kind().then_some(row)
    }

    pub fn end_row(&mut self) {
        self.last = None;
    }
}

impl Column {
    fn new(row: &Row) -> Self {
        let series = event::series(row.event, row.unit);
        let pmu = event::pmu(&series, row.location);
        let mut column = Self {
            pmu,
            series,
            first_timing: (FULL_TIME, String::new()),
            least_running: FULL_TIME,
            has_metric: false,
            counted: false,
            supported: false,
            per_cycle: None,
            printed: row.printed,
            values: 0,
            total: 0.0,
        };
        column.per_cycle = event::counts_per_cycle(column.name_in_table());
        column
    }

    /// Whether the event counts on only one kind of core of a hybrid CPU.
    pub fn is_of_one_core_kind(&self) -> bool {
        !printed::core_kind(&self.pmu).is_empty()
    }

    /// The event's name without its PMU, unless the PMU is one of several instances.
    pub fn name_in_table(&self) -> &str {
        let event = &self.series.event;
        let inner = || event.strip_prefix(&self.pmu)?.strip_prefix('/')?.strip_suffix('/');
        inner().unwrap_or(event)
    }
}
