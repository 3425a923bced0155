//! Records a live run from a thread of its own, so that no disk or lock ever stalls counting.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use trident_core::model::{Note, NoteCode, Record};
use trident_files::background::{BackgroundWriter, Next, Shared};
use trident_files::caller::Caller;
use trident_files::outfile::{Readers, cannot_write};

use super::Archive;
use super::queue::{GAP_REASON, Queue};
use super::volumes::{MOVED, Volume, Volumes, is_moved};

/// A crash loses at most this much, and the interval that was running.
const COMMIT_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long the end of a run waits for a disk that fails.
const LAST_TRIES: Duration = Duration::from_secs(10);

/// What passes between the collector and the writing thread.
#[derive(Default)]
struct Pending {
    records: Queue,
    /// Why writing fails, until the collector has been told.
    failure: Option<String>,
    /// Why old recordings cannot be deleted, until the collector has been told.
    prune_failure: Option<io::Error>,
    /// An archive's new settings.
    archive: Option<Archive>,
    /// An archive's present file is full or gone, so the next one should begin.
    wants_header: bool,
    /// `records` holds a header, which begins the next file.
    has_header: bool,
    /// The run has come to its end. A recorder that is merely dropped leaves it unfinished.
    is_complete: bool,
}

pub struct Recorder {
    path: PathBuf,
    writer: BackgroundWriter<Pending>,
}

impl Recorder {
    /// Returns once the file is a valid, empty recording.
    pub fn start(
        path: PathBuf,
        force: bool,
        caller: Option<Caller>,
        readers: Readers,
    ) -> Result<Self> {
        Self::spawn(path.clone(), move || {
            Ok(Volumes::new(Some(Volume::create(path, force, caller.as_ref(), readers)?), None))
        })
    }

    /// Touches no disk: the first file is made after [`Self::begin_file`].
    pub fn start_archive(archive: Archive, caller: Option<Caller>) -> Result<Self> {
        let mut recorder = Self::spawn(PathBuf::new(), || Ok(Volumes::new(None, caller)))?;
        recorder.set_archive(archive);
        Ok(recorder)
    }

    fn spawn(
        path: PathBuf,
        open: impl FnOnce() -> Result<Volumes> + Send + 'static,
    ) -> Result<Self> {
        let writer = BackgroundWriter::start("recorder", Pending::default(), || {
            let mut writing =
                Writing { volumes: open()?, batch: Vec::new(), is_failing: false, deadline: None };
            Ok(move |shared: &Shared<Pending>, is_ending| writing.step(shared, is_ending))
        });
        let writer = writer.with_context(|| cannot_write(&path))?;
        Ok(Self { path, writer })
    }

    /// Changes an archive's folder or limits.
    pub fn set_archive(&mut self, archive: Archive) {
        self.path.clone_from(&archive.folder);
        self.writer.lock().queue.archive = Some(archive);
    }

    /// Has an archive begin its next file with the `opening` records, if that `is_due` or the
    /// present file is full or gone, and unless the queue is full. Returns whether it did.
    pub fn begin_file(&mut self, is_due: bool, opening: impl FnOnce() -> Vec<Record>) -> bool {
        let mut state = self.writer.lock();
        let pending = &mut state.queue;
        let begins = (is_due || pending.wants_header) && pending.records.has_room();
        if begins {
            pending.records.begin_file(opening());
            (pending.wants_header, pending.has_header) = (false, true);
            drop(state);
            self.writer.wake();
        }
        begins
    }

    /// Queues the records of one interval, or the header. Returns what the user should be told.
    pub fn send(&mut self, records: Vec<Record>) -> Option<Note> {
        let name = self.path.display();
        let failed = |code, why| Note::new(code, format!("Cannot write {name}: {why}."));
        if self.writer.has_stopped() {
            let failure = self.writer.lock().queue.failure.take()?;
            return Some(failed(NoteCode::RecordingEnded, failure));
        }
        let is_header = matches!(records.first(), Some(Record::Header(_)));
        let mut state = self.writer.lock();
        let pending = &mut state.queue;
        let note = if !pending.records.push(records) {
            Some(Note::new(NoteCode::RecordingGap, format!("{name} has a gap: {GAP_REASON}.")))
        } else if let Some(error) = pending.prune_failure.take() {
            let text = format!("Cannot delete old recordings in {name}: {error}.");
            Some(Note::new(NoteCode::RecordingKept, text))
        } else {
            pending.failure.take().map(|why| failed(NoteCode::RecordingDelayed, why))
        };
        if is_header || pending.records.is_filling() {
            drop(state);
            self.writer.wake();
        }
        note
    }

    /// Writes what is left.
    pub fn finish(self) -> Result<()> {
        let mut state = self.writer.lock();
        state.queue.records.end_gap();
        state.queue.is_complete = true;
        drop(state);
        self.writer.finish().with_context(|| cannot_write(&self.path))
    }
}

/// The writing thread's own state.
struct Writing {
    volumes: Volumes,
    /// Taken from the queue, and not yet written.
    batch: Vec<Record>,
    is_failing: bool,
    /// Set by the first failure after the run has ended.
    deadline: Option<Instant>,
}

impl Writing {
    fn step(&mut self, shared: &Shared<Pending>, is_ending: bool) -> Result<Next> {
        let mut state = shared.lock();
        let pending = &mut state.queue;
        let is_complete = is_ending && pending.is_complete;
        self.batch.append(&mut pending.records.take());
        (pending.wants_header, pending.has_header) = (false, false);
        if let Some(archive) = pending.archive.take() {
            self.volumes.keep_in(archive);
        }
        drop(state);

        let has_work = is_complete || !self.batch.is_empty();
        let outcome =
            if has_work { self.volumes.write(&mut self.batch, is_complete) } else { Ok(()) };
        if let Err(error) = self.volumes.prune() {
            shared.lock().queue.prune_failure = Some(error);
        }
        let Err(error) = outcome else {
            if is_ending {
                return Ok(Next::Stop);
            }
            let wants_header = self.volumes.want_header();
            let pending = &mut shared.lock().queue;
            pending.records.written();
            pending.wants_header = wants_header && !pending.has_header;
            self.is_failing = false;
            return Ok(Next::Idle(COMMIT_EVERY));
        };
        if is_moved(&error) {
            shared.lock().queue.failure = Some(MOVED.to_owned());
            bail!("{MOVED}, so the rest of the run is not recorded");
        }
        if is_ending && Instant::now() > *self.deadline.get_or_insert(Instant::now() + LAST_TRIES) {
            return Err(
                error.context("the end of the run is lost, and what came before it is intact")
            );
        }
        if !std::mem::replace(&mut self.is_failing, true) {
            shared.lock().queue.failure =
                Some(format!("{error}; keeping the intervals and trying again"));
        }
        Ok(Next::Retry(RETRY_AFTER))
    }
}
