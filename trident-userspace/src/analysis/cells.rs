//! Exact sums of readings, in one flat row for each entity.

use std::sync::Arc;

use indexmap::IndexMap;

use super::gauge::{holds_levels, is_level};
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
    pub fn pack(&self) -> Packed {
        Packed(postcard::to_allocvec(&self.0).expect("integers serialise").as_slice().into())
    }

    pub fn sum(&self, cells: &[usize]) -> f64 {
        cells.iter().map(|cell| self.get(*cell)).sum::<i128>() as f64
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
    /// Likewise for the levels.
    pub gauges: IndexMap<String, Vec<Source>>,
    /// The cell of each peak, and that of its group's number of readings.
    peaks: Vec<(usize, usize)>,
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
            if series.kind == SeriesKind::Peak {
                self.peaks.push((self.width + TIMES + index, self.width));
            }
            let names = match series.kind {
                kind if is_level(kind) => &mut self.gauges,
                _ if is_time => &mut self.times,
                _ => &mut self.counters,
            };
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
            let first = sums[0] == 0;
            sums[0] += i128::from(reading.span_ns);
            sums[1] += i128::from(reading.counted_ns);
            let values = reading.group.series.iter().zip(&reading.values);
            for (sum, (series, &value)) in sums[TIMES..].iter_mut().zip(values) {
                *sum = match series.kind {
                    SeriesKind::Peak if first => value.into(),
                    kind => kind.combine(*sum, value.into()),
                };
            }
        }
    }

    /// Adds `other` to `sums`.
    pub fn merge(&self, sums: &mut Cells, other: &Cells) {
        let highest = |&(cell, readings): &(usize, usize)| {
            let read = [&*sums, other].into_iter().filter(|cells| cells.get(readings) > 0);
            Some((cell, read.map(|cells| cells.get(cell)).max()?))
        };
        let peaks: Vec<_> = self.peaks.iter().filter_map(highest).collect();
        sums.grow(other.0.len());
        for (sum, cell) in sums.0.iter_mut().zip(&other.0) {
            *sum += cell;
        }
        for (cell, peak) in peaks {
            sums.0[cell] = peak;
        }
    }

    /// Adds a part's counts to the whole. Its levels stay out: temperatures do not add up.
    pub fn merge_counts(&self, whole: &mut Cells, part: &Cells) {
        let mut counts = part.clone();
        counts.grow(self.width);
        for (group, start) in self.groups.iter().filter(|(group, _)| holds_levels(group)) {
            counts.0[*start..start + TIMES + group.series.len()].fill(0);
        }
        self.merge(whole, &counts);
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The cells that count `event`, with whatever modifiers and on whatever PMU.
    pub fn cells_of(&self, event: &str) -> Vec<usize> {
        (self.counters.iter().chain(&self.times))
            .filter(|(name, _)| name.split([':', '/']).any(|part| part.eq_ignore_ascii_case(event)))
            .flat_map(|(_, sources)| sources)
            .map(|source| self.groups[source.group].1 + TIMES + source.series)
            .collect()
    }

    /// The unit of the event that `sources` hold.
    pub fn unit(&self, sources: &[Source]) -> &str {
        sources.first().map_or("", |at| &self.groups[at.group].0.series[at.series].unit)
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
