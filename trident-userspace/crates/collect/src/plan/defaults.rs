//! What is counted without being named with `-e`: the default set, and what users' metrics need.

use trident_core::catalog::{Catalog, Metric, MissingPmu, Scope, Table};
use trident_core::formula::{EventId, Missing, Outcome};
use trident_core::model::{Note, NoteCode, sched};

use super::EventError;
use super::pack::Member;
use super::resolve::{Resolved, Resolver};
use super::syntax::{self, Spec};

/// This event is exact on every machine, so a run always has something to show.
const ALWAYS: &str = "page-faults";

/// The bundles of default events, and notes on what this machine lacks.
pub fn default_events(resolver: &Resolver) -> (Vec<Vec<Spec>>, Vec<Note>) {
    let host = &resolver.host;
    let mut bundles = vec![vec![Spec::named(ALWAYS)]];
    let mut notes = Vec::new();
    let has_pmu = resolver.budget.no_pmu().is_none();
    if !has_pmu {
        bundles.extend(["cycles", "instructions"].map(|name| vec![Spec::named(name)]));
    } else if host.model.is_none() {
        let text = format!(
            "There is no table for this CPU ({}): perf's generic events only, without Top-Down.",
            host.cpu_id
        );
        notes.push(Note::new(NoteCode::UnknownCpu, text));
    }
    for pmu in resolver.cores() {
        let table = resolver.table(Some(pmu));
        let events = table.collect.iter().filter(|name| table.metric(name).is_none());
        bundles.extend(events.map(|name| vec![Spec::named(name)]));
        bundles.extend(for_metrics(resolver, table, Scope::Job, &mut Vec::new()));
    }
    let mut lacking = Vec::new();
    bundles.extend(for_metrics(resolver, resolver.table(None), Scope::Node, &mut lacking));
    lacking.sort();
    lacking.dedup();
    if has_pmu && !lacking.is_empty() {
        notes.push(no_uncore(resolver.table(None), lacking));
    }
    (bundles, notes)
}

/// A note that lists the `reasons`, and then says once what the missing PMUs need.
fn no_uncore(table: &Table, mut reasons: Vec<String>) -> Note {
    let mut remedy = String::new();
    for pmu in table.uncore.keys().map(|family| MissingPmu(family)) {
        if let Some(reason) = reasons.iter_mut().find(|reason| **reason == pmu.reason()) {
            *reason = pmu.fact();
            remedy = format!(" Such a PMU takes {}.", pmu.needs());
        }
    }
    let text = format!("Some bandwidth is not measured: {}.{remedy}", reasons.join("; "));
    Note::new(NoteCode::NoUncore, text)
}

/// Bundles for the best formula of each default metric that can be counted here. A ratio's events
/// form a bundle, which makes it exact. Each event is also alone, in case that does not fit.
fn for_metrics(
    resolver: &Resolver,
    table: &Table,
    scope: Scope,
    lacking: &mut Vec<String>,
) -> Vec<Vec<Spec>> {
    let spec = |id: EventId| Spec::named(table.name(id));
    let (mut needed, mut ratios) = (Vec::<EventId>::new(), Vec::new());
    let metrics = table.collect.iter().filter_map(|name| table.metric(name));
    for metric in metrics.filter(|metric| metric.scope == scope) {
        match evaluate(resolver, table, metric) {
            Ok(outcome) => {
                needed.extend(&outcome.events);
                if outcome.is_ratio {
                    ratios.push(outcome.events.into_iter().map(spec).collect());
                }
            }
            Err(Missing::Event(id)) => {
                if let Ok(Resolved::Absent(reason)) = resolver.resolve(&spec(id)) {
                    lacking.push(reason);
                }
            }
            Err(_) => {}
        }
    }
    let groups = table.groups.iter().map(|group| {
        group.iter().filter(|id| needed.contains(id)).map(|id| spec(*id)).collect::<Vec<_>>()
    });
    groups.chain(ratios).chain(needed.iter().map(|id| vec![spec(*id)])).collect()
}

/// The `members` from which these metrics are derived on this machine.
pub fn members_for(
    resolver: &Resolver,
    table: &Table,
    metrics: &[&str],
    members: &[Member],
) -> Vec<Member> {
    let metrics = table.metrics.iter().filter(|metric| metrics.contains(&&*metric.name));
    let outcomes = metrics.filter_map(|metric| evaluate(resolver, table, metric).ok());
    let names: Vec<_> = outcomes.flat_map(|found| found.events).map(|id| table.name(id)).collect();
    members.iter().filter(|one| names.contains(&&*one.counter.series.event)).cloned().collect()
}

fn evaluate<'a>(
    resolver: &Resolver,
    table: &Table,
    metric: &'a Metric,
) -> Result<Outcome<'a>, Missing<'a>> {
    resolver.evaluate(table, metric, |id| {
        !matches!(resolver.resolve(&Spec::named(table.name(id))), Ok(Resolved::Absent(_)) | Err(_))
    })
}

/// A bundle for each event of the user's metrics, even one that this machine cannot count, so that
/// the outputs give the reason. An event that no table knows is a mistake in the user's file.
pub fn user_metric_events(
    resolver: &Resolver,
    catalog: &Catalog,
) -> anyhow::Result<Vec<Vec<Spec>>> {
    let mut needed = Vec::new();
    for table in resolver.cores().map(Some).chain([None]).map(|pmu| resolver.table(pmu)) {
        let look_up = |id| look_up(resolver, table, id);
        let can_count = |id| look_up(id).is_ok_and(|(_, counts)| counts);
        for metric in &table.metrics {
            let Some(origin) = &metric.origin else { continue };
            let events = match resolver.evaluate(table, metric, can_count) {
                Ok(outcome) => outcome.events,
                Err(Missing::Event(_)) => metric.formula.preferred_events(),
                Err(_) => continue,
            };
            for id in events {
                match look_up(id) {
                    Ok((spec, _)) => needed.extend(spec.map(|spec| vec![spec])),
                    // One file may serve a fleet of different CPUs.
                    Err(_) if catalog.knows_event(table.name(id)) => {}
                    Err(error) if error.is::<EventError>() => {
                        let text = format!("{origin}: {}: {error}", metric.name);
                        return Err(EventError(text).into());
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Ok(needed)
}

/// The event to request (`None` if the scheduler gives it), and whether this machine counts it.
fn look_up(
    resolver: &Resolver,
    table: &Table,
    id: EventId,
) -> anyhow::Result<(Option<Spec>, bool)> {
    let name = table.name(id);
    if [sched::CPU_TIME, sched::RUN_QUEUE_TIME, sched::IO_WAIT_TIME].contains(&name) {
        return Ok((None, true));
    }
    let spec = syntax::parse_event(name, "")?;
    let counts = !matches!(resolver.resolve(&spec)?, Resolved::Absent(_));
    Ok((Some(spec), counts))
}
