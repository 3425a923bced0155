//! Builds a plan from a request.

use std::collections::HashMap;

use trident_core::catalog::Catalog;
use trident_core::model::{Note, NoteCode};

use super::defaults::{default_events, user_metric_events};
use super::pack::Member;
use super::resolve::{Resolved, Resolver};
use super::syntax::{self, Spec};
use super::{Budget, CorePlan, EventError, MpiPlan, Plan, Request, core, sampling, uncore};
use crate::host::Machine;
use crate::host::perf::Encoding;
use crate::host::pmu::PmuKind;

/// How many counters the kernel programs can read at one switch.
const MAX_READS: usize = 32;

/// By PMU, its bundles. A bundle is a list of events that should count at the same time.
type Bundles<'a> = HashMap<&'a str, Vec<Vec<Member>>>;

/// Fails with an [`EventError`] if the request is wrong.
pub fn plan(
    request: &Request,
    machine: &Machine,
    catalog: &Catalog,
    budget: &Budget,
) -> anyhow::Result<Plan> {
    let sample = |request| sampling::plan(request, &Resolver::new(machine, catalog, budget));
    let sampling = request.sampling.as_ref().map(sample).transpose()?;
    let smaller =
        sampling.as_ref().filter(|sampling| sampling.takes_counter).and_then(|_| budget.smaller());
    let budget = smaller.as_ref().unwrap_or(budget);
    let instructions = || user_instructions(&Resolver::new(machine, catalog, budget));
    let mpi = request.mpi.map(|request| MpiPlan { request, instructions: instructions() });
    let smaller = mpi.and_then(|mpi| mpi.instructions).and_then(|_| budget.smaller());
    let budget = smaller.as_ref().unwrap_or(budget);
    let resolver = Resolver::new(machine, catalog, budget);
    let user_chose = !request.events.is_empty();
    let (mut specs, notes) = if user_chose {
        (syntax::parse(&request.events)?, Vec::new())
    } else {
        default_events(&resolver)
    };
    specs.extend(user_metric_events(&resolver, catalog)?);
    let mut plan =
        Plan { sampling, mpi, notes, is_filtered: budget.is_filtered, ..Plan::default() };
    let mut bundles = bundle_by_pmu(&resolver, &specs, &mut plan)?;
    for pmu in &machine.pmus {
        let Some(bundles) = bundles.remove(pmu.name.as_str()) else { continue };
        let add = if pmu.kind == PmuKind::Core { core::add } else { uncore::add };
        add(&resolver, pmu, bundles, user_chose, &mut plan)?;
    }
    check_reads(&plan)?;
    add_notes(&mut plan, machine, budget, user_chose);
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
fn bundle_by_pmu<'a>(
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

fn add_notes(plan: &mut Plan, machine: &Machine, budget: &Budget, user_chose: bool) {
    if machine.is_rehearsal() {
        let text = "A rehearsal: clocks stand in for the hardware, so its counts are not real.";
        plan.notes.insert(0, Note::new(NoteCode::Rehearsal, text));
    }
    if plan.is_filtered {
        let text = "This machine passes on only some hardware events; the others are not measured.";
        plan.notes.push(Note::new(NoteCode::FilteredEvents, text));
    }
    let no_pmu = budget.no_pmu();
    if let Some(reason) = no_pmu.filter(|reason| plan.absent.values().any(|given| given == reason))
    {
        plan.notes
            .push(Note::new(NoteCode::NoPmu, format!("Software events only: {reason} (PMU).")));
    }
    let others =
        plan.absent.iter().filter(|(_, reason)| user_chose && Some(reason.as_str()) != no_pmu);
    let note = |(name, reason)| {
        Note::new(NoteCode::EventAbsent, format!("{name} is not counted: {reason}."))
    };
    plan.notes.extend(others.map(note));
}
