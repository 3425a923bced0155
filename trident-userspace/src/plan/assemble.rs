//! From a request to a plan.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Budget, CorePlan, Counter, EventError, MpiPlan, Plan, Request, UncorePlan,
    defaults::default_events,
    generic::{self, Generic, HARDWARE_TYPE},
    own::own_events,
    pack::{Member, fits, pack, union},
    resolve::{Resolved, Resolver},
    sampling,
    syntax::{self, Spec},
    turns,
};
use crate::{
    catalog::Catalog,
    host::{
        Machine,
        perf::Encoding,
        pmu::{Pmu, PmuKind},
    },
    model::{Group, Host, Note, Place, Series},
};

/// What the kernel side can read at one switch.
const MAX_READS: usize = 32;
/// Each instance of this PMU is one I/O stack.
const STACK_PMU: &str = "uncore_iio";
/// The kernel lists a CPU for each of CPUID's nodes (`amd_uncore_df_ctx_scan`). Every AMD CPU that
/// has a table has one fabric in a socket, into however many NUMA nodes the firmware divides it.
const FABRIC_PMU: &str = "amd_df";

/// Events that are to count at the same time, by PMU.
type Bundles<'a> = HashMap<&'a str, Vec<Vec<Member>>>;

/// Wrong usage is an [`EventError`].
pub fn plan(
    request: &Request,
    machine: &Machine,
    catalog: &Catalog,
    budget: &Budget,
) -> anyhow::Result<Plan> {
    let sample = |own| sampling::plan(own, &Resolver::new(machine, catalog, budget));
    let sampling = request.sampling.as_ref().map(sample).transpose()?;
    let smaller = sampling.as_ref().filter(|own| own.takes_counter).and_then(|_| budget.smaller());
    let budget = smaller.as_ref().unwrap_or(budget);
    let instructions = || user_instructions(&Resolver::new(machine, catalog, budget));
    let mpi = request.mpi.map(|request| MpiPlan { request, instructions: instructions() });
    let smaller = mpi.and_then(|own| own.instructions).and_then(|_| budget.smaller());
    let budget = smaller.as_ref().unwrap_or(budget);
    let resolver = Resolver::new(machine, catalog, budget);
    let chosen = !request.events.is_empty();
    let host = machine.describe(catalog);
    let (mut specs, notes) = if chosen {
        (syntax::parse(&request.events)?, Vec::new())
    } else {
        default_events(&resolver, &host)
    };
    specs.extend(own_events(&resolver, catalog, &host)?);
    let mut plan = Plan { sampling, mpi, notes, ..Plan::default() };
    let mut bundles = sort_out(&resolver, &specs, &mut plan)?;
    for pmu in &machine.pmus {
        let Some(mut bundles) = bundles.remove(pmu.name.as_str()) else { continue };
        if pmu.kind == PmuKind::Core {
            if !chosen {
                drop_unseated(&mut bundles, budget, pmu, &mut plan);
            }
            if bundles.iter().any(|bundle| !bundle.is_empty()) {
                plan.cores.push(plan_core(&resolver, &host, pmu, bundles, chosen)?);
            }
        } else {
            plan_uncore(&resolver, pmu, bundles, chosen, &mut plan.uncore)?;
        }
    }
    check_reads(&plan)?;
    add_notes(&mut plan, machine, budget, chosen);
    Ok(plan)
}

fn user_instructions(resolver: &Resolver) -> Option<Encoding> {
    let Resolved::Hardware(members) = resolver.resolve(&Spec::named("instructions")).ok()? else {
        return None;
    };
    let [(_, only)] = &members[..] else { return None };
    Some(Encoding { exclude_kernel: true, ..only.counter.encoding })
}

