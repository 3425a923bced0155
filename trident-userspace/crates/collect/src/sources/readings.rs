//! Groups and readings of the sources that count all the time.

use std::sync::Arc;
use std::time::Duration;

use trident_core::model::{Group, Reading, Series, SeriesKind};

/// The name of the task that stands for a job's threads without a slot.
pub const OVERFLOW: &str = "[overflow]";

/// Groups of a task's series, with a `T` for each series that says where its value is.
pub struct SeriesTable<T>(pub Vec<(Arc<Group>, Vec<T>)>);

impl<T> SeriesTable<T> {
    /// Makes one group for each PMU that has any series.
    pub fn new<const N: usize>(pmus: [(&str, Vec<(Series, T)>); N]) -> Self {
        let group = |(pmu, members): (&str, Vec<_>)| {
            let (series, places) = members.into_iter().unzip();
            (Arc::new(Group { pmu: pmu.to_owned(), number: 0, series }), places)
        };
        Self(pmus.into_iter().filter(|(_, members)| !members.is_empty()).map(group).collect())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.0.iter().map(|(group, _)| group)
    }

    /// The readings of a task that ran for `cpu_ns`.
    pub fn readings(&self, cpu_ns: u64, value: impl Fn(&T) -> u64) -> Vec<Reading> {
        let reading = |(group, places): &(Arc<Group>, Vec<T>)| {
            let values = places.iter().map(|place| value(place).cast_signed()).collect();
            Reading { group: group.clone(), span_ns: cpu_ns, counted_ns: cpu_ns, values }
        };
        self.0.iter().map(reading).collect()
    }
}

pub fn nanoseconds(name: &str) -> Series {
    Series { unit: "nanoseconds".to_owned(), ..Series::counter(name) }
}

/// A group of series that are given by name and unit.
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
