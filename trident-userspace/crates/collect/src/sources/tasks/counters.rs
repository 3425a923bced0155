//! The perf events of all CPUs: rotating them, pausing them, and reopening them after hotplug.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::MapData;
use trident_ebpf::{Cpu, NOBODY, Owner, request};

use super::cpu_counters::{OpenCpu, Times};
use super::layout::{Layout, Running};
use super::programs::{CpuStates, Flush, Programs};
use crate::plan::{CorePlan, Plan, Turns};

/// A job is new, and has short turns, until it has had this many on all its CPUs together. A wide
/// job needs few on each CPU, as the CPUs start at different groups.
const NEW_JOB_TURNS: usize = 96;
/// Top-Down's level 1 needs far fewer turns than a round has, so a longer round may span intervals.
const TURNS_PER_INTERVAL: usize = 16;

/// On how many CPUs a turn ended, and how many of them run a new job.
#[derive(Clone, Copy, Default)]
pub struct Rotated {
    pub cpus: usize,
    pub new_jobs: usize,
}

pub struct Counters {
    plan: Plan,
    map: MapData,
    states: Arc<CpuStates>,
    open: BTreeMap<u32, OpenCpu>,
    /// How many short turns each owner has had.
    turns_had: HashMap<Owner, usize>,
    /// The kernel programs can see for themselves when a group is off the PMU.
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
        states: Arc<CpuStates>,
        timed_reads: bool,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            map: programs.take_data("COUNTERS")?,
            states,
            open: BTreeMap::new(),
            turns_had: HashMap::new(),
            timed_reads,
            flush,
            paused: false,
            saw_pause: false,
        })
    }

    /// What each CPU is doing, read without interrupting it. Any CPU's slice can be cut after this.
    fn states(&self) -> Result<Vec<(u32, Cpu)>> {
        self.flush.set_clock()?;
        self.states.read().context("cannot read the CPUs' states")
    }

    /// Opens counters on the `online` CPUs that have none, or lost them to hotplug. Lists them.
    pub fn open_missing(&mut self, layout: &Layout, online: &[u32]) -> Result<Vec<u32>> {
        let mut opened = Vec::new();
        for (cpu, state) in self.states()? {
            if state.hotplug_steps != state.opened_at_step {
                self.open.remove(&cpu);
            }
            if !self.open.contains_key(&cpu) && online.contains(&cpu) {
                let open = OpenCpu::open(&self.plan, layout, &self.map, cpu)?;
                opened.extend(open.map(|open| (cpu, state.hotplug_steps, open)));
            }
        }
        for (cpu, _, open) in &mut opened {
            open.check_that_groups_run(&self.plan, layout, *cpu)?;
        }

        let cpus = opened.iter().map(|(cpu, ..)| *cpu).collect();
        for (cpu, steps, mut open) in opened {
            let row = match open.turns.as_ref().map(|(_, on)| &mut open.rotating[*on]) {
                Some(group) => group.events.enable().map(|()| group.row)?,
                None => open.steady_row,
            };
            let start = [request::START, bytemuck::cast(layout.counter_sets[row]), steps.into()];
            if self.flush.on(cpu, start)? {
                self.open.insert(cpu, open);
            }
        }
        Ok(cpus)
    }

    /// Closes every counter until the next [`Self::open_missing`]. The kernel programs' reads then
    /// fail, and they count that time as missed.
    pub fn pause(&mut self, layout: &Layout) -> Result<()> {
        (self.paused, self.saw_pause) = (true, true);
        let mut open = std::mem::take(&mut self.open);
        self.flush.set_clock()?;
        for cpu in &self.states.possible {
            for entry in cpu * layout.counters_per_cpu..(cpu + 1) * layout.counters_per_cpu {
                sys::remove_counter(self.map.fd().as_fd(), entry)
                    .context("cannot free a counter")?;
            }
            let Some(mut open) = open.remove(cpu) else { continue };
            // The map releases an event only after a grace period, but the PMU must be free now.
            for group in open.steady.iter_mut().chain(&mut open.rotating) {
                group.events.disable()?;
            }
            // Force a failed read. It voids the baselines, which would be wrong for new counters.
            let steady = bytemuck::cast(layout.counter_sets[open.steady_row]);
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

    /// Cuts the running slice on the CPUs that `wanted` picks, and interrupts no others.
    pub fn cut(&self, wanted: impl Fn(&Cpu) -> bool) -> Result<()> {
        for (cpu, _) in self.states()?.iter().filter(|(_, state)| wanted(state)) {
            self.flush.on(*cpu, [request::CUT, 0, 0])?;
        }
        Ok(())
    }

    /// Cuts the slices on the CPUs where a watched task ran since the last call, and lists them.
    pub fn flush(&mut self) -> Result<Vec<u32>> {
        let mut busy = Vec::new();
        for (cpu, state) in self.states()? {
            let open = self.open.get_mut(&cpu);
            if open.map_or(state.owner != NOBODY, |open| was_busy(&state, &mut open.flushed_at)) {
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

    /// Gives no short turns to `owner`, which is not a real job.
    pub fn skip_short_turns(&mut self, owner: Owner) {
        self.turns_had.insert(owner, NEW_JOB_TURNS);
    }

    /// Treats `owner` as a new job from now on.
    pub fn restart_short_turns(&mut self, owner: Owner) {
        self.turns_had.remove(&owner);
    }

    /// Gives the next group its turn where a new job is running, and if `for_all`, wherever else a
    /// watched task has run.
    pub fn rotate(&mut self, layout: &Layout, for_all: bool) -> Result<Rotated> {
        let (mut rotated, mut new_owners) = (Rotated::default(), Vec::new());
        for (cpu, state) in self.states()? {
            let Some(open) = self.open.get_mut(&cpu) else { continue };
            let Some((turns, on)) = &mut open.turns else { continue };
            // On the collector's own CPU, the job is the one that the collector has just displaced.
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
            // Use the steady counter set meanwhile, so that no slice sees a group that is half on.
            let enter = |row: usize| {
                self.flush.on(cpu, [request::ROTATE, bytemuck::cast(layout.counter_sets[row]), 0])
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

    /// For each row, the share of the time since the last call in which its groups had their
    /// counters on `cpus`. The shares are all 1 if the kernel programs allow for that.
    pub fn running_shares(&mut self, layout: &Layout, cpus: &[u32]) -> Result<Vec<Running>> {
        let mut times = vec![[Times::default(); 2]; layout.counter_sets.len()];
        for cpu in cpus.iter().filter(|_| !self.timed_reads) {
            let Some(open) = self.open.get_mut(cpu) else { continue };
            open.time_steady(open.turns.as_ref().map(|(_, on)| *on))?;
            // The sharing differs from CPU to CPU, so weigh each CPU by the work that it did.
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

/// Whether a watched task has run on a CPU since its `reads` were `mark`. Updates `mark`.
fn was_busy(state: &Cpu, mark: &mut u32) -> bool {
    std::mem::replace(mark, state.reads) != state.reads || state.owner != NOBODY
}
