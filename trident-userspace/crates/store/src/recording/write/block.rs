//! A block: the rows of one job or of the node that have one layout within one period.
//!
//! SQLite needs 7 bytes for a second's cycles on a large node. But a count is close to the previous
//! one, so a block stores each as its distance from a typical count. The distances are divided by
//! their greatest common divisor, which is large if a tool prints only three digits.

use std::sync::Arc;

use anyhow::Result;
use num_integer::Integer;
use rusqlite::{Connection, params};
use trident_core::model::{Group, Place, Reading};

use super::execute;
use super::keys::Keys;
use super::tables::Tables;
use crate::recording::cells::{self, Cell, GroupCells, PERIOD_MS, READING_HEADER};
use crate::recording::schema;

/// Fewer values than this may share a divisor by chance, and a row without it costs a new block.
const VALUES_FOR_A_STEP: usize = 32;
/// With fewer rows than this, storing the bases takes more room than it saves.
const ROWS_FOR_BASES: usize = 8;
/// A block also makes room for the groups of other rows, up to this many cells.
const MAX_CELLS: usize = 1900;

/// Whose rows a block holds, and which part of them if they are too wide for one table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowOwner {
    /// `None` for the node.
    pub job: Option<i64>,
    pub part: u32,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub owner: RowOwner,
    pub time_ms: i64,
    pub span: i64,
    pub readings: &'a [PlacedReading<'a>],
    /// The job has no rows after the current batch.
    pub is_ending: bool,
}

/// The place is `None` for a job's reading.
pub type PlacedReading<'a> = (Option<&'a Place>, &'a Reading);

/// A row in a block's layout. The buffer is reused, to save allocations.
#[derive(Default)]
pub struct RowBuffer {
    cells: Vec<Cell>,
    /// For each reading, the index of its group in the block.
    indices: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Base {
    position: usize,
    typical: i64,
    step: i64,
}

impl Base {
    /// `None` if no whole number of steps leads to `value`.
    fn steps_to(self, value: i64) -> Option<i64> {
        let distance = value.checked_sub(self.typical)?;
        // Dividing is slow, and seldom needed.
        if self.step <= 1 {
            return Some(distance);
        }
        (distance % self.step == 0).then(|| distance / self.step)
    }
}

#[derive(Clone)]
pub struct Block {
    id: i64,
    width: usize,
    entries: Arc<[GroupCells]>,
    bases: Arc<[Base]>,
    /// The times of the earliest and the latest row.
    times: (i64, i64),
    span: i64,
    /// One total for each of `entries`.
    totals: Vec<Option<Reading>>,
}

impl Block {
    /// Opens a block for `rows`, which are in reverse order of time. The earliest row always fits,
    /// and the others do if possible. The groups of the `old` block are kept, so that rows of two
    /// layouts can alternate.
    pub fn open(
        database: &Connection,
        run_id: i64,
        rows: &[&Row],
        old: Option<&Self>,
        keys: &mut Keys,
    ) -> Result<Self> {
        let first = rows[rows.len() - 1];
        let upcoming = rows.iter().rev().flat_map(|row| row.readings);
        let upcoming = upcoming.map(|(place, reading)| (*place, &reading.group));
        let earlier = old.iter().flat_map(|old| old.entries.iter());
        let earlier = earlier.map(|entry| (entry.place.as_ref(), &entry.group));
        let (mut entries, mut cells, mut cursor) = (Vec::new(), 1, 0);
        for (place, group) in upcoming.chain(earlier) {
            let entry =
                || GroupCells { place: place.cloned(), group: group.clone(), position: cells };
            if find(&entries, place, group, &mut cursor).is_none()
                && (entries.is_empty() || entry().end() <= MAX_CELLS)
            {
                entries.push(entry());
                cells = entries[entries.len() - 1].end();
            }
        }

        let width = schema::table_width(cells)?;
        schema::ensure_table(database, width)?;
        let period = first.time_ms.div_euclid(PERIOD_MS);
        let id = database
            .prepare_cached("INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL, NULL)")?
            .insert((run_id, period, first.owner.job, first.owner.part, width))?;
        for entry in &entries {
            let place =
                entry.place.as_ref().map(|place| keys.place(database, place)).transpose()?;
            let values = params![id, entry.position, keys.group(database, &entry.group)?, place];
            execute(database, "INSERT INTO block_groups VALUES (?, ?, ?, ?)", values)?;
        }
        let is_short = first.is_ending && rows.len() < ROWS_FOR_BASES;
        let bases = if is_short { Vec::new() } else { choose_bases(&entries, width, rows) };
        for Base { position, typical: base, step } in &bases {
            let sql = "INSERT INTO block_bases VALUES (?, ?, ?, ?)";
            execute(database, sql, params![id, position, base, step])?;
        }
        Ok(Self {
            id,
            width,
            totals: vec![None; entries.len()],
            entries: entries.into(),
            bases: bases.into(),
            times: (first.time_ms, first.time_ms),
            span: 0,
        })
    }

