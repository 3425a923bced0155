//! The jobs that are being watched: their cgroups, their descriptions and their lifetimes.
//!
//! The outermost cgroup that a pattern matches is a job. A cgroup directly below it, or a deeper
//! one that a pattern matches, is a part. Any other counts with the nearest job or part above it.
//!
//! `HTCondor` runs successive jobs in the cgroup of one execute slot. Such a job ends when its
//! cgroup empties, and a successor takes over the cgroup.

mod entry;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use trident_core::model::{Batch, Job, JobId, Scheduler};

pub use self::entry::Thread;
use self::entry::{Entry, Lifetime};
use super::lookup::{Description, JobLookup, Origin, PendingLookup};
use super::{Rules, Target, patterns};
use crate::host::cgroup;

/// A job that has this many cgroups at once, those of its parts included, gets no further part.
const MAX_CGROUPS: u32 = 256;

/// The job, and perhaps the part of it, that counts are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub job: JobId,
    pub part: Option<JobId>,
}

/// A cgroup that has been found.
pub struct Cgroup {
    /// The path as in `/proc/PID/cgroup`.
    pub path: PathBuf,
    pub folder: PathBuf,
    /// The user who made it.
    pub creator: u32,
    /// When it was made, by the monotonic clock, if that was seen.
    pub made: Option<Duration>,
}

pub struct JobRegistry {
    rules: Rules,
    jobs: BTreeMap<JobId, Entry>,
    /// The job `other`, which has every task that is in no other job.
    other: Option<JobId>,
    /// The cgroups that are jobs or parts, each with the number of hierarchies that have it.
    paths: HashMap<PathBuf, (JobRef, u32)>,
    /// The cgroups of `--wait` that have not appeared yet.
    awaited: Vec<PathBuf>,
    /// From the first job in an `HTCondor` slot, which [`JobRef`]s still name, to the latest.
    successors: HashMap<JobId, JobId>,
    last_id: u64,
    lookup: JobLookup,
}

