//! Turns samples into rows, and keeps a block open for each job and for the node.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use trident_core::model::{Place, Sample};

use super::State;
use super::block::{Block, Row, RowBuffer, RowOwner};
use super::jobs::Jobs;
use super::tables::Tables;
use super::undo_map::UndoMap;
use crate::recording::cells::{self, PERIOD_MS, READING_HEADER};

/// A row with more cells than this is split, well short of SQLite's limit of 2,000 columns.
const PART_CELLS: usize = 900;
const TOO_FAR: &str = "a time lies over 4,400 years from the recording's start; correct its date";

#[derive(Default)]
pub struct Rows {
    period: i64,
    committed_period: i64,
    open: UndoMap<RowOwner, Block>,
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
            let lengths = samples.iter().map(|sample| sample.length.as_nanos().try_into());
            let lengths: Vec<i64> = lengths.collect::<Result<_, _>>()?;
            let costs: Vec<_> = (samples.iter().zip(&lengths))
                .map(|(sample, length)| sample.cost.map(|cost| cells::cost_reading(cost, *length)))
                .collect();
            // All readings are in one list, and each row refers to a slice of it.
            let (mut readings, mut unsplit) = (Vec::new(), Vec::new());
            for ((sample, length), cost) in samples.iter().zip(lengths).zip(&costs) {
                let time_ms = sample.end.as_millisecond();
                for (place, of_owner) in &sample.node {
                    readings.extend(of_owner.iter().map(|reading| (Some(place), reading)));
                }
                readings.extend(cost.iter().map(|cost| (Some(&Place::Node), cost)));
                unsplit.push((None, time_ms, length, readings.len(), false));
                for (job, of_owner) in sample.jobs.iter().chain(&sample.parts) {
                    let span = of_owner.first().map_or(0, |first| first.span_ns.cast_signed());
                    readings.extend(of_owner.iter().map(|reading| (None, reading)));
                    let (row, is_ending) = (jobs.row(*job)?, jobs.is_ending(*job));
                    unsplit.push((Some(row), time_ms, span, readings.len(), is_ending));
                }
            }
            let (mut rows, mut start) = (Vec::with_capacity(unsplit.len()), 0);
            for (job, time_ms, span, end, is_ending) in unsplit {
                let readings = &readings[std::mem::replace(&mut start, end)..end];
                let owner = RowOwner { job, part: 0 };
                split_row(&mut rows, Row { owner, time_ms, span, readings, is_ending })?;
            }
            self.insert(database, &rows, state)?;
        }
        Ok(())
    }

    /// Rows are inserted in order of time, so that SQLite only appends and fills its pages.
    fn insert(&mut self, database: &Connection, rows: &[Row], state: &mut State) -> Result<()> {
        let (mut tables, mut buffer) = (Tables::new(database), RowBuffer::default());
        // This index is needed only to open a block, and most batches open none.
        let owners = LazyCell::new(|| {
            let mut owners: BTreeMap<RowOwner, Vec<usize>> = BTreeMap::new();
            for (index, row) in rows.iter().enumerate() {
                owners.entry(row.owner).or_default().push(index);
            }
            owners
        });
        let (mut time_ms, mut id) = (None, 0);
        for (index, row) in rows.iter().enumerate() {
            if time_ms.replace(row.time_ms) != Some(row.time_ms) {
                id = (row.time_ms - state.epoch_ms)
                    .checked_mul(1 << cells::SEQUENCE_BITS)
                    .context(TOO_FAR)?;
            }
            if let Some(block) = self.open.get_mut(row.owner)
                && block.insert(&mut tables, &mut buffer, row, &mut id)?
            {
                continue;
            }
            let old = self.open.remove(row.owner);
            old.iter().try_for_each(|old| old.close(database))?;
            let ahead = owners[&row.owner].iter().rev().take_while(|later| **later >= index);
            let ahead: Vec<_> = ahead.map(|later| &rows[*later]).collect();
            let mut block =
                Block::open(database, state.run_id, &ahead, old.as_ref(), &mut state.keys)?;
            let fits = block.insert(&mut tables, &mut buffer, row, &mut id)?;
            ensure!(fits, "a sample names a group twice");
            self.open.insert(row.owner, block);
        }
        tables.finish()
    }

    pub fn close_all(&mut self, database: &Connection) -> Result<()> {
        self.close(database, self.open.keys(..))
    }

    pub fn close_job(&mut self, database: &Connection, row: i64) -> Result<()> {
        let owner = |part| RowOwner { job: Some(row), part };
        self.close(database, self.open.keys(owner(0)..=owner(u32::MAX)))
    }

    fn close(&mut self, database: &Connection, owners: Vec<RowOwner>) -> Result<()> {
        let mut blocks = owners.into_iter().filter_map(|owner| self.open.remove(owner));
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

/// Adds the row of one job or of the node to `rows`, split into as many parts as needed.
fn split_row<'a>(rows: &mut Vec<Row<'a>>, unsplit: Row<'a>) -> Result<()> {
    let readings = unsplit.readings;
    let row =
        |part, readings| Row { owner: RowOwner { part, ..unsplit.owner }, readings, ..unsplit };
    let (mut part, mut start, mut cells) = (0, 0, 0);
    for (index, (_, reading)) in readings.iter().enumerate() {
        ensure!(
            reading.values.len() == reading.group.series.len(),
            "a reading does not fit its group"
        );
        let more = READING_HEADER + reading.values.len();
        if cells != 0 && cells + more > PART_CELLS {
            rows.push(row(part, &readings[start..index]));
            (part, start, cells) = (part + 1, index, 0);
        }
        cells += more;
    }
    rows.push(row(part, &readings[start..]));
    Ok(())
}