/// Puts the events that take no counter into `plan`, and returns the others.
fn sort_out<'a>(
    resolver: &Resolver<'a>,
    specs: &[Vec<Spec>],
    plan: &mut Plan,
) -> anyhow::Result<Bundles<'a>> {
    let mut bundles = Bundles::new();
    let mut names = HashMap::new();
    for together in specs {
        let mut by_pmu: HashMap<&str, Vec<Member>> = HashMap::new();
        for spec in together {
            let series = spec.series();
            let earlier = names.insert(series.to_string(), spec);
            if earlier.is_some_and(|earlier| earlier != spec) {
                let name = series.to_string();
                return Err(EventError(format!("two events are named {name:?}; rename one")).into());
            }
            match resolver.resolve(spec)? {
                Resolved::Hardware(members) => {
                    for (pmu, member) in members {
                        by_pmu.entry(&pmu.name).or_default().push(member);
                    }
                }
                _ if earlier.is_some() => {}
                Resolved::Free(member) => plan.software.push(member.counter),
                Resolved::Sched(name) if series.to_string() == name => {}
                Resolved::Sched(name) => plan.sched_aliases.push((series, name)),
                Resolved::Absent(reason) => drop(plan.absent.insert(series.to_string(), reason)),
            }
        }
        for (pmu, bundle) in by_pmu {
            bundles.entry(pmu).or_default().push(bundle);
        }
    }
    Ok(bundles)
}

/// Leaves out the events that even alone do not fit the counters that are free.
fn drop_unseated(bundles: &mut [Vec<Member>], budget: &Budget, pmu: &Pmu, plan: &mut Plan) {
    let general = budget.counters(pmu).unwrap_or(0);
    let reason = match budget.spare {
        0 => "the counters that it needs are not free".to_owned(),
        spare => format!("too few counters are left beside --spare-counters {spare}"),
    };
    for bundle in bundles {
        for member in bundle.extract_if(.., |member| !fits([&*member], general)) {
            plan.absent.insert(member.counter.series.to_string(), reason.clone());
        }
    }
}

/// A group that the user `chose` stays whole; a table's is split if it must be.
fn plan_core(
    resolver: &Resolver,
    host: &Host,
    pmu: &Pmu,
    mut bundles: Vec<Vec<Member>>,
    chosen: bool,
) -> anyhow::Result<CorePlan> {
    let general = resolver.budget.counters(pmu).unwrap_or(0);
    let all = union(&bundles);
    let (steady, rotating) = if fits(&all, general) {
        (all, Vec::new())
    } else {
        let mut steady = steady_events(resolver, pmu, &all);
        let rest = |bundle: &Vec<Member>, steady: &[Member]| -> Vec<Member> {
            union([bundle]).into_iter().filter(|member| !steady.contains(member)).collect()
        };
        let fits_beside = |bundle: &Vec<Member>, steady: &[Member]| {
            fits(steady.iter().chain(&rest(bundle, steady)), general)
        };
        // Each of a table's events is also a bundle of its own.
        let whole = || bundles.iter().filter(|bundle| chosen || bundle.len() == 1);
        while let Some(bundle) = whole().find(|bundle| !fits_beside(bundle, &steady)) {
            steady.pop().ok_or_else(|| too_large(bundle, general, resolver.budget.spare))?;
        }
        bundles.retain(|bundle| fits_beside(bundle, &steady));
        let bundles = bundles.iter().map(|bundle| rest(bundle, &steady)).collect();
        let rotating = pack(bundles, &steady, general);
        (steady, rotating)
    };
    // Two kinds of core may differ only in their number, as `armv8_pmuv3_0` and `_1` do.
    let alone = resolver.machine.core_pmus().count() == 1;
    let rotating: Vec<_> = rotating.into_iter().map(counters).collect();
    Ok(CorePlan {
        pmu: if alone { pmu.family() } else { &pmu.name }.to_owned(),
        cpus: resolver.machine.cpus_of(pmu)?,
        steady: counters(steady),
        round: turns::round(resolver, host, resolver.table(Some(pmu)), &rotating),
        rotating,
    })
}

