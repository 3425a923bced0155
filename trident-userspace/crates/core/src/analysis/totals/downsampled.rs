//! Each live job's counts over time, in a bounded number of steps.
//!
//! A job's steps end at every 2^k-th sample of the run, and k rises as the job goes on. All jobs
//! can therefore share the node's [`Snapshot`]s. The older a snapshot is, the higher the power of
//! two that must divide its number for it to be kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Counts, Layout, PackedCounts, Snapshot};
use crate::model::JobId;

const MAX_STEPS: u64 = 256;
const MIN_STEPS: u64 = 32;
/// The steps that all jobs and parts share: about 6 MiB.
const ALL_STEPS: u64 = 32_768;
/// Snapshots are kept this many steps longer, since a quiet job's steps are joined only when it is
/// next in a sample.
const LAG: u64 = 64;

#[derive(Default)]
struct DownsampledSeries {
    /// A step is 2 to the power of this many samples.
    level: u32,
    /// The number of the sample that ends a step, a job or part, and what it counted in the step.
    rows: Vec<(u64, JobId, PackedCounts)>,
}

#[derive(Default)]
pub struct DownsampledJobs {
    jobs: BTreeMap<JobId, DownsampledSeries>,
    grid: BTreeMap<u64, Arc<Snapshot>>,
}

impl DownsampledJobs {
    pub fn add_snapshot(&mut self, snapshot: &Arc<Snapshot>) {
        let now = snapshot.number;
        self.grid.insert(now, snapshot.clone());
        if now.is_multiple_of(LAG) {
            self.grid
                .retain(|number, _| (now - number) >> number.trailing_zeros() <= MAX_STEPS + LAG);
        }
    }

    /// Adds the rows that `job` and its parts have in sample `number`. The job began after sample
    /// `first`, and shares the limit on steps with `live_count` jobs and parts.
    pub fn add<'a>(
        &mut self,
        job: JobId,
        rows: impl Iterator<Item = (JobId, &'a Counts)>,
        (first, number): (u64, u64),
        live_count: usize,
        layout: &Layout,
    ) {
        let series = self.jobs.entry(job).or_default();
        let steps = (ALL_STEPS / live_count.max(1) as u64).clamp(MIN_STEPS, MAX_STEPS);
        while (number - first) >> series.level >= steps {
            series.level += 1;
            for (number, id, counts) in std::mem::take(&mut series.rows) {
                series.add(number, id, &counts.unpack(), layout);
            }
        }
        rows.for_each(|(id, counts)| series.add(number, id, counts, layout));
    }

    /// Moves what these `parts` of `job` have counted to the part `into`.
    pub fn fold_parts(
        &mut self,
        job: JobId,
        parts: &BTreeSet<JobId>,
        into: JobId,
        layout: &Layout,
    ) {
        let Some(series) = self.jobs.get_mut(&job) else { return };
        for (number, id, counts) in std::mem::take(&mut series.rows) {
            let id = if parts.contains(&id) { into } else { id };
            series.add(number, id, &counts.unpack(), layout);
        }
    }

    pub fn forget(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    /// The steps of a job whose latest sample ended at `last`, each with the snapshot at its end.
    pub fn steps<'a>(
        &'a self,
        job: JobId,
        last: &'a Snapshot,
    ) -> Vec<(&'a Snapshot, Vec<(JobId, Counts)>)> {
        let rows = self.jobs.get(&job).map_or(&[][..], |series| &series.rows);
        let mut steps: Vec<(&Snapshot, Vec<_>)> = Vec::new();
        for (number, id, counts) in rows {
            let snapshot = self.grid.range(number..).next().map(|(_, snapshot)| &**snapshot);
            let snapshot =
                snapshot.filter(|snapshot| snapshot.number < last.number).unwrap_or(last);
            match steps.last_mut() {
                Some((end, rows)) if end.number == snapshot.number => {
                    rows.push((*id, counts.unpack()));
                }
                _ => steps.push((snapshot, vec![(*id, counts.unpack())])),
            }
        }
        steps
    }
}

impl DownsampledSeries {
    fn add(&mut self, number: u64, id: JobId, counts: &Counts, layout: &Layout) {
        let number = number.next_multiple_of(1 << self.level);
        let mut step = self.rows.iter_mut().rev().take_while(|row| row.0 == number);
        if let Some((.., packed)) = step.find(|row| row.1 == id) {
            layout.merge_packed(packed, counts);
        } else {
            self.rows.push((number, id, counts.pack()));
        }
    }
}
