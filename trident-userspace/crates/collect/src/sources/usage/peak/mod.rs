//! A job's peak memory: anonymous and shared pages, each counted once, and no page cache.
//!
//! Its level is read once an interval, from its cgroup or else from its processes. What happened in
//! between is inferred from the kernel's high-water marks and the job's page faults.

mod bounds;
mod growth;
mod processes;
mod resident;
mod sharing;

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use trident_symbols::BlockingPool;

pub use self::{
    bounds::Life,
    growth::{HugePageCounters, HugePages},
    resident::{Look, Resident, is_forked, threads},
};
use self::{
    bounds::{Level, Peak, believed},
    growth::Growth,
    processes::Processes,
    sharing::{Shares, Walker},
};
use super::memory::Charge;
use crate::sources::kept::Kept;

/// A doubt of fewer bytes is not worth resolving.
const NEGLIGIBLE: u64 = 1 << 20;
/// Nor is one of less than one part in so many.
const PRECISION: u64 = 32;
/// A walk tells little while processes are mapping shared memory, so a bound waits for so many.
const MAX_ATTEMPTS: u32 = 4;
/// How long the end of a run waits for a walk of page tables.
const LAST_WALK_WAIT: Duration = Duration::from_millis(500);

/// An address space that was given up, by an exit or an exec.
#[derive(Clone, Copy, Debug)]
pub struct EndedSpace {
    pub pid: u32,
    /// The most bytes that were resident, pages of files included.
    pub high_water: u64,
    /// The bytes that were resident at its end: of files, and of the rest.
    pub files: u64,
    pub held: u64,
    /// The shared part of `held`.
    pub shmem: u64,
    /// It began as a copy of the parent's.
    pub is_forked: bool,
    /// In its process's whole life, where the samples do not tell them.
    pub faults: Option<u64>,
    /// Its process's.
    pub life: Life,
}

/// What the peaks of all jobs rest on.
pub struct Context {
    counters: HugePageCounters,
    /// At the start of this interval and, once a job has asked, at its end.
    huge_before: HugePages,
    huge: Option<HugePages>,
    walker: Walker,
    errands: BlockingPool,
    meminfo: Option<Kept>,
    /// The node's shared memory when the run began.
    shmem_before: u64,
    /// Of the run, in clock ticks since boot.
    start: u64,
    is_last: bool,
}

impl Context {
    pub fn open() -> Self {
        let counters = HugePageCounters::open();
        let meminfo = Kept::open("/proc/meminfo".into());
        Self {
            shmem_before: shmem(meminfo.as_ref()),
            meminfo,
            errands: BlockingPool::default(),
            huge_before: counters.read(),
            huge: None,
            counters,
            walker: Walker::default(),
            start: sys::since_boot_ns() / (1_000_000_000 / procfs::ticks_per_second()),
            is_last: false,
        }
    }

    pub fn next_interval(&mut self, is_last: bool) {
        self.is_last = is_last;
        self.huge_before = self.huge.take().unwrap_or(self.huge_before);
    }

    fn huge(&mut self) -> HugePages {
        *self.huge.get_or_insert_with(|| self.counters.read())
    }
}

fn shmem(meminfo: Option<&Kept>) -> u64 {
    meminfo.and_then(|file| resident::bytes(&file.text()?, "Shmem:")).unwrap_or(0)
}

/// A walk that was asked for. The upper bound waits for it, as a summary cannot take one back.
struct Walk {
    answer: Receiver<Shares>,
    processes: Vec<(u32, Look)>,
    /// How far above its level at that look the job can have been before, and can have grown since.
    excess: u64,
    growth: u64,
    /// How much the job can have given back since that look.
    released: u64,
    /// The upper bound without the answer.
    most: u64,
    /// How many walks before this one left that bound wide.
    attempts: u32,
}

pub struct Tracker {
    pub processes: Processes,
    /// Since the last look; `None` if they are not counted.
    faults: Option<u64>,
    /// The node's huge pages at the last look.
    huge_bytes: u64,
    level: Level,
    /// At the last look, and `None` before the first at an older job.
    charge: Option<Charge>,
    walk: Option<Walk>,
    /// From `getrusage`, which tells only the highest mark, and that long after it was reached.
    pub highest_mark: Option<u64>,
    /// The most bytes that looks within this interval allow.
    pub ceiling: Option<u64>,
    /// What it has written to no disk, in all.
    pub written: u64,
    /// The highest bound that has been reported, and the highest that faults alone gave.
    reported: u64,
    possible: Growth,
}

