//! The one builder of a job's report.
//!
//! A report combines what one or more runs saw of the job. A live summary is the case of a single
//! run, whose figures are moved into the report without being copied or combined.

use std::sync::LazyLock;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::combine::{combine, combine_copies, has_several_sets};
use super::pieces::{Piece, by_host, job_seconds, whole_seconds, without_overlaps};
use super::{HostReport, JobReport, PartReport};
use crate::analysis::merge::{Identity, Segment, Spans};
use crate::analysis::metrics::Figures;
use crate::analysis::mpi::MpiReport;
use crate::analysis::paths::{Overview, places_sentence};
use crate::analysis::phases::Bin;
use crate::analysis::run::Summary;
use crate::analysis::totals::{Counts, Key};
use crate::analysis::verdict::{Facts, Phase};
use crate::model::{Job, JobId, Place, Profile};

static REST: LazyLock<Job> = LazyLock::new(|| Job { name: "[rest]".into(), ..Job::default() });

/// What a live run, or one segment of a merge, saw of a job.
#[derive(Clone, Copy)]
pub struct JobRun<'a> {
    pub summary: Summary<'a>,
    pub job: &'a Job,
    /// `None` for a live run, which has no other run to be compared with in time.
    pub segment: Option<&'a Segment>,
}

impl<'a> JobRun<'a> {
    /// When the job or part `id` was counted.
    fn spans_of(self, id: JobId) -> Option<&'a Spans> {
        Some(&self.segment?.presences.get(&id)?.spans)
    }

    pub fn spans(self) -> &'a Spans {
        self.spans_of(self.job.id).unwrap_or(Spans::NONE)
    }

    pub fn seconds(self) -> f64 {
        self.summary.job_seconds(self.job.id)
    }

    fn process_set(self) -> usize {
        self.segment.map_or(0, |segment| segment.process_set)
    }

    /// Whether the two saw the same processes at the same time.
    pub fn coincides(self, other: Self) -> bool {
        self.summary.host().name == other.summary.host().name
            && self.process_set() == other.process_set()
            && self.spans().coincides(other.spans())
    }

    fn piece(self, node: &Figures) -> Piece<'a> {
        let counts = &self.summary.totals.jobs[&self.job.id];
        let figures = self.summary.figures_with_node(counts, || node.metrics.clone());
        let piece = Piece::new(self.summary, self.seconds(), self.spans(), figures);
        Piece { process_set: self.process_set(), ..piece }
    }

    /// The job's parts in the order in which they began, and then whatever is in no part. Together
    /// they add up to the job.
    fn split(self, node: &Figures) -> Vec<(&'a Job, Piece<'a>)> {
        let (summary, job) = (self.summary, self.job.id);
        let piece = |counts: &Counts, spans: Option<_>| {
            let figures = summary.figures_with_node(counts, || node.metrics.clone());
            let seconds = summary.length_of(counts).as_secs_f64();
            Piece::new(summary, seconds, spans.unwrap_or(self.spans()), figures)
        };
        let (mut parts, mut sums) = (Vec::new(), Counts::default());
        for (id, counts) in summary.totals.parts_of(job) {
            let Some(part) = summary.run.table.parts.get(&(job, id)) else { continue };
            summary.run.job_layout.merge(&mut sums, counts);
            parts.push((part, piece(counts, self.spans_of(id))));
        }
        let rest = summary.run.job_layout.rest(&summary.totals.jobs[&job], &sums);
        parts.extend(rest.map(|rest| (&*REST, piece(&rest, None))));
        parts
    }
}

pub struct JobBuilder<'a, 'b> {
    /// Never empty. The runs of one host are next to each other, the most trusted first.
    pub runs: &'b [JobRun<'a>],
    /// For each run, the node's figures while the job was there.
    pub nodes: &'b [&'b Figures<'b>],
    /// The combination of `nodes`.
    pub node: &'b Figures<'b>,
    /// `None` in a live report.
    pub identity: Option<&'a Identity>,
    pub life: [Option<Timestamp>; 2],
    pub began_earlier: bool,
    pub end: Timestamp,
    pub profile: Option<&'a Profile>,
    pub has_many_hosts: bool,
    pub lists_tasks: bool,
}

