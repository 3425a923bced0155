//! Derives metrics from raw counts, by the formulas of the CPU's table.

mod counter;
mod evaluator;
mod figures;
pub(super) mod filtered;
mod gauge;
mod printed;
#[cfg(test)]
mod recorded;
#[cfg(test)]
mod tests;
pub(super) mod traffic;
pub(super) mod unreaped;

use std::sync::Arc;

use indexmap::IndexMap;

use self::evaluator::Evaluator;
use self::filtered::Doubt;
use crate::catalog::{Catalog, Metric};
use crate::model::{Host, Total, Value};

pub use self::counter::{Amount, Counter};
pub(super) use self::figures::mark_uncertain_peak;
pub use self::figures::{Figure, Figures};
pub use self::gauge::Gauge;
pub(super) use self::gauge::for_formulas;

/// Every metric of one scope, by name.
pub type Metrics = IndexMap<Arc<str>, Value, foldhash::fast::FixedState>;

/// How far outside 0 to 1 a share may fall through the skew between counters.
const SHARE_TOLERANCE: f64 = 0.05;
const NO_RATIO: &str = "it is no ratio, and the job ran on more than one kind of core";

/// Derives the `wanted` metrics from `totals`, which cover `seconds` and are one for each group.
pub fn derive(
    catalog: &Catalog,
    host: &Host,
    wanted: impl Fn(&Metric) -> bool,
    totals: &[Total],
    seconds: f64,
) -> Metrics {
    let model = host.model.as_deref();
    let table = catalog.table(model);
    let metrics = table.metrics.iter().filter(|metric| wanted(metric));
    let cores = core_spans(totals);
    let doubt = Doubt::of(catalog, host, totals);
    if cores.len() < 2 {
        let table = cores.first().map_or(table, |(pmu, _)| catalog.core_table(model, pmu));
        let counts = Evaluator::new(table, host, totals.iter(), seconds, doubt);
        let mut all = Metrics::with_capacity_and_hasher(metrics.clone().count(), <_>::default());
        all.extend(metrics.map(|metric| (metric.name.clone(), counts.value(metric))));
        printed::fill(&mut all, catalog.table(model), totals);
        return all;
    }
    // Kinds of core differ in their events and widths, so each has its own formulas.
    let kind = |(pmu, span): &(&str, u128)| {
        let totals = totals.iter().filter(|t| t.group.pmu == *pmu || !is_core(&t.group.pmu));
        (Evaluator::new(catalog.core_table(model, pmu), host, totals, seconds, doubt), *span as f64)
    };
    let kinds: Vec<_> = cores.iter().map(kind).collect();
    // An import gives every kind of core the same span, which is the length of the whole run.
    let is_timed = cores.iter().any(|(_, span)| *span != cores[0].1);
    let weighted =
        |metric| match blend(kinds.iter().map(|(counts, span)| (counts.value(metric), *span))) {
            Value::Measured(mean) if !is_timed && kinds[0].0.uses_core(metric) => {
                Value::Estimated(mean, "the time on each kind of core is not known".into())
            }
            value => value,
        };
    // A rate or count is a sum over the kinds, which the mean would understate.
    let summed = |metric| {
        let times = kinds.iter().filter(|(counts, _)| counts.value(metric).number().is_some());
        let times = times.count() as f64;
        match blend(kinds.iter().map(|(counts, _)| (counts.value(metric), 1.0))) {
            Value::Measured(mean) => Value::Measured(mean * times),
            Value::Estimated(mean, reason) => Value::Estimated(mean * times, reason),
            absent @ Value::Absent(_) => absent,
        }
    };
    let value = |metric| {
        let is_amount = kinds.iter().any(|(counts, _)| counts.is_amount(metric));
        match metric {
            Metric { absent: Some(_), .. } => kinds[0].0.value(metric),
            _ if !is_amount => weighted(metric),
            Metric { origin: None, .. } => summed(metric),
            _ => Value::Absent(NO_RATIO.into()),
        }
    };
    let mut all: Metrics =
        metrics.clone().map(|metric| (metric.name.clone(), value(metric))).collect();
    // Each kind of core also gets its own ratios, with names such as `cpu_atom/retiring`.
    for metric in metrics.filter(|metric| metric.share || &*metric.name == "ipc") {
        for ((pmu, _), (counts, _)) in cores.iter().zip(&kinds) {
            let value = counts.value(metric);
            if value.number().is_some() && counts.uses_core(metric) {
                all.insert(format!("{pmu}/{}", metric.name).into(), value);
            }
        }
    }
    printed::fill(&mut all, table, totals);
    all
}

pub(super) fn is_core(pmu: &str) -> bool {
    pmu == "cpu" || ["cpu_", "armv", "apple_"].iter().any(|prefix| pmu.starts_with(prefix))
}

/// The core PMUs, each with the time spent on its CPUs.
fn core_spans(totals: &[Total]) -> Vec<(&str, u128)> {
    let mut spans: Vec<(&str, u128)> = Vec::new();
    for total in totals.iter().filter(|total| is_core(&total.group.pmu)) {
        match spans.iter_mut().find(|(pmu, _)| *pmu == total.group.pmu) {
            Some((_, span)) => *span = total.span_ns.max(*span),
            None => spans.push((&total.group.pmu, total.span_ns)),
        }
    }
    if spans.iter().any(|(_, span)| *span > 0) {
        spans.retain(|(_, span)| *span > 0);
    }
    spans
}

/// The mean of the kinds of core, weighted by the time on each.
pub(super) fn blend(kinds: impl Iterator<Item = (Value, f64)>) -> Value {
    let (mut sum, mut weights, mut estimate, mut absence) = (0.0, 0.0, None, None);
    for (value, weight) in kinds {
        if let Some(number) = value.number() {
            sum += number * weight;
            weights += weight;
        }
        match value {
            Value::Measured(_) => {}
            Value::Estimated(_, reason) => estimate = Some(reason),
            Value::Absent(reason) => absence = Some(reason),
        }
    }
    match (estimate, absence) {
        (_, absence) if weights == 0.0 => Value::Absent(absence.unwrap_or("it did not run".into())),
        (_, Some(_)) => Value::Estimated(sum / weights, "one kind of core is left out".into()),
        (Some(reason), None) => Value::Estimated(sum / weights, reason),
        (None, None) => Value::Measured(sum / weights),
    }
}

/// Strips the PMU from a name such as `cpu/cycles/`. A name such as `uncore_imc_0/cas_count_read/`
/// stays as it is, since it counts only one instance of its PMU.
fn unqualified<'a>(event: &'a str, pmu: &str) -> &'a str {
    let inner = || {
        let (owner, name) = event.strip_suffix('/')?.split_once('/')?;
        (owner == pmu || is_core(owner)).then_some(name)
    };
    inner().unwrap_or(event)
}
