//! The stages of a job.
//!
//! Each job keeps a few dozen bins of exact sums. When they run out, the neighbours that are most
//! alike are joined, so a sharp change keeps its place to the interval however long the job runs.

mod change;
mod features;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use self::{
    change::{Moments, Noise},
    features::Recipe,
};
use super::{
    Summary, Verdict,
    accumulator::Ledger,
    cells::{Layout, Packed},
    verdict::{Case, Finding},
};
use crate::model::{JobId, Place};

/// A job has at most so many bins of its current run, and as many of earlier runs.
const BINS: usize = 48;

/// A stretch of a job in which it behaved alike.
#[derive(Clone, Debug, Serialize)]
pub struct Phase<'a> {
    /// Only in a report of several hosts, each of which has its own phases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time measured, which leaves out gaps.
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub verdict: Verdict,
    /// What the job's own verdict may be made from.
    #[serde(skip)]
    pub(super) finding: Finding,
}

#[derive(Clone, Copy)]
pub(super) struct Layouts<'a> {
    pub job: &'a Layout,
    pub node: &'a Layout,
}

/// Successive samples of one job.
#[derive(Clone)]
struct Bin {
    start: Timestamp,
    end: Timestamp,
    length: Duration,
    moments: Moments,
    job: Packed,
    node: Packed,
    others_cpu_seconds: f64,
}

impl Bin {
    fn join(&mut self, next: &Self, layouts: Layouts) {
        let sum = |layout: &Layout, own: &Packed, other: &Packed| {
            let mut cells = own.unpack();
            layout.merge(&mut cells, &other.unpack());
            cells.pack()
        };
        self.end = next.end;
        self.length += next.length;
        self.moments.join(&next.moments);
        self.job = sum(layouts.job, &self.job, &next.job);
        self.node = sum(layouts.node, &self.node, &next.node);
        self.others_cpu_seconds += next.others_cpu_seconds;
    }
}

#[derive(Default)]
struct History {
    /// The phases of runs that have ended, which may have come in any order.
    earlier: Vec<Bin>,
    current: Vec<Bin>,
    noise: Noise,
}

/// What is kept of every job's course.
#[derive(Default)]
pub(super) struct Histories {
    jobs: BTreeMap<JobId, History>,
    /// With the width of the layout that it was made for.
    recipe: (usize, Recipe),
}

impl Histories {
    pub fn add(&mut self, interval: &Ledger, layouts: Layouts) {
        let &Ledger { end, length, .. } = interval;
        if length.is_zero() {
            return;
        }
        if self.recipe.0 != layouts.job.width() {
            self.recipe = (layouts.job.width(), Recipe::new(layouts.job));
        }
        let (recipe, seconds) = (&self.recipe.1, length.as_secs_f64());
        let node = interval.whole_node(layouts.node).pack();
        let all: f64 = interval.jobs.values().map(|cells| recipe.cpu_seconds(cells)).sum();
        for (job, cells) in &interval.jobs {
            let History { current, noise, .. } = self.jobs.entry(*job).or_default();
            let moments = Moments::of(recipe.features(cells, seconds, &noise.last.mean), seconds);
            noise.add(moments);
            change::shorten(current, BINS - 1, layouts);
            current.push(Bin {
                start: end.checked_sub(length).unwrap_or(end),
                end,
                length,
                moments,
                job: cells.pack(),
                node: node.clone(),
                others_cpu_seconds: all - recipe.cpu_seconds(cells),
            });
        }
    }

    /// Keeps only the phases of the run so far.
    pub fn end_run(&mut self, layouts: Layouts) {
        for History { earlier, current, noise } in self.jobs.values_mut() {
            let mut bins = std::mem::take(current);
            change::find_phases(&mut bins, noise, layouts);
            earlier.extend(bins);
            earlier.sort_by_key(|bin| bin.start);
            change::shorten(earlier, BINS, layouts);
        }
    }
}

impl<'a> Summary<'a> {
    pub(super) fn phases(self, job: JobId) -> Vec<Phase<'a>> {
        let Some(history) = self.ledger.histories.jobs.get(&job) else { return Vec::new() };
        let mut bins = [&history.earlier[..], &history.current].concat();
        change::find_phases(&mut bins, &history.noise, self.run.layouts());
        bins.iter().map(|bin| self.phase(job, bin)).collect()
    }

    /// The CPU time of the other jobs while `job` was there.
    pub(super) fn others_cpu_seconds(self, job: JobId) -> f64 {
        if let Some(history) = self.ledger.histories.jobs.get(&job) {
            let bins = history.earlier.iter().chain(&history.current);
            return bins.map(|bin| bin.others_cpu_seconds).sum();
        }
        let recipe = &self.run.summary().ledger.histories.recipe.1;
        let others = self.ledger.jobs.iter().filter(|(other, _)| **other != job);
        others.map(|(_, cells)| recipe.cpu_seconds(cells)).sum()
    }

    fn phase(self, job: JobId, bin: &Bin) -> Phase<'a> {
        let ledger = Ledger {
            jobs: [(job, bin.job.unpack())].into(),
            node: [(Place::Node, bin.node.unpack())].into(),
            ..Ledger::default()
        };
        let summary = Summary { ledger: &ledger, length: bin.length, ..self };
        let (figures, node) = (summary.job(job), summary.node());
        let case = Case {
            others_cpu_seconds: bin.others_cpu_seconds,
            ..summary.case(job, &figures, &node)
        };
        Phase {
            host: None,
            start: bin.start,
            end: bin.end,
            seconds: summary.seconds(),
            cpu_seconds: figures.cpu_seconds,
            verdict: case.verdict(&[]),
            finding: case.finding(),
        }
    }
}
