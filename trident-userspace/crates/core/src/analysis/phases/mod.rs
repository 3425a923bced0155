//! The stages of a job.
//!
//! Each job keeps a few dozen bins of exact sums. When the bins run out, the two neighbours that
//! are most alike are joined. A sharp change therefore keeps its exact interval, however long the
//! job runs.

mod change;
mod features;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use self::change::{Moments, Noise};
use self::features::FeatureColumns;
use super::totals::{Counts, Layout, Layouts, NodeDelta, PackedCounts, Totals, whole_node};
use crate::model::JobId;

/// A job has at most this many bins for its current run, and as many for earlier runs.
const MAX_BINS: usize = 48;
/// With more live jobs than this, each job has half as many bins.
const MANY_JOBS: usize = 256;

/// Successive samples of one job.
#[derive(Clone)]
pub struct Bin {
    pub start: Timestamp,
    pub end: Timestamp,
    pub length: Duration,
    moments: Moments,
    pub job: PackedCounts,
    pub node: PackedCounts,
    /// The samples' length, which is more than `length` if the job began or ended within them.
    pub node_length: Duration,
    pub others_cpu_seconds: f64,
}

impl Bin {
    fn join(&mut self, next: &Self, layouts: Layouts) {
        self.end = next.end;
        self.length += next.length;
        self.node_length += next.node_length;
        self.moments.join(&next.moments);
        layouts.job.merge_packed(&mut self.job, &next.job.unpack());
        layouts.node.merge_packed(&mut self.node, &next.node.unpack());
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

/// The bins of every job.
#[derive(Default)]
pub struct Histories {
    jobs: BTreeMap<JobId, History>,
    /// The jobs that have bins of the current run.
    open: BTreeSet<JobId>,
    /// The columns of the features, and the width of the layout that they were found in.
    columns: (usize, FeatureColumns),
}

impl Histories {
    /// The CPU time of all the jobs in `interval`. Call this before [`Self::add`].
    pub fn cpu_seconds(&mut self, interval: &Totals, layout: &Layout) -> f64 {
        if self.columns.0 != layout.width() {
            self.columns = (layout.width(), FeatureColumns::new(layout));
        }
        interval.jobs.values().map(|counts| self.columns.1.cpu_seconds(counts)).sum()
    }

    /// Adds a bin for each job. If a job's reading covers several intervals, `longer` gives the
    /// node's sums over those.
    pub fn add(
        &mut self,
        interval: &Totals,
        layouts: Layouts,
        longer: impl Fn(JobId) -> Option<NodeDelta>,
    ) {
        if interval.length.is_zero() {
            return;
        }
        let (columns, end) = (&self.columns.1, interval.end);
        let whole = |places: &_| whole_node(places, layouts.node).pack();
        let usual = (whole(&interval.node), interval.length, interval.cpu_seconds);
        let is_crowded = self.open.len() > MANY_JOBS && layouts.job.has_elapsed();
        let most = if is_crowded { MAX_BINS / 2 } else { MAX_BINS };
        for (job, counts) in &interval.jobs {
            let length = layouts.job.elapsed(counts).unwrap_or(interval.length);
            if length.is_zero() {
                continue;
            }
            let (node, node_length, all) = match longer(*job) {
                Some(delta) => (whole(&delta.node), delta.length, delta.cpu_seconds),
                None => usual.clone(),
            };
            let History { current, noise, .. } = self.jobs.entry(*job).or_default();
            if current.is_empty() {
                self.open.insert(*job);
            }
            let seconds = length.as_secs_f64();
            let moments = Moments::of(columns.features(counts, seconds, &noise.last.mean), seconds);
            noise.add(moments);
            change::shorten(current, most - 1, layouts);
            current.reserve_exact(1);
            current.push(Bin {
                start: end.checked_sub(length).unwrap_or(end),
                end,
                length,
                moments,
                job: counts.pack(),
                node,
                node_length,
                others_cpu_seconds: (all - columns.cpu_seconds(counts))
                    * length.div_duration_f64(node_length),
            });
        }
    }

    /// Reduces the bins of every job in the current run to its phases.
    pub fn end_run(&mut self, layouts: Layouts) {
        while let Some(job) = self.open.pop_first() {
            self.condense(job, layouts);
        }
    }

    /// Reduces the bins of `job` to its phases.
    pub fn condense(&mut self, job: JobId, layouts: Layouts) {
        self.open.remove(&job);
        let Some(History { earlier, current, noise }) = self.jobs.get_mut(&job) else { return };
        let mut bins = std::mem::take(current);
        change::find_phases(&mut bins, noise, layouts);
        earlier.extend(bins);
        earlier.sort_by_key(|bin| bin.start);
        change::shorten(earlier, MAX_BINS, layouts);
        earlier.shrink_to_fit();
    }

    pub fn forget(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    pub fn bins(&self, job: JobId) -> Option<impl Iterator<Item = &Bin>> {
        let history = self.jobs.get(&job)?;
        Some(history.earlier.iter().chain(&history.current))
    }

    /// The job's bins, joined until each is a phase.
    pub fn phases(&self, job: JobId, layouts: Layouts) -> Vec<Bin> {
        let Some(history) = self.jobs.get(&job) else { return Vec::new() };
        let mut bins = [&history.earlier[..], &history.current].concat();
        change::find_phases(&mut bins, &history.noise, layouts);
        bins
    }

    pub fn job_cpu_seconds(&self, counts: &Counts) -> f64 {
        self.columns.1.cpu_seconds(counts)
    }
}
