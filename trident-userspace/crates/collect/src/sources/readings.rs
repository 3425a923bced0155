//! Groups and readings of the sources that count all the time.

use std::{sync::Arc, time::Duration};

use trident_core::model::{Group, Reading, Series, SeriesKind};

/// Of series given by name and unit.
pub fn group(pmu: &str, number: u32, kind: SeriesKind, series: &[(&str, &str)]) -> Arc<Group> {
    let series = series.iter().map(|&(name, unit)| {
        // Stored as integers: microjoules, and thousandths of a CPU.
        let scale = match unit {
            "joules" => 1e-6,
            "CPUs" => 1e-3,
            _ => 1.0,
        };
        Series { kind, scale, unit: unit.to_owned(), ..Series::counter(name) }
    });
    Arc::new(Group { pmu: pmu.to_owned(), number, series: series.collect() })
}

pub fn reading(group: &Arc<Group>, passed: Duration, values: &[u64]) -> Reading {
    let span_ns = match group.series[0].kind {
        SeriesKind::Gauge | SeriesKind::Peak => 1,
        _ => u64::try_from(passed.as_nanos()).unwrap_or(u64::MAX),
    };
    let values = values.iter().map(|value| i64::try_from(*value).unwrap_or(i64::MAX)).collect();
    Reading { group: group.clone(), span_ns, counted_ns: span_ns, values }
}
