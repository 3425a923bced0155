//! Each live job's counts over time, in a bounded number of steps.
//!
//! A job's steps end at every 2^k-th sample of the run, and k rises as the job goes on. So all jobs
//! can share the node's [`Mark`]s, of which the older are kept only at the rounder numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    cells::{Cells, Layout, Packed},
    marks::Mark,
};
use crate::model::JobId;

const MAX_STEPS: u64 = 256;
const MIN_STEPS: u64 = 32;
/// The steps that all jobs and parts share: about 6 MiB.
const ALL_STEPS: u64 = 32_768;
/// A quiet job's steps are joined only when it is next in a sample.
const LAG: u64 = 64;

#[derive(Default)]
struct DownsampledSeries {
    /// A step is 2 to the power of this many samples.
    level: u32,
    /// What the job or a part counted, by the sample that ends the step.
    rows: Vec<(u64, JobId, Packed)>,
}

#[derive(Default)]
pub(super) struct Courses {
    jobs: BTreeMap<JobId, DownsampledSeries>,
    grid: BTreeMap<u64, Arc<Mark>>,
}

impl Courses {
    pub fn mark(&mut self, mark: &Arc<Mark>) {
        let now = mark.turn;
        self.grid.insert(now, mark.clone());
        if now.is_multiple_of(LAG) {
            self.grid.retain(|turn, _| (now - turn) >> turn.trailing_zeros() <= MAX_STEPS + LAG);
        }
    }

    /// Adds the rows that `job` and its parts have in sample `turn`. It began after sample `first`,
    /// and is one of a `crowd` of so many live jobs and parts.
    pub fn add<'a>(
        &mut self,
        job: JobId,
        rows: impl Iterator<Item = (JobId, &'a Cells)>,
        (first, turn): (u64, u64),
        crowd: usize,
        layout: &Layout,
    ) {
        let course = self.jobs.entry(job).or_default();
        let steps = (ALL_STEPS / crowd.max(1) as u64).clamp(MIN_STEPS, MAX_STEPS);
        while (turn - first) >> course.level >= steps {
            course.level += 1;
            for (turn, id, cells) in std::mem::take(&mut course.rows) {
                course.add(turn, id, &cells.unpack(), layout);
            }
        }
        rows.for_each(|(id, cells)| course.add(turn, id, cells, layout));
    }

    /// Moves what these `parts` of `job` have counted to the part `into`.
    pub fn fold_parts(
        &mut self,
        job: JobId,
        parts: &BTreeSet<JobId>,
        into: JobId,
        layout: &Layout,
    ) {
        let Some(course) = self.jobs.get_mut(&job) else { return };
        for (turn, id, cells) in std::mem::take(&mut course.rows) {
            course.add(turn, if parts.contains(&id) { into } else { id }, &cells.unpack(), layout);
        }
    }

    pub fn forget(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    /// The steps of a job whose latest sample ended at `last`, each with the mark at its end.
    pub fn steps<'a>(&'a self, job: JobId, last: &'a Mark) -> Vec<(&'a Mark, Vec<(JobId, Cells)>)> {
        let rows = self.jobs.get(&job).map_or(&[][..], |course| &course.rows);
        let mut steps: Vec<(&Mark, Vec<_>)> = Vec::new();
        for (turn, id, cells) in rows {
            let mark = self.grid.range(turn..).next().map(|(_, mark)| &**mark);
            let mark = mark.filter(|mark| mark.turn < last.turn).unwrap_or(last);
            match steps.last_mut() {
                Some((end, rows)) if end.turn == mark.turn => rows.push((*id, cells.unpack())),
                _ => steps.push((mark, vec![(*id, cells.unpack())])),
            }
        }
        steps
    }
}

impl DownsampledSeries {
    fn add(&mut self, turn: u64, id: JobId, cells: &Cells, layout: &Layout) {
        let turn = turn.next_multiple_of(1 << self.level);
        let mut step = self.rows.iter_mut().rev().take_while(|row| row.0 == turn);
        if let Some((.., packed)) = step.find(|row| row.1 == id) {
            let mut sums = packed.unpack();
            layout.merge(&mut sums, cells);
            *packed = sums.pack();
        } else {
            self.rows.push((turn, id, cells.pack()));
        }
    }
}
