//! The open perf events of one CPU, and the time for which they had their counters.

use std::ops::Range;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use aya::maps::MapData;

use super::layout::Layout;
use crate::host::perf::{GroupCounts, OpenError, PerfGroup};
use crate::host::probe;
use crate::plan::{CorePlan, Counter, Plan, Turns};
use crate::sources::refusal;

/// Even a group that fits is off the PMU for moments, while the kernel schedules it.
const MIN_RUNNING_SHARE: f64 = 0.9;

/// A group opened, but does not fit the counters that are free.
#[derive(Debug, thiserror::Error)]
#[error(
    "the counters for {events} never ran on CPU {cpu}; another tool or the NMI watchdog may hold the PMU. \
     Stop it, or choose software events with -e"
)]
pub struct NeverRuns {
    pub events: String,
    pub cpu: u32,
}

/// For how long a group was enabled, and for how much of that it had its counters.
#[derive(Clone, Copy, Default)]
pub struct Times {
    enabled: f64,
    running: f64,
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

pub struct HardwareGroup {
    pub events: PerfGroup,
    pub row: usize,
    /// The counts as userspace last read them.
    pub before: GroupCounts,
    /// The steady group's times in this interval. For a rotating group, only those in its turns.
    pub steady_times: Times,
}

impl HardwareGroup {
    fn new(events: PerfGroup, row: usize) -> Self {
        Self { events, row, before: GroupCounts::default(), steady_times: Times::default() }
    }

    /// The times since the last call.
    pub fn times(&mut self) -> Result<Times> {
        let before = std::mem::replace(&mut self.before, self.events.read()?);
        Ok(Times {
            enabled: self.before.enabled_ns.saturating_sub(before.enabled_ns) as f64,
            running: self.before.running_ns.saturating_sub(before.running_ns) as f64,
        })
    }
}

#[derive(Default)]
pub struct OpenCpu {
    /// Kept open for the kernel programs.
    software: Vec<PerfGroup>,
    pub steady: Option<HardwareGroup>,
    pub rotating: Vec<HardwareGroup>,
    /// The row of the CPU's counter set while no rotating group is on.
    pub steady_row: usize,
    /// The order of the rotating groups, and the one that is on. `None` if there are none.
    pub turns: Option<(Turns, usize)>,
    /// The CPU's `reads` at the last rotation, and at the last end of an interval.
    pub rotated_at: u32,
    pub flushed_at: u32,
    /// The steady group's first count, which is usually cycles, at the last end of an interval.
    pub work_before: u64,
}

impl OpenCpu {
    /// Opens the events and stores them in `map`. `None` if the CPU is offline after all.
    pub fn open(plan: &Plan, layout: &Layout, map: &MapData, cpu: u32) -> Result<Option<Self>> {
        let mut entry = cpu * layout.counters_per_cpu;
        let mut open = |counters: &[Counter], enable: bool| -> Result<PerfGroup> {
            let encodings = counters.iter().map(|counter| counter.encoding);
            let mut group = PerfGroup::open(encodings, cpu).map_err(|error| {
                let reason = refusal(&counters[error.member].series, cpu, &error.cause);
                let is_offline = error.cause.raw_os_error() == Some(libc::ENODEV);
                if is_offline { anyhow!(error) } else { anyhow!(reason) }
            })?;
            for descriptor in group.descriptors() {
                sys::store_counter(map.fd().as_fd(), entry, descriptor)
                    .context("cannot hand a counter to BPF")?;
                entry += 1;
            }
            if enable {
                group.enable()?;
            }
            Ok(group)
        };
        let mut all = || -> Result<Self> {
            let mut result = Self::default();
            // Each is a separate group, as the kernel does not group events of different PMUs.
            for one in layout.software.chunks(1) {
                result.software.push(open(one, true)?);
            }
            let Some((core, rows)) = core_of(plan, layout, cpu) else { return Ok(result) };
            result.steady_row = rows.start;
            if !core.steady.is_empty() {
                result.steady = Some(HardwareGroup::new(open(&core.steady, true)?, rows.start));
            }
            for (counters, row) in core.rotating.iter().zip(rows.start + 1..) {
                result.rotating.push(HardwareGroup::new(open(counters, false)?, row));
            }
            if !core.rotating.is_empty() {
                let mut turns = Turns::new(core, cpu);
                let first = turns.next(0);
                result.turns = Some((turns, first));
            }
            Ok(result)
        };
        match all() {
            Err(error) if error.is::<OpenError>() => Ok(None),
            result => result.map(Some),
        }
    }

    /// The kernel validates a group against an empty PMU (`validate_group`), so it can open and
    /// never run. A group that fits alone but not beside the steady group does run, but in turns
    /// with it.
    pub fn check_that_groups_run(&mut self, plan: &Plan, layout: &Layout, cpu: u32) -> Result<()> {
        let Some((core, rows)) = core_of(plan, layout, cpu) else { return Ok(()) };
        let mut check =
            |mut rotating: Option<&mut HardwareGroup>, counters: &[Counter]| -> Result<()> {
                let mut ran = true;
                for group in rotating.as_deref_mut().into_iter().chain(&mut self.steady) {
                    let times = group.times()?;
                    ran &= times.running > 0.0 && times.share() > MIN_RUNNING_SHARE;
                }
                // If they run together when pinned, another profiler was in the way, and will
                // share.
                let both = core.steady.iter().chain(counters).map(|counter| counter.encoding);
                if ran || probe::run_together(both, cpu) {
                    return Ok(());
                }
                let events = layout.event_names(rotating.map_or(rows.start, |group| group.row));
                Err(NeverRuns { events, cpu }.into())
            };
        if core.rotating.is_empty() {
            return check(None, &[]);
        }
        for (group, counters) in self.rotating.iter_mut().zip(&core.rotating) {
            group.events.enable()?;
            check(Some(group), counters)?;
            group.events.disable()?;
        }
        Ok(())
    }

    /// Adds the steady group's times since the last call to it and to the rotating group `on`.
    pub fn time_steady(&mut self, on: Option<usize>) -> Result<()> {
        let Some(steady) = &mut self.steady else { return Ok(()) };
        let times = steady.times()?;
        for group in [steady].into_iter().chain(on.map(|on| &mut self.rotating[on])) {
            group.steady_times.add(times, 1.0);
        }
        Ok(())
    }
}

/// The plan for the kind of core that `cpu` is, and its rows.
fn core_of<'a>(plan: &'a Plan, layout: &Layout, cpu: u32) -> Option<(&'a CorePlan, Range<usize>)> {
    let mut cores = plan.cores.iter().zip(layout.core_rows.iter().cloned());
    cores.find(|(core, _)| core.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
}
