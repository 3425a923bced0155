//! A batch node whose records are built by hand. Each job takes one fault in every millisecond of
//! CPU time.

use std::time::Duration;

use jiff::Timestamp;

use super::accumulator;
use crate::analysis::example::{SECOND, group, header, ran, reading, scheduler, thread};
use crate::analysis::{Accumulator, Figures, Per};
use crate::model::{Batch, Job, JobId, Place, Reading, Record, Sample, Scheduler, Task, usage};

pub struct Node {
    pub run: Accumulator,
    pub records: Vec<Record>,
    pub now: Timestamp,
    pub seconds: i64,
}

/// The readings of a job that was alive, and on a CPU, for so many milliseconds.
fn readings(alive: i64, cpu: i64) -> Vec<Reading> {
    let [alive_ns, cpu_ns] = [alive, cpu].map(|ms| ms * 1_000_000);
    let (life, span) = (alive_ns.unsigned_abs(), cpu_ns.unsigned_abs());
    vec![
        reading(&scheduler(), span, span, &[cpu_ns, 0, 0, 0, 0]),
        reading(&group("software", 0, &["page-faults"]), span, span, &[cpu]),
        reading(&group(usage::PMU, 99, &[usage::ELAPSED]), life, life, &[alive_ns]),
    ]
}

pub fn faults(figures: &Figures) -> f64 {
    super::count(figures, "page-faults").0.unwrap().number()
}

impl Node {
    pub fn new(host: &str, second: u64) -> Self {
        let groups = readings(0, 0);
        let mut header = header(&groups.iter().map(|read| &read.group).collect::<Vec<_>>());
        header.host.name = host.into();
        header.start += Duration::from_secs(second);
        header.node_groups = vec![group("net", 0, &["ticks"])];
        let run = accumulator(Per::Process).with_timelines();
        let mut node = Self { run, records: Vec::new(), now: header.start, seconds: 0 };
        node.push(Record::Header(header.into()));
        node
    }

    pub fn push(&mut self, record: Record) {
        self.run.push(&record);
        self.records.push(record);
    }

    /// Slurm's job `number`, which has one process with the same `id` as the job.
    pub fn start(&mut self, id: u64, number: u64) -> Job {
        let batch =
            Batch { scheduler: Scheduler::Slurm, id: Some(number.to_string()), ..Batch::default() };
        let job = Job {
            id: JobId(id),
            name: format!("job_{number}"),
            cgroup: Some(format!("/job_{number}")),
            start: Some(self.now),
            batch: Some(batch.into()),
            ..Job::default()
        };
        self.push(Record::Job(job.clone()));
        let pid = id.try_into().unwrap();
        self.push(Record::Task(Task { job: job.id, ..thread(id, pid, pid, &job.name) }));
        job
    }

    pub fn part(&mut self, id: u64, job: &Job, name: &str) {
        let (id, part_of) = (JobId(id), Some(job.id));
        self.push(Record::Job(Job { id, part_of, name: name.into(), ..Job::default() }));
    }

    pub fn end(&mut self, job: &Job) {
        self.push(Record::Job(Job { end: Some(self.now), ..job.clone() }));
    }

    /// Adds a sample. Each job and part is given as its id, its milliseconds alive, and its
    /// milliseconds on a CPU. In its nth second, the node counts n ticks.
    pub fn second(&mut self, jobs: &[(u64, i64, i64)], parts: &[(u64, i64, i64)]) {
        self.now += Duration::from_secs(1);
        self.seconds += 1;
        let row = |&(id, alive, cpu): &_| (JobId(id), readings(alive, cpu));
        let task = |&(id, _, cpu): &_| ran(id, readings(0, cpu)[..2].to_vec(), false);
        let ticks = reading(&group("net", 0, &["ticks"]), SECOND, SECOND, &[self.seconds]);
        self.push(Record::Sample(Sample {
            end: self.now,
            length: Duration::from_secs(1),
            jobs: jobs.iter().map(row).collect(),
            parts: parts.iter().map(row).collect(),
            tasks: jobs.iter().map(task).collect(),
            node: vec![(Place::Node, vec![ticks])],
            cost: None,
        }));
    }
}
