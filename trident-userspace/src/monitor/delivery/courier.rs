//! Writes summaries from a thread of its own, so that no file system ever stalls counting.

use std::{
    collections::{BTreeSet, VecDeque},
    path::PathBuf,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{folder, round::Round};
use crate::{
    host::{caller::Caller, rights::Rights},
    model::{Note, Record},
    store,
};

/// What may wait for the disk. Past this, ended jobs lose their last summary.
const QUEUE_BYTES: usize = 16 << 20;
/// With so many waiting, running jobs are not renewed.
const BEHIND: usize = 64;
/// A folder that takes longer to make is taken to be sound: the counting thread is waiting.
const START_WAIT: Duration = Duration::from_secs(1);
/// How long the end of a run waits for a disk that does not answer.
const STALLED: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub owner: Rights,
    pub stem: String,
}

/// Where a job's files were wanted, and the stem that they got. Only the courier looks at it.
#[derive(Clone, Default)]
pub struct Receipt(pub Arc<Mutex<Option<(Address, String)>>>);

pub struct Parcel {
    pub address: Address,
    pub receipt: Receipt,
    pub text: Vec<u8>,
    pub json: Vec<u8>,
    /// Set in a job's last.
    pub records: Option<Vec<Record>>,
}

impl Parcel {
    pub fn bytes(&self) -> usize {
        let records = self.records.iter().flatten().map(store::weight);
        self.text.capacity() + self.json.capacity() + records.sum::<usize>()
    }
}

#[derive(Default)]
pub struct Shared {
    pub queue: VecDeque<Parcel>,
    pub bytes: usize,
    pub host: String,
    pub keep_for: Option<Duration>,
    pub notes: BTreeSet<Note>,
    /// Jobs whose last summary was given up, and why the latest was.
    lost: (u64, String),
    /// Parcels that the thread has dealt with, which shows that it moves.
    pub handled: u64,
    pub ending: bool,
    ended: bool,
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

    pub fn lose(&self, why: String) {
        let mut shared = self.lock();
        shared.notes.insert(Note::new("summary_lost", format!("A job's summary is lost: {why}.")));
        shared.lost = (shared.lost.0 + 1, why);
    }
}

/// When it is dropped, its thread delivers what is left and ends.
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
        let courier = Self { mailbox, thread, stalled: false };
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
        shared.queue.len() > BEHIND || shared.bytes > QUEUE_BYTES / 2
    }

    /// Whether there is no room for a job's last parcel. Its loss is then noted.
    pub fn refuses_last(&self) -> bool {
        let is_full = self.mailbox.lock().bytes > QUEUE_BYTES;
        if is_full {
            let top = self.mailbox.top.display();
            self.mailbox.lose(format!("jobs ended faster than {top} took their files"));
        }
        is_full
    }

    pub fn send(&self, parcel: Parcel) {
        let bytes = parcel.bytes();
        self.mailbox.change(|shared| {
            shared.bytes += bytes;
            shared.queue.push_back(parcel);
        });
    }

    /// What has gone wrong since the last call.
    pub fn notes(&self) -> Vec<Note> {
        let mut shared = self.mailbox.lock();
        shared.lost.0 = 0;
        std::mem::take(&mut shared.notes).into_iter().collect()
    }

    pub fn wait_for_room(&mut self) {
        self.stalled = self.stalled || !self.mailbox.wait(STALLED, |own| own.bytes <= QUEUE_BYTES);
    }

    /// Fails if a summary was lost that no note has told of.
    pub fn finish(self) -> Result<()> {
        self.mailbox.change(|shared| shared.ending = true);
        while !self.mailbox.lock().ended {
            let handled = self.mailbox.lock().handled;
            let moved = |shared: &Shared| shared.ended || shared.handled > handled;
            ensure!(
                !self.stalled && !self.thread.is_finished() && self.mailbox.wait(STALLED, moved)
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
