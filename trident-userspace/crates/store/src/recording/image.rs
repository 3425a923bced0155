//! Small recordings as bytes, for a writer that must choose how the files are made.
//!
//! To make the tables and views costs SQLite ten times as much as a brief job's rows. So one empty
//! database is kept: each run is written to it, copied out, and rolled back.

use anyhow::Result;
use rusqlite::{Connection, MAIN_DB};
use trident_core::model::Record;

use super::{schema, write::Writer};

/// Each table of counts that a run does not use still takes room in its file.
const MAX_KEPT_TABLES: usize = 4;

#[derive(Default)]
pub struct Images {
    /// `None` at first, and after a failure.
    empty: Option<Connection>,
}

impl Images {
    /// The file of one whole run.
    pub fn of(&mut self, records: &[Record]) -> Result<Vec<u8>> {
        let mut database = self.empty.take().map_or_else(new_database, Ok)?;
        let kept = schema::table_widths(&database)?;
        let transaction = database.transaction()?;
        let mut writer = Writer::default();
        writer.write(&transaction, records)?;
        writer.finish(&transaction)?;
        let image = transaction.serialize(MAIN_DB)?.to_vec();
        let mut widths = schema::table_widths(&transaction)?;
        transaction.rollback()?;

        // The next run is likely to need the same tables.
        if widths.len() > kept.len() {
            if widths.len() > MAX_KEPT_TABLES {
                widths.retain(|width| !kept.contains(width));
                database = new_database()?;
            }
            widths.into_iter().try_for_each(|width| schema::provide_table(&database, width))?;
        }
        self.empty = Some(database);
        Ok(image)
    }
}

fn new_database() -> Result<Connection> {
    let mut database = Connection::open_in_memory()?;
    // Most of its tables hold a row or two, and each takes a page.
    database.pragma_update(None, "page_size", 1024)?;
    database.set_prepared_statement_cache_capacity(128);
    let transaction = database.transaction()?;
    schema::create(&transaction)?;
    transaction.commit()?;
    Ok(database)
}
