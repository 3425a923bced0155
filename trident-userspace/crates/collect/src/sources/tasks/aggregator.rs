//! Adds up the slots' counts by job and by part, and decides which jobs to read in an interval.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use trident_core::model::{Group, Interval, JobId, SeriesKind, TaskId, TaskSample, usage};
use trident_ebpf::{Owner, Wakeup};

use super::counts::Counts;
use super::layout::{Layout, Running};
use super::owners::Owners;
use super::slots::{Change, ReadRequest, Role, SlotScan, Slots};
use super::{blocked, pool};
use crate::jobs::{JobRef, JobRegistry, JobReport, Target, Thread};
use crate::sources::owners::OwnerMap;
use crate::sources::readings::{group, reading};

/// With more jobs than this, quiet ones are read less often, so that the collector's cost grows
/// with the work that is done and not with the number of jobs.
const MANY_JOBS: usize = 64;
/// A job is quiet until it has run for one part in this many of an interval.
const QUIET_BELOW: u32 = 50;
/// How many quiet jobs are read in each interval, in turn.
const QUIET_AT_ONCE: usize = 8;

/// Where the counts go that belong to no watched job.
const UNWATCHED: JobRef = JobRef { job: JobId(0), part: None };

#[derive(Default)]
struct JobState {
    /// The highest activity among the job's threads when it was last read.
    busiest: f64,
    /// The time since the job was last read.
    passed: Duration,
    /// The job's live threads, and the sum of their CPU times now and when it was last read.
    threads: u32,
    runtime_ns: u64,
    runtime_read_ns: u64,
    is_due: bool,
    /// The task ids of the job's pool and of its overflow bucket.
    buckets: [Option<TaskId>; 2],
}

pub struct JobAggregator {
    pub registry: JobRegistry,
    pub slots: Slots,
    /// `None` if the jobs are fixed. Each job's owner is then its id.
    pub owners: Option<Owners>,
    jobs: BTreeMap<JobId, JobState>,
    /// The threads that exited in this interval, read early to free their slots.
    pub exited: Vec<Change>,
    /// The series of elapsed time, for jobs that start and end during the run.
    pub elapsed: Option<Arc<Group>>,
}

impl JobAggregator {
    pub fn new(target: &Target, slots: Slots, owners: Option<Owners>) -> Self {
        let elapsed = [(usage::ELAPSED, "nanoseconds")];
        Self {
            registry: JobRegistry::new(target),
            slots,
            elapsed: owners.as_ref().map(|_| group(usage::PMU, 99, SeriesKind::Counter, &elapsed)),
            owners,
            jobs: BTreeMap::new(),
            exited: Vec::new(),
        }
    }

    fn job_of(&self, owner: Owner) -> JobRef {
        match &self.owners {
            Some(owners) => self.registry.resolve(owners.charged_to(owner)).unwrap_or(UNWATCHED),
            None => JobRef { job: JobId(owner.into()), part: None },
        }
    }

    fn owner_jobs(&self) -> Vec<(Owner, JobRef)> {
        let with_job = |owner| (owner, self.job_of(owner));
        match &self.owners {
            Some(owners) => owners.all().map(with_job).collect(),
            None => (1..).take(self.registry.ids().len()).map(with_job).collect(),
        }
    }

    /// Maps owners to jobs for the samples and MPI calls of this interval, given its `changes`.
    pub fn owner_map(&self, changes: &[Change]) -> OwnerMap {
        let job = |(owner, charged): (Owner, JobRef)| {
            (owner, (charged != UNWATCHED).then_some(charged.job))
        };
        let mut owner_map = OwnerMap {
            owners: self.owner_jobs().into_iter().map(job).collect(),
            ..OwnerMap::default()
        };
        for Change { owner, charged, task, .. } in changes.iter().filter(|one| !one.is_bucket()) {
            if owner_map.owners.get(owner) != Some(&Some(charged.job)) {
                owner_map.processes.insert((*owner, task.pid), charged.job);
            }
        }
        owner_map
    }

    pub fn read_cgroup_events(&mut self) -> Result<()> {
        self.owners.as_mut().map_or(Ok(()), |owners| owners.read_cgroup_events(&mut self.registry))
    }

    /// Frees the slots of the threads that have exited, and lists the live ones.
    pub fn reap(&mut self) -> Result<SlotScan> {
        let scan = self.slots.scan()?;
        self.read_cgroup_events()?;
        for &(slot, owner) in &scan.done {
            let change = self.slots.reap(slot, self.job_of(owner))?;
            self.exited.extend(change);
        }
        Ok(scan)
    }

