//! The PMUs of the memory controllers and PCIe stacks, which count for the whole node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use trident_core::model::{Group, Interval, Note, NoteCode, Place, Reading, SeriesKind};

use super::{JobIndex, LONGEST_TURN, SHORTEST_TURN, Setup, Source, SourceCheck, turn_length};
use crate::host::perf::{GroupCounts, PerfGroup};
use crate::plan::{UncorePlan, distinct};

/// One group at one place, on each of the PMUs that serve that place.
struct Bank {
    group: Arc<Group>,
    place: Place,
    /// Its turn, and the number of turns in a round; `None` if it is always on.
    turn: Option<(usize, usize)>,
    is_on: bool,
    units: Vec<(PerfGroup, GroupCounts)>,
    /// In this interval so far: a count for each series, and the units' times added up.
    values: Vec<i64>,
    enabled_ns: u64,
    running_ns: u64,
    /// It was closed for a part of this interval.
    resumed: bool,
}

#[derive(Default)]
pub struct Uncore {
    banks: Vec<Bank>,
    plans: Vec<UncorePlan>,
    rotations: usize,
    /// Every group has a turn in each interval. Otherwise an interval is one turn.
    is_round_per_interval: bool,
    /// `None` if nothing takes turns.
    timer: Option<Timer>,
}

struct Timer {
    start: Instant,
    longest_turn: Duration,
    due: Instant,
}

impl Source for Uncore {
    fn open(Setup { plan, .. }: &mut Setup) -> Result<Option<Self>> {
        let uncore = Self::start(&plan.uncore, &mut plan.absent, &mut plan.notes);
        Ok(Some(Self { is_round_per_interval: plan.uncore_round_per_interval, ..uncore }))
    }

    fn checks() -> &'static [SourceCheck] {
        const REMEDY: &str = "It takes bare metal, an uncore PMU and a table that has its events.";
        const MEMORY: &[&str] = &["memory_read_bytes_per_second", "memory_total_bytes_per_second"];
        &[
            SourceCheck { name: "memory", metrics: MEMORY, remedy: REMEDY },
            SourceCheck { name: "pcie", metrics: &["pcie_read_bytes_per_second"], remedy: REMEDY },
        ]
    }

    fn node_groups(&self) -> Vec<Arc<Group>> {
        distinct(self.banks.iter().map(|bank| &bank.group))
    }

    fn begin(&mut self) {
        self.readings(Duration::ZERO);
    }

    fn read(&mut self, interval: &mut Interval, _: &JobIndex) -> Result<()> {
        for (place, reading) in self.readings(interval.sample.length) {
            interval.add_node_reading(place, reading);
        }
        Ok(())
    }

    fn pause(&mut self) {
        self.gather(|_| true);
        for bank in &mut self.banks {
            (bank.is_on, bank.resumed) = (false, true);
            bank.units.clear();
        }
    }

    fn resume(&mut self) -> Result<()> {
        self.pause();
        for plan in &self.plans {
            let Some(bank) = self.banks.iter_mut().find(|bank| bank.is_for(plan)) else { continue };
            let unit = PerfGroup::open(plan.encodings.iter().copied(), plan.cpu)?;
            bank.units.push((unit, GroupCounts::default()));
        }
        self.enable_due();
        Ok(())
    }

    fn set_interval(&mut self, start: Instant, length: Duration) {
        let all_turns = self.banks.iter().filter_map(|bank| bank.turn).map(|(_, turns)| turns);
        let turns = all_turns.max().unwrap_or(0);
        let one_each = length.min(LONGEST_TURN) * u32::try_from(turns).unwrap_or(u32::MAX);
        let turn = turn_length(if self.is_round_per_interval { length } else { one_each }, turns);
        self.timer =
            turn.map(|longest_turn| Timer { start, longest_turn, due: start + SHORTEST_TURN });
    }

    fn due(&self) -> Option<Instant> {
        self.timer.as_ref().map(|timer| timer.due)
    }

    /// The first turns are short, so that even a brief run is counted by every group.
    fn tick(&mut self) {
        self.rotate();
        if let Some(Timer { start, longest_turn, due }) = &mut self.timer {
            let now = Instant::now();
            *due = now + ((now - *start) / 2).max(SHORTEST_TURN).min(*longest_turn);
        }
    }
}

impl Uncore {
    /// Starts counting. If one PMU refuses a group, the group is left out on all of them, since a
    /// partial count would pass for the whole. Its events go to `absent`.
    pub fn start(
        plans: &[UncorePlan],
        absent: &mut BTreeMap<String, String>,
        notes: &mut Vec<Note>,
    ) -> Self {
        let mut banks: Vec<Bank> = Vec::new();
        let mut refused: Vec<&Arc<Group>> = Vec::new();
        for plan in plans {
            if refused.contains(&&plan.group) {
                continue;
            }
            match PerfGroup::open(plan.encodings.iter().copied(), plan.cpu) {
                Ok(opened) => {
                    let at = banks.iter().position(|bank| bank.is_for(plan)).unwrap_or_else(|| {
                        banks.push(Bank::new(plan, plans));
                        banks.len() - 1
                    });
                    banks[at].units.push((opened, GroupCounts::default()));
                }
                Err(error) => {
                    let own = &plan.group.series[plan.group.series.len() - plan.encodings.len()..];
                    let reason = super::refusal(&own[error.member], plan.cpu, &error.cause);
                    absent.extend(own.iter().map(|series| (series.to_string(), reason.clone())));
                    notes.push(Note::new(NoteCode::UncoreRefused, reason));
                    refused.push(&plan.group);
                }
            }
        }
        banks.retain(|bank| !refused.contains(&&bank.group));
        let mut uncore = Self { banks, plans: plans.to_vec(), ..Self::default() };
        uncore.enable_due();
        uncore
    }

