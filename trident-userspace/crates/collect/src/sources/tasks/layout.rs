//! Where a plan's counters are in the kernel's maps, and how a slot's counts become readings.
//!
//! A *counter set* is what one CPU has running at a time, and a slot has one *row* for each set. A
//! kind of core has one set with only its steady counters, and one more for each rotating group.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use trident_core::model::{Group, Reading, Series, SeriesKind};
use trident_ebpf::{
    CounterSet, MAX_COUNTERS, Offsets, ROTATING, Row, SOFTWARE, STEADY, UNSEEN, UNSEEN_SOFTWARE,
    overflow_slot,
};

use super::accounts::{self, Field};
use super::counts::Counts;
use crate::plan::{Counter, Plan};
use crate::sources::readings::SeriesTable;
use crate::sources::{PAGE_FAULTS, scaled};

/// A group that could have counted, and its range among a row's tallies if it was on.
pub type Placed = (Arc<Group>, Option<Range<usize>>);

/// How many slots there are: two for each owner, then the threads'.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub owners: u32,
    pub threads: u32,
}

impl Capacity {
    pub fn first_thread(self) -> u32 {
        overflow_slot(self.owners) + 1
    }

    pub fn slots(self) -> u32 {
        self.first_thread() + self.threads
    }
}

/// The shares of a row's time in which its groups, and not another profiler, had the counters. In a
/// core's first row, `steady` covers all of that core's rows.
#[derive(Clone, Copy)]
pub struct Running {
    pub steady: f64,
    pub rotating: f64,
}

