//! Opens a recording in the current format, without needing the right to change it.
//!
//! SQLite opens a recording's journal by name at each transaction. Root therefore never gives
//! SQLite a path that an untrusted user can change, but a copy made through checked descriptors.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::fcntl::fcntl;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tempfile::TempDir;
use trident_files::caller::Caller;
use trident_files::destination::{Destination, is_untrusted};
use trident_files::rights::Rights;

use crate::os;
use crate::recording::{journal, schema};

/// An import can hold the lock for a long time. A collector holds it only briefly.
const LOCK_WAIT: Duration = Duration::from_secs(30);
const COPY: &str = "copy";

/// Also returns the folder of the temporary copy, if one was needed. An older version is migrated
/// in a copy, and a crash's journal is rolled back in a copy if the file itself may not be written.
pub fn current(path: &Path) -> Result<(Connection, Option<TempDir>)> {
    let source = Source::open(path)?;
    if source.is_safe_by_name()? {
        // If others can put a journal there, SQLite must not play it back with our rights.
        let access = if source.place.others_can_write() {
            OpenFlags::SQLITE_OPEN_READ_ONLY
        } else {
            OpenFlags::SQLITE_OPEN_READ_WRITE
        };
        let database = schema::open(&source.place.path(), access, LOCK_WAIT)?;
        match schema::version(&database) {
            Ok(schema::VERSION) => {
                database.pragma_update(None, "query_only", true)?;
                return Ok((database, None));
            }
            Err(error) if !needs_rollback(&error) => return Err(error),
            _ => {}
        }
    }
    let folder = source.copy()?;
    let mut database = schema::connect(&folder.path().join(COPY), LOCK_WAIT)?;
    let transaction = database.transaction()?;
    schema::migrate(&transaction, schema::version(&transaction)?)?;
    transaction.commit()?;
    Ok((database, Some(folder)))
}

struct Source {
    place: Destination,
    file: File,
    /// The rights that opened the file.
    rights: Rights,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let open = |rights: Rights| -> io::Result<Self> {
            let _acting = rights.act()?;
            let place = Destination::of_input(path)?;
            Ok(Self { file: place.open_to_read("")?, place, rights })
        };
        match open(Rights::own()) {
            // Root has no rights in a home folder on NFS.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Caller::find()?.and_then(|caller| open(caller.rights).ok()).ok_or(error)?)
            }
            opened => Ok(opened?),
        }
    }

    fn is_safe_by_name(&self) -> io::Result<bool> {
        // As root, SQLite would give its journal to the recording's owner.
        let has_untrusted_owner = is_untrusted(self.file.metadata()?.uid());
        Ok(self.rights == Rights::own() && !self.place.is_exposed() && !has_untrusted_owner)
    }

    /// Copies the file and its journal or write-ahead log to a private folder. The lock keeps any
    /// writer from committing meanwhile.
    fn copy(self) -> Result<TempDir> {
        let failed = "cannot make a temporary copy of it; set TMPDIR";
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.context(failed)?;
        lock_shared(&self.file)?;
        copy_data(&self.file, &folder.path().join(COPY)).context(failed)?;
        for ending in ["-journal", "-wal"] {
            match self.rights.act().and_then(|_acting| self.place.open_to_read(ending)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => {
                    let file = opened.with_context(|| format!("cannot read its {ending} file"))?;
                    if ending == "-journal" {
                        journal::check_open(&file, &journal(&self.place.path()))?;
                    }
                    copy_data(&file, &folder.path().join(COPY.to_owned() + ending))
                        .context(failed)?;
                }
            }
        }
        Ok(folder)
    }
}

/// Takes SQLite's read lock (`SHARED_SIZE` bytes from `SHARED_FIRST`) until `file` is closed.
fn lock_shared(file: &File) -> Result<()> {
    let (l_type, l_whence) = (libc::F_RDLCK.try_into()?, libc::SEEK_SET.try_into()?);
    let lock = libc::flock { l_type, l_whence, l_start: 0x4000_0002, l_len: 510, l_pid: 0 };
    let began = Instant::now();
    loop {
        match fcntl(file, os::set_lock(&lock)) {
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => {
                ensure!(began.elapsed() < LOCK_WAIT, "another program keeps it locked");
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome.map(drop).context("cannot lock it"),
        }
    }
}

/// Skips holes, because a sparse file that costs its owner nothing could otherwise fill the disk.
fn copy_data(mut from: &File, to: &Path) -> io::Result<()> {
    let (mut to, length, mut end) = (File::create_new(to)?, from.metadata()?.len(), 0);
    to.set_len(length)?;
    while end < length
        && let Some(data) = os::next_data(from, end..length)?
    {
        end = data.end;
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(end.saturating_sub(data.start)), &mut to)?;
    }
    Ok(())
}

fn needs_rollback(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::SystemIoFailure))
}
