//! A job's parts, and the rest of it that is in none of them.

use std::sync::LazyLock;

use super::{Figures, Summary, Verdict, cells::Cells, verdict::Case};
use crate::model::{Job, JobId};

static REST: LazyLock<Job> = LazyLock::new(|| Job { name: "[rest]".into(), ..Job::default() });

pub struct PartReport<'a> {
    pub part: &'a Job,
    pub seconds: f64,
    pub figures: Figures<'a>,
    pub verdict: Verdict,
}

impl<'a> PartReport<'a> {
    /// `host_seconds` is summed over its `hosts`.
    pub(super) fn new(
        (part, seconds, figures): (&'a Job, f64, Figures<'a>),
        node: &Figures,
        (hosts, host_seconds): (usize, f64),
    ) -> Self {
        // Whether the CPUs that were asked for are used is a question for the whole job.
        let case = Case {
            job: &figures,
            node,
            seconds: host_seconds,
            hosts,
            node_cpus: 0,
            others_cpu_seconds: 0.0,
        };
        Self { part, seconds, verdict: case.verdict(&[]), figures }
    }
}

impl<'a> Summary<'a> {
    /// As [`Self::split`], but empty for a job without parts.
    pub(super) fn parts(self, job: JobId, node: &Figures) -> Vec<(&'a Job, f64, Figures<'a>)> {
        if self.ledger.parts_of(job).next().is_some() { self.split(job, node) } else { Vec::new() }
    }

    /// The parts in the order of their coming, and the rest last. They add up to the job.
    pub(super) fn split(self, job: JobId, node: &Figures) -> Vec<(&'a Job, f64, Figures<'a>)> {
        let layout = &self.run.job_layout;
        let part = |part, cells: &Cells| {
            let figures = self.figures_beside(cells, || node.metrics.clone());
            (part, self.length_of(cells).as_secs_f64(), figures)
        };
        let (mut parts, mut sums) = (Vec::new(), Cells::default());
        for (id, cells) in self.ledger.parts_of(job) {
            let Some(known) = self.run.lives.parts.get(&(job, id)) else { continue };
            layout.merge(&mut sums, cells);
            parts.push(part(known, cells));
        }
        parts.extend(layout.rest(&self.ledger.jobs[&job], &sums).map(|rest| part(&REST, &rest)));
        parts
    }
}
