//! The jobs, parts and tasks that exist now, in a run that is being collected.
//!
//! Sources look jobs up here. A sink that starts during the run, such as the next day's recording,
//! gets from here the announcements that it has missed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Header, Interval, Job, JobId, Record, Task, TaskId};

pub struct LiveJobs {
    pub header: Header,
    /// The end of the last sample that has been [retired](Self::retire).
    pub now: Timestamp,
    /// A part has a higher id than its job.
    jobs: BTreeMap<JobId, Job>,
    tasks: BTreeMap<TaskId, Task>,
}

/// What ends with some records. It is noted apart, because a sink may take the records away.
#[derive(Default)]
pub struct Ends {
    time: Option<Timestamp>,
    jobs: BTreeSet<JobId>,
    tasks: Vec<TaskId>,
}

impl Ends {
    pub fn of(records: &[Record]) -> Self {
        let mut ends = Self::default();
        for record in records {
            match record {
                Record::Job(job) if job.end.is_some() => _ = ends.jobs.insert(job.id),
                Record::Sample(sample) => {
                    ends.time = Some(sample.end);
                    let exited = sample.tasks.iter().filter(|task| task.exited);
                    ends.tasks.extend(exited.map(|task| task.task));
                }
                _ => {}
            }
        }
        ends
    }
}

impl LiveJobs {
    /// `jobs` are those that exist from the start.
    pub fn new(header: Header, jobs: Vec<Job>) -> Self {
        let jobs = jobs.into_iter().map(|job| (job.id, job)).collect();
        Self { now: header.start, header, jobs, tasks: BTreeMap::new() }
    }

    /// Adds the jobs and tasks that `interval` announces.
    pub fn announce(&mut self, interval: &Interval) {
        self.jobs.extend(interval.started.iter().map(|job| (job.id, job.clone())));
        self.tasks.extend(interval.tasks.iter().map(|task| (task.id, task.clone())));
    }

    /// Forgets what has ended. A job takes its parts and tasks with it.
    pub fn retire(&mut self, ends: &Ends) {
        self.now = ends.time.unwrap_or(self.now);
        for task in &ends.tasks {
            self.tasks.remove(task);
        }
        let ended = ends.jobs.iter().filter_map(|job| self.jobs.remove(job));
        // One pass for all the whole jobs that have ended. A part has no tasks of its own.
        if ended.filter(|job| job.part_of.is_none()).count() > 0 {
            let has_ended = |job| ends.jobs.contains(&job);
            self.jobs.retain(|_, job| !job.part_of.is_some_and(has_ended));
            self.tasks.retain(|_, task| !has_ended(task.job));
        }
    }

    /// The job in which a thread of process `pid` was last announced. It searches all the tasks.
    pub fn job_of_pid(&self, pid: u32) -> Option<&Job> {
        self.jobs.get(&self.tasks.values().rev().find(|task| task.pid == pid && pid != 0)?.job)
    }

    /// The records with which a run that began now would start.
    pub fn opening_records(&self) -> Vec<Record> {
        let header = Record::Header(Header { start: self.now, ..self.header.clone() }.into());
        let jobs = self.jobs.values().cloned().map(Record::Job);
        let tasks = self.tasks.values().cloned().map(Record::Task);
        [header].into_iter().chain(jobs).chain(tasks).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::{header, ran, thread};

    #[test]
    fn a_job_ends_with_its_parts_and_tasks_and_a_reused_pid_names_the_new_job() {
        let job = |id, part_of| Job { id: JobId(id), part_of, ..Job::default() };
        let task = |id, pid, job| Task { job: JobId(job), ..thread(id, pid, pid, "") };
        let mut live = LiveJobs::new(header(&[]), vec![job(1, None)]);
        let mut interval = Interval {
            started: vec![job(2, None), job(3, Some(JobId(2)))],
            tasks: vec![task(1, 70, 2), task(2, 80, 2), task(3, 70, 1), task(4, 90, 1)],
            ..Interval::default()
        };
        interval.sample.tasks.push(ran(4, Vec::new(), true));
        interval.after.ended.push(Job { end: Some(live.now), ..job(2, None) });
        live.announce(&interval);
        let owners = [70, 80, 90, 99].map(|pid| live.job_of_pid(pid).map(|job| job.id.0));
        assert_eq!(owners, [Some(1), Some(2), Some(1), None]);

        live.retire(&Ends::of(&interval.into_records()));
        let left = [Record::Job(job(1, None)), Record::Task(task(3, 70, 1))];
        assert_eq!(live.opening_records()[1..], left);
    }
}
