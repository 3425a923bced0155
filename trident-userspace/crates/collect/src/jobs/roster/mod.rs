//! The jobs that are being watched: which cgroups are theirs, who they are, and when they end.
//!
//! The outermost cgroup that a pattern matches is a job. One directly below it, or one that a
//! pattern matches within it, is a part. Any other is counted with the nearest of those above it.

mod entry;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    time::Duration,
};

use trident_core::model::{Batch, Job, JobId, Scheduler};

use self::entry::{Entry, Life};
use super::{
    Rules, Target,
    inquiry::{Finding, Inquirer, Pending, Witness},
    patterns,
};
use crate::host::cgroup;

/// A job that has so many cgroups of its own and its parts at once gets no further part.
const MAX_CGROUPS: u32 = 256;

/// What counts are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub job: JobId,
    pub part: Option<JobId>,
}

/// A cgroup that has been found.
pub struct Cgroup {
    /// As in `/proc/PID/cgroup`.
    pub path: PathBuf,
    pub folder: PathBuf,
    pub maker: u32,
    /// By the monotonic clock, if it was seen to be made.
    pub made: Option<Duration>,
}

/// A thread that has counts in this interval.
pub struct Thread<'a> {
    pub pid: u32,
    pub parent: u32,
    pub process_start: u64,
    pub process_comm: &'a str,
    /// Its real user and group.
    pub user: [u32; 2],
    /// It has exited, and is not its process's first thread, which may be gone already.
    pub is_straggler: bool,
}

pub struct JobRegistry {
    rules: Rules,
    jobs: BTreeMap<JobId, Entry>,
    /// The job that has what no other has.
    other: Option<JobId>,
    /// The cgroups that are jobs or parts, each with the number of hierarchies that have it.
    paths: HashMap<PathBuf, (JobRef, u32)>,
    /// The awaited cgroups that have yet to come.
    to_come: Vec<PathBuf>,
    /// From the first job in a slot, which the slot's seats name, to the latest.
    successors: HashMap<JobId, JobId>,
    last_id: u64,
    inquirer: Inquirer,
}

