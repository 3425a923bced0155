//! Reassembles a run's samples from the rows of the `counts_N` tables, one period at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use trident_core::model::{JobId, Record, Sample};

use super::{Detail, Recording, Run, Selection, Sink, group, json, optional, select};
use crate::recording::cells::{self, Cell, GroupCells, PERIOD_MS, SEQUENCE_BITS};

/// One transaction reads about this many cells of each table.
const CELLS_AT_ONCE: usize = 200_000;

struct Block {
    /// `None` for the node.
    job: Option<JobId>,
    /// Whether `job` is a part of another job.
    is_part: bool,
    part: u32,
    width: usize,
    /// The block's first and last time and its totals, once it is closed.
    closed: Option<(i64, i64, Vec<Cell>)>,
    entries: Vec<GroupCells>,
    /// Position, base and step. They are loaded only if the block's rows are read.
    bases: Vec<(usize, i64, i64)>,
}

pub fn read(recording: &Recording, run: &Run, selection: Selection, sink: Sink) -> Result<()> {
    let Some((first, last)) = run.times else { return Ok(()) };
    let (from, to) = selection.milliseconds();
    let (mut from, to) = (from.max(first.as_millisecond()), to.min(last.as_millisecond()));
    let jobs = selection.jobs_and_parts(run).into_iter();
    let jobs = jobs.map(|job| (job.id, job.part_of.is_some())).collect();

    while from <= to {
        let next = recording.checked(next_period(recording, run, &jobs, from, to))?;
        let Some((period, mut blocks)) = next else { break };
        from = from.max(period * PERIOD_MS);
        let end = to.min((period + 1) * PERIOD_MS - 1);
        let inside = |block: &Block| {
            block.closed.as_ref().is_some_and(|(first, last, _)| from <= *first && *last <= end)
        };
        if selection.detail == Detail::Totals && blocks.values().all(inside) {
            sink(Record::Sample(recording.checked(totals(&blocks))?))?;
        } else {
            recording.checked(load_bases(recording, &mut blocks))?;
            while from <= end {
                let (samples, reached) =
                    recording.checked(intervals(recording, &blocks, from, end))?;
                samples.into_values().try_for_each(|sample| sink(Record::Sample(sample)))?;
                from = reached + 1;
            }
        }
        from = end + 1;
    }
    Ok(())
}

/// The first period between two times that has blocks, with the blocks of the node and of `jobs`.
/// The values of `jobs` say which are parts.
fn next_period(
    recording: &Recording,
    run: &Run,
    jobs: &HashMap<JobId, bool>,
    from: i64,
    to: i64,
) -> Result<Option<(i64, BTreeMap<i64, Block>)>> {
    let database = recording.database.unchecked_transaction()?;
    let mut next = database.prepare_cached(
        "SELECT min(period) FROM blocks WHERE run_id = ? AND period BETWEEN ? AND ?",
    )?;
    let range = [run.id, from.div_euclid(PERIOD_MS), to.div_euclid(PERIOD_MS)];
    let Some(period) = next.query_row(range, |row| row.get::<_, Option<i64>>(0))? else {
        return Ok(None);
    };

    let entry = |row: &Row| -> Result<Option<GroupCells>> {
        // A group that was added after the file was opened has no rows in the time being read.
        let Ok(group) = group(&recording.groups, row.get(1)?) else {
            ensure!(!run.finished, "it is damaged: a group is missing");
            return Ok(None);
        };
        let place = match row.get::<_, Option<i64>>(2)?.map(|id| recording.places.get(&id)) {
            Some(None) => return Ok(None),
            place => place.flatten().cloned(),
        };
        Ok(Some(GroupCells { position: row.get::<_, u16>(0)?.into(), group: group.clone(), place }))
    };
    let sql = "SELECT block_id, job_id, part, width, first_ms, last_ms, totals FROM blocks WHERE run_id = ? AND period = ?";
    let blocks: Vec<_> = select(&database, sql, [run.id, period], |row| {
        let (id, job): (i64, _) = (row.get(0)?, row.get::<_, Option<u64>>(1)?.map(JobId));
        let Some(&is_part) = job.map_or(Some(&false), |job| jobs.get(&job)) else {
            return Ok(None);
        };
        let closed = optional(row, 4, |row, _| Ok((row.get(4)?, row.get(5)?, json(row, 6)?)))?;
        let sql = "SELECT position, group_key, place_id FROM block_groups WHERE block_id = ?";
        let entries =
            select::<_, Vec<_>>(&database, sql, [id], entry)?.into_iter().flatten().collect();
        let width = usize::from(row.get::<_, u16>(3)?).max(1);
        let (part, bases) = (row.get(2)?, Vec::new());
        Ok(Some((id, Block { job, is_part, part, width, closed, entries, bases })))
    })?;
    Ok(Some((period, blocks.into_iter().flatten().collect())))
}

