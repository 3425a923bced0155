//! The stages of a job.
//!
//! Each job keeps a few dozen bins of exact sums. When they run out, the neighbours that are most
//! alike are joined, so a sharp change keeps its place to the interval however long the job runs.

mod change;
mod features;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use self::{
    change::{Moments, Noise},
    features::Recipe,
};
use super::{
    Figures, Summary, Verdict,
    cells::{Cells, Layout, Packed},
    ledger::{Ledger, whole_node},
    marks::NodeDelta,
    verdict::{Case, Finding},
};
use crate::model::{JobId, Place};

/// A job has at most so many bins of its current run, and as many of earlier runs.
const BINS: usize = 48;
/// Among more jobs than this, each has half as many.
const CROWD: usize = 256;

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
    /// The samples' own length, which a job that comes or goes does not fill.
    node_length: Duration,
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
        self.node_length += next.node_length;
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
    /// Those that have bins of the current run.
    open: BTreeSet<JobId>,
    /// With the width of the layout that it was made for.
    recipe: (usize, Recipe),
}

impl Histories {
    /// Of all the jobs in `interval`. Call it before [`Self::add`].
    pub fn cpu_seconds(&mut self, interval: &Ledger, layout: &Layout) -> f64 {
        if self.recipe.0 != layout.width() {
            self.recipe = (layout.width(), Recipe::new(layout));
        }
        interval.jobs.values().map(|cells| self.recipe.1.cpu_seconds(cells)).sum()
    }

    /// `longer` gives the node's sums for a job whose reading stands for more than `interval`.
    pub fn add(
        &mut self,
        interval: &Ledger,
        layouts: Layouts,
        longer: impl Fn(JobId) -> Option<NodeDelta>,
    ) {
        if interval.length.is_zero() {
            return;
        }
        let (recipe, end) = (&self.recipe.1, interval.end);
        let whole = |places| whole_node(places, layouts.node).pack();
        let usual = (whole(&interval.node), interval.length, interval.cpu_seconds);
        let most =
            if self.open.len() > CROWD && layouts.job.has_elapsed() { BINS / 2 } else { BINS };
        for (job, cells) in &interval.jobs {
            let length = layouts.job.elapsed(cells).unwrap_or(interval.length);
            if length.is_zero() {
                continue;
            }
            let (node, node_length, all) = longer(*job).map_or_else(
                || usual.clone(),
                |own| (whole_node(&own.node, layouts.node).pack(), own.length, own.cpu_seconds),
            );
            let History { current, noise, .. } = self.jobs.entry(*job).or_default();
            if current.is_empty() {
                self.open.insert(*job);
            }
            let seconds = length.as_secs_f64();
            let moments = Moments::of(recipe.features(cells, seconds, &noise.last.mean), seconds);
            noise.add(moments);
            change::shorten(current, most - 1, layouts);
            current.reserve_exact(1);
            current.push(Bin {
                start: end.checked_sub(length).unwrap_or(end),
                end,
                length,
                moments,
                job: cells.pack(),
                node,
                node_length,
                others_cpu_seconds: (all - recipe.cpu_seconds(cells))
                    * length.div_duration_f64(node_length),
            });
        }
    }

    /// Keeps only the phases of the run so far.
    pub fn end_run(&mut self, layouts: Layouts) {
        while let Some(job) = self.open.pop_first() {
            self.condense(job, layouts);
        }
    }

    /// Keeps only the phases of `job`.
    pub fn condense(&mut self, job: JobId, layouts: Layouts) {
        self.open.remove(&job);
        let Some(History { earlier, current, noise }) = self.jobs.get_mut(&job) else { return };
        let mut bins = std::mem::take(current);
        change::find_phases(&mut bins, noise, layouts);
        earlier.extend(bins);
        earlier.sort_by_key(|bin| bin.start);
        change::shorten(earlier, BINS, layouts);
        earlier.shrink_to_fit();
    }

    pub fn forget(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }
}

impl<'a> Summary<'a> {
    pub(super) fn phases(self, job: JobId) -> Vec<Phase<'a>> {
        let Some(history) = self.ledger.histories.jobs.get(&job) else { return Vec::new() };
        let mut bins = [&history.earlier[..], &history.current].concat();
        change::find_phases(&mut bins, &history.noise, self.run.layouts());
        bins.iter().map(|bin| self.phase(job, bin)).collect()
    }

    fn bins(self, job: JobId) -> Option<impl Iterator<Item = &'a Bin>> {
        let history = self.ledger.histories.jobs.get(&job)?;
        Some(history.earlier.iter().chain(&history.current))
    }

    /// The CPU time of the other jobs while `job` was there.
    pub(super) fn others_cpu_seconds(self, job: JobId) -> f64 {
        if self.alone {
            return 0.0;
        }
        if let Some(bins) = self.bins(job) {
            return bins.map(|bin| bin.others_cpu_seconds).sum();
        }
        let (recipe, cells) = (&self.run.run.histories.recipe.1, &self.ledger.jobs[&job]);
        let share = self.length_of(cells).div_duration_f64(self.length);
        (self.ledger.cpu_seconds - recipe.cpu_seconds(cells))
            * if share.is_finite() { share } else { 1.0 }
    }

    /// The node's figures while `job` was there, if it has a time of its own and a history.
    pub(super) fn node_during(self, job: JobId) -> Option<Figures<'a>> {
        self.run.job_layout.elapsed(&self.ledger.jobs[&job])?;
        let (mut cells, mut length) = (Cells::default(), Duration::ZERO);
        for bin in self.bins(job)? {
            self.run.node_layout.merge(&mut cells, &bin.node.unpack());
            length += bin.node_length;
        }
        Some(Self { length, ..self }.node_of(&[(Place::Node, cells)].into()))
    }

    fn phase(self, job: JobId, bin: &Bin) -> Phase<'a> {
        let places = [(Place::Node, bin.node.unpack())].into();
        let node = Self { length: bin.node_length, ..self }.node_of(&places);
        let summary = Self { length: bin.length, ..self };
        let figures = summary.figures_beside(&bin.job.unpack(), || node.metrics.clone());
        let case = Case {
            others_cpu_seconds: if self.alone { 0.0 } else { bin.others_cpu_seconds },
            seconds: summary.seconds(),
            ..summary.case(job, &figures, &node)
        };
        // A job's last sample ends after the job does.
        let ended = self.run.jobs.get(&job).and_then(|job| job.end);
        let end = ended.map_or(bin.end, |ended| ended.min(bin.end));
        Phase {
            host: None,
            start: if end < bin.end {
                bin.start.min(end.checked_sub(bin.length).unwrap_or(end))
            } else {
                bin.start
            },
            end,
            seconds: summary.seconds(),
            cpu_seconds: figures.cpu_seconds,
            verdict: case.verdict(&[]),
            finding: case.finding(),
        }
    }
}
