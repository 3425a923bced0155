//! Decides when each job's summary is made: soon after it starts, now and then while it runs, and
//! when it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use trident_core::analysis::Accumulator;
use trident_core::model::{Job, JobId, Note, Record};
use trident_files::rights::Rights;
use trident_render::Format;

use super::packer::{Draft, SummaryWriter};
use super::writer::{LastWritten, Location};
use super::{folder, name};

/// The jobs that get a summary in one interval because they are new, or have a new name or owner.
pub const NEW_AT_ONCE: usize = 8;
/// The rate at which summaries are renewed, and the most that are renewed in one interval.
const RENEWALS_PER_SECOND: f64 = 1.0;
const RENEWALS_AT_ONCE: f64 = 32.0;
/// A summary is renewed when its job has run for a quarter longer, or at the latest after this.
const LONGEST_REST: Duration = Duration::from_mins(1);
/// The summary of a very large job is renewed only after this multiple of the time that it took.
const REST_PER_WORK: u32 = 200;

struct Entry {
    location: Location,
    last_written: LastWritten,
    /// By `SummaryScheduler::clock`, as is `due`.
    first_seen: Duration,
    /// When it is renewed. `None` while the job is in `new`.
    due: Option<Duration>,
}

pub struct SummaryScheduler {
    pub writer: SummaryWriter,
    /// What has gone wrong up to the last sample. Later losses are left for [`Self::finish`].
    pub notes: Vec<Note>,
    /// The owner of a job that names none.
    default_owner: Rights,
    host: String,
    run_start: Timestamp,
    clock: Duration,
    jobs: BTreeMap<JobId, Entry>,
    new: BTreeSet<JobId>,
    pub due: BTreeSet<(Duration, JobId)>,
    /// The renewals that the rate allows now.
    renewals: f64,
}

impl SummaryScheduler {
    pub fn start(folder: PathBuf, default_owner: Rights) -> Result<Self> {
        Ok(Self {
            writer: SummaryWriter::start(folder)?,
            notes: Vec::new(),
            default_owner,
            host: String::new(),
            run_start: Timestamp::default(),
            clock: Duration::ZERO,
            jobs: BTreeMap::new(),
            new: BTreeSet::new(),
            due: BTreeSet::new(),
            renewals: 0.0,
        })
    }

    /// `run` has taken the record already.
    pub fn push(&mut self, record: &Record, run: &Accumulator) {
        match record {
            Record::Header(header) => {
                (self.host, self.run_start) = (name::host(&header.host.name), header.start);
                self.writer.outbox.lock().queue.host.clone_from(&self.host);
            }
            Record::Job(job) if job.part_of.is_none() => {
                self.announce(job);
                if job.end.is_some() {
                    self.end(job.id, run);
                }
            }
            Record::Sample(sample) => {
                self.renew(sample.length, run);
                self.notes.extend(self.writer.take_notes());
            }
            _ => {}
        }
    }

    fn announce(&mut self, job: &Job) {
        let batch = job.batch.as_deref();
        let id = batch.and_then(|batch| batch.id.as_deref()).unwrap_or(&job.name);
        let owner = batch.and_then(|batch| folder::owner(batch.uid?, batch.gid));
        let location = Location {
            owner: owner.unwrap_or_else(|| self.default_owner.clone()),
            stem: name::stem(id, &self.host, job.start.unwrap_or(self.run_start)),
        };
        let known = self.remove(job.id).map(|known| (known.last_written, known.first_seen));
        let (last_written, first_seen) = known.unwrap_or((LastWritten::default(), self.clock));
        self.jobs.insert(job.id, Entry { location, last_written, first_seen, due: None });
        self.new.insert(job.id);
    }

    fn remove(&mut self, job: JobId) -> Option<Entry> {
        self.new.remove(&job);
        let entry = self.jobs.remove(&job)?;
        entry.due.inspect(|due| _ = self.due.remove(&(*due, job)));
        Some(entry)
    }

    fn end(&mut self, job: JobId, run: &Accumulator) {
        if let Some(entry) = self.remove(job)
            && self.writer.wait_for_room()
            && let Some(draft) = entry.draft(job, run)
        {
            self.writer.send(Draft { records: Some(run.job_records(job)), ..draft });
        }
    }

    fn renew(&mut self, passed: Duration, run: &Accumulator) {
        self.clock += passed;
        self.renewals =
            (self.renewals + passed.as_secs_f64() * RENEWALS_PER_SECOND).min(RENEWALS_AT_ONCE);
        if self.writer.is_behind() {
            return;
        }
        // Take from both ends, so that the jobs that were there at the start do not hold up a young
        // one, and a stream of young ones does not hold up those.
        let next = |turn| if turn % 2 == 0 { self.new.pop_last() } else { self.new.pop_first() };
        let mut turns: Vec<_> = (0..NEW_AT_ONCE).map_while(next).collect();
        while self.renewals >= 1.0 && self.due.first().is_some_and(|(due, _)| *due <= self.clock) {
            self.renewals -= 1.0;
            turns.extend(self.due.pop_first().map(|(_, job)| job));
        }
        for job in turns {
            let (Some(entry), began) = (self.jobs.get_mut(&job), Instant::now()) else { continue };
            if let Some(draft) = entry.draft(job, run) {
                self.writer.send(draft);
            }
            let rest = (self.clock.saturating_sub(entry.first_seen) / 4).min(LONGEST_REST);
            let due = self.clock + rest.max(began.elapsed() * REST_PER_WORK);
            entry.due = Some(due);
            self.due.insert((due, job));
        }
    }

    /// Writes a final summary for every job that is still running, and waits for the disk.
    pub fn finish(mut self, run: &Accumulator) -> Result<()> {
        while let Some(&job) = self.jobs.keys().next() {
            self.end(job, run);
        }
        self.writer.finish()
    }
}

impl Entry {
    fn draft(&self, job: JobId, run: &Accumulator) -> Option<Draft> {
        let tasks = run.busiest_tasks(job);
        let report = run.job_report(job)?.listing(&tasks);
        let [text, json] = [Format::Table, Format::Json].map(|format| {
            let mut bytes = Vec::new();
            trident_render::report(&report, format, false, &mut bytes).ok()?;
            bytes.shrink_to_fit();
            Some(bytes)
        });
        let (location, last_written) = (self.location.clone(), self.last_written.clone());
        Some(Draft { location, last_written, text: text?, json: json?, records: None })
    }
}
