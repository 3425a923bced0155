//! A job's processes, and how their memory has changed since the last update.

use std::collections::HashMap;

use trident_symbols::BlockingPool;

use super::EndedSpace;
use super::bounds::{Change, Level, Lifetime};
use super::growth::HugePages;
use super::resident::{ProcessMemory, Resident};
use super::sharing::{self, Share, Shares};

#[derive(Default)]
struct Process {
    last: Option<ProcessMemory>,
    share: Option<Share>,
    /// Set if the process has run since `last`.
    activity: Option<Activity>,
    /// The process could not be read any more, and its end has not been reported yet.
    is_gone: bool,
    start_ns: u64,
}

#[derive(Clone, Copy)]
struct Activity {
    /// `None` if faults are not counted.
    faults: Option<u64>,
    lost_a_thread: bool,
    lost_main_thread: bool,
}

#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<u32, Process>,
    ended: Vec<EndedSpace>,
    /// The process that had the highest mark.
    pub highest: Resident,
    /// All the shared memory that the processes have unmapped or exited with. It may still exist.
    pub released_shmem: u64,
}

/// What an update of a job's processes found.
#[derive(Default)]
pub struct Changes {
    pub all: Vec<Change>,
    /// The faults that the changes account for. An exec's count for both the old space and the new.
    pub faults: u64,
    pub faults_of_live: u64,
}

impl Processes {
    /// Adds an existing process, which may not run for a long time. Returns whether it is new.
    pub fn add(&mut self, pid: u32) -> bool {
        let is_new = !self.by_pid.contains_key(&pid);
        self.ran(pid, None, None);
        is_new
    }

    /// `exited` is the thread that ran, if it has left the job.
    pub fn ran(&mut self, pid: u32, faults: Option<u64>, exited: Option<u32>) {
        let none = Activity { faults: Some(0), lost_a_thread: false, lost_main_thread: false };
        let activity = self.by_pid.entry(pid).or_default().activity.get_or_insert(none);
        activity.faults = activity.faults.zip(faults).map(|(sum, more)| sum + more);
        activity.lost_a_thread |= exited.is_some();
        activity.lost_main_thread |= exited == Some(pid);
    }

    pub fn started(&mut self, pid: u32, start_ns: u64) {
        self.by_pid.entry(pid).or_default().start_ns = start_ns;
    }

    pub fn ended(&mut self, space: EndedSpace) {
        self.released_shmem += space.shmem;
        self.ended.push(space);
    }

    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn live(&self) -> impl Iterator<Item = (u32, ProcessMemory)> {
        let live = self.by_pid.iter().filter(|(_, process)| !process.is_gone);
        live.filter_map(|(pid, process)| Some((*pid, process.last?)))
    }

    pub fn level(&self) -> Level {
        let live = self.by_pid.values().filter(|process| !process.is_gone);
        sharing::level(live.filter_map(|process| Some((process.last?, process.share))))
    }

    /// Replaces all shares with those that a walk found for the processes as they were `then`.
    pub fn set_shares(&mut self, then: &[(u32, ProcessMemory)], shares: &Shares) {
        self.by_pid.values_mut().for_each(|process| process.share = None);
        for (pid, then) in then {
            if let Some(process) = self.by_pid.get_mut(pid)
                && process.last.is_some_and(|last| is_same_space(then, &last))
            {
                process.share = shares.get(pid).copied();
            }
        }
    }

