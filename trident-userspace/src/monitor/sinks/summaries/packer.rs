//! Has summaries written by two threads, so that their folder never stalls counting.
//!
//! A [`Draft`] waits in memory for the packer, which makes the bytes of its files and spools them
//! for the [`writer`]. The packer never touches the summaries' folder, so it keeps up with the jobs
//! however slow that folder is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use trident_core::model::{Note, Record};
use trident_files::background::{BackgroundWriter, Backlog, Next, Shared};
use trident_store::recording::{self, Images};

use super::name;
use super::spool::{Spool, Spooled};
use super::writer::{self, JobSummary, LastWritten, Location, Outbox};

/// The drafts that may wait for the packer. Past this, the counting thread waits too.
const MAX_DRAFT_BYTES: usize = 8 << 20;
/// With more summaries waiting, those of running jobs are not renewed.
const MAX_WAITING: usize = 64;
/// How long we wait for a disk that does not answer.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Draft {
    pub location: Location,
    pub last_written: LastWritten,
    pub text: Vec<u8>,
    pub json: Vec<u8>,
    /// The job's own recording, which only its final summary has.
    pub records: Option<Vec<Record>>,
}

/// When it is dropped, its threads write what is left and stop.
pub struct SummaryWriter {
    pub folder: PathBuf,
    drafts: BackgroundWriter<Backlog<Draft>>,
    pub outbox: Arc<Shared<Outbox>>,
    is_stalled: bool,
}

impl SummaryWriter {
    pub fn start(folder: PathBuf) -> Result<Self> {
        let (writer, top) = (writer::start(folder.clone())?, folder.clone());
        let outbox = writer.shared();
        let drafts = BackgroundWriter::start("packer", Backlog::default(), || {
            let spool = Spool::in_temporary_folders();
            let mut packer = Packer { writer, top, images: Images::default(), spool };
            Ok(move |shared: &Shared<_>, is_ending| Ok(packer.step(shared, is_ending)))
        })?;
        Ok(Self { folder, drafts, outbox, is_stalled: false })
    }

    pub fn is_behind(&self) -> bool {
        let has_many_drafts = self.drafts.lock().queue.bytes() > MAX_DRAFT_BYTES / 2;
        let outbox = &self.outbox.lock().queue;
        has_many_drafts || outbox.coming + outbox.waiting.len() > MAX_WAITING
    }

    /// Waits until there is room for a job's final draft. If the packer has stalled, it notes the
    /// loss and returns false.
    pub fn wait_for_room(&mut self) -> bool {
        let patience = if self.is_stalled { Duration::ZERO } else { STALL_TIMEOUT };
        self.is_stalled =
            !self.drafts.wait(patience, |state| state.queue.bytes() <= MAX_DRAFT_BYTES);
        if self.is_stalled {
            let why = "the disk on which summaries wait does not answer";
            self.outbox.lock().queue.lose(why.into());
        }
        !self.is_stalled
    }

    pub fn send(&self, draft: Draft) {
        let records: usize = draft.records.iter().flatten().map(recording::weight).sum();
        let bytes = draft.text.capacity() + draft.json.capacity() + records;
        self.outbox.lock().queue.coming += 1;
        self.drafts.lock().queue.push(draft, bytes);
        self.drafts.wake();
    }

    /// Takes the final summaries that wait for another folder, which is often replaced because it
    /// takes no more files.
    pub fn take_over(&self, other: &Self) {
        let mut theirs = other.outbox.lock();
        let failed = std::mem::take(&mut theirs.queue.failed).into_values().flatten();
        let waiting = theirs.queue.waiting.drain(..).filter(|summary| summary.is_final);
        self.outbox.lock().queue.waiting.extend(failed.chain(waiting));
        self.outbox.wake();
    }

    /// What has gone wrong since the last call.
    pub fn take_notes(&self) -> Vec<Note> {
        let outbox = &mut self.outbox.lock().queue;
        outbox.lost.0 = 0;
        std::mem::take(&mut outbox.notes).into_iter().collect()
    }

    /// Fails if a summary was lost that no note has reported.
    pub fn finish(self) -> Result<()> {
        let drafts = self.drafts.shared();
        drop(self.drafts);
        // The writer ends only after the packer, so there is no use in waiting for it before.
        let both = drafts
            .join(STALL_TIMEOUT)
            .and_then(|packed| Some((packed, self.outbox.join(STALL_TIMEOUT)?)));
        let (packed, written) = both.with_context(|| {
            format!("{} does not answer, so the last summaries are lost", self.folder.display())
        })?;
        let (lost, why) = std::mem::take(&mut self.outbox.lock().queue.lost);
        ensure!(lost == 0, "{lost} of the jobs' summaries are lost: {why}");
        packed.and(written).context("the last summaries are lost")
    }
}

struct Packer {
    /// The packer owns it, so that it stops only after the last draft.
    writer: BackgroundWriter<Outbox>,
    top: PathBuf,
    images: Images,
    spool: Spool,
}

impl Packer {
    fn step(&mut self, drafts: &Shared<Backlog<Draft>>, is_ending: bool) -> Next {
        let Some(draft) = drafts.lock().queue.take_next() else {
            return if is_ending { Next::Stop } else { Next::Idle(Duration::MAX) };
        };
        let is_final = draft.records.is_some();
        let summary = self.pack(draft);
        drafts.lock().queue.free_taken();
        let mut state = self.writer.lock();
        state.queue.coming -= 1;
        match summary {
            Ok(summary) => state.queue.waiting.push_back(summary),
            Err(why) if is_final => state.queue.lose(why),
            // For a running job, the next summary is the retry.
            Err(_) => {}
        }
        drop(state);
        self.writer.wake();
        Next::Now
    }

    fn pack(&mut self, draft: Draft) -> Result<JobSummary, String> {
        let Draft { location, last_written, text, json, records } = draft;
        let image = records.map(|records| self.images.of(&records)).transpose();
        let image = image.map_err(|error| format!("cannot make its recording: {error:#}"))?;
        let is_final = image.is_some();
        // The recording comes last, since it tells a reader that the other files are final.
        let files = [(name::TEXT, text), (name::JSON, json)].into_iter();
        let files = files.chain(image.map(|image| (name::RECORDING, image)));
        let files = files.map(|(kind, bytes)| Some((kind, self.spool(&bytes, is_final)?)));
        let files = files.collect::<Option<_>>().ok_or_else(|| no_room(&self.top))?;
        Ok(JobSummary { location, last_written, files, is_final, made: Instant::now() })
    }

    /// To `make_room`, it gives up the oldest summaries of the owner who has the most failed ones.
    fn spool(&mut self, bytes: &[u8], make_room: bool) -> Option<Spooled> {
        loop {
            let spooled = self.spool.add(bytes);
            if spooled.is_some() || !make_room {
                return spooled;
            }
            let mut state = self.writer.lock();
            let most = state.queue.failed.values_mut().max_by_key(|summaries| summaries.len());
            let oldest = most?.pop_front()?;
            state.queue.lose(no_room(&self.top));
            // Freeing its room in the spool may wait for a disk, so not under the lock.
            drop(state);
            drop(oldest);
        }
    }
}

fn no_room(top: &Path) -> String {
    format!("neither memory nor /var/tmp has room for more that wait for {}", top.display())
}
