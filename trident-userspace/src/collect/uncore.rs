//! The memory controllers and I/O stacks, which count for the whole node and are read from here.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    host::perf::{GroupCounts, PerfGroup},
    model::{Group, Note, Place, Reading},
    plan::UncorePlan,
};

/// One group at one place, on each of the PMUs that serve that place.
struct Bank {
    group: Arc<Group>,
    place: Place,
    units: Vec<(PerfGroup, GroupCounts)>,
    /// Opened again during this interval.
    resumed: bool,
}

pub struct Uncore {
    banks: Vec<Bank>,
    plans: Vec<UncorePlan>,
}

impl Uncore {
    /// Starts counting. A group that one of its PMUs refuses is left out everywhere, as the rest
    /// would pass for the whole; its events go to `absent`.
    pub fn open(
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
                    let unit = (opened, GroupCounts::default());
                    match banks
                        .iter_mut()
                        .find(|bank| bank.group == plan.group && bank.place == plan.place)
                    {
                        Some(bank) => bank.units.push(unit),
                        None => banks.push(Bank {
                            group: plan.group.clone(),
                            place: plan.place.clone(),
                            units: vec![unit],
                            resumed: false,
                        }),
                    }
                }
                Err(error) => {
                    let reason =
                        super::refusal(&plan.group.series[error.member], plan.cpu, &error.cause);
                    absent.extend(
                        plan.group.series.iter().map(|series| (series.to_string(), reason.clone())),
                    );
                    notes.push(Note::new("uncore_refused", reason));
                    refused.push(&plan.group);
                }
            }
        }
        banks.retain(|bank| !refused.contains(&&bank.group));
        for (unit, _) in banks.iter_mut().flat_map(|bank| &mut bank.units) {
            // One that does not start shows as not counting.
            unit.enable()
                .unwrap_or_else(|error| log::warn!("cannot start an uncore group: {error}"));
        }
        Self { banks, plans: plans.to_vec() }
    }

    pub fn pause(&mut self) {
        self.banks.iter_mut().for_each(|bank| bank.units.clear());
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        for plan in &self.plans {
            let is_its = |bank: &&mut Bank| bank.group == plan.group && bank.place == plan.place;
            let Some(bank) = self.banks.iter_mut().find(is_its) else { continue };
            let mut unit = PerfGroup::open(plan.encodings.iter().copied(), plan.cpu)?;
            unit.enable()?;
            bank.units.push((unit, GroupCounts::default()));
            bank.resumed = true;
        }
        Ok(())
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        let mut groups: Vec<Arc<Group>> = Vec::new();
        for bank in &self.banks {
            if !groups.contains(&bank.group) {
                groups.push(bank.group.clone());
            }
        }
        groups
    }

    /// The counts since the last call, which was `passed` ago.
    pub fn read(&mut self, passed: Duration) -> Vec<(Place, Vec<Reading>)> {
        let passed_ns = u64::try_from(passed.as_nanos()).unwrap_or(u64::MAX);
        let mut places: BTreeMap<Place, Vec<Reading>> = BTreeMap::new();
        for bank in &mut self.banks {
            places.entry(bank.place.clone()).or_default().push(bank.read(passed_ns));
        }
        places.into_iter().collect()
    }
}

impl Bank {
    fn read(&mut self, span_ns: u64) -> Reading {
        let mut values = vec![0; self.group.series.len()];
        let mut coverage = 0.0;
        let least = if std::mem::take(&mut self.resumed) { span_ns } else { 0 };
        for (unit, before) in &mut self.units {
            let Some(now) = unit.read().ok().filter(|now| now.values.len() == values.len()) else {
                continue;
            };
            for (index, (value, count)) in values.iter_mut().zip(&now.values).enumerate() {
                *value += count
                    .saturating_sub(before.values.get(index).copied().unwrap_or(0))
                    .cast_signed();
            }
            let enabled = now.enabled_ns.saturating_sub(before.enabled_ns).max(least);
            coverage += now.running_ns.saturating_sub(before.running_ns).min(enabled) as f64
                / enabled.max(1) as f64;
            *before = now;
        }
        let counted_ns = super::scaled(span_ns, coverage / self.units.len().max(1) as f64);
        Reading { group: self.group.clone(), span_ns, counted_ns, values }
    }
}
