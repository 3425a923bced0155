//! The events that user-defined metrics need.

use trident_core::{
    catalog::{Catalog, Table},
    formula::{EventId, Missing},
    model::sched,
};

use super::{
    EventError,
    resolve::{Resolved, Resolver},
    syntax::{self, Spec},
};

/// One bundle for each event. An event that this machine cannot count is listed too, so that the
/// outputs give the reason. An event that no table knows is a mistake in the user's file.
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
                        return Err(
                            EventError(format!("{origin}: {}: {error}", metric.name)).into()
                        );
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
