//! A folder of recordings: what each is called, and which have had their time.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use trident_core::model::Header;
use trident_files::{
    caller::Caller,
    outfile::{Readers, make_folder},
};

use super::{journal, read::open, remove_if_there};

const TIME: &str = "%Y-%m-%dT%H%M%S";
/// Only whole files are deleted, so none may be more than this part of what is kept.
const FILES_IN_LIMIT: u64 = 8;
/// But a file must have room for more than its empty tables, or each write would begin another.
const MIN_FILE_BYTES: u64 = 192 << 10;

#[derive(Clone, Debug)]
pub struct Archive {
    pub folder: PathBuf,
    pub keep_for: Option<Duration>,
    pub keep_bytes: Option<u64>,
}

impl Archive {
    /// Makes the folder if need be, closed to others, as it tells of every user's jobs.
    pub fn prepare(&self, caller: Option<&Caller>) -> Result<()> {
        make_folder(caller, &self.folder, 0o700)
            .with_context(|| format!("cannot keep recordings in {}", self.folder.display()))
    }

    /// Root opens the files to a group by giving it the folder, with the set-group-id bit.
    pub(super) fn readers(&self, caller: Option<&Caller>) -> Readers {
        let is_for_group = self.folder.metadata().is_ok_and(|folder| folder.mode() & 0o2000 != 0);
        if is_for_group && caller.is_none() { Readers::Group } else { Readers::Owner }
    }

    /// A name that no file has yet: `HOST.TIME.trident`, or `HOST.TIME_2.trident`.
    pub(super) fn vacancy(&self, header: &Header) -> PathBuf {
        let time = header.start.to_zoned(TimeZone::system()).strftime(TIME).to_string();
        let named = |suffix| self.folder.join(format!("{}{time}{suffix}.trident", prefix(header)));
        let mut path = named(String::new());
        for number in 2.. {
            if path.symlink_metadata().is_err() {
                break;
            }
            path = named(format!("_{number}"));
        }
        path
    }

    /// Whether the next file should begin.
    pub(super) fn is_full(&self, current: &Path) -> bool {
        let is_past = |most| current.metadata().is_ok_and(|file| file.len() > file_bytes(most));
        self.keep_bytes.is_some_and(is_past)
    }

    /// Until when this host was recorded before.
    pub(super) fn last_end(&self, header: &Header) -> Option<Timestamp> {
        let end = |path: &Path| -> Result<Timestamp> {
            let sql = "SELECT max(coalesce(last_ms, start_ms)) FROM stored_runs";
            // Opening it also undoes a transaction that a crash left.
            let (database, _copy) = open::current(path)?;
            Ok(Timestamp::from_millisecond(database.query_row(sql, [], |row| row.get(0))?)?)
        };
        self.own_files(header).ok()?.iter().find_map(|(_, _, path)| end(path).ok())
    }

    /// Deletes what is too old, and the oldest of what leaves `current` no room to fill.
    pub(super) fn prune(&self, header: &Header, current: Option<&Path>) -> io::Result<()> {
        let room = self.keep_bytes.map_or(u64::MAX, |most| most.saturating_sub(file_bytes(most)));
        let (mut bytes, mut outcome) = (0, Ok(()));
        for (written, size, path) in self.own_files(header)? {
            if Some(&*path) == current {
                continue;
            }
            bytes += size;
            let age = written.elapsed().unwrap_or_default();
            if bytes > room || self.keep_for.is_some_and(|most| age > most) {
                let removed =
                    remove_if_there(&path).and_then(|()| remove_if_there(&journal(&path)));
                outcome = outcome.and(removed);
            }
        }
        outcome
    }

    /// The plain files that bear one of this host's names, the last written first.
    fn own_files(&self, header: &Header) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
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

/// When a file is full, if `most` bytes are kept.
fn file_bytes(most: u64) -> u64 {
    (most / FILES_IN_LIMIT).max(MIN_FILE_BYTES)
}

fn prefix(header: &Header) -> String {
    format!("{}.", header.host.name.replace('/', "_"))
}
