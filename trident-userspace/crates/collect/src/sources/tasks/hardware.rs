//! One open group of hardware events on one CPU, and the time for which it had its counters.

use anyhow::Result;

use crate::host::perf::{GroupCounts, PerfGroup};

/// For how long a group was enabled, and for how much of that it had its counters.
#[derive(Clone, Copy, Default)]
pub struct Times {
    enabled: f64,
    pub running: f64,
}

impl Times {
    pub fn add(&mut self, more: Self, weight: f64) {
        self.enabled += more.enabled * weight;
        self.running += more.running * weight;
    }

    pub fn share(self) -> f64 {
        if self.running < self.enabled { self.running / self.enabled } else { 1.0 }
    }
}

pub struct Hardware {
    pub events: PerfGroup,
    pub row: usize,
    /// As userspace last read them.
    pub before: GroupCounts,
    /// The steady group's times in this interval: all of them, or those in this group's turns.
    pub steady_times: Times,
}

impl Hardware {
    pub fn new(events: PerfGroup, row: usize) -> Self {
        Self { events, row, before: GroupCounts::default(), steady_times: Times::default() }
    }

    /// Since the last call.
    pub fn times(&mut self) -> Result<Times> {
        let before = std::mem::replace(&mut self.before, self.events.read()?);
        Ok(Times {
            enabled: self.before.enabled_ns.saturating_sub(before.enabled_ns) as f64,
            running: self.before.running_ns.saturating_sub(before.running_ns) as f64,
        })
    }
}
