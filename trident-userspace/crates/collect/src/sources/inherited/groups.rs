//! Which groups to open for a command, on counters that others may hold.
//!
//! Groups that count on a whole CPU, as the service's do, outrank a task's groups (`ctx_sched_in`),
//! and the number of counters that they leave changes with each of their turns. A group that fits
//! now may never run later. So beside them each event is opened as a separate group: the kernel
//! then fills whichever counters are free, and rotates the events.

use trident_core::{
    catalog::{Catalog, LEVEL_1},
    model::{Host, Series, SeriesKind},
};

use crate::plan::{CorePlan, Counter};

/// The plan's groups, which the kernel rotates. Each counts the steady events again for its ratios.
pub fn as_planned(core: &CorePlan) -> Vec<Vec<Counter>> {
    let reference = |counter: &Counter| Counter {
        series: Series { kind: SeriesKind::Reference, ..counter.series.clone() },
        encoding: counter.encoding,
    };
    let with_references =
        |group: &Vec<Counter>| core.steady.iter().map(reference).chain(group.clone()).collect();
    let groups = [core.steady.clone()].into_iter().chain(core.rotating.iter().map(with_references));
    groups.filter(|group: &Vec<_>| !group.is_empty()).collect()
}

/// The default events that the verdict and user-defined metrics need. With only a counter or two
/// free, the dozens of other events would leave these almost no time.
///
/// Cycles come last. The first turn is largely the command's exec, in which user-mode events count
/// little, and too few cycles would inflate every ratio.
pub fn essential(core: &CorePlan, catalog: &Catalog, host: &Host) -> Vec<Counter> {
    let table = catalog.core_table(host.model.as_deref(), &core.pmu);
    let all = core.events();
    let names: Vec<_> = all.iter().map(|counter| counter.series.event.as_str()).collect();
    let custom = table.metrics.iter().filter(|metric| metric.origin.is_some());
    let metrics =
        ["ipc", "memory_bound"].into_iter().chain(LEVEL_1).chain(custom.map(|one| &*one.name));
    let needed: Vec<_> =
        metrics.filter_map(|metric| table.events_for(metric, host, &names)).flatten().collect();
    all.iter().rev().filter(|counter| needed.contains(&&*counter.series.event)).cloned().collect()
}
