//! `--stacks`: from the kernel's copies of stacks to each job's call paths.
//!
//! Two threads do it, so that no job's file can hold up the counting. The [`sampler`] unwinds each
//! copy to addresses within binaries, and [`profiles`] has those named.

mod backlog;
mod binaries;
mod names;
mod processes;
mod profiles;
mod sampler;
mod space;
mod tally;
mod walk;
mod wanted;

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
use trident_core::model::{AfterSample, Interval, Job, JobId, Note, NoteCode};

pub use self::sampler::Feed;
use self::{profiles::Answer, sampler::Order};
use crate::sources::{owners::OwnerMap, process::Watch};

/// How often a running job's paths are handed on.
const EVERY: Duration = Duration::from_secs(10);
/// How long the end of a job waits for its last paths, and the end of the run for all.
const JOB_PATIENCE: Duration = Duration::from_secs(30);
const LAST_PATIENCE: Duration = Duration::from_mins(1);

pub struct Stacks {
    orders: mpsc::Sender<Order>,
    bell: Arc<OwnedFd>,
    answers: mpsc::Receiver<Answer>,
    answered: Arc<Notify>,
    /// When each live job's paths were last asked for.
    asked: HashMap<JobId, Instant>,
    /// The ends of jobs, which must follow their paths, and since when they wait.
    held: BTreeMap<JobId, (Job, Instant)>,
    /// The CPU time of the process that reads symbols.
    pub child_cpu: Duration,
}

impl Stacks {
    pub fn start(feed: Feed, watches: Vec<Watch>, event: String) -> Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((orders, ordered), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let (batch, batches) = mpsc::sync_channel(1);
        let answered = Arc::new(Notify::new());
        let (rung, notify) = (bell.clone(), answered.clone());
        thread::Builder::new()
            .name("unwinder".to_owned())
            .spawn(move || sampler::run(feed, watches, (&ordered, &rung), batch))?;
        thread::Builder::new().name("namer".to_owned()).spawn(move || {
            profiles::run(&event, &batches, |own| {
                let _ = answer.send(own);
                notify.notify_one();
            });
        })?;
        let (asked, held) = Default::default();
        Ok(Self { orders, bell, answers, answered, asked, held, child_cpu: Duration::ZERO })
    }

    /// Takes the traces from now on.
    pub fn begin(&self) {
        self.order(Order::Begin(sys::monotonic()));
    }

    /// For CPUs that have come online.
    pub fn add(&self, watches: Vec<Watch>) {
        self.order(Order::Watch(watches));
    }

    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Asks for the paths of the jobs that are due, and adds those that have been named. A job's end
    /// must follow its last paths, so it is held back until then. Call before an owner is reused.
    pub fn cut(
        &mut self,
        seating: OwnerMap,
        Interval { sample, after, .. }: &mut Interval,
        last: bool,
    ) {
        let now = Instant::now();
        let mut due = Vec::new();
        for (job, _) in &sample.jobs {
            let asked = self.asked.entry(*job).or_insert(now);
            if last || now - *asked >= EVERY || !seating.live.contains(job) {
                *asked = now;
                due.push(*job);
            }
        }
        for job in after.ended.extract_if(.., |job| job.part_of.is_none()) {
            due.push(job.id);
            self.held.insert(job.id, (job, now));
        }
        self.order(Order::Cut(sampler::Cut { time: sys::monotonic(), seating, due, last }.into()));
        self.take(after, last);
    }

    /// Returns when [`Self::take`] may have something.
    pub async fn answered(&self) {
        self.answered.notified().await;
    }

    /// The paths that have been named, and the ends that waited for them. After the `last` cut it
    /// waits for all.
    pub fn take(&mut self, out: &mut AfterSample, last: bool) {
        let deadline = Instant::now() + if last { LAST_PATIENCE } else { Duration::ZERO };
        let is_late = loop {
            match self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(answer) => self.accept(answer, out),
                Err(error) => break last && error == mpsc::RecvTimeoutError::Timeout,
            }
        };
        let given_up =
            |_: &JobId, (_, since): &mut (Job, Instant)| last || since.elapsed() > JOB_PATIENCE;
        let ends: Vec<_> = self.held.extract_if(.., given_up).collect();
        if is_late || !ends.is_empty() {
            let text =
                "Reading symbols took too long, so the last call paths of a job are missing.";
            out.notes.push(Note::new(NoteCode::PathsLate, text));
        }
        for (id, (job, _)) in ends {
            self.asked.remove(&id);
            out.ended.push(job);
        }
    }

    fn accept(&mut self, Answer { profile, is_final, child_cpu }: Answer, out: &mut AfterSample) {
        let job = profile.job;
        self.child_cpu = child_cpu;
        if self.asked.contains_key(&job) && !profile.weights.is_empty() {
            out.profiles.push(profile);
        }
        if is_final {
            self.asked.remove(&job);
            out.ended.extend(self.held.remove(&job).map(|(job, _)| job));
        }
    }
}
