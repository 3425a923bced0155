//! The JSON output as a script would read it, declared apart from the code that writes it.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::Deserialize;
use serde_json::Value;

use crate::mpi::Mpi;

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Line {
    Header(Value),
    Interval(Report),
    Summary(Report),
}

/// An interval or the summary.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub time: String,
    pub seconds: f64,
    pub jobs: Vec<Job>,
    #[serde(default)]
    pub node: Value,
    #[serde(default)]
    pub quality: Value,
}

#[derive(Debug, Deserialize)]
pub struct Job {
    pub name: String,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    usage: Usage,
    #[serde(default)]
    pub tasks: Vec<Task>,
    pub verdict: Verdict,
    #[serde(default)]
    pub phases: Vec<Phase>,
    pub seconds: Option<f64>,
    pub id: Option<String>,
    pub scheduler: Option<String>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub account: Option<String>,
    #[serde(default)]
    pub requests: Value,
    pub start: Option<String>,
    pub end: Option<String>,
    #[serde(default)]
    pub parts: Vec<Job>,
    mpi: Option<Mpi>,
}

#[derive(Debug, Deserialize)]
pub struct Verdict {
    pub bottleneck: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct Phase {
    pub seconds: f64,
    pub verdict: Verdict,
}

#[derive(Debug, Deserialize)]
pub struct Task {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: String,
    #[serde(default)]
    pub exited: bool,
    #[serde(default)]
    pub estimated: bool,
    #[serde(default)]
    pub bucket: bool,
    #[serde(flatten)]
    usage: Usage,
}

/// The fields that jobs and tasks have in common.
#[derive(Debug, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub run_queue_seconds: f64,
    /// Not measured without root.
    pub io_wait_seconds: Option<f64>,
    pub counters: BTreeMap<String, Option<i64>>,
    #[serde(default)]
    pub estimates: BTreeMap<String, Option<f64>>,
    pub metrics: BTreeMap<String, Option<f64>>,
}

impl Report {
    #[track_caller]
    pub fn only_job(&self) -> &Job {
        let [job] = &self.jobs[..] else { panic!("{} jobs instead of one", self.jobs.len()) };
        job
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> &Job {
        let job = self.jobs.iter().find(|job| job.name == name);
        job.unwrap_or_else(|| panic!("no job {name} in {:?}", self.jobs))
    }

    /// The text of the note with this code.
    pub fn note(&self, code: &str) -> Option<&str> {
        let notes = self.quality["notes"].as_array()?;
        notes.iter().find(|note| note["code"] == code)?["text"].as_str()
    }
}

impl Job {
    #[track_caller]
    pub fn mpi(&self) -> &Mpi {
        self.mpi.as_ref().unwrap_or_else(|| panic!("{} has no \"mpi\"", self.name))
    }

    /// The task with this tid, or the process with this pid.
    #[track_caller]
    pub fn task(&self, id: u32) -> &Task {
        self.only_task(&id.to_string(), |task| task.tid.or(task.pid) == Some(id))
    }

    #[track_caller]
    pub fn task_named(&self, comm: &str) -> &Task {
        self.only_task(comm, |task| task.comm == comm)
    }

    #[track_caller]
    fn only_task(&self, what: &str, wanted: impl Fn(&Task) -> bool) -> &Task {
        let found: Vec<_> = self.tasks.iter().filter(|task| wanted(task)).collect();
        let [task] = found[..] else {
            let some: Vec<_> = self.tasks.iter().take(20).map(|t| (t.tid, &t.comm)).collect();
            panic!("{} tasks are {what:?}; {} has {some:?}", found.len(), self.name)
        };
        task
    }
}

impl Usage {
    /// The count of an event that must have been measured.
    #[track_caller]
    pub fn count(&self, event: &str) -> i64 {
        let count = self.counters.get(event).copied().flatten();
        count.unwrap_or_else(|| panic!("{event} was not measured: {:?}", self.counters))
    }

    #[track_caller]
    pub fn faults(&self) -> i64 {
        self.count("page-faults")
    }
}

impl Deref for Job {
    type Target = Usage;

    fn deref(&self) -> &Usage {
        &self.usage
    }
}

impl Deref for Task {
    type Target = Usage;

    fn deref(&self) -> &Usage {
        &self.usage
    }
}
