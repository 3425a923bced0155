//! Rows of one shape within one period, and their totals.
//!
//! SQLite spends 7 bytes on a second's cycles of a large node. But a count is much like the one
//! before it, so a block stores each as its distance from a typical one, in units of what they all
//! have in common (a tool that prints three digits leaves much).

use std::sync::Arc;

use anyhow::Result;
use num_integer::Integer;
use rusqlite::{Connection, params};
use trident_core::model::{Place, Reading};

use super::{keys::Keys, tables::Tables};
use crate::recording::{
    cells::{self, Cell, Entry, PERIOD_MS, READING_HEAD},
    schema,
};

/// Fewer values than this may share a divisor by chance, and a row that lacks it costs a new block.
const VALUES_FOR_A_STEP: usize = 32;
/// Fewer rows than this save less than their bases take.
const ROWS_FOR_BASES: usize = 8;
/// A block makes room for groups that other rows have, up to so many cells.
const MAX_CELLS: usize = 1900;

/// Whose rows these are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// `None` for the node.
    pub job: Option<i64>,
    pub part: u32,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub lane: Lane,
    pub time_ms: i64,
    pub span: i64,
    pub readings: &'a [Placed<'a>],
    /// Its job has no rows but those at hand.
    pub is_ending: bool,
}

/// The place is `None` for a job's.
pub type Placed<'a> = (Option<&'a Place>, &'a Reading);

/// A row as a block lays it out. One serves for many rows, which saves allocating.
#[derive(Default)]
pub struct Spread {
    cells: Vec<Cell>,
    /// The entry of each reading.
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
    entries: Arc<[Entry]>,
    bases: Arc<[Base]>,
    /// The earliest and latest of its rows.
    times: (i64, i64),
    span: i64,
    /// One for each entry.
    totals: Vec<Option<Reading>>,
}

impl Block {
    /// A block for the last of `rows`, and if possible for those before it, which come later. It
    /// keeps the groups of the `old` one, so that rows of two shapes can alternate.
    pub fn open(
        database: &Connection,
        run_id: i64,
        rows: &[&Row],
        old: Option<&Self>,
        keys: &mut Keys,
    ) -> Result<Self> {
        let first = rows[rows.len() - 1];
        let coming = rows
            .iter()
            .rev()
            .flat_map(|row| row.readings)
            .map(|(place, reading)| (*place, &reading.group));
        let earlier = old
            .iter()
            .flat_map(|old| old.entries.iter())
            .map(|entry| (entry.place.as_ref(), &entry.group));
        let (mut entries, mut cells, mut cursor) = (Vec::new(), 1, 0);
        for (place, group) in coming.chain(earlier) {
            let entry = || Entry { place: place.cloned(), group: group.clone(), position: cells };
            if find(&entries, place, group, &mut cursor).is_none()
                && (entries.is_empty() || entry().end() <= MAX_CELLS)
            {
                entries.push(entry());
                cells = entries[entries.len() - 1].end();
            }
        }

        let width = schema::table_width(cells)?;
        schema::provide_table(database, width)?;
        let id = database
            .prepare_cached("INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL, NULL)")?
            .insert(params![
                run_id,
                first.time_ms.div_euclid(PERIOD_MS),
                first.lane.job,
                first.lane.part,
                width
            ])?;
        for entry in &entries {
            let place =
                entry.place.as_ref().map(|place| keys.place(database, place)).transpose()?;
            let values = params![id, entry.position, keys.group(database, &entry.group)?, place];
            database
                .prepare_cached("INSERT INTO block_groups VALUES (?, ?, ?, ?)")?
                .execute(values)?;
        }
        let is_short = first.is_ending && rows.len() < ROWS_FOR_BASES;
        let bases = if is_short { Vec::new() } else { choose_bases(&entries, width, rows) };
        for Base { position, typical: base, step } in &bases {
            database
                .prepare_cached("INSERT INTO block_bases VALUES (?, ?, ?, ?)")?
                .execute(params![id, position, base, step])?;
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

    /// Stores `row` under the first free id from `id` on, unless it needs a block of another shape.
    pub fn insert(
        &mut self,
        tables: &mut Tables,
        spread: &mut Spread,
        row: &Row,
        id: &mut i64,
    ) -> Result<bool> {
        if !spread.fill(&self.entries, self.width, row) {
            return Ok(false);
        }
        let Spread { cells, indices } = spread;
        for base in self.bases.iter() {
            let Some(cell) = &mut cells[base.position] else { continue };
            let Some(steps) = base.steps_to(*cell) else { return Ok(false) };
            *cell = steps;
        }
        let pairs =
            || indices.iter().zip(row.readings).map(|(index, (_, reading))| (*index, *reading));
        let fits = |(index, reading)| {
            self.totals.get(index).is_none_or(|total: &Option<Reading>| {
                total.as_ref().is_none_or(|total| cells::can_add(total, reading))
            })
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
        let mut totals = vec![None; self.entries.last().map_or(1, Entry::end)];
        totals[0] = Some(self.span);
        for (entry, total) in self.entries.iter().zip(&self.totals) {
            if let Some(total) = total {
                entry.put(total, &mut totals);
            }
        }
        database
            .prepare_cached(
                "UPDATE blocks SET first_ms = ?, last_ms = ?, totals = ? WHERE block_id = ?",
            )?
            .execute(params![
                self.times.0,
                self.times.1,
                serde_json::to_string(&totals)?,
                self.id
            ])?;
        Ok(())
    }
}

/// The entry for a group at a place. Rows keep their order, so the search starts at `cursor`.
fn find(
    entries: &[Entry],
    place: Option<&Place>,
    group: &Arc<trident_core::model::Group>,
    cursor: &mut usize,
) -> Option<usize> {
    let is_it = |index: &usize| {
        let entry = &entries[*index];
        entry.place.as_ref() == place && (Arc::ptr_eq(&entry.group, group) || entry.group == *group)
    };
    let index = (*cursor..entries.len()).chain(0..*cursor).find(is_it)?;
    *cursor = index + 1;
    Some(index)
}

impl Spread {
    /// False if a reading has no entry to itself.
    fn fill(&mut self, entries: &[Entry], width: usize, row: &Row) -> bool {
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

fn choose_bases(entries: &[Entry], width: usize, rows: &[&Row]) -> Vec<Base> {
    let (mut spread, mut cells) = (Spread::default(), Vec::new());
    for row in rows {
        if spread.fill(entries, width, row) {
            cells.extend_from_slice(&spread.cells);
        }
    }
    let positions = entries.iter().flat_map(|entry| entry.position + READING_HEAD..entry.end());
    let choose = |position: usize| {
        let mut values: Vec<i64> = cells.chunks(width).filter_map(|row| row[position]).collect();
        values.sort_unstable();
        // Every distance must fit a cell.
        values.last()?.checked_sub(values[0])?;
        let base = values[values.len() / 2];
        let common = values
            .iter()
            .try_fold(0, |common: i64, value| {
                Some(common.gcd(&(value - base))).filter(|gcd| *gcd != 1)
            })
            .unwrap_or(1);
        let step = if values.len() < VALUES_FOR_A_STEP { 1 } else { common.max(1) };
        // A small number takes one byte as it is.
        (step > 1 || i8::try_from(base).is_err()).then_some(Base { position, typical: base, step })
    };
    std::iter::once(0).chain(positions).filter_map(choose).collect()
}
