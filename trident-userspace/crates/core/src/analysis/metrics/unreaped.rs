//! Marks the figures that lack a part of the [processes that nobody reaped](sched::UNREAPED).
//!
//! What was seen of them makes an estimate. Where nothing was, the figure is not measured.

use super::{Counter, Figures};
use crate::model::{Total, Value, sched};

pub const REASON: &str =
    "without root, the totals of processes that nobody reaped are known only in part";

/// The events that may be too low.
pub fn events<'t>(totals: impl IntoIterator<Item = &'t Total>) -> Vec<&'static str> {
    let own = totals.into_iter().filter(|total| total.group.pmu == sched::UNREAPED_PMU);
    let markers = own.flat_map(|total| total.group.series.iter().zip(&total.values));
    let set = markers.filter(|(_, value)| **value > 0);
    let found = set.filter_map(|(own, _)| sched::UNREAPED.iter().find(|it| it.0 == own.event));
    found.flat_map(|(_, events)| events.iter().copied()).collect()
}

/// For a counter of those events.
pub fn counter<'a>(counter: &Counter<'a>) -> Counter<'a> {
    match counter.best() {
        Some(amount) if amount.number() == 0.0 => Counter::absent(counter.name, REASON),
        estimate => Counter { estimate, ..*counter },
    }
}

/// For a metric that is derived from them.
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
