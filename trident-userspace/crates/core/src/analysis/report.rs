//! What the outputs show: of one interval, one run, or many runs on many hosts.

use jiff::Timestamp;

use super::{
    Figures, Identity, PartReport, Per, Phase, Summary, TaskRow, Timeline, Verdict, ledger::Places,
    mpi::MpiReport, paths::Overview,
};
use crate::{
    catalog::{Catalog, Metric, MissingPmu, Presentation, Scope, Table},
    model::{Cost, Host, Job, JobId, Note, NoteCode, Place, Profile, Value, sched},
};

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
    pub presentation: &'a Presentation,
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
    pub(super) formulas: Option<(&'a Catalog, &'a Host)>,
    pub(super) task_sources: Vec<(Summary<'a>, JobId)>,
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
}

impl Report<'_> {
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

impl<'a> Summary<'a> {
    fn cpu_table(self) -> &'a Table {
        self.run.catalog.table(self.host().model.as_deref())
    }

    pub(super) fn deeper_metrics(self) -> impl Iterator<Item = &'a Metric> {
        self.cpu_table().metrics.iter().filter(|metric| metric.parent.is_some())
    }

    /// The node's figures. One that lacks for want of a PMU says so, rather than name an event.
    pub fn explained_node(self) -> Figures<'a> {
        self.explain(self.node())
    }

    fn explain(self, mut node: Figures<'a>) -> Figures<'a> {
        let table = self.cpu_table();
        let Some(missing) = self.notes().iter().find(|note| note.code == NoteCode::NoUncore) else {
            return node;
        };
        for metric in table.metrics.iter().filter(|metric| metric.scope == Scope::Node) {
            let events = metric.formula.preferred_events().into_iter();
            let mut pmus = events.filter_map(|id| table.events.get(id.0)?.pmu.as_deref());
            if let Some(family) = pmus.find(|own| missing.text.contains(&MissingPmu(own).fact()))
                && let Some(Value::Absent(reason)) = node.metrics.get_mut(&metric.name)
            {
                *reason = MissingPmu(family).reason().into();
            }
        }
        node
    }
}

impl<'a> Summary<'a> {
    /// A report of no job, and of a node with these `places`.
    pub(super) fn report_of(self, places: &Places) -> Report<'a> {
        let host = self.host();
        Report {
            per: self.per(),
            end: self.end(),
            seconds: self.seconds(),
            hosts: vec![host],
            jobs: Vec::new(),
            node: self.explain(self.node_of(places)),
            places: self
                .places_of(places)
                .map(|(at, figures)| (&*host.name, at, figures))
                .collect(),
            own_metrics: self.own_metrics().collect(),
            deeper_metrics: self.deeper_metrics().collect(),
            presentation: self.run.catalog.presentation(),
            notes: self.notes().to_vec(),
            timeline: self.timeline().clone(),
            cost: self.cost(),
            folded: self.folded,
        }
    }

    /// `node` is that of the whole summary.
    pub(super) fn job_report(self, job: &'a Job, node: &Figures) -> JobReport<'a> {
        self.job_totals(job, node).located().with_mpi(
            self.ledger.mpi.get(&job.id),
            &self.run.catalog,
            |_| self.host(),
        )
    }

    /// The same without the look at its call paths and ranks, which may be many.
    pub(super) fn job_totals(self, job: &'a Job, node: &Figures) -> JobReport<'a> {
        let during = if self.alone { None } else { self.node_during(job.id) };
        let node = during.as_ref().unwrap_or(node);
        let figures = self.figures_beside(&self.ledger.jobs[&job.id], || node.metrics.clone());
        let phases = self.phases(job.id);
        let part = |part: (_, f64, _)| {
            let time = (1, part.1);
            PartReport::new(part, node, time)
        };
        let start = self.run.header.as_ref().map(|header| header.start);
        JobReport {
            job,
            identity: None,
            life: [job.start, job.end],
            began_earlier: self.run.job_layout.has_elapsed()
                && start.is_some_and(|start| began_earlier(job, start)),
            end: job.end.map_or(self.end(), |end| end.min(self.end())),
            seconds: self.job_seconds(job.id),
            verdict: self.case(job.id, &figures, node).verdict(&phases),
            phases,
            figures,
            parts: self.parts(job.id, node).into_iter().map(part).collect(),
            hosts: Vec::new(),
            profile: self.ledger.profiles.get(&job.id),
            overview: None,
            mpi: None,
            formulas: Some((&self.run.catalog, self.host())),
            task_sources: vec![(self, job.id)],
        }
    }

    pub fn job_count(self) -> usize {
        self.ledger.jobs.len()
    }

    /// A report of at most so many jobs: those that kept the most CPUs busy.
    pub fn busiest(self, most: usize) -> Report<'a> {
        let busy = |id: &JobId| {
            let used = self.run.job_layout.seconds(&self.ledger.jobs[id], sched::CPU_TIME);
            used.unwrap_or(0.0) / self.job_seconds(*id).max(self.seconds())
        };
        let mut jobs: Vec<_> = self.ledger.jobs.keys().map(|id| (busy(id), id)).collect();
        if jobs.len() > most {
            jobs.sort_by(|a, b| b.0.total_cmp(&a.0));
            jobs.truncate(most);
        }
        let mut report = self.report_of(&self.ledger.node);
        let jobs = jobs.iter().filter_map(|(_, id)| self.run.jobs.get(id));
        report.jobs = jobs.map(|job| self.job_report(job, &report.node)).collect();
        report
    }
}

impl<'a> From<Summary<'a>> for Report<'a> {
    fn from(summary: Summary<'a>) -> Self {
        summary.busiest(usize::MAX)
    }
}

/// Whether a job that was found in a cgroup was there before a run's `start`.
pub(super) fn began_earlier(job: &Job, start: Timestamp) -> bool {
    job.cgroup.is_some()
        && job.start.is_none_or(|own| own.as_millisecond() < start.as_millisecond())
}