pub struct Layout {
    /// The most counters of each kind in any set: software, steady and rotating.
    pub max_counters: [u32; 3],
    pub counters_per_cpu: u32,
    pub rows_per_slot: u32,
    pub tallies_per_slot: u32,
    /// By row. The first is also the set of a CPU that has not been started.
    pub counter_sets: Vec<CounterSet>,
    /// For each of the plan's cores, its rows: the steady one, then the rotating groups'.
    pub core_rows: Vec<Range<usize>>,
    /// For each row, the group that it adds: its core's steady group, or a rotating one.
    row_groups: Vec<Option<Arc<Group>>>,
    /// The software counters in the order of their tallies.
    pub software: Vec<Counter>,
    /// The first software counter is `page-faults`, which the kernel also keeps for each task.
    pub faults_first: bool,
    /// The group of `page-faults`, and the group of the other software counters.
    software_groups: [Option<Arc<Group>>; 2],
    accounts: SeriesTable<Field>,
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
            max_counters: [software, 0, 0],
            counters_per_cpu: software,
            rows_per_slot: 0,
            tallies_per_slot: 0,
            counter_sets: Vec::new(),
            core_rows: Vec::new(),
            row_groups: Vec::new(),
            software: counters,
            faults_first,
            software_groups,
            accounts: accounts::table(offsets, &plan.sched_aliases),
        };

        if plan.cores.first().is_none_or(|core| core.cpus.is_some()) {
            // A row for the CPUs that no PMU covers.
            layout.push(0, 0, 0, None)?;
        }
        for core in &plan.cores {
            let first_row = layout.counter_sets.len();
            let mut entry = plan.software.len() + core.steady.len();
            layout.push(core.steady.len(), 0, entry, group(&core.pmu, 0, series(&core.steady)))?;
            for (number, rotating) in (1..).zip(&core.rotating) {
                let reference = |steady| Series { kind: SeriesKind::Reference, ..steady };
                let references = series(&core.steady).into_iter().map(reference);
                let group = group(&core.pmu, number, references.chain(series(rotating)).collect());
                layout.push(core.steady.len(), rotating.len(), entry, group)?;
                entry += rotating.len();
            }
            layout.core_rows.push(first_row..layout.counter_sets.len());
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
        let width = self.max_counters[SOFTWARE] as usize + steady + rotating;
        ensure!(width <= MAX_COUNTERS, "at most {MAX_COUNTERS} events can count at once");
        let set = CounterSet {
            row: self.rows_per_slot.try_into()?,
            first_tally: self.tallies_per_slot.try_into()?,
            first_rotating: first_rotating.try_into()?,
            steady: steady.try_into()?,
            rotating: rotating.try_into()?,
        };
        self.max_counters[STEADY] = self.max_counters[STEADY].max(set.steady.into());
        self.max_counters[ROTATING] = self.max_counters[ROTATING].max(set.rotating.into());
        self.counters_per_cpu = self.counters_per_cpu.max((first_rotating + rotating).try_into()?);
        self.rows_per_slot += 1;
        self.tallies_per_slot += u32::try_from(width)?;
        self.counter_sets.push(set);
        self.row_groups.push(group);
        Ok(())
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        let counted = self.software_groups.iter().chain(&self.row_groups).flatten();
        self.accounts.groups().chain(counted).cloned().collect()
    }

    /// The events that a row adds, for a message.
    pub fn event_names(&self, row: usize) -> String {
        let all = self.row_groups[row].iter().flat_map(|group| &group.series);
        let counted = all.filter(|series| series.kind == SeriesKind::Counter);
        counted.map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    /// In a storm of switches, one slice in this many is read at both ends. On average a switch
    /// then costs an eighth of a hardware counter's read, however many counters are on.
    pub fn slices_per_sample(&self) -> u32 {
        16 * (self.max_counters[STEADY] + self.max_counters[ROTATING]).max(4)
    }

    pub fn zero(&self) -> Counts {
        Counts::zero(self.rows_per_slot, self.tallies_per_slot)
    }

    /// The tallies of one row: software, steady, rotating.
    pub fn columns(&self, row: usize) -> Range<usize> {
        let CounterSet { first_tally, steady, rotating, .. } = self.counter_sets[row];
        let first = usize::from(first_tally);
        first..first + self.max_counters[SOFTWARE] as usize + usize::from(steady + rotating)
    }

    /// The groups of the CPUs that have this row, each with its range among the row's tallies.
    pub fn placed(&self, row: usize) -> Vec<Placed> {
        let software = self.max_counters[SOFTWARE] as usize;
        let from = |first: usize, group: &Option<Arc<Group>>, is_on: bool| {
            let group = group.clone()?;
            let places = is_on.then_some(first..first + group.series.len());
            Some((group, places))
        };
        let firsts = [0, self.faults_first.into()].into_iter().zip(&self.software_groups);
        let mut placed: Vec<_> =
            firsts.filter_map(|(first, group)| from(first, group, true)).collect();
        for rows in self.core_rows.iter().filter(|rows| rows.contains(&row)) {
            let hardware = |at| from(software, &self.row_groups[at], at == rows.start || at == row);
            placed.extend(rows.clone().filter_map(hardware));
        }
        placed
    }

    /// `running` has an entry for each row: all ones, unless the kernel programs cannot time reads.
    pub fn readings(&self, counts: &Counts, running: &[Running]) -> Vec<Reading> {
        let software = self.max_counters[SOFTWARE] as usize;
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

        let all = 0..self.counter_sets.len();
        let cpu_ns = counts.cpu_ns();
        let mut readings = self.accounts.readings(cpu_ns, |field| field.value(counts));
        let software_parts: [(usize, &[usize]); 2] =
            [(0, &[SOFTWARE]), (self.faults_first.into(), &[SOFTWARE, UNSEEN_SOFTWARE])];
        for (group, (first, causes)) in self.software_groups.iter().zip(software_parts) {
            let value = |index: usize| sum(all.clone(), first + index);
            let counted_ns = counted(all.clone(), causes);
            readings.extend(group.iter().map(|group| reading(group, cpu_ns, counted_ns, &value)));
        }
        for rows in &self.core_rows {
            let span_ns = time(rows.clone());
            let steady = usize::from(self.counter_sets[rows.start].steady);
            let steady_ns = |part: Range<usize>| {
                scaled(counted(part.clone(), &[STEADY, UNSEEN]), running[part.start].steady)
            };
            if let Some(group) = &self.row_groups[rows.start] {
                readings.push(reading(group, span_ns, steady_ns(rows.clone()), &|index| {
                    sum(rows.clone(), software + index)
                }));
            }
            for row in rows.clone().skip(1) {
                let Some(group) = &self.row_groups[row] else { continue };
                let group_ns =
                    scaled(counted(row..row + 1, &[ROTATING, UNSEEN]), running[row].rotating);
                // While another profiler shares the PMU, the two groups run at different times. If
                // the steady group hardly ran in these turns, its rates come from all turns.
                let is_starved = steady_ns(row..row + 1) < group_ns / 4;
                let basis = if is_starved { rows.clone() } else { row..row + 1 };
                let factor = match steady_ns(basis.clone()) {
                    0 => 1.0,
                    reference_ns => group_ns as f64 / reference_ns as f64,
                };
                // A rotation cuts the counts exactly, but the CPU time only as of the last tick,
                // which on a tickless core is long ago. Cycles give the turn's true share.
                let cycles =
                    group.series[..steady].iter().position(|series| series.to_string() == "cycles");
                let share = cycles.map(|at| {
                    sum(basis.clone(), software + at) as f64
                        / sum(rows.clone(), software + at) as f64
                });
                let group_ns = match share.filter(|share| share.is_finite()) {
                    Some(share) => scaled(steady_ns(rows.clone()), share * factor),
                    None => group_ns,
                };
                readings.push(reading(group, span_ns, group_ns, &|index| {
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
    use crate::host::perf::Encoding;
    use crate::plan::CorePlan;

    /// A job makes 2 cycles and 3 operations a nanosecond, in the turns of two groups. Returns its
    /// operations per cycle, if the groups ran for these shares of the first group's turns.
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
        let is_first = |one: &&Reading| one.group.pmu == "cpu" && one.group.number == 1;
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
