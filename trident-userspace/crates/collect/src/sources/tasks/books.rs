//! Adds up what the slots counted by job and by part, and decides which jobs are read.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use trident_core::model::{Group, Interval, JobId, SeriesKind, TaskId, TaskSample, usage};
use trident_ebpf::{Bell, Owner};

use super::{
    blocked,
    counts::Counts,
    layout::{Layout, Running},
    owners::Owners,
    pool,
    slots::{Census, Change, Role, Slots, Turn},
};
use crate::{
    jobs::{JobRef, JobRegistry, Stint, Target, Thread},
    sources::{
        owners::OwnerMap,
        readings::{group, reading},
    },
};

/// Among more jobs than this, a quiet one is read less often, so that the collector's cost grows
/// with the work that is done and not with the number of jobs.
const CROWD: usize = 64;
/// A job is quiet until it has run for this part of an interval…
const QUIET_BELOW: u32 = 50;
/// …and so many quiet ones are read in each, in turn.
const QUIET_AT_ONCE: usize = 8;

/// Where the counts go that belong to no watched job.
const UNWATCHED: JobRef = JobRef { job: JobId(0), part: None };

/// What is remembered of a job.
#[derive(Default)]
struct Book {
    busiest: f64,
    /// Since it was last read.
    passed: Duration,
    /// Its live threads and the sum of their CPU times, now and when it was last read.
    threads: u32,
    runtime_ns: u64,
    runtime_read_ns: u64,
    is_due: bool,
    /// The ids of its pool and its overflow bucket.
    buckets: [Option<TaskId>; 2],
}

pub struct JobAggregator {
    pub roster: JobRegistry,
    pub slots: Slots,
    /// `None` if the jobs are fixed: each has the owner of its own number then.
    pub owners: Option<Owners>,
    jobs: BTreeMap<JobId, Book>,
    /// The threads that exited in this interval, read early to free their slots.
    pub waiting: Vec<Change>,
    pub elapsed: Option<Arc<Group>>,
}

impl JobAggregator {
    pub fn new(target: &Target, slots: Slots, owners: Option<Owners>) -> Self {
        let elapsed = [(usage::ELAPSED, "nanoseconds")];
        Self {
            roster: JobRegistry::new(target),
            slots,
            elapsed: owners.as_ref().map(|_| group(usage::PMU, 99, SeriesKind::Counter, &elapsed)),
            owners,
            jobs: BTreeMap::new(),
            waiting: Vec::new(),
        }
    }

    fn seat(&self, owner: Owner) -> JobRef {
        match &self.owners {
            Some(owners) => self.roster.seat(owners.seat(owner)).unwrap_or(UNWATCHED),
            None => JobRef { job: JobId(owner.into()), part: None },
        }
    }

    fn seats(&self) -> Vec<(Owner, JobRef)> {
        let seated = |owner| (owner, self.seat(owner));
        match &self.owners {
            Some(owners) => owners.all().map(seated).collect(),
            None => (1..).take(self.roster.ids().len()).map(seated).collect(),
        }
    }

    /// Whose each owner's samples are, given the `changes` just gathered.
    pub fn seating(&self, changes: &[Change]) -> OwnerMap {
        let job = |(owner, seat): (Owner, JobRef)| (owner, (seat != UNWATCHED).then_some(seat.job));
        let mut seating =
            OwnerMap { owners: self.seats().into_iter().map(job).collect(), ..OwnerMap::default() };
        for Change { owner, seat, task, .. } in changes.iter().filter(|change| !change.is_bucket())
        {
            if seating.owners.get(owner) != Some(&Some(seat.job)) {
                seating.processes.insert((*owner, task.pid), seat.job);
            }
        }
        seating
    }

    pub fn listen(&mut self) -> Result<()> {
        self.owners.as_mut().map_or(Ok(()), |owners| owners.listen(&mut self.roster))
    }

    /// Frees the slots of the threads that have gone, and says which are live.
    pub fn reap(&mut self) -> Result<Census> {
        let census = self.slots.census()?;
        self.listen()?;
        for &(slot, owner) in &census.done {
            let change = self.slots.reap(slot, self.seat(owner))?;
            self.waiting.extend(change);
        }
        Ok(census)
    }

