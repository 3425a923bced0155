//! Exact sums of readings, in one flat row for each entity.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::model::{Group, Reading, SeriesKind, Total, sched};

/// The series that outputs show as seconds, not among the counters.
pub const SCHEDULER_TIMES: [&str; 3] =
    [sched::CPU_TIME, sched::RUN_QUEUE_TIME, sched::IO_WAIT_TIME];

/// A group's cells start with its span and its counted time; its values follow.
const TIMES: usize = 2;

/// One entity's sums, in the order of a [`Layout`]. Cells past the end are zero.
#[derive(Clone, Debug, Default)]
pub struct Cells(Vec<i128>);

impl Cells {
    pub fn add(&mut self, other: &Self) {
        self.grow(other.0.len());
        for (sum, cell) in self.0.iter_mut().zip(&other.0) {
            *sum += cell;
        }
    }

    pub fn pack(&self) -> Packed {
        Packed(postcard::to_allocvec(&self.0).expect("integers serialise").as_slice().into())
    }

    fn grow(&mut self, length: usize) {
        if self.0.len() < length {
            self.0.resize(length, 0);
        }
    }

    fn get(&self, index: usize) -> i128 {
        self.0.get(index).copied().unwrap_or(0)
    }
}

/// Cells as variable-length integers: a short task's take 1 to 4 bytes each instead of 16.
#[derive(Clone, Debug, Default)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn unpack(&self) -> Cells {
        if self.0.is_empty() {
            return Cells::default();
        }
        Cells(postcard::from_bytes(&self.0).expect("only `pack` writes these bytes"))
    }
}

/// Where a series is: the position of its group in the layout, and its own in that group.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub group: usize,
    pub series: usize,
}

/// The groups seen so far, and where each has its cells. It only grows, so old rows stay valid.
#[derive(Debug, Default)]
pub struct Layout {
    groups: Vec<(Arc<Group>, usize)>,
    width: usize,
    /// Every event that outputs list among the counters, with the series that count it.
    pub counters: IndexMap<String, Vec<Source>>,
    /// Likewise for the [`SCHEDULER_TIMES`].
    times: IndexMap<String, Vec<Source>>,
}

impl Layout {
    /// The first cell of `group`, which is given its cells if it is new.
    pub fn place(&mut self, group: &Arc<Group>) -> usize {
        let known = || self.groups.iter();
        let found = known().find(|(known, _)| Arc::ptr_eq(known, group));
        if let Some((_, start)) = found.or_else(|| known().find(|(known, _)| known == group)) {
            return *start;
        }
        let position = self.groups.len();
        for (index, series) in group.series.iter().enumerate() {
            if series.kind == SeriesKind::Reference {
                continue;
            }
            let is_time =
                group.pmu == sched::PMU && SCHEDULER_TIMES.contains(&series.event.as_str());
            let names = if is_time { &mut self.times } else { &mut self.counters };
            let sources = names.entry(series.to_string()).or_default();
            // An event that is twice in one group counts the same occurrences twice.
            if sources.last().is_none_or(|source| source.group != position) {
                sources.push(Source { group: position, series: index });
            }
        }
        let start = self.width;
        self.groups.push((group.clone(), start));
        self.width += TIMES + group.series.len();
        start
    }

    pub fn add(&mut self, cells: &mut Cells, readings: &[Reading]) {
        for reading in readings {
            let start = self.place(&reading.group);
            cells.grow(self.width);
            let sums = &mut cells.0[start..start + TIMES + reading.group.series.len()];
            sums[0] += i128::from(reading.span_ns);
            sums[1] += i128::from(reading.counted_ns);
            for (sum, value) in sums[TIMES..].iter_mut().zip(&reading.values) {
                *sum += i128::from(*value);
            }
        }
    }

    /// One total for each group, in the layout's order.
    pub fn totals(&self, cells: &Cells) -> Vec<Total> {
        let total = |(group, start): &(Arc<Group>, usize)| Total {
            group: group.clone(),
            span_ns: cells.get(*start).unsigned_abs(),
            counted_ns: cells.get(start + 1).unsigned_abs(),
            values: (0..group.series.len()).map(|index| cells.get(start + TIMES + index)).collect(),
        };
        self.groups.iter().map(total).collect()
    }

    /// One of the scheduler's times, if it is measured.
    pub fn seconds(&self, cells: &Cells, event: &str) -> Option<f64> {
        let cell = |source: &Source| cells.get(self.groups[source.group].1 + TIMES + source.series);
        Some(self.times.get(event)?.iter().map(cell).sum::<i128>() as f64 / 1e9)
    }
}