fn totals(blocks: &BTreeMap<i64, Block>) -> Result<Sample> {
    let mut sample = Sample { end: Timestamp::MIN, ..Sample::default() };
    for block in blocks.values() {
        let Some((_, last, totals)) = &block.closed else { continue };
        sample.end = sample.end.max(Timestamp::from_millisecond(*last)?);
        add(&mut sample, block, totals)?;
    }
    Ok(sample)
}

fn load_bases(recording: &Recording, blocks: &mut BTreeMap<i64, Block>) -> Result<()> {
    let database = recording.database.unchecked_transaction()?;
    for (id, block) in blocks {
        let sql = "SELECT position, base, step FROM block_bases WHERE block_id = ?";
        block.bases = select(&database, sql, [id], |row| Ok(row.try_into()?))?;
    }
    Ok(())
}

/// The next samples, starting at `from`, and the time up to which they are complete.
fn intervals(
    recording: &Recording,
    blocks: &BTreeMap<i64, Block>,
    from: i64,
    mut to: i64,
) -> Result<(BTreeMap<i64, Sample>, i64)> {
    let first_id = |time_ms: i64| (time_ms - recording.epoch_ms).saturating_mul(1 << SEQUENCE_BITS);
    let time_of = |id: i64| recording.epoch_ms + (id >> SEQUENCE_BITS);
    let widths: BTreeSet<usize> = blocks.values().map(|block| block.width).collect();
    let database = recording.database.unchecked_transaction()?;
    for width in &widths {
        let sql = format!(
            "SELECT id FROM counts_{width} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 1 OFFSET {}",
            CELLS_AT_ONCE / (width + 16)
        );
        let last_id = database
            .prepare_cached(&sql)?
            .query_row([first_id(from), first_id(to)], |row| row.get(0))
            .optional()?;
        to = last_id.map_or(to, time_of).max(from);
    }

    let mut samples: BTreeMap<i64, Sample> = BTreeMap::new();
    for width in widths {
        let sql = format!(
            "SELECT * FROM counts_{width} WHERE id >= ? AND id < ? AND block_id BETWEEN ? AND ?"
        );
        let [first, last] = [blocks.first_key_value(), blocks.last_key_value()]
            .map(|block| block.map_or(0, |(id, _)| *id));
        let range = [first_id(from), first_id(to + 1), first, last];
        let mut cells: Vec<Cell> = vec![None; width];
        select::<_, ()>(&database, &sql, range, |row| {
            let Some(block) = blocks.get(&row.get(1)?) else { return Ok(()) };
            for (column, cell) in (2..).zip(&mut cells) {
                *cell = row.get_ref(column)?.as_i64_or_null()?;
            }
            for (position, base, step) in &block.bases {
                let cell = cells.get_mut(*position).context("it is damaged: a row is too short")?;
                *cell = cell.map(|cell| base.wrapping_add(step.wrapping_mul(cell)));
            }
            let time_ms = time_of(row.get(0)?);
            let sample = samples.entry(time_ms).or_default();
            sample.end = Timestamp::from_millisecond(time_ms)?;
            add(sample, block, &cells)
        })?;
    }
    for sample in samples.values_mut() {
        sample.jobs.sort_by_key(|(job, _)| *job);
        sample.parts.sort_by_key(|(part, _)| *part);
    }
    Ok((samples, to))
}

/// Adds a row to a sample. A job or place may then be listed twice, and its value is the sum.
fn add(sample: &mut Sample, block: &Block, row: &[Cell]) -> Result<()> {
    let span = row.first().copied().flatten().context("it is damaged: a row has no span")?;
    let mut readings = Vec::new();
    for entry in &block.entries {
        let Some(reading) = entry.get(row).context("it is damaged")? else { continue };
        match (&entry.place, sample.node.last_mut()) {
            (None, _) => readings.push(reading),
            (Some(_), _) if let Some(cost) = cells::cost(&reading) => {
                sample.cost.get_or_insert_default().add(cost);
            }
            (Some(place), Some((last, readings))) if last == place => readings.push(reading),
            (Some(place), _) => sample.node.push((place.clone(), vec![reading])),
        }
    }
    match block.job {
        Some(part) if block.is_part => sample.parts.push((part, readings)),
        Some(job) => sample.jobs.push((job, readings)),
        None if block.part == 0 => {
            sample.length =
                sample.length.saturating_add(Duration::from_nanos(span.cast_unsigned()));
        }
        None => {}
    }
    Ok(())
}
