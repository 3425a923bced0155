//! A job's processes, and how their memory has changed since the last look.

use std::collections::HashMap;

use trident_symbols::BlockingPool;

use super::{
    EndedSpace,
    bounds::{Change, Level, Life},
    growth::HugePages,
    resident::{Look, Resident},
    sharing::{self, Share, Shares},
};

#[derive(Default)]
struct Process {
    last: Option<Look>,
    share: Option<Share>,
    /// Since that look, if it has run.
    activity: Option<Activity>,
    /// It could not be read any more, and the news of its end has yet to come.
    is_gone: bool,
    start_ns: u64,
}

#[derive(Clone, Copy)]
struct Activity {
    /// `None` if they are not counted.
    faults: Option<u64>,
    lost_a_thread: bool,
    lost_main_thread: bool,
}

#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<u32, Process>,
    ended: Vec<EndedSpace>,
    /// The one that had the highest mark.
    pub highest: Resident,
    /// The shared memory that they have unmapped or exited with, in all. It may live on.
    pub released_shmem: u64,
}

/// What a look at a job's processes found.
#[derive(Default)]
pub struct Changes {
    pub all: Vec<Change>,
    /// Those that the changes account for. An exec's count twice, for the old space and the new.
    pub faults: u64,
    pub faults_of_live: u64,
}

impl Processes {
    /// For a process that is there already, and may not run for long.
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

    pub fn live(&self) -> impl Iterator<Item = (u32, Look)> {
        let live = self.by_pid.iter().filter(|(_, own)| !own.is_gone);
        live.filter_map(|(pid, own)| Some((*pid, own.last?)))
    }

    pub fn level(&self) -> Level {
        let live = self.by_pid.values().filter(|own| !own.is_gone);
        sharing::level(live.filter_map(|own| Some((own.last?, own.share))))
    }

    /// Takes what a walk found of the processes as they were `then`, in place of all earlier ones.
    pub fn set_shares(&mut self, then: &[(u32, Look)], shares: &Shares) {
        self.by_pid.values_mut().for_each(|own| own.share = None);
        for (pid, then) in then {
            if let Some(own) = self.by_pid.get_mut(pid)
                && own.last.is_some_and(|last| is_same_space(then, &last))
            {
                own.share = shares.get(pid).copied();
            }
        }
    }

    /// Reads those that may have grown by `threshold` bytes or more. The run began at `start`, in clock
    /// ticks since boot.
    pub fn look(
        &mut self,
        threshold: u64,
        huge: HugePages,
        start: u64,
        errands: &mut BlockingPool,
    ) -> Changes {
        let mut sizes: Vec<_> = self.live().map(|(_, look)| look.resident.anonymous).collect();
        let shmem = self.live().map(|(_, look)| look.resident.shmem).max().unwrap_or(0);
        let ended = std::mem::take(&mut self.ended);
        let ended: Vec<_> = ended.into_iter().map(|space| self.take_ended(space)).collect();

        let is_due = |own: &Process| {
            own.activity.is_some_and(|activity| {
                huge.growth(activity.faults).at_most >= threshold
                    || activity.lost_a_thread && own.last.is_some()
            })
        };
        let due = self.by_pid.iter().filter(|(_, own)| is_due(own)).map(|(pid, _)| *pid);
        let looks = look_at(due.collect(), errands);

        let mut changes = Changes::default();
        self.by_pid.retain(|pid, own| {
            let Some(activity) = own.activity else { return !own.is_gone };
            if !is_due(own) {
                return !activity.lost_a_thread;
            }
            // It stays due.
            let Some(looks) = &looks else { return true };
            // A main thread that has left the job and lives was moved, with its process.
            let now = looks
                .get(pid)
                .copied()
                .filter(|now| !(activity.lost_main_thread && now.tid == *pid));
            let Some(now) = now else {
                if let Some(last) = own.last.filter(|_| !own.is_gone) {
                    changes.all.push(Change { before: last.resident.held(), ..Change::default() });
                }
                let was_gone = std::mem::replace(&mut own.is_gone, true);
                return !was_gone && !activity.lost_a_thread;
            };
            let last = own.last.replace(now).filter(|last| is_same_space(last, &now));
            let (last, faults) = match last {
                Some(last) => (Some(last), Some(now.faults.saturating_sub(last.faults))),
                // How high it went before the run is not the run's peak.
                None if now.start < start && huge.growth(activity.faults).in_pages == 0 => {
                    (Some(now), Some(0))
                }
                None if now.start < start => (None, activity.faults),
                None => (None, Some(now.faults)),
            };
            own.share = own.share.filter(|_| last.is_some());
            self.released_shmem +=
                last.map_or(0, |last| last.resident.shmem.saturating_sub(now.resident.shmem));
            (own.activity, own.is_gone) = (None, false);
            let inherited = if last.is_none() && now.is_forked { now.resident.held() } else { 0 };
            let change = change(last.map(|last| last.resident), now.resident, shmem);
            let fresh = if last.is_none() && !now.is_forked { now.resident.anonymous } else { 0 };
            let life = Life { start: own.start_ns, ..Life::default() };
            changes.push(Change { inherited, life, fresh, ..change }, faults, huge);
            self.highest = std::cmp::max_by_key(self.highest, now.resident, |own| own.high_water);
            true
        });

        changes.faults_of_live = changes.faults;
        sizes.extend(self.live().map(|(_, look)| look.resident.anonymous));
        sizes.sort_unstable();
        for (space, last, faults) in ended {
            let end =
                Resident { high_water: space.high_water, files: space.files, ..<_>::default() };
            let EndedSpace { held: held_at_end, is_forked, life, .. } = space;
            let mut change = Change { held_at_end, is_forked, life, ..change(last, end, shmem) };
            if space.is_forked && last.is_none() {
                // Its parent is the largest process that it can have been a copy of, roughly.
                let fits = sizes.partition_point(|size| *size <= space.high_water / 4 * 5);
                change.inherited = sizes[..fits].last().copied().unwrap_or(0);
            }
            changes.push(change, faults, huge);
            self.highest = std::cmp::max_by_key(self.highest, end, |own| own.high_water);
        }
        changes
    }

    /// With its last size, and the most faults that it took since.
    fn take_ended(&mut self, space: EndedSpace) -> (EndedSpace, Option<Resident>, Option<u64>) {
        let Some(own) = self.by_pid.get_mut(&space.pid) else {
            return (space, None, space.faults.or(Some(0)));
        };
        let last = own.last.take_if(|last| last.is_forked == space.is_forked);
        own.share = own.share.filter(|_| last.is_none());
        let since = |all: u64| all.saturating_sub(last.map_or(0, |last| last.faults));
        let counted = own.activity.map_or(Some(0), |activity| activity.faults);
        if last.is_some() && !own.is_gone {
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

/// Of those that still live. `None` if that takes too long: on some kernels a reader of `stat` waits
/// for the process's exec, which can wait for a file system.
fn look_at(pids: Vec<u32>, errands: &mut BlockingPool) -> Option<HashMap<u32, Look>> {
    let Some(oldest) = pids.iter().min().copied() else { return Some(HashMap::new()) };
    let look = move || pids.into_iter().filter_map(|pid| Some((pid, Look::at(pid)?))).collect();
    errands.run(oldest, look).done()
}

fn is_same_space(earlier: &Look, later: &Look) -> bool {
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
