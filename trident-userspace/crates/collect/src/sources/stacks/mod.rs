//! `--stacks`: turns the kernel program's copies of stacks into each job's call paths.
//!
//! Two threads do the work, so that a job's slow files never delay the counting. The [`sampler`]
//! unwinds each copy into addresses within binaries, and [`profiles`] has the addresses named.

mod backlog;
mod binaries;
mod names;
mod processes;
mod profiles;
mod sampler;
mod tally;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::Notify;
use trident_core::model::{AfterSample, Interval, Job, JobId, Note, NoteCode};

use self::profiles::NamedProfile;
pub use self::sampler::Feed;
use self::sampler::{Command, JOB_END_TIMEOUT};
use crate::sources::owners::OwnerMap;
use crate::sources::process::Watch;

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

    /// Asks for the paths of the jobs that are due, and adds those that have been named. A job's end
    /// must follow its last paths, so it is held back until then. Call before an owner is reused.
    pub fn cut(
        &mut self,
        owner_map: OwnerMap,
        Interval { sample, after, .. }: &mut Interval,
        last: bool,
    ) {
        let now = Instant::now();
        let mut due = Vec::new();
        for (job, _) in &sample.jobs {
            let last_requested = self.last_requested.entry(*job).or_insert(now);
            if last || now - *last_requested >= PROFILE_INTERVAL || !owner_map.live.contains(job) {
                *last_requested = now;
                due.push(*job);
            }
        }
        for job in after.ended.extract_if(.., |job| job.part_of.is_none()) {
            due.push(job.id);
            self.delayed_ends.insert(job.id, (job, now));
        }
        self.command(Command::Cut(
            sampler::Cut { time: owner_map.time, owner_map, due, last }.into(),
        ));
        self.take(after, last);
    }

    /// Resolves when [`Self::take`] may have new records.
    pub async fn answered(&self) {
        self.answered.notified().await;
    }

    /// Adds the finished profiles, and the ends that waited for them. After the `last` interval it
    /// waits for all.
    pub fn take(&mut self, out: &mut AfterSample, last: bool) {
        let deadline = Instant::now() + if last { RUN_END_TIMEOUT } else { Duration::ZERO };
        let is_late = loop {
            match self.named.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(named) => self.accept(named, out),
                Err(error) => break last && error == mpsc::RecvTimeoutError::Timeout,
            }
        };
        let has_timed_out =
            |_: &JobId, (_, since): &mut (Job, Instant)| last || since.elapsed() > JOB_END_TIMEOUT;
        let ends: Vec<_> = self.delayed_ends.extract_if(.., has_timed_out).collect();
        if is_late || !ends.is_empty() {
            let text =
                "Reading symbols took too long, so the last call paths of a job are missing.";
            out.notes.push(Note::new(NoteCode::PathsLate, text));
        }
        for (id, (job, _)) in ends {
            self.last_requested.remove(&id);
            out.ended.push(job);
        }
    }

    fn accept(
        &mut self,
        NamedProfile { profile, is_final, child_cpu }: NamedProfile,
        out: &mut AfterSample,
    ) {
        let job = profile.job;
        self.child_cpu = child_cpu;
        if self.last_requested.contains_key(&job) && !profile.weights.is_empty() {
            out.profiles.push(profile);
        }
        if is_final {
            self.last_requested.remove(&job);
            out.ended.extend(self.delayed_ends.remove(&job).map(|(job, _)| job));
        }
    }
}
