//! The perf events on each CPU: opening them, rotating them, and opening them again after hotplug.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use aya::maps::{MapData, PerCpuArray};
use trident_ebpf::{Cpu, NOBODY, request};

use super::{
    layout::Layout,
    programs::{Flush, Programs},
};
use crate::{
    collect::refusal,
    host::perf::{GroupCounts, OpenError, PerfGroup},
    plan::{Counter, Plan},
    sys::{self, Plain},
};

/// The kernel rotates competing groups every tick, so one that fits has run well within this.
const PATIENCE: Duration = Duration::from_millis(100);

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

/// A hardware group, and its times when userspace last read them.
struct Hardware {
    events: PerfGroup,
    row: usize,
    before: GroupCounts,
}

struct OpenCpu {
    /// Held for the kernel programs.
    _software: Vec<PerfGroup>,
    steady: Option<Hardware>,
    rotating: Vec<Hardware>,
    /// Its phase while no rotating group is on.
    steady_row: usize,
    /// The order of the rotating groups, from the one that is on.
    round: VecDeque<usize>,
    /// The state's `reads` at the last rotation, and at the last end of an interval.
    rotated_at: u32,
    flushed_at: u32,
}

pub struct Counters {
    plan: Plan,
    map: MapData,
    states: PerCpuArray<MapData, Plain<Cpu>>,
    /// The numbers of the CPUs that `states` lists.
    possible: Vec<u32>,
    open: BTreeMap<u32, OpenCpu>,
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
    ) -> Result<Self> {
        let (map, states) = (programs.take_data("COUNTERS")?, programs.take("CPUS")?);
        Ok(Self {
            plan,
            map,
            states,
            possible,
            open: BTreeMap::new(),
            flush,
            paused: false,
            saw_pause: false,
        })
    }

    /// What each CPU is doing, learnt without interrupting it.
    fn states(&self) -> Result<Vec<(u32, Cpu)>> {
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
        self.check_that_groups_run(layout, &mut opened)?;

        let cpus = opened.iter().map(|(cpu, ..)| *cpu).collect();
        for (cpu, steps, mut open) in opened {
            let row = match open.round.front().map(|turn| &mut open.rotating[*turn]) {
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
                round: VecDeque::new(),
                rotated_at: 0,
                flushed_at: 0,
            };
            let mut cores = self.plan.cores.iter().zip(&layout.core_rows);
            if let Some((core, rows)) =
                cores.find(|(core, _)| core.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
            {
                let hardware =
                    |events, row| Hardware { events, row, before: GroupCounts::default() };
                result.steady_row = rows.start;
                if !core.steady.is_empty() {
                    result.steady = Some(hardware(open(&core.steady, true)?, rows.start));
                }
                for (counters, row) in core.rotating.iter().zip(rows.start + 1..) {
                    result.rotating.push(hardware(open(counters, false)?, row));
                }
                // Staggered, so that a parallel job is in every group at once.
                result.round.extend(&core.round);
                result.round.rotate_left(cpu as usize % core.round.len().max(1));
            }
            Ok(result)
        };
        match all() {
            Err(error) if error.is::<OpenError>() => Ok(None),
            result => result.map(Some),
        }
    }

    /// A group is validated against an empty PMU (`validate_group`), so it can open and never run.
    fn check_that_groups_run(
        &self,
        layout: &Layout,
        opened: &mut [(u32, u32, OpenCpu)],
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let has_run = |cpu: u32, group: &mut Hardware, deadline: Instant| -> Result<()> {
            loop {
                group.before = group.events.read()?;
                if group.before.running_ns != 0 || !self.flush.on(cpu, [request::CUT, 0, 0])? {
                    return Ok(());
                }
                if Instant::now() > deadline {
                    return Err(NeverRuns { events: layout.event_names(group.row), cpu }.into());
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        for (cpu, _, open) in opened.iter_mut() {
            open.steady.iter_mut().try_for_each(|group| has_run(*cpu, group, deadline))?;
        }
        // One turn on all CPUs at once, so that waiting for another user's turn is not repeated.
        for turn in 0..opened.iter().map(|(_, _, open)| open.rotating.len()).max().unwrap_or(0) {
            let mut groups: Vec<_> = opened
                .iter_mut()
                .filter_map(|(cpu, _, open)| Some((*cpu, open.rotating.get_mut(turn)?)))
                .collect();
            groups.iter_mut().try_for_each(|(_, group)| group.events.enable())?;
            let deadline = Instant::now() + PATIENCE;
            for (cpu, group) in groups {
                has_run(cpu, group, deadline)?;
                group.events.disable()?;
            }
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

    /// The most turns in one CPU's round.
    pub fn turns(&self) -> usize {
        self.plan.cores.iter().map(|core| core.round.len()).max().unwrap_or(0)
    }

    /// Gives the next group its turn, where a watched task has run. Returns on how many CPUs.
    pub fn rotate(&mut self, layout: &Layout) -> Result<usize> {
        let mut rotated = 0;
        for (cpu, state) in self.states()? {
            let Some(open) = self.open.get_mut(&cpu).filter(|open| open.rotating.len() > 1) else {
                continue;
            };
            if !was_busy(&state, &mut open.rotated_at) {
                continue;
            }
            // The CPU is in its steady phase meanwhile, so no slice meets a group that is half on.
            let enter = |row: usize| {
                self.flush.on(cpu, [request::ROTATE, bytemuck::cast(layout.phases[row]), 0])
            };
            enter(open.steady_row)?;
            open.rotating[open.round[0]].events.disable()?;
            open.round.rotate_left(1);
            let next = &mut open.rotating[open.round[0]];
            next.events.enable()?;
            enter(next.row)?;
            rotated += 1;
        }
        Ok(rotated)
    }

    /// For each row's group, the share of its turns since the last call in which it had the PMU,
    /// over the CPUs given. Only for kernels whose programs cannot tell.
    pub fn running_shares(&mut self, layout: &Layout, cpus: &[u32]) -> Result<Vec<f64>> {
        let mut times = vec![(0, 0); layout.phases.len()];
        for cpu in cpus {
            let Some(open) = self.open.get_mut(cpu) else { continue };
            for group in open.steady.iter_mut().chain(&mut open.rotating) {
                let now = group.events.read()?;
                times[group.row].0 += now.running_ns.saturating_sub(group.before.running_ns);
                times[group.row].1 += now.enabled_ns.saturating_sub(group.before.enabled_ns);
                group.before = now;
            }
        }
        let share = |(running, enabled): (u64, u64)| {
            if running < enabled { running as f64 / enabled as f64 } else { 1.0 }
        };
        Ok(times.into_iter().map(share).collect())
    }
}

/// Whether a watched task has run on a CPU since its `reads` were `mark`, which is then moved on.
fn was_busy(state: &Cpu, mark: &mut u32) -> bool {
    std::mem::replace(mark, state.reads) != state.reads || state.owner != NOBODY
}
