//! Where a plan's counters stand in the kernel's maps, and how a slot's counts become readings.
//!
//! The kernel counts by *phase*: what one CPU has running at a time. A kind of core has one phase
//! with its steady counters alone, and one more for each rotating group.

use std::{ops::Range, sync::Arc};

use anyhow::{Result, ensure};
use trident_core::model::{Group, Reading, Series, SeriesKind};
use trident_ebpf::{
    MAX_COUNTERS, Offsets, Phase, ROTATING, Row, SOFTWARE, STEADY, UNSEEN, UNSEEN_SOFTWARE,
};

use super::{accounts::Accounts, counts::Counts, sampled::Placed};
use crate::{
    plan::{Counter, Plan},
    sources::{PAGE_FAULTS, scaled},
};

/// The shares of a row's time in which its groups had their counters, and not another profiler. For
/// a core's first row, of all that core's rows.
#[derive(Clone, Copy)]
pub struct Running {
    pub steady: f64,
    pub rotating: f64,
}

pub struct Layout {
    pub most_counters: [u32; 3],
    pub counters_per_cpu: u32,
    pub rows_per_slot: u32,
    pub tallies_per_slot: u32,
    /// By row. The first is also that of a CPU that has not been started.
    pub phases: Vec<Phase>,
    /// For each of the plan's cores, its rows: the steady one, then the rotating groups'.
    pub core_rows: Vec<Range<usize>>,
    /// For each row, the group that it adds: its core's steady one, or a rotating one.
    row_groups: Vec<Option<Arc<Group>>>,
    /// The software counters in the order of their tallies.
    pub software: Vec<Counter>,
    /// The first of them is `page-faults`, which the kernel also keeps for each task.
    pub faults_first: bool,
    /// That one's group, and the others'.
    software_groups: [Option<Arc<Group>>; 2],
    accounts: Accounts,
}

impl Layout {
    pub fn new(plan: &Plan, offsets: &Offsets) -> Result<Self> {
        let group = |pmu: &str, number: usize, series: Vec<Series>| {
            let number = u32::try_from(number).unwrap_or(u32::MAX);
            (!series.is_empty()).then(|| Arc::new(Group { pmu: pmu.to_owned(), number, series }))
        };
        let series = |counters: &[Counter]| {
            counters.iter().map(|counter| counter.series.clone()).collect::<Vec<_>>()
        };
        let mut counters = plan.software.clone();
        counters.sort_by_key(|counter| counter.encoding != PAGE_FAULTS);
        let faults_first = counters.first().is_some_and(|counter| counter.encoding == PAGE_FAULTS);
        let (faults, others) = counters.split_at(faults_first.into());
        let software_groups =
            [group("software", 0, series(faults)), group("software", 1, series(others))];
        let software = u32::try_from(counters.len())?;
        let mut layout = Self {
            most_counters: [software, 0, 0],
            counters_per_cpu: software,
            rows_per_slot: 0,
            tallies_per_slot: 0,
            phases: Vec::new(),
            core_rows: Vec::new(),
            row_groups: Vec::new(),
            software: counters,
            faults_first,
            software_groups,
            accounts: Accounts::new(offsets, &plan.sched_aliases),
        };

        if plan.cores.first().is_none_or(|core| core.cpus.is_some()) {
            // For the CPUs that no PMU claims.
            layout.push(0, 0, 0, None)?;
        }
        for core in &plan.cores {
            let first_row = layout.phases.len();
            let mut entry = plan.software.len() + core.steady.len();
            layout.push(core.steady.len(), 0, entry, group(&core.pmu, 0, series(&core.steady)))?;
            for (number, rotating) in (1..).zip(&core.rotating) {
                let references = series(&core.steady)
                    .into_iter()
                    .map(|own| Series { kind: SeriesKind::Reference, ..own });
                let all = references.chain(series(rotating)).collect();
                layout.push(
                    core.steady.len(),
                    rotating.len(),
                    entry,
                    group(&core.pmu, number, all),
                )?;
                entry += rotating.len();
            }
            layout.core_rows.push(first_row..layout.phases.len());
        }
        Ok(layout)
    }

