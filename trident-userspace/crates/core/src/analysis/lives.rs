//! Jobs as they come and go. Less is kept of one the longer ago it ended, and in the end nothing.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use super::{Accumulator, marks::Mark, paths::Limits, phases::Layouts};
use crate::model::{Job, JobId, Note, NoteCode, sched};

/// So many of the jobs that ended last keep their tasks and parts…
pub(super) const WHOLE: usize = 64;
/// …and so many their totals and phases.
pub(super) const LISTED: usize = 1000;
/// The job that has the counts of the rest.
pub(super) const EARLIER: JobId = JobId(u64::MAX);
pub(super) const EARLIER_NAME: &str = "[earlier jobs]";
/// So many of a live job's ended parts are listed, and one more has the counts of the rest.
const MAX_ENDED_PARTS: usize = 200;
const SMALL_PARTS: JobId = JobId(u64::MAX - 1);

#[derive(Default)]
pub(super) struct JobRetention {
    /// By the job, and then the part.
    pub parts: BTreeMap<(JobId, JobId), Job>,
    /// The job of each live part.
    pub seats: HashMap<JobId, JobId>,
    /// The marks before a job's first sample and after its latest.
    pub stays: HashMap<JobId, [Arc<Mark>; 2]>,
    /// The jobs of which a part has ended since the latest sample.
    with_ended_part: BTreeSet<JobId>,
    /// The oldest first.
    ended: VecDeque<JobId>,
    /// How many of those ended since the latest sample, and how many are no longer whole.
    fresh: usize,
    trimmed: usize,
}

impl JobRetention {
    /// The number of live jobs and parts, about.
    pub fn crowd(&self) -> usize {
        self.stays.len() + self.seats.len()
    }
}

impl Accumulator {
    pub(super) fn announce(&mut self, job: &Job) {
        self.enrol(job.clone());
        if job.end.is_none() {
            return;
        }
        if let Some(whole) = job.part_of {
            self.lives.seats.remove(&job.id);
            self.lives.with_ended_part.insert(whole);
            return;
        }
        for (part, _) in self.run.parts_of(job.id) {
            self.lives.seats.remove(&part);
        }
        self.tasks.end_job(job.id);
        self.lives.ended.push_back(job.id);
        self.lives.fresh += 1;
    }

    /// Lists a job or part, and does not end it whatever it says.
    pub(super) fn enrol(&mut self, job: Job) {
        if let Some(whole) = job.part_of {
            self.run.parts.entry((whole, job.id)).or_default();
            self.lives.seats.insert(job.id, whole);
            self.lives.parts.insert((whole, job.id), job);
        } else {
            self.run.jobs.entry(job.id).or_default();
            self.jobs.insert(job.id, job);
        }
    }

    /// Call before a sample: until then, the jobs that have just ended can be asked about.
    pub(super) fn retire(&mut self) {
        while let Some(job) = self.lives.with_ended_part.pop_first() {
            self.fold_parts(job);
        }
        let fresh = std::mem::take(&mut self.lives.fresh);
        for job in self.lives.ended.iter().rev().take(fresh) {
            self.lives.stays.remove(job);
            self.courses.iter_mut().for_each(|courses| courses.forget(*job));
        }
        if fresh > 0 {
            self.drop_profiles();
        }
        while self.lives.ended.len() - self.lives.trimmed > WHOLE {
            let job = self.lives.ended[self.lives.trimmed];
            self.lives.trimmed += 1;
            self.drop_parts(job);
            self.drop_mpi(job);
            self.tasks.fold_job(job, job, &self.job_layout);
            let layouts = Layouts { job: &self.job_layout, node: &self.node_layout };
            self.run.histories.condense(job, layouts);
        }
        while self.lives.ended.len() > LISTED {
            let Some(job) = self.lives.ended.pop_front() else { break };
            self.lives.trimmed -= 1;
            self.fold(job, LISTED);
        }
    }

    /// Adds up the ended parts with the least CPU time: a job can run steps without end.
    fn fold_parts(&mut self, job: JobId) {
        let has_ended = |part| part != SMALL_PARTS && !self.lives.seats.contains_key(&part);
        let seconds = |cells| self.job_layout.seconds(cells, sched::CPU_TIME).unwrap_or(0.0);
        let ended = self.run.parts_of(job).filter(|(part, _)| has_ended(*part));
        let mut ended: Vec<_> = ended.map(|(part, cells)| (seconds(cells), part)).collect();
        if ended.len() <= MAX_ENDED_PARTS {
            return;
        }
        ended.sort_by(|a, b| b.0.total_cmp(&a.0));
        // A tenth below the limit, so that one pass over the job's steps pays for many parts.
        let small: BTreeSet<_> =
            ended.iter().skip(MAX_ENDED_PARTS * 9 / 10).map(|(_, part)| *part).collect();
        for part in &small {
            self.lives.parts.remove(&(job, *part));
            let cells = self.run.parts.remove(&(job, *part)).unwrap_or_default();
            self.job_layout.merge(self.run.parts.entry((job, SMALL_PARTS)).or_default(), &cells);
        }
        let name = "[small ended parts]".to_owned();
        let sum = Job { id: SMALL_PARTS, name, part_of: Some(job), ..Job::default() };
        self.lives.parts.insert((job, SMALL_PARTS), sum);
        if let Some(courses) = &mut self.courses {
            courses.fold_parts(job, &small, SMALL_PARTS, &self.job_layout);
        }
    }

    /// The jobs that ended last keep their call paths, in the room that one live job may take.
    fn drop_profiles(&mut self) {
        let mut size = 0;
        let mut dropped = false;
        for (age, job) in self.lives.ended.iter().skip(self.lives.trimmed).rev().enumerate() {
            let Some(profile) = self.run.profiles.get(job) else { continue };
            let is_latest = size == 0;
            size += profile.paths.len() + profile.weights.len();
            if age >= WHOLE || (size > Limits::LIVE.weights && !is_latest) {
                self.run.profiles.remove(job);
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
        if self.run.mpi.remove(&job).is_some_and(|calls| !calls.ranks.is_empty()) {
            let text = "The summary has the MPI calls of only the jobs that ended last; in a \
                        recording, `report --job` finds those of each.";
            self.note(&Note::new(NoteCode::DroppedMpiCalls, text));
        }
    }

    fn drop_parts(&mut self, job: JobId) {
        let own = (job, JobId(0))..=(job, JobId(u64::MAX));
        self.run.parts.extract_if(own.clone(), |_, _| true).for_each(drop);
        self.lives.parts.extract_if(own, |_, _| true).for_each(drop);
    }

    /// Moves the counts of `job`, which is not among the `listed` latest, to [`EARLIER`].
    pub(super) fn fold(&mut self, job: JobId, listed: usize) {
        if !self.jobs.contains_key(&EARLIER) {
            self.enrol(Job { id: EARLIER, name: EARLIER_NAME.to_owned(), ..Job::default() });
            let text = format!(
                "Over {listed} jobs have ended. The summary adds up all but the latest as \
                 {EARLIER_NAME}; in a recording, `report --job` finds each."
            );
            self.note(&Note::new(NoteCode::FoldedJobs, text));
        }
        self.jobs.remove(&job);
        self.drop_parts(job);
        self.run.histories.forget(job);
        self.tasks.fold_job(job, EARLIER, &self.job_layout);
        let cells = self.run.jobs.remove(&job).unwrap_or_default();
        self.job_layout.merge(self.run.jobs.entry(EARLIER).or_default(), &cells);
    }
}
