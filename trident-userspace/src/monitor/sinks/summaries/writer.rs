//! The thread that writes to the summaries' folder. It also retries what failed, and removes old
//! files. Summaries wait for it in the spool, for as long as the folder takes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use trident_core::model::{Note, NoteCode};
use trident_files::background::{BackgroundWriter, Next, Shared};
use trident_files::rights::Rights;

use super::folder::{self, Folder};
use super::name;
use super::spool::Spooled;

const RETRY_AFTER: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_hours(1);

/// Where a job's files belong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub owner: Rights,
    pub stem: String,
}

/// Where a job's files were last wanted, and the stem that they got there, which differs if the
/// name was taken. All the summaries of a job share one, and only the writing thread looks at it.
pub type LastWritten = Arc<Mutex<Option<(Location, String)>>>;

pub struct JobSummary {
    pub location: Location,
    pub last_written: LastWritten,
    /// Each file's extension and contents, in the order in which they are written.
    pub files: Vec<(&'static str, Spooled)>,
    /// The job has ended, so no later summary replaces this one.
    pub is_final: bool,
    pub made: Instant,
}

#[derive(Default)]
pub struct Outbox {
    pub waiting: VecDeque<JobSummary>,
    /// Final summaries that could not be written, by their owners' uids. They are kept apart from
    /// `waiting`, so that one user's full quota costs the others nothing.
    pub failed: BTreeMap<u32, VecDeque<JobSummary>>,
    /// The summaries that have yet to be packed.
    pub coming: usize,
    pub host: String,
    pub keep_for: Option<Duration>,
    pub notes: BTreeSet<Note>,
    /// The final summaries that were given up since the notes were taken, and the latest reason.
    pub lost: (u64, String),
}

impl Outbox {
    pub fn lose(&mut self, why: String) {
        let text = format!("A job's summary is lost: {why}.");
        self.notes.insert(Note::new(NoteCode::SummaryLost, text));
        self.lost = (self.lost.0 + 1, why);
    }
}

pub fn start(top: PathBuf) -> Result<BackgroundWriter<Outbox>> {
    let mut writer = WriterLoop { top, retried: Instant::now(), swept: None, unswept: Vec::new() };
    let step = move |shared: &Shared<Outbox>, is_ending| Ok(writer.step(shared, is_ending));
    BackgroundWriter::start("summaries", Outbox::default(), || Ok(step))
}

struct WriterLoop {
    top: PathBuf,
    retried: Instant,
    swept: Option<Instant>,
    /// The uids whose folders this sweep has yet to visit. It visits one in each step.
    unswept: Vec<u32>,
}

impl WriterLoop {
    fn step(&mut self, shared: &Shared<Outbox>, is_ending: bool) -> Next {
        let mut state = shared.lock();
        let outbox = &mut state.queue;
        let summary = outbox.waiting.pop_front();
        if is_ending && summary.is_none() {
            // One last try for each.
            let failed = outbox.failed.values_mut().find_map(VecDeque::pop_front);
            drop(state);
            let Some(failed) = failed else { return Next::Stop };
            self.attempt(shared, failed, false, false);
            return Next::Now;
        }
        // When many jobs end at once, there is no time to sync each file.
        let sync = outbox.waiting.len() + outbox.coming == 0;
        drop(state);
        summary.map(|summary| self.attempt(shared, summary, sync, true));
        if !is_ending {
            self.retry(shared);
            self.sweep(shared);
        }
        let has_work =
            is_ending || !self.unswept.is_empty() || !shared.lock().queue.waiting.is_empty();
        if has_work { Next::Now } else { Next::Idle(RETRY_AFTER) }
    }

