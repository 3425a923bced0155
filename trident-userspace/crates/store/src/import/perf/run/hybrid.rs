//! Undoes perf's scaling of a task's counts on a hybrid CPU.
//!
//! An event of one kind of core does not run while the task is on another kind. perf mistakes that
//! for multiplexing and scales each kind's counts up to the whole time, so they add up to about
//! twice the truth. The run times of the kinds show how the time was really divided. Where perf
//! printed no run times, the running percentages are used.

use indexmap::IndexMap;

use super::clock::Clock;
use super::spool::LocatedRow;
use super::survey::Survey;
use crate::import::perf::line::{FULL_TIME, Scope};
use crate::import::perf::numbers;

/// The running shares of the kinds may miss 100 % by this much, because perf rounds them.
const TOLERANCE: f64 = 0.025;

/// One row of one kind of core.
struct Count {
    column: usize,
    value: i64,
    running: i64,
    run_time: Option<i64>,
}

pub struct HybridScaling {
    /// For each kind of core, the column that gives its running time, and all its columns.
    columns: Vec<(usize, Vec<usize>)>,
    /// Counters of whole CPUs run only on their own kind of core, so perf scales them correctly.
    is_of_tasks: bool,
    /// The current interval's rows, by owner and thread. The last row went to entry `latest`.
    counts: IndexMap<(usize, i64), Vec<Count>>,
    latest: usize,
    pub has_corrected: bool,
}

impl HybridScaling {
    /// `None` unless several kinds of core have counted.
    pub fn of(survey: &Survey) -> Option<Self> {
        let mut pmus = IndexMap::<&str, Vec<usize>>::new();
        for (index, column) in survey.columns.values().enumerate() {
            if column.counted && column.is_of_one_core_kind() {
                pmus.entry(&column.pmu).or_default().push(index);
            }
        }
        let clock = Clock::of(survey);
        if pmus.len() < 2 || survey.title.scope == Scope::Cpus || clock == Some(Clock::Cpus) {
            return None;
        }
        let kind = |(pmu, columns): (&str, Vec<usize>)| {
            (survey.cycles(pmu).map_or(columns[0], |(column, _)| column), columns)
        };
        Some(Self {
            columns: pmus.into_iter().map(kind).collect(),
            is_of_tasks: survey.title.scope == Scope::Tasks || clock == Some(Clock::Tasks),
            counts: IndexMap::new(),
            latest: 0,
            has_corrected: false,
        })
    }

    /// Adds a count, or the running percentage of the latest count.
    pub fn add(&mut self, row: &LocatedRow) {
        if let Some((value, location)) = row.value.zip(row.location) {
            let entry = self.counts.entry((row.owner, location));
            self.latest = entry.index();
            let (column, run_time) = (row.column, row.run_time);
            entry.or_default().push(Count { column, value, running: FULL_TIME, run_time });
        } else if let (None, Some(running)) = (row.value, row.weight)
            && let Some((_, counts)) = self.counts.get_index_mut(self.latest)
            && let Some(count) = counts.last_mut()
        {
            count.running = running;
        }
    }

    /// Corrects the counts of an interval, which has `width` cells for each owner.
    pub fn correct(&mut self, cells: &mut [Option<i64>], width: usize) {
        for ((owner, _), counts) in self.counts.drain(..) {
            let leader = |kind: &(usize, _)| {
                counts.iter().find(|count| count.column == kind.0 && count.value > 0)
            };
            let leaders = || self.columns.iter().filter_map(leader);
            let running =
                leaders().map(|count| count.running as f64).sum::<f64>() / FULL_TIME as f64;
            let least = if self.is_of_tasks { 0.0 } else { 1.0 - TOLERANCE };
            if running <= least || running > 1.0 + TOLERANCE {
                continue;
            }
            // Some versions of perf truncate the percentages, so run times are preferred.
            let is_timed = leaders().all(|count| count.run_time > Some(0));
            let time =
                |count: &Count| count.run_time.filter(|_| is_timed).unwrap_or(count.running) as f64;
            let sum: f64 = leaders().map(time).sum();
            for kind in &self.columns {
                let share = leader(kind).map_or(0.0, time) / sum;
                for count in
                    counts.iter().filter(|count| share < 1.0 && kind.1.contains(&count.column))
                {
                    let added = count.value - numbers::round(count.value as f64 * share);
                    let cell = &mut cells[owner * width + count.column];
                    *cell = cell.map(|total| total - added);
                    self.has_corrected = true;
                }
            }
        }
    }
}