    /// Reads the processes that may have grown by `threshold` bytes or more. The run began at
    /// `start`, in clock ticks since boot.
    pub fn update(
        &mut self,
        threshold: u64,
        huge: HugePages,
        start: u64,
        pool: &mut BlockingPool,
    ) -> Changes {
        let mut sizes: Vec<_> = self.live().map(|(_, memory)| memory.resident.anonymous).collect();
        let shmem = self.live().map(|(_, memory)| memory.resident.shmem).max().unwrap_or(0);
        let ended = std::mem::take(&mut self.ended);
        let ended: Vec<_> = ended.into_iter().map(|space| self.take_ended(space)).collect();

        let is_due = |process: &Process| {
            process.activity.is_some_and(|activity| {
                huge.growth(activity.faults).at_most >= threshold
                    || activity.lost_a_thread && process.last.is_some()
            })
        };
        let due = self.by_pid.iter().filter(|(_, process)| is_due(process)).map(|(pid, _)| *pid);
        let memories = read_all(due.collect(), pool);

        let mut changes = Changes::default();
        self.by_pid.retain(|pid, process| {
            let Some(activity) = process.activity else { return !process.is_gone };
            if !is_due(process) {
                return !activity.lost_a_thread;
            }
            // The read timed out, so the process stays due.
            let Some(memories) = &memories else { return true };
            // A main thread that has left the job and still lives was moved, with its process.
            let was_moved = |now: &ProcessMemory| activity.lost_main_thread && now.tid == *pid;
            let Some(now) = memories.get(pid).copied().filter(|now| !was_moved(now)) else {
                if let Some(last) = process.last.filter(|_| !process.is_gone) {
                    changes.all.push(Change { before: last.resident.held(), ..Change::default() });
                }
                let was_gone = std::mem::replace(&mut process.is_gone, true);
                return !was_gone && !activity.lost_a_thread;
            };
            let last = process.last.replace(now).filter(|last| is_same_space(last, &now));
            let (last, faults) = match last {
                Some(last) => (Some(last), Some(now.faults.saturating_sub(last.faults))),
                // A mark from before the run is not the run's peak.
                None if now.start < start && huge.growth(activity.faults).in_pages == 0 => {
                    (Some(now), Some(0))
                }
                None if now.start < start => (None, activity.faults),
                None => (None, Some(now.faults)),
            };
            process.share = process.share.filter(|_| last.is_some());
            self.released_shmem +=
                last.map_or(0, |last| last.resident.shmem.saturating_sub(now.resident.shmem));
            (process.activity, process.is_gone) = (None, false);
            let inherited = if last.is_none() && now.is_forked { now.resident.held() } else { 0 };
            let change = change(last.map(|last| last.resident), now.resident, shmem);
            let fresh = if last.is_none() && !now.is_forked { now.resident.anonymous } else { 0 };
            let life = Lifetime { start: process.start_ns, ..Lifetime::default() };
            changes.push(Change { inherited, life, fresh, ..change }, faults, huge);
            self.highest = std::cmp::max_by_key(self.highest, now.resident, |one| one.high_water);
            true
        });

        changes.faults_of_live = changes.faults;
        sizes.extend(self.live().map(|(_, memory)| memory.resident.anonymous));
        sizes.sort_unstable();
        for (space, last, faults) in ended {
            let end =
                Resident { high_water: space.high_water, files: space.files, ..<_>::default() };
            let EndedSpace { held: held_at_end, is_forked, life, .. } = space;
            let mut change = Change { held_at_end, is_forked, life, ..change(last, end, shmem) };
            if space.is_forked && last.is_none() {
                // Assume that its parent is the largest process of roughly its size or less.
                let fits = sizes.partition_point(|size| *size <= space.high_water / 4 * 5);
                change.inherited = sizes[..fits].last().copied().unwrap_or(0);
            }
            changes.push(change, faults, huge);
            self.highest = std::cmp::max_by_key(self.highest, end, |one| one.high_water);
        }
        changes
    }

    /// Returns the space with its last known size, and the most faults that it took since.
    fn take_ended(&mut self, space: EndedSpace) -> (EndedSpace, Option<Resident>, Option<u64>) {
        let Some(process) = self.by_pid.get_mut(&space.pid) else {
            return (space, None, space.faults.or(Some(0)));
        };
        let last = process.last.take_if(|last| last.is_forked == space.is_forked);
        process.share = process.share.filter(|_| last.is_none());
        let since = |all: u64| all.saturating_sub(last.map_or(0, |last| last.faults));
        let counted = process.activity.map_or(Some(0), |activity| activity.faults);
        if last.is_some() && !process.is_gone {
            // If that was an exec, the process goes on.
            self.ran(space.pid, Some(0), None);
        }
        (space, last.map(|last| last.resident), space.faults.map(since).or(counted))
    }
}

impl Changes {
    fn push(&mut self, change: Change, faults: Option<u64>, huge: HugePages) {
        self.faults += faults.unwrap_or(0);
        self.all.push(Change { growth: huge.growth(faults), ..change });
    }
}

/// Reads the processes that are still alive. `None` if that takes too long: on some kernels a
/// reader of `stat` waits for the process's exec, which can wait for a file system.
fn read_all(pids: Vec<u32>, pool: &mut BlockingPool) -> Option<HashMap<u32, ProcessMemory>> {
    let Some(oldest) = pids.iter().min().copied() else { return Some(HashMap::new()) };
    let memory =
        move || pids.into_iter().filter_map(|pid| Some((pid, ProcessMemory::at(pid)?))).collect();
    pool.run(oldest, memory).done()
}

fn is_same_space(earlier: &ProcessMemory, later: &ProcessMemory) -> bool {
    earlier.start == later.start && earlier.is_forked == later.is_forked
}

/// `shmem` is the most that any process of the job had mapped.
fn change(last: Option<Resident>, now: Resident, shmem: u64) -> Change {
    let before = last.unwrap_or_default();
    let has_risen = now.high_water > before.high_water;
    Change {
        before: before.held(),
        now: now.held(),
        mappable: shmem.saturating_sub(before.shmem.min(now.shmem)),
        reached: has_risen.then(|| now.high_water.saturating_sub(before.files.max(now.files))),
        ceiling: now.high_water.saturating_sub(last.unwrap_or(now).files.min(now.files)),
        ..Change::default()
    }
}
