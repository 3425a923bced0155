//! Tells each job's memory tracker what the job's threads did in an interval.

use std::collections::HashMap;

use trident_core::model::{JobId, Reading, Sample, Task, TaskKind, sched};

use super::peak::{EndedSpace, Lifetime, Tracker};
use super::{Usage, cpu};
use crate::jobs::descendants;
use crate::sources::readings::OVERFLOW;

/// What the source of task counts knows about the memory that was given up in an interval.
#[derive(Default)]
pub struct Exits {
    pub spaces: Vec<(JobId, EndedSpace)>,
    /// Without root: the command's page faults, whatever the events are.
    pub faults: Option<u64>,
    /// Without root: the bytes that the command wrote, less those that went to a disk.
    pub written_to_no_disk: Option<u64>,
    /// Without root: the highest high-water mark of the processes that have been reaped, in bytes.
    pub highest_mark: Option<u64>,
    /// Without root: the upper bound from the sampler's scans in the interval, in bytes.
    pub ceiling: Option<u64>,
}

pub struct Thread {
    pub job: JobId,
    pid: u32,
    tid: u32,
    /// The lifetime so far, if this is a main thread whose whole life is known.
    life: Option<Lifetime>,
}

impl Usage {
    /// Tells each job which of its processes ran, as only those can have changed.
    pub(super) fn follow_tasks(&mut self, announced: &[Task], sample: &Sample, exits: &Exits) {
        for task in announced {
            if task.kind == TaskKind::Thread && self.peak(task.job).is_some() {
                let (job, pid, tid, start) = (task.job, task.pid, task.tid, task.process_start);
                // Only a command's descendants are known to spend their whole lives in the job.
                let is_whole = self.command.is_some_and(|command| command != pid) && pid == tid;
                let life = is_whole.then_some(Lifetime { start, end: start });
                self.threads.entry(task.id).or_insert(Thread { job, pid, tid, life });
                if let Some(peak) = self.peak(job).filter(|_| is_whole) {
                    peak.processes.started(pid, start);
                }
            }
        }
        self.follow_overflows(announced, sample);
        // The lifetimes of the processes that have ended. That of a process with several threads is
        // not known, as it may have outlived its main thread.
        let mut lives = HashMap::new();
        for task in &sample.tasks {
            let Some(thread) = self.threads.get_mut(&task.task) else { continue };
            let longer =
                |life: Lifetime| Some(Lifetime { end: life.end + lived(&task.readings)?, ..life });
            thread.life = thread.life.and_then(longer);
            let Thread { job, pid, tid, life } = *thread;
            if let Some(peak) = self.peak(job) {
                peak.processes.ran(pid, faults(&task.readings), task.exited.then_some(tid));
            }
            if task.exited {
                self.threads.remove(&task.task);
                lives.entry(pid).and_modify(|life| *life = None).or_insert(life);
            }
        }
        for (id, mut space) in exits.spaces.iter().copied() {
            space.life = lives.get(&space.pid).copied().flatten().unwrap_or(space.life);
            let is_ours = space.is_forked && Some(space.pid) == self.command;
            if let Some(peak) = self.peak(id).filter(|_| !is_ours) {
                peak.processes.ended(space);
            }
        }
        for (id, readings) in &sample.jobs {
            let Some(job) = self.jobs.get_mut(id) else { continue };
            if let Some(peak) = &mut job.peak {
                peak.add_faults(exits.faults.or_else(|| faults(readings)));
                peak.written +=
                    exits.written_to_no_disk.or(written_to_no_disk(readings)).unwrap_or(0);
                (peak.highest_mark, peak.ceiling) = (exits.highest_mark, exits.ceiling);
            }
            if job.affinity.is_some() {
                let most = job.allowed_by_cgroups().map_or(self.node_cpus, |n| n.div_ceil(1000));
                let threads = self.threads.values().map(|thread| thread.tid);
                job.affinity = cpu::by_affinity(threads, most).or(job.affinity);
            }
        }
    }

    /// If threads without a slot took faults, any of the job's processes may have changed.
    fn follow_overflows(&mut self, announced: &[Task], sample: &Sample) {
        for task in announced {
            if task.kind == TaskKind::Bucket
                && task.comm == OVERFLOW
                && let Some(job) = self.jobs.get_mut(&task.job)
            {
                job.overflow = Some(task.id);
            }
        }
        let has_faults =
            |id| sample.tasks.iter().any(|one| one.task == id && faults(&one.readings) != Some(0));
        for job in self.jobs.values_mut().filter(|job| job.overflow.is_some_and(has_faults)) {
            let Some(peak) = &mut job.peak else { continue };
            let pids: Vec<_> = match (&job.folders, job.root.or(self.command)) {
                (Some(folders), _) => folders.processes().collect(),
                (None, Some(root)) => descendants(root).unwrap_or_default(),
                (None, None) => Vec::new(),
            };
            for pid in pids {
                peak.processes.add(pid);
            }
        }
    }

    fn peak(&mut self, job: JobId) -> Option<&mut Tracker> {
        self.jobs.get_mut(&job)?.peak.as_deref_mut()
    }
}

/// Prefers the kernel's totals, as the event misses faults of `MAP_POPULATE`, `mlock` and pinning.
fn faults(readings: &[Reading]) -> Option<u64> {
    let [.., major, minor] = sched::TASK_TOTALS.map(|name| count(readings, name));
    major.zip(minor).map(|(major, minor)| major + minor).or_else(|| count(readings, "page-faults"))
}

/// The bytes written to pipes, and to files that are held in memory.
fn written_to_no_disk(readings: &[Reading]) -> Option<u64> {
    let [_, all, _, _, _, to_disk, ..] = sched::TASK_TOTALS;
    Some(count(readings, all)?.saturating_sub(count(readings, to_disk)?))
}

fn count(readings: &[Reading], event: &str) -> Option<u64> {
    readings.iter().filter(|reading| reading.counted_ns >= reading.span_ns).find_map(|reading| {
        let mut all = reading.group.series.iter().zip(&reading.values);
        let found = all.find(|(series, _)| series.event == event && series.modifiers.is_empty());
        u64::try_from(*found?.1).ok()
    })
}

/// The nanoseconds in which a thread ran, queued or was blocked, if all of them are measured.
fn lived(readings: &[Reading]) -> Option<u64> {
    let times = [
        sched::CPU_TIME,
        sched::RUN_QUEUE_TIME,
        sched::DISK_WAIT_TIME,
        sched::REMOTE_FILE_WAIT_TIME,
        sched::SOCKET_WAIT_TIME,
        sched::LOCK_WAIT_TIME,
        sched::SLEEP_TIME,
    ];
    times.into_iter().map(|name| count(readings, name)).sum()
}
