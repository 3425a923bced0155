//! A small recording as bytes, for a writer that must choose how the file is made.

use anyhow::Result;
use rusqlite::{Connection, MAIN_DB};

use super::{schema, write::Writer};
use crate::model::Record;

/// The file of one whole run.
pub fn image(records: &[Record]) -> Result<Vec<u8>> {
    let mut database = Connection::open_in_memory()?;
    // Most of its tables hold a row or two, and each takes a page.
    database.pragma_update(None, "page_size", 1024)?;
    Writer::default().transaction(&mut database, |writer, database| {
        schema::migrate(database, 0, schema::MIGRATIONS)?;
        writer.write(database, records)?;
        writer.finish(database)
    })?;
    Ok(database.serialize(MAIN_DB)?.to_vec())
}
