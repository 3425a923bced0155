//! Rows of one shape within one period, and their totals.
//!
//! SQLite spends 7 bytes on a second's cycles of a large node. But a count is much like the one
//! before it, so a block stores each as its distance from a typical one, in units of what they all
//! have in common (a tool that prints three digits leaves much).

use std::sync::Arc;

use anyhow::{Result, ensure};
use num_integer::Integer;
use rusqlite::{Connection, params, params_from_iter};

use super::keys::Keys;
use crate::{
    model::{Place, Reading},
    store::{
        cells::{self, Cell, Entry, LANE_BITS, PERIOD_MS, READING_HEAD},
        schema,
    },
};

/// Fewer values than this may share a divisor by chance, and a row that lacks it costs a new block.
const VALUES_FOR_A_STEP: usize = 32;
/// A block makes room for groups that other rows have, up to so many cells.
const MOST_CELLS: usize = 1900;

/// Whose rows these are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// `None` for the node.
    pub job: Option<i64>,
    pub part: u32,
}

pub struct Row<'a> {
    pub lane: Lane,
    pub time_ms: i64,
    pub span: i64,
    pub readings: Vec<(Option<&'a Place>, &'a Reading)>,
}

#[derive(Clone, Copy)]
struct Base {
    position: usize,
    typical: i64,
    step: i64,
}

#[derive(Clone)]
pub struct Block {
    id: i64,
    width: usize,
    entries: Arc<[Entry]>,
    bases: Arc<[Base]>,
    insert: Arc<str>,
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
            .flat_map(|row| &row.readings)
            .map(|(place, reading)| (*place, &reading.group));
        let earlier = old
            .iter()
            .flat_map(|old| old.entries.iter())
            .map(|entry| (entry.place.as_ref(), &entry.group));
        let (mut entries, mut cells, mut cursor) = (Vec::new(), 1, 0);
        for (place, group) in coming.chain(earlier) {
            let entry = || Entry { place: place.cloned(), group: group.clone(), position: cells };
            if find(&entries, place, group, &mut cursor).is_none()
                && (entries.is_empty() || entry().end() <= MOST_CELLS)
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
        let bases = choose_bases(&entries, width, rows);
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
            insert: format!(
                "INSERT OR IGNORE INTO counts_{width} VALUES (?, ?{})",
                ", ?".repeat(width)
            )
            .into(),
            times: (first.time_ms, first.time_ms),
            span: 0,
        })
    }

    /// Stores `row` under the first free id from `id` on, unless it needs a block of another shape.
    pub fn insert(&mut self, database: &Connection, row: &Row, id: &mut i64) -> Result<bool> {
        let Some((mut cells, indices)) = spread(&self.entries, self.width, row) else {
            return Ok(false);
        };
        for Base { position, typical: base, step } in self.bases.iter() {
            let Some(cell) = &mut cells[*position] else { continue };
            let Some(distance) = cell.checked_sub(*base).filter(|distance| distance % step == 0)
            else {
                return Ok(false);
            };
            *cell = distance / step;
        }
        let pairs =
            || indices.iter().zip(&row.readings).map(|(index, (_, reading))| (*index, *reading));
        let fits = |(index, reading)| {
            self.totals.get(index).is_none_or(|total: &Option<Reading>| {
                total.as_ref().is_none_or(|total| cells::can_add(total, reading))
            })
        };
        let Some(span) = self.span.checked_add(row.span).filter(|_| pairs().all(fits)) else {
            return Ok(false);
        };

        // Another run in the file may have rows in the same millisecond.
        let mut insert = database.prepare_cached(&self.insert)?;
        let last_id = *id | ((1 << LANE_BITS) - 1);
        while insert.execute(params_from_iter([Some(*id), Some(self.id)].iter().chain(&cells)))?
            == 0
        {
            let mut taken = database.prepare_cached(&format!(
                "SELECT max(id) FROM counts_{} WHERE id <= ?",
                self.width
            ))?;
            *id = taken.query_row([last_id], |row| row.get::<_, i64>(0))? + 1;
            ensure!(*id < last_id, "too many jobs have rows at one moment");
        }
        *id += 1;
        ensure!(*id <= last_id, "too many jobs have rows at one moment");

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
    group: &Arc<crate::model::Group>,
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

/// The row's cells, and the entry of each of its readings; `None` if one has no entry to itself.
fn spread(entries: &[Entry], width: usize, row: &Row) -> Option<(Vec<Cell>, Vec<usize>)> {
    let (mut cells, mut indices, mut cursor) = (vec![None; width], Vec::new(), 0);
    cells[0] = Some(row.span);
    for (place, reading) in &row.readings {
        let index = find(entries, *place, &reading.group, &mut cursor)
            .filter(|index| cells[entries[*index].position + 1].is_none())?;
        entries[index].put(reading, &mut cells);
        indices.push(index);
    }
    Some((cells, indices))
}

fn choose_bases(entries: &[Entry], width: usize, rows: &[&Row]) -> Vec<Base> {
    let rows: Vec<_> =
        rows.iter().filter_map(|row| spread(entries, width, row)).map(|(cells, _)| cells).collect();
    let positions = entries.iter().flat_map(|entry| entry.position + READING_HEAD..entry.end());
    let choose = |position: usize| {
        let mut values: Vec<i64> = rows.iter().filter_map(|cells| cells[position]).collect();
        values.sort_unstable();
        // Every distance must fit a cell.
        values.last()?.checked_sub(values[0])?;
        let base = values[values.len() / 2];
        let common = values.iter().fold(0, |common: i64, value| common.gcd(&(value - base)));
        let step = if values.len() < VALUES_FOR_A_STEP { 1 } else { common.max(1) };
        // A small number takes one byte as it is.
        (step > 1 || i8::try_from(base).is_err()).then_some(Base { position, typical: base, step })
    };
    std::iter::once(0).chain(positions).filter_map(choose).collect()
}