    /// Gives each PMU's next group its turn.
    fn rotate(&mut self) {
        let refers = |bank: &&Bank| bank.references().next().is_some();
        let referred: Vec<_> = self.banks.iter().filter(refers).map(|b| b.group.clone()).collect();
        self.gather(|bank| referred.iter().any(|group| group.pmu == bank.group.pmu));
        for bank in self.banks.iter_mut().filter(|bank| bank.turn.is_some()) {
            bank.switch(false);
        }
        self.rotations += 1;
        self.enable_due();
    }

    fn enable_due(&mut self) {
        for bank in &mut self.banks {
            if bank.turn.is_none_or(|(turn, turns)| self.rotations % turns == turn) {
                bank.switch(true);
            }
        }
    }

    /// Reads the `wanted` banks. The count of a group that is always on is also added to the group
    /// whose turn it was, as its reference, so that a ratio of the two is exact.
    fn gather(&mut self, wanted: impl Fn(&Bank) -> bool) {
        for at in 0..self.banks.len() {
            if !wanted(&self.banks[at]) {
                continue;
            }
            let counts = self.banks[at].read_units();
            let Bank { group, place, turn: None, .. } = &self.banks[at] else { continue };
            let (group, place) = (group.clone(), place.clone());
            let is_beside = |bank: &&mut Bank| bank.place == place && bank.group.pmu == group.pmu;
            for bank in self.banks.iter_mut().filter(is_beside).filter(|bank| bank.is_on) {
                let places: Vec<_> = (bank.references())
                    .map(|event| group.series.iter().position(|series| series.event == event))
                    .collect();
                for (value, at) in bank.values.iter_mut().zip(places) {
                    *value += at.map_or(0, |at| counts[at]);
                }
            }
        }
    }

    /// The counts since the last call, which was `passed` ago.
    pub fn readings(&mut self, passed: Duration) -> Vec<(Place, Reading)> {
        let passed_ns = u64::try_from(passed.as_nanos()).unwrap_or(u64::MAX);
        self.gather(|_| true);
        let take = |bank: &mut Bank| {
            let units = self.plans.iter().filter(|plan| bank.is_for(plan)).count();
            (bank.place.clone(), bank.take(passed_ns, units))
        };
        self.banks.iter_mut().map(take).collect()
    }
}

impl Bank {
    fn new(plan: &UncorePlan, plans: &[UncorePlan]) -> Self {
        let alike = plans.iter().filter(|other| other.group.pmu == plan.group.pmu);
        let last = alike.filter_map(|other| other.turn).max().unwrap_or(0);
        Self {
            group: plan.group.clone(),
            place: plan.place.clone(),
            turn: plan.turn.map(|turn| (turn, last + 1)),
            is_on: false,
            units: Vec::new(),
            values: vec![0; plan.group.series.len()],
            enabled_ns: 0,
            running_ns: 0,
            resumed: false,
        }
    }

    fn is_for(&self, plan: &UncorePlan) -> bool {
        self.group == plan.group && self.place == plan.place
    }

    /// The always-on events whose counts it repeats. They come first among its series.
    fn references(&self) -> impl Iterator<Item = &str> {
        let series = self.group.series.iter();
        series.take_while(|series| series.kind == SeriesKind::Reference).map(|own| &*own.event)
    }

    fn switch(&mut self, on: bool) {
        if std::mem::replace(&mut self.is_on, on) == on {
            return;
        }
        for (unit, _) in &mut self.units {
            // A group that does not start shows as not counting.
            let switched = if on { unit.enable() } else { unit.disable() };
            switched.unwrap_or_else(|error| log::warn!("cannot switch an uncore group: {error}"));
        }
    }

    /// Adds what the units have counted since the last call, and returns that.
    fn read_units(&mut self) -> Vec<i64> {
        let first = self.references().count();
        let mut counts = vec![0; self.values.len() - first];
        for (unit, before) in &mut self.units {
            let Some(now) = unit.read().ok().filter(|now| now.values.len() == counts.len()) else {
                continue;
            };
            let earlier = before.values.iter().chain(std::iter::repeat(&0));
            for ((count, now), then) in counts.iter_mut().zip(&now.values).zip(earlier) {
                *count += now.saturating_sub(*then).cast_signed();
            }
            self.enabled_ns += now.enabled_ns.saturating_sub(before.enabled_ns);
            self.running_ns += now.running_ns.saturating_sub(before.running_ns);
            *before = now;
        }
        self.values[first..].iter_mut().zip(&counts).for_each(|(value, count)| *value += count);
        counts
    }

    fn take(&mut self, span_ns: u64, units: usize) -> Reading {
        let [enabled, running] = [&mut self.enabled_ns, &mut self.running_ns].map(std::mem::take);
        // The kernel's enabled time differs a little from our span, which is not missed time.
        let was_always_on = self.turn.is_none() && !std::mem::take(&mut self.resumed);
        let whole = if was_always_on { enabled as f64 } else { span_ns as f64 * units as f64 };
        let counted_ns = super::scaled(span_ns, (running as f64 / whole.max(1.0)).min(1.0));
        let values = std::mem::replace(&mut self.values, vec![0; self.group.series.len()]);
        Reading { group: self.group.clone(), span_ns, counted_ns, values }
    }
}