    /// Tries one failed summary of each owner. If it can be written, that owner's others are queued.
    fn retry(&mut self, shared: &Shared<Outbox>) {
        if self.retried.elapsed() < RETRY_AFTER {
            return;
        }
        let mut state = shared.lock();
        // A summary of this age would have been removed by now, had it been written.
        let age = state.queue.keep_for.unwrap_or(Duration::MAX);
        state.queue.failed.retain(|_, summaries| {
            summaries.retain(|summary| summary.made.elapsed() < age);
            !summaries.is_empty()
        });
        let oldest: Vec<_> =
            state.queue.failed.values_mut().filter_map(VecDeque::pop_front).collect();
        drop(state);
        for summary in oldest {
            let uid = summary.location.owner.uid;
            if self.attempt(shared, summary, false, true) {
                let outbox = &mut shared.lock().queue;
                outbox.waiting.extend(outbox.failed.remove(&uid).into_iter().flatten());
            }
        }
        self.retried = Instant::now();
    }

    /// Returns whether the summary was written.
    fn attempt(
        &self,
        shared: &Shared<Outbox>,
        summary: JobSummary,
        sync: bool,
        may_retry: bool,
    ) -> bool {
        let Err(error) = self.write(&summary, sync && summary.is_final) else { return true };
        let uid = summary.location.owner.uid;
        let why = format!("cannot write in {}: {error}", self.top.join(uid.to_string()).display());
        let outbox = &mut shared.lock().queue;
        if error.kind() == ErrorKind::PermissionDenied && uid == 0 {
            // This is usual where NFS squashes root, and no reason for the run to fail.
            let text = format!("Root's summaries are not kept: {why}.");
            outbox.notes.insert(Note::new(NoteCode::SummaryRefused, text));
        } else if may_retry {
            let text = format!("A job's summary has to wait: {why}.");
            outbox.notes.insert(Note::new(NoteCode::SummaryDelayed, text));
            // For a running job, the next summary is the retry.
            if summary.is_final {
                outbox.failed.entry(uid).or_default().push_back(summary);
            }
        } else {
            outbox.lose(why);
        }
        false
    }

    fn write(&self, summary: &JobSummary, sync: bool) -> io::Result<()> {
        let JobSummary { location, last_written, files, .. } = summary;
        let mut last_written = last_written.lock().unwrap_or_else(PoisonError::into_inner);
        // If the job has a new name or owner, its old files go even if the new cannot be written.
        if let Some((earlier, stem)) = last_written.take_if(|(earlier, _)| earlier != location)
            && let Ok(folder) = Folder::open(&self.top, &earlier.owner)
        {
            folder.remove(&stem);
        }
        let folder = Folder::open_or_make(&self.top, &location.owner)?;
        let stem = match &*last_written {
            Some((_, stem)) => stem.clone(),
            None => folder.unused_stem(&location.stem)?,
        };
        for (kind, contents) in files {
            folder.write(&stem, kind, &contents.read()?, sync)?;
            // The stem is ours only once a file has it.
            *last_written = Some((location.clone(), stem.clone()));
        }
        Ok(())
    }

    /// Removes the files that are older than `--keep-for`.
    fn sweep(&mut self, shared: &Shared<Outbox>) {
        let state = shared.lock();
        let (host, keep_for) = (state.queue.host.clone(), state.queue.keep_for);
        drop(state);
        let Some(age) = keep_for.filter(|_| !host.is_empty()) else { return self.unswept.clear() };
        let every = age.clamp(RETRY_AFTER, SWEEP_EVERY);
        if let Some(uid) = self.unswept.pop() {
            let owner = folder::owner(uid, None).ok_or(io::Error::from(ErrorKind::NotFound));
            let swept = owner.and_then(|owner| Folder::open(&self.top, &owner)?.sweep(&host, age));
            swept.unwrap_or_else(|error| log::info!("cannot sweep user {uid}'s folder: {error}"));
        } else if self.swept.is_none_or(|swept| swept.elapsed() >= every) {
            self.swept = Some(Instant::now());
            match fs::read_dir(&self.top) {
                Ok(entries) => self.unswept.extend(
                    entries.filter_map(|entry| name::owner(entry.ok()?.file_name().to_str()?)),
                ),
                Err(error) => {
                    let text = format!("Cannot list {}: {error}.", self.top.display());
                    shared.lock().queue.notes.insert(Note::new(NoteCode::SummariesKept, text));
                }
            }
        }
    }
}
