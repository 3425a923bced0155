//! Counters that open and run, but do not count.
//!
//! A hypervisor may pass on only some events, and KVM lets the others stay at zero
//! (`reprogram_counter`). Such a PMU shows itself by a count that no running core could give. Any
//! other zero on it may be false too, so none of them is taken for a measurement.

use super::{is_core, unqualified};
use crate::{
    catalog::{Catalog, Table},
    formula::EventId,
    model::{Host, Series, Total, constants::FILTERED_EVENTS},
};

pub const REASON: &str = "this machine seems not to pass on all hardware events";
/// In so many cycles each of a table's `never_zero` events occurs.
const ENOUGH_CYCLES: f64 = 1e5;
/// Fusion makes one operation of two instructions at most, so this is far too few.
const MIN_OPERATIONS_PER_INSTRUCTION: f64 = 0.1;

/// Which of the core's counts are not to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    Zeros,
    /// Not even operations were counted, or only for moments, and no trial at the start told which
    /// events work. A virtual machine may have moved meanwhile.
    AllButIpc,
}

impl Doubt {
    pub fn of(catalog: &Catalog, host: &Host, totals: &[Total]) -> Self {
        let is_known = host.constants.contains_key(FILTERED_EVENTS);
        let counted = totals.iter().filter(|own| is_core(&own.group.pmu) && own.counted_ns > 0);
        let doubts = counted.map(|total| {
            let table = catalog.core_table(host.model.as_deref(), &total.group.pmu);
            if is_known { Self::Zeros } else { Self::of_group(table, total, totals) }
        });
        doubts.max().unwrap_or(Self::None)
    }

    fn of_group(table: &Table, total: &Total, totals: &[Total]) -> Self {
        let pmu = &total.group.pmu;
        let id = |series: &Series| table.id(unqualified(&series.event, pmu));
        // What the group would have counted of an event, which an import has in another.
        let beside = |series: &Series, event: &str| {
            let is_it =
                |own: &Series| own.modifiers == series.modifiers && id(own) == table.id(event);
            let alike = totals.iter().filter(|own| own.group.pmu == *pmu && own.counted_ns > 0);
            let whole = [total].into_iter().chain(alike).find_map(|own| {
                Some(own.values[own.group.series.iter().position(is_it)?] as f64 / own.coverage())
            });
            whole.unwrap_or(0.0) * total.coverage()
        };
        // Where a core counts them, its formula for `retiring` starts with them.
        let operations = || table.metric("retiring")?.formula.preferred_events().into_iter().next();
        let doubts = total.group.series.iter().zip(&total.values).filter_map(|(series, value)| {
            let event = id(series).filter(|event| table.never_zero.contains(event))?;
            let is_low = || {
                (*value as f64) < MIN_OPERATIONS_PER_INSTRUCTION * beside(series, "instructions")
                    && operations() == Some(event)
            };
            let doubt =
                if is_low() { Self::AllButIpc } else { (*value == 0).then_some(Self::Zeros)? };
            (beside(series, "cycles") >= ENOUGH_CYCLES).then_some(doubt)
        });
        doubts.max().unwrap_or(Self::None)
    }

    /// Whether this count of one of the core's events is among them.
    pub(super) fn falls_on(self, table: &Table, event: EventId, count: f64) -> bool {
        let is_for_ipc =
            || ["cycles", "instructions"].iter().any(|own| table.id(own) == Some(event));
        match self {
            Self::None => false,
            Self::Zeros => count == 0.0,
            Self::AllButIpc => !is_for_ipc(),
        }
    }
}
