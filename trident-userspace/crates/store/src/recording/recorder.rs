//! Records a live run from a thread of its own, so that no disk or lock ever stalls counting.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use trident_core::model::{Note, NoteCode, Record};
use trident_files::{caller::Caller, outfile::Readers};

use super::{
    Archive,
    queue::{GAP_REASON, Queue},
    volumes::{MOVED, Volumes, is_moved},
};

/// A crash loses at most this, and the interval that was running.
const COMMIT_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long the end of a run waits for a disk that fails.
const LAST_TRIES: Duration = Duration::from_secs(10);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a message of its own")]
struct Shared {
    queue: Queue,
    /// Write now.
    urgent: bool,
    ending: bool,
    /// Why writing fails, until the collector has been told.
    failure: Option<String>,
    /// An archive's new settings.
    archive: Option<Archive>,
    /// Its next file should begin; the queue holds the header with which one does.
    wants_header: bool,
    has_header: bool,
    undeleted: Option<io::Error>,
}

#[derive(Default)]
struct Mailbox {
    shared: Mutex<Shared>,
    changed: Condvar,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Recorder {
    path: PathBuf,
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<Result<()>>,
}

impl Recorder {
    /// Returns once the file is a valid, empty recording.
    pub fn start(
        path: PathBuf,
        force: bool,
        caller: Option<Caller>,
        readers: Readers,
    ) -> Result<Self> {
        let own_path = path.clone();
        Self::spawn(path, move || Volumes::one(own_path, force, caller.as_ref(), readers))
    }

    /// Touches no disk: the first file is made for [`Self::begin_file`].
    pub fn start_archive(archive: Archive, caller: Option<Caller>) -> Result<Self> {
        let mut recorder = Self::spawn(PathBuf::new(), || Ok(Volumes::many(caller)))?;
        recorder.keep_in(archive);
        Ok(recorder)
    }

    /// Changes an archive's folder or limits.
    pub fn keep_in(&mut self, archive: Archive) {
        self.path.clone_from(&archive.folder);
        self.mailbox.lock().archive = Some(archive);
    }

    /// Has an archive begin its next file with `opening`, if that is `due` or the present one is
    /// full or gone, and unless the disk is far behind. Says whether it did.
    pub fn begin_file(&mut self, due: bool, opening: impl FnOnce() -> Vec<Record>) -> bool {
        let mut shared = self.mailbox.lock();
        let begins = (due || shared.wants_header) && shared.queue.has_room();
        if begins {
            shared.queue.begin_file(opening());
            (shared.urgent, shared.wants_header, shared.has_header) = (true, false, true);
            self.mailbox.changed.notify_one();
        }
        begins
    }

    fn spawn(
        path: PathBuf,
        open: impl FnOnce() -> Result<Volumes> + Send + 'static,
    ) -> Result<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let (ready, is_ready) = mpsc::channel();
        let own_mailbox = mailbox.clone();
        let thread = thread::Builder::new().name("recorder".to_owned()).spawn(move || {
            let volumes = open()?;
            let _ = ready.send(());
            record(volumes, &own_mailbox)
        })?;
        let recorder = Self { path, mailbox, thread };
        match is_ready.recv() {
            Ok(()) => Ok(recorder),
            Err(_) => Err(recorder
                .finish()
                .err()
                .unwrap_or_else(|| anyhow!("the recorder did not start"))),
        }
    }

    /// Queues the records of one interval, or the header. Returns what the user should be told.
    pub fn send(&mut self, records: Vec<Record>) -> Option<Note> {
        if self.thread.is_finished() {
            // Queued records would never leave.
            let failure = self.mailbox.lock().failure.take()?;
            return Some(Note::new(
                NoteCode::RecordingEnded,
                format!("Cannot write {}: {failure}.", self.path.display()),
            ));
        }
        let is_header = matches!(records.first(), Some(Record::Header(_)));
        let mut shared = self.mailbox.lock();
        let kept = shared.queue.push(records);
        if is_header || shared.queue.is_filling() {
            shared.urgent = true;
            self.mailbox.changed.notify_one();
        }
        let name = self.path.display();
        if !kept {
            return Some(Note::new(
                NoteCode::RecordingGap,
                format!("{name} has a gap: {GAP_REASON}."),
            ));
        }
        if let Some(error) = shared.undeleted.take() {
            let text = format!("Cannot delete old recordings in {name}: {error}.");
            return Some(Note::new(NoteCode::RecordingKept, text));
        }
        let failure = shared.failure.take()?;
        Some(Note::new(NoteCode::RecordingDelayed, format!("Cannot write {name}: {failure}.")))
    }

    /// Writes what is left.
    pub fn finish(self) -> Result<()> {
        let mut shared = self.mailbox.lock();
        shared.queue.end_gap();
        (shared.urgent, shared.ending) = (true, true);
        drop(shared);
        self.mailbox.changed.notify_one();
        let outcome = self.thread.join().unwrap_or_else(|_| Err(anyhow!("the recorder panicked")));
        outcome.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn record(mut volumes: Volumes, mailbox: &Mailbox) -> Result<()> {
    let mut batch = Vec::new();
    let (mut failing, mut deadline) = (false, None);
    loop {
        if failing {
            thread::sleep(RETRY_AFTER);
        }
        let waited = mailbox
            .changed
            .wait_timeout_while(mailbox.lock(), COMMIT_EVERY, |shared| !(shared.urgent || failing));
        let mut shared = waited.unwrap_or_else(PoisonError::into_inner).0;
        batch.append(&mut shared.queue.take());
        (shared.urgent, shared.wants_header, shared.has_header) = (false, false, false);
        let ending = shared.ending;
        if let Some(archive) = shared.archive.take() {
            volumes.keep_in(archive);
        }
        drop(shared);

        let outcome =
            if batch.is_empty() && !ending { Ok(()) } else { volumes.write(&mut batch, ending) };
        if let Err(error) = volumes.prune() {
            mailbox.lock().undeleted = Some(error);
        }
        match outcome {
            Err(error) if is_moved(&error) => {
                mailbox.lock().failure = Some(MOVED.to_owned());
                return Err(anyhow!("{MOVED}, so the rest of the run is not recorded"));
            }
            Ok(()) if ending => return Ok(()),
            Ok(()) => {
                let wants_header = volumes.want_header();
                let mut shared = mailbox.lock();
                shared.queue.written();
                shared.wants_header = wants_header && !shared.has_header;
                failing = false;
            }
            Err(error)
                if ending
                    && Instant::now() > *deadline.get_or_insert(Instant::now() + LAST_TRIES) =>
            {
                return Err(
                    error.context("the end of the run is lost, and what came before it is intact")
                );
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    mailbox.lock().failure =
                        Some(format!("{error}; keeping the intervals and trying again"));
                }
            }
        }
    }
}
