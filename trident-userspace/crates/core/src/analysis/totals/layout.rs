//! Assigns each series a column in [`Counts`], and does the arithmetic on those rows.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::model::{Group, Reading, Series, SeriesKind, Total, sched, usage};

/// The series that outputs show as seconds, not among the counters.
pub const SCHEDULER_TIMES: [&str; 3] =
    [sched::CPU_TIME, sched::RUN_QUEUE_TIME, sched::IO_WAIT_TIME];

/// A group's first two columns are its span and its counted time. Its values follow.
const TIMES: usize = 2;

/// Where a series is: the position of its group in the layout, and its own in that group.
#[derive(Clone, Copy, Debug)]
pub struct SeriesIndex {
    pub group: usize,
    pub series: usize,
}

/// The groups seen so far, each with its first column. A layout only grows, so old rows stay valid.
#[derive(Debug, Default)]
pub struct Layout {
    groups: Vec<(Arc<Group>, usize)>,
    width: usize,
    /// Every event that outputs list among the counters, with the series that count it.
    pub counters: IndexMap<String, Vec<SeriesIndex>>,
    /// The same for the [`SCHEDULER_TIMES`].
    times: IndexMap<String, Vec<SeriesIndex>>,
    /// The same for gauges and peaks.
    pub gauges: IndexMap<String, Vec<SeriesIndex>>,
    /// For each peak, its column and the column that has its group's number of readings.
    peaks: Vec<(usize, usize)>,
    /// The first column of the group that has the elapsed time, and the column of that time.
    elapsed: Option<(usize, usize)>,
}

