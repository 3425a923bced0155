//! Looks up a job's id, user, account and requests on background threads. Reading a job's
//! environment, its files or the user database can block indefinitely, and counting must go on.

mod condor;
mod hostlist;
mod pods;
mod slurm;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};
use procfs::process::Process;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use trident_core::model::{Batch, Job, JobId, Scheduler};

use crate::host::cgroup;
use crate::host::environment::Environment;

/// A cgroup is made before its job's first process starts, so a look-up retries after these pauses.
const PAUSES_MS: [u64; 7] = [10, 20, 50, 100, 300, 1000, 3000];
/// How many look-ups may block at once before the others must wait.
const MAX_CONCURRENT: usize = 16;
/// How many of a job's processes one attempt examines.
const MAX_PROCESSES: usize = 16;
/// The most characters kept of a name that the job could choose.
const MAX_NAME_CHARS: usize = 128;
/// How long an interval waits for the name of a new user. It waits for only one user.
const USER_WAIT: Duration = Duration::from_millis(20);
/// A user without a name is looked up again after this, as the directory may have been down.
const USER_RETRY: Duration = Duration::from_mins(10);

/// Where a job's description came from. Each variant is more reliable than those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Origin {
    #[default]
    Cgroup,
    /// A login session that was adopted into the job.
    Session,
    Prolog,
    Step,
    /// The job's own script, ad or pod.
    Job,
}

pub struct Description {
    pub origin: Origin,
    pub batch: Batch,
}

pub type Answer = (JobId, Description);

/// A look-up that is under way. Dropping this cancels it.
pub struct PendingLookup(JoinHandle<()>);

impl PendingLookup {
    pub fn is_over(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for PendingLookup {
    fn drop(&mut self) {
        self.0.abort();
    }
}

enum UserName {
    Asked(mpsc::Receiver<Option<String>>),
    Known(String),
    Unknown(Instant),
}

pub struct JobLookup {
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
    permits: Arc<Semaphore>,
    users: HashMap<u32, UserName>,
    /// What is left of [`USER_WAIT`] in this interval.
    wait: Duration,
}

impl Default for JobLookup {
    fn default() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONCURRENT));
        Self { answers: mpsc::channel(), permits, users: HashMap::new(), wait: Duration::ZERO }
    }
}

impl JobLookup {
    /// Starts a look-up for `job`. `None` if its scheduler has nothing to add.
    pub fn start(&self, job: &Job, folder: &Path) -> Option<PendingLookup> {
        let batch = job.batch.as_deref()?;
        let (find, subject): (fn(&Path) -> Option<Description>, PathBuf) = match batch.scheduler {
            Scheduler::Slurm => (slurm::look_up, folder.into()),
            Scheduler::Htcondor => (condor::look_up, folder.into()),
            Scheduler::Kubernetes => (pods::look_up, batch.id.as_ref()?.into()),
            _ => return None,
        };
        let (job, answers, permits) = (job.id, self.answers.0.clone(), self.permits.clone());
        Some(PendingLookup(tokio::spawn(async move {
            for pause in PAUSES_MS {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                let (permit, subject) = (permits.clone().acquire_owned().await, subject.clone());
                let attempt = tokio::task::spawn_blocking(move || (find(&subject), permit).0);
                let Ok(Some(description)) = attempt.await else { continue };
                let is_final = description.origin == Origin::Job;
                if answers.send((job, description)).is_err() || is_final {
                    return;
                }
            }
        })))
    }

    pub fn answer(&self) -> Option<Answer> {
        self.answers.1.try_recv().ok()
    }

    pub fn begin_interval(&mut self) {
        self.wait = USER_WAIT;
    }

    /// The user's name; `None` if there is none, or if the look-up has not finished.
    pub fn user(&mut self, uid: u32) -> Option<String> {
        if matches!(self.users.get(&uid), Some(UserName::Unknown(at)) if at.elapsed() > USER_RETRY)
        {
            self.users.remove(&uid);
        }
        let mut wait = Duration::ZERO;
        let name = self.users.entry(uid).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            tokio::task::spawn_blocking(move || sender.send(user_name(uid)));
            wait = std::mem::take(&mut self.wait);
            UserName::Asked(receiver)
        });
        if let UserName::Asked(receiver) = name {
            let found = receiver.recv_timeout(wait).ok()?;
            *name = found.map_or_else(|| UserName::Unknown(Instant::now()), UserName::Known);
        }
        if let UserName::Known(name) = name { Some(name.clone()) } else { None }
    }
}

fn user_name(uid: u32) -> Option<String> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.name)
}

/// The first few processes in a cgroup. The oldest come first, as the scheduler started those.
fn processes(folder: &Path) -> Vec<Process> {
    let open = |pid: u32| Process::new(pid.cast_signed()).ok();
    let mut found: Vec<_> =
        cgroup::processes(folder).take(MAX_PROCESSES).filter_map(open).collect();
    found.sort_by_cached_key(|process| process.stat().map_or(u64::MAX, |stat| stat.starttime));
    found
}

fn environment(process: &Process) -> Environment {
    Environment::of(process.pid.cast_unsigned())
}

/// A name that the job chose, cut to a safe length.
fn name(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.chars().take(MAX_NAME_CHARS).collect())
}

/// A plausible number of CPUs or mebibytes.
fn amount(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|amount| *amount > 0)
}