    /// A process was moved. If that was into a slot that had emptied, it starts a new job, which
    /// also has every process born since. Call for each move in turn: many jobs may have followed.
    /// Returns whether the slot had emptied.
    pub fn entered(&mut self, &Bell { time_ns, tgid, owner, .. }: &Bell) -> Result<bool> {
        let job = self.seat(owner).job;
        if !self.roster.may_be_over(job) {
            return Ok(false);
        }
        let census = self.reap()?;
        let is_older = |pid: u32, process_start: u64| pid != tgid && process_start < time_ns;
        let stays = |&(slot, owner): &(u32, Owner)| {
            let (pid, process_start) = self.slots.process(slot);
            self.seat(owner).job == job && is_older(pid, process_start)
        };
        if census.live.iter().any(stays) {
            return Ok(false);
        }
        let is_of_job = |change: &Change| change.seat.job == job && !change.is_bucket();
        let was_there = |change: &Change| is_older(change.task.pid, change.task.process_start);
        let had_threads = self.waiting.iter().any(|change| is_of_job(change) && was_there(change));
        for (owner, seat) in self.seats().into_iter().filter(|(_, seat)| seat.job == job) {
            self.waiting.extend(self.slots.read_buckets(owner, seat));
        }
        self.roster.entered(job, had_threads, Duration::from_nanos(time_ns));
        for at in 0..self.waiting.len() {
            let change = &self.waiting[at];
            let seat = self.seat(change.owner);
            if is_of_job(change) && !was_there(change) && seat.job != job {
                let change = &mut self.waiting[at];
                (change.seat, change.is_new) = (seat, true);
                (change.task.id, change.task.job) = (self.slots.new_id(), seat.job);
            }
        }
        Ok(true)
    }

    /// The run begins: takes what has been counted so far as the baseline.
    pub fn begin(&mut self) -> Result<()> {
        let census = self.reap()?;
        self.waiting.clear();
        for (owner, _) in self.seats() {
            self.slots.read_buckets(owner, UNWATCHED).for_each(drop);
        }
        let turn = Turn { seat: UNWATCHED, passed: Duration::ZERO, busiest: 0.0, all: true };
        for (slot, _) in census.live {
            self.slots.read_thread(slot, &turn)?;
        }
        self.slots.begin();
        self.roster.begin();
        Ok(())
    }

    /// Reads the jobs that are due after an interval of this `length`, which the flush at `flushed`
    /// ended. Returns their changes, and the owners to [recycle](Self::recycle) afterwards.
    pub fn gather(
        &mut self,
        length: Duration,
        flushed: Duration,
        last: bool,
    ) -> Result<(Vec<Change>, Vec<Owner>)> {
        let census = self.reap()?;
        self.roster.listen();
        let closing = match &mut self.owners {
            Some(owners) => owners.settle(&census, flushed, last, &mut self.roster)?,
            None => Vec::new(),
        };
        let seats = self.seats();
        self.choose(&census, &seats, &closing, length, last);

        let mut changes = std::mem::take(&mut self.waiting);
        let mut turns = vec![None; seats.last().map_or(0, |(owner, _)| *owner as usize + 1)];
        for (owner, seat) in seats {
            let (passed, busiest) = match self.jobs.get(&seat.job) {
                Some(book) if book.is_due => (book.passed, book.busiest),
                Some(_) => continue,
                None => (length, 0.0),
            };
            turns[owner as usize] = Some((Turn { seat, passed, busiest, all: last }, 0.0_f64));
            changes.extend(self.slots.read_buckets(owner, seat));
        }
        for &(slot, owner) in &census.live {
            let Some(Some((turn, busiest))) = turns.get_mut(owner as usize) else { continue };
            let (change, activity) = self.slots.read_thread(slot, turn)?;
            changes.extend(change);
            *busiest = busiest.max(activity);
        }
        self.jobs.values_mut().filter(|book| book.is_due).for_each(|book| book.busiest = 0.0);
        for (turn, busiest) in turns.into_iter().flatten() {
            self.jobs
                .entry(turn.seat.job)
                .and_modify(|book| book.busiest = book.busiest.max(busiest));
        }
        changes.retain(|change| change.seat != UNWATCHED);
        Ok((changes, closing))
    }

