//! Has summaries written by two threads, so that their folder never stalls counting.
//!
//! A [`Draft`] waits in memory for the packer, which makes a [`Parcel`] of it. That waits in the
//! spool for the writer, for as long as it takes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::PathBuf,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use trident_core::model::{Note, NoteCode, Record};
use trident_files::{caller::Caller, rights::Rights};
use trident_store::recording;

use super::{folder, packer::Packer, round::Round, spool::Held};

/// What may wait for the packer. Past this, the counting thread waits too.
const DRAFT_BYTES: usize = 8 << 20;
/// With so many waiting, running jobs are not renewed.
const BEHIND: usize = 64;
/// A folder that takes longer to make is taken to be sound: the counting thread is waiting.
const START_WAIT: Duration = Duration::from_secs(1);
/// How long we wait for a disk that does not answer.
const STALLED: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub owner: Rights,
    pub stem: String,
}

/// Where a job's files were wanted, and the stem that they got. Only the courier looks at it.
#[derive(Clone, Default)]
pub struct Receipt(pub Arc<Mutex<Option<(Address, String)>>>);

pub struct Draft {
    pub address: Address,
    pub receipt: Receipt,
    pub text: Vec<u8>,
    pub json: Vec<u8>,
    /// Set in a job's last.
    pub records: Option<Vec<Record>>,
}

impl Draft {
    pub fn bytes(&self) -> usize {
        let records = self.records.iter().flatten().map(recording::weight);
        self.text.capacity() + self.json.capacity() + records.sum::<usize>()
    }
}

pub struct Parcel {
    pub address: Address,
    pub receipt: Receipt,
    /// Each with its kind, in the order of their writing.
    pub files: Vec<(&'static str, Held)>,
    pub is_last: bool,
    pub made: Instant,
}

#[derive(Default)]
pub struct Shared {
    pub drafts: VecDeque<Draft>,
    /// With that of the one that is being packed.
    pub draft_bytes: usize,
    pub queue: VecDeque<Parcel>,
    /// Jobs' last parcels that could not be written, by their owners. They are apart from the
    /// queue, so that one user's full quota costs the others nothing.
    pub failed: BTreeMap<u32, VecDeque<Parcel>>,
    pub host: String,
    pub keep_for: Option<Duration>,
    pub notes: BTreeSet<Note>,
    /// Jobs whose last summary was given up, and why the latest was.
    lost: (u64, String),
    /// How often a thread has dealt with a summary, which shows that they move.
    pub handled: u64,
    pub ending: bool,
    pub packed_all: bool,
    ended: bool,
}

impl Shared {
    pub fn lose(&mut self, why: String) {
        self.notes
            .insert(Note::new(NoteCode::SummaryLost, format!("A job's summary is lost: {why}.")));
        self.lost = (self.lost.0 + 1, why);
    }

    pub fn waiting(&self) -> usize {
        self.drafts.len() + self.queue.len()
    }
}

#[derive(Default)]
pub struct Mailbox {
    pub top: PathBuf,
    shared: Mutex<Shared>,
    changed: Condvar,
}

impl Mailbox {
    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change(&self, change: impl FnOnce(&mut Shared)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// False if the time ran out.
    pub fn wait(&self, time: Duration, mut until: impl FnMut(&Shared) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), time, |shared| !until(shared));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

/// When it is dropped, its threads deliver what is left and end.
pub struct Courier {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
    stalled: bool,
}

impl Courier {
    pub fn start(top: PathBuf, caller: Option<Caller>) -> Result<Self> {
        let mailbox = Arc::new(Mailbox { top, ..Mailbox::default() });
        let (own, (ready, is_ready)) = (mailbox.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("summaries".to_owned()).spawn(move || {
            let _ = ready.send(folder::prepare(&own.top, caller.as_ref()));
            Round::new(&own).run();
            own.change(|shared| shared.ended = true);
        })?;
        let own = mailbox.clone();
        let courier = Self { mailbox, thread, stalled: false };
        thread::Builder::new().name("packer".to_owned()).spawn(move || {
            Packer::new(&own).run();
            own.change(|shared| shared.packed_all = true);
        })?;
        match is_ready.recv_timeout(START_WAIT) {
            Ok(made) => made.map_err(anyhow::Error::from),
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => Err(anyhow!("its thread did not start")),
        }
        .with_context(|| format!("cannot make the folder {}", courier.mailbox.top.display()))?;
        Ok(courier)
    }

    pub fn set_host(&self, host: &str) {
        host.clone_into(&mut self.mailbox.lock().host);
    }

    pub fn keep_for(&self, age: Option<Duration>) {
        self.mailbox.lock().keep_for = age;
    }

    pub fn is_behind(&self) -> bool {
        let shared = self.mailbox.lock();
        shared.waiting() > BEHIND || shared.draft_bytes > DRAFT_BYTES / 2
    }

    /// Waits until there is room for a job's last draft. False, with a note of the loss, if the
    /// packer has stalled.
    pub fn wait_for_room(&mut self) -> bool {
        let patience = if self.stalled { Duration::ZERO } else { STALLED };
        self.stalled = !self.mailbox.wait(patience, |shared| shared.draft_bytes <= DRAFT_BYTES);
        if self.stalled {
            self.mailbox.lock().lose("the disk on which summaries wait does not answer".into());
        }
        !self.stalled
    }

    pub fn send(&self, draft: Draft) {
        let bytes = draft.bytes();
        self.mailbox.change(|shared| {
            shared.draft_bytes += bytes;
            shared.drafts.push_back(draft);
        });
    }

    /// Takes the jobs' last parcels that wait for another folder.
    pub fn take_over(&self, other: &Self) {
        let mut theirs = other.mailbox.lock();
        let failed = std::mem::take(&mut theirs.failed).into_values().flatten();
        let last: Vec<_> = failed.chain(theirs.queue.drain(..).filter(|own| own.is_last)).collect();
        drop(theirs);
        self.mailbox.change(|shared| shared.queue.extend(last));
    }

    /// What has gone wrong since the last call.
    pub fn notes(&self) -> Vec<Note> {
        let mut shared = self.mailbox.lock();
        shared.lost.0 = 0;
        std::mem::take(&mut shared.notes).into_iter().collect()
    }

    /// Fails if a summary was lost that no note has told of.
    pub fn finish(self) -> Result<()> {
        self.mailbox.change(|shared| shared.ending = true);
        while !self.mailbox.lock().ended {
            let handled = self.mailbox.lock().handled;
            let moved = |shared: &Shared| shared.ended || shared.handled > handled;
            ensure!(
                !self.thread.is_finished() && self.mailbox.wait(STALLED, moved)
                    || self.mailbox.lock().ended,
                "{} does not answer, so the last summaries are lost",
                self.mailbox.top.display()
            );
        }
        let (lost, why) = std::mem::take(&mut self.mailbox.lock().lost);
        ensure!(lost == 0, "{lost} of the jobs' summaries are lost: {why}");
        Ok(())
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.mailbox.change(|shared| shared.ending = true);
    }
}
