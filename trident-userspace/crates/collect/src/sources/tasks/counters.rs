//! The perf events on each CPU: opening them, rotating them, and opening them again after hotplug.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    os::fd::AsFd,
};

use anyhow::{Context, Result, anyhow};
use aya::maps::{MapData, PerCpuArray};
use sys::Plain;
use trident_ebpf::{Cpu, NOBODY, Owner, request};

use super::{
    hardware::{Hardware, Times},
    layout::{Layout, Running},
    programs::{Flush, Programs},
};
use crate::{
    host::{
        perf::{OpenError, PerfGroup},
        probe,
    },
    plan::{CorePlan, Counter, Plan, Turns},
    sources::refusal,
};

/// A job is new, and has short turns, until it has had so many on all its CPUs together. A wide one
/// needs few on each, as they start in different groups.
const NEW_JOB_TURNS: usize = 96;
/// Level 1 is met in far fewer turns than a round has, so a longer round may span intervals.
const TURNS_PER_INTERVAL: usize = 16;

/// Scheduling itself keeps a group off for moments.
const MIN_RUNNING_SHARE: f64 = 0.9;

/// On how many CPUs a turn ended, and how many of them run a new job.
#[derive(Clone, Copy, Default)]
pub struct Rotated {
    pub cpus: usize,
    pub new_jobs: usize,
}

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

struct OpenCpu {
    /// Held for the kernel programs.
    _software: Vec<PerfGroup>,
    steady: Option<Hardware>,
    rotating: Vec<Hardware>,
    /// Its phase while no rotating group is on.
    steady_row: usize,
    /// The order of the rotating groups, and the one that is on. `None` if there are none.
    turns: Option<(Turns, usize)>,
    /// The state's `reads` at the last rotation, and at the last end of an interval.
    rotated_at: u32,
    flushed_at: u32,
    /// The steady group's first count, mostly cycles, at the last end of an interval.
    work_before: u64,
}

impl OpenCpu {
    /// Notes how the steady group has fared since the last call, beside the rotating group `on`.
    fn time_steady(&mut self, on: Option<usize>) -> Result<()> {
        let Some(steady) = &mut self.steady else { return Ok(()) };
        let times = steady.times()?;
        for group in [steady].into_iter().chain(on.map(|on| &mut self.rotating[on])) {
            group.steady_times.add(times, 1.0);
        }
        Ok(())
    }
}

pub struct Counters {
    plan: Plan,
    map: MapData,
    states: PerCpuArray<MapData, Plain<Cpu>>,
    /// The numbers of the CPUs that `states` lists.
    possible: Vec<u32>,
    open: BTreeMap<u32, OpenCpu>,
    /// How many short turns each owner has had.
    turns_had: HashMap<Owner, usize>,
    /// The kernel programs see for themselves when a group is off the PMU.
    timed_reads: bool,
    pub flush: Flush,
    pub paused: bool,
    saw_pause: bool,
}

impl Counters {
    pub fn new(
        programs: &mut Programs,
        flush: Flush,
        plan: Plan,
        possible: Vec<u32>,
        timed_reads: bool,
    ) -> Result<Self> {
        let (map, states) = (programs.take_data("COUNTERS")?, programs.take("CPUS")?);
        Ok(Self {
            plan,
            map,
            states,
            possible,
            open: BTreeMap::new(),
            turns_had: HashMap::new(),
            timed_reads,
            flush,
            paused: false,
            saw_pause: false,
        })
    }

    /// What each CPU is doing, learnt without interrupting it. Any of them can then be cut.
    fn states(&self) -> Result<Vec<(u32, Cpu)>> {
        self.flush.set_clock()?;
        let states = self.states.get(&0, 0).context("cannot read the CPUs' states")?;
        Ok(self.possible.iter().copied().zip(states.iter().map(|state| state.0)).collect())
    }

    /// Opens the counters of those of `online` that have none, or dead ones, and lists those CPUs.
    pub fn revive(&mut self, layout: &Layout, online: &[u32]) -> Result<Vec<u32>> {
        let mut opened = Vec::new();
        for (cpu, state) in self.states()? {
            if state.hotplug_steps != state.opened_at_step {
                self.open.remove(&cpu);
            }
            if !self.open.contains_key(&cpu) && online.contains(&cpu) {
                opened.extend(
                    self.open_cpu(layout, cpu)?.map(|open| (cpu, state.hotplug_steps, open)),
                );
            }
        }
        for (cpu, _, open) in &mut opened {
            self.check_that_groups_run(layout, *cpu, open)?;
        }

        let cpus = opened.iter().map(|(cpu, ..)| *cpu).collect();
        for (cpu, steps, mut open) in opened {
            let row = match open.turns.as_ref().map(|(_, on)| &mut open.rotating[*on]) {
                Some(group) => group.events.enable().map(|()| group.row)?,
                None => open.steady_row,
            };
            if self
                .flush
                .on(cpu, [request::START, bytemuck::cast(layout.phases[row]), steps.into()])?
            {
                self.open.insert(cpu, open);
            }
        }
        Ok(cpus)
    }

