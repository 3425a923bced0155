//! What the outputs show: a report of one interval, one run, or many runs on many hosts.

mod combine;
mod imbalance;
mod job;
mod live;
mod merged;
mod phases;
mod pieces;
mod quality;
mod shared_hosts;

use jiff::Timestamp;

use super::{
    merge::Identity,
    metrics::Figures,
    mpi::MpiReport,
    paths::{Calls, Overview, Scale},
    run::Summary,
    totals::{Per, Rows, TaskRow, Timeline},
    verdict::{Phase, Verdict},
};
use crate::{
    catalog::{Catalog, Metric},
    model::{Cost, Host, Job, JobId, Note, NoteCode, Place, Profile},
};

pub use self::{imbalance::Imbalance, quality::Quality};

pub struct Report<'a> {
    pub per: Per,
    pub end: Timestamp,
    /// The time covered: hosts that ran at the same time count once.
    pub seconds: f64,
    pub hosts: Vec<&'a Host>,
    pub jobs: Vec<JobReport<'a>>,
    pub node: Figures<'a>,
    /// Each with the name of its host.
    pub places: Vec<(&'a str, Place, Figures<'a>)>,
    /// The metrics that the user declared.
    pub own_metrics: Vec<&'a Metric>,
    /// The metrics from Intel's files, each of which has a parent.
    pub deeper_metrics: Vec<&'a Metric>,
    pub notes: Vec<Note>,
    pub timeline: Timeline,
    pub cost: Option<Cost>,
    /// How many exited tasks are listed only as part of a bucket.
    pub folded: u64,
}

pub struct JobReport<'a> {
    pub job: &'a Job,
    /// What joined its runs. `None` in a live report.
    pub identity: Option<&'a Identity>,
    /// Its own start and end, over all its hosts, where they were seen.
    pub life: [Option<Timestamp>; 2],
    /// It was there before the collector, so its counts start at the run's start.
    pub began_earlier: bool,
    /// The end of its counts.
    pub end: Timestamp,
    /// The time that it lived while it was counted, or else that of the runs that it was in.
    pub seconds: f64,
    pub figures: Figures<'a>,
    pub verdict: Verdict,
    /// In the order of time, host by host. A steady job has one, and an interval none.
    pub phases: Vec<Phase<'a>>,
    /// They add up to the job, if it has any.
    pub parts: Vec<PartReport<'a>>,
    /// Empty if the report is of one host.
    pub hosts: Vec<HostReport<'a>>,
    /// Its call paths, over all its runs and hosts. An interval has none.
    pub profile: Option<&'a Profile>,
    pub overview: Option<Overview<'a>>,
    /// If it was watched with `--mpi`. An interval has none.
    pub mpi: Option<MpiReport<'a>>,
    /// What gives its call paths their metrics. `None` if it ran on CPUs that differ.
    formulas: Option<(&'a Catalog, &'a Host)>,
    task_sources: Vec<(Summary<'a>, JobId)>,
}

pub struct PartReport<'a> {
    pub part: &'a Job,
    pub seconds: f64,
    pub figures: Figures<'a>,
    pub verdict: Verdict,
}

/// A job on one of its hosts.
pub struct HostReport<'a> {
    pub name: &'a str,
    pub seconds: f64,
    pub figures: Figures<'a>,
}

impl<'a> JobReport<'a> {
    /// The busiest first, each with the summary that has its host and derives its figures.
    pub fn tasks(&self) -> Vec<(Summary<'a>, &'a TaskRow)> {
        let rows = |&(summary, job): &(Summary<'a>, JobId)| {
            summary.tasks(job).into_iter().map(move |row| (summary, row))
        };
        let mut tasks: Vec<_> = self.task_sources.iter().flat_map(rows).collect();
        tasks.sort_by(|a, b| b.1.cpu_seconds.total_cmp(&a.1.cpu_seconds));
        tasks
    }

    /// Builds the tree of the job's call stacks. It is as large as the profile, so it is not kept.
    pub fn calls(&self) -> Option<Calls<'a>> {
        let profile = self.profile?;
        Some(Calls::new(profile, Scale::new(profile, self.figures.cpu_seconds, self.formulas)))
    }
}

impl<'a> Report<'a> {
    /// Of one job, with its [busiest tasks](Accumulator::busiest_tasks) in place of all.
    pub fn listing(mut self, tasks: &'a Rows) -> Self {
        for (summary, _) in self.jobs.iter_mut().flat_map(|job| &mut job.task_sources) {
            summary.rows = tasks;
        }
        self
    }

    pub fn has_many_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Asks what network each MPI job needs if a rank runs so many instructions a second.
    pub fn set_processor_speed(&mut self, speed: f64) {
        for mpi in self.jobs.iter_mut().filter_map(|job| job.mpi.as_mut()) {
            mpi.processor_speed = Some(speed);
        }
        if self.jobs.iter().all(|job| job.mpi.is_none()) {
            let text = "--processor-speed needs the MPI calls of a whole run recorded with --mpi.";
            self.notes.push(Note::new(NoteCode::NoMpi, text));
        }
    }
}
