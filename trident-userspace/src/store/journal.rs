//! SQLite's journal, which it plays back on sight, and which may come from anybody.

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::host::destination::Destination;

/// It also ends a journal that names a super-journal.
const MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

/// Where SQLite keeps the journal of `path`.
pub fn journal(path: &Path) -> PathBuf {
    beside(path, "-journal")
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// We write no write-ahead log. SQLite uses one even to read, and as root it gives these files to
/// the recording's owner.
pub const LOG: [&str; 2] = ["-wal", "-shm"];
pub const ALL: [&str; 3] = ["-journal", LOG[0], LOG[1]];

/// Fails if we are root, a stranger can put files beside `path`, and one has any of the `endings`.
pub fn check_strangers(path: &Path, endings: &[&str]) -> Result<()> {
    let path = path.canonicalize()?;
    if Destination::of_file(&path)?.is_exposed() {
        for other in endings.iter().map(|ending| beside(&path, ending)) {
            ensure!(
                other.symlink_metadata().is_err(),
                "{} lies in a folder that others can write, so root does not use it; run this \
                 without root",
                other.display()
            );
        }
    }
    Ok(())
}

/// Fails if the journal of `path` is of a kind that we never write: SQLite would wait on a pipe,
/// and it deletes the file that a journal names as its super-journal (`pager_delsuper`).
pub fn check(path: &Path) -> Result<()> {
    let path = journal(&path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let names_a_file = || -> std::io::Result<bool> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let (file, mut end) = (File::options().read(true).custom_flags(flags).open(&path)?, [0; 8]);
        file.read_exact_at(&mut end, found.len().saturating_sub(8)).map(|()| end == MAGIC)
    };
    ensure!(
        found.is_file() && !names_a_file().unwrap_or(false),
        "{} is no journal of a recording; remove it",
        path.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use super::*;
    use crate::store::schema::connect;

    #[test]
    fn a_pipe_or_a_journal_that_names_another_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.trident");
        let refusal = || connect(&path, Duration::ZERO).err().map(|error| error.to_string());
        fs::write(&path, "").unwrap();
        fs::write(journal(&path), [&MAGIC[..], &[0; 504]].concat()).unwrap();
        assert_eq!(refusal(), None);
        fs::write(journal(&path), [&MAGIC[..], &[0; 504], &MAGIC].concat()).unwrap();
        assert!(refusal().unwrap().contains("run.trident-journal is no journal"));
        fs::remove_file(journal(&path)).unwrap();
        nix::unistd::mkfifo(&journal(&path), nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(refusal().unwrap().contains("is no journal"));
    }
}
