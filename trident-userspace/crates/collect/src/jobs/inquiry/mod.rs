//! Asks who a job is, away from the counting: a job's environment, its files and the user database
//! can each keep a reader waiting for good.

mod condor;
mod hostlist;
mod pods;
mod slurm;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User};
use procfs::process::Process;
use tokio::{sync::Semaphore, task::JoinHandle};
use trident_core::model::{Batch, Job, JobId, Scheduler};

use crate::host::{cgroup, environment::Environment};

/// A cgroup is made before its job's first process has been started: ask again after these.
const PAUSES_MS: [u64; 7] = [10, 20, 50, 100, 300, 1000, 3000];
/// So many inquiries can hang before the others must wait.
const AT_ONCE: usize = 16;
/// The processes of a job that one attempt looks at.
const PROCESSES: usize = 16;
/// The most characters kept of a name that the job could choose.
const LONGEST_NAME: usize = 128;
/// How long a sample waits for the name of a user who is new here; for one only.
const USER_WAIT: Duration = Duration::from_millis(20);
/// A user without a name is looked up again after this: the directory may have been down.
const USER_RETRY: Duration = Duration::from_mins(10);

/// Where an answer comes from. Each knows more of the job than those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Witness {
    Cgroup,
    /// A login that was put into the job.
    Session,
    Prolog,
    Step,
    /// The job's own script, ad or pod.
    Job,
}

pub struct Finding {
    pub witness: Witness,
    pub said: Batch,
}

impl From<Batch> for Finding {
    fn from(said: Batch) -> Self {
        Self { witness: Witness::Job, said }
    }
}

pub type Answer = (JobId, Finding);

/// An inquiry that is under way, until this is dropped.
pub struct Pending(JoinHandle<()>);

impl Pending {
    pub fn is_over(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.abort();
    }
}

enum UserName {
    Asked(mpsc::Receiver<Option<String>>),
    Known(String),
    Unknown(Instant),
}

pub struct Inquirer {
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
    turns: Arc<Semaphore>,
    users: HashMap<u32, UserName>,
    patience: Duration,
}

impl Default for Inquirer {
    fn default() -> Self {
        let turns = Arc::new(Semaphore::new(AT_ONCE));
        Self { answers: mpsc::channel(), turns, users: HashMap::new(), patience: Duration::ZERO }
    }
}

impl Inquirer {
    /// `None` if its scheduler has nothing to add.
    pub fn ask(&self, job: &Job, folder: &Path) -> Option<Pending> {
        let batch = job.batch.as_deref()?;
        let (ask, subject): (fn(&Path) -> Option<Finding>, PathBuf) = match batch.scheduler {
            Scheduler::Slurm => (slurm::ask, folder.into()),
            Scheduler::Htcondor => (|folder| condor::ask(folder).map(Finding::from), folder.into()),
            Scheduler::Kubernetes => {
                (|uid| pods::ask(uid).map(Finding::from), batch.id.as_ref()?.into())
            }
            _ => return None,
        };
        let (job, answers, turns) = (job.id, self.answers.0.clone(), self.turns.clone());
        Some(Pending(tokio::spawn(async move {
            for pause in PAUSES_MS {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                let (turn, subject) = (turns.clone().acquire_owned().await, subject.clone());
                let attempt = tokio::task::spawn_blocking(move || (ask(&subject), turn).0);
                let Ok(Some(finding)) = attempt.await else { continue };
                let is_final = finding.witness == Witness::Job;
                if answers.send((job, finding)).is_err() || is_final {
                    return;
                }
            }
        })))
    }

    pub fn answer(&self) -> Option<Answer> {
        self.answers.1.try_recv().ok()
    }

    /// Call once an interval.
    pub fn regain_patience(&mut self) {
        self.patience = USER_WAIT;
    }

    /// `None` if the user has no name, or none yet.
    pub fn user(&mut self, uid: u32) -> Option<String> {
        if matches!(self.users.get(&uid), Some(UserName::Unknown(at)) if at.elapsed() > USER_RETRY)
        {
            self.users.remove(&uid);
        }
        let mut patience = Duration::ZERO;
        let name = self.users.entry(uid).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            tokio::task::spawn_blocking(move || sender.send(user_name(uid)));
            patience = std::mem::take(&mut self.patience);
            UserName::Asked(receiver)
        });
        if let UserName::Asked(receiver) = name {
            let found = receiver.recv_timeout(patience).ok()?;
            *name = found.map_or_else(|| UserName::Unknown(Instant::now()), UserName::Known);
        }
        if let UserName::Known(name) = name { Some(name.clone()) } else { None }
    }
}

fn user_name(uid: u32) -> Option<String> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.name)
}

/// The first few processes in a cgroup, the oldest first: the scheduler set up that one itself.
fn processes(folder: &Path) -> Vec<Process> {
    let open = |pid: u32| Process::new(pid.cast_signed()).ok();
    let mut found: Vec<_> = cgroup::processes(folder).take(PROCESSES).filter_map(open).collect();
    found.sort_by_cached_key(|process| process.stat().map_or(u64::MAX, |stat| stat.starttime));
    found
}

fn environment(process: &Process) -> Environment {
    Environment::of(process.pid.cast_unsigned())
}

fn name(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.chars().take(LONGEST_NAME).collect())
}

/// A plausible number of CPUs or mebibytes.
fn amount(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|amount| *amount > 0)
}
