//! Combines the figures of different hosts, times or tools into one set.

use std::cell::Cell;

use indexmap::{IndexMap, IndexSet};

use super::{
    pieces::{Piece, covered_seconds, without_overlaps},
    shared_hosts,
};
use crate::{
    analysis::metrics::{Amount, Counter, Figures, Gauge, Metrics},
    catalog::{Combine, Metric},
    formula::{Formula, Inputs, Operator},
    model::{Total, Value},
};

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
    if shared_hosts::has_several_sets(pieces) {
        shared_hosts::correct(pieces, &mut metrics);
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
    match quantity(metric, first) {
        Quantity::Share => weighted(weight),
        Quantity::Level => weighted(|piece| piece.seconds),
        // Ratios weighted by their divisors give the ratio of the sums. IPC is weighted by cycles.
        Quantity::Ratio => {
            (chosen.iter().map(|(piece, value)| Some((*value, divisor(name, piece)?))))
                .collect::<Option<Vec<_>>>()
                .map_or_else(|| weighted(weight), |ratios| mean(ratios.into_iter()))
        }
        Quantity::Rate => {
            let amount: f64 = chosen.iter().map(|(piece, rate)| rate * piece.seconds).sum();
            Some(amount / covered_seconds(chosen.iter().map(|(piece, _)| *piece)))
                .filter(|rate| rate.is_finite())
        }
        Quantity::Amount => Some(chosen.iter().map(|(_, value)| *value).sum()),
        Quantity::Highest => chosen.iter().map(|(_, value)| *value).reduce(f64::max),
    }
}

enum Quantity {
    Share,
    Ratio,
    Rate,
    Level,
    Amount,
    Highest,
}

/// Infers what kind of quantity a metric is from the events and constants that its formula uses.
fn quantity(metric: &Metric, piece: &Piece) -> Quantity {
    match metric.combine {
        Some(Combine::Sum) => return Quantity::Rate,
        Some(Combine::Highest) => return Quantity::Highest,
        Some(Combine::Mean) => return Quantity::Level,
        Some(Combine::Ratio) => return Quantity::Ratio,
        None => {}
    }
    let timed = Cell::new(false);
    let constant = |name: &str| {
        timed.set(timed.get() || name == "seconds");
        piece.table.constant(name, piece.host).or(Some(1.0))
    };
    let outcome = metric.formula.evaluate(Inputs { constant: &constant, event: &|_| Some(1.0) });
    let is_gauge =
        |event| piece.figures.gauges.iter().any(|g| piece.table.id(g.name) == Some(event));
    match outcome {
        _ if metric.share => Quantity::Share,
        Ok(outcome) if outcome.events.iter().copied().any(is_gauge) => Quantity::Level,
        Ok(outcome) if !outcome.is_ratio && timed.get() => Quantity::Rate,
        Ok(outcome) if !outcome.is_ratio => Quantity::Amount,
        _ => Quantity::Ratio,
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