    fn push(
        &mut self,
        steady: usize,
        rotating: usize,
        first_rotating: usize,
        group: Option<Arc<Group>>,
    ) -> Result<()> {
        let width = self.most_counters[SOFTWARE] as usize + steady + rotating;
        ensure!(width <= MAX_COUNTERS, "at most {MAX_COUNTERS} events can count at once");
        let phase = Phase {
            row: self.rows_per_slot.try_into()?,
            first_tally: self.tallies_per_slot.try_into()?,
            first_rotating: first_rotating.try_into()?,
            steady: steady.try_into()?,
            rotating: rotating.try_into()?,
        };
        self.most_counters[STEADY] = self.most_counters[STEADY].max(phase.steady.into());
        self.most_counters[ROTATING] = self.most_counters[ROTATING].max(phase.rotating.into());
        self.counters_per_cpu = self.counters_per_cpu.max((first_rotating + rotating).try_into()?);
        self.rows_per_slot += 1;
        self.tallies_per_slot += u32::try_from(width)?;
        self.phases.push(phase);
        self.row_groups.push(group);
        Ok(())
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.accounts
            .groups()
            .chain(self.software_groups.iter().chain(&self.row_groups).flatten())
            .cloned()
            .collect()
    }

    /// The events that a row adds, for a message.
    pub fn event_names(&self, row: usize) -> String {
        let own = self.row_groups[row].iter().flat_map(|group| &group.series);
        own.filter(|series| series.kind == SeriesKind::Counter)
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// In a storm, one slice in so many is read at both ends. That makes an eighth of a read of a
    /// hardware counter for each switch, however many are on.
    pub fn slices_per_sample(&self) -> u32 {
        16 * (self.most_counters[STEADY] + self.most_counters[ROTATING]).max(4)
    }

    pub fn zero(&self) -> Counts {
        Counts::zero(self.rows_per_slot, self.tallies_per_slot)
    }

    /// The tallies of one row: software, steady, rotating.
    pub fn columns(&self, row: usize) -> Range<usize> {
        let Phase { first_tally, steady, rotating, .. } = self.phases[row];
        let first = usize::from(first_tally);
        first..first + self.most_counters[SOFTWARE] as usize + usize::from(steady + rotating)
    }

    /// The groups of the CPUs that have this row, each with its places among the row's tallies.
    pub fn placed(&self, row: usize) -> Vec<Placed> {
        let software = self.most_counters[SOFTWARE] as usize;
        let from = |first: usize, group: &Option<Arc<Group>>, is_on: bool| {
            let group = group.clone()?;
            let places = is_on.then_some(first..first + group.series.len());
            Some((group, places))
        };
        let firsts = [0, self.faults_first.into()].into_iter().zip(&self.software_groups);
        let mut placed: Vec<_> =
            firsts.filter_map(|(first, group)| from(first, group, true)).collect();
        for rows in self.core_rows.iter().filter(|rows| rows.contains(&row)) {
            let hardware =
                |own| from(software, &self.row_groups[own], own == rows.start || own == row);
            placed.extend(rows.clone().filter_map(hardware));
        }
        placed
    }

    /// `running` has an entry for each row: ones, unless the kernel programs could not tell.
    pub fn readings(&self, counts: &Counts, running: &[Running]) -> Vec<Reading> {
        let software = self.most_counters[SOFTWARE] as usize;
        let time = |rows: Range<usize>| {
            counts.rows()[rows].iter().map(|row| row.read_ns + row.unread_ns).sum::<u64>()
        };
        let counted = |rows: Range<usize>, causes: &[usize]| {
            let missed = |row: &Row| causes.iter().map(|cause| row.missed_ns[*cause]).sum::<u64>();
            time(rows.clone()).saturating_sub(counts.rows()[rows].iter().map(missed).sum())
        };
        let count = |row: usize, position: usize| {
            counts.tallies()[self.columns(row).start + position].count
        };
        let sum =
            |rows: Range<usize>, position: usize| rows.map(|row| count(row, position)).sum::<u64>();
        let reading = |group: &Arc<Group>,
                       span_ns: u64,
                       counted_ns: u64,
                       value: &dyn Fn(usize) -> u64| Reading {
            group: group.clone(),
            span_ns,
            counted_ns,
            values: (0..group.series.len()).map(|index| value(index).cast_signed()).collect(),
        };

        let all = 0..self.phases.len();
        let cpu_ns = counts.cpu_ns();
        let mut readings = self.accounts.readings(counts.sched(), cpu_ns);
        let software_parts: [(usize, &[usize]); 2] =
            [(0, &[SOFTWARE]), (self.faults_first.into(), &[SOFTWARE, UNSEEN_SOFTWARE])];
        for (group, (first, causes)) in self.software_groups.iter().zip(software_parts) {
            let value = |index: usize| sum(all.clone(), first + index);
            readings.extend(
                group
                    .as_ref()
                    .map(|group| reading(group, cpu_ns, counted(all.clone(), causes), &value)),
            );
        }
        for rows in &self.core_rows {
            let span_ns = time(rows.clone());
            let steady = usize::from(self.phases[rows.start].steady);
            let steady_ns = |part: Range<usize>| {
                scaled(counted(part.clone(), &[STEADY, UNSEEN]), running[part.start].steady)
            };
            if let Some(group) = &self.row_groups[rows.start] {
                readings.push(reading(group, span_ns, steady_ns(rows.clone()), &|index| {
                    sum(rows.clone(), software + index)
                }));
            }
            for (row, group) in
                rows.clone().skip(1).filter_map(|row| Some((row, self.row_groups[row].as_ref()?)))
            {
                let own_ns =
                    scaled(counted(row..row + 1, &[ROTATING, UNSEEN]), running[row].rotating);
                // While another profiler shares the PMU, the two groups run at different times.
                // If the steady one hardly ran in these turns, its rates are taken from all.
                let is_starved = steady_ns(row..row + 1) < own_ns / 4;
                let basis = if is_starved { rows.clone() } else { row..row + 1 };
                let factor = match steady_ns(basis.clone()) {
                    0 => 1.0,
                    reference_ns => own_ns as f64 / reference_ns as f64,
                };
                // A rotation cuts the counts exactly, but the CPU time only as of the last tick,
                // which on a tickless core is long ago. Cycles tell the turn's true share.
                let cycles =
                    group.series[..steady].iter().position(|series| series.to_string() == "cycles");
                let share = cycles.map(|at| {
                    sum(basis.clone(), software + at) as f64
                        / sum(rows.clone(), software + at) as f64
                });
                let own_ns = match share.filter(|share| share.is_finite()) {
                    Some(share) => scaled(steady_ns(rows.clone()), share * factor),
                    None => own_ns,
                };
                readings.push(reading(group, span_ns, own_ns, &|index| {
                    if index < steady {
                        scaled(sum(basis.clone(), software + index), factor)
                    } else {
                        count(row, software + index)
                    }
                }));
            }
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::{host::perf::Encoding, plan::CorePlan};

    /// A job makes 2 cycles and 3 operations a nanosecond, in the turns of two groups. Returns its
    /// operations for each cycle, if in the first group's turns the counters were shared like this.
    fn operations_per_cycle(steady: f64, rotating: f64) -> f64 {
        let counters =
            |name| vec![Counter { series: Series::counter(name), encoding: Encoding::default() }];
        let core = CorePlan {
            pmu: "cpu".to_owned(),
            cpus: None,
            steady: counters("cycles"),
            rotating: vec![counters("operations"), counters("other")],
            leading: 0,
        };
        let plan = Plan { cores: vec![core], ..Plan::default() };
        let layout = Layout::new(&plan, &Offsets::zeroed()).unwrap();
        let (mut counts, turn_ns) = (layout.zero(), 1_000_000);
        for (row, shares) in [(1, [steady, rotating]), (2, [1.0, 1.0])] {
            counts.rows_mut()[row].read_ns = turn_ns;
            for ((column, rate), share) in layout.columns(row).zip([2, 3]).zip(shares) {
                counts.tallies_mut()[column].count = scaled(rate * turn_ns, share);
            }
        }
        let running = [(f64::midpoint(steady, 1.0), 1.0), (steady, rotating), (1.0, 1.0)];
        let running = running.map(|(steady, rotating)| Running { steady, rotating });
        let readings = layout.readings(&counts, &running);
        let is_first = |own: &&Reading| own.group.pmu == "cpu" && own.group.number == 1;
        let values = &readings.iter().find(is_first).unwrap().values;
        values[1] as f64 / values[0] as f64
    }

    #[test]
    fn a_ratio_is_right_however_the_kernel_shares_the_counters_with_another_profiler() {
        for (steady, rotating) in [(1.0, 1.0), (0.5, 1.0), (1.0, 0.25), (0.4, 0.7), (0.0, 1.0)] {
            let ratio = operations_per_cycle(steady, rotating);
            assert!((ratio - 1.5).abs() < 1e-4, "{ratio} with shares of {steady} and {rotating}");
        }
    }
}
