//! Inserts rows into the `counts_N` tables. Starting a statement costs SQLite more than a narrow
//! row does, so rows that go at the end of a table are buffered and inserted together.

use anyhow::{Result, ensure};
use rusqlite::{Connection, params_from_iter};

use crate::recording::cells::{Cell, SEQUENCE_BITS};

/// One statement inserts rows with about this many cells in all.
const STATEMENT_CELLS: usize = 512;

/// Use this within one transaction, and call [`Self::finish`] before committing.
pub struct Tables<'a> {
    database: &'a Connection,
    used: Vec<Table>,
}

struct Table {
    width: usize,
    /// The highest id, including the buffered rows.
    last_id: Option<i64>,
    /// The buffered rows. Each starts with its id and its block's id.
    buffered: Vec<Cell>,
    /// The statement for a full buffer, built when it is first needed.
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
            self.used.push_mut(Table { width, last_id, buffered: Vec::new(), insert_many: None })
        };
        let end = *id | ((1 << SEQUENCE_BITS) - 1);
        // Another run in the file may have rows in the same millisecond.
        if table.last_id >= Some(*id) {
            table.flush(database)?;
            *id = highest_id(database, width, end)?.map_or(*id, |taken| (taken + 1).max(*id));
        }
        ensure!(*id < end, "too many jobs have rows at one moment");
        table.last_id = table.last_id.max(Some(*id));
        table.buffered.extend([Some(*id), Some(block_id)]);
        table.buffered.extend_from_slice(cells);
        *id += 1;
        if table.buffered.len() >= STATEMENT_CELLS {
            let rows = table.buffered.len() / (width + 2);
            let insert = table.insert_many.get_or_insert_with(|| statement(width, rows));
            store(database, insert, &table.buffered)?;
            table.buffered.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.used.iter_mut().try_for_each(|table| table.flush(self.database))
    }
}

impl Table {
    /// Inserts rows one by one, because a statement for each number of rows would fill the cache of
    /// prepared statements.
    fn flush(&mut self, database: &Connection) -> Result<()> {
        if !self.buffered.is_empty() {
            store(database, &statement(self.width, 1), &self.buffered)?;
            self.buffered.clear();
        }
        Ok(())
    }
}

fn highest_id(database: &Connection, width: usize, limit: i64) -> Result<Option<i64>> {
    let select = format!("SELECT max(id) FROM counts_{width} WHERE id <= ?");
    Ok(database.prepare_cached(&select)?.query_row([limit], |row| row.get(0))?)
}

/// `OR FAIL` saves SQLite a statement journal. Any failure ends the whole transaction anyway.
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
