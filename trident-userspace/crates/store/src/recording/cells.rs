//! How readings lie in a wide row.
//!
//! A row holds all that one job, or the node, counted in one interval: what SQLite spends on a row
//! is then shared by many values. Its first cell is a span: the interval's length for the node, and
//! that of the first reading for a job. Each group then has its own span (NULL if the same), the
//! time that it missed (NULL if there is no reading), and its values.

use std::{
    num::Saturating,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result};
use trident_core::model::{
    Cost, Group, Place, Reading, Series, SeriesKind, profile::FrameKind, sched,
};

/// A row's id is its time in milliseconds, above this many bits that tell simultaneous rows apart.
/// So the time takes no column and no index.
pub const LANE_BITS: u32 = 16;
/// Rows are added up by periods of this length.
pub const PERIOD_MS: i64 = 600_000;
/// The cells of a group before its values.
pub const READING_HEAD: usize = 2;

/// By the numbers that the file has for them.
pub const FRAME_KINDS: [FrameKind; FrameKind::ALL.len()] = [
    FrameKind::Function,
    FrameKind::Inlined,
    FrameKind::Loop,
    FrameKind::Line,
    FrameKind::Kernel,
    FrameKind::Mark,
];

pub type Cell = Option<i64>;

/// A group in a block's rows.
#[derive(Clone)]
pub struct Entry {
    /// `None` for a job's.
    pub place: Option<Place>,
    pub group: Arc<Group>,
    pub position: usize,
}

impl Entry {
    pub fn end(&self) -> usize {
        self.position + READING_HEAD + self.group.series.len()
    }

    pub fn put(&self, reading: &Reading, row: &mut [Cell]) {
        let span = reading.span_ns.cast_signed();
        row[self.position] = Some(span).filter(|span| Some(*span) != row[0]);
        row[self.position + 1] = Some(span.wrapping_sub(reading.counted_ns.cast_signed()));
        for (cell, value) in
            row[self.position + READING_HEAD..self.end()].iter_mut().zip(&reading.values)
        {
            *cell = Some(*value);
        }
    }

    pub fn get(&self, row: &[Cell]) -> Result<Option<Reading>> {
        let cells = row.get(self.position..self.end()).context("a row is too short")?;
        let Some(missed) = cells[1] else { return Ok(None) };
        let span = cells[0].or(row[0]).context("a row has no span")?;
        let values = cells[READING_HEAD..]
            .iter()
            .copied()
            .collect::<Option<_>>()
            .context("a row lacks a value")?;
        Ok(Some(reading(&self.group, span, missed, values)))
    }
}

pub fn reading(group: &Arc<Group>, span: i64, missed: i64, values: Vec<i64>) -> Reading {
    Reading {
        group: group.clone(),
        span_ns: span.cast_unsigned(),
        counted_ns: span.wrapping_sub(missed).cast_unsigned(),
        values,
    }
}

/// Whether [`add`] would be exact.
pub fn can_add(total: &Reading, next: &Reading) -> bool {
    total.span_ns.checked_add(next.span_ns).is_some()
        && total.counted_ns.checked_add(next.counted_ns).is_some()
        && total.values.iter().zip(&next.values).all(|(a, b)| a.checked_add(*b).is_some())
}

/// A sum that does not fit stays at the largest that does.
pub fn add(total: &mut Reading, next: &Reading) {
    total.span_ns = total.span_ns.saturating_add(next.span_ns);
    total.counted_ns = total.counted_ns.saturating_add(next.counted_ns);
    for (series, (sum, value)) in
        total.group.series.iter().zip(total.values.iter_mut().zip(&next.values))
    {
        *sum = series.kind.combine(Saturating(*sum), Saturating(*value)).0;
    }
}

/// The CPU time among these readings, if it is measured.
pub fn cpu_ns<'a>(readings: impl IntoIterator<Item = &'a Reading>) -> Option<i64> {
    readings.into_iter().filter(|reading| reading.group.pmu == sched::PMU).find_map(|reading| {
        let position =
            reading.group.series.iter().position(|series| series.event == sched::CPU_TIME)?;
        reading.values.get(position).copied()
    })
}

/// The collector's own cost is stored as one more group of the node.
static COST: LazyLock<Arc<Group>> = LazyLock::new(|| {
    let series = |event: &str, kind, unit: &str| Series {
        kind,
        unit: unit.to_owned(),
        ..Series::counter(event)
    };
    let series = vec![
        series("collector-cpu-time", SeriesKind::Counter, "nanoseconds"),
        series("collector-resident", SeriesKind::Peak, "bytes"),
        series("collector-maps", SeriesKind::Peak, "bytes"),
    ];
    Arc::new(Group { pmu: "collector".to_owned(), number: 0, series })
});

pub fn cost_reading(cost: Cost, span: i64) -> Reading {
    let cpu_ns = i64::try_from(cost.cpu.as_nanos()).unwrap_or(i64::MAX);
    reading(
        &COST,
        span,
        0,
        vec![cpu_ns, cost.resident_bytes.cast_signed(), cost.map_bytes.cast_signed()],
    )
}

/// The reverse of [`cost_reading`]; `None` for any other reading.
pub fn cost(reading: &Reading) -> Option<Cost> {
    let [cpu, resident, maps] = reading.values[..] else { return None };
    (reading.group == *COST).then(|| Cost {
        cpu: Duration::from_nanos(cpu.cast_unsigned()),
        resident_bytes: resident.cast_unsigned(),
        map_bytes: maps.cast_unsigned(),
    })
}
