//! Many runs as one. Memory grows with the hosts and jobs, not with the runs or their length.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{Accumulator, Per, accumulator::add_note, spans::Spans, tasks::EXITED_LIMIT};
use crate::{
    catalog::Catalog,
    model::{Header, Host, Job, JobId, Note, Record, Sample, TaskId},
};

/// However many hosts share the limit on exited tasks, each lists so many.
const FEWEST_EXITED: usize = 100;
/// A run's task ids are told from the next run's above this bit.
const TASK_BITS: u32 = 40;

/// Successive runs that counted the same events on the same machine, so that their counts add up.
pub(super) struct Part {
    pub header: Header,
    pub sums: Accumulator,
    pub spans: Spans,
    /// For each job, the length and the times of the runs that it was in.
    pub stays: BTreeMap<JobId, (Duration, Spans)>,
    /// By name, and by how many jobs of that name its run had before it.
    ids: HashMap<(String, usize), JobId>,
    runs: u64,
}

impl Part {
    fn is_like(&self, next: &Header) -> bool {
        let own = &self.header;
        // A reboot or a new kernel changes no formula.
        let machine =
            |host: &Host| Host { boot_id: String::new(), kernel: String::new(), ..host.clone() };
        (&own.source, &own.job_groups, &own.node_groups)
            == (&next.source, &next.job_groups, &next.node_groups)
            && machine(&own.host) == machine(&next.host)
    }
}

pub struct Merge {
    pub(super) catalog: Arc<Catalog>,
    pub(super) per: Per,
    /// By the host's name.
    pub(super) parts: BTreeMap<String, Vec<Part>>,
    pub(super) notes: Vec<Note>,
}

impl Merge {
    pub fn new(per: Per, catalog: Arc<Catalog>) -> Self {
        Self { catalog, per, parts: BTreeMap::new(), notes: Vec::new() }
    }

    pub fn note(&mut self, note: &Note) {
        add_note(&mut self.notes, note);
    }

    /// Whether runs' tasks are of use.
    pub fn lists_tasks(&self) -> bool {
        self.per != Per::Job
    }

    /// Lists no tasks at all: with those of one run missing, they would not add up to their jobs.
    pub fn leave_out_tasks(&mut self) {
        self.per = Per::Job;
    }

    /// Starts a run whose last interval ends at `end`.
    pub fn begin(&mut self, header: &Header, end: Timestamp) -> Intake<'_> {
        let mut extent = Spans::default();
        extent.push(end, end.duration_since(header.start).try_into().unwrap_or_default());
        let continues = |part: &Part| part.is_like(header) && !part.spans.coincides(&extent);
        let known =
            self.parts.get(&header.host.name).and_then(|own| own.iter().position(continues));
        if known.is_none() {
            self.add_part(header);
        }
        let parts = self.parts.get_mut(&header.host.name).expect("the host has a part");
        let position = known.unwrap_or(parts.len() - 1);
        let part = &mut parts[position];
        part.sums.tasks.next_run();
        part.runs += 1;
        Intake {
            reached: part.sums.summary().end(),
            part,
            jobs: HashMap::new(),
            length: Duration::ZERO,
            spans: Spans::default(),
            names: HashMap::new(),
        }
    }

    fn add_part(&mut self, header: &Header) {
        let mut sums = Accumulator::new(self.per, self.catalog.clone());
        sums.push(&Record::Header(header.clone()));
        self.parts.entry(header.host.name.clone()).or_default().push(Part {
            header: header.clone(),
            sums,
            spans: Spans::default(),
            stays: BTreeMap::new(),
            ids: HashMap::new(),
            runs: 0,
        });
        let limit = (EXITED_LIMIT / self.parts.len().next_power_of_two()).max(FEWEST_EXITED);
        for part in self.parts.values_mut().flatten() {
            part.sums.limit_exited(limit);
        }
    }
}

/// Takes the records of one run.
pub struct Intake<'a> {
    part: &'a mut Part,
    /// From the run's ids to the part's, and whether the job has been in a sample.
    jobs: HashMap<JobId, (Job, bool)>,
    names: HashMap<String, usize>,
    length: Duration,
    spans: Spans,
    /// The end of the latest sample of this run or an earlier one.
    reached: Timestamp,
}

impl Intake<'_> {
    pub fn push(&mut self, mut record: Record) {
        match &mut record {
            Record::Header(header) => {
                return header.notes.iter().for_each(|note| self.part.sums.note(note));
            }
            Record::Job(job) => return self.announce(job),
            Record::Task(task) => {
                let Some((job, _)) = self.jobs.get(&task.job) else { return };
                (task.id, task.job) = (self.task_id(task.id), job.id);
            }
            Record::Sample(sample) => self.translate(sample),
            Record::Note(_) | Record::Gap(_) | Record::Marker(_) => {}
        }
        self.part.sums.push(&record);
    }

    /// Ends the run. Unless it was read `whole`, jobs that were in no sample are left out.
    pub fn finish(self, whole: bool) {
        let part = self.part;
        part.spans = Spans::union([&part.spans, &self.spans]);
        for (job, _) in self.jobs.into_values().filter(|(_, sampled)| whole || *sampled) {
            let (length, spans) = part.stays.entry(job.id).or_default();
            *length += self.length;
            *spans = Spans::union([&*spans, &self.spans]);
            part.sums.push(&Record::Job(job));
        }
        part.sums.end_run(self.reached);
    }

    fn announce(&mut self, job: &Job) {
        let namesakes = self.names.entry(job.name.clone()).or_default();
        let next = JobId(self.part.ids.len() as u64);
        let id = *self.part.ids.entry((job.name.clone(), *namesakes)).or_insert(next);
        *namesakes += 1;
        self.jobs.insert(job.id, (Job { id, ..job.clone() }, false));
    }

    fn translate(&mut self, sample: &mut Sample) {
        sample.jobs.retain_mut(|(id, _)| {
            self.jobs.get_mut(id).map(|(job, sampled)| (*id, *sampled) = (job.id, true)).is_some()
        });
        for task in &mut sample.tasks {
            task.task = self.task_id(task.task);
        }
        if !sample.length.is_zero() {
            self.length += sample.length;
            self.spans.push(sample.end, sample.length);
        }
        self.reached = self.reached.max(sample.end);
    }

    fn task_id(&self, id: TaskId) -> TaskId {
        TaskId(self.part.runs << TASK_BITS | id.0)
    }
}