/// In bytes.
pub struct Reported {
    /// What its processes hold, unless a cgroup tells.
    pub of_processes: Option<u64>,
    pub least: u64,
    pub likely: u64,
    /// A later interval has it, if this one does not.
    pub most: Option<u64>,
}

impl Tracker {
    /// For a job that held nothing when this interval began.
    pub fn new(context: &Context) -> Self {
        Self {
            processes: Processes::default(),
            faults: Some(0),
            huge_bytes: context.huge_before.bytes,
            level: Level::default(),
            charge: Some(Charge::default()),
            walk: None,
            highest_mark: None,
            ceiling: None,
            written: 0,
            reported: 0,
            possible: Growth::default(),
        }
    }

    /// For a job that was there before: what the first look finds is no growth.
    pub fn of_older_job(context: &Context) -> Self {
        Self { charge: None, ..Self::new(context) }
    }

    pub fn add_faults(&mut self, faults: Option<u64>) {
        self.faults = self.faults.zip(faults).map(|(sum, more)| sum + more);
    }

    /// Ends a stretch of time. `charge` is its cgroup's, if that has the memory controller.
    pub fn look(
        &mut self,
        charge: Option<Charge>,
        is_over: bool,
        context: &mut Context,
    ) -> Reported {
        let finished = self.take_walk(Duration::ZERO);
        let total = if self.faults == Some(0) { None } else { Some(context.huge()) };
        let huge = total.map_or(HugePages::default(), |total| {
            let before = std::mem::replace(&mut self.huge_bytes, total.bytes);
            HugePages { bytes: total.bytes.saturating_sub(before), ..total }
        });
        // A cgroup's level needs none of its processes, only its spikes do.
        let each = self.level.most / PRECISION / (self.processes.len() as u64 + 1);
        // Without a fault nothing has grown, and what has shrunk can wait until something does.
        let is_still = self.faults == Some(0);
        let threshold = if charge.is_some() { each.max(NEGLIGIBLE) } else { is_still.into() };
        let changes = self.processes.look(threshold, huge, context.start, &mut context.errands);
        let faults = self.faults.replace(0).map(|all| all.max(changes.faults_of_live));
        let growth = huge.growth(faults);
        let unseen = huge.growth(Some(faults.map_or(0, |all| all.saturating_sub(changes.faults))));

        let mut now = charge.map_or_else(
            || self.processes.level(),
            |charge| Level { least: charge.held, most: charge.held },
        );
        let before = if self.charge.is_none() { now } else { self.level };
        let by_faults = before.most.saturating_add(growth.at_most);
        now.most = now.most.min(by_faults).max(now.least);
        self.possible.in_pages = self.possible.in_pages.max(before.most + growth.in_pages);
        self.possible.at_most = self.possible.at_most.max(by_faults);

        let (least, likely) = bounds::least_and_likely(before, now, &changes.all);
        let excess = bounds::excess(&changes.all) + unseen.at_most;
        let by_looks = self.ceiling.take().unwrap_or(u64::MAX);
        let most = by_faults.min(by_looks).min(now.most + excess).max(before.least).max(likely);
        let mut peak = Peak { least, likely, most };
        if let Some((earlier, charge)) = self.charge.zip(charge) {
            narrow(&mut peak, earlier, charge);
        }
        (self.level, self.charge) = (now, Some(charge.unwrap_or_default()));

        let mut owed = finished.as_ref().map(|walk| walk.most);
        if let Some(walk) = &mut self.walk {
            walk.growth = walk.growth.saturating_add(growth.at_most);
            walk.released += excess;
            walk.most = walk.most.max(peak.most);
        } else if !is_over && let Some(mut walk) = self.start_walk(excess, peak.most, context) {
            let is_wide = |old: &Walk| old.most > now.least + now.least / PRECISION;
            if let Some(old) = finished.filter(|old| is_wide(old) && old.attempts < MAX_ATTEMPTS) {
                walk.excess += old.excess + old.released;
                (walk.most, walk.attempts, owed) =
                    (walk.most.max(old.most), old.attempts + 1, None);
            }
            self.walk = Some(walk);
        }
        if context.is_last || is_over {
            let wait = if is_over { Duration::ZERO } else { LAST_WALK_WAIT };
            let walk = self.take_walk(wait).or_else(|| self.walk.take());
            peak.most = walk.map_or(peak.most, |walk| walk.most);
            peak.least = peak.least.max(self.level.least);
        }
        // This interval's bound waits. An earlier one's does not, as walk may follow walk.
        let waits = self.walk.as_ref().is_some_and(|walk| walk.most > self.reported);
        let most = if waits { owed } else { owed.max(Some(peak.most)) };
        let unmapped = if charge.is_some() { Level::default() } else { self.unmapped(context) };
        if unmapped.least != 0 {
            peak.likely = peak.likely.max(now.least + unmapped.least);
        }
        self.report(peak, most.map(|most| most.saturating_add(unmapped.most)), charge)
    }

