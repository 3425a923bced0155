//! Levels, which are summarised by their mean or their maximum instead of a sum.

use std::sync::Arc;

use crate::analysis::totals::SeriesIndex;
use crate::model::{Group, SeriesKind, Total};

#[derive(Clone, Debug, PartialEq)]
pub struct Gauge<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    /// The level is the highest reading, not the mean.
    pub peak: bool,
    /// `None` if the gauge was never read.
    pub level: Option<f64>,
}

impl<'a> Gauge<'a> {
    pub(crate) fn of(
        name: &'a str,
        unit: &'a str,
        sources: &[SeriesIndex],
        totals: &[Total],
    ) -> Self {
        let (mut peak, mut sum, mut highest, mut readings) = (false, 0.0, f64::MIN, 0);
        for source in sources {
            let total = &totals[source.group];
            let series = &total.group.series[source.series];
            peak = series.kind == SeriesKind::Peak;
            if total.span_ns > 0 {
                let value = total.values[source.series] as f64 * series.scale;
                (sum, highest) = (sum + value, highest.max(value));
                readings += total.span_ns;
            }
        }
        let level = (readings > 0).then(|| if peak { highest } else { sum / readings as f64 });
        Self { name, unit, peak, level }
    }
}

/// Converts `total` to the plain amounts that formulas take, in which a gauge is its mean. The
/// result is `None` for levels that were never read.
pub fn for_formulas(total: &Total) -> Option<Total> {
    if !total.group.holds_levels() {
        return Some(total.clone());
    }
    let readings = (total.span_ns > 0).then_some(total.span_ns as f64)?;
    let mut group = Group::clone(&total.group);
    for series in &mut group.series {
        if series.kind == SeriesKind::Gauge {
            series.scale /= readings;
        }
        series.kind = SeriesKind::Counter;
    }
    Some(Total { group: Arc::new(group), span_ns: 1, counted_ns: 1, values: total.values.clone() })
}
