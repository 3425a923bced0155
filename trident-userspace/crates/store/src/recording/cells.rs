//! The layout of readings in a row of a `counts_N` table.
//!
//! A row holds all that one job, or the node, counted in one interval, so many values share
//! SQLite's overhead for a row. The first cell is a span: the interval's length for the node, and
//! the first reading's span for a job. Each group then has its own span (NULL if equal to the
//! row's), the time for which it was not counted (NULL if there is no reading), and its values.

use std::num::Saturating;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use trident_core::model::profile::FrameKind;
use trident_core::model::{Cost, Group, Place, Reading, Series, SeriesKind, sched};

/// A row's id is its time in milliseconds, followed by this many bits that number the rows with the
/// same time. So the time needs no column and no index.
pub const SEQUENCE_BITS: u32 = 16;
/// A block holds the rows of one period of this length, and their totals.
pub const PERIOD_MS: i64 = 600_000;
/// The number of a group's cells that come before its values.
pub const READING_HEADER: usize = 2;

/// A kind's index here is its number in the file.
pub const FRAME_KINDS: [FrameKind; FrameKind::ALL.len()] = [
    FrameKind::Function,
    FrameKind::Inlined,
    FrameKind::Loop,
    FrameKind::Line,
    FrameKind::Kernel,
    FrameKind::Mark,
];

pub type Cell = Option<i64>;

/// Where a group's cells are in the rows of a block.
#[derive(Clone)]
pub struct GroupCells {
    /// `None` for a job's group.
    pub place: Option<Place>,
    pub group: Arc<Group>,
    pub position: usize,
}

impl GroupCells {
    pub fn end(&self) -> usize {
        self.position + READING_HEADER + self.group.series.len()
    }

    pub fn put(&self, reading: &Reading, row: &mut [Cell]) {
        let span = reading.span_ns.cast_signed();
        row[self.position] = Some(span).filter(|span| Some(*span) != row[0]);
        row[self.position + 1] = Some(span.wrapping_sub(reading.counted_ns.cast_signed()));
        let cells = &mut row[self.position + READING_HEADER..self.end()];
        for (cell, value) in cells.iter_mut().zip(&reading.values) {
            *cell = Some(*value);
        }
    }

    pub fn get(&self, row: &[Cell]) -> Result<Option<Reading>> {
        let cells = row.get(self.position..self.end()).context("a row is too short")?;
        let Some(missed) = cells[1] else { return Ok(None) };
        let span = cells[0].or(row[0]).context("a row has no span")?;
        let values: Option<_> = cells[READING_HEADER..].iter().copied().collect();
        Ok(Some(reading(&self.group, span, missed, values.context("a row lacks a value")?)))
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

/// Adds with saturation.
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
    let values = vec![cpu_ns, cost.resident_bytes.cast_signed(), cost.map_bytes.cast_signed()];
    reading(&COST, span, 0, values)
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
