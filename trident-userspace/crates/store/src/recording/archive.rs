//! A folder of recordings: how the files are named, and when old ones are deleted.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io, iter};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use trident_core::model::Header;
use trident_files::caller::Caller;
use trident_files::outfile::{Readers, make_folder};

use super::read::open;
use super::{journal, remove_if_there};

const TIME: &str = "%Y-%m-%dT%H%M%S";
/// Only whole files are deleted, so one file may take at most this fraction of the size limit.
const FILES_IN_LIMIT: u64 = 8;
/// A file needs room for more than its empty tables, or every write would begin a new file.
const MIN_FILE_BYTES: u64 = 192 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub folder: PathBuf,
    pub keep_for: Option<Duration>,
    pub keep_bytes: Option<u64>,
}

impl Archive {
    /// Creates the folder if needed. It is private, because recordings describe every user's jobs.
    pub fn prepare(&self, caller: Option<&Caller>) -> Result<()> {
        make_folder(caller, &self.folder, 0o700)
            .with_context(|| format!("cannot keep recordings in {}", self.folder.display()))
    }

    /// A group can read the files if root has given it the folder and set the set-group-id bit.
    pub(super) fn readers(&self, caller: Option<&Caller>) -> Readers {
        let is_for_group = self.folder.metadata().is_ok_and(|folder| folder.mode() & 0o2000 != 0);
        if is_for_group && caller.is_none() { Readers::Group } else { Readers::Owner }
    }

    /// A name that no file has yet: `HOST.TIME.trident`, or `HOST.TIME_2.trident`.
    pub(super) fn unused_path(&self, header: &Header) -> PathBuf {
        let time = header.start.to_zoned(TimeZone::system()).strftime(TIME).to_string();
        let named = |suffix| self.folder.join(format!("{}{time}{suffix}.trident", prefix(header)));
        let suffixes =
            iter::once(String::new()).chain((2..u32::MAX).map(|number| format!("_{number}")));
        suffixes.map(named).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
    }

    /// Whether the next file should begin.
    pub(super) fn is_full(&self, current: &Path) -> bool {
        let is_past = |limit| current.metadata().is_ok_and(|file| file.len() > file_bytes(limit));
        self.keep_bytes.is_some_and(is_past)
    }

    /// When the last earlier recording of this host ends.
    pub(super) fn last_end(&self, header: &Header) -> Option<Timestamp> {
        let end = |path: &Path| -> Result<Timestamp> {
            let sql = "SELECT max(coalesce(last_ms, start_ms)) FROM stored_runs";
            // Opening the file also rolls back a transaction that a crash left.
            let (database, _copy) = open::current(path)?;
            Ok(Timestamp::from_millisecond(database.query_row(sql, [], |row| row.get(0))?)?)
        };
        self.host_files(header).ok()?.iter().find_map(|(_, _, path)| end(path).ok())
    }

    /// Deletes files that are too old, and then the oldest until `current` has room to fill up.
    pub(super) fn prune(&self, header: &Header, current: Option<&Path>) -> io::Result<()> {
        let room =
            self.keep_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(file_bytes(limit)));
        let (mut bytes, mut outcome) = (0, Ok(()));
        for (written, size, path) in self.host_files(header)? {
            if Some(&*path) == current {
                continue;
            }
            bytes += size;
            let age = written.elapsed().unwrap_or_default();
            if bytes > room || self.keep_for.is_some_and(|limit| age > limit) {
                let removed =
                    remove_if_there(&path).and_then(|()| remove_if_there(&journal(&path)));
                outcome = outcome.and(removed);
            }
        }
        outcome
    }

    /// The regular files that are named after this host, newest first.
    fn host_files(&self, header: &Header) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
        let prefix = prefix(header);
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let rest = name.to_str()?.strip_prefix(&prefix)?.strip_suffix(".trident")?;
            let (time, number) = rest.split_once('_').unwrap_or((rest, "1"));
            let is_ours = number.parse::<u32>().is_ok()
                && DateTime::strptime(TIME, time).ok()?.strftime(TIME).to_string() == time;
            let file = entry.metadata().ok().filter(|file| is_ours && file.is_file())?;
            Some((file.modified().ok()?, file.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort_by(|a, b| (b.0, &b.2).cmp(&(a.0, &a.2)));
        Ok(files)
    }
}

/// The size at which a file is full, if the archive may take `limit` bytes.
fn file_bytes(limit: u64) -> u64 {
    (limit / FILES_IN_LIMIT).max(MIN_FILE_BYTES)
}

fn prefix(header: &Header) -> String {
    format!("{}.", header.host.name.replace('/', "_"))
}