/// The first of `members` that is cycles, and the first that is instructions.
fn steady_events(resolver: &Resolver, pmu: &Pmu, members: &[Member]) -> Vec<Member> {
    let table = resolver.table(Some(pmu));
    let first = |(name, config)| {
        let is_it = |event: &str| {
            generic::find(event) == Some(Generic::Hardware(HARDWARE_TYPE, config))
                || table.event(event).is_some_and(|event| event.name == name)
        };
        members.iter().find(|member| is_it(&member.counter.series.event)).cloned()
    };
    let wanted = [("cycles", generic::CYCLES), ("instructions", generic::INSTRUCTIONS)];
    wanted.into_iter().filter_map(first).collect()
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

fn counters(members: Vec<Member>) -> Vec<Counter> {
    members.into_iter().map(|member| member.counter).collect()
}

/// Opening on any CPU but those of the PMU's `cpumask` would succeed, and multiply the total.
fn plan_uncore(
    resolver: &Resolver,
    pmu: &Pmu,
    mut bundles: Vec<Vec<Member>>,
    chosen: bool,
    plans: &mut Vec<UncorePlan>,
) -> anyhow::Result<()> {
    let family = pmu.family();
    let general = resolver.table(None).uncore.get(family).map_or(0, |uncore| uncore.counters);
    let mut cpus = resolver.online_cpus(pmu)?;
    if family == FABRIC_PMU && general > 0 {
        let mut sockets = HashSet::new();
        cpus.retain(|cpu| sockets.insert(resolver.machine.topology.sockets[cpu]));
    }
    if !chosen {
        bundles.retain(|bundle| bundle.len() == 1 || fits(bundle, general));
    }
    let mut groups = pack(bundles, &[], general);
    if !chosen {
        // Two ratios may share an event. The kernel rotates these groups so fast that one will do.
        let mut seen = HashSet::new();
        for members in &mut groups {
            members.retain(|member| seen.insert(member.counter.series.to_string()));
        }
    }
    for members in groups {
        let (series, encodings): (Vec<Series>, Vec<_>) =
            counters(members).into_iter().map(|counter| (counter.series, counter.encoding)).unzip();
        let groups = || plans.iter().map(|plan| &plan.group).filter(|group| group.pmu == family);
        // Instances that count the same events share a group, so that their readings are summed.
        let group = groups().find(|group| group.series == series).cloned().unwrap_or_else(|| {
            let number = groups().map(|group| group.number + 1).max().unwrap_or(0);
            Arc::new(Group { pmu: family.to_owned(), number, series })
        });
        plans.extend(cpus.iter().map(|&cpu| {
            let socket = resolver.machine.topology.sockets[&cpu];
            let place = match family {
                STACK_PMU => Place::Stack { socket, stack: pmu.instance() },
                _ => Place::Socket(socket),
            };
            UncorePlan { group: group.clone(), encodings: encodings.clone(), cpu, place }
        }));
    }
    Ok(())
}

fn check_reads(plan: &Plan) -> Result<(), EventError> {
    let at_once =
        |core: &CorePlan| core.steady.len() + core.rotating.iter().map(Vec::len).max().unwrap_or(0);
    let reads = plan.software.len() + plan.cores.iter().map(at_once).max().unwrap_or(0);
    if reads > MAX_READS {
        return Err(EventError(format!(
            "{reads} events would be read at each switch, and the limit is {MAX_READS}; \
             ask for fewer software events and tracepoints"
        )));
    }
    Ok(())
}

fn add_notes(plan: &mut Plan, machine: &Machine, budget: &Budget, chosen: bool) {
    if machine.is_rehearsal() {
        let text = "A rehearsal: clocks stand in for the hardware, so its counts are not real.";
        plan.notes.insert(0, Note::new("rehearsal", text));
    }
    let no_pmu = budget.no_pmu();
    if let Some(reason) = no_pmu.filter(|reason| plan.absent.values().any(|own| own == reason)) {
        plan.notes.push(Note::new("no_pmu", format!("Software events only: {reason} (PMU).")));
    }
    let others = plan.absent.iter().filter(|(_, reason)| chosen && Some(reason.as_str()) != no_pmu);
    let note =
        |(name, reason)| Note::new("event_absent", format!("{name} is not counted: {reason}."));
    plan.notes.extend(others.map(note));
}
