//! Builds small recordings in memory, for a caller that creates the files itself.
//!
//! Creating the tables and views costs SQLite ten times as much as the rows of a short job. So one
//! empty database is reused: each run is written to it, serialized, and rolled back.

use anyhow::Result;
use rusqlite::{Connection, MAIN_DB};
use trident_core::model::Record;

use super::schema;
use super::write::Writer;

/// The limit on `counts_N` tables in the empty database, because unused tables take room too.
const MAX_KEPT_TABLES: usize = 4;

#[derive(Default)]
pub struct Images {
    /// `None` at first, and after a failure.
    empty: Option<Connection>,
}

impl Images {
    /// The bytes of a recording that holds one whole run.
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
            widths.into_iter().try_for_each(|width| schema::ensure_table(&database, width))?;
        }
        self.empty = Some(database);
        Ok(image)
    }
}

fn new_database() -> Result<Connection> {
    let mut database = Connection::open_in_memory()?;
    // Most tables hold only a row or two, and each takes a whole page.
    database.pragma_update(None, "page_size", 1024)?;
    database.set_prepared_statement_cache_capacity(128);
    let transaction = database.transaction()?;
    schema::create(&transaction)?;
    transaction.commit()?;
    Ok(database)
}
