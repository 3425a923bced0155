//! Who is there now, so that an output that begins during a run can be told.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use trident_core::model::{Header, Job, JobId, Record, Task, TaskId};

pub struct Roll {
    pub header: Header,
    /// The end of the latest sample.
    pub now: Timestamp,
    jobs: BTreeMap<JobId, Members>,
    homes: HashMap<TaskId, JobId>,
}

#[derive(Default)]
struct Members {
    job: Option<Job>,
    parts: BTreeMap<JobId, Job>,
    tasks: BTreeMap<TaskId, Task>,
}

impl Roll {
    pub fn new(header: Header) -> Self {
        Self { now: header.start, header, jobs: BTreeMap::new(), homes: HashMap::new() }
    }

    pub fn push(&mut self, record: &Record) {
        match record {
            Record::Job(job) => match (job.part_of, job.end) {
                (None, None) => self.jobs.entry(job.id).or_default().job = Some(job.clone()),
                (None, Some(_)) => {
                    for task in self.jobs.remove(&job.id).unwrap_or_default().tasks.keys() {
                        self.homes.remove(task);
                    }
                }
                (Some(whole), None) => {
                    self.jobs.entry(whole).or_default().parts.insert(job.id, job.clone());
                }
                (Some(whole), Some(_)) => {
                    self.jobs.get_mut(&whole).and_then(|members| members.parts.remove(&job.id));
                }
            },
            Record::Task(task) => {
                self.homes.insert(task.id, task.job);
                self.jobs.entry(task.job).or_default().tasks.insert(task.id, task.clone());
            }
            Record::Sample(sample) => {
                self.now = sample.end;
                for gone in sample.tasks.iter().filter(|task| task.exited) {
                    let home = self.homes.remove(&gone.task).and_then(|at| self.jobs.get_mut(&at));
                    home.and_then(|members| members.tasks.remove(&gone.task));
                }
            }
            Record::Header(_)
            | Record::Note(_)
            | Record::Gap(_)
            | Record::Marker(_)
            | Record::Profile(_)
            | Record::MpiCalls(_) => {}
        }
    }

    /// The records with which a run that began now would start.
    pub fn call(&self) -> Vec<Record> {
        let mut records =
            vec![Record::Header(Header { start: self.now, ..self.header.clone() }.into())];
        for Members { job, parts, tasks } in self.jobs.values() {
            records.extend(job.iter().chain(parts.values()).cloned().map(Record::Job));
            records.extend(tasks.values().cloned().map(Record::Task));
        }
        records
    }
}
