//! Records in; the latest interval and the whole run out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Per, Summary, Timeline,
    cells::{Cells, Layout},
    phases::{Histories, Layouts},
    tasks::{EXITED_LIMIT, FOLDED, Rows, Tasks},
};
use crate::{
    catalog::Catalog,
    model::{Cost, Header, Host, Job, JobId, Note, Place, Record, Sample},
};

/// A note whose text holds a changing number must not pile up for months.
const NOTES_PER_CODE: usize = 16;

/// The sums of jobs and of the node over a stretch of time.
#[derive(Default)]
pub(super) struct Ledger {
    pub end: Timestamp,
    pub length: Duration,
    pub jobs: BTreeMap<JobId, Cells>,
    pub node: BTreeMap<Place, Cells>,
    pub cost: Option<Cost>,
    pub timeline: Timeline,
    /// Empty for a single interval.
    pub histories: Histories,
}

impl Ledger {
    /// The node's own cells, with the counts of all its parts added.
    pub fn whole_node(&self, layout: &Layout) -> Cells {
        let mut sums = self.node.get(&Place::Node).cloned().unwrap_or_default();
        for (_, cells) in self.node.iter().filter(|(place, _)| **place != Place::Node) {
            layout.merge_counts(&mut sums, cells);
        }
        sums
    }

    fn add(&mut self, next: &Self, job_layout: &Layout, node_layout: &Layout) {
        self.histories.add(next, Layouts { job: job_layout, node: node_layout });
        self.end = next.end;
        self.length += next.length;
        for (job, cells) in &next.jobs {
            job_layout.merge(self.jobs.entry(*job).or_default(), cells);
        }
        for (place, cells) in &next.node {
            node_layout.merge(self.node.entry(place.clone()).or_default(), cells);
        }
        if let Some(next) = next.cost {
            self.cost.get_or_insert_default().add(next);
        }
    }
}

/// Adds up a run. The work for a sample grows with that sample, not with the run so far.
pub struct Accumulator {
    pub(super) catalog: Arc<Catalog>,
    pub(super) per: Per,
    pub(super) host: Host,
    pub(super) absent: BTreeMap<String, String>,
    pub(super) notes: Vec<Note>,
    pub(super) jobs: BTreeMap<JobId, Job>,
    pub(super) job_layout: Layout,
    pub(super) node_layout: Layout,
    pub(super) tasks: Tasks,
    run: Ledger,
    interval: Ledger,
    interval_tasks: Rows,
    /// What has happened since the latest sample.
    pending: Timeline,
}

impl Accumulator {
    pub fn new(per: Per, catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            per,
            host: Host::default(),
            absent: BTreeMap::new(),
            notes: Vec::new(),
            jobs: BTreeMap::new(),
            job_layout: Layout::default(),
            node_layout: Layout::default(),
            tasks: Tasks::new(per, EXITED_LIMIT),
            run: Ledger::default(),
            interval: Ledger::default(),
            interval_tasks: Rows::new(),
            pending: Timeline::default(),
        }
    }

    #[cfg(test)]
    pub(super) fn with_exited_limit(self, limit: usize) -> Self {
        Self { tasks: Tasks::new(self.per, limit), ..self }
    }

    pub fn push(&mut self, record: &Record) {
        match record {
            Record::Header(header) => self.begin(header),
            Record::Job(job) => {
                self.jobs.insert(job.id, job.clone());
                self.run.jobs.entry(job.id).or_default();
            }
            Record::Task(task) => self.tasks.announce(task),
            Record::Sample(sample) => self.add(sample),
            Record::Note(note) => self.note(note),
            Record::Gap(gap) => {
                self.run.timeline.add_gap(gap);
                self.pending.add_gap(gap);
            }
            Record::Marker(marker) => {
                self.run.timeline.add_marker(marker);
                self.pending.add_marker(marker);
            }
        }
    }

    /// The latest sample alone.
    pub fn interval(&self) -> Summary<'_> {
        Summary {
            run: self,
            ledger: &self.interval,
            rows: &self.interval_tasks,
            folded: 0,
            length: self.interval.length,
        }
    }

    /// Every sample so far.
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            run: self,
            ledger: &self.run,
            rows: &self.tasks.rows,
            folded: self.tasks.folded,
            length: self.run.length,
        }
    }

    /// Each distinct note, oldest first. The list only grows.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    fn begin(&mut self, header: &Header) {
        self.host = header.host.clone();
        self.absent = header.absent.clone();
        self.run.end = header.start;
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

    fn add(&mut self, sample: &Sample) {
        let only_tasks =
            sample.length.is_zero() && sample.jobs.is_empty() && sample.node.is_empty();
        if !only_tasks {
            self.add_interval(sample);
        }
        self.add_tasks(sample);
    }

    fn add_interval(&mut self, sample: &Sample) {
        let mut interval = Ledger {
            end: sample.end,
            length: sample.length,
            cost: sample.cost,
            timeline: std::mem::take(&mut self.pending),
            ..Ledger::default()
        };
        for (job, readings) in &sample.jobs {
            self.job_layout.add(interval.jobs.entry(*job).or_default(), readings);
        }
        for (place, readings) in &sample.node {
            self.node_layout.add(interval.node.entry(place.clone()).or_default(), readings);
        }
        self.run.add(&interval, &self.job_layout, &self.node_layout);
        self.interval = interval;
    }

    fn add_tasks(&mut self, sample: &Sample) {
        let first_fold = self.tasks.folded == 0;
        self.interval_tasks = self.tasks.add(&sample.tasks, &mut self.job_layout);
        if first_fold && self.tasks.folded > 0 {
            let text = format!(
                "Over {} tasks have exited. The summary adds up those with the least \
                 CPU time as {FOLDED}; the totals stay exact.",
                self.tasks.limit
            );
            self.note(&Note::new("folded_tasks", text));
        }
    }

    pub(super) fn note(&mut self, note: &Note) {
        add_note(&mut self.notes, note);
    }

    pub(super) fn limit_exited(&mut self, limit: usize) {
        self.tasks.set_limit(limit, &self.job_layout);
    }

    pub(super) fn layouts(&self) -> Layouts<'_> {
        Layouts { job: &self.job_layout, node: &self.node_layout }
    }

    /// Frees what only [`Self::interval`] and the search for this run's phases need. Runs come in
    /// any order, so the sums end no sooner than `reached`, where those before this one ended.
    pub(super) fn end_run(&mut self, reached: Timestamp) {
        self.run.end = self.run.end.max(reached);
        self.run.histories.end_run(Layouts { job: &self.job_layout, node: &self.node_layout });
        (self.interval, self.interval_tasks) = Default::default();
    }
}

pub(super) fn add_note(notes: &mut Vec<Note>, note: &Note) {
    let alike = notes.iter().filter(|known| known.code == note.code).count();
    if alike < NOTES_PER_CODE && !notes.contains(note) {
        notes.push(note.clone());
    }
}
