//! Adds up a stream of records, for the latest interval and for the whole run.

mod retention;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::job_table::JobTable;
use super::recent::RecentEvents;
use crate::analysis::paths::Limits;
use crate::analysis::phases::Histories;
use crate::analysis::totals::{
    DownsampledJobs, FOLDED, Layout, Layouts, Per, Rows, Snapshot, Timeline, Totals,
};
use crate::catalog::Catalog;
use crate::model::{
    Header, Host, Job, JobId, MpiCalls, Note, NoteCode, Profile, Record, Sample, mpi,
};

pub use self::retention::{EARLIER, EARLIER_NAME};

/// More MPI processes than any node runs at once.
const MAX_MPI_PROCESSES: usize = 4096;

/// Adds up a run. The work for a sample grows with that sample, not with the run so far.
pub struct Accumulator {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) header: Option<Header>,
    pub(super) host: Host,
    notes: Vec<Note>,
    pub(crate) table: JobTable,
    pub(crate) job_layout: Layout,
    pub(crate) node_layout: Layout,
    pub(crate) totals: Totals,
    pub(crate) histories: Histories,
    pub(super) downsampled: Option<DownsampledJobs>,
    pub(super) recent: RecentEvents,
    /// The node's totals after the latest sample.
    snapshot: Arc<Snapshot>,
    /// For each live job, the snapshots before its first sample and after its latest.
    job_snapshots: HashMap<JobId, [Arc<Snapshot>; 2]>,
    /// How many of the oldest ended jobs have lost their parts and tasks.
    trimmed: usize,
    pub(super) interval: Totals,
    pub(super) interval_tasks: Rows,
    /// The gaps and markers since the latest sample.
    pending: Timeline,
}

