//! Combines the figures of different hosts, times or tools into one set.

use std::cell::Cell;
use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::pieces::{Piece, by_host, covered_seconds, without_overlaps};
use crate::analysis::metrics::{Amount, Counter, Figures, Gauge, Metrics};
use crate::catalog::{Combine, Metric};
use crate::formula::{Formula, Inputs, Operator};
use crate::model::{Total, Value};

/// Combines the pieces, and adds to `partial` the counters that only some of the pieces counted.
pub fn combine<'a>(pieces: Vec<Piece<'a>>, partial: &mut IndexSet<&'a str>) -> Figures<'a> {
    match <[_; 1]>::try_from(pieces) {
        Ok([only]) => only.figures,
        Err(pieces) => combine_several(&pieces, partial),
    }
}

/// As [`combine`], but it copies the figures of a single piece.
pub fn combine_copies<'a>(pieces: &[Piece<'a>]) -> Figures<'a> {
    match pieces {
        [only] => only.figures.clone(),
        _ => combine_several(pieces, &mut IndexSet::new()),
    }
}

fn combine_several<'a>(pieces: &[Piece<'a>], partial: &mut IndexSet<&'a str>) -> Figures<'a> {
    let busy = |piece: &Piece| piece.figures.cpu_seconds != Some(0.0);
    let wanted = without_overlaps(pieces, |piece| busy(piece).then_some(())).len();
    let lacks =
        |chosen: &mut dyn Iterator<Item = &Piece>| chosen.filter(|p| busy(p)).count() < wanted;
    let all = || pieces.iter().map(|piece| &piece.figures);
    let time = |get: fn(&Figures) -> Option<f64>| {
        let times = without_overlaps(pieces, |piece| get(&piece.figures));
        times.iter().map(|(_, time)| *time).reduce(|a, b| a + b)
    };

    let mut counters: IndexMap<&str, Counter> = IndexMap::new();
    for first in all().flat_map(|figures| &figures.counters) {
        counters.entry(first.name).or_insert_with(|| {
            let chosen = without_overlaps(pieces, |piece| {
                piece.figures.counters.iter().find(|c| c.name == first.name && c.counted.is_ok())
            });
            if !chosen.is_empty() && lacks(&mut chosen.iter().map(|(piece, _)| *piece)) {
                partial.insert(first.name);
            }
            counter(&chosen).unwrap_or_else(|| first.clone())
        });
    }
    let mut gauges: IndexMap<&str, Gauge> = IndexMap::new();
    for first in all().flat_map(|figures| &figures.gauges) {
        gauges.entry(first.name).or_insert_with(|| {
            let chosen = without_overlaps(pieces, |piece| {
                piece.figures.gauges.iter().find(|gauge| gauge.name == first.name)?.level
            });
            let level = if first.peak {
                chosen.iter().map(|(_, value)| *value).reduce(f64::max)
            } else {
                mean(chosen.iter().map(|(piece, level)| (*level, piece.seconds)))
            };
            Gauge { level, ..*first }
        });
    }
    let mut metrics = Metrics::default();
    for (name, first) in all().flat_map(|figures| &figures.metrics) {
        metrics.entry(name.clone()).or_insert_with(|| {
            let chosen =
                without_overlaps(pieces, |piece| piece.figures.metrics.get(name)?.number());
            let Some(number) = metric(name, &chosen) else { return first.clone() };
            let reason = chosen.iter().find_map(|(piece, _)| match &piece.figures.metrics[name] {
                Value::Estimated(_, reason) => Some(reason.clone()),
                _ => None,
            });
            match reason {
                _ if lacks(&mut chosen.iter().map(|(piece, _)| *piece)) => {
                    Value::Estimated(number, "only some of the runs measured it".into())
                }
                Some(reason) => Value::Estimated(number, reason),
                None => Value::Measured(number),
            }
        });
    }
    if has_several_sets(pieces) {
        correct_shared_hosts(pieces, &mut metrics);
    }
    Figures {
        cpu_seconds: time(|figures| figures.cpu_seconds),
        run_queue_seconds: time(|figures| figures.run_queue_seconds),
        io_wait_seconds: time(|figures| figures.io_wait_seconds),
        counters: counters.into_values().collect(),
        gauges: gauges.into_values().collect(),
        metrics,
        totals: coverage(all().flat_map(|figures| &figures.totals)),
    }
}

