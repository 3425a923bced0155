//! Counters that open and run, but do not count.
//!
//! A hypervisor may pass on only some events, and KVM leaves the others at zero
//! (`reprogram_counter`). Such a PMU is recognised by a count that no running core could give. Any
//! other zero on that PMU may be false too, so none of its zeros is treated as a measurement.

use super::{is_core, unqualified};
use crate::catalog::{Catalog, Table};
use crate::formula::EventId;
use crate::model::constants::FILTERED_EVENTS;
use crate::model::{Host, Series, Total};

pub const REASON: &str = "this machine seems not to pass on all hardware events";
/// Each of a table's `never_zero` events occurs at least once in this many cycles.
const ENOUGH_CYCLES: f64 = 1e5;
/// Fusion joins at most two instructions into one operation, so no real core gives so few.
const MIN_OPERATIONS_PER_INSTRUCTION: f64 = 0.1;

/// Which of the core's counts are not to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    Zeros,
    /// Even the operations were not counted, or only briefly, and no trial at the start found which
    /// events work. A virtual machine may have migrated during the run.
    AllButIpc,
}

impl Doubt {
    pub fn of(catalog: &Catalog, host: &Host, totals: &[Total]) -> Self {
        let is_known = host.constants.contains_key(FILTERED_EVENTS);
        let counted =
            totals.iter().filter(|total| is_core(&total.group.pmu) && total.counted_ns > 0);
        let doubts = counted.map(|total| {
            let table = catalog.core_table(host.model.as_deref(), &total.group.pmu);
            if is_known { Self::Zeros } else { Self::of_group(table, total, totals) }
        });
        doubts.max().unwrap_or(Self::None)
    }

    fn of_group(table: &Table, total: &Total, totals: &[Total]) -> Self {
        let pmu = &total.group.pmu;
        let id = |series: &Series| table.id(unqualified(&series.event, pmu));
        // Estimates an event's count during this group's time. An import has it in another group.
        let count_of = |series: &Series, event: &str| {
            let matches = |other: &Series| {
                other.modifiers == series.modifiers && id(other) == table.id(event)
            };
            let alike =
                totals.iter().filter(|other| other.group.pmu == *pmu && other.counted_ns > 0);
            let whole = [total].into_iter().chain(alike).find_map(|other| {
                let at = other.group.series.iter().position(matches)?;
                Some(other.values[at] as f64 / other.coverage())
            });
            whole.unwrap_or(0.0) * total.coverage()
        };
        // If a core counts operations, they are the first event in its formula for `retiring`.
        let operations = || table.metric("retiring")?.formula.preferred_events().into_iter().next();
        let doubts = total.group.series.iter().zip(&total.values).filter_map(|(series, value)| {
            let event = id(series).filter(|event| table.never_zero.contains(event))?;
            let is_low = || {
                (*value as f64) < MIN_OPERATIONS_PER_INSTRUCTION * count_of(series, "instructions")
                    && operations() == Some(event)
            };
            let doubt =
                if is_low() { Self::AllButIpc } else { (*value == 0).then_some(Self::Zeros)? };
            (count_of(series, "cycles") >= ENOUGH_CYCLES).then_some(doubt)
        });
        doubts.max().unwrap_or(Self::None)
    }

    /// Whether this count of one of the core's events is not to be trusted.
    pub(super) fn applies_to(self, table: &Table, event: EventId, count: f64) -> bool {
        let is_for_ipc =
            || ["cycles", "instructions"].iter().any(|name| table.id(name) == Some(event));
        match self {
            Self::None => false,
            Self::Zeros => count == 0.0,
            Self::AllButIpc => !is_for_ipc(),
        }
    }
}