    /// Closes every counter until the next [`Self::revive`]. The programs' reads then fail, and they
    /// count that time as missed.
    pub fn pause(&mut self, layout: &Layout) -> Result<()> {
        (self.paused, self.saw_pause) = (true, true);
        let mut open = std::mem::take(&mut self.open);
        self.flush.set_clock()?;
        for cpu in &self.possible {
            for entry in cpu * layout.counters_per_cpu..(cpu + 1) * layout.counters_per_cpu {
                sys::remove_counter(self.map.fd().as_fd(), entry)
                    .context("cannot free a counter")?;
            }
            let Some(mut open) = open.remove(cpu) else { continue };
            // The map lets go only after a grace period, and the PMU is wanted now.
            for group in open.steady.iter_mut().chain(&mut open.rotating) {
                group.events.disable()?;
            }
            // The failed read voids the baselines, which the next counters must not meet.
            let steady = bytemuck::cast(layout.phases[open.steady_row]);
            self.flush.on(*cpu, [request::ROTATE, steady, 0])?;
        }
        Ok(())
    }

    /// Whether there has been a pause since the last call.
    pub fn was_paused(&mut self) -> bool {
        std::mem::replace(&mut self.saw_pause, self.paused)
    }

    /// Whether a CPU has been through hotplug since its counters were opened, or is still offline.
    pub fn any_dead(&self) -> Result<bool> {
        Ok(self.states()?.iter().any(|(_, state)| state.hotplug_steps != state.opened_at_step))
    }

