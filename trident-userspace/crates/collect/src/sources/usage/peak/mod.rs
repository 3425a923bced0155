//! A job's peak memory: anonymous and shared pages, each counted once, and no page cache.
//!
//! The level is read once an interval, from the job's cgroup or else from its processes. What
//! happened in between is inferred from the kernel's high-water marks and the job's page faults.

mod bounds;
mod growth;
mod processes;
mod resident;
mod sharing;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use trident_symbols::BlockingPool;

pub use self::bounds::Lifetime;
use self::bounds::{Level, Peak, believed};
use self::growth::Growth;
pub use self::growth::{HugePageCounters, HugePages};
use self::processes::Processes;
use self::resident::ProcessMemory;
pub use self::resident::{Resident, is_forked};
use self::sharing::{Shares, Walker};
use super::memory::Charge;
use crate::sources::kernel_file::KernelFile;

/// An uncertainty of fewer bytes is not worth resolving.
const NEGLIGIBLE: u64 = 1 << 20;
/// An uncertainty of less than one part in this many is not worth resolving either.
const PRECISION: u64 = 32;
/// A walk tells little while processes are mapping shared memory, so a bound waits for this many.
const MAX_ATTEMPTS: u32 = 4;
/// How long the end of a run waits for a walk of page tables.
const LAST_WALK_WAIT: Duration = Duration::from_millis(500);

/// An address space that was given up, by an exit or an exec.
#[derive(Clone, Copy, Debug)]
pub struct EndedSpace {
    pub pid: u32,
    /// The most bytes that were ever resident, pages of files included: `VmHWM`.
    pub high_water: u64,
    /// The bytes that were resident at the end: `RssFile`, and `RssAnon` with `RssShmem`.
    pub files: u64,
    pub held: u64,
    /// `RssShmem` alone.
    pub shmem: u64,
    /// It came from a fork and not from an exec, so it began with its parent's pages and mark.
    pub is_forked: bool,
    /// The faults in the process's whole life, if the samples do not give them.
    pub faults: Option<u64>,
    pub life: Lifetime,
}

/// The state that all jobs' trackers share.
pub struct Context {
    counters: HugePageCounters,
    /// The node's huge pages at the start of this interval and, once a job has asked, at its end.
    huge_before: HugePages,
    huge: Option<HugePages>,
    walker: Walker,
    pool: BlockingPool,
    meminfo: Option<KernelFile>,
    /// The node's shared memory when the run began.
    shmem_before: u64,
    /// The start of the run, in clock ticks since boot.
    start: u64,
    is_last: bool,
}

