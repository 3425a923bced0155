//! The times, counters, gauges and metrics of one job, task or part of the node.

use super::{Amount, Counter, Gauge, Metrics};
use crate::model::{Total, Value};

#[derive(Clone, Debug, Default)]
pub struct Figures<'a> {
    /// The scheduler's times, where they are measured. The node has none.
    pub cpu_seconds: Option<f64>,
    pub run_queue_seconds: Option<f64>,
    pub io_wait_seconds: Option<f64>,
    pub counters: Vec<Counter<'a>>,
    pub gauges: Vec<Gauge<'a>>,
    pub metrics: Metrics,
    /// The sums of each group, which hold its coverage.
    pub totals: Vec<Total>,
}

/// Any one of [`Figures`], as a plain number.
#[derive(Clone, Copy, Debug)]
pub struct Figure<'a> {
    pub name: &'a str,
    /// `seconds` for a time; empty for a plain count or a metric.
    pub unit: &'a str,
    pub is_count: bool,
    /// For a counter, this is its best estimate.
    pub value: Option<f64>,
    pub estimated: bool,
}

impl Figures<'_> {
    pub fn number(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric)?.number()
    }

    /// The bounds of the peak memory in bytes, if they are far apart.
    pub fn memory_peak_range(&self) -> Option<[f64; 2]> {
        peak_range(&self.metrics)
    }

    /// Lists every figure, starting with `seconds` and the scheduler's times.
    pub fn list(&self, seconds: f64) -> impl Iterator<Item = Figure<'_>> {
        let times = [
            ("seconds", Some(seconds)),
            ("cpu_seconds", self.cpu_seconds),
            ("run_queue_seconds", self.run_queue_seconds),
            ("io_wait_seconds", self.io_wait_seconds),
        ];
        times.into_iter().map(|(name, value)| plain(name, "seconds", value)).chain(self.values())
    }

    /// Lists every figure but the times, which the node does not have.
    pub fn values(&self) -> impl Iterator<Item = Figure<'_>> {
        let counters = self.counters.iter().map(|counter| Figure {
            is_count: counter.unit.is_empty() && matches!(counter.counted, Ok(Amount::Whole(_))),
            estimated: counter.estimate.is_some(),
            ..plain(counter.name, counter.unit, counter.best().map(Amount::number))
        });
        let gauges = self.gauges.iter().map(|gauge| plain(gauge.name, gauge.unit, gauge.level));
        let metrics = self.metrics.iter().map(|(name, value)| Figure {
            estimated: matches!(value, Value::Estimated(..)),
            ..plain(name, "", value.number())
        });
        counters.chain(gauges).chain(metrics)
    }
}

fn plain<'a>(name: &'a str, unit: &'a str, value: Option<f64>) -> Figure<'a> {
    Figure { name, unit, is_count: false, value, estimated: false }
}

/// The peak memory's bounds are shown if one of them is further than this share from it…
const TOLERANCE: f64 = 0.1;
/// …and further than this many bytes, since nobody sizes a request more finely.
const NEGLIGIBLE_BYTES: f64 = 4e6;

fn peak_range(metrics: &Metrics) -> Option<[f64; 2]> {
    let number = |name: &str| metrics.get(name)?.number();
    let (least, most) = (number("memory_peak_min_bytes")?, number("memory_peak_max_bytes")?);
    let peak = number("memory_peak_bytes")?;
    let doubt = (peak - least).max(most - peak);
    (doubt > NEGLIGIBLE_BYTES.max(TOLERANCE * peak)).then_some([least, most])
}

/// Marks the peak as an estimate if its bounds are far apart.
pub fn mark_uncertain_peak(mut metrics: Metrics) -> Metrics {
    let is_uncertain = peak_range(&metrics).is_some();
    for name in ["memory_peak_bytes", "memory_peak_share"] {
        if is_uncertain
            && let Some(value) = metrics.get_mut(name)
            && let Value::Measured(number) = *value
        {
            *value = Value::Estimated(number, "the peak is only known to lie in a range".into());
        }
    }
    metrics
}
