//! Reports of a live run: of its latest interval, of all of it so far, or of one job alone.

use indexmap::IndexSet;

use super::job::{JobBuilder, JobRun};
use super::{JobReport, Report};
use crate::analysis::metrics::Figures;
use crate::analysis::mpi::MpiReport;
use crate::analysis::run::{Accumulator, Summary, began_earlier};
use crate::analysis::totals::{Key, Places, Snapshot};
use crate::analysis::verdict::Bottleneck;
use crate::model::{Job, JobId, sched};

impl<'a> Summary<'a> {
    /// A report without jobs, of a node that counted `places`.
    fn report_of(self, places: &Places) -> Report<'a> {
        let (host, metrics) = (self.host(), self.cpu_table().metrics.iter());
        let with_host = |(at, figures)| (&*host.name, at, figures);
        Report {
            per: self.run.table.tasks.per,
            end: self.end(),
            seconds: self.seconds(),
            hosts: vec![host],
            jobs: Vec::new(),
            node: self.explain(self.node_of(places)),
            places: self.places_of(places).map(with_host).collect(),
            own_metrics: metrics.clone().filter(|metric| metric.origin.is_some()).collect(),
            deeper_metrics: metrics.filter(|metric| metric.parent.is_some()).collect(),
            presentation: self.run.catalog.presentation(),
            notes: self.run.notes().to_vec(),
            timeline: self.timeline().clone(),
            cost: self.totals.cost,
            folded: self.folded,
        }
    }

    fn job_report(self, job: &'a Job, node: &Figures) -> JobReport<'a> {
        let calls = self.totals.mpi.get(&job.id);
        let mpi = calls.map(|calls| MpiReport::new(calls, &self.run.catalog, |_| self.host()));
        self.build_job(job, node).with_overview().with_mpi(mpi)
    }

    /// `node` has the node's figures over the whole summary.
    fn build_job(self, job: &'a Job, node: &Figures) -> JobReport<'a> {
        let during = if self.hides_other_jobs { None } else { self.node_during(job.id) };
        let node = during.as_ref().unwrap_or(node);
        let header = self.run.header.as_ref().filter(|_| self.run.job_layout.has_elapsed());
        let builder = JobBuilder {
            runs: &[JobRun { summary: self, job, segment: None }],
            nodes: &[node],
            node,
            identity: None,
            life: [job.start, job.end],
            began_earlier: header.is_some_and(|header| began_earlier(job, header.start)),
            end: job.end.map_or(self.end(), |end| end.min(self.end())),
            profile: self.totals.profiles.get(&job.id),
            has_many_hosts: false,
            lists_tasks: true,
        };
        builder.build(&mut IndexSet::new())
    }

    pub fn job_count(self) -> usize {
        self.totals.jobs.len()
    }

    /// A report of the `most` jobs that kept the most CPUs busy.
    pub fn busiest(self, most: usize) -> Report<'a> {
        let busy = |id: &JobId| {
            let used = self.run.job_layout.seconds(&self.totals.jobs[id], sched::CPU_TIME);
            used.unwrap_or(0.0) / self.job_seconds(*id).max(self.seconds())
        };
        let mut jobs: Vec<_> = self.totals.jobs.keys().map(|id| (busy(id), id)).collect();
        if jobs.len() > most {
            jobs.sort_by(|a, b| b.0.total_cmp(&a.0));
            jobs.truncate(most);
        }
        let mut report = self.report_of(&self.totals.node);
        let jobs = jobs.iter().filter_map(|(_, id)| self.run.table.jobs.get(id));
        report.jobs = jobs.map(|job| self.job_report(job, &report.node)).collect();
        report
    }
}

impl<'a> From<Summary<'a>> for Report<'a> {
    fn from(summary: Summary<'a>) -> Self {
        summary.busiest(usize::MAX)
    }
}

impl Accumulator {
    /// Reports on one job for its owner, with the node's figures during its lifetime. The result
    /// is `None` before the job's first sample, and from the first sample after its end.
    pub fn job_report(&self, id: JobId) -> Option<Report<'_>> {
        let (job, [first, last]) = self.live_job(id)?;
        let (summary, mut report) = self.between(first, last);
        let mut job_report = summary.job_report(job, &report.node);
        job_report.end = job_report.end.min(last.end);
        (report.end, report.jobs, report.cost) = (last.end, vec![job_report], None);
        report.notes = self.job_notes(first);
        report.timeline = self.job_timeline(job, first);
        report.folded = summary.rows.get(&(id, Key::Folded)).map_or(0, |row| row.folded);
        Some(report)
    }

    /// The bottleneck that [`Self::job_report`] would give, at less cost.
    pub fn bottleneck(&self, id: JobId) -> Option<Bottleneck> {
        let (job, [first, last]) = self.live_job(id)?;
        let (summary, report) = self.between(first, last);
        Some(summary.build_job(job, &report.node).verdict.bottleneck)
    }

    fn between(&self, first: &Snapshot, last: &Snapshot) -> (Summary<'_>, Report<'_>) {
        let delta = last.since(first, &self.node_layout);
        let summary = Summary { length: delta.length, hides_other_jobs: true, ..self.summary() };
        (summary, summary.report_of(&delta.node))
    }
}
