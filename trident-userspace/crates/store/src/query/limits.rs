//! Resource limits for a query. SQLite moves sorts, groups and recursion to temporary files, and
//! `TMPDIR` may be in memory too, so both its heap and those files are limited.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rusqlite::limits::Limit;
use rusqlite::{Connection, Error, ErrorCode};

use crate::os;

/// The limit on one text, blob or row.
pub const MAX_ROW_BYTES: usize = 64 << 20;
const MAX_MEMORY_BYTES: usize = 512 << 20;
/// The temporary files may grow by this much, plus a multiple of the size of the copied tables.
const SPILL_BYTES: u64 = 1 << 30;
const SPILL_PER_TABLE_BYTE: u64 = 4;
/// The limit is checked often, because one step of a statement can write a whole row.
const STEPS_PER_CALL: i32 = 100;
const MEASURE_EVERY: Duration = Duration::from_millis(20);

pub fn limit_memory(database: &Connection) -> anyhow::Result<()> {
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES.try_into()?)?;
    // This limit applies to the whole process.
    Ok(database.pragma_update_and_check(None, "hard_heap_limit", MAX_MEMORY_BYTES, |_| Ok(()))?)
}

/// Call once the tables are filled.
pub fn limit_files(database: &Connection) {
    let (limit, mut measured) =
        (SPILL_BYTES + (1 + SPILL_PER_TABLE_BYTE) * temporary_bytes(), Instant::now());
    let is_over = move || {
        measured.elapsed() >= MEASURE_EVERY && {
            measured = Instant::now();
            temporary_bytes() > limit
        }
    };
    database.progress_handler(STEPS_PER_CALL, Some(is_over));
}

/// SQLite does not report the size of its temporary files, and has unlinked them.
fn temporary_bytes() -> u64 {
    let open = fs::read_dir(os::DESCRIPTORS).into_iter().flatten().flatten().map(|fd| fd.path());
    open.filter(|fd| os::is_sqlite_temporary(fd))
        .flat_map(fs::metadata)
        .map(|file| file.blocks() * 512)
        .sum()
}

pub fn row_too_large() -> anyhow::Error {
    anyhow!("a text, blob or row of the query is too big: the limit is {} MiB", MAX_ROW_BYTES >> 20)
}

/// The error to show if the statement has run into one of the limits.
pub fn exceeded(error: &Error) -> Option<anyhow::Error> {
    let remedy = "see that each recursion ends and each join has its condition, or narrow it with \
                  --job, --since or --until";
    Some(match error.sqlite_error_code()? {
        ErrorCode::TooBig => row_too_large(),
        ErrorCode::OutOfMemory => {
            anyhow!("the query needs over {} MiB of memory; {remedy}", MAX_MEMORY_BYTES >> 20)
        }
        ErrorCode::OperationInterrupted => anyhow!(
            "the query needs more temporary files than {} GiB and {SPILL_PER_TABLE_BYTE} times its \
             tables; {remedy}",
            SPILL_BYTES >> 30
        ),
        ErrorCode::DiskFull => anyhow!("the query has filled TMPDIR; set another, or {remedy}"),
        _ => return None,
    })
}
