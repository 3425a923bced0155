//! Opens a recording in the current format, without needing the right to change it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode};
use tempfile::TempDir;

use crate::store::{journal, schema};

/// An import can hold the lock for a while; a collector, for a moment.
const LOCK_WAIT: Duration = Duration::from_secs(30);

/// Reads a copy where the file must first be changed and may not be: an older version is never
/// migrated in place, and a crash's journal can be rolled back only with the right to write.
pub fn current(path: &Path, migrations: &[&str]) -> Result<(Connection, Option<TempDir>)> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a plain file");
    // For the system's own words on why not. Any later close would drop SQLite's locks.
    drop(fs::File::open(path)?);
    let path = &path.canonicalize()?;
    let database = schema::connect_to_read(path, LOCK_WAIT)?;
    // Others may not be meant to read it.
    let private = || tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = || private().context("cannot make a temporary copy of it; set TMPDIR");

    let folder = match schema::version(&database, migrations) {
        Ok(version) if version == migrations.len() => {
            database.pragma_update(None, "query_only", true)?;
            return Ok((database, None));
        }
        Ok(_) => {
            let folder = folder()?;
            database.execute(
                "VACUUM INTO ?",
                [folder.path().join("copy").to_str().context("TMPDIR is not text")?],
            )?;
            folder
        }
        Err(error) if needs_rollback(&error) && journal(path).exists() => {
            let (folder, failed) =
                (folder()?, "cannot copy it to recover it from a crash; set TMPDIR");
            let copy = folder.path().join("copy");
            // By content, as `fs::copy` would make the copies read-only too.
            for (from, to) in [(journal(path), journal(&copy)), (path.clone(), copy)] {
                std::io::copy(&mut fs::File::open(from)?, &mut fs::File::create(to)?)
                    .context(failed)?;
            }
            folder
        }
        Err(error) => return Err(error),
    };
    let mut database = schema::connect(&folder.path().join("copy"), LOCK_WAIT)?;
    let transaction = database.transaction()?;
    schema::migrate(&transaction, schema::version(&transaction, migrations)?, migrations)?;
    transaction.commit()?;
    Ok((database, Some(folder)))
}

fn needs_rollback(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::SystemIoFailure))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_of_an_old_recording_is_closed_to_others() {
        let old = tempfile::NamedTempFile::new().unwrap();
        fs::write(&old, include_bytes!("../tests/v1.trident")).unwrap();
        let copy = current(old.path(), schema::MIGRATIONS).unwrap().1.unwrap();
        assert_eq!(copy.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
