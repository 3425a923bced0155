//! What the outputs show: a report of one interval, one run, or many runs on many hosts.

mod combine;
mod imbalance;
mod job;
mod live;
mod merged;
mod pieces;
mod quality;

use jiff::Timestamp;

use super::merge::Identity;
use super::metrics::Figures;
use super::mpi::MpiReport;
use super::paths::{Calls, Overview, Scale};
use super::run::Summary;
use super::totals::{Per, Rows, TaskRow, Timeline};
use super::verdict::{Phase, Verdict};
use crate::catalog::{Catalog, Metric};
use crate::model::{Cost, Host, Job, JobId, Note, NoteCode, Place, Profile};

pub use self::imbalance::Imbalance;
pub use self::quality::Quality;

pub struct Report<'a> {
    pub per: Per,
    pub end: Timestamp,
    /// The time covered: hosts that ran at the same time count once.
    pub seconds: f64,
    pub hosts: Vec<&'a Host>,
    pub jobs: Vec<JobReport<'a>>,
    pub node: Figures<'a>,
    /// The sockets, PCIe stacks and devices, each with the name of its host.
    pub places: Vec<(&'a str, Place, Figures<'a>)>,
    /// The metrics that the user declared.
    pub own_metrics: Vec<&'a Metric>,
    /// The metrics from Intel's files, each of which has a parent.
    pub deeper_metrics: Vec<&'a Metric>,
    pub presentation: &'a crate::catalog::Presentation,
    pub notes: Vec<Note>,
    pub timeline: Timeline,
    pub cost: Option<Cost>,
    /// How many exited tasks are listed only as part of a bucket.
    pub folded: u64,
}

pub struct JobReport<'a> {
    pub job: &'a Job,
    /// What identifies the job across runs. `None` in a live report.
    pub identity: Option<&'a Identity>,
    /// The job's start and end over all its hosts, if they were seen.
    pub life: [Option<Timestamp>; 2],
    /// The job began before the collector did, so its counts begin at the run's start.
    pub began_earlier: bool,
    /// When the job's counts end.
    pub end: Timestamp,
    /// The time that the job lived while it was counted, or else the length of its runs.
    pub seconds: f64,
    pub figures: Figures<'a>,
    pub verdict: Verdict,
    /// Sorted by host and then by time. A steady job has one phase, and an interval has none.
    pub phases: Vec<Phase<'a>>,
    /// Empty for a job without parts. Otherwise the entries add up to the job.
    pub parts: Vec<PartReport<'a>>,
    /// Empty if the report is of one host.
    pub hosts: Vec<HostReport<'a>>,
    /// The job's call stacks, over all its runs and hosts. An interval has none.
    pub profile: Option<&'a Profile>,
    pub overview: Option<Overview<'a>>,
    /// Set if the job was watched with `--mpi`, except in the report of an interval.
    pub mpi: Option<MpiReport<'a>>,
    /// The formulas for the metrics of call stacks. `None` if the job ran on different CPU models.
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
    /// The job's tasks, the busiest first. Each comes with the summary that derives its figures.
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
    /// Makes a single job's report list the job's [busiest
    /// tasks](super::Accumulator::busiest_tasks).
    pub fn listing(mut self, tasks: &'a Rows) -> Self {
        for (summary, _) in self.jobs.iter_mut().flat_map(|job| &mut job.task_sources) {
            summary.rows = tasks;
        }
        self
    }

    pub fn has_many_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Sets the instructions a second of each rank, from which the network that it needs follows.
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
