//! `--summary-dir`: decides when each job's summary is made, and hands it to the courier.

mod courier;
mod folder;
pub mod name;
mod packer;
mod round;
mod spool;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use trident_core::{
    analysis::Accumulator,
    model::{Job, JobId, Note, Record},
};
use trident_files::{caller::Caller, rights::Rights};
use trident_render::Format;

use self::courier::{Address, Courier, Draft, Receipt};

/// So many jobs that are new, or have a new name or owner, get a summary in one interval.
const NEW_AT_ONCE: usize = 8;
/// Summaries are renewed at this rate, and no more than so many in one interval.
const RENEWALS_PER_SECOND: f64 = 1.0;
const RENEWALS_AT_ONCE: f64 = 32.0;
/// A summary is renewed when its job has run for a quarter longer, or after this.
const LONGEST_REST: Duration = Duration::from_mins(1);
/// A job of very many tasks rests so many times as long as its summary took to make.
const REST_PER_WORK: u32 = 200;

struct Entry {
    address: Address,
    receipt: Receipt,
    /// By the run's clock.
    born: Duration,
    /// When it is renewed. `None` while it is among the new.
    due: Option<Duration>,
}

pub struct Delivery {
    pub folder: PathBuf,
    courier: Courier,
    /// Of a job that has no other.
    default_owner: Rights,
    host: String,
    run_start: Timestamp,
    clock: Duration,
    jobs: BTreeMap<JobId, Entry>,
    new: BTreeSet<JobId>,
    due: BTreeSet<(Duration, JobId)>,
    renewals: f64,
}

impl Delivery {
    pub fn start(folder: PathBuf, caller: Option<Caller>) -> Result<Self> {
        let default_owner =
            caller.as_ref().map_or_else(Rights::own, |caller| caller.rights.clone());
        Ok(Self {
            courier: Courier::start(folder.clone(), caller)?,
            folder,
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

    /// A folder is often replaced because it takes no more files.
    pub fn take_over(&self, earlier: &Self) {
        self.courier.take_over(&earlier.courier);
    }

    pub fn keep_for(&self, age: Option<Duration>) {
        self.courier.keep_for(age);
    }

    /// `run` has had the record already. Returns what the user should be told.
    pub fn push(&mut self, record: &Record, run: &Accumulator) -> Vec<Note> {
        match record {
            Record::Header(header) => {
                (self.host, self.run_start) = (name::host(&header.host.name), header.start);
                self.courier.set_host(&self.host);
            }
            Record::Job(job) if job.part_of.is_none() => {
                self.announce(job);
                if job.end.is_some() {
                    self.end(job.id, run);
                }
            }
            Record::Sample(sample) => {
                self.renew(sample.length, run);
                return self.courier.notes();
            }
            _ => {}
        }
        Vec::new()
    }

    fn announce(&mut self, job: &Job) {
        let batch = job.batch.as_deref();
        let id = batch.and_then(|batch| batch.id.as_deref()).unwrap_or(&job.name);
        let owner = batch.and_then(|batch| folder::owner(batch.uid?, batch.gid));
        let address = Address {
            owner: owner.unwrap_or_else(|| self.default_owner.clone()),
            stem: name::stem(id, &self.host, job.start.unwrap_or(self.run_start)),
        };
        let (receipt, born) = match self.jobs.remove(&job.id) {
            Some(known) => {
                known.due.inspect(|due| _ = self.due.remove(&(*due, job.id)));
                (known.receipt, known.born)
            }
            None => (Receipt::default(), self.clock),
        };
        self.jobs.insert(job.id, Entry { address, receipt, born, due: None });
        self.new.insert(job.id);
    }

    fn end(&mut self, job: JobId, run: &Accumulator) {
        self.new.remove(&job);
        let Some(entry) = self.jobs.remove(&job) else { return };
        entry.due.inspect(|due| _ = self.due.remove(&(*due, job)));
        if !self.courier.wait_for_room() {
            return;
        }
        if let Some(draft) = entry.draft(job, run) {
            self.courier.send(Draft { records: Some(run.job_records(job)), ..draft });
        }
    }

    fn renew(&mut self, passed: Duration, run: &Accumulator) {
        self.clock += passed;
        self.renewals =
            (self.renewals + passed.as_secs_f64() * RENEWALS_PER_SECOND).min(RENEWALS_AT_ONCE);
        if self.courier.is_behind() {
            return;
        }
        // From both ends: the jobs that were there at the start must not hold up a young one, nor
        // a stream of young ones them.
        let next = |turn| if turn % 2 == 0 { self.new.pop_last() } else { self.new.pop_first() };
        let mut turns: Vec<_> = (0..NEW_AT_ONCE).map_while(next).collect();
        while self.renewals >= 1.0 && self.due.first().is_some_and(|(due, _)| *due <= self.clock) {
            self.renewals -= 1.0;
            turns.extend(self.due.pop_first().map(|(_, job)| job));
        }
        for job in turns {
            let (Some(entry), began) = (self.jobs.get_mut(&job), Instant::now()) else { continue };
            if let Some(draft) = entry.draft(job, run) {
                self.courier.send(draft);
            }
            let rest = (self.clock.saturating_sub(entry.born) / 4).min(LONGEST_REST);
            let due = self.clock + rest.max(began.elapsed() * REST_PER_WORK);
            entry.due = Some(due);
            self.due.insert((due, job));
        }
    }

    /// Ends the stretch of every job that is still running, and waits for the courier.
    pub fn finish(mut self, run: &Accumulator) -> Result<()> {
        while let Some(&job) = self.jobs.keys().next() {
            self.end(job, run);
        }
        self.courier.finish()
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
        let (address, receipt) = (self.address.clone(), self.receipt.clone());
        Some(Draft { address, receipt, text: text?, json: json?, records: None })
    }
}
