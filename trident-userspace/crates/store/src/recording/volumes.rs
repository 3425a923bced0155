//! The files that a live run is written to, one after the other.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::Connection;
use trident_core::model::{Gap, Header, Record};
use trident_files::caller::Caller;
use trident_files::outfile::{Readers, create_for};
use trident_files::rights::Acting;

use super::write::Writer;
use super::{Archive, journal, remove_if_there, schema};

/// How long one attempt waits for another client's lock. New readers are blocked meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(1);
const FIRST_LOCK_WAIT: Duration = Duration::from_secs(10);
const PRUNE_EVERY: Duration = Duration::from_mins(1);
pub const MOVED: &str = "it was moved, replaced or deleted during the run";

pub struct Volume {
    path: PathBuf,
    database: Connection,
    writer: Writer,
    has_header: bool,
    /// The journal must be created with the rights that created the file, so the thread keeps them.
    _acting: Acting,
}

impl Volume {
    pub fn create(
        path: PathBuf,
        force: bool,
        caller: Option<&Caller>,
        readers: Readers,
    ) -> Result<Self> {
        let (_, acting) = create_for(caller, &path, force, readers)?;
        let prepare = || -> Result<Connection> {
            let mut database = schema::connect(&path, FIRST_LOCK_WAIT)?;
            let transaction =
                database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            schema::create(&transaction)?;
            transaction.commit()?;
            database.busy_timeout(LOCK_WAIT)?;
            Ok(database)
        };
        let undo = || remove_if_there(&path).and_then(|()| remove_if_there(&journal(&path)));
        let database = prepare().inspect_err(|_| drop(undo()))?;
        Ok(Self { path, database, writer: Writer::default(), has_header: false, _acting: acting })
    }
}

/// A single file, or the files of an archive, in which each header begins a new file.
#[derive(Default)]
pub struct Volumes {
    current: Option<Volume>,
    caller: Option<Caller>,
    archive: Option<Archive>,
    header: Option<Header>,
    pruned: Option<Instant>,
    /// When the last sample was written, and why none has been written since.
    pending_gap: Option<(Timestamp, &'static str)>,
    written_until: Option<Timestamp>,
}

impl Volumes {
    /// Without a `current` file, call [`Self::keep_in`] before writing.
    pub fn new(current: Option<Volume>, caller: Option<Caller>) -> Self {
        Self { current, caller, ..Self::default() }
    }

    pub fn keep_in(&mut self, archive: Archive) {
        (self.archive, self.pruned) = (Some(archive), None);
    }

    fn path(&self) -> Option<&Path> {
        self.current.as_ref().map(|volume| &*volume.path)
    }

    /// Whether the archive needs a header with which to begin its next file.
    pub fn want_header(&self) -> bool {
        let Some(archive) = self.archive.as_ref().filter(|_| self.header.is_some()) else {
            return false;
        };
        self.path().is_none_or(|path| !path.starts_with(&archive.folder) || archive.is_full(path))
    }

    /// Deletes the archive's old files, at most once in [`PRUNE_EVERY`].
    pub fn prune(&mut self) -> std::io::Result<()> {
        let (Some(archive), Some(header)) = (&self.archive, &self.header) else { return Ok(()) };
        if self.pruned.is_some_and(|when| when.elapsed() < PRUNE_EVERY) {
            return Ok(());
        }
        self.pruned = Some(Instant::now());
        archive.prune(header, self.path())
    }

    /// Removes the records that were written from `batch`: all of them, unless writing fails.
    pub fn write(&mut self, batch: &mut Vec<Record>, ending: bool) -> Result<()> {
        let is_header = |record: &Record| matches!(record, Record::Header(_));
        loop {
            if self.current.is_none() {
                batch.drain(..batch.iter().position(is_header).unwrap_or(batch.len()));
                self.begin(batch)?;
            }
            let Some(volume) = &mut self.current else { return Ok(()) };
            let next = (usize::from(!volume.has_header)..batch.len())
                .find(|at| self.archive.is_some() && is_header(&batch[*at]));
            let records = &batch[..next.unwrap_or(batch.len())];
            let outcome = volume.writer.transaction(&mut volume.database, |writer, database| {
                writer.write(database, records)?;
                if ending || next.is_some() { writer.finish(database) } else { Ok(()) }
            });
            if self.archive.is_some() && outcome.as_ref().is_err_and(is_moved) {
                let reason = "the recording was moved or deleted";
                self.pending_gap = self.written_until.map(|until| (until, reason));
                self.current = None;
                continue;
            }
            outcome?;
            volume.has_header = true;
            let end = batch.drain(..records.len()).rev().find_map(|record| match record {
                Record::Sample(sample) => Some(sample.end),
                Record::Header(header) => Some(header.start),
                _ => None,
            });
            self.written_until = end.or(self.written_until);
            if next.is_none() {
                return Ok(());
            }
            self.current = None;
        }
    }

    /// Creates the file for the header at the start of `batch`, and adds a gap since the last file.
    fn begin(&mut self, batch: &mut Vec<Record>) -> Result<()> {
        let (Some(archive), Some(Record::Header(header))) = (&self.archive, batch.first()) else {
            return Ok(());
        };
        if self.header.replace(Header::clone(header)).is_none() {
            self.pending_gap =
                archive.last_end(header).map(|end| (end, "no collector was recording"));
        }
        let caller = self.caller.as_ref();
        archive.prepare(caller)?;
        let (path, readers) = (archive.unused_path(header), archive.readers(caller));
        self.current = Some(Volume::create(path, false, caller, readers)?);
        self.pruned = None;
        let end = header.start;
        if let Some((start, reason)) = self.pending_gap.take().filter(|(start, _)| *start < end) {
            batch.insert(1, Record::Gap(Gap { start, end, reason: reason.to_owned() }));
        }
        Ok(())
    }
}

/// SQLite refuses to write to a moved file, because its journal would not be found after a crash.
pub fn is_moved(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error);
    cause.is_some_and(|cause| cause.extended_code == rusqlite::ffi::SQLITE_READONLY_DBMOVED)
}