    /// The shared memory that it probably holds in no process's page tables, and the most that it
    /// can: files of `tmpfs` that it wrote, and areas that were filled by processes that have gone.
    /// Only a cgroup knows whose those are, so this goes by the growth of the node's total.
    fn unmapped(&self, context: &Context) -> Level {
        let possible = self.written + self.processes.released_shmem;
        if possible < NEGLIGIBLE {
            return Level::default();
        }
        let mapped = self.processes.live().map(|(_, look)| look.resident.shmem).max().unwrap_or(0);
        let grown = shmem(context.meminfo.as_ref()).saturating_sub(context.shmem_before + mapped);
        let most = grown.min(possible);
        Level { least: if grown.abs_diff(possible) < possible / 16 { most } else { 0 }, most }
    }

    /// Unless the level is clear without one, or it is too soon.
    fn start_walk(&self, excess: u64, most: u64, context: &mut Context) -> Option<Walk> {
        if self.level.most - self.level.least <= (self.level.most / PRECISION).max(NEGLIGIBLE) {
            return None;
        }
        let small = self.level.most / 100 / self.processes.len() as u64;
        let processes: Vec<_> = self.processes.live().collect();
        let large = processes.iter().filter(|(_, look)| look.resident.held() >= small);
        let answer = context.walker.ask(large.copied().collect())?;
        Some(Walk { answer, processes, excess, growth: 0, released: 0, most, attempts: 0 })
    }

    fn report(&mut self, mut peak: Peak, most: Option<u64>, charge: Option<Charge>) -> Reported {
        let seen = self.processes.highest;
        if let Some(mark) = self.highest_mark.take().filter(|mark| *mark > seen.high_water) {
            let believed = |possible| believed(mark - seen.files.min(mark), possible).unwrap_or(0);
            peak.least = peak.least.max(believed(self.possible.in_pages));
            peak.likely = peak.likely.max(believed(self.possible.at_most));
        }
        let likely = peak.likely.max(peak.least);
        let most = most.map(|most| most.max(likely));
        self.reported = self.reported.max(most.unwrap_or(0));
        Reported {
            of_processes: charge.is_none().then_some(self.level.least),
            least: peak.least,
            // Its processes came and went unseen, but they did hold something.
            likely: if likely == 0 {
                most.unwrap_or(0).min(self.possible.in_pages)
            } else {
                likely
            },
            most,
        }
    }

    /// If the walk has ended, narrows the level and the upper bound that waited for it.
    fn take_walk(&mut self, wait: Duration) -> Option<Walk> {
        let answer = self.walk.as_ref()?.answer.recv_timeout(wait);
        let mut walk = self.walk.take_if(|_| !matches!(answer, Err(RecvTimeoutError::Timeout)))?;
        let Ok(shares) = answer else { return Some(walk) };
        self.processes.set_shares(&walk.processes, &shares);
        let most = |(pid, look): &(u32, Look)| {
            shares.get(pid).map_or(look.resident.held(), |share| share.most)
        };
        let then: u64 = walk.processes.iter().map(most).sum();
        self.level.least = self.level.least.max(self.processes.level().least);
        self.level.most =
            self.level.most.min(then.saturating_add(walk.growth)).max(self.level.least);
        walk.most = walk.most.min(then.saturating_add(walk.excess.max(walk.growth)));
        Some(walk)
    }
}

/// Narrows `peak` by the cgroup's own mark, which knows whether spikes coincided, but counts the
/// page cache and the kernel's memory too.
fn narrow(peak: &mut Peak, before: Charge, now: Charge) {
    let Some(mark) = now.high_water else { return };
    // Near a limit the cache may have made room, and come back.
    let cache = if now.is_near_limit { 0 } else { before.other.min(now.other) };
    if mark > before.high_water.unwrap_or(0) {
        let held = mark.saturating_sub(before.other.max(now.other));
        // More than its processes can have held was a file that has been deleted since.
        if held <= peak.most + peak.most / PRECISION {
            peak.likely = peak.likely.max(held.min(peak.most));
        }
    }
    if !now.is_stale {
        peak.most = peak.most.min(mark.saturating_sub(cache)).max(peak.likely);
    }
}