    /// Stores `row` under the first free id from `id` on. False if the row needs a new block.
    pub fn insert(
        &mut self,
        tables: &mut Tables,
        buffer: &mut RowBuffer,
        row: &Row,
        id: &mut i64,
    ) -> Result<bool> {
        if !buffer.fill(&self.entries, self.width, row) {
            return Ok(false);
        }
        let RowBuffer { cells, indices } = buffer;
        for base in self.bases.iter() {
            let Some(cell) = &mut cells[base.position] else { continue };
            let Some(steps) = base.steps_to(*cell) else { return Ok(false) };
            *cell = steps;
        }
        let pairs =
            || indices.iter().zip(row.readings).map(|(index, (_, reading))| (*index, *reading));
        let fits = |(index, reading): (usize, _)| {
            self.totals[index].as_ref().is_none_or(|total| cells::can_add(total, reading))
        };
        let Some(span) = self.span.checked_add(row.span).filter(|_| pairs().all(fits)) else {
            return Ok(false);
        };

        tables.insert(id, self.id, cells)?;
        for (index, reading) in pairs() {
            match &mut self.totals[index] {
                Some(total) => cells::add(total, reading),
                none => *none = Some(reading.clone()),
            }
        }
        self.span = span;
        self.times = (self.times.0.min(row.time_ms), self.times.1.max(row.time_ms));
        Ok(true)
    }

    pub fn close(&self, database: &Connection) -> Result<()> {
        let mut totals = vec![None; self.entries.last().map_or(1, GroupCells::end)];
        totals[0] = Some(self.span);
        for (entry, total) in self.entries.iter().zip(&self.totals) {
            if let Some(total) = total {
                entry.put(total, &mut totals);
            }
        }
        let sql = "UPDATE blocks SET first_ms = ?, last_ms = ?, totals = ? WHERE block_id = ?";
        let values = (self.times.0, self.times.1, serde_json::to_string(&totals)?, self.id);
        execute(database, sql, values)
    }
}

/// The index of a group at a place. Rows repeat their order, so the search starts at `cursor`.
fn find(
    entries: &[GroupCells],
    place: Option<&Place>,
    group: &Arc<Group>,
    cursor: &mut usize,
) -> Option<usize> {
    let matches = |index: &usize| {
        let entry = &entries[*index];
        entry.place.as_ref() == place && (Arc::ptr_eq(&entry.group, group) || entry.group == *group)
    };
    let index = (*cursor..entries.len()).chain(0..*cursor).find(matches)?;
    *cursor = index + 1;
    Some(index)
}

impl RowBuffer {
    /// Returns false if the block has no cells for a reading, or two readings need the same cells.
    fn fill(&mut self, entries: &[GroupCells], width: usize, row: &Row) -> bool {
        self.indices.clear();
        self.cells.clear();
        self.cells.resize(width, None);
        self.cells[0] = Some(row.span);
        let mut cursor = 0;
        for (place, reading) in row.readings {
            let index = find(entries, *place, &reading.group, &mut cursor);
            let is_free = |index: &usize| self.cells[entries[*index].position + 1].is_none();
            let Some(index) = index.filter(is_free) else { return false };
            entries[index].put(reading, &mut self.cells);
            self.indices.push(index);
        }
        true
    }
}

fn choose_bases(entries: &[GroupCells], width: usize, rows: &[&Row]) -> Vec<Base> {
    let (mut buffer, mut cells) = (RowBuffer::default(), Vec::new());
    for row in rows {
        if buffer.fill(entries, width, row) {
            cells.extend_from_slice(&buffer.cells);
        }
    }
    let positions = entries.iter().flat_map(|entry| entry.position + READING_HEADER..entry.end());
    let choose = |position: usize| {
        let mut values: Vec<i64> = cells.chunks(width).filter_map(|row| row[position]).collect();
        values.sort_unstable();
        // Every distance must fit a cell.
        values.last()?.checked_sub(values[0])?;
        let base = values[values.len() / 2];
        let divide =
            |common: i64, value: &i64| Some(common.gcd(&(value - base))).filter(|gcd| *gcd != 1);
        let common = values.iter().try_fold(0, divide).unwrap_or(1);
        let step = if values.len() < VALUES_FOR_A_STEP { 1 } else { common.max(1) };
        // SQLite stores a small number in one byte, so it needs no base.
        (step > 1 || i8::try_from(base).is_err()).then_some(Base { position, typical: base, step })
    };
    std::iter::once(0).chain(positions).filter_map(choose).collect()
}
