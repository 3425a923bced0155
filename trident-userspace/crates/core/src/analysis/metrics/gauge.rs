//! Levels: their mean or their highest, where counters have a sum.

use std::sync::Arc;

use crate::{
    analysis::totals::SeriesIndex,
    model::{Group, SeriesKind, Total},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Gauge<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    /// The level is the highest reading, not the mean.
    pub peak: bool,
    /// `None` if it was never read.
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

/// `total` as formulas take it: plain amounts, so that a gauge's is its mean. Levels that were
/// never read are not there.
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
