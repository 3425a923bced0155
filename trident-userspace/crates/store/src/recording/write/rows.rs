//! Cuts samples into wide rows, and keeps a block open for each job and for the node.

use std::{cell::LazyCell, collections::BTreeMap};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use trident_core::model::{Place, Sample};

use super::{
    State,
    block::{Block, Lane, Row, Spread},
    jobs::Jobs,
    tables::Tables,
    undoable::Undoable,
};
use crate::recording::cells::{self, PERIOD_MS, READING_HEAD};

/// A row with more cells than this goes on in another part, well short of SQLite's 2,000 columns.
const PART_CELLS: usize = 900;
const TOO_FAR: &str = "a time lies over 4,400 years from the recording's start; correct its date";

#[derive(Default)]
pub struct Rows {
    period: i64,
    committed_period: i64,
    open: Undoable<Lane, Block>,
}

impl Rows {
    pub fn write(
        &mut self,
        database: &Connection,
        samples: &[&Sample],
        state: &mut State,
        jobs: &Jobs,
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
            // All the readings lie in one list, of which each row is a slice.
            let (mut readings, mut wholes) = (Vec::new(), Vec::new());
            for ((sample, length), cost) in samples.iter().zip(lengths).zip(&costs) {
                let time_ms = sample.end.as_millisecond();
                for (place, own) in &sample.node {
                    readings.extend(own.iter().map(|one| (Some(place), one)));
                }
                readings.extend(cost.iter().map(|cost| (Some(&Place::Node), cost)));
                wholes.push((None, time_ms, length, readings.len(), false));
                for (job, own) in sample.jobs.iter().chain(&sample.parts) {
                    let span = own.first().map_or(0, |first| first.span_ns.cast_signed());
                    readings.extend(own.iter().map(|one| (None, one)));
                    let (row, is_ending) = (jobs.row(*job)?, jobs.is_ending(*job));
                    wholes.push((Some(row), time_ms, span, readings.len(), is_ending));
                }
            }
            let (mut rows, mut start) = (Vec::with_capacity(wholes.len()), 0);
            for (job, time_ms, span, end, is_ending) in wholes {
                let readings = &readings[std::mem::replace(&mut start, end)..end];
                let lane = Lane { job, part: 0 };
                cut(&mut rows, Row { lane, time_ms, span, readings, is_ending })?;
            }
            self.insert(database, &rows, state)?;
        }
        Ok(())
    }

    /// In the order of time, so that SQLite only appends and its pages are full.
    fn insert(&mut self, database: &Connection, rows: &[Row], state: &mut State) -> Result<()> {
        let (mut tables, mut spread) = (Tables::new(database), Spread::default());
        // Only a new block looks ahead, and most batches open none.
        let lanes = LazyCell::new(|| {
            let mut lanes: BTreeMap<Lane, Vec<usize>> = BTreeMap::new();
            for (index, row) in rows.iter().enumerate() {
                lanes.entry(row.lane).or_default().push(index);
            }
            lanes
        });
        let (mut time_ms, mut id) = (None, 0);
        for (index, row) in rows.iter().enumerate() {
            if time_ms.replace(row.time_ms) != Some(row.time_ms) {
                id = (row.time_ms - state.epoch_ms)
                    .checked_mul(1 << cells::LANE_BITS)
                    .context(TOO_FAR)?;
            }
            if let Some(block) = self.open.get_mut(row.lane)
                && block.insert(&mut tables, &mut spread, row, &mut id)?
            {
                continue;
            }
            let old = self.open.remove(row.lane);
            old.iter().try_for_each(|old| old.close(database))?;
            let ahead = lanes[&row.lane].iter().rev().take_while(|later| **later >= index);
            let ahead: Vec<_> = ahead.map(|later| &rows[*later]).collect();
            let mut block =
                Block::open(database, state.run_id, &ahead, old.as_ref(), &mut state.keys)?;
            let fits = block.insert(&mut tables, &mut spread, row, &mut id)?;
            ensure!(fits, "a sample names a group twice");
            self.open.insert(row.lane, block);
        }
        tables.finish()
    }

    pub fn close_all(&mut self, database: &Connection) -> Result<()> {
        self.close(database, self.open.keys(..))
    }

    pub fn close_job(&mut self, database: &Connection, row: i64) -> Result<()> {
        let lane = |part| Lane { job: Some(row), part };
        self.close(database, self.open.keys(lane(0)..=lane(u32::MAX)))
    }

    fn close(&mut self, database: &Connection, lanes: Vec<Lane>) -> Result<()> {
        let mut blocks = lanes.into_iter().filter_map(|lane| self.open.remove(lane));
        blocks.try_for_each(|block| block.close(database))
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.open.end_transaction(committed);
        if committed {
            self.committed_period = self.period;
        }
        self.period = self.committed_period;
    }
}

/// Adds the row of one job or of the node, in as many parts as it takes.
fn cut<'a>(rows: &mut Vec<Row<'a>>, whole: Row<'a>) -> Result<()> {
    let readings = whole.readings;
    let row = |part, readings| Row { lane: Lane { part, ..whole.lane }, readings, ..whole };
    let (mut part, mut start, mut cells) = (0, 0, 0);
    for (index, (_, reading)) in readings.iter().enumerate() {
        ensure!(
            reading.values.len() == reading.group.series.len(),
            "a reading does not fit its group"
        );
        let more = READING_HEAD + reading.values.len();
        if cells != 0 && cells + more > PART_CELLS {
            rows.push(row(part, &readings[start..index]));
            (part, start, cells) = (part + 1, index, 0);
        }
        cells += more;
    }
    rows.push(row(part, &readings[start..]));
    Ok(())
}
