//! What is counted when the user names no events.

use trident_core::{
    catalog::{Metric, MissingPmu, Scope, Table},
    formula::{EventId, Inputs, Missing, Outcome},
    model::{Host, Note, NoteCode},
};

use super::{
    resolve::{Resolved, Resolver},
    syntax::Spec,
};

/// Exact on every machine, so that a run always shows something counted.
const ALWAYS: &str = "page-faults";

/// The default events, in lists that should count at the same time, and notes on what is lacking.
pub fn default_events(resolver: &Resolver, host: &Host) -> (Vec<Vec<Spec>>, Vec<Note>) {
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
        bundles.extend(for_metrics(resolver, host, table, Scope::Job, &mut Vec::new()));
    }
    let mut lacking = Vec::new();
    bundles.extend(for_metrics(resolver, host, resolver.table(None), Scope::Node, &mut lacking));
    lacking.sort();
    lacking.dedup();
    if has_pmu && !lacking.is_empty() {
        notes.push(no_uncore(resolver.table(None), lacking));
    }
    (bundles, notes)
}

/// Says once, after all the `reasons`, what the missing PMUs would take.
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

/// The events of each default metric's best formula that can be counted here: together for a ratio,
/// which is then exact, and each also alone, for when that does not fit.
fn for_metrics(
    resolver: &Resolver,
    host: &Host,
    table: &Table,
    scope: Scope,
    lacking: &mut Vec<String>,
) -> Vec<Vec<Spec>> {
    let spec = |id: EventId| Spec::named(table.name(id));
    let (mut needed, mut ratios) = (Vec::<EventId>::new(), Vec::new());
    let metrics = table.collect.iter().filter_map(|name| table.metric(name));
    for metric in metrics.filter(|metric| metric.scope == scope) {
        match evaluate(resolver, host, table, metric) {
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

/// The names of the events from which these metrics are derived here.
pub fn events_of<'a>(
    resolver: &Resolver,
    host: &Host,
    table: &'a Table,
    metrics: &[&str],
) -> Vec<&'a str> {
    let metrics = table.metrics.iter().filter(|metric| metrics.contains(&&*metric.name));
    let outcomes = metrics.filter_map(|metric| evaluate(resolver, host, table, metric).ok());
    outcomes.flat_map(|outcome| outcome.events).map(|id| table.name(id)).collect()
}

/// As if each event that can be counted here had been.
fn evaluate<'a>(
    resolver: &Resolver,
    host: &Host,
    table: &Table,
    metric: &'a Metric,
) -> Result<Outcome<'a>, Missing<'a>> {
    let inputs = Inputs {
        constant: &|name| table.constant(name, host).or((name == "seconds").then_some(1.0)),
        event: &|id| match resolver.resolve(&Spec::named(table.name(id))) {
            Ok(Resolved::Absent(_)) | Err(_) => None,
            Ok(_) => Some(1.0),
        },
    };
    metric.formula.evaluate(inputs)
}
