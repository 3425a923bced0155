//! The jobs, parts and tasks that a run has announced, and which of them are still live.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use jiff::Timestamp;

use crate::analysis::totals::{Per, Tasks};
use crate::model::{Job, JobId};

#[derive(Default)]
pub struct JobTable {
    /// The live jobs, and the ended ones that the summary still lists.
    pub jobs: BTreeMap<JobId, Job>,
    /// The parts of those jobs, keyed by the job and then the part.
    pub parts: BTreeMap<(JobId, JobId), Job>,
    /// Maps each live part to its job.
    pub live_parts: HashMap<JobId, JobId>,
    pub tasks: Tasks,
    /// The ended jobs that are still listed, oldest first.
    pub ended: VecDeque<JobId>,
    /// How many jobs have ended since the latest sample.
    pub newly_ended: usize,
    /// The jobs in which a part has ended since the latest sample.
    pub with_ended_part: BTreeSet<JobId>,
}

impl JobTable {
    pub fn new(per: Per) -> Self {
        Self { tasks: Tasks::new(per), ..Self::default() }
    }

    /// Lists a job or part as live, or replaces what was known of it.
    pub fn insert(&mut self, job: Job) {
        if let Some(parent) = job.part_of {
            self.live_parts.insert(job.id, parent);
            self.parts.insert((parent, job.id), job);
        } else {
            self.jobs.insert(job.id, job);
        }
    }

    /// Ends a part, or a job with all its parts and tasks, if the announcement has an end.
    pub fn end_if_over(&mut self, job: &Job) {
        if job.end.is_none() {
            return;
        }
        if let Some(parent) = job.part_of {
            self.live_parts.remove(&job.id);
            self.with_ended_part.insert(parent);
            return;
        }
        for ((_, part), _) in self.parts.range(job.id.parts()) {
            self.live_parts.remove(part);
        }
        self.tasks.end_job(job.id);
        self.ended.push_back(job.id);
        self.newly_ended += 1;
    }
}

/// Whether a job that was found in a cgroup already existed at a run's `start`.
pub fn began_earlier(job: &Job, start: Timestamp) -> bool {
    job.cgroup.is_some()
        && job.start.is_none_or(|began| began.as_millisecond() < start.as_millisecond())
}
