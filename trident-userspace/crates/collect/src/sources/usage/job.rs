//! One job's use of resources, and the series in which it is reported.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use trident_core::model::SeriesKind::{self, Counter, Gauge, Peak};
use trident_core::model::{JobId, TaskId, usage};

use super::cpu::Cpu;
use super::folders::Folders;
use super::memory::Memory;
use super::peak::{Context, Tracker};
use super::stalls::{Pressure, Requests};
use crate::sources::lock;

/// The groups of series, by name and unit. A job has or lacks each group as a whole. The allowed
/// CPUs come first, and the others are in the order of [`WatchedJob::take_values`].
pub const GROUPS: [(SeriesKind, &[(&str, &str)]); 10] = [
    (Gauge, &[(usage::ALLOWED_CPUS, "CPUs"), (usage::CPUS_REQUESTED, "")]),
    (
        Counter,
        &[("quota-periods", ""), ("throttled-periods", ""), ("throttled-time", "nanoseconds")],
    ),
    (Peak, &[("memory-held", "bytes")]),
    (Peak, &[("memory-limit", "bytes")]),
    (Counter, &[("oom-kills", "")]),
    (Peak, &[("process-memory", "bytes")]),
    (
        Counter,
        &[
            ("cpu-stall-time", "nanoseconds"),
            ("memory-stall-time", "nanoseconds"),
            ("io-stall-time", "nanoseconds"),
        ],
    ),
    (Counter, &[("cgroup-disk-reads", ""), ("cgroup-disk-writes", "")]),
    (Peak, &[("memory-peak", "bytes"), ("memory-peak-min", "bytes")]),
    (Peak, &[("memory-peak-max", "bytes")]),
];

pub type Values = [Option<Vec<u64>>; GROUPS.len() - 1];

#[derive(Default)]
pub struct WatchedJob {
    /// `None` until the job is first read.
    pub files: Option<Arc<Mutex<Files>>>,
    /// Set if the job is these cgroups, and does not just run in them.
    pub folders: Option<Folders>,
    pub cgroup: Option<String>,
    pub peak: Option<Box<Tracker>>,
    /// The bucket for the job's threads without a slot.
    pub overflow: Option<TaskId>,
    /// For a tree of processes: its root, unless that is a command.
    pub root: Option<u32>,
    /// For a tree of processes: how many CPUs its threads may use between them.
    pub affinity: Option<u32>,
    /// The CPUs that the job requested, in thousandths.
    pub requested: Option<u64>,
    /// When the job was last read, by the run's clock.
    pub read: Duration,
    /// When to look for the job's files again, after its scheduler has set up every hierarchy.
    pub settles: Option<Duration>,
    pub parts: Vec<JobId>,
}

impl WatchedJob {
    pub fn with(files: Files) -> Self {
        Self { files: Some(Arc::new(files.into())), ..Self::default() }
    }

    pub fn open(&mut self, folders: Folders, disks: &Arc<[String]>) {
        if let Some(peak) = self.peak.as_mut().filter(|_| self.files.is_none()) {
            folders.processes().for_each(|pid| _ = peak.processes.add(pid));
        }
        self.files = Some(Arc::new(Files::of_cgroup(&folders, disks).into()));
        self.folders = Some(folders);
    }

    /// The CPUs that the job's cgroups allow, in thousandths.
    pub fn allowed_by_cgroups(&self) -> Option<u64> {
        lock(self.files.as_ref()?).cpu.allowed
    }

    /// What has been read since the last call.
    pub fn take_values(&mut self, is_over: bool, context: &mut Context) -> Values {
        let mut files = self.files.as_deref().map(lock);
        let Counts { throttling, kills, stalls, requests } =
            files.as_mut().map(|files| std::mem::take(&mut files.counts)).unwrap_or_default();
        let memory = files.as_ref().and_then(|files| files.memory.as_ref());
        let (held, limit) = memory.map_or((None, None), |memory| (memory.held, memory.limit));
        let charge = memory.and_then(|memory| memory.charge(is_over));
        drop(files);
        let peak = self.peak.as_mut().map(|peak| peak.update(charge, is_over, context));
        let one = |value: Option<u64>| value.map(|value| vec![value]);
        [
            throttling.map(Vec::from),
            one(held),
            one(limit),
            kills.map(Vec::from),
            one(peak.as_ref().and_then(|peak| peak.of_processes)),
            stalls.map(Vec::from),
            requests.map(Vec::from),
            peak.as_ref().map(|peak| vec![peak.likely, peak.least]),
            one(peak.and_then(|peak| peak.most)),
        ]
    }
}

/// The files of a job's cgroups, and what has been read from them.
pub struct Files {
    pub cpu: Cpu,
    pub memory: Option<Memory>,
    pub pressure: Option<Pressure>,
    requests: Option<(Requests, Arc<[String]>)>,
    /// Becomes readable when the job may have ended.
    pub end_signal: Option<File>,
    /// What has been read and not yet reported.
    counts: Counts,
}

/// Each is `None` if it could not be read.
#[derive(Default)]
struct Counts {
    throttling: Option<[u64; 3]>,
    kills: Option<[u64; 1]>,
    stalls: Option<[u64; 3]>,
    requests: Option<[u64; 2]>,
}

impl Files {
    /// For a job that shares these cgroups with other processes. Their CPU limits apply to the job,
    /// but their memory, stalls and requests are not the job's alone.
    pub fn within(folders: &Folders) -> Self {
        let (cpu, counts) = (Cpu::open(folders), Counts::default());
        Self { cpu, memory: None, pressure: None, requests: None, end_signal: None, counts }
    }

    pub fn of_cgroup(folders: &Folders, disks: &Arc<[String]>) -> Self {
        Self {
            memory: Memory::open(folders),
            pressure: Pressure::of_cgroup(folders),
            requests: Requests::open(folders).map(|requests| (requests, disks.clone())),
            ..Self::within(folders)
        }
    }

    /// Updates the levels, and adds to the counts.
    pub fn read(&mut self) {
        let Counts { throttling, kills, stalls, requests } = &mut self.counts;
        add(throttling, self.cpu.read());
        add(kills, self.memory.as_mut().and_then(Memory::read).map(|kills| [kills]));
        add(stalls, self.pressure.as_mut().and_then(Pressure::read));
        add(requests, self.requests.as_mut().and_then(|(file, disks)| file.read(disks)));
    }
}

fn add<const N: usize>(sums: &mut Option<[u64; N]>, more: Option<[u64; N]>) {
    if let Some(more) = more {
        sums.get_or_insert([0; N]).iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_add_up_over_the_reads_of_one_interval() {
        let mut sums = None;
        for more in [None, Some([1, 2]), None, Some([10, 20])] {
            super::add(&mut sums, more);
        }
        assert_eq!(sums, Some([11, 22]));
    }
}
