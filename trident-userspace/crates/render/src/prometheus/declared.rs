//! The series of the metrics whose declarations have a `show.prometheus` key.

use std::sync::Arc;

use trident_core::analysis::metrics::Metrics;
use trident_core::catalog::{Metric, Presentation, Scope, Show};
use trident_core::model::Value;

/// The exported metrics of one scope.
#[derive(Clone, Debug, Default)]
pub struct Exported(pub Vec<Arc<Show>>);

/// A value for each metric of an [`Exported`]. `None`, or a shorter list, means not measured.
#[derive(Clone, Debug, Default)]
pub struct Values(Vec<Option<f64>>);

impl Exported {
    pub fn of(presentation: &Presentation, scope: Scope) -> Self {
        Self(presentation.exported(scope))
    }

    pub fn contains(&self, metric: &Metric) -> bool {
        self.0.iter().any(|show| show.scope == metric.scope && *show.name == *metric.name)
    }

    /// Takes the `metrics` of a stretch of time: sets each gauge in `values`, and adds to each
    /// counter. Returns the counters' increases, for totals over jobs. Gauges are left out of
    /// those, because a sum of shares or ratios would mean nothing.
    pub fn update(&self, values: &mut Values, stretch: Option<(Metrics, f64)>) -> Values {
        let Some((metrics, seconds)) = stretch else { return Values::default() };
        let mut increases = Values(vec![None; self.0.len()]);
        values.0.resize(self.0.len(), None);
        for (index, show) in self.0.iter().enumerate() {
            let number = metrics.get(&*show.name).and_then(Value::number);
            if show.prometheus.as_ref().is_some_and(|series| series.gauge) {
                values.0[index] = number;
            } else {
                let factor = if show.unit().is_rate() { seconds } else { 1.0 };
                increases.0[index] = number.map(|number| (number * factor).max(0.0));
            }
        }
        values.add(&increases);
        increases
    }
}

impl Values {
    pub fn get(&self, index: usize) -> Option<f64> {
        *self.0.get(index)?
    }

    pub fn add(&mut self, increases: &Self) {
        self.0.resize(self.0.len().max(increases.0.len()), None);
        for (sum, increase) in self.0.iter_mut().zip(&increases.0) {
            if let Some(increase) = increase {
                *sum.get_or_insert(0.0) += increase;
            }
        }
    }
}
