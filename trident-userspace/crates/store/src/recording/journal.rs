//! Checks SQLite's journal file. SQLite plays back any journal that it finds, whoever wrote it.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// A journal starts with these bytes. It also ends with them if it names a super-journal.
const MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

/// Where SQLite keeps the journal of `path`.
pub fn journal(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-journal");
    name.into()
}

/// Fails if the journal of `path` is of a kind that we never write: SQLite would wait on a pipe,
/// and it deletes the file that a journal names as its super-journal (`pager_delsuper`).
pub fn check(path: &Path) -> Result<()> {
    let path = journal(&path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    ensure!(found.is_file(), not_ours(&path));
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let opened = File::options().read(true).custom_flags(flags).open(&path);
    opened.map_or(Ok(()), |file| check_open(&file, &path))
}

/// Like [`check`], for a journal that is already open. `path` is the journal's own path.
pub fn check_open(file: &File, path: &Path) -> Result<()> {
    let (mut end, length) = ([0; 8], file.metadata()?.len());
    let names_a_file =
        file.read_exact_at(&mut end, length.saturating_sub(8)).is_ok() && end == MAGIC;
    ensure!(!names_a_file, not_ours(path));
    Ok(())
}

fn not_ours(path: &Path) -> String {
    format!("{} is no journal of a recording; remove it", path.display())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;
    use crate::recording::schema::connect;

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
