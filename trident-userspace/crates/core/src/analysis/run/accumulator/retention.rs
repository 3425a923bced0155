//! Bounds what is kept of ended jobs: the longer ago a job ended, the less detail it keeps.

use std::collections::BTreeSet;

use crate::analysis::paths::Limits;
use crate::analysis::run::Accumulator;
use crate::analysis::totals::Layouts;
use crate::model::{Job, JobId, Note, NoteCode, sched};

/// This many of the jobs that ended last keep their tasks and parts…
const DETAILED_JOBS: usize = 64;
/// …and this many keep their totals and phases.
const LISTED_JOBS: usize = 1000;
/// The pseudo-job that sums the counts of all older jobs.
pub const EARLIER: JobId = JobId(u64::MAX);
pub const EARLIER_NAME: &str = "[earlier jobs]";
/// A live job lists this many ended parts, and a pseudo-part sums the others.
const MAX_ENDED_PARTS: usize = 200;
const SMALL_PARTS: JobId = JobId(u64::MAX - 1);

impl Accumulator {
    /// Call this before adding a sample. Until then, a job that has just ended can be reported.
    pub(super) fn retire(&mut self) {
        while let Some(job) = self.table.with_ended_part.pop_first() {
            self.fold_parts(job);
        }
        let newly_ended = std::mem::take(&mut self.table.newly_ended);
        for job in self.table.ended.iter().rev().take(newly_ended) {
            self.job_snapshots.remove(job);
            self.downsampled.iter_mut().for_each(|downsampled| downsampled.forget(*job));
        }
        if newly_ended > 0 {
            self.drop_profiles();
        }
        while self.table.ended.len() - self.trimmed > DETAILED_JOBS {
            let job = self.table.ended[self.trimmed];
            self.trimmed += 1;
            self.drop_parts(job);
            self.drop_mpi(job);
            self.table.tasks.fold_job(job, job, &self.job_layout);
            let layouts = Layouts { job: &self.job_layout, node: &self.node_layout };
            self.histories.condense(job, layouts);
        }
        while self.table.ended.len() > LISTED_JOBS {
            let Some(job) = self.table.ended.pop_front() else { break };
            self.trimmed -= 1;
            self.fold(job, LISTED_JOBS);
        }
    }

    /// Sums the ended parts with the least CPU time, since a job can run any number of steps.
    fn fold_parts(&mut self, job: JobId) {
        let has_ended = |part| part != SMALL_PARTS && !self.table.live_parts.contains_key(&part);
        let seconds = |counts| self.job_layout.seconds(counts, sched::CPU_TIME).unwrap_or(0.0);
        let ended = self.totals.parts_of(job).filter(|(part, _)| has_ended(*part));
        let mut ended: Vec<_> = ended.map(|(part, counts)| (seconds(counts), part)).collect();
        if ended.len() <= MAX_ENDED_PARTS {
            return;
        }
        ended.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Go a tenth below the limit, so that one pass makes room for many parts.
        let small: BTreeSet<_> =
            ended.iter().skip(MAX_ENDED_PARTS * 9 / 10).map(|(_, part)| *part).collect();
        for part in &small {
            self.table.parts.remove(&(job, *part));
            let counts = self.totals.parts.remove(&(job, *part)).unwrap_or_default();
            self.job_layout
                .merge(self.totals.parts.entry((job, SMALL_PARTS)).or_default(), &counts);
        }
        let name = "[small ended parts]".to_owned();
        let sum = Job { id: SMALL_PARTS, name, part_of: Some(job), ..Job::default() };
        self.table.parts.insert((job, SMALL_PARTS), sum);
        if let Some(downsampled) = &mut self.downsampled {
            downsampled.fold_parts(job, &small, SMALL_PARTS, &self.job_layout);
        }
    }

    /// The jobs that ended last keep their call stacks, within the limit that one live job has.
    fn drop_profiles(&mut self) {
        let mut size = 0;
        let mut dropped = false;
        for (age, job) in self.table.ended.iter().skip(self.trimmed).rev().enumerate() {
            let Some(profile) = self.totals.profiles.get(job) else { continue };
            let is_latest = size == 0;
            size += profile.paths.len() + profile.weights.len();
            if age >= DETAILED_JOBS || (size > Limits::LIVE.weights && !is_latest) {
                self.totals.profiles.remove(job);
                dropped = true;
            }
        }
        if dropped {
            let text = "The summary has the call paths of only the jobs that ended last; in a \
                        recording, `report --job` finds those of each.";
            self.note(&Note::new(NoteCode::DroppedCallPaths, text));
        }
    }

    fn drop_mpi(&mut self, job: JobId) {
        if self.totals.mpi.remove(&job).is_some_and(|calls| !calls.ranks.is_empty()) {
            let text = "The summary has the MPI calls of only the jobs that ended last; in a \
                        recording, `report --job` finds those of each.";
            self.note(&Note::new(NoteCode::DroppedMpiCalls, text));
        }
    }

    fn drop_parts(&mut self, job: JobId) {
        self.totals.parts.extract_if(job.parts(), |_, _| true).for_each(drop);
        self.table.parts.extract_if(job.parts(), |_, _| true).for_each(drop);
    }

    /// Moves the counts of `job`, which is not among the `listed` latest, to [`EARLIER`].
    pub(crate) fn fold(&mut self, job: JobId, listed: usize) {
        if !self.table.jobs.contains_key(&EARLIER) {
            self.insert(Job { id: EARLIER, name: EARLIER_NAME.to_owned(), ..Job::default() });
            let text = format!(
                "Over {listed} jobs have ended. The summary adds up all but the latest as \
                 {EARLIER_NAME}; in a recording, `report --job` finds each."
            );
            self.note(&Note::new(NoteCode::FoldedJobs, text));
        }
        self.table.jobs.remove(&job);
        self.drop_parts(job);
        self.histories.forget(job);
        self.table.tasks.fold_job(job, EARLIER, &self.job_layout);
        let counts = self.totals.jobs.remove(&job).unwrap_or_default();
        self.job_layout.merge(self.totals.jobs.entry(EARLIER).or_default(), &counts);
    }
}
