//! The courier's thread: it delivers parcels, tries failed ones again, and removes old files.

use std::{
    collections::VecDeque,
    fs,
    io::{self, ErrorKind},
    sync::PoisonError,
    time::{Duration, Instant},
};

use super::{
    courier::{Mailbox, Parcel},
    folder::{self, Folder},
    name,
};
use crate::{model::Note, store};

/// What may wait for another try. It is apart from the queue, so that one user's full quota costs
/// the others nothing.
const RETRY_BYTES: usize = 8 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A round of tries takes the first so many, and puts those that fail last.
const RETRIES_AT_ONCE: usize = 16;
const SWEEP_EVERY: Duration = Duration::from_hours(1);

pub struct Round<'a> {
    mailbox: &'a Mailbox,
    failed: VecDeque<Parcel>,
    failed_bytes: usize,
    retried: Instant,
    swept: Option<Instant>,
    /// The owners whose folders this sweep has yet to visit, one between any two parcels.
    unswept: Vec<u32>,
}

impl<'a> Round<'a> {
    pub fn new(mailbox: &'a Mailbox) -> Self {
        let (failed, retried) = (VecDeque::new(), Instant::now());
        Self { mailbox, failed, failed_bytes: 0, retried, swept: None, unswept: Vec::new() }
    }

    pub fn run(mut self) {
        loop {
            if self.unswept.is_empty() {
                self.mailbox.wait(RETRY_AFTER, |shared| shared.ending || !shared.queue.is_empty());
            }
            let mut shared = self.mailbox.lock();
            let (parcel, ending) = (shared.queue.pop_front(), shared.ending);
            // In a rush, waiting for the disk would lose more than a power cut does.
            let durable = shared.queue.is_empty();
            drop(shared);
            match parcel {
                Some(parcel) => {
                    let bytes = parcel.bytes();
                    self.attempt(parcel, durable, true);
                    self.mailbox.change(|shared| shared.bytes -= bytes);
                }
                None if ending => return self.retry(usize::MAX, false),
                None => {}
            }
            if self.retried.elapsed() >= RETRY_AFTER {
                self.retry(RETRIES_AT_ONCE, true);
            }
            if !ending {
                self.sweep();
            }
        }
    }

    fn retry(&mut self, most: usize, may_wait: bool) {
        for _ in 0..self.failed.len().min(most) {
            let Some(parcel) = self.failed.pop_front() else { break };
            self.failed_bytes -= parcel.bytes();
            self.attempt(parcel, false, may_wait);
        }
        self.retried = Instant::now();
    }

    fn attempt(&mut self, parcel: Parcel, durable: bool, may_wait: bool) {
        let outcome = self.deliver(&parcel, durable && parcel.records.is_some());
        self.mailbox.change(|shared| shared.handled += 1);
        let Err(error) = outcome else { return };
        let folder = self.mailbox.top.join(parcel.address.owner.uid.to_string());
        let why = format!("cannot write in {}: {error}", folder.display());
        let may_pass =
            !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData);
        if error.kind() == ErrorKind::PermissionDenied && parcel.address.owner.uid == 0 {
            // As is usual where root is squashed, and no reason for the run to fail.
            let note =
                Note::new("summary_refused", format!("Root's summaries are not kept: {why}."));
            self.mailbox.lock().notes.insert(note);
            return;
        }
        if parcel.records.is_some() && !(may_wait && may_pass) {
            return self.mailbox.lose(why);
        }
        let note = Note::new("summary_delayed", format!("A job's summary has to wait: {why}."));
        self.mailbox.lock().notes.insert(note);
        // A running job's next summary is its next try.
        if parcel.records.is_some() {
            self.failed_bytes += parcel.bytes();
            self.failed.push_back(parcel);
        }
        while self.failed_bytes > RETRY_BYTES
            && let Some(oldest) = self.failed.pop_front()
        {
            self.failed_bytes -= oldest.bytes();
            self.mailbox.lose(format!("too many wait for room in {}", self.mailbox.top.display()));
        }
    }

    fn deliver(&self, parcel: &Parcel, durable: bool) -> io::Result<()> {
        let Parcel { address, receipt, text, json, records } = parcel;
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
        folder.write(&stem, name::TEXT, text, durable)?;
        // The name is taken only once a file has it.
        *receipt = Some((address.clone(), stem.clone()));
        folder.write(&stem, name::JSON, json, durable)?;
        // Last, as it tells a reader that the others are final.
        let Some(records) = records else { return Ok(()) };
        let image = store::image(records).map_err(|e| io::Error::new(ErrorKind::InvalidData, e))?;
        folder.write(&stem, name::RECORDING, &image, durable)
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
                    all.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok()),
                ),
                Err(error) => {
                    let text = format!("Cannot list {}: {error}.", top.display());
                    self.mailbox.lock().notes.insert(Note::new("summaries_kept", text));
                }
            }
        }
    }
}
