//! Undoes perf's scaling of a task's counts on a hybrid CPU.
//!
//! An event of one kind of core does not run while the task is on another kind. perf takes that for
//! multiplexing, and scales each kind's counts up to the whole time, so that they add up to about
//! twice the truth. The running percentages of the kinds tell how the time was really divided.

use super::{
    line::{ALWAYS, Scope},
    printed::whole,
    survey::Survey,
};

/// The kinds' running times may miss the whole by so much, as perf rounds them.
const TOLERANCE: f64 = 0.025;

pub struct Kinds {
    /// For each kind, the column whose running time stands for the kind's, and all its columns.
    columns: Vec<(usize, Vec<usize>)>,
    /// Counters of whole CPUs are enabled only on their own kind, and are scaled rightly.
    is_of_tasks: bool,
    /// For each cell, the part of its count that perf added.
    added: Vec<f64>,
    pub has_corrected: bool,
}

impl Kinds {
    /// `None` unless several kinds of core have counted.
    pub fn of(survey: &Survey) -> Option<Self> {
        let mut pmus = indexmap::IndexMap::<&str, Vec<usize>>::new();
        for (index, column) in survey.columns.values().enumerate() {
            if column.counted && column.is_of_one_kind() {
                pmus.entry(&column.pmu).or_default().push(index);
            }
        }
        if pmus.len() < 2 || survey.title.scope == Scope::Cpus || survey.clock_includes_idle() {
            return None;
        }
        let kind = |(pmu, columns): (&str, Vec<usize>)| {
            (survey.cycles(pmu).map_or(columns[0], |(column, _)| column), columns)
        };
        Some(Self {
            columns: pmus.into_iter().map(kind).collect(),
            is_of_tasks: survey.title.scope == Scope::Tasks || survey.clock().is_some(),
            added: vec![0.0; survey.owners.len() * survey.columns.len()],
            has_corrected: false,
        })
    }

    /// A cell's latest `count` was scaled up from this `running` percentage.
    pub fn add(&mut self, cell: usize, count: i64, running: i64) {
        self.added[cell] += count as f64 * (1.0 - running as f64 / ALWAYS as f64);
    }

    /// Corrects the counts of an interval, which has `width` cells for each owner.
    pub fn correct(&mut self, cells: &mut [Option<i64>], width: usize) {
        for (cells, added) in cells.chunks_mut(width).zip(self.added.chunks(width)) {
            let running = |column: usize| {
                let count = cells[column].filter(|count| *count > 0);
                count.map_or(0.0, |count| (1.0 - added[column] / count as f64).max(0.0))
            };
            let times: Vec<_> = self.columns.iter().map(|(column, _)| running(*column)).collect();
            let sum: f64 = times.iter().sum();
            let least = if self.is_of_tasks { 0.0 } else { 1.0 - TOLERANCE };
            if sum <= least || sum > 1.0 + TOLERANCE {
                continue;
            }
            for ((_, columns), time) in self.columns.iter().zip(times) {
                for &column in columns.iter().filter(|_| time < sum) {
                    self.has_corrected |= cells[column].is_some();
                    cells[column] = cells[column].map(|count| whole(count as f64 * time / sum));
                }
            }
        }
        self.added.fill(0.0);
    }
}
