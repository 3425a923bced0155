//! Learns without privilege what others leave of the counters, by counting a loop of our own.

use std::{hint::black_box, io, thread};

use anyhow::{Result, anyhow};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::groups;
use crate::{
    host::perf::{GroupCounts, PerfGroup},
    plan::{CorePlan, Counter},
};

/// Each turn of the loop takes several instructions.
const LOOP_TURNS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// Nothing was seen to be in the way of the plan's groups.
    Ample,
    /// Some group does not fit, but single events do.
    Little,
    None,
    /// Cycles or instructions run and count next to nothing, as some hypervisors' do.
    Dead,
}

/// What became of a group that was tried on this thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trial {
    Counts,
    /// It does not fit beside those that others keep on the PMU, or is for another kind of core.
    Waits,
    /// It runs, but its cycles or instructions are next to none.
    Dead,
}

impl Room {
    pub fn find(cores: &[CorePlan]) -> Result<Self> {
        // On a thread of its own that stays on one kind of core. The command must not inherit that.
        let pinned = || {
            let mut only = CpuSet::new();
            only.set(sched_getcpu().min(CpuSet::MAX_CPU - 1));
            // Where this fails, a move during the trials only costs the command its groups.
            let _ = sched_setaffinity(None, &only);
            Self::here(cores)
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, pinned)?;
            thread.join().map_err(|_| anyhow!("the trial of the counters panicked"))
        })
    }

    /// The groups of other kinds of core than this one all wait.
    fn here(cores: &[CorePlan]) -> Self {
        let trials = |groups: Vec<Vec<Counter>>| -> Vec<_> {
            groups.into_iter().filter_map(|mut group| try_out(&mut group).ok()).collect()
        };
        let planned: Vec<_> = cores.iter().map(|core| trials(groups::as_planned(core))).collect();
        if planned.iter().flatten().any(|trial| *trial == Trial::Dead) {
            return Self::Dead;
        }
        if cores.is_empty() || planned.iter().any(|trials| !trials.contains(&Trial::Waits)) {
            return Self::Ample;
        }
        let singles = trials(cores.iter().flat_map(groups::events).map(|it| vec![it]).collect());
        if singles.contains(&Trial::Dead) {
            Self::Dead
        } else if singles.contains(&Trial::Counts) {
            Self::Little
        } else {
            Self::None
        }
    }
}

/// Opens a disabled group of this thread. It is narrowed to user mode if that is all that we may count.
pub fn open(members: &mut [Counter]) -> io::Result<PerfGroup> {
    let open = |members: &[Counter]| {
        PerfGroup::own(members.iter().map(|own| own.encoding)).map_err(|error| error.cause)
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
    for turn in 0..LOOP_TURNS {
        black_box(turn);
    }
    let GroupCounts { enabled_ns, running_ns, values } = group.read()?;
    let is_silent = |(member, count): (&Counter, u64)| {
        ["cycles", "instructions"].contains(&&*member.series.event)
            && !member.encoding.exclude_user
            && count < LOOP_TURNS / 10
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
    use trident_core::model::Series;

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
