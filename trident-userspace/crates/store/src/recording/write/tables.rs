//! Puts wide rows into their tables. Starting a statement costs SQLite more than a narrow row does,
//! so rows that go at a table's end wait and go in together.

use anyhow::{Result, ensure};
use rusqlite::{Connection, params_from_iter};

use crate::recording::cells::{Cell, LANE_BITS};

/// A statement takes as many rows as have about so many cells.
const STATEMENT_CELLS: usize = 512;

/// It lives within one transaction, and ends with [`Self::finish`].
pub struct Tables<'a> {
    database: &'a Connection,
    used: Vec<Table>,
}

struct Table {
    width: usize,
    /// The highest id, of the waiting rows too.
    last_id: Option<i64>,
    /// Each row with its id and its block's.
    waiting: Vec<Cell>,
    /// The statement for a full load, once there has been one.
    insert_many: Option<String>,
}

impl<'a> Tables<'a> {
    pub fn new(database: &'a Connection) -> Self {
        Self { database, used: Vec::new() }
    }

    /// Stores a row under the first free id from `id` on, and moves `id` past it.
    pub fn insert(&mut self, id: &mut i64, block_id: i64, cells: &[Cell]) -> Result<()> {
        let (database, width) = (self.database, cells.len());
        let index = self.used.iter().position(|table| table.width == width);
        let table = if let Some(index) = index {
            &mut self.used[index]
        } else {
            let last_id = highest_id(database, width, i64::MAX)?;
            self.used.push_mut(Table { width, last_id, waiting: Vec::new(), insert_many: None })
        };
        let end = *id | ((1 << LANE_BITS) - 1);
        // Another run in the file may have rows in the same millisecond.
        if table.last_id >= Some(*id) {
            table.drain(database)?;
            *id = highest_id(database, width, end)?.map_or(*id, |taken| (taken + 1).max(*id));
        }
        ensure!(*id < end, "too many jobs have rows at one moment");
        table.last_id = table.last_id.max(Some(*id));
        table.waiting.extend([Some(*id), Some(block_id)]);
        table.waiting.extend_from_slice(cells);
        *id += 1;
        if table.waiting.len() >= STATEMENT_CELLS {
            let rows = table.waiting.len() / (width + 2);
            let insert = table.insert_many.get_or_insert_with(|| statement(width, rows));
            store(database, insert, &table.waiting)?;
            table.waiting.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.used.iter_mut().try_for_each(|table| table.drain(self.database))
    }
}

impl Table {
    /// One by one, as a statement for each number of rows would crowd out the others.
    fn drain(&mut self, database: &Connection) -> Result<()> {
        if !self.waiting.is_empty() {
            store(database, &statement(self.width, 1), &self.waiting)?;
            self.waiting.clear();
        }
        Ok(())
    }
}

fn highest_id(database: &Connection, width: usize, most: i64) -> Result<Option<i64>> {
    let select = format!("SELECT max(id) FROM counts_{width} WHERE id <= ?");
    Ok(database.prepare_cached(&select)?.query_row([most], |row| row.get(0))?)
}

/// `OR FAIL` spares SQLite a journal for the statement: any failure ends the whole transaction.
fn statement(width: usize, rows: usize) -> String {
    let row = format!("(?,?{})", ",?".repeat(width));
    format!("INSERT OR FAIL INTO counts_{width} VALUES {}", vec![row; rows].join(","))
}

/// Runs `insert` as often as it takes to use up `cells`.
fn store(database: &Connection, insert: &str, cells: &[Cell]) -> Result<()> {
    let mut insert = database.prepare_cached(insert)?;
    for cells in cells.chunks(insert.parameter_count()) {
        insert.execute(params_from_iter(cells))?;
    }
    Ok(())
}
