//! Shares the counters of one uncore PMU instance among its events.
//!
//! Given more groups than counters, the kernel rotates them on a timer in each instance, at every
//! tick and on an idle node too (`perf_mux_hrtimer_handler`). So only what fits is ever enabled:
//! the bandwidth events all the time, and the others in turns that the collector gives.

use std::collections::HashSet;
use std::sync::Arc;

use trident_core::model::{Group, Place, Series, SeriesKind};

use super::defaults::members_for;
use super::pack::{Member, fits, pack, union};
use super::resolve::Resolver;
use super::{Plan, UncorePlan};
use crate::host::pmu::Pmu;
use crate::host::probe;

/// Each instance of this PMU is one PCIe stack.
const PCIE_PMU: &str = "uncore_iio";
/// The kernel lists a CPU for each of CPUID's nodes (`amd_uncore_df_ctx_scan`). But every AMD CPU
/// that has a table has one data fabric per socket, however many NUMA nodes the firmware makes.
const FABRIC_PMU: &str = "amd_df";
const MEMORY: [&str; 3] = [
    "memory_read_bytes_per_second",
    "memory_write_bytes_per_second",
    "memory_total_bytes_per_second",
];
const PCIE: [&str; 2] = ["pcie_read_bytes_per_second", "pcie_write_bytes_per_second"];

/// Adds the instance's groups to `plan`, once for each CPU of its `cpumask`. Opening a group on any
/// other CPU would succeed, and multiply the total.
pub fn add(
    resolver: &Resolver,
    pmu: &Pmu,
    mut bundles: Vec<Vec<Member>>,
    user_chose: bool,
    plan: &mut Plan,
) -> anyhow::Result<()> {
    let (family, machine) = (pmu.family(), resolver.machine);
    let general = resolver.table(None).uncore.get(family).map_or(0, |uncore| uncore.counters);
    let mut cpus = resolver.online_cpus(pmu)?;
    if family == FABRIC_PMU && general > 0 {
        let mut sockets = HashSet::new();
        cpus.retain(|cpu| sockets.insert(machine.topology.sockets[cpu]));
    }
    let all = union(&bundles);
    let is_described = all.iter().all(|member| fits([member], general));
    let mut steady = Vec::new();
    if fits(&all, general) {
        steady.clone_from(&all);
    } else if !user_chose && is_described {
        steady = bandwidth(resolver, &all, general);
        // Each event is also a bundle of its own, so it is lost only if that bundle does not fit.
        for bundle in bundles.extract_if(.., |bundle| !fits(&union([&steady, &*bundle]), general)) {
            if let [lost] = &bundle[..] {
                let reason = "bandwidth takes all the counters that it could have".to_owned();
                plan.absent.insert(lost.counter.series.to_string(), reason);
            }
        }
    }
    let mut rotating = Vec::new();
    pack(bundles.clone(), &steady, general, &mut rotating);
    // If no table says which counters an event can take, ask the kernel whether they all fit.
    let encodings = || all.iter().map(|member| member.counter.encoding);
    let runs_whole = |cpu: &u32| !machine.live || probe::run_together(encodings(), *cpu);
    let take_turns = rotating.len() > 1 && (is_described || !cpus.first().is_some_and(runs_whole));

    if take_turns && !plan.uncore_round_per_interval {
        let metrics = [&MEMORY[..], &PCIE].concat();
        let bandwidth = members_for(resolver, resolver.table(None), &metrics, &rotating.concat());
        plan.uncore_round_per_interval = user_chose || !bandwidth.is_empty();
    }

    let plans = &mut plan.uncore;
    let mut groups = vec![(Vec::new(), steady.clone(), None)];
    for (turn, members) in rotating.into_iter().enumerate() {
        let is_divided_by = |reference: &&Member| {
            let with_it = bundles.iter().filter(|bundle| bundle.contains(reference));
            take_turns && with_it.flatten().any(|other| members.contains(other))
        };
        let references = steady.iter().filter(is_divided_by).collect::<Vec<_>>();
        groups.push((references, members, take_turns.then_some(turn)));
    }
    for (references, members, turn) in groups.into_iter().filter(|group| !group.1.is_empty()) {
        let series = |member: &Member| member.counter.series.clone();
        let references = references
            .into_iter()
            .map(|reference| Series { kind: SeriesKind::Reference, ..series(reference) });
        let group =
            shared_group(family, references.chain(members.iter().map(series)).collect(), plans);
        let encodings: Vec<_> = members.iter().map(|member| member.counter.encoding).collect();
        plans.extend(cpus.iter().map(|&cpu| {
            let socket = machine.topology.sockets[&cpu];
            let place = match family {
                PCIE_PMU => Place::PcieStack { socket, stack: pmu.instance() },
                _ => Place::Socket(socket),
            };
            UncorePlan { group: group.clone(), encodings: encodings.clone(), cpu, place, turn }
        }));
    }
    Ok(())
}

/// The events to keep always on: those of memory bandwidth if they fit, and those of PCIe bandwidth
/// too if every other event can still have a counter.
fn bandwidth(resolver: &Resolver, all: &[Member], general: u32) -> Vec<Member> {
    let needed_by = |metrics| members_for(resolver, resolver.table(None), metrics, all);
    let [memory, pcie] = [&MEMORY[..], &PCIE].map(needed_by);
    let memory = if fits(&memory, general) { memory } else { Vec::new() };
    let both = union([&memory, &pcie]);
    let has_room = |other: &Member| fits(&union([&both, &vec![other.clone()]]), general);
    if all.iter().all(has_room) { both } else { memory }
}

/// Instances that count the same events share a group, so that their readings are summed.
fn shared_group(family: &str, series: Vec<Series>, plans: &[UncorePlan]) -> Arc<Group> {
    let groups = || plans.iter().map(|plan| &plan.group).filter(|group| group.pmu == family);
    groups().find(|group| group.series == series).cloned().unwrap_or_else(|| {
        let number = groups().map(|group| group.number + 1).max().unwrap_or(0);
        Arc::new(Group { pmu: family.to_owned(), number, series })
    })
}
