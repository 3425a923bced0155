//! Which groups to open for a command, on counters that others may hold.
//!
//! Groups that count on a whole CPU, as the service's do, outrank a task's groups (`ctx_sched_in`),
//! and the number of counters that they leave changes with each of their turns. A group that fits
//! now may never run later. So beside them each event is opened as a separate group: the kernel
//! then fills whichever counters are free, and rotates the events.

use std::{io, thread};

use anyhow::{Result, anyhow};
use rustix::thread::{CpuSet, sched_getcpu};
use trident_core::catalog::{Catalog, LEVEL_1};
use trident_core::model::{Host, Series, SeriesKind};

use crate::host::perf::{GroupCounts, PerfGroup};
use crate::host::probe;
use crate::plan::{CorePlan, Counter};

/// The plan's groups, which the kernel rotates. Each counts the steady events again for its ratios.
pub fn as_planned(core: &CorePlan) -> Vec<Vec<Counter>> {
    let reference = |counter: &Counter| Counter {
        series: Series { kind: SeriesKind::Reference, ..counter.series.clone() },
        encoding: counter.encoding,
    };
    let with_references =
        |group: &Vec<Counter>| core.steady.iter().map(reference).chain(group.clone()).collect();
    let groups = [core.steady.clone()].into_iter().chain(core.rotating.iter().map(with_references));
    groups.filter(|group: &Vec<_>| !group.is_empty()).collect()
}

/// The default events that the verdict and user-defined metrics need. With only a counter or two
/// free, the dozens of other events would leave these almost no time.
///
/// Cycles come last. The first turn is largely the command's exec, in which user-mode events count
/// little, and too few cycles would inflate every ratio.
pub fn essential(core: &CorePlan, catalog: &Catalog, host: &Host) -> Vec<Counter> {
    let table = catalog.core_table(host.model.as_deref(), &core.pmu);
    let all = core.events();
    let names: Vec<_> = all.iter().map(|counter| counter.series.event.as_str()).collect();
    let custom = table.metrics.iter().filter(|metric| metric.origin.is_some());
    let metrics =
        ["ipc", "memory_bound"].into_iter().chain(LEVEL_1).chain(custom.map(|one| &*one.name));
    let needed: Vec<_> =
        metrics.filter_map(|metric| table.events_for(metric, host, &names)).flatten().collect();
    all.iter().rev().filter(|counter| needed.contains(&&*counter.series.event)).cloned().collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeCounters {
    /// The plan's groups all run.
    Ample,
    /// Some group does not fit, but single events do.
    Little,
    None,
    /// Cycles or instructions run but count almost nothing, as under some hypervisors.
    Dead,
}

/// What became of a group that was tried on this thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trial {
    Counts,
    /// The group does not fit beside other tools' groups, or is for another kind of core.
    Waits,
    /// The group runs, but counts almost no cycles or instructions.
    Dead,
}

impl FreeCounters {
    /// Learns without privilege how many counters other tools leave free, by counting a short loop.
    pub fn find(cores: &[CorePlan]) -> Result<Self> {
        // Stay on one kind of core. Use a new thread, or the command would inherit the affinity.
        let pinned = || {
            // If this fails and the thread migrates, the command only loses its grouping.
            let _ = probe::pin_to(sched_getcpu().min(CpuSet::MAX_CPU - 1));
            Self::here(cores)
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, pinned)?;
            thread.join().map_err(|_| anyhow!("the trial of the counters panicked"))
        })
    }

    /// Tries the groups on this CPU, where those of other kinds of core all wait.
    fn here(cores: &[CorePlan]) -> Self {
        let trials = |groups: Vec<Vec<Counter>>| -> Vec<_> {
            groups.into_iter().filter_map(|mut group| try_out(&mut group).ok()).collect()
        };
        let planned: Vec<_> = cores.iter().map(|core| trials(as_planned(core))).collect();
        if planned.iter().flatten().any(|trial| *trial == Trial::Dead) {
            return Self::Dead;
        }
        if cores.is_empty() || planned.iter().any(|trials| !trials.contains(&Trial::Waits)) {
            return Self::Ample;
        }
        let singles =
            trials(cores.iter().flat_map(CorePlan::events).map(|one| vec![one]).collect());
        if singles.contains(&Trial::Dead) {
            Self::Dead
        } else if singles.contains(&Trial::Counts) {
            Self::Little
        } else {
            Self::None
        }
    }
}

/// Opens a disabled group for this thread, for user mode only if the kernel allows no more.
pub fn open(members: &mut [Counter]) -> io::Result<PerfGroup> {
    let open = |members: &[Counter]| {
        let encodings = members.iter().map(|member| member.encoding);
        PerfGroup::for_this_thread(encodings).map_err(|error| error.cause)
    };
    match open(members) {
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && members.iter().all(|member| !member.encoding.exclude_user) =>
        {
            for Counter { series, encoding } in &mut *members {
                (encoding.exclude_kernel, series.modifiers) = (true, "u".to_owned());
            }
            open(members)
        }
        group => group,
    }
}

fn try_out(members: &mut [Counter]) -> io::Result<Trial> {
    let mut group = open(members)?;
    group.enable()?;
    probe::spin();
    let GroupCounts { enabled_ns, running_ns, values } = group.read()?;
    let is_silent = |(member, count): (&Counter, u64)| {
        ["cycles", "instructions"].contains(&&*member.series.event)
            && !member.encoding.exclude_user
            && count < probe::MIN_SPIN_COUNT
    };
    Ok(if running_ns == 0 || running_ns < enabled_ns {
        Trial::Waits
    } else if members.iter().zip(values).any(is_silent) {
        Trial::Dead
    } else {
        Trial::Counts
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::perf::Encoding;

    #[test]
    fn cycles_that_run_and_stay_at_zero_are_dead() {
        // The kernel's software events stand in: a clock, and one that never counts.
        let trial = |config| {
            let encoding = Encoding { pmu_type: 1, config: [config, 0, 0], ..Encoding::default() };
            try_out(&mut [Counter { series: Series::counter("cycles"), encoding }])
        };
        let Ok(clock) = trial(1) else { return eprintln!("skipped: perf events are refused here") };
        assert_eq!([clock, trial(9).unwrap()], [Trial::Counts, Trial::Dead]);
    }
}