impl JobRegistry {
    pub fn new(target: &Target) -> Self {
        let rules = if let Target::Jobs(found) = target { Some(&found.rules) } else { None };
        let entry = |job: Job| {
            let mut life = Lifetime::new(job, None);
            (life.refs, life.is_announced) = (1, true);
            (life.job.id, Entry::new(life, PathBuf::new()))
        };
        let jobs: BTreeMap<_, _> = target.jobs().into_iter().map(entry).collect();
        Self {
            other: rules.and(jobs.keys().next().copied()),
            awaited: rules.map(|rules| rules.awaited.clone()).unwrap_or_default(),
            rules: rules.cloned().unwrap_or_default(),
            last_id: jobs.len() as u64,
            jobs,
            paths: HashMap::new(),
            successors: HashMap::new(),
            lookup: JobLookup::default(),
        }
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// Whether every cgroup of `--wait` has appeared and been removed.
    pub fn is_over(&self) -> bool {
        !self.rules.awaited.is_empty() && self.awaited.is_empty() && self.paths.is_empty()
    }

    /// Marks the start of the run.
    pub fn begin(&mut self) {
        let now = sys::monotonic();
        for Entry { life, parts, .. } in self.jobs.values_mut() {
            parts.values_mut().chain([life]).for_each(|life| life.begin(now));
        }
    }

    pub fn has(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    /// Returns what a cgroup's tasks are charged to, and whether the cgroup is itself that job or
    /// part. If it is, call [`Self::cgroup_removed`] on its removal, and [`Self::release`] after
    /// its last count. Unless there is `room`, only a cgroup that root made can become a job, so
    /// that no user can crowd out the batch system.
    pub fn admit(&mut self, cgroup: &Cgroup, room: bool) -> (Option<JobRef>, bool) {
        let path = &*cgroup.path;
        let above = path.ancestors().find_map(|at| Some((at, self.paths.get(at)?.0)));
        let admitted = match above {
            Some((at, charged)) if at == path => Some(charged),
            Some((at, charged)) if room => self.new_part(cgroup, at, charged),
            None if room || cgroup.creator == 0 => self.new_job(cgroup),
            _ => None,
        };
        let Some(charged) = admitted else { return (above.map(|(_, charged)| charged), false) };
        self.paths.entry(path.to_owned()).or_insert((charged, 0)).1 += 1;
        self.lifetimes(charged).for_each(|life| life.refs += 1);
        (Some(charged), true)
    }

    fn new_job(&mut self, cgroup: &Cgroup) -> Option<JobRef> {
        let path = &cgroup.path;
        let (name, batch) = if self.rules.awaited.is_empty() {
            let batch = self.rules.identify(path, cgroup.creator)?;
            (patterns::name(&batch, path), Some(Box::new(batch)))
        } else {
            self.awaited.remove(self.awaited.iter().position(|name| path.ends_with(name))?);
            (patterns::last_component(path), None)
        };
        let cgroup_path = Some(path.to_string_lossy().into());
        let job = Job { name, cgroup: cgroup_path, batch, ..Job::default() };
        Some(JobRef { job: self.register(job, cgroup.folder.clone(), cgroup.made), part: None })
    }

    fn register(&mut self, job: Job, folder: PathBuf, start: Option<Duration>) -> JobId {
        self.last_id += 1;
        let id = JobId(self.last_id);
        let mut entry = Entry::new(Lifetime::new(Job { id, ..job }, start), folder);
        entry.pending_lookup = self.lookup.start(&entry.life.job, &entry.folder);
        self.jobs.insert(id, entry);
        id
    }

    /// `above` is the cgroup of `charged`, the nearest job or part above the new cgroup.
    fn new_part(&mut self, cgroup: &Cgroup, above: &Path, charged: JobRef) -> Option<JobRef> {
        let job = self.resolve(Some(charged))?.job;
        let entry = self.jobs.get_mut(&job).filter(|entry| entry.life.job.batch.is_some())?;
        if entry.life.refs >= MAX_CGROUPS {
            return None;
        }
        let path = &*cgroup.path;
        // HTCondor runs the job of `NAME.slice` in `NAME.scope`.
        let is_the_job = |at: &Path| {
            at.parent() == Some(above)
                && at.extension().is_some()
                && at.file_stem() == above.file_stem()
        };
        let parent = path.parent()?;
        let is_child = charged.part.is_none() && (parent == above || is_the_job(parent));
        if is_the_job(path) || !is_child && self.rules.identify(path, 0).is_none() {
            return None;
        }
        self.last_id += 1;
        let part = Job {
            id: JobId(self.last_id),
            name: patterns::last_component(path),
            cgroup: Some(path.to_string_lossy().into()),
            ..Job::default()
        };
        Some(JobRef { part: Some(entry.add_part(part, cgroup.made)), ..charged })
    }

    /// Notes a removal in one hierarchy. After the last, `path` is free for a new job or part.
    pub fn cgroup_removed(&mut self, path: &Path, time: Duration) {
        let Some((charged, hierarchies)) = self.paths.get_mut(path) else { return };
        *hierarchies -= 1;
        if let (&mut charged, 0) = (charged, *hierarchies) {
            self.paths.remove(path);
            if charged.part.is_none() {
                let job = self.latest(charged.job);
                self.jobs.entry(job).and_modify(|entry| entry.lose_cgroup(time));
            }
        }
    }

    /// Notes that a cgroup, which was removed at `time`, has had its last count.
    pub fn release(&mut self, charged: JobRef, time: Duration) {
        self.lifetimes(charged).for_each(|life| life.release(time));
    }

    /// The job that now has the `HTCondor` slot of `first`, or else `first` itself.
    fn latest(&self, first: JobId) -> JobId {
        *self.successors.get(&first).unwrap_or(&first)
    }

    fn lifetimes(&mut self, charged: JobRef) -> impl Iterator<Item = &mut Lifetime> {
        let job = self.latest(charged.job);
        self.jobs.get_mut(&job).into_iter().flat_map(move |Entry { life, parts, .. }| {
            charged.part.and_then(|part| parts.get_mut(&part)).into_iter().chain([life])
        })
    }

    /// Brings a reference up to date. A part that has ended is replaced by its job, and a job that
    /// has ended by its successor or by `other`.
    pub fn resolve(&self, charged: Option<JobRef>) -> Option<JobRef> {
        let live = charged.and_then(|JobRef { job, part }| {
            let job = self.latest(job);
            let entry = self.jobs.get(&job)?;
            Some(JobRef { job, part: part.filter(|part| entry.parts.contains_key(part)) })
        });
        live.or(self.other.map(|job| JobRef { job, part: None }))
    }

    /// Whether `job` is in an `HTCondor` slot, where an entering process may start the next job.
    pub fn is_live_condor_slot(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(|entry| entry.is_condor_slot() && entry.life.refs > 0)
    }

    /// A process has entered an `HTCondor` slot that had no other. `had_threads` says that some
    /// threads have exited which [`Self::note_thread`] has not seen yet.
    pub fn process_entered(&mut self, job: JobId, had_threads: bool, now: Duration) {
        if had_threads || self.jobs.get(&job).is_some_and(|entry| entry.had_exit) {
            self.start_successor(job, now);
        } else if let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.is_unused) {
            let fresh = Lifetime::new(entry.life.job.clone(), Some(now));
            entry.life = fresh.with_refs(entry.life.refs);
            entry.pending_lookup = self.lookup.start(&entry.life.job, &entry.folder);
        }
    }

    /// Call this for a job without live threads. If its `HTCondor` slot is empty, the job ends.
    pub fn end_if_empty(&mut self, job: JobId, now: Duration) {
        let is_empty = |entry: &Entry| cgroup::processes(&entry.folder).next().is_none();
        let entry = self.jobs.get(&job).filter(|_| self.is_live_condor_slot(job));
        if entry.is_some_and(|entry| entry.had_exit && is_empty(entry)) {
            self.start_successor(job, now);
        }
    }

    /// Ends a job, and hands its `HTCondor` slot to a new one.
    fn start_successor(&mut self, old: JobId, now: Duration) {
        let Some(entry) = self.jobs.get_mut(&old) else { return };
        entry.lose_cgroup(now);
        let Entry { life, folder, .. } = entry;
        let (refs, folder) = (std::mem::take(&mut life.refs), folder.clone());
        life.released_at = now;
        let batch = Batch { scheduler: Scheduler::Htcondor, ..Batch::default() };
        let cgroup = life.job.cgroup.clone();
        let name = patterns::name(&batch, cgroup.as_deref().unwrap_or_default().as_ref());
        let job = Job { name, cgroup, batch: Some(batch.into()), ..Job::default() };
        let next = self.register(job, folder, Some(now));
        self.jobs.entry(next).and_modify(|entry| entry.life.refs = refs);
        let first = self.successors.iter().find(|(_, latest)| **latest == old);
        self.successors.insert(first.map_or(old, |(first, _)| *first), next);
    }

    /// Notes a thread of `job`, and returns its subtree part. Older processes must come first.
    pub fn note_thread(&mut self, job: JobId, thread: &Thread, is_new: bool) -> Option<JobId> {
        let entry = self.jobs.get_mut(&job).filter(|entry| entry.life.job.batch.is_some())?;
        entry.is_unused = false;
        let [uid, gid] = thread.user;
        let batch = entry.life.job.batch.as_deref()?;
        let may_be_owner =
            batch.uid.map_or(patterns::runs_as_its_owner(batch), |known| known == uid);
        if uid != 0 && batch.gid.is_none() && may_be_owner {
            entry.update(|batch| (batch.uid, batch.gid) = (Some(uid), Some(gid)));
        }
        if is_new
            && !entry.is_described
            && entry.pending_lookup.as_ref().is_none_or(PendingLookup::is_over)
        {
            entry.pending_lookup = self.lookup.start(&entry.life.job, &entry.folder);
        }
        if self.rules.parts.is_empty() {
            return None;
        }
        let next = JobId(self.last_id + 1);
        let part = entry.subtree(thread, &self.rules, next)?;
        self.last_id += u64::from(part == next);
        Some(part)
    }

    pub fn process_ended(&mut self, job: JobId, pid: u32, now: Duration) {
        self.jobs.entry(job).and_modify(|entry| entry.process_ended(pid, now));
    }

    /// Applies the results of the look-ups that have finished.
    pub fn apply_lookups(&mut self) {
        self.lookup.begin_interval();
        while let Some((job, Description { origin, batch: found })) = self.lookup.answer() {
            let entry = self.jobs.get_mut(&job).filter(|entry| origin >= entry.origin);
            let Some(entry) = entry else { continue };
            entry.origin = origin;
            // A node that runs a step and no batch script will not get a script later.
            entry.is_described |= origin >= Origin::Step;
            entry.update(|batch| {
                batch.id = batch.id.take().or(found.id);
                batch.user = found.user.or(batch.user.take());
                batch.title = found.title.or(batch.title.take());
                batch.account = found.account.or(batch.account.take());
                batch.cpus = found.cpus.or(batch.cpus);
                batch.memory_bytes = found.memory_bytes.or(batch.memory_bytes);
            });
        }
    }

    /// Whether the job has yet to be announced, or to be ended.
    pub fn has_pending_records(&self, job: JobId) -> bool {
        let has_pending_records =
            |entry: &Entry| !(entry.life.is_announced || entry.is_unused) || entry.life.refs == 0;
        self.jobs.get(&job).is_some_and(has_pending_records)
    }

    /// Ends an interval of `job`. The report is empty for an `HTCondor` slot that is still unused.
    pub fn report(&mut self, job: JobId, now: Duration) -> JobReport {
        let mut report = JobReport::default();
        let Some(entry) = self.jobs.get_mut(&job) else { return report };
        if !entry.is_unused {
            if let Some(Batch { user: None, uid: Some(uid), .. }) = entry.life.job.batch.as_deref()
            {
                let user = self.lookup.user(*uid);
                entry.update(|batch| batch.user = user);
            }
            let is_over = entry.life.refs == 0;
            for part in entry.parts.values_mut().filter(|part| is_over && part.refs > 0) {
                (part.refs, part.released_at) = (0, entry.life.released_at);
            }
            for life in [&mut entry.life].into_iter().chain(entry.parts.values_mut()) {
                let is_new = !std::mem::replace(&mut life.is_announced, true);
                report.announced.extend(is_new.then(|| life.job.clone()));
                report.elapsed.push((life.job.id, life.elapse(now)));
            }
            let parts = entry.parts.extract_if(.., |_, part| part.refs == 0);
            report.ended.extend(parts.map(|(_, part)| part.ended()));
        }
        if entry.life.refs == 0 {
            let ended = self.jobs.remove(&job).filter(|entry| !entry.is_unused);
            report.ended.extend(ended.map(|entry| entry.life.ended()));
            self.successors.retain(|_, next| *next != job);
        }
        report
    }
}

/// What one sample says about a job's lifetime.
#[derive(Default)]
pub struct JobReport {
    /// The jobs and parts to announce before the sample.
    pub announced: Vec<Job>,
    /// The elapsed time of the job, and then of each of its parts.
    pub elapsed: Vec<(JobId, Duration)>,
    /// The jobs and parts to end after the sample.
    pub ended: Vec<Job>,
}