impl Context {
    pub fn open() -> Self {
        let counters = HugePageCounters::open();
        let meminfo = KernelFile::open("/proc/meminfo".into());
        Self {
            shmem_before: shmem(meminfo.as_ref()),
            meminfo,
            pool: BlockingPool::default(),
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

fn shmem(meminfo: Option<&KernelFile>) -> u64 {
    meminfo.and_then(|file| resident::bytes(&file.text()?, "Shmem:")).unwrap_or(0)
}

/// A pending walk of page tables. The upper bound waits for it, as a summary cannot lower a bound.
struct Walk {
    answer: Receiver<Shares>,
    processes: Vec<(u32, ProcessMemory)>,
    /// How far above its level at the request the job can have been before, and have grown since.
    excess: u64,
    growth: u64,
    /// How much the job can have given back since the request.
    released: u64,
    /// The upper bound without the answer.
    most: u64,
    /// How many earlier walks left that bound wide.
    attempts: u32,
}

#[derive(Default)]
pub struct Tracker {
    pub processes: Processes,
    /// The job's faults since the last update; `None` if they are not counted.
    faults: Option<u64>,
    /// The node's huge pages at the last update.
    huge_bytes: u64,
    level: Level,
    /// The charge at the last update. `None` before the first update of a job older than the run.
    charge: Option<Charge>,
    walk: Option<Walk>,
    /// From `getrusage`, which gives only the highest mark, and only long after it was reached.
    pub highest_mark: Option<u64>,
    /// The upper bound from the sampler's scans in this interval, in bytes.
    pub ceiling: Option<u64>,
    /// The bytes that the job has written to anything but a disk.
    pub written: u64,
    /// The highest bound that has been reported, and the highest that faults alone gave.
    reported: u64,
    possible: Growth,
}

/// In bytes.
pub struct Reported {
    /// What the job's processes hold, if no cgroup gives the level.
    pub of_processes: Option<u64>,
    pub least: u64,
    pub likely: u64,
    /// `None` if the upper bound waits for a walk, and will come in a later interval.
    pub most: Option<u64>,
}

impl Tracker {
    /// For a job that held nothing when this interval began.
    pub fn new(context: &Context) -> Self {
        let (huge_bytes, charge) = (context.huge_before.bytes, Some(Charge::default()));
        Self { faults: Some(0), huge_bytes, charge, ..Self::default() }
    }

    /// For a job that is older than the run. What the first update finds is not growth.
    pub fn of_older_job(context: &Context) -> Self {
        Self { charge: None, ..Self::new(context) }
    }

    pub fn add_faults(&mut self, faults: Option<u64>) {
        self.faults = self.faults.zip(faults).map(|(sum, more)| sum + more);
    }

    /// Ends an interval. `charge` is the job's cgroup's, if that has the memory controller.
    pub fn update(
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
        // With a cgroup the processes are needed only for spikes, so small growth is not read.
        let each = self.level.most / PRECISION / (self.processes.len() as u64 + 1);
        // Without a fault nothing has grown, and a shrinkage can wait until something does.
        let is_still = self.faults == Some(0);
        let threshold = if charge.is_some() { each.max(NEGLIGIBLE) } else { is_still.into() };
        let changes = self.processes.update(threshold, huge, context.start, &mut context.pool);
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
        let by_scans = self.ceiling.take().unwrap_or(u64::MAX);
        let most = by_faults.min(by_scans).min(now.most + excess).max(before.least).max(likely);
        let mut peak = Peak { least, likely, most };
        if let Some((earlier, charge)) = self.charge.zip(charge) {
            narrow(&mut peak, earlier, charge);
        }
        (self.level, self.charge) = (now, Some(charge.unwrap_or_default()));

        let mut delayed = finished.as_ref().map(|walk| walk.most);
        if let Some(walk) = &mut self.walk {
            walk.growth = walk.growth.saturating_add(growth.at_most);
            walk.released += excess;
            walk.most = walk.most.max(peak.most);
        } else if !is_over && let Some(mut walk) = self.start_walk(excess, peak.most, context) {
            let is_wide = |old: &Walk| old.most > now.least + now.least / PRECISION;
            if let Some(old) = finished.filter(|old| is_wide(old) && old.attempts < MAX_ATTEMPTS) {
                walk.excess += old.excess + old.released;
                (walk.most, walk.attempts, delayed) =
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
        // Only this interval's bound waits for the walk, since walks may follow each other forever.
        let waits = self.walk.as_ref().is_some_and(|walk| walk.most > self.reported);
        let most = if waits { delayed } else { delayed.max(Some(peak.most)) };
        let unmapped = if charge.is_some() { Level::default() } else { self.unmapped(context) };
        if unmapped.least != 0 {
            peak.likely = peak.likely.max(now.least + unmapped.least);
        }
        self.report(peak, most.map(|most| most.saturating_add(unmapped.most)), charge)
    }

    /// The shared memory that the job probably holds in no process's page tables, and an upper
    /// bound: `tmpfs` files that it wrote, and areas that were filled by processes that have
    /// exited. Only a cgroup knows whose those are, so this goes by the growth of the node's total.
    fn unmapped(&self, context: &Context) -> Level {
        let possible = self.written + self.processes.released_shmem;
        if possible < NEGLIGIBLE {
            return Level::default();
        }
        let mapped =
            self.processes.live().map(|(_, memory)| memory.resident.shmem).max().unwrap_or(0);
        let grown = shmem(context.meminfo.as_ref()).saturating_sub(context.shmem_before + mapped);
        let most = grown.min(possible);
        Level { least: if grown.abs_diff(possible) < possible / 16 { most } else { 0 }, most }
    }

    /// Requests a walk, unless the level is clear without one or it is too soon for another.
    fn start_walk(&self, excess: u64, most: u64, context: &mut Context) -> Option<Walk> {
        if self.level.most - self.level.least <= (self.level.most / PRECISION).max(NEGLIGIBLE) {
            return None;
        }
        let small = self.level.most / 100 / self.processes.len() as u64;
        let processes: Vec<_> = self.processes.live().collect();
        let large = processes.iter().filter(|(_, memory)| memory.resident.held() >= small);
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
        // If the job's processes started and exited unseen, they still held something.
        let unseen = most.unwrap_or(0).min(self.possible.in_pages);
        let likely = if likely == 0 { unseen } else { likely };
        let of_processes = charge.is_none().then_some(self.level.least);
        Reported { of_processes, least: peak.least, likely, most }
    }

    /// If the walk has ended, narrows the level and the upper bound that waited for it.
    fn take_walk(&mut self, wait: Duration) -> Option<Walk> {
        let answer = self.walk.as_ref()?.answer.recv_timeout(wait);
        let mut walk = self.walk.take_if(|_| !matches!(answer, Err(RecvTimeoutError::Timeout)))?;
        let Ok(shares) = answer else { return Some(walk) };
        self.processes.set_shares(&walk.processes, &shares);
        let most = |(pid, memory): &(u32, ProcessMemory)| {
            shares.get(pid).map_or(memory.resident.held(), |share| share.most)
        };
        let then: u64 = walk.processes.iter().map(most).sum();
        self.level.least = self.level.least.max(self.processes.level().least);
        self.level.most =
            self.level.most.min(then.saturating_add(walk.growth)).max(self.level.least);
        walk.most = walk.most.min(then.saturating_add(walk.excess.max(walk.growth)));
        Some(walk)
    }
}

/// Narrows `peak` by the cgroup's high-water mark, which knows whether spikes coincided, but counts
/// the page cache and the kernel's memory too.
fn narrow(peak: &mut Peak, before: Charge, now: Charge) {
    let Some(mark) = now.high_water else { return };
    // Near a limit, the page cache may have been reclaimed and then have grown again.
    let cache = if now.is_near_limit { 0 } else { before.other.min(now.other) };
    if mark > before.high_water.unwrap_or(0) {
        let held = mark.saturating_sub(before.other.max(now.other));
        // A mark above what the processes can have held came from a file that was deleted since.
        if held <= peak.most + peak.most / PRECISION {
            peak.likely = peak.likely.max(held.min(peak.most));
        }
    }
    if !now.is_stale {
        peak.most = peak.most.min(mark.saturating_sub(cache)).max(peak.likely);
    }
}
