//! The few numbers by which intervals are compared.
//!
//! The features come from raw counts, since deriving metrics for every interval would cost far
//! more. Each is scaled so that 1 is the least change that makes a new phase.

use crate::analysis::totals::{Counts, Layout};
use crate::analysis::verdict::thresholds::{CPU_STEP, DISK_STEP, IPC_STEP, WAIT_STEP};
use crate::model::sched;

pub const COUNT: usize = 7;
pub type Features = [f64; COUNT];

/// The events that count useful work and the cycles or slots for it, under our names and perf's.
const WORK: [&str; 7] = [
    "instructions",
    "inst_retired",
    "INST_RETIRED.ANY",
    "topdown-retiring",
    "topdown-slots-retired",
    "UOPS_RETIRED.RETIRE_SLOTS",
    "UOPS_RETIRED.SLOTS",
];
const CLOCK: [&str; 7] = [
    "cycles",
    "cpu-cycles",
    "cpu_cycles",
    "CPU_CLK_UNHALTED.THREAD",
    "CPU_CLK_UNHALTED.THREAD_ANY",
    "slots",
    "topdown-total-slots",
];
/// These are added before a logarithm is taken, so that changes close to zero stay small.
const FEW_CPUS: f64 = 0.5;
const FEW_BYTES_PER_SECOND: f64 = 5e6;
const LOW_IPC: f64 = 0.05;

/// The columns that hold the counts from which the features are made.
#[derive(Default)]
pub struct FeatureColumns {
    cpu: Vec<usize>,
    /// The waits for a CPU, a disk, remote data and a lock.
    waits: [Vec<usize>; 4],
    disk_bytes: Vec<usize>,
    work: Vec<usize>,
    clock: Vec<usize>,
}

impl FeatureColumns {
    pub fn new(layout: &Layout) -> Self {
        let all = |names: &[&str]| names.iter().flat_map(|name| layout.columns_of(name)).collect();
        let first = |names: &[&str]| {
            let mut found = names.iter().map(|name| layout.columns_of(name));
            found.find(|counts| !counts.is_empty()).unwrap_or_default()
        };
        Self {
            cpu: all(&[sched::CPU_TIME]),
            waits: [
                all(&[sched::RUN_QUEUE_TIME]),
                first(&[sched::DISK_WAIT_TIME, sched::IO_WAIT_TIME]),
                all(&[sched::REMOTE_FILE_WAIT_TIME, sched::SOCKET_WAIT_TIME]),
                all(&[sched::LOCK_WAIT_TIME]),
            ],
            disk_bytes: all(&["disk-read-bytes", "disk-write-bytes"]),
            work: first(&WORK),
            clock: first(&CLOCK),
        }
    }

    pub fn cpu_seconds(&self, counts: &Counts) -> f64 {
        counts.sum(&self.cpu) / 1e9
    }

    /// A feature that was not counted in this interval keeps its value from `last`.
    pub fn features(&self, counts: &Counts, seconds: f64, last: &Features) -> Features {
        let cpus = self.cpu_seconds(counts) / seconds;
        let waits = self.waits.each_ref().map(|wait| counts.sum(wait) / 1e9 / seconds);
        let active = (cpus + waits.iter().sum::<f64>()).max(1.0);
        let [queue, disk, remote, lock] = waits.map(|wait| wait / active / WAIT_STEP);
        let bytes = counts.sum(&self.disk_bytes) / seconds / FEW_BYTES_PER_SECOND;
        let ipc = ((counts.sum(&self.work) / counts.sum(&self.clock) + LOW_IPC).ln()) / IPC_STEP;
        // The IPC of a job that hardly runs reflects only its wake-ups, so it gets less weight.
        let ipc = if self.cpu.is_empty() { ipc } else { ipc * (cpus / FEW_CPUS).min(1.0) };
        let wanted = (cpus + waits[0] + FEW_CPUS).ln() / CPU_STEP;
        let features = [wanted, queue, disk, remote, lock, bytes.ln_1p() / DISK_STEP, ipc];
        std::array::from_fn(|at| if features[at].is_finite() { features[at] } else { last[at] })
    }
}
