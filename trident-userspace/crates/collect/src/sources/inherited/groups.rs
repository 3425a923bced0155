//! Which groups to open for a command, on counters that others may hold.
//!
//! Groups that count on a whole CPU, as the service's do, outrank a task's own (`ctx_sched_in`), and
//! how many counters they leave changes with each of their turns. A group that fits now may never
//! run later. So beside them each event is a group of its own: the kernel then fills whichever
//! counters are free, and has the events take turns.

use trident_core::{
    catalog::{Catalog, LEVEL_1},
    model::{Host, Series, SeriesKind},
};

use crate::plan::{CorePlan, Counter};

/// The plan's groups, which the kernel rotates. Each counts the steady events again for its ratios.
pub fn as_planned(core: &CorePlan) -> Vec<Vec<Counter>> {
    let reference = |own: &Counter| Counter {
        series: Series { kind: SeriesKind::Reference, ..own.series.clone() },
        encoding: own.encoding,
    };
    let with_references =
        |own: &Vec<Counter>| core.steady.iter().map(reference).chain(own.clone()).collect();
    let groups = [core.steady.clone()].into_iter().chain(core.rotating.iter().map(with_references));
    groups.filter(|group: &Vec<_>| !group.is_empty()).collect()
}

/// Each event of the plan, once.
pub fn events(core: &CorePlan) -> Vec<Counter> {
    let mut events = Vec::new();
    for event in core.steady.iter().chain(core.rotating.iter().flatten()) {
        if !events.contains(event) {
            events.push(event.clone());
        }
    }
    events
}

/// Those of the default events that the verdict and the user's own metrics need. On a counter or
/// two, the dozens of others would leave them next to no time.
///
/// Cycles come last. The first turn is largely the command's exec, in which events of user mode
/// count little, and too few cycles would raise every ratio.
pub fn essential(core: &CorePlan, catalog: &Catalog, host: &Host) -> Vec<Counter> {
    let table = catalog.core_table(host.model.as_deref(), &core.pmu);
    let all = events(core);
    let names: Vec<_> = all.iter().map(|own| own.series.event.as_str()).collect();
    let own = table.metrics.iter().filter(|metric| metric.origin.is_some());
    let metrics = ["ipc", "memory_bound"].into_iter().chain(LEVEL_1).chain(own.map(|it| &*it.name));
    let needed: Vec<_> =
        metrics.filter_map(|metric| table.events_for(metric, host, &names)).flatten().collect();
    all.iter().rev().filter(|own| needed.contains(&&*own.series.event)).cloned().collect()
}