/// Sums each group's times. The values cannot be summed across CPU models, and are left out.
fn coverage<'t>(totals: impl Iterator<Item = &'t Total>) -> Vec<Total> {
    let mut sums: IndexMap<_, Total> = IndexMap::new();
    for Total { group, span_ns, counted_ns, .. } in totals {
        let empty =
            || Total { group: group.clone(), span_ns: 0, counted_ns: 0, values: Vec::new() };
        let sum = sums.entry((&group.pmu, group.number)).or_insert_with(empty);
        sum.span_ns += span_ns;
        sum.counted_ns += counted_ns;
    }
    sums.into_values().collect()
}

fn counter<'a>(chosen: &[(&Piece, &Counter<'a>)]) -> Option<Counter<'a>> {
    let counters = || chosen.iter().map(|(_, counter)| *counter);
    let estimated = counters().any(|counter| counter.estimate.is_some());
    let coverage = mean(chosen.iter().map(|(piece, counter)| (counter.coverage, weight(piece))))?;
    Some(Counter {
        counted: Ok(counters().filter_map(|counter| counter.counted.ok()).reduce(Amount::plus)?),
        estimate: counters().filter_map(Counter::best).reduce(Amount::plus).filter(|_| estimated),
        coverage,
        ..*counters().next()?
    })
}

fn metric(name: &str, chosen: &[(&Piece, f64)]) -> Option<f64> {
    let (first, value) = chosen.first()?;
    let Some(metric) = first.table.metric(name).filter(|_| chosen.len() > 1) else {
        return Some(*value);
    };
    let weighted = |weight: fn(&Piece) -> f64| mean(chosen.iter().map(|(p, v)| (*v, weight(p))));
    let Some(combine) = metric.combine.or_else(|| infer_combine(metric, first)) else {
        let sum = chosen.iter().map(|(_, value)| *value).sum();
        return if metric.share { weighted(weight) } else { Some(sum) };
    };
    match combine {
        Combine::Mean => weighted(|piece| piece.seconds),
        // Ratios weighted by their divisors give the ratio of the sums. IPC is weighted by cycles.
        Combine::Ratio => {
            (chosen.iter().map(|(piece, value)| Some((*value, divisor(name, piece)?))))
                .collect::<Option<Vec<_>>>()
                .map_or_else(|| weighted(weight), |ratios| mean(ratios.into_iter()))
        }
        Combine::Sum => {
            let amount: f64 = chosen.iter().map(|(piece, rate)| rate * piece.seconds).sum();
            Some(amount / covered_seconds(chosen.iter().map(|(piece, _)| *piece)))
                .filter(|rate| rate.is_finite())
        }
        Combine::Highest => chosen.iter().map(|(_, value)| *value).reduce(f64::max),
    }
}

/// Infers how a metric combines from the events and constants that its formula uses. The result is
/// `None` for a share and for a plain amount.
fn infer_combine(metric: &Metric, piece: &Piece) -> Option<Combine> {
    let timed = Cell::new(false);
    let constant = |name: &str| {
        timed.set(timed.get() || name == "seconds");
        piece.table.constant(name, piece.host).or(Some(1.0))
    };
    let outcome = metric.formula.evaluate(Inputs { constant: &constant, event: &|_| Some(1.0) });
    let is_gauge =
        |event| piece.figures.gauges.iter().any(|g| piece.table.id(g.name) == Some(event));
    match outcome {
        _ if metric.share => None,
        Ok(outcome) if outcome.events.iter().copied().any(is_gauge) => Some(Combine::Mean),
        Ok(outcome) if !outcome.is_ratio && timed.get() => Some(Combine::Sum),
        Ok(outcome) if !outcome.is_ratio => None,
        _ => Some(Combine::Ratio),
    }
}

