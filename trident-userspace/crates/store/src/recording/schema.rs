//! The format's versions, and the tables and view that are made as they are needed.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::cells::{READING_HEADER, SEQUENCE_BITS};
use super::journal;

/// "TRDT", in the file's header.
const APPLICATION_ID: i32 = 0x5452_4454;

/// The oldest format version that was released. `v4.sql` creates its tables and views.
const BASE_VERSION: usize = 4;
/// Each script raises the version by one. A script that has been released never changes.
const MIGRATIONS: &[&str] = &[include_str!("v5.sql")];
pub const VERSION: usize = BASE_VERSION + MIGRATIONS.len();

/// Opens an existing file, for writing too if that is allowed.
pub fn connect(path: &Path, lock_timeout: Duration) -> Result<Connection> {
    open(path, OpenFlags::SQLITE_OPEN_READ_WRITE, lock_timeout)
}

/// Like [`connect`], with any `access`. Without the right to write, SQLite plays back no journal.
pub fn open(path: &Path, access: OpenFlags, lock_timeout: Duration) -> Result<Connection> {
    journal::check(path)?;
    // The path is made absolute, so that SQLite cannot take it for `:memory:` or a URI.
    let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    database.busy_timeout(lock_timeout)?;
    database.set_prepared_statement_cache_capacity(128);
    // The file may come from anybody.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(database)
}

/// A recording's format version. Fails unless this program can read that version.
pub fn version(database: &Connection) -> Result<usize> {
    let number = |name: &str| database.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match number("application_id") {
        Ok(APPLICATION_ID) => {}
        Ok(_) if number("page_count")? == 0 => bail!("it is empty"),
        Ok(_) => bail!("it is an SQLite database, but not a recording"),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            bail!("it is not a recording; `trident-bpf import` reads the output of other tools")
        }
        Err(error) => return Err(error.into()),
    }
    let version =
        usize::try_from(number("user_version")?).context("its format version is damaged")?;
    ensure!(
        version >= BASE_VERSION,
        "it has format version {version}, which was never released, and trident-bpf reads version \
         {BASE_VERSION} and later; record or import it again"
    );
    if version > VERSION {
        let program = database.query_row("SELECT program FROM recording", [], |row| row.get(0));
        bail!(
            "it has format version {version}, written by {}, and trident-bpf {} reads up to version {VERSION}; upgrade trident-bpf",
            program.unwrap_or_else(|_| "a later program".to_owned()),
            env!("CARGO_PKG_VERSION")
        );
    }
    Ok(version)
}

/// Turns an empty database into an empty recording. Call within a transaction.
///
/// The journal stays SQLite's default rollback journal: WAL needs memory shared between all
/// clients, which NFS and Lustre cannot give.
pub fn create(database: &Connection) -> Result<()> {
    database.execute_batch(include_str!("v4.sql"))?;
    database.pragma_update(None, "application_id", APPLICATION_ID)?;
    migrate(database, BASE_VERSION)
}

/// Brings a recording up to date, from what [`version`] returned. Call within a transaction.
pub fn migrate(database: &Connection, from: usize) -> Result<()> {
    if from < VERSION {
        for step in &MIGRATIONS[from - BASE_VERSION..] {
            database.execute_batch(step)?;
        }
        database.pragma_update(None, "user_version", VERSION)?;
        let program = concat!("trident-bpf ", env!("CARGO_PKG_VERSION"));
        if database.execute("UPDATE recording SET program = ?", [program])? == 0 {
            database.execute("INSERT INTO recording (program) VALUES (?)", [program])?;
        }
    }
    Ok(())
}

/// The width of the table for rows of `cells` cells. Large widths are rounded up, because SQLite
/// allows a view only 500 tables in a union.
pub fn table_width(cells: usize) -> Result<usize> {
    ensure!(cells <= 1984, "a group of {cells} events is too large to store");
    Ok(cells.next_multiple_of(match cells {
        0..=64 => 1,
        65..=256 => 4,
        _ => 32,
    }))
}

/// The widths of the existing `counts_N` tables.
pub fn table_widths(database: &Connection) -> Result<Vec<usize>> {
    Ok(database
        .prepare_cached("SELECT CAST(substr(name, 8) AS INTEGER) FROM sqlite_master WHERE name GLOB 'counts_[0-9]*'")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// Makes the table `counts_WIDTH` if there is none.
pub fn ensure_table(database: &Connection, width: usize) -> Result<()> {
    let mut widths = table_widths(database)?;
    if !widths.contains(&width) {
        widths.push(width);
        let columns = (0..width).fold(String::new(), |text, cell| text + &format!(", c{cell}"));
        let selects: Vec<String> = widths.into_iter().map(unpivot).collect();
        database.execute_batch(&format!(
            "CREATE TABLE counts_{width} (id INTEGER PRIMARY KEY, block_id{columns});
             DROP VIEW stored_counts;
             CREATE VIEW stored_counts AS {}",
            selects.join(" UNION ALL ")
        ))?;
    }
    Ok(())
}

/// A `SELECT` that gives one row for each value of a `counts_N` table, in any SQLite client.
fn unpivot(width: usize) -> String {
    let position = format!("g.position + {READING_HEADER} + s.position");
    let value = cell(&position, width);
    let (own_span, missed) = (cell("g.position", width), cell("g.position + 1", width));
    format!(
        "SELECT b.run_id, b.job_id, g.place_id, (epoch_ms + (c.id >> {SEQUENCE_BITS})) / 1000.0 AS time,
    g.group_key, event, kind, unit, (coalesce(base, 0) + coalesce(step, 1) * {value}) * scale AS value,
    coalesce(1.0 - 1.0 * nullif({missed}, 0) / coalesce({own_span},
        (SELECT base + step * c0 FROM block_bases WHERE block_id = b.block_id AND position = 0), c0), 1.0) AS coverage
FROM recording CROSS JOIN counts_{width} c CROSS JOIN blocks b ON b.block_id = c.block_id
CROSS JOIN block_groups g ON g.block_id = b.block_id CROSS JOIN stored_series s ON s.group_key = g.group_key
LEFT JOIN block_bases o ON o.block_id = b.block_id AND o.position = {position}
WHERE {missed} IS NOT NULL"
    )
}

/// SQL for the cell at `position`. The `CASE` has two levels, because SQLite tries arms one by one.
fn cell(position: &str, width: usize) -> String {
    const ARMS: usize = 16;
    let mut sql = format!("CASE ({position}) / {ARMS}");
    for first in (0..width).step_by(ARMS) {
        let _ = write!(sql, " WHEN {} THEN CASE {position}", first / ARMS);
        for cell in first..width.min(first + ARMS) {
            let _ = write!(sql, " WHEN {cell} THEN c{cell}");
        }
        sql += " END";
    }
    sql + " END"
}
