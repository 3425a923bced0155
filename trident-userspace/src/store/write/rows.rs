//! Cuts samples into wide rows, and keeps a block open for each job and for the node.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::{
    block::{Block, Lane, Row},
    keys::Keys,
    stored_job,
};
use crate::{
    model::{JobId, Place, Reading, Sample},
    store::cells::{self, PERIOD_MS, READING_HEAD},
};

/// A row with more cells than this goes on in another part, well short of SQLite's 2,000 columns.
const PART_CELLS: usize = 900;

#[derive(Clone)]
pub struct Rows {
    run_id: i64,
    epoch_ms: i64,
    period: i64,
    open: BTreeMap<Lane, Block>,
}

impl Rows {
    pub fn new(run_id: i64, epoch_ms: i64) -> Self {
        Self { run_id, epoch_ms, period: 0, open: BTreeMap::new() }
    }

    pub fn write(
        &mut self,
        database: &Connection,
        samples: &[&Sample],
        keys: &mut Keys,
        jobs: &HashMap<JobId, i64>,
    ) -> Result<()> {
        let period = |sample: &Sample| sample.end.as_millisecond().div_euclid(PERIOD_MS);
        for samples in samples.chunk_by(|a, b| period(a) == period(b)) {
            if std::mem::replace(&mut self.period, period(samples[0])) != self.period {
                self.close_all(database)?;
            }
            let lengths: Vec<i64> = samples
                .iter()
                .map(|sample| sample.length.as_nanos().try_into())
                .collect::<Result<_, _>>()?;
            let costs: Vec<_> = (samples.iter().zip(&lengths))
                .map(|(sample, length)| sample.cost.map(|cost| cells::cost_reading(cost, *length)))
                .collect();
            let mut rows = Vec::new();
            for ((sample, length), cost) in samples.iter().zip(lengths).zip(&costs) {
                let time_ms = sample.end.as_millisecond();
                let node = sample.node.iter().flat_map(|(place, readings)| {
                    readings.iter().map(move |one| (Some(place), one))
                });
                cut(
                    &mut rows,
                    None,
                    time_ms,
                    length,
                    node.chain(cost.iter().map(|cost| (Some(&Place::Node), cost))),
                )?;
                for (job, readings) in &sample.jobs {
                    let span = readings.first().map_or(0, |first| first.span_ns.cast_signed());
                    cut(
                        &mut rows,
                        Some(stored_job(jobs, *job)?),
                        time_ms,
                        span,
                        readings.iter().map(|one| (None, one)),
                    )?;
                }
            }
            self.insert(database, &rows, keys)?;
        }
        Ok(())
    }

    /// In the order of time, so that SQLite only appends and its pages are full.
    fn insert(&mut self, database: &Connection, rows: &[Row], keys: &mut Keys) -> Result<()> {
        let mut to_come: BTreeMap<Lane, Vec<&Row>> = BTreeMap::new();
        for row in rows.iter().rev() {
            to_come.entry(row.lane).or_default().push(row);
        }
        for simultaneous in rows.chunk_by(|a, b| a.time_ms == b.time_ms) {
            let mut id = (simultaneous[0].time_ms - self.epoch_ms) << cells::LANE_BITS;
            for row in simultaneous {
                let ahead = to_come.entry(row.lane).or_default();
                let fitted = self
                    .open
                    .get_mut(&row.lane)
                    .map(|block| block.insert(database, row, &mut id))
                    .transpose()?;
                if fitted != Some(true) {
                    let old = self.open.remove(&row.lane);
                    old.iter().try_for_each(|old| old.close(database))?;
                    let mut block = Block::open(database, self.run_id, ahead, old.as_ref(), keys)?;
                    ensure!(block.insert(database, row, &mut id)?, "a sample names a group twice");
                    self.open.insert(row.lane, block);
                }
                ahead.pop();
            }
        }
        Ok(())
    }

    pub fn close_all(&mut self, database: &Connection) -> Result<()> {
        std::mem::take(&mut self.open).values().try_for_each(|block| block.close(database))
    }
}

/// Adds the row of one job or of the node, in as many parts as it takes.
fn cut<'a>(
    rows: &mut Vec<Row<'a>>,
    job: Option<i64>,
    time_ms: i64,
    span: i64,
    readings: impl Iterator<Item = (Option<&'a Place>, &'a Reading)>,
) -> Result<()> {
    let mut row = Row { lane: Lane { job, part: 0 }, time_ms, span, readings: Vec::new() };
    let mut cells = 0;
    for (place, reading) in readings {
        ensure!(
            reading.values.len() == reading.group.series.len(),
            "a reading does not fit its group"
        );
        let more = READING_HEAD + reading.values.len();
        if cells != 0 && cells + more > PART_CELLS {
            let next = Row {
                lane: Lane { job, part: row.lane.part + 1 },
                time_ms,
                span,
                readings: Vec::new(),
            };
            rows.push(std::mem::replace(&mut row, next));
            cells = 0;
        }
        cells += more;
        row.readings.push((place, reading));
    }
    rows.push(row);
    Ok(())
}