impl<'a> JobBuilder<'a, '_> {
    /// The report lacks the overview of call stacks and the MPI figures, which can be costly.
    /// Counters that only some of the runs counted are added to `partial`.
    pub fn build(&self, partial: &mut IndexSet<&'a str>) -> JobReport<'a> {
        let runs = self.runs.iter();
        let pieces: Vec<_> =
            runs.clone().zip(self.nodes).map(|(run, node)| run.piece(node)).collect();
        let host = |pieces: &[Piece<'a>]| HostReport {
            name: &pieces[0].host.name,
            seconds: job_seconds(pieces),
            figures: Figures { totals: Vec::new(), ..combine_copies(pieces) },
        };
        let hosts = by_host(&pieces).filter(|_| self.has_many_hosts).map(host).collect();
        let cpu = pieces[0].host;
        let is_one_model = pieces.iter().all(|piece| piece.host.has_same_cpu(cpu));
        let node_cpus = pieces.iter().map(|piece| piece.host.cpus).min().unwrap_or(0);
        let (seconds, (host_count, host_seconds)) = (whole_seconds(&pieces), host_time(&pieces));
        let phases = self.phases(&pieces);
        let figures = combine(pieces, partial);
        let facts = Facts {
            job: &figures,
            node: self.node,
            seconds: host_seconds,
            hosts: host_count,
            node_cpus,
            others_cpu_seconds: runs.map(|run| run.summary.others_cpu_seconds(run.job.id)).sum(),
        };
        JobReport {
            job: self.runs[0].job,
            identity: self.identity,
            life: self.life,
            began_earlier: self.began_earlier,
            end: self.end,
            seconds,
            verdict: facts.verdict(&phases),
            figures,
            phases,
            parts: self.parts(),
            hosts,
            profile: self.profile,
            overview: None,
            mpi: None,
            formulas: is_one_model.then_some((&self.runs[0].summary.run.catalog, cpu)),
            task_sources: self.task_sources(),
        }
    }

    /// Of runs that saw the same processes at the same time, only the first lists them.
    fn task_sources(&self) -> Vec<(Summary<'a>, JobId)> {
        let mut sources: Vec<JobRun> = Vec::new();
        for &run in self.runs.iter().filter(|_| self.lists_tasks) {
            let has_tasks = run.summary.rows.range(Key::all(run.job.id)).next().is_some();
            if has_tasks && !sources.iter().any(|other| other.coincides(run)) {
                sources.push(run);
            }
        }
        sources.iter().map(|run| (run.summary, run.job.id)).collect()
    }

    /// A merge joins the parts of one name, whatever their hosts. A live run keeps them apart.
    fn parts(&self) -> Vec<PartReport<'a>> {
        if self.runs.iter().all(|run| run.summary.totals.parts_of(run.job.id).next().is_none()) {
            return Vec::new();
        }
        let mut parts: IndexMap<_, (&Job, Vec<Piece>)> = IndexMap::new();
        for (part, piece) in
            self.runs.iter().zip(self.nodes).flat_map(|(run, node)| run.split(node))
        {
            let key = (&part.name, self.identity.is_none().then_some(part.id));
            parts.entry(key).or_insert((part, Vec::new())).1.push(piece);
        }
        parts.sort_by_key(|_, (part, _)| part.part_of.is_none());
        let report = |(part, pieces): (&'a Job, Vec<Piece<'a>>)| {
            let (part_seconds, (hosts, seconds)) = (job_seconds(&pieces), host_time(&pieces));
            let figures = combine(pieces, &mut IndexSet::new());
            // Only the whole job is judged on whether it uses the CPUs that it asked for.
            let (job, node) = (&figures, self.node);
            let facts = Facts { job, node, seconds, hosts, node_cpus: 0, others_cpu_seconds: 0.0 };
            PartReport { part, seconds: part_seconds, verdict: facts.verdict(&[]), figures }
        };
        parts.into_values().map(report).collect()
    }

    /// Where two tools saw a job at once, the more trusted one gives the phases. Commands that ran
    /// side by side get none, since each command's phases would be taken for the whole job's.
    fn phases(&self, pieces: &[Piece<'a>]) -> Vec<Phase<'a>> {
        if has_several_sets(pieces) {
            return Vec::new();
        }
        let mut phases = Vec::new();
        for (piece, ()) in without_overlaps(pieces, |_| Some(())) {
            let run = self.runs[pieces.element_offset(piece).expect("it is one of them")];
            let host = self.has_many_hosts.then_some(&*piece.host.name);
            let found = run.summary.phases(run.job.id);
            phases.extend(found.into_iter().map(|phase| Phase { host, ..phase }));
        }
        // A live run's phases stay in the order in which they came, even if the clock was set back.
        if self.identity.is_some() {
            phases.sort_by_key(|phase| (phase.host, phase.start));
        }
        phases
    }
}

/// The number of hosts, and the job's time summed over them.
fn host_time(pieces: &[Piece]) -> (usize, f64) {
    (by_host(pieces).count(), by_host(pieces).map(job_seconds).sum())
}

impl<'a> JobReport<'a> {
    /// Adds the overview of the job's call stacks, and names their top places in the verdict.
    pub(super) fn with_overview(mut self) -> Self {
        if let Some(calls) = self.calls() {
            if let Some(places) = places_sentence(&calls, self.verdict.bottleneck) {
                self.verdict = self.verdict.with(places);
            }
            self.overview = Some(Overview::of(&calls));
        }
        self
    }

    /// Adds the job's MPI figures, and corrects its verdicts for the time inside MPI.
    pub(super) fn with_mpi(mut self, mpi: Option<MpiReport<'a>>) -> Self {
        if let Some(mpi) = &mpi {
            self.verdict = self.verdict.with_mpi_wait(mpi, self.seconds, self.figures.cpu_seconds);
        }
        if self.verdict.is_about_mpi() {
            self.phases.iter_mut().for_each(|phase| phase.verdict.doubt_efficiency());
            self.parts.iter_mut().for_each(|part| part.verdict.doubt_efficiency());
        }
        Self { mpi, ..self }
    }
}

/// What a job's history adds to its report: its phases, and what else ran on the node meanwhile.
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
        let start = end.checked_sub(bin.length).unwrap_or(end);
        Phase {
            host: None,
            start: if end < bin.end { bin.start.min(start) } else { bin.start },
            end,
            seconds: summary.seconds(),
            cpu_seconds: figures.cpu_seconds,
            verdict: facts.verdict(&[]),
            finding: facts.finding(),
        }
    }
}
