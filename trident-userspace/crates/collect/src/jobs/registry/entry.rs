//! One job in the registry, and its parts.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use trident_core::model::{Batch, Job, JobId, Scheduler};

use crate::jobs::lookup::{Origin, PendingLookup};
use crate::jobs::{Rules, patterns};

/// Parts beyond this number are merged into one, so that a job of a million steps stays small.
const MAX_PARTS: usize = 100;
const FURTHER_PARTS: &str = "[further parts]";

/// The lifetime of a job or part. Times are by the monotonic clock.
#[derive(Default)]
pub struct Lifetime {
    pub job: Job,
    /// Whether `job` is unchanged since its last record.
    pub is_announced: bool,
    /// How many cgroups, or for a subtree processes, may still be charged to the job or part.
    pub refs: u32,
    /// When the latest of those references was released.
    pub released_at: Duration,
    /// When its cgroup was removed, which can be before its last count.
    removed_at: Option<Duration>,
    /// The end of its last sample.
    reported_until: Duration,
}

impl Lifetime {
    pub fn new(job: Job, start: Option<Duration>) -> Self {
        let job = Job { start: start.map(time_of_day), ..job };
        Self { job, reported_until: start.unwrap_or_else(sys::monotonic), ..Self::default() }
    }

    pub fn with_refs(self, refs: u32) -> Self {
        Self { refs, ..self }
    }

    pub fn release(&mut self, at: Duration) {
        self.refs -= 1;
        self.released_at = self.released_at.max(at);
    }

    /// The run begins at `now`, so any earlier lifetime is not reported.
    pub fn begin(&mut self, now: Duration) {
        self.reported_until = self.reported_until.max(now);
    }

    /// Returns the part of the lifetime that has passed since the last call.
    pub fn elapse(&mut self, now: Duration) -> Duration {
        let until = if self.refs == 0 { self.released_at } else { self.removed_at.unwrap_or(now) };
        let until = until.max(self.reported_until);
        until.saturating_sub(std::mem::replace(&mut self.reported_until, until))
    }

    pub fn ended(self) -> Job {
        let end = time_of_day(self.released_at);
        Job { end: Some(self.job.start.map_or(end, |start| start.max(end))), ..self.job }
    }
}

#[derive(Default)]
pub struct Entry {
    pub life: Lifetime,
    /// The job's cgroup in the first hierarchy that had it.
    pub folder: PathBuf,
    pub parts: BTreeMap<JobId, Lifetime>,
    parts_made: usize,
    /// For each live process that is in a part: that part, and when the process started.
    subtrees: HashMap<u32, (JobId, u64)>,
    /// This is an `HTCondor` slot in which nothing has run yet, so it is not reported as a job.
    pub is_unused: bool,
    /// One of its processes has exited.
    pub had_exit: bool,
    /// No further look-up is needed.
    pub is_described: bool,
    /// The most reliable origin of a description so far.
    pub origin: Origin,
    pub pending_lookup: Option<PendingLookup>,
}

impl Entry {
    pub fn new(life: Lifetime, folder: PathBuf) -> Self {
        let is_described = life.job.batch.is_none();
        let mut entry = Self { life, folder, is_described, ..Self::default() };
        entry.is_unused = entry.is_condor_slot();
        entry
    }

    /// Whether the job's cgroup may outlive it and serve the next job.
    pub fn is_condor_slot(&self) -> bool {
        self.life.job.batch.as_ref().is_some_and(|batch| batch.scheduler == Scheduler::Htcondor)
    }

    /// The job has lost its cgroup. Any process in that folder from now on is another job's.
    pub fn lose_cgroup(&mut self, time: Duration) {
        (self.is_described, self.pending_lookup, self.life.removed_at) = (true, None, Some(time));
    }

    /// Updates the job's description, and its name with it.
    pub fn update(&mut self, change: impl FnOnce(&mut Batch)) {
        let job = &mut self.life.job;
        let Some(batch) = &mut job.batch else { return };
        let before = batch.clone();
        change(batch);
        if *batch != before {
            job.name = patterns::name(batch, job.cgroup.as_deref().unwrap_or_default().as_ref());
            self.life.is_announced = false;
        }
    }

    /// Starts the part `new`. Returns its id, or that of the merged part if there are too many.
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
        // The merged part holds a reference to itself, so that it lasts as long as the job.
        self.parts
            .insert(id, Lifetime::new(new, start).with_refs((self.parts_made > MAX_PARTS).into()));
        id
    }

    /// The subtree part that a thread is in, if any. Its parent must have been seen first. If the
    /// parent is in no part, the process may start one, which gets the id `next`.
    pub fn subtree(&mut self, thread: &Thread, rules: &Rules, next: JobId) -> Option<JobId> {
        let Thread { pid, parent, process_start, process_comm, .. } = *thread;
        if let Some((part, _)) = self.subtrees.get(&pid) {
            return self.parts.contains_key(part).then_some(*part);
        }
        // The pid of a parent that has exited may have been reused by a younger process.
        let part = match self.subtrees.get(&parent).filter(|(_, born)| *born <= process_start) {
            _ if thread.is_straggler => return None,
            Some((part, _)) => *part,
            None if rules.starts_a_part(process_comm) => {
                let name = format!("{process_comm}[{pid}]");
                let start = Duration::from_nanos(process_start).max(self.life.reported_until);
                self.add_part(Job { id: next, name, ..Job::default() }, Some(start))
            }
            None => return None,
        };
        self.subtrees.insert(pid, (part, process_start));
        self.parts.get_mut(&part)?.refs += 1;
        Some(part)
    }

    pub fn process_ended(&mut self, pid: u32, now: Duration) {
        self.had_exit = true;
        if let Some(part) = self.subtrees.remove(&pid).and_then(|(id, _)| self.parts.get_mut(&id)) {
            part.release(now);
        }
    }
}

/// Converts monotonic time to the time of day, in whole milliseconds as in a recording.
fn time_of_day(moment: Duration) -> Timestamp {
    let then = Timestamp::now() - sys::monotonic().saturating_sub(moment);
    Timestamp::from_millisecond(then.as_millisecond()).unwrap_or(then)
}

/// A thread that has counts in this interval.
pub struct Thread<'a> {
    pub pid: u32,
    pub parent: u32,
    pub process_start: u64,
    pub process_comm: &'a str,
    /// Its real user and group.
    pub user: [u32; 2],
    /// It has exited and is not the main thread, so its process may have ended already.
    pub is_straggler: bool,
}
