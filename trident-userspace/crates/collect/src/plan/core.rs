//! Shares one core PMU's counters among its events.

use trident_core::catalog::LEVEL_1;

use super::defaults::members_for;
use super::generic::{self, Generic, HARDWARE_TYPE};
use super::pack::{Member, counters, fits, pack, union};
use super::resolve::Resolver;
use super::{CorePlan, EventError, Plan};
use crate::host::pmu::Pmu;

/// Adds the PMU's groups to `plan`. Events that the user named must fit, with each bundle whole. A
/// default bundle is split if need be, and an event that still does not fit is left out.
pub fn add(
    resolver: &Resolver,
    pmu: &Pmu,
    mut bundles: Vec<Vec<Member>>,
    user_chose: bool,
    plan: &mut Plan,
) -> anyhow::Result<()> {
    let general = resolver.budget.counters(pmu).unwrap_or(0);
    let table = resolver.table(Some(pmu));
    let mut all = union(&bundles);
    let ipc = ipc_events(resolver, pmu, &all);
    let needed_by = |metrics: &[&str]| {
        let needed =
            if user_chose { Vec::new() } else { members_for(resolver, table, metrics, &all) };
        [needed, ipc.clone()].concat()
    };
    // Most verdicts go from the back end on to memory, so its events are packed after level 1.
    let [level_1, memory] = [needed_by(&LEVEL_1), needed_by(&["memory_bound"])];

    let fits_beside = |bundle: &[Member], steady: &[Member]| {
        fits(steady.iter().chain(bundle.iter().filter(|event| !steady.contains(event))), general)
    };
    // Cycles and instructions stop being always on only to make room for a required event.
    let mut steady = ipc.clone();
    if user_chose {
        while let Some(bundle) = bundles.iter().find(|bundle| !fits_beside(bundle, &steady)) {
            steady.pop().ok_or_else(|| too_large(bundle, general, resolver.budget.spare))?;
        }
    } else {
        let must_fit = || level_1.chunks(1).filter(|one| fits(*one, general));
        while !fits(&steady, general) || must_fit().any(|one| !fits_beside(one, &steady)) {
            steady.pop();
        }
        for lost in all.extract_if(.., |member| !fits_beside(std::slice::from_ref(member), &steady))
        {
            plan.absent.insert(lost.counter.series.to_string(), no_room(resolver.budget.spare));
        }
    }
    if all.is_empty() {
        return Ok(());
    }

    let (mut rotating, mut leading) = (Vec::new(), 0);
    if fits(&all, general) {
        steady = all;
    } else {
        // Dropping a default bundle loses no event, as each event is also a bundle of its own.
        bundles.retain(|bundle| fits_beside(bundle, &steady));
        let within = |events: &[Member]| -> Vec<_> {
            let is_within =
                |bundle: &&Vec<Member>| bundle.iter().all(|event| events.contains(event));
            bundles.iter().filter(is_within).cloned().collect()
        };
        if !user_chose {
            pack(within(&level_1), &steady, general, &mut rotating);
            leading = rotating.len();
            pack(within(&memory), &steady, general, &mut rotating);
        }
        pack(bundles, &steady, general, &mut rotating);
    }
    // Two kinds of core may differ only in their number, as `armv8_pmuv3_0` and `_1` do.
    let alone = resolver.machine.core_pmus().count() == 1;
    plan.cores.push(CorePlan {
        pmu: if alone { pmu.family() } else { &pmu.name }.to_owned(),
        cpus: resolver.machine.cpus_of(pmu)?,
        steady: counters(steady),
        rotating: rotating.into_iter().map(counters).collect(),
        leading,
    });
    Ok(())
}

/// The first of `members` that is cycles, and the first that is instructions.
fn ipc_events(resolver: &Resolver, pmu: &Pmu, members: &[Member]) -> Vec<Member> {
    let table = resolver.table(Some(pmu));
    let first = |(name, config)| {
        let matches = |event: &str| {
            generic::find(event) == Some(Generic::Hardware(HARDWARE_TYPE, config))
                || table.event(event).is_some_and(|event| event.name == name)
        };
        members.iter().find(|member| matches(&member.counter.series.event)).cloned()
    };
    let wanted = [("cycles", generic::CYCLES), ("instructions", generic::INSTRUCTIONS)];
    wanted.into_iter().filter_map(first).collect()
}

fn no_room(spare: u32) -> String {
    match spare {
        0 => "the counters that it needs are not free".to_owned(),
        spare => format!("too few counters are left beside --spare-counters {spare}"),
    }
}

fn too_large(bundle: &[Member], general: u32, spare: u32) -> EventError {
    let or_spare = if spare == 0 { "" } else { ", or lower --spare-counters" };
    let names: Vec<_> = bundle.iter().map(|member| member.counter.series.to_string()).collect();
    EventError(format!(
        "{{{}}} cannot count at the same time on the {general} general counters that are free; \
         split the group{or_spare}",
        names.join(",")
    ))
}
