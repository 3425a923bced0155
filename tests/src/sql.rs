//! Reads and edits a recording as any SQLite client would.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::FromSql;

/// A connection that waits for the collector's locks.
#[track_caller]
pub fn open(recording: &Path) -> Connection {
    let database = Connection::open(recording).expect("the recording opens");
    database.busy_timeout(Duration::from_mins(1)).expect("the timeout is valid");
    database
}

/// The first column of each row.
#[track_caller]
pub fn column<T: FromSql>(recording: &Path, sql: &str) -> Vec<T> {
    let database = open(recording);
    let rows = || -> rusqlite::Result<_> {
        database.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
    };
    rows().unwrap_or_else(|error| panic!("{}: {sql}: {error}", recording.display()))
}

/// The first column of the first row.
#[track_caller]
pub fn value<T: FromSql>(recording: &Path, sql: &str) -> T {
    column(recording, sql).into_iter().next().unwrap_or_else(|| panic!("no rows: {sql}"))
}

#[track_caller]
pub fn execute(recording: &Path, sql: &str) {
    open(recording).execute_batch(sql).expect(sql);
}