impl Accumulator {
    pub fn new(per: Per, catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            header: None,
            host: Host::default(),
            notes: Vec::new(),
            table: JobTable::new(per),
            job_layout: Layout::default(),
            node_layout: Layout::default(),
            totals: Totals::default(),
            histories: Histories::default(),
            downsampled: None,
            recent: RecentEvents::default(),
            snapshot: Arc::default(),
            job_snapshots: HashMap::new(),
            trimmed: 0,
            interval: Totals::default(),
            interval_tasks: Rows::new(),
            pending: Timeline::default(),
        }
    }

    /// Keeps each job's counts over time for [`Self::job_records`], and makes [`Self::job_report`]
    /// work for a fixed set of jobs too.
    pub fn with_timelines(self) -> Self {
        Self { downsampled: Some(DownsampledJobs::default()), ..self }
    }

    pub fn push(&mut self, record: &Record) {
        self.recent.push(record, self.snapshot.number);
        match record {
            Record::Header(header) => self.begin(header),
            Record::Job(job) => {
                self.insert(job.clone());
                self.table.end_if_over(job);
            }
            Record::Task(task) => self.table.tasks.announce(task),
            Record::Sample(sample) => {
                let only_tasks =
                    sample.length.is_zero() && sample.jobs.is_empty() && sample.node.is_empty();
                if !only_tasks {
                    self.retire();
                    self.add_interval(sample);
                }
                self.add_tasks(sample);
            }
            Record::Note(note) => self.note(note),
            Record::MpiCalls(calls) => self.add_mpi(calls),
            Record::Profile(profile) => self.add_profile(profile),
            Record::Gap(gap) => {
                self.totals.timeline.add_gap(gap);
                self.pending.add_gap(gap);
            }
            Record::Marker(marker) => {
                self.totals.timeline.add_marker(marker);
                self.pending.add_marker(marker);
            }
        }
    }

    /// Each distinct note, oldest first. The list only grows.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Lists a job or part without ending it, even if it has an end.
    pub(crate) fn insert(&mut self, job: Job) {
        match job.part_of {
            Some(parent) => self.totals.parts.entry((parent, job.id)).or_default(),
            None => self.totals.jobs.entry(job.id).or_default(),
        };
        self.table.insert(job);
    }

    /// A job that is live or has only just ended, with its snapshots.
    pub(crate) fn live_job(&self, id: JobId) -> Option<(&Job, &[Arc<Snapshot>; 2])> {
        self.table.jobs.get(&id).zip(self.job_snapshots.get(&id))
    }

    /// The number of live jobs and parts, roughly.
    pub(crate) fn live_count(&self) -> usize {
        self.job_snapshots.len() + self.table.live_parts.len()
    }

    fn begin(&mut self, header: &Header) {
        self.host = header.host.clone();
        self.totals.end = header.start;
        self.header = Some(header.clone());
        self.snapshot = Arc::new(Snapshot::of(&self.totals, self.snapshot.number));
        for group in &header.job_groups {
            self.job_layout.place(group);
        }
        for group in &header.node_groups {
            self.node_layout.place(group);
        }
        for note in &header.notes {
            self.note(note);
        }
    }

    fn add_interval(&mut self, sample: &Sample) {
        let mut interval = Totals {
            end: sample.end,
            length: sample.length,
            cost: sample.cost,
            timeline: std::mem::take(&mut self.pending),
            ..Totals::default()
        };
        for (job, readings) in &sample.jobs {
            self.job_layout.add(interval.jobs.entry(*job).or_default(), readings);
        }
        for (part, readings) in &sample.parts {
            let Some(job) = self.table.live_parts.get(part) else { continue };
            self.job_layout.add(interval.parts.entry((*job, *part)).or_default(), readings);
        }
        for (place, readings) in &sample.node {
            self.node_layout.add(interval.node.entry(place.clone()).or_default(), readings);
        }
        let layouts = Layouts { job: &self.job_layout, node: &self.node_layout };
        interval.cpu_seconds = self.histories.cpu_seconds(&interval, layouts.job);
        self.totals.add(&interval, layouts);
        let before = self.snapshot.clone();
        let takes_snapshots = self.job_layout.has_elapsed() || self.downsampled.is_some();
        if takes_snapshots {
            self.snapshot = Arc::new(Snapshot::of(&self.totals, before.number + 1));
        }
        // A quiet job's reading covers all the samples since its previous reading.
        let node_delta = |job| {
            let [_, last] =
                self.job_snapshots.get(&job).filter(|[_, at]| at.number < before.number)?;
            Some(self.snapshot.since(last, layouts.node))
        };
        self.histories.add(&interval, layouts, node_delta);
        if takes_snapshots {
            self.track_jobs(&interval, &before);
        }
        self.interval = interval;
    }

    /// Updates the snapshots and the downsampled counts of the jobs in the latest sample.
    fn track_jobs(&mut self, interval: &Totals, before: &Arc<Snapshot>) {
        if let Some(downsampled) = &mut self.downsampled {
            downsampled.add_snapshot(&self.snapshot);
        }
        let live_count = self.live_count();
        for (&job, counts) in &interval.jobs {
            let new = || [before.clone(), before.clone()];
            let [first, last] = self.job_snapshots.entry(job).or_insert_with(new);
            *last = self.snapshot.clone();
            if let Some(downsampled) = &mut self.downsampled {
                let rows = [(job, counts)].into_iter().chain(interval.parts_of(job));
                let samples = (first.number, last.number);
                downsampled.add(job, rows, samples, live_count, &self.job_layout);
            }
        }
    }

    fn add_profile(&mut self, more: &Profile) {
        if !self.table.jobs.contains_key(&more.job) || more.weights.is_empty() {
            return;
        }
        let empty = || Profile { job: more.job, ..Profile::default() };
        let sum = self.totals.profiles.entry(more.job).or_insert_with(empty);
        if let Err(note) = Limits::LIVE.add(sum, more) {
            self.note(&note);
        }
    }

    fn add_mpi(&mut self, more: &MpiCalls) {
        if !self.table.jobs.contains_key(&more.job) {
            return;
        }
        let empty = || MpiCalls { job: more.job, ..MpiCalls::default() };
        let sum = self.totals.mpi.entry(more.job).or_insert_with(empty);
        mpi::add(sum, more);
        if mpi::condense(sum, MAX_MPI_PROCESSES) {
            let text = format!(
                "Over {MAX_MPI_PROCESSES} processes have called MPI. Ended ones of the same rank \
                 are added up under one pid; the totals stay exact."
            );
            sum.obstacles.insert(Note::new(NoteCode::MpiFolded, text));
        }
    }

    fn add_tasks(&mut self, sample: &Sample) {
        let first_fold = self.table.tasks.folded == 0;
        self.interval_tasks = self.table.tasks.add(&sample.tasks, &mut self.job_layout);
        if first_fold && self.table.tasks.folded > 0 {
            let text = format!(
                "Over {} tasks have exited. The summary adds up those with the least \
                 CPU time as {FOLDED}; the totals stay exact.",
                self.table.tasks.limit
            );
            self.note(&Note::new(NoteCode::FoldedTasks, text));
        }
    }

    pub(crate) fn note(&mut self, note: &Note) {
        note.add_to(&mut self.notes);
    }

    pub(crate) fn limit_exited(&mut self, limit: usize) {
        self.table.tasks.set_limit(limit, &self.job_layout);
    }

    pub(crate) fn layouts(&self) -> Layouts<'_> {
        Layouts { job: &self.job_layout, node: &self.node_layout }
    }

    /// Frees what only [`Self::interval`] and the search for this run's phases need. Runs come in
    /// any order, so the totals' end is raised to `reached`, the latest end of any run so far.
    pub(crate) fn end_run(&mut self, reached: Timestamp) {
        self.totals.end = self.totals.end.max(reached);
        self.histories.end_run(Layouts { job: &self.job_layout, node: &self.node_layout });
        (self.interval, self.interval_tasks) = Default::default();
        (self.job_snapshots, self.table.live_parts) = Default::default();
    }
}
