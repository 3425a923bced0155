//! Records in; the latest interval and the whole run out.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    Per, Summary, Timeline,
    cells::Layout,
    course::Courses,
    excerpt::Recent,
    ledger::Ledger,
    lives::JobRetention,
    marks::Mark,
    mpi,
    paths::Limits,
    phases::Layouts,
    tasks::{EXITED_LIMIT, FOLDED, Rows, Tasks},
};
use crate::{
    catalog::Catalog,
    model::{Header, Host, Job, JobId, MpiCalls, Note, NoteCode, Profile, Record, Sample},
};

/// A note whose text holds a changing number must not pile up for months.
const NOTES_PER_CODE: usize = 16;
/// More MPI processes than any node runs at once.
const MPI_PROCESSES: usize = 4096;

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
    pub(super) lives: JobRetention,
    pub(super) courses: Option<Courses>,
    pub(super) header: Option<Header>,
    pub(super) recent: Recent,
    pub(super) run: Ledger,
    /// The run as it stood after the latest sample.
    mark: Arc<Mark>,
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
            lives: JobRetention::default(),
            courses: None,
            header: None,
            recent: Recent::default(),
            run: Ledger::default(),
            mark: Arc::default(),
            interval: Ledger::default(),
            interval_tasks: Rows::new(),
            pending: Timeline::default(),
        }
    }

    /// Keeps what [`Self::job_records`] needs, and has a [`Self::job_report`] for fixed jobs too.
    pub fn with_timelines(self) -> Self {
        Self { courses: Some(Courses::default()), ..self }
    }

    #[cfg(test)]
    pub(super) fn with_exited_limit(self, limit: usize) -> Self {
        Self { tasks: Tasks::new(self.per, limit), ..self }
    }

    pub fn push(&mut self, record: &Record) {
        self.recent.push(record, self.mark.turn);
        match record {
            Record::Header(header) => self.begin(header),
            Record::Job(job) => self.announce(job),
            Record::Task(task) => self.tasks.announce(task),
            Record::Sample(sample) => self.add(sample),
            Record::Note(note) => self.note(note),
            Record::MpiCalls(calls) => self.add_mpi(calls),
            Record::Profile(profile) => self.add_profile(profile),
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
            alone: false,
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
            alone: false,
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
        self.header = Some(header.clone());
        self.mark = Arc::new(Mark::of(&self.run, self.mark.turn));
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
            self.retire();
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
        for (part, readings) in &sample.parts {
            let Some(job) = self.lives.seats.get(part) else { continue };
            self.job_layout.add(interval.parts.entry((*job, *part)).or_default(), readings);
        }
        for (place, readings) in &sample.node {
            self.node_layout.add(interval.node.entry(place.clone()).or_default(), readings);
        }
        let layouts = Layouts { job: &self.job_layout, node: &self.node_layout };
        interval.cpu_seconds = self.run.histories.cpu_seconds(&interval, layouts.job);
        self.run.add(&interval, layouts);
        let before = self.mark.clone();
        let is_marked = self.job_layout.has_elapsed() || self.courses.is_some();
        if is_marked {
            self.mark = Arc::new(Mark::of(&self.run, before.turn + 1));
        }
        // A quiet job's reading stands for all the samples since its last.
        let backdrop = |job| {
            let [_, last] = self.lives.stays.get(&job).filter(|[_, at]| at.turn < before.turn)?;
            Some(self.mark.since(last, layouts.node))
        };
        self.run.histories.add(&interval, layouts, backdrop);
        if is_marked {
            self.follow(&interval, &before);
        }
        self.interval = interval;
    }

    /// Extends the stays and the timelines of the jobs in the latest sample.
    fn follow(&mut self, interval: &Ledger, before: &Arc<Mark>) {
        self.courses.iter_mut().for_each(|courses| courses.mark(&self.mark));
        let crowd = self.lives.crowd();
        for (&job, cells) in &interval.jobs {
            let new = || [before.clone(), before.clone()];
            let [first, last] = self.lives.stays.entry(job).or_insert_with(new);
            *last = self.mark.clone();
            if let Some(courses) = &mut self.courses {
                let rows = [(job, cells)].into_iter().chain(interval.parts_of(job));
                courses.add(job, rows, (first.turn, last.turn), crowd, &self.job_layout);
            }
        }
    }

    fn add_profile(&mut self, more: &Profile) {
        if !self.jobs.contains_key(&more.job) || more.weights.is_empty() {
            return;
        }
        let empty = || Profile { job: more.job, ..Profile::default() };
        let sum = self.run.profiles.entry(more.job).or_insert_with(empty);
        if let Err(note) = Limits::LIVE.add(sum, more) {
            self.note(&note);
        }
    }

    fn add_mpi(&mut self, more: &MpiCalls) {
        if !self.jobs.contains_key(&more.job) {
            return;
        }
        let empty = || MpiCalls { job: more.job, ..MpiCalls::default() };
        let sum = self.run.mpi.entry(more.job).or_insert_with(empty);
        mpi::add(sum, more);
        if mpi::condense(sum, MPI_PROCESSES) {
            let text = format!(
                "Over {MPI_PROCESSES} processes have called MPI. Ended ones of the same rank are \
                 added up under one pid; the totals stay exact."
            );
            sum.obstacles.insert(Note::new(NoteCode::MpiFolded, text));
        }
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
            self.note(&Note::new(NoteCode::FoldedTasks, text));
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
        (self.lives.stays, self.lives.seats) = Default::default();
    }
}

pub(super) fn add_note(notes: &mut Vec<Note>, note: &Note) {
    let alike = notes.iter().filter(|known| known.code == note.code).count();
    if alike < NOTES_PER_CODE && !notes.contains(note) {
        notes.push(note.clone());
    }
}