    fn core_of<'a>(&self, layout: &'a Layout, cpu: u32) -> Option<(&CorePlan, &'a Range<usize>)> {
        let mut cores = self.plan.cores.iter().zip(&layout.core_rows);
        cores.find(|(core, _)| core.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
    }

    /// `None` if the CPU is offline after all.
    fn open_cpu(&self, layout: &Layout, cpu: u32) -> Result<Option<OpenCpu>> {
        let mut entry = cpu * layout.counters_per_cpu;
        let mut open = |counters: &[Counter], enable: bool| -> Result<PerfGroup> {
            let mut group = PerfGroup::open(counters.iter().map(|counter| counter.encoding), cpu)
                .map_err(|error| {
                let reason = refusal(&counters[error.member].series, cpu, &error.cause);
                if error.cause.raw_os_error() == Some(libc::ENODEV) {
                    anyhow!(error)
                } else {
                    anyhow!(reason)
                }
            })?;
            for descriptor in group.descriptors() {
                sys::store_counter(self.map.fd().as_fd(), entry, descriptor)
                    .context("cannot hand a counter to BPF")?;
                entry += 1;
            }
            if enable {
                group.enable()?;
            }
            Ok(group)
        };
        let mut all = || -> Result<OpenCpu> {
            // Apart, as the kernel does not group events of different PMUs.
            let software =
                layout.software.chunks(1).map(|one| open(one, true)).collect::<Result<_>>()?;
            let mut result = OpenCpu {
                _software: software,
                steady: None,
                rotating: Vec::new(),
                steady_row: 0,
                turns: None,
                rotated_at: 0,
                flushed_at: 0,
                work_before: 0,
            };
            if let Some((core, rows)) = self.core_of(layout, cpu) {
                result.steady_row = rows.start;
                if !core.steady.is_empty() {
                    result.steady = Some(Hardware::new(open(&core.steady, true)?, rows.start));
                }
                for (counters, row) in core.rotating.iter().zip(rows.start + 1..) {
                    result.rotating.push(Hardware::new(open(counters, false)?, row));
                }
                if !core.rotating.is_empty() {
                    let mut turns = Turns::new(core, cpu);
                    let first = turns.next(0);
                    result.turns = Some((turns, first));
                }
            }
            Ok(result)
        };
        match all() {
            Err(error) if error.is::<OpenError>() => Ok(None),
            result => result.map(Some),
        }
    }

    /// A group is validated against an empty PMU (`validate_group`), so it can open and never run.
    /// One that fits alone but not beside the steady group does run, in turns with that one.
    fn check_that_groups_run(&self, layout: &Layout, cpu: u32, open: &mut OpenCpu) -> Result<()> {
        let Some((core, rows)) = self.core_of(layout, cpu) else { return Ok(()) };
        let mut check = |mut rotating: Option<&mut Hardware>, counters: &[Counter]| -> Result<()> {
            let mut ran = true;
            for group in rotating.as_deref_mut().into_iter().chain(&mut open.steady) {
                let times = group.times()?;
                ran &= times.running > 0.0 && times.share() > MIN_RUNNING_SHARE;
            }
            // If they can be forced on together, another profiler was in the way, and will share.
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
        for (group, counters) in open.rotating.iter_mut().zip(&core.rotating) {
            group.events.enable()?;
            check(Some(group), counters)?;
            group.events.disable()?;
        }
        Ok(())
    }

    /// Cuts the running slice on the CPUs that `wanted` picks, and interrupts no others.
    pub fn cut(&self, wanted: impl Fn(&Cpu) -> bool) -> Result<()> {
        for (cpu, _) in self.states()?.iter().filter(|(_, state)| wanted(state)) {
            self.flush.on(*cpu, [request::CUT, 0, 0])?;
        }
        Ok(())
    }

    /// Cuts the running slice where a watched task has run since the last call, and lists those CPUs.
    pub fn flush(&mut self) -> Result<Vec<u32>> {
        let mut busy = Vec::new();
        for (cpu, state) in self.states()? {
            if self
                .open
                .get_mut(&cpu)
                .map_or(state.owner != NOBODY, |open| was_busy(&state, &mut open.flushed_at))
            {
                self.flush.on(cpu, [request::CUT, 0, 0])?;
                busy.push(cpu);
            }
        }
        Ok(busy)
    }

    /// How many turns an interval should have; fewer than two if nothing takes turns.
    pub fn turns(&self) -> usize {
        let turns = |core: &CorePlan| {
            Turns::new(core, 0).round().min(TURNS_PER_INTERVAL).max(core.rotating.len())
        };
        self.plan.cores.iter().map(turns).max().unwrap_or(0)
    }

    /// The owner is no job, and needs no short turns.
    pub fn pass_over(&mut self, owner: Owner) {
        self.turns_had.insert(owner, NEW_JOB_TURNS);
    }

    /// The owner stands for other tasks from now on.
    pub fn renew(&mut self, owner: Owner) {
        self.turns_had.remove(&owner);
    }

    /// Gives the next group its turn where a new job is running, and if `for_all`, wherever else a
    /// watched task has run.
    pub fn rotate(&mut self, layout: &Layout, for_all: bool) -> Result<Rotated> {
        let (mut rotated, mut new_owners) = (Rotated::default(), Vec::new());
        for (cpu, state) in self.states()? {
            let Some(open) = self.open.get_mut(&cpu) else { continue };
            let Some((turns, on)) = &mut open.turns else { continue };
            // On the collector's own CPU, the job is the one that it has just displaced.
            let owners = [state.owner, state.last_owner.try_into()?].into_iter();
            let had = |owner| (self.turns_had.get(&owner).copied().unwrap_or(0), owner);
            let newest = owners.filter(|owner| *owner != NOBODY).map(had).min();
            let new = newest.filter(|(had, _)| *had < NEW_JOB_TURNS);
            if !((new.is_some() || for_all) && was_busy(&state, &mut open.rotated_at)) {
                continue;
            }
            new_owners.extend(new.map(|(_, owner)| owner));
            rotated.cpus += 1;
            let next = turns.next(new.map_or(usize::MAX, |(had, _)| had));
            let last = std::mem::replace(on, next);
            if last == next {
                continue;
            }
            // The CPU is in its steady phase meanwhile, so no slice meets a group that is half on.
            let enter = |row: usize| {
                self.flush.on(cpu, [request::ROTATE, bytemuck::cast(layout.phases[row]), 0])
            };
            enter(open.steady_row)?;
            if !self.timed_reads {
                open.time_steady(Some(last))?;
            }
            open.rotating[last].events.disable()?;
            open.rotating[next].events.enable()?;
            enter(open.rotating[next].row)?;
        }
        rotated.new_jobs = new_owners.len();
        for owner in new_owners {
            *self.turns_had.entry(owner).or_default() += 1;
        }
        Ok(rotated)
    }

    /// For each row, how its groups have fared on the CPUs given since the last call. All ones if
    /// the kernel programs have taken that into account.
    pub fn running_shares(&mut self, layout: &Layout, cpus: &[u32]) -> Result<Vec<Running>> {
        let mut times = vec![[Times::default(); 2]; layout.phases.len()];
        for cpu in cpus.iter().filter(|_| !self.timed_reads) {
            let Some(open) = self.open.get_mut(cpu) else { continue };
            open.time_steady(open.turns.as_ref().map(|(_, on)| *on))?;
            // The sharing differs from CPU to CPU, and matters where the work was done.
            let work = open.steady.iter().flat_map(|steady| &steady.before.values).next();
            let work = work.copied().unwrap_or(0);
            let weight =
                1.0 + work.saturating_sub(std::mem::replace(&mut open.work_before, work)) as f64;
            for group in open.steady.iter_mut().chain(&mut open.rotating) {
                times[group.row][0].add(std::mem::take(&mut group.steady_times), weight);
            }
            for group in &mut open.rotating {
                times[group.row][1].add(group.times()?, weight);
            }
        }
        let shares = |[steady, rotating]: [Times; 2]| Running {
            steady: steady.share(),
            rotating: rotating.share(),
        };
        Ok(times.into_iter().map(shares).collect())
    }
}

/// Whether a watched task has run on a CPU since its `reads` were `mark`, which is then moved on.
fn was_busy(state: &Cpu, mark: &mut u32) -> bool {
    std::mem::replace(mark, state.reads) != state.reads || state.owner != NOBODY
}
