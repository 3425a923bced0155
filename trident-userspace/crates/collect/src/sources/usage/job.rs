//! One job's use of resources, and the series in which it is reported.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use trident_core::model::{
    JobId,
    SeriesKind::{self, Counter, Gauge, Peak},
    TaskId, usage,
};

use super::{
    files::{Counts, Files},
    folders::Folders,
    peak::{Context, Tracker},
};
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
