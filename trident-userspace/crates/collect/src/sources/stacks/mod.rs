//! `--stacks`: turns the kernel program's copies of stacks into each job's call paths.
//!
//! Two threads do the work, so that a job's slow files never delay the counting. The [`sampler`]
//! unwinds each copy into addresses within binaries, and [`profiles`] has the addresses named.

mod address_space;
mod backlog;
mod binaries;
mod names;
mod page_requests;
mod processes;
mod profiles;
mod sampler;
mod site;
mod tally;
mod walk;

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::Notify;
use trident_core::model::{Job, JobId, Note, NoteCode, Record, Sample};

pub use self::sampler::Feed;
use self::{
    profiles::NamedProfile,
    sampler::{Command, JOB_END_TIMEOUT},
};
use crate::sources::{
    process::Watch,
    seating::{OwnerMap, whole_job},
};

/// How often a running job's call paths are named and recorded.
const PROFILE_INTERVAL: Duration = Duration::from_secs(10);
/// How long the end of the run waits for the last call paths.
const RUN_END_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Stacks {
    commands: mpsc::Sender<Command>,
    wakeup: Arc<OwnedFd>,
    named: mpsc::Receiver<NamedProfile>,
    answered: Arc<Notify>,
    /// When each live job's call paths were last requested.
    last_requested: HashMap<JobId, Instant>,
    /// The end records that must follow their job's last profile, and when each began to wait.
    delayed_ends: BTreeMap<JobId, (Job, Instant)>,
    /// The CPU time of the process that reads symbols.
    pub child_cpu: Duration,
}

impl Stacks {
    pub fn start(feed: Feed, watches: Vec<Watch>, event: String) -> Result<Self> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((commands, received), (profile_sender, named)) = (mpsc::channel(), mpsc::channel());
        let (batch_sender, batches) = mpsc::sync_channel(1);
        let answered = Arc::new(Notify::new());
        let (woken, notify) = (wakeup.clone(), answered.clone());
        let unwind = move || sampler::run(feed, watches, (&received, &woken), batch_sender);
        thread::Builder::new().name("unwinder".to_owned()).spawn(unwind)?;
        thread::Builder::new().name("namer".to_owned()).spawn(move || {
            profiles::run(&event, &batches, |profile| {
                let _ = profile_sender.send(profile);
                notify.notify_one();
            });
        })?;
        let (last_requested, delayed_ends, child_cpu) = Default::default();
        Ok(Self { commands, wakeup, named, answered, last_requested, delayed_ends, child_cpu })
    }

    /// Starts the profile. Earlier traces are discarded.
    pub fn begin(&self) {
        self.command(Command::Begin(sys::monotonic()));
    }

    /// Adds the rings of CPUs that have come online.
    pub fn add(&self, watches: Vec<Watch>) {
        self.command(Command::Watch(watches));
    }

    fn command(&self, command: Command) {
        let _ = self.commands.send(command);
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }

    /// Ends the interval of `sample`. `ends` has the jobs that ended in it. Must be called before
    /// an owner is reused for another cgroup.
    pub fn cut(&mut self, owner_map: OwnerMap, sample: &Sample, ends: &[Record], last: bool) {
        let now = Instant::now();
        let mut due = Vec::new();
        for (job, _) in &sample.jobs {
            let last_requested = self.last_requested.entry(*job).or_insert(now);
            if last || now - *last_requested >= PROFILE_INTERVAL || !owner_map.live.contains(job) {
                *last_requested = now;
                due.push(*job);
            }
        }
        due.extend(ends.iter().filter_map(whole_job).map(|job| job.id));
        self.command(Command::Cut(sampler::Cut { time: sys::monotonic(), owner_map, due, last }));
    }

    /// Removes the end records of whole jobs from `ends`. [`Self::take`] returns them later.
    pub fn hold(&mut self, ends: &mut Vec<Record>) {
        for job in ends.iter().filter_map(whole_job) {
            self.delayed_ends.insert(job.id, (job.clone(), Instant::now()));
        }
        ends.retain(|end| whole_job(end).is_none());
    }

    /// Resolves when [`Self::take`] may have new records.
    pub async fn answered(&self) {
        self.answered.notified().await;
    }

    /// Returns the finished profiles, and the end records that were waiting for them. After the
    /// `last` interval, waits for all of them.
    pub fn take(&mut self, last: bool) -> Vec<Record> {
        let deadline = Instant::now() + if last { RUN_END_TIMEOUT } else { Duration::ZERO };
        let mut records = Vec::new();
        let is_late = loop {
            match self.named.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(named) => self.accept(named, &mut records),
                Err(error) => break last && error == mpsc::RecvTimeoutError::Timeout,
            }
        };
        let has_timed_out =
            |_: &JobId, (_, since): &mut (Job, Instant)| last || since.elapsed() > JOB_END_TIMEOUT;
        let ends: Vec<_> = self.delayed_ends.extract_if(.., has_timed_out).collect();
        if is_late || !ends.is_empty() {
            let text =
                "Reading symbols took too long, so the last call paths of a job are missing.";
            records.push(Record::Note(Note::new(NoteCode::PathsLate, text)));
        }
        for (id, (job, _)) in ends {
            self.last_requested.remove(&id);
            records.push(Record::Job(job));
        }
        records
    }

    fn accept(&mut self, named: NamedProfile, out: &mut Vec<Record>) {
        let NamedProfile { profile, is_final, child_cpu } = named;
        let job = profile.job;
        self.child_cpu = child_cpu;
        if self.last_requested.contains_key(&job) && !profile.weights.is_empty() {
            out.push(Record::Profile(profile.into()));
        }
        if is_final {
            self.last_requested.remove(&job);
            out.extend(self.delayed_ends.remove(&job).map(|(job, _)| Record::Job(job)));
        }
    }
}