impl Layout {
    /// Returns the first column of `group`, and allocates its columns if it is new.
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
            if group.pmu == usage::PMU && series.event == usage::ELAPSED {
                self.elapsed = Some((self.width, self.width + TIMES + index));
                continue;
            }
            let is_time =
                group.pmu == sched::PMU && SCHEDULER_TIMES.contains(&series.event.as_str());
            if series.kind == SeriesKind::Peak {
                self.peaks.push((self.width + TIMES + index, self.width));
            }
            let names = match series.kind {
                kind if kind.is_level() => &mut self.gauges,
                _ if is_time => &mut self.times,
                _ => &mut self.counters,
            };
            let sources = names.entry(series.to_string()).or_default();
            // An event that is twice in one group counts the same occurrences twice.
            if sources.last().is_none_or(|source| source.group != position) {
                sources.push(SeriesIndex { group: position, series: index });
            }
        }
        let start = self.width;
        self.groups.push((group.clone(), start));
        self.width += TIMES + group.series.len();
        start
    }

    pub fn add(&mut self, counts: &mut Counts, readings: &[Reading]) {
        for reading in readings {
            let start = self.place(&reading.group);
            counts.grow(self.width);
            let sums = &mut counts.0[start..start + TIMES + reading.group.series.len()];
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

    pub fn merge(&self, sums: &mut Counts, other: &Counts) {
        let highest = |&(column, readings): &(usize, usize)| {
            let read = [&*sums, other].into_iter().filter(|counts| counts.get(readings) > 0);
            Some((column, read.map(|counts| counts.get(column)).max()?))
        };
        let peaks: Vec<_> = self.peaks.iter().filter_map(highest).collect();
        sums.grow(other.0.len());
        for (sum, more) in sums.0.iter_mut().zip(&other.0) {
            *sum += more;
        }
        for (column, peak) in peaks {
            sums.0[column] = peak;
        }
    }

    pub fn merge_packed(&self, packed: &mut PackedCounts, other: &Counts) {
        let mut sums = packed.unpack();
        self.merge(&mut sums, other);
        *packed = sums.pack();
    }

    /// Adds a socket's or device's counts to a larger place. Levels are left out, since
    /// temperatures, for one, cannot be summed.
    pub fn merge_counts(&self, whole: &mut Counts, part: &Counts) {
        let mut amounts = part.clone();
        amounts.grow(self.width);
        self.ranges(Group::holds_levels).for_each(|levels| amounts.0[levels].fill(0));
        self.merge(whole, &amounts);
    }

    /// Subtracts `other` from `sums`. A peak cannot be undone, so it stays while any reading does.
    pub fn subtract(&self, sums: &mut Counts, other: &Counts) {
        sums.grow(self.width);
        let peaks: Vec<_> = self.peaks.iter().map(|(column, _)| sums.0[*column]).collect();
        sums.0.iter_mut().zip(&other.0).for_each(|(sum, less)| *sum -= less);
        for (&(column, readings), peak) in self.peaks.iter().zip(peaks) {
            sums.0[column] = if sums.0[readings] > 0 { peak } else { 0 };
        }
    }

    /// What a job counted outside its `parts`, if anything, with the job's elapsed time. The usage
    /// series and the levels are left out, since they describe the whole job.
    pub fn rest(&self, job: &Counts, parts: &Counts) -> Option<Counts> {
        let mut rest = job.clone();
        self.subtract(&mut rest, parts);
        let is_usage = |group: &Group| group.pmu == usage::PMU || group.holds_levels();
        self.ranges(is_usage).for_each(|usage| rest.0[usage].fill(0));
        // Spans are ignored: each is rounded, so the parts' need not add up to the job's.
        let has_counts = |group: Range<usize>| rest.0[group][TIMES..].iter().any(|sum| *sum > 0);
        if !self.ranges(|_| true).any(has_counts) {
            return None;
        }
        let elapsed = self.elapsed.into_iter();
        for column in elapsed.flat_map(|(start, column)| [start, start + 1, column]) {
            rest.0[column] = job.get(column);
        }
        Some(rest)
    }

    fn ranges(&self, wanted: impl Fn(&Group) -> bool) -> impl Iterator<Item = Range<usize>> {
        let groups = self.groups.iter().filter(move |(group, _)| wanted(group));
        groups.map(|(group, start)| *start..start + TIMES + group.series.len())
    }

    /// Whether jobs come and go in this run, so that each has an elapsed time of its own.
    pub fn has_elapsed(&self) -> bool {
        self.elapsed.is_some()
    }

    /// The time that a job or part lived while these sums were counted, if that was recorded.
    pub fn elapsed(&self, counts: &Counts) -> Option<Duration> {
        let (_, column) = self.elapsed.filter(|(span, _)| counts.get(*span) > 0)?;
        let nanoseconds = counts.get(column).max(0);
        let (seconds, rest) = (nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
        Some(Duration::new(seconds.try_into().ok()?, rest.try_into().ok()?))
    }

    /// Turns sums back into readings. A gauge becomes one reading of its mean.
    pub fn readings(&self, counts: &Counts) -> Vec<Reading> {
        let reading = |Total { group, span_ns, counted_ns, values }: Total| {
            let levels = group.holds_levels();
            if span_ns == 0 && (levels || group.pmu == usage::PMU) {
                return None;
            }
            let count = span_ns.cast_signed();
            let value = |(series, sum): (&Series, i128)| {
                let mean = series.kind == SeriesKind::Gauge;
                let value = if mean { (sum + count / 2).div_euclid(count) } else { sum };
                i64::try_from(value).unwrap_or(i64::MAX)
            };
            let time = |ns: u128| if levels { 1 } else { ns.try_into().unwrap_or(u64::MAX) };
            let values = group.series.iter().zip(values).map(value).collect();
            Some(Reading { span_ns: time(span_ns), counted_ns: time(counted_ns), values, group })
        };
        self.totals(counts).into_iter().filter_map(reading).collect()
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The columns that count `event`, with any modifiers and on any PMU.
    pub fn columns_of(&self, event: &str) -> Vec<usize> {
        (self.counters.iter().chain(&self.times))
            .filter(|(name, _)| name.split([':', '/']).any(|part| part.eq_ignore_ascii_case(event)))
            .flat_map(|(_, sources)| sources)
            .map(|source| self.groups[source.group].1 + TIMES + source.series)
            .collect()
    }

    /// The unit of the event that `sources` hold.
    pub fn unit(&self, sources: &[SeriesIndex]) -> &str {
        sources.first().map_or("", |at| &self.groups[at.group].0.series[at.series].unit)
    }

    /// One total for each group, in the layout's order.
    pub fn totals(&self, counts: &Counts) -> Vec<Total> {
        let total = |(group, start): &(Arc<Group>, usize)| Total {
            group: group.clone(),
            span_ns: counts.get(*start).unsigned_abs(),
            counted_ns: counts.get(start + 1).unsigned_abs(),
            values: (0..group.series.len()).map(|at| counts.get(start + TIMES + at)).collect(),
        };
        self.groups.iter().map(total).collect()
    }

    /// One of the scheduler's times, if it is measured.
    pub fn seconds(&self, counts: &Counts, event: &str) -> Option<f64> {
        let column =
            |source: &SeriesIndex| counts.get(self.groups[source.group].1 + TIMES + source.series);
        Some(self.times.get(event)?.iter().map(column).sum::<i128>() as f64 / 1e9)
    }
}

#[derive(Clone, Copy)]
pub struct Layouts<'a> {
    pub job: &'a Layout,
    pub node: &'a Layout,
}

/// One entity's sums, in the columns of a [`Layout`]. Missing columns are zero.
#[derive(Clone, Debug, Default)]
pub struct Counts(Vec<i128>);

impl Counts {
    pub fn pack(&self) -> PackedCounts {
        PackedCounts(postcard::to_allocvec(&self.0).expect("integers serialise").as_slice().into())
    }

    pub fn sum(&self, columns: &[usize]) -> f64 {
        columns.iter().map(|column| self.get(*column)).sum::<i128>() as f64
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|sum| *sum == 0)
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

/// [`Counts`] as variable-length integers: a short task's take 1 to 4 bytes each instead of 16.
#[derive(Clone, Debug, Default)]
pub struct PackedCounts(Box<[u8]>);

impl PackedCounts {
    pub fn unpack(&self) -> Counts {
        if self.0.is_empty() {
            return Counts::default();
        }
        Counts(postcard::from_bytes(&self.0).expect("only `pack` writes these bytes"))
    }
}
