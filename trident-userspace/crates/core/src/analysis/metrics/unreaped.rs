//! Marks the figures that lack a part of the [processes that nobody reaped](sched::UNREAPED).
//!
//! What was seen of such processes gives an estimate. If nothing was seen, the figure is absent.

use super::{Counter, Figures};
use crate::model::{Total, Value, sched};

pub const REASON: &str =
    "without root, the totals of processes that nobody reaped are known only in part";

/// The events that may be too low.
pub fn events<'t>(totals: impl IntoIterator<Item = &'t Total>) -> Vec<&'static str> {
    let groups = totals.into_iter().filter(|total| total.group.pmu == sched::UNREAPED_PMU);
    let markers = groups.flat_map(|total| total.group.series.iter().zip(&total.values));
    let set = markers.filter(|(_, value)| **value > 0);
    let found = set
        .filter_map(|(series, _)| sched::UNREAPED.iter().find(|(name, _)| *name == series.event));
    found.flat_map(|(_, events)| events.iter().copied()).collect()
}

/// Marks a counter of one of those events.
pub fn counter<'a>(counter: &Counter<'a>) -> Counter<'a> {
    match counter.best() {
        Some(amount) if amount.number() == 0.0 => Counter::absent(counter.name, REASON),
        estimate => Counter { estimate, ..*counter },
    }
}

/// Marks a metric that is derived from one of those events.
pub fn metric(value: &Value) -> Value {
    match value.number() {
        Some(number) if number != 0.0 => Value::Estimated(number, REASON.into()),
        _ => Value::Absent(REASON.into()),
    }
}

/// The length of the intervals in which such processes ended.
pub fn seconds(figures: &Figures) -> f64 {
    let marker = figures.counters.iter().find(|counter| counter.name == sched::UNREAPED[0].0);
    marker.and_then(Counter::best).map_or(0.0, |nanoseconds| nanoseconds.number() / 1e9)
}