fn divisor(name: &str, piece: &Piece) -> Option<f64> {
    let Piece { table, figures, .. } = piece;
    let event = |event| {
        let matches = |name: &str| name.split(':').next().and_then(|n| table.id(n)) == Some(event);
        let count = figures.counters.iter().filter(|c| matches(c.name)).find_map(Counter::best);
        count.map(Amount::number).or_else(|| figures.gauges.iter().find(|g| matches(g.name))?.level)
    };
    let constant = |name: &str| {
        if name == "seconds" { Some(piece.seconds) } else { table.constant(name, piece.host) }
    };
    // If a job's metric and the node's share this name, only one of them finds its series.
    table.metrics.iter().filter(|metric| &*metric.name == name).find_map(|metric| {
        let Formula::Binary(Operator::Divide, operands) = &metric.formula else { return None };
        Some(operands[1].evaluate(Inputs { constant: &constant, event: &event }).ok()?.value)
    })
}

/// A piece's weight is the job's CPU time, or the elapsed time if there is no CPU time.
fn weight(piece: &Piece) -> f64 {
    piece.figures.cpu_seconds.unwrap_or(piece.seconds)
}

/// The weighted mean of pairs of a value and a weight. If all weights are zero, the plain mean.
fn mean(values: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (mut weighted, mut weights, mut plain, mut count) = (0.0, 0.0, 0.0, 0.0);
    for (value, weight) in values {
        (weighted, weights) = (weighted + value * weight, weights + weight);
        (plain, count) = (plain + value, count + 1.0);
    }
    (count > 0.0).then(|| if weights > 0.0 { weighted / weights } else { plain / count })
}

const SHARED_CPUS: &str = "it adds up the CPUs of commands on one host, which may have shared some";
const SUMMED_PEAKS: &str = "it adds up the peaks of commands on one host";

/// Whether commands ran side by side on one host.
pub fn has_several_sets(pieces: &[Piece]) -> bool {
    pieces.iter().any(|piece| piece.process_set > 0)
}

/// Corrects the metrics that were combined as if each piece were a host of its own.
fn correct_shared_hosts(pieces: &[Piece], metrics: &mut Metrics) {
    let mut estimate = |name: &str, number: Option<f64>, reason: &'static str| {
        if let Some((value, number)) = metrics.get_mut(name).zip(number) {
            *value = Value::Estimated(number, reason.into());
        }
    };

    for name in ["memory_peak_bytes", "memory_peak_max_bytes"] {
        let highest =
            by_host(pieces).filter_map(|of_host| sum_of_peaks(of_host, name)).reduce(f64::max);
        estimate(name, highest, SUMMED_PEAKS);
    }
    let allocated: f64 = by_host(pieces).map(allocated_cpu_seconds).sum();
    if allocated > 0.0 {
        let used = without_overlaps(pieces, |piece| piece.figures.cpu_seconds);
        let used: f64 = used.iter().map(|(_, seconds)| seconds).sum();
        estimate("cpus_allocated", Some(allocated / covered_seconds(pieces.iter())), SHARED_CPUS);
        estimate("cpu_efficiency", Some(used / allocated), SHARED_CPUS);
    }
}

fn sum_of_peaks(of_host: &[Piece], name: &str) -> Option<f64> {
    let mut peaks: BTreeMap<usize, f64> = BTreeMap::new();
    for (piece, peak) in without_overlaps(of_host, |piece| piece.figures.number(name)) {
        let highest = peaks.entry(piece.process_set).or_default();
        *highest = highest.max(peak);
    }
    peaks.into_values().reduce(|sum, peak| sum + peak)
}

/// Commands that may each run on any CPU share the host, so the sum is capped at its CPUs.
fn allocated_cpu_seconds(of_host: &[Piece]) -> f64 {
    let each = without_overlaps(of_host, |piece| piece.figures.number("cpus_allocated"));
    let sum: f64 = each.iter().map(|(piece, cpus)| cpus * piece.seconds).sum();
    match of_host[0].host.cpus {
        0 => sum,
        cpus => sum.min(f64::from(cpus) * covered_seconds(of_host.iter())),
    }
}
