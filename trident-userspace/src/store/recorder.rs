//! Records a live run from a thread of its own, so that no disk or lock ever stalls counting.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use rusqlite::Connection;

use super::{
    queue::{GAP_REASON, Queue},
    schema,
    write::Writer,
};
use crate::{
    host::caller::{Acting, Caller, create_for},
    model::{Note, Record},
};

/// A crash loses at most this, and the interval that was running.
const COMMIT_EVERY: Duration = Duration::from_secs(2);
/// How long one attempt waits for another client's lock, during which new readers wait too.
const LOCK_WAIT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long the end of a run waits for a disk that fails.
const LAST_TRIES: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Shared {
    queue: Queue,
    /// Write now.
    urgent: bool,
    ending: bool,
    /// Why writing fails, until the collector has been told.
    failure: Option<String>,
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
    pub fn start(path: PathBuf, force: bool, caller: Option<Caller>) -> Result<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let (ready, is_ready) = mpsc::channel();
        let (own_path, own_mailbox) = (path.clone(), mailbox.clone());
        let thread = thread::Builder::new().name("recorder".to_owned()).spawn(move || {
            let (database, _acting) = create(&own_path, force, caller.as_ref())?;
            let _ = ready.send(());
            record(database, &own_mailbox)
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
                "recording_ended",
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
            return Some(Note::new("recording_gap", format!("{name} has a gap: {GAP_REASON}.")));
        }
        let failure = shared.failure.take()?;
        Some(Note::new("recording_delayed", format!("Cannot write {name}: {failure}.")))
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

/// The rights that made the file are those that can make its journal, so the thread keeps them.
fn create(
    path: &Path,
    force: bool,
    caller: Option<&Caller>,
) -> Result<(Connection, Option<Acting>)> {
    let acting =
        create_for(caller, path, || if force { super::remove_if_there(path) } else { Ok(()) })?;
    let prepare = || -> Result<Connection> {
        let mut database = schema::connect(path, LAST_TRIES)?;
        let transaction =
            database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        schema::migrate(&transaction, 0, schema::MIGRATIONS)?;
        transaction.commit()?;
        database.busy_timeout(LOCK_WAIT)?;
        Ok(database)
    };
    let database = prepare().inspect_err(|_| drop(super::remove_if_there(path)))?;
    Ok((database, acting))
}

/// SQLite writes no more then, as its journal would not be found after a crash.
fn is_moved(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error);
    cause.is_some_and(|cause| cause.extended_code == rusqlite::ffi::SQLITE_READONLY_DBMOVED)
}

fn record(mut database: Connection, mailbox: &Mailbox) -> Result<()> {
    let (mut writer, mut batch) = (Writer::default(), Vec::new());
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
        shared.urgent = false;
        let ending = shared.ending;
        drop(shared);
        if batch.is_empty() && !ending {
            continue;
        }

        let outcome = writer.transaction(&mut database, |writer, database| {
            writer.write(database, &batch)?;
            if ending { writer.finish(database) } else { Ok(()) }
        });
        match outcome {
            Err(error) if is_moved(&error) => {
                let reason = "it was moved, replaced or deleted during the run";
                mailbox.lock().failure = Some(reason.to_owned());
                return Err(anyhow!("{reason}, so the rest of the run is not recorded"));
            }
            Ok(()) if ending => return Ok(()),
            Ok(()) => {
                batch.clear();
                mailbox.lock().queue.written();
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
