//! Raw counts: of one interval, and summed over many.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Group, JobId, Place, TaskId};

/// Everything counted in one interval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub end: Timestamp,
    /// Measured by the monotonic clock.
    pub length: Duration,
    /// Every live job, even an idle one, except that a job with an [elapsed
    /// time](super::usage::ELAPSED) may be left out of some samples. A job's readings are the exact
    /// sum of its tasks'.
    pub jobs: Vec<(JobId, Vec<Reading>)>,
    /// The live parts of those jobs.
    pub parts: Vec<(JobId, Vec<Reading>)>,
    /// The tasks that ran or ended.
    pub tasks: Vec<TaskSample>,
    pub node: Vec<(Place, Vec<Reading>)>,
    pub cost: Option<Cost>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskSample {
    pub task: TaskId,
    pub readings: Vec<Reading>,
    /// Some of the task's counts are its share of what the job counted in a storm of switches.
    pub estimated: bool,
    /// No later sample names this task.
    pub exited: bool,
}

/// What one group counted for one entity in one interval. If an entity has no reading of one of the
/// header's groups, it did not run on the CPUs where that group counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub group: Arc<Group>,
    /// The nanoseconds that the group could have counted: a job's or task's CPU time on the CPUs
    /// of the group's PMU, or for the node the time that passed.
    pub span_ns: u64,
    /// The part of the span in which the group did count. Coverage is this time over the span. With
    /// an empty span nothing was missed, and coverage is 1.
    pub counted_ns: u64,
    /// One for each of the group's series, unscaled.
    pub values: Vec<i64>,
}

impl Reading {
    /// Adds this reading to the entry of `sums` that has the same group, or else appends a copy.
    pub fn add_to(&self, sums: &mut Vec<Self>) {
        let Some(sum) = sums.iter_mut().find(|sum| sum.group == self.group) else {
            return sums.push(self.clone());
        };
        sum.span_ns = sum.span_ns.saturating_add(self.span_ns);
        sum.counted_ns = sum.counted_ns.saturating_add(self.counted_ns);
        for (value, more) in sum.values.iter_mut().zip(&self.values) {
            *value = value.saturating_add(*more);
        }
    }
}

/// Readings of one group, added up. A month of slots on a large node does not fit 64 bits.
#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    pub group: Arc<Group>,
    pub span_ns: u128,
    pub counted_ns: u128,
    pub values: Vec<i128>,
}

impl From<&Reading> for Total {
    fn from(reading: &Reading) -> Self {
        Self {
            group: reading.group.clone(),
            span_ns: reading.span_ns.into(),
            counted_ns: reading.counted_ns.into(),
            values: reading.values.iter().copied().map(i128::from).collect(),
        }
    }
}

impl Total {
    /// The share of the span in which the group counted.
    pub fn coverage(&self) -> f64 {
        let share = self.counted_ns as f64 / self.span_ns as f64;
        if self.span_ns == 0 { 1.0 } else { share.min(1.0) }
    }
}

/// The resources that the collector itself used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// The CPU time in this interval, in userspace and in system calls.
    pub cpu: Duration,
    pub resident_bytes: u64,
    /// The kernel's memory for the BPF maps.
    pub map_bytes: u64,
}

impl Cost {
    /// Adds a later cost: the times are summed, and each memory size keeps its maximum.
    pub fn add(&mut self, later: Self) {
        self.cpu = self.cpu.saturating_add(later.cpu);
        self.resident_bytes = self.resident_bytes.max(later.resident_bytes);
        self.map_bytes = self.map_bytes.max(later.map_bytes);
    }
}