    /// Handles a process that was moved. If it entered an `HTCondor` slot that had emptied, it
    /// starts a new job, which also gets every process born since. Call this for each move in
    /// order, as many jobs may have followed each other. Returns whether the slot had emptied.
    pub fn process_entered(
        &mut self,
        &Wakeup { time_ns, tgid, owner, .. }: &Wakeup,
    ) -> Result<bool> {
        let job = self.job_of(owner).job;
        if !self.registry.is_live_condor_slot(job) {
            return Ok(false);
        }
        let scan = self.reap()?;
        let is_older = |pid: u32, process_start: u64| pid != tgid && process_start < time_ns;
        let stays = |&(slot, owner): &(u32, Owner)| {
            let (pid, process_start) = self.slots.process(slot);
            self.job_of(owner).job == job && is_older(pid, process_start)
        };
        if scan.live.iter().any(stays) {
            return Ok(false);
        }
        let is_of_job = |change: &Change| change.charged.job == job && !change.is_bucket();
        let was_there = |change: &Change| is_older(change.task.pid, change.task.process_start);
        let had_threads = self.exited.iter().any(|change| is_of_job(change) && was_there(change));
        for (owner, charged) in
            self.owner_jobs().into_iter().filter(|(_, charged)| charged.job == job)
        {
            self.exited.extend(self.slots.read_buckets(owner, charged));
        }
        self.registry.process_entered(job, had_threads, Duration::from_nanos(time_ns));
        for at in 0..self.exited.len() {
            let change = &self.exited[at];
            let charged = self.job_of(change.owner);
            if is_of_job(change) && !was_there(change) && charged.job != job {
                let change = &mut self.exited[at];
                (change.charged, change.is_new) = (charged, true);
                (change.task.id, change.task.job) = (self.slots.new_id(), charged.job);
            }
        }
        Ok(true)
    }

    /// The run begins: takes what has been counted so far as the baseline.
    pub fn begin(&mut self) -> Result<()> {
        let scan = self.reap()?;
        self.exited.clear();
        for (owner, _) in self.owner_jobs() {
            self.slots.read_buckets(owner, UNWATCHED).for_each(drop);
        }
        let request =
            ReadRequest { charged: UNWATCHED, passed: Duration::ZERO, busiest: 0.0, all: true };
        for (slot, _) in scan.live {
            self.slots.read_thread(slot, &request)?;
        }
        self.slots.begin();
        self.registry.begin();
        Ok(())
    }

    /// Reads the jobs that are due after an interval of this `length`, which the flush at `flushed`
    /// ended. Returns their changes, and the owners to [recycle](Self::recycle) afterwards.
    pub fn read_due_jobs(
        &mut self,
        length: Duration,
        flushed: Duration,
        last: bool,
    ) -> Result<(Vec<Change>, Vec<Owner>)> {
        let scan = self.reap()?;
        self.registry.apply_lookups();
        let closing = match &mut self.owners {
            Some(owners) => owners.settle(&scan, flushed, last, &mut self.registry)?,
            None => Vec::new(),
        };
        let owner_jobs = self.owner_jobs();
        self.mark_due_jobs(&scan, &owner_jobs, &closing, length, last);

        let mut changes = std::mem::take(&mut self.exited);
        let mut requests =
            vec![None; owner_jobs.last().map_or(0, |(owner, _)| *owner as usize + 1)];
        for (owner, charged) in owner_jobs {
            let (passed, busiest) = match self.jobs.get(&charged.job) {
                Some(state) if state.is_due => (state.passed, state.busiest),
                Some(_) => continue,
                None => (length, 0.0),
            };
            requests[owner as usize] =
                Some((ReadRequest { charged, passed, busiest, all: last }, 0.0_f64));
            changes.extend(self.slots.read_buckets(owner, charged));
        }
        for &(slot, owner) in &scan.live {
            let Some(Some((request, busiest))) = requests.get_mut(owner as usize) else { continue };
            let (change, activity) = self.slots.read_thread(slot, request)?;
            changes.extend(change);
            *busiest = busiest.max(activity);
        }
        self.jobs.values_mut().filter(|state| state.is_due).for_each(|state| state.busiest = 0.0);
        for (request, busiest) in requests.into_iter().flatten() {
            let job = self.jobs.entry(request.charged.job);
            job.and_modify(|state| state.busiest = state.busiest.max(busiest));
        }
        changes.retain(|change| change.charged != UNWATCHED);
        Ok((changes, closing))
    }

    fn mark_due_jobs(
        &mut self,
        scan: &SlotScan,
        owner_jobs: &[(Owner, JobRef)],
        closing: &[Owner],
        length: Duration,
        last: bool,
    ) {
        let has_many_jobs = self.owners.is_some() && self.registry.ids().len() > MANY_JOBS && !last;
        for job in self.registry.ids() {
            let state = self.jobs.entry(job).or_default();
            (state.passed, state.threads, state.runtime_ns) = (state.passed + length, 0, 0);
            state.is_due = !has_many_jobs || self.registry.has_pending_records(job);
        }
        for (owner, charged) in owner_jobs {
            let Some(state) = self.jobs.get_mut(&charged.job) else { continue };
            state.threads += scan.threads(*owner);
            state.runtime_ns = state.runtime_ns.wrapping_add(scan.runtime_ns(*owner));
            state.is_due |= closing.binary_search(owner).is_ok();
        }
        for change in &self.exited {
            self.jobs.entry(change.charged.job).and_modify(|state| state.is_due = true);
        }
        for state in self.jobs.values_mut() {
            let ran = Duration::from_nanos(state.runtime_ns.abs_diff(state.runtime_read_ns));
            state.is_due |= ran >= length / QUIET_BELOW;
        }
        let mut quiet: Vec<_> = self.jobs.values_mut().filter(|state| !state.is_due).collect();
        if quiet.len() > QUIET_AT_ONCE {
            quiet.select_nth_unstable_by_key(QUIET_AT_ONCE, |state| Reverse(state.passed));
        }
        quiet.into_iter().take(QUIET_AT_ONCE).for_each(|state| state.is_due = true);
    }

