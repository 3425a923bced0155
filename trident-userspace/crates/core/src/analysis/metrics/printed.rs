//! Metrics that an imported tool printed, where the counts do not give them.

use super::{Metrics, SHARE_TOLERANCE};
use crate::catalog::Table;
use crate::model::printed::{GIGACYCLES, PMU, PREFIX};
use crate::model::{Total, Value};

/// Shares of level 2 that likwid does not print: each is the second name less the third.
const RESTS: [[&str; 3]; 4] = [
    ["fetch_bandwidth", "frontend_bound", "fetch_latency"],
    ["machine_clears", "bad_speculation", "branch_mispredicts"],
    ["light_operations", "retiring", "heavy_operations"],
    ["core_bound", "backend_bound", "memory_bound"],
];

/// A metric's value on one kind of core, or on the only one.
struct Mean<'a> {
    kind: &'a str,
    name: &'a str,
    value: f64,
    weight: f64,
    is_by_cycles: bool,
}

pub(super) fn fill(metrics: &mut Metrics, table: &Table, totals: &[Total]) {
    for total in totals {
        let Some(tool) = total.group.pmu.strip_prefix(PMU) else { continue };
        let judge = |name: &str, value: f64| {
            let is_share = table.metric(name).is_some_and(|metric| metric.share);
            let near = if is_share { value.clamp(0.0, 1.0) } else { value };
            if (near - value).abs() > SHARE_TOLERANCE {
                return Value::Absent(format!("{tool} printed an impossible share").into());
            }
            Value::Estimated(near, format!("{tool} derived it, and printed it rounded").into())
        };
        let means = means(total);
        for Mean { kind, name, value, .. } in &means {
            let kinds: Vec<_> = means.iter().filter(|mean| mean.name == *name).collect();
            // Only some tables have the sum of reads and writes.
            let like = name.replace("memory_total", "memory_read");
            let is_own = table.metric(name).is_some_and(|metric| metric.origin.is_some());
            if is_own || !metrics.contains_key(&*like) {
                continue;
            }
            if !kind.is_empty() {
                offer(metrics, &format!("{kind}/{name}"), judge(name, *value));
            }
            let weights: f64 = kinds.iter().map(|mean| mean.weight).sum();
            let mean = kinds.iter().map(|mean| mean.value * mean.weight).sum::<f64>() / weights;
            if kinds.len() == 1 {
                offer(metrics, name, judge(name, *value));
            } else if kinds.iter().all(|mean| mean.is_by_cycles) {
                // This replaces a value derived from counts, which may cover only one kind of core.
                metrics.insert((*name).into(), judge(name, mean));
            } else {
                let reason = "the time on each kind of core is not known";
                offer(metrics, name, Value::Absent(reason.into()));
            }
        }
        for [rest, whole, part] in RESTS {
            let number = |name: &str| metrics.get(name).and_then(Value::number);
            if let Some((whole, value)) = number(whole).zip(number(part))
                && metrics.contains_key(rest)
                && means.iter().any(|mean| mean.name == part)
            {
                offer(metrics, rest, judge(rest, whole - value));
            }
        }
    }
}

/// Sets a metric, unless our own formula gave it a value.
fn offer(metrics: &mut Metrics, name: &str, value: Value) {
    if metrics.get(name).and_then(Value::number).is_none() {
        metrics.insert(name.into(), value);
    }
}

fn means(total: &Total) -> Vec<Mean<'_>> {
    let (series, values) = (total.group.series.as_chunks().0, total.values.as_chunks().0);
    let means = series.iter().zip(values).filter_map(|([sum, weights], [value, weight])| {
        let name = sum.event.strip_prefix(PREFIX)?;
        let (kind, name) = name.split_once('/').unwrap_or(("", name));
        let weight = Some(*weight as f64 * weights.scale).filter(|weight| *weight > 0.0)?;
        let value = *value as f64 * sum.scale / weight;
        Some(Mean { kind, name, value, weight, is_by_cycles: weights.unit == GIGACYCLES })
    });
    means.collect()
}
