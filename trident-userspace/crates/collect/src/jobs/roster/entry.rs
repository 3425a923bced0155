//! One job on the roster, and its parts.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use jiff::Timestamp;
use trident_core::model::{Batch, Job, JobId, Scheduler};

use super::Thread;
use crate::jobs::{
    Rules,
    inquiry::{Pending, Witness},
    patterns,
    subtrees::Subtrees,
};

/// A job's further parts are one, so that a job of a million steps stays small.
const MAX_PARTS: usize = 100;
const FURTHER_PARTS: &str = "[further parts]";

/// The life of a job or part, by the monotonic clock.
pub struct Life {
    pub job: Job,
    /// Whether `job` is as it was last announced.
    pub told: bool,
    /// The cgroups, or for a subtree the processes, that may still be charged to it.
    pub holders: u32,
    /// When the last of them so far was seen to go.
    pub vacated: Duration,
    /// When it lost its folder, which can be before its last count.
    left: Option<Duration>,
    /// The end of its last sample.
    reported: Duration,
}

impl Life {
    pub fn new(job: Job, start: Option<Duration>) -> Self {
        Self {
            job: Job { start: start.map(time_of_day), ..job },
            told: false,
            holders: 0,
            vacated: Duration::ZERO,
            left: None,
            reported: start.unwrap_or_else(sys::monotonic),
        }
    }

    pub fn held_by(self, holders: u32) -> Self {
        Self { holders, ..self }
    }

    pub fn release(&mut self, at: Duration) {
        self.holders -= 1;
        self.vacated = self.vacated.max(at);
    }

    /// What it lived before `now` is no part of the run.
    pub fn begin(&mut self, now: Duration) {
        self.reported = self.reported.max(now);
    }

    /// What it has lived since the last call.
    pub fn elapse(&mut self, now: Duration) -> Duration {
        let until = if self.holders == 0 { self.vacated } else { self.left.unwrap_or(now) };
        let until = until.max(self.reported);
        until.saturating_sub(std::mem::replace(&mut self.reported, until))
    }

    pub fn ended(self) -> Job {
        let end = time_of_day(self.vacated);
        Job { end: Some(self.job.start.map_or(end, |start| start.max(end))), ..self.job }
    }
}

pub struct Entry {
    pub life: Life,
    /// In the first hierarchy to have it.
    pub folder: PathBuf,
    pub parts: BTreeMap<JobId, Life>,
    parts_made: usize,
    subtrees: Subtrees,
    /// A slot in which nothing has run yet is no job.
    pub dormant: bool,
    /// One of its processes has exited.
    pub had_exit: bool,
    /// The scheduler has said all that it will.
    pub known: bool,
    /// The best that has been heard so far.
    pub witness: Witness,
    pub inquiry: Option<Pending>,
}

impl Entry {
    pub fn new(life: Life, folder: PathBuf) -> Self {
        let mut entry = Self {
            known: life.job.batch.is_none(),
            life,
            folder,
            parts: BTreeMap::new(),
            parts_made: 0,
            subtrees: Subtrees::default(),
            dormant: false,
            had_exit: false,
            witness: Witness::Cgroup,
            inquiry: None,
        };
        entry.dormant = entry.is_slot();
        entry
    }

    /// Whether its cgroup may outlive it, and serve the next job.
    pub fn is_slot(&self) -> bool {
        self.life.job.batch.as_ref().is_some_and(|batch| batch.scheduler == Scheduler::Htcondor)
    }

    /// Whoever is in its folder from now on is another job.
    pub fn leave(&mut self, time: Duration) {
        (self.known, self.inquiry, self.life.left) = (true, None, Some(time));
    }

    /// Changes what is known of it, and its name with that.
    pub fn learn(&mut self, change: impl FnOnce(&mut Batch)) {
        let job = &mut self.life.job;
        let Some(batch) = &mut job.batch else { return };
        let before = batch.clone();
        change(batch);
        if *batch != before {
            job.name = patterns::name(batch, job.cgroup.as_deref().unwrap_or_default().as_ref());
            self.life.told = false;
        }
    }

    /// Begins the part `new`, and returns its id or that of the part that stands for it.
    pub fn add_part(&mut self, new: Job, start: Option<Duration>) -> JobId {
        let mut new = Job { part_of: Some(self.life.job.id), ..new };
        self.parts_made += 1;
        if self.parts_made > MAX_PARTS {
            if let Some(part) = self.parts.values().find(|part| part.job.name == FURTHER_PARTS) {
                return part.job.id;
            }
            (new.name, new.cgroup) = (FURTHER_PARTS.to_owned(), None);
        }
        let id = new.id;
        // That one lasts as long as the job.
        self.parts.insert(id, Life::new(new, start).held_by((self.parts_made > MAX_PARTS).into()));
        id
    }

    /// The subtree that a thread is in, if any. A new one is given the id `next`.
    pub fn subtree(&mut self, thread: &Thread, rules: &Rules, next: JobId) -> Option<JobId> {
        let mut subtrees = std::mem::take(&mut self.subtrees);
        let found = subtrees.place(thread, || {
            rules.starts_a_part(thread.process_comm).then(|| {
                let name = format!("{}[{}]", thread.process_comm, thread.pid);
                let start = Duration::from_nanos(thread.process_start).max(self.life.reported);
                self.add_part(Job { id: next, name, ..Job::default() }, Some(start))
            })
        });
        self.subtrees = subtrees;
        let (part, joined) = found?;
        self.parts.get_mut(&part)?.holders += u32::from(joined);
        Some(part)
    }

    pub fn process_ended(&mut self, pid: u32, now: Duration) {
        self.had_exit = true;
        if let Some(part) = self.subtrees.leave(pid).and_then(|part| self.parts.get_mut(&part)) {
            part.release(now);
        }
    }
}

/// To the millisecond, as a recording has it.
fn time_of_day(moment: Duration) -> Timestamp {
    let then = Timestamp::now() - sys::monotonic().saturating_sub(moment);
    Timestamp::from_millisecond(then.as_millisecond()).unwrap_or(then)
}