    /// Fills in the interval's jobs, parts and tasks. Returns the sum of all jobs.
    pub fn fill_sample(
        &mut self,
        mut changes: Vec<Change>,
        (layout, running): (&Layout, &[Running]),
        now: Duration,
        Interval { started, tasks, sample, after, .. }: &mut Interval,
    ) -> Counts {
        let mut all = layout.zero();
        let zero = layout.zero();
        changes.sort_by_key(|change| (change.charged.job, change.owner, change.role != Role::Pool));
        let mut changes = changes.into_iter().peekable();
        let due: Vec<_> =
            self.jobs.iter().filter(|(_, state)| state.is_due).map(|(job, _)| *job).collect();
        for job in due {
            let mut of_job: Vec<_> =
                std::iter::from_fn(|| changes.next_if(|change| change.charged.job == job))
                    .collect();
            let sums = self.add_up(job, &mut of_job, layout, now);
            let state = self.jobs.entry(job).or_default();
            (state.passed, state.runtime_read_ns) = (Duration::ZERO, state.runtime_ns);
            if state.threads == 0 {
                self.registry.end_if_empty(job, now);
            }
            let JobReport { announced, elapsed, ended } = self.registry.report(job, now);
            started.extend(announced);
            for (id, time) in elapsed {
                let mut readings = layout.readings(sums.get(&id).unwrap_or(&zero), running);
                let nanoseconds = [u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)];
                // A span of zero would mean that the series was not measured.
                let span = time.max(Duration::from_nanos(1));
                readings
                    .extend(self.elapsed.iter().map(|group| reading(group, span, &nanoseconds)));
                if id == job { &mut sample.jobs } else { &mut sample.parts }.push((id, readings));
            }
            sums.get(&job).into_iter().for_each(|sum| all.add(sum));
            for Change { role, mut task, mut is_new, counts, .. } in of_job {
                if matches!(role, Role::Pool | Role::Overflow) {
                    let id = &mut state.buckets[usize::from(role == Role::Overflow)];
                    is_new = id.is_none();
                    task.id = *id.get_or_insert_with(|| self.slots.new_id());
                }
                sample.tasks.push(TaskSample {
                    task: task.id,
                    readings: layout.readings(&counts, running),
                    estimated: counts.is_estimated() && layout.tallies_per_slot != 0,
                    exited: matches!(role, Role::Exited | Role::Moved),
                });
                tasks.extend(is_new.then_some(task));
            }
            after.ended.extend(ended);
            if !self.registry.has(job) {
                self.jobs.remove(&job);
            }
        }
        all
    }

    /// Shares out the pools of one job's changes, and returns the sums of the job and of its parts.
    fn add_up(
        &mut self,
        job: JobId,
        changes: &mut Vec<Change>,
        layout: &Layout,
        now: Duration,
    ) -> BTreeMap<JobId, Counts> {
        pool::share_out_all(layout, changes);
        let state = self.jobs.entry(job).or_default();
        let busiest = changes.iter().map(|change| change.activity).fold(state.busiest, f64::max);
        let passed_ns = state.passed.as_nanos() as f64;
        for Change { counts, activity, .. } in changes.iter_mut() {
            blocked::count_helper_as_asleep(counts.sched_mut(), *activity, busiest, passed_ns);
        }

        if self.owners.is_some() {
            // The registry must see a parent before its children, and a main thread first.
            changes.sort_by_key(|Change { task, .. }| (task.process_start, task.tid != task.pid));
        }
        let mut sums = BTreeMap::new();
        for change in changes.iter() {
            let Change { task, parent, user, role, .. } = change;
            let is_first = task.tid == task.pid;
            let thread = Thread {
                pid: task.pid,
                parent: *parent,
                process_start: task.process_start,
                process_comm: if is_first { &task.comm } else { &task.process_comm },
                user: *user,
                is_straggler: change.is_bucket() || !is_first && *role != Role::Running,
            };
            let part =
                self.registry.note_thread(job, &thread, change.is_new).or(change.charged.part);
            for id in [job].into_iter().chain(part) {
                sums.entry(id).or_insert_with(|| layout.zero()).add(&change.counts);
            }
        }
        for Change { task, role, .. } in changes {
            if *role == Role::Exited && task.tid == task.pid {
                self.registry.process_ended(job, task.pid, now);
            }
        }
        sums
    }

    pub fn recycle(&mut self, closing: &[Owner]) -> Result<()> {
        self.owners.as_mut().map_or(Ok(()), |owners| owners.recycle(closing, &mut self.registry))
    }
}
