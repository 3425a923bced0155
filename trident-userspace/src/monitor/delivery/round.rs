//! The thread that writes to the summaries' folder: it delivers parcels, tries failed ones again, and removes old files.

use std::{
    collections::VecDeque,
    fs,
    io::{self, ErrorKind},
    sync::PoisonError,
    time::{Duration, Instant},
};

use trident_core::model::{Note, NoteCode};

use super::{
    courier::{Mailbox, Parcel},
    folder::{self, Folder},
};

const RETRY_AFTER: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_hours(1);

pub struct Round<'a> {
    mailbox: &'a Mailbox,
    retried: Instant,
    swept: Option<Instant>,
    /// The owners whose folders this sweep has yet to visit, one between any two parcels.
    unswept: Vec<u32>,
}

impl<'a> Round<'a> {
    pub fn new(mailbox: &'a Mailbox) -> Self {
        Self { mailbox, retried: Instant::now(), swept: None, unswept: Vec::new() }
    }

    pub fn run(mut self) {
        loop {
            if self.unswept.is_empty() {
                self.mailbox.wait(RETRY_AFTER, |own| own.packed_all || !own.queue.is_empty());
            }
            let mut shared = self.mailbox.lock();
            let (parcel, ending) = (shared.queue.pop_front(), shared.packed_all);
            // A rush cannot wait for the disk at every file.
            let durable = shared.waiting() == 0;
            drop(shared);
            match parcel {
                Some(parcel) => _ = self.attempt(parcel, durable, true),
                None if ending => {
                    let failed = std::mem::take(&mut self.mailbox.lock().failed);
                    for parcel in failed.into_values().flatten() {
                        self.attempt(parcel, false, false);
                    }
                    return;
                }
                None => {}
            }
            if !ending {
                self.retry();
                self.sweep();
            }
        }
    }

    /// Tries one parcel of each owner. If that can be written, the others go back into the queue.
    fn retry(&mut self) {
        if self.retried.elapsed() < RETRY_AFTER {
            return;
        }
        let mut shared = self.mailbox.lock();
        // Had it been written, it would have been removed by now.
        let age = shared.keep_for.unwrap_or(Duration::MAX);
        shared.failed.retain(|_, own| {
            own.retain(|parcel| parcel.made.elapsed() < age);
            !own.is_empty()
        });
        let firsts: Vec<_> = shared.failed.values_mut().filter_map(VecDeque::pop_front).collect();
        drop(shared);
        for parcel in firsts {
            let uid = parcel.address.owner.uid;
            if self.attempt(parcel, false, true) {
                let mut shared = self.mailbox.lock();
                let others = shared.failed.remove(&uid);
                shared.queue.extend(others.into_iter().flatten());
            }
        }
        self.retried = Instant::now();
    }

    /// Returns whether it was written.
    fn attempt(&self, parcel: Parcel, durable: bool, may_wait: bool) -> bool {
        let outcome = self.deliver(&parcel, durable && parcel.is_last);
        self.mailbox.change(|shared| shared.handled += 1);
        let Err(error) = outcome else { return true };
        let uid = parcel.address.owner.uid;
        let folder = self.mailbox.top.join(uid.to_string());
        let why = format!("cannot write in {}: {error}", folder.display());
        let mut shared = self.mailbox.lock();
        if error.kind() == ErrorKind::PermissionDenied && uid == 0 {
            // As is usual where root is squashed, and no reason for the run to fail.
            let text = format!("Root's summaries are not kept: {why}.");
            shared.notes.insert(Note::new(NoteCode::SummaryRefused, text));
        } else if may_wait {
            let text = format!("A job's summary has to wait: {why}.");
            shared.notes.insert(Note::new(NoteCode::SummaryDelayed, text));
            // A running job's next summary is its next try.
            if parcel.is_last {
                shared.failed.entry(uid).or_default().push_back(parcel);
            }
        } else {
            shared.lose(why);
        }
        false
    }

    fn deliver(&self, parcel: &Parcel, durable: bool) -> io::Result<()> {
        let Parcel { address, receipt, files, .. } = parcel;
        let top = &self.mailbox.top;
        let mut receipt = receipt.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Another owner's files go even if the new cannot be written.
        if let Some((earlier, stem)) = receipt.take_if(|(earlier, _)| earlier != address)
            && let Ok(folder) = Folder::open(top, &earlier.owner)
        {
            folder.remove(&stem);
        }
        let folder = Folder::open_or_make(top, &address.owner)?;
        let stem = match &*receipt {
            Some((_, stem)) => stem.clone(),
            None => folder.vacant(&address.stem)?,
        };
        for (kind, held) in files {
            folder.write(&stem, kind, &held.read()?, durable)?;
            // The name is taken only once a file has it.
            *receipt = Some((address.clone(), stem.clone()));
        }
        Ok(())
    }

    fn sweep(&mut self) {
        let shared = self.mailbox.lock();
        let Some(age) = shared.keep_for.filter(|_| !shared.host.is_empty()) else {
            return self.unswept.clear();
        };
        let (host, top) = (shared.host.clone(), &self.mailbox.top);
        drop(shared);
        let every = age.clamp(RETRY_AFTER, SWEEP_EVERY);
        if let Some(uid) = self.unswept.pop() {
            let owner = folder::owner(uid, None).ok_or(io::Error::from(ErrorKind::NotFound));
            let swept = owner.and_then(|owner| Folder::open(top, &owner)?.sweep(&host, age));
            swept.unwrap_or_else(|error| log::info!("cannot sweep user {uid}'s folder: {error}"));
        } else if self.swept.is_none_or(|swept| swept.elapsed() >= every) {
            self.swept = Some(Instant::now());
            match fs::read_dir(top) {
                Ok(all) => self.unswept.extend(
                    all.filter_map(|entry| super::name::owner(entry.ok()?.file_name().to_str()?)),
                ),
                Err(error) => {
                    let text = format!("Cannot list {}: {error}.", top.display());
                    self.mailbox.lock().notes.insert(Note::new(NoteCode::SummariesKept, text));
                }
            }
        }
    }
}
