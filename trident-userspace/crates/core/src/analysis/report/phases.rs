//! What a job's history adds to its report: its phases, and what else ran on the node meanwhile.

use std::time::Duration;

use crate::{
    analysis::{
        metrics::Figures,
        phases::Bin,
        run::Summary,
        totals::Counts,
        verdict::{Facts, Phase},
    },
    model::{JobId, Place},
};

impl<'a> Summary<'a> {
    pub(crate) fn phases(self, job: JobId) -> Vec<Phase<'a>> {
        let bins = self.histories.map(|histories| histories.phases(job, self.run.layouts()));
        bins.iter().flatten().map(|bin| self.phase(job, bin)).collect()
    }

    /// The CPU time of the other jobs while `job` was there.
    pub(crate) fn others_cpu_seconds(self, job: JobId) -> f64 {
        if self.hides_other_jobs {
            return 0.0;
        }
        if let Some(bins) = self.histories.and_then(|histories| histories.bins(job)) {
            return bins.map(|bin| bin.others_cpu_seconds).sum();
        }
        let counts = &self.totals.jobs[&job];
        let share = self.length_of(counts).div_duration_f64(self.length);
        (self.totals.cpu_seconds - self.run.histories.job_cpu_seconds(counts))
            * if share.is_finite() { share } else { 1.0 }
    }

    /// The node's figures during the job's lifetime, if the job has an elapsed time and a history.
    pub(super) fn node_during(self, job: JobId) -> Option<Figures<'a>> {
        self.run.job_layout.elapsed(&self.totals.jobs[&job])?;
        let (mut counts, mut length) = (Counts::default(), Duration::ZERO);
        for bin in self.histories?.bins(job)? {
            self.run.node_layout.merge(&mut counts, &bin.node.unpack());
            length += bin.node_length;
        }
        Some(Self { length, ..self }.node_of(&[(Place::Node, counts)].into()))
    }

    fn phase(self, job: JobId, bin: &Bin) -> Phase<'a> {
        let places = [(Place::Node, bin.node.unpack())].into();
        let node = Self { length: bin.node_length, ..self }.node_of(&places);
        let summary = Self { length: bin.length, ..self };
        let figures = summary.figures_with_node(&bin.job.unpack(), || node.metrics.clone());
        let facts = Facts {
            job: &figures,
            node: &node,
            others_cpu_seconds: if self.hides_other_jobs { 0.0 } else { bin.others_cpu_seconds },
            seconds: summary.seconds(),
            hosts: 1,
            node_cpus: self.host().cpus,
        };
        // A job's last sample ends after the job does.
        let ended = self.run.table.jobs.get(&job).and_then(|job| job.end);
        let end = ended.map_or(bin.end, |ended| ended.min(bin.end));
        Phase {
            host: None,
            start: if end < bin.end {
                bin.start.min(end.checked_sub(bin.length).unwrap_or(end))
            } else {
                bin.start
            },
            end,
            seconds: summary.seconds(),
            cpu_seconds: figures.cpu_seconds,
            verdict: facts.verdict(&[]),
            finding: facts.finding(),
        }
    }
}