impl JobRegistry {
    pub fn new(target: &Target) -> Self {
        let rules = if let Target::Jobs(found) = target { Some(&found.rules) } else { None };
        let entry = |job: Job| {
            let mut life = Life::new(job, None);
            (life.holders, life.told) = (1, true);
            (life.job.id, Entry::new(life, PathBuf::new()))
        };
        let jobs: BTreeMap<_, _> = target.jobs().into_iter().map(entry).collect();
        Self {
            other: rules.and(jobs.keys().next().copied()),
            to_come: rules.map(|rules| rules.awaited.clone()).unwrap_or_default(),
            rules: rules.cloned().unwrap_or_default(),
            last_id: jobs.len() as u64,
            jobs,
            paths: HashMap::new(),
            successors: HashMap::new(),
            inquirer: Inquirer::default(),
        }
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// Whether every awaited cgroup has come and been removed.
    pub fn is_over(&self) -> bool {
        !self.rules.awaited.is_empty() && self.to_come.is_empty() && self.paths.is_empty()
    }

    /// The run begins.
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

    /// The seat of a cgroup's tasks, and whether that is its own. If so, call [`Self::vacate`] when
    /// the cgroup is removed, and [`Self::release`] after its last count. Unless there is `room`,
    /// only what root makes is a job, so that no user can crowd out the batch system.
    pub fn admit(&mut self, cgroup: &Cgroup, room: bool) -> (Option<JobRef>, bool) {
        let path = &*cgroup.path;
        let above = path.ancestors().find_map(|at| Some((at, self.paths.get(at)?.0)));
        let own = match above {
            Some((at, seat)) if at == path => Some(seat),
            Some((at, seat)) if room => self.new_part(cgroup, at, seat),
            None if room || cgroup.maker == 0 => self.new_job(cgroup),
            _ => None,
        };
        let Some(seat) = own else { return (above.map(|(_, seat)| seat), false) };
        self.paths.entry(path.to_owned()).or_insert((seat, 0)).1 += 1;
        self.lives(seat).for_each(|life| life.holders += 1);
        (Some(seat), true)
    }

    fn new_job(&mut self, cgroup: &Cgroup) -> Option<JobRef> {
        let path = &cgroup.path;
        let (name, batch) = if self.rules.awaited.is_empty() {
            let batch = self.rules.identify(path, cgroup.maker)?;
            (patterns::name(&batch, path), Some(Box::new(batch)))
        } else {
            self.to_come.remove(self.to_come.iter().position(|name| path.ends_with(name))?);
            (patterns::last_component(path), None)
        };
        let cgroup_path = Some(path.to_string_lossy().into());
        let job = Job { name, cgroup: cgroup_path, batch, ..Job::default() };
        Some(JobRef { job: self.enrol(job, cgroup.folder.clone(), cgroup.made), part: None })
    }

    fn enrol(&mut self, job: Job, folder: PathBuf, start: Option<Duration>) -> JobId {
        self.last_id += 1;
        let id = JobId(self.last_id);
        let mut entry = Entry::new(Life::new(Job { id, ..job }, start), folder);
        entry.inquiry = self.inquirer.ask(&entry.life.job, &entry.folder);
        self.jobs.insert(id, entry);
        id
    }

    /// `above` is the path of `seat`.
    fn new_part(&mut self, cgroup: &Cgroup, above: &Path, seat: JobRef) -> Option<JobRef> {
        let job = self.seat(Some(seat))?.job;
        let entry = self.jobs.get_mut(&job).filter(|entry| entry.life.job.batch.is_some())?;
        if entry.life.holders >= MAX_CGROUPS {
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
        let is_child = seat.part.is_none() && (parent == above || is_the_job(parent));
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
        Some(JobRef { part: Some(entry.add_part(part, cgroup.made)), ..seat })
    }

    /// The next cgroup at `path` is another job or part.
    pub fn vacate(&mut self, path: &Path, time: Duration) {
        let Some((seat, hierarchies)) = self.paths.get_mut(path) else { return };
        *hierarchies -= 1;
        if let (&mut seat, 0) = (seat, *hierarchies) {
            self.paths.remove(path);
            if seat.part.is_none() {
                self.jobs.entry(self.latest(seat.job)).and_modify(|entry| entry.leave(time));
            }
        }
    }

    /// A cgroup that was removed at `time` has had its last count.
    pub fn release(&mut self, seat: JobRef, time: Duration) {
        self.lives(seat).for_each(|life| life.release(time));
    }

    /// The job that has the slot of `first` now, or else that one itself.
    fn latest(&self, first: JobId) -> JobId {
        *self.successors.get(&first).unwrap_or(&first)
    }

    fn lives(&mut self, seat: JobRef) -> impl Iterator<Item = &mut Life> {
        let job = self.latest(seat.job);
        self.jobs.get_mut(&job).into_iter().flat_map(move |Entry { life, parts, .. }| {
            seat.part.and_then(|part| parts.get_mut(&part)).into_iter().chain([life])
        })
    }

    /// What a seat stands for now: a part that has ended gives way to its job, and a job to the
    /// next in its slot or to the rest of the node.
    pub fn seat(&self, seat: Option<JobRef>) -> Option<JobRef> {
        let live = seat.and_then(|JobRef { job, part }| {
            let job = self.latest(job);
            let entry = self.jobs.get(&job)?;
            Some(JobRef { job, part: part.filter(|part| entry.parts.contains_key(part)) })
        });
        live.or(self.other.map(|job| JobRef { job, part: None }))
    }

    /// Whether `job` is in a slot, and a process that enters that could be the next job's first.
    pub fn may_be_over(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(|entry| entry.is_slot() && entry.life.holders > 0)
    }

    /// A process has entered a slot in which no other is left. `had_threads`: some have exited
    /// that were not [met](Self::meet) yet.
    pub fn entered(&mut self, job: JobId, had_threads: bool, now: Duration) {
        if had_threads || self.jobs.get(&job).is_some_and(|entry| entry.had_exit) {
            self.renew(job, now);
        } else if let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.dormant) {
            let fresh = Life::new(entry.life.job.clone(), Some(now));
            entry.life = fresh.held_by(entry.life.holders);
            entry.inquiry = self.inquirer.ask(&entry.life.job, &entry.folder);
        }
    }

    /// Call for a job that has no live thread: if its slot is empty, it is over.
    pub fn emptied(&mut self, job: JobId, now: Duration) {
        let is_empty = |entry: &Entry| cgroup::processes(&entry.folder).next().is_none();
        let entry = self.jobs.get(&job).filter(|_| self.may_be_over(job));
        if entry.is_some_and(|entry| entry.had_exit && is_empty(entry)) {
            self.renew(job, now);
        }
    }

    /// Ends a job, and hands its slot to the next.
    fn renew(&mut self, old: JobId, now: Duration) {
        let Some(entry) = self.jobs.get_mut(&old) else { return };
        entry.leave(now);
        let Entry { life, folder, .. } = entry;
        let (holders, folder) = (std::mem::take(&mut life.holders), folder.clone());
        life.vacated = now;
        let batch = Batch { scheduler: Scheduler::Htcondor, ..Batch::default() };
        let cgroup = life.job.cgroup.clone();
        let name = patterns::name(&batch, cgroup.as_deref().unwrap_or_default().as_ref());
        let job = Job { name, cgroup, batch: Some(batch.into()), ..Job::default() };
        let next = self.enrol(job, folder, Some(now));
        self.jobs.entry(next).and_modify(|entry| entry.life.holders = holders);
        let first = self.successors.iter().find(|(_, latest)| **latest == old);
        self.successors.insert(first.map_or(old, |(first, _)| *first), next);
    }

    /// Notes a thread of `job`, and returns the subtree that it is in. Call it for older processes
    /// first.
    pub fn meet(&mut self, job: JobId, thread: &Thread, is_new: bool) -> Option<JobId> {
        let entry = self.jobs.get_mut(&job).filter(|entry| entry.life.job.batch.is_some())?;
        entry.dormant = false;
        let [uid, gid] = thread.user;
        let batch = entry.life.job.batch.as_deref()?;
        let may_be_owner = batch.uid.map_or(patterns::runs_as_its_owner(batch), |own| own == uid);
        if uid != 0 && batch.gid.is_none() && may_be_owner {
            entry.learn(|batch| (batch.uid, batch.gid) = (Some(uid), Some(gid)));
        }
        if is_new && !entry.known && entry.inquiry.as_ref().is_none_or(Pending::is_over) {
            entry.inquiry = self.inquirer.ask(&entry.life.job, &entry.folder);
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

    /// Takes in what the schedulers have said meanwhile.
    pub fn listen(&mut self) {
        self.inquirer.regain_patience();
        while let Some((job, Finding { witness, said })) = self.inquirer.answer() {
            let entry = self.jobs.get_mut(&job).filter(|entry| witness >= entry.witness);
            let Some(entry) = entry else { continue };
            entry.witness = witness;
            // A node that has a step and no script will get none.
            entry.known |= witness >= Witness::Step;
            entry.learn(|batch| {
                batch.id = batch.id.take().or(said.id);
                batch.user = said.user.or(batch.user.take());
                batch.title = said.title.or(batch.title.take());
                batch.account = said.account.or(batch.account.take());
                batch.cpus = said.cpus.or(batch.cpus);
                batch.memory_bytes = said.memory_bytes.or(batch.memory_bytes);
            });
        }
    }

    /// Whether it has yet to be announced, or to be ended.
    pub fn has_news(&self, job: JobId) -> bool {
        let has_news =
            |entry: &Entry| !(entry.life.told || entry.dormant) || entry.life.holders == 0;
        self.jobs.get(&job).is_some_and(has_news)
    }

    /// Ends an interval of `job`. It is empty if that is no job yet.
    pub fn report(&mut self, job: JobId, now: Duration) -> Stint {
        let mut stint = Stint::default();
        let Some(entry) = self.jobs.get_mut(&job) else { return stint };
        if !entry.dormant {
            if let Some(Batch { user: None, uid: Some(uid), .. }) = entry.life.job.batch.as_deref()
            {
                let user = self.inquirer.user(*uid);
                entry.learn(|batch| batch.user = user);
            }
            let is_over = entry.life.holders == 0;
            for part in entry.parts.values_mut().filter(|part| is_over && part.holders > 0) {
                (part.holders, part.vacated) = (0, entry.life.vacated);
            }
            for life in [&mut entry.life].into_iter().chain(entry.parts.values_mut()) {
                let is_new = !std::mem::replace(&mut life.told, true);
                stint.announced.extend(is_new.then(|| life.job.clone()));
                stint.elapsed.push((life.job.id, life.elapse(now)));
            }
            let parts = entry.parts.extract_if(.., |_, part| part.holders == 0);
            stint.ended.extend(parts.map(|(_, part)| part.ended()));
        }
        if entry.life.holders == 0 {
            let ended = self.jobs.remove(&job).filter(|entry| !entry.dormant);
            stint.ended.extend(ended.map(|entry| entry.life.ended()));
            self.successors.retain(|_, next| *next != job);
        }
        stint
    }
}

/// A job's time in one sample.
#[derive(Default)]
pub struct Stint {
    /// What must be said before the sample.
    pub announced: Vec<Job>,
    /// Of the job, and then of each of its parts.
    pub elapsed: Vec<(JobId, Duration)>,
    /// What must be said after it.
    pub ended: Vec<Job>,
}