    fn choose(
        &mut self,
        census: &Census,
        seats: &[(Owner, JobRef)],
        closing: &[Owner],
        length: Duration,
        last: bool,
    ) {
        let is_crowd = self.owners.is_some() && self.roster.ids().len() > CROWD && !last;
        for job in self.roster.ids() {
            let book = self.jobs.entry(job).or_default();
            (book.passed, book.threads, book.runtime_ns) = (book.passed + length, 0, 0);
            book.is_due = !is_crowd || self.roster.has_news(job);
        }
        for (owner, seat) in seats {
            let Some(book) = self.jobs.get_mut(&seat.job) else { continue };
            book.threads += census.threads(*owner);
            book.runtime_ns = book.runtime_ns.wrapping_add(census.runtime_ns(*owner));
            book.is_due |= closing.binary_search(owner).is_ok();
        }
        for change in &self.waiting {
            self.jobs.entry(change.seat.job).and_modify(|book| book.is_due = true);
        }
        for book in self.jobs.values_mut() {
            let ran = Duration::from_nanos(book.runtime_ns.abs_diff(book.runtime_read_ns));
            book.is_due |= ran >= length / QUIET_BELOW;
        }
        let mut quiet: Vec<_> = self.jobs.values_mut().filter(|book| !book.is_due).collect();
        if quiet.len() > QUIET_AT_ONCE {
            quiet.select_nth_unstable_by_key(QUIET_AT_ONCE, |book| Reverse(book.passed));
        }
        quiet.into_iter().take(QUIET_AT_ONCE).for_each(|book| book.is_due = true);
    }

    /// Fills in the interval's jobs, parts and tasks. Returns the sum of all jobs.
    pub fn enter(
        &mut self,
        mut changes: Vec<Change>,
        (layout, running): (&Layout, &[Running]),
        now: Duration,
        Interval { started, tasks, sample, after, .. }: &mut Interval,
    ) -> Counts {
        let mut all = layout.zero();
        let zero = layout.zero();
        changes.sort_by_key(|change| (change.seat.job, change.owner, change.role != Role::Pool));
        let mut changes = changes.into_iter().peekable();
        let due: Vec<_> =
            self.jobs.iter().filter(|(_, book)| book.is_due).map(|(job, _)| *job).collect();
        for job in due {
            let mut own: Vec<_> =
                std::iter::from_fn(|| changes.next_if(|change| change.seat.job == job)).collect();
            let sums = self.add_up(job, &mut own, layout, now);
            let book = self.jobs.entry(job).or_default();
            (book.passed, book.runtime_read_ns) = (Duration::ZERO, book.runtime_ns);
            if book.threads == 0 {
                self.roster.emptied(job, now);
            }
            let Stint { announced, elapsed, ended } = self.roster.report(job, now);
            started.extend(announced);
            for (id, time) in elapsed {
                let mut readings = layout.readings(sums.get(&id).unwrap_or(&zero), running);
                let nanoseconds = [u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)];
                // An empty span would say that it is not measured.
                let span = time.max(Duration::from_nanos(1));
                readings.extend(self.elapsed.as_ref().map(|own| reading(own, span, &nanoseconds)));
                if id == job { &mut sample.jobs } else { &mut sample.parts }.push((id, readings));
            }
            sums.get(&job).into_iter().for_each(|sum| all.add(sum));
            for Change { role, mut task, mut is_new, counts, .. } in own {
                if matches!(role, Role::Pool | Role::Overflow) {
                    let id = &mut book.buckets[usize::from(role == Role::Overflow)];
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
            if !self.roster.has(job) {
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
        for of_owner in changes.chunk_by_mut(|a, b| a.owner == b.owner) {
            let pools = of_owner.partition_point(|change| change.role == Role::Pool);
            let (pools, threads) = of_owner.split_at_mut(pools);
            let mut threads: Vec<_> = threads.iter_mut().map(|change| &mut change.counts).collect();
            for pool in pools {
                pool::share_out(layout, &mut pool.counts, &mut threads);
            }
        }
        changes.retain(|change| change.role != Role::Pool || !change.counts.is_zero());
        let book = self.jobs.entry(job).or_default();
        blocked::excuse_helpers(changes, book.busiest, book.passed.as_nanos() as f64);

        if self.owners.is_some() {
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
            let part = self.roster.meet(job, &thread, change.is_new).or(change.seat.part);
            for id in [job].into_iter().chain(part) {
                sums.entry(id).or_insert_with(|| layout.zero()).add(&change.counts);
            }
        }
        for Change { task, role, .. } in changes {
            if *role == Role::Exited && task.tid == task.pid {
                self.roster.process_ended(job, task.pid, now);
            }
        }
        sums
    }

    pub fn recycle(&mut self, closing: &[Owner]) -> Result<()> {
        self.owners.as_mut().map_or(Ok(()), |owners| owners.recycle(closing, &mut self.roster))
    }
}
