//! The records that wait for the disk. When it is full, samples are left out and that is a gap.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{Gap, Job, JobId, Note, Reading, Record, Sample, Task, TaskId, TaskSample};

pub const MOST_SAMPLES: usize = 1024;
const MOST_BYTES: usize = 32 << 20;
pub const GAP_REASON: &str = "the recording could not be written for too long";

/// How much is waiting, or being written.
#[derive(Clone, Copy, Default)]
pub struct Load {
    samples: usize,
    bytes: usize,
}

/// What must still be said of the time that is left out, so that later samples make sense.
struct Skipped {
    gap: Gap,
    /// The last word on each job, but for those that came and went in it.
    jobs: BTreeMap<JobId, Job>,
    /// The tasks announced in it that have not exited.
    tasks: BTreeMap<TaskId, Task>,
    /// The tasks announced before it that have.
    exits: Vec<TaskId>,
    notes: BTreeSet<Note>,
}

#[derive(Default)]
pub struct Queue {
    records: Vec<Record>,
    load: Load,
    taken: Load,
    skipped: Option<Skipped>,
    /// Ids only grow, so this tells the tasks that the recording knows.
    last_task: Option<TaskId>,
    last_job: Option<JobId>,
}

impl Queue {
    /// Takes the records of one interval, and says whether its sample was kept.
    pub fn push(&mut self, records: Vec<Record>) -> bool {
        let has_room = self.has_room();
        if has_room {
            self.end_gap();
        }
        for record in records {
            match record {
                Record::Sample(sample) if !has_room => self.skip(&sample),
                Record::Task(task) if !has_room => drop(self.skipped().tasks.insert(task.id, task)),
                Record::Job(job) if !has_room => self.skip_job(job),
                // One comes with each interval of a pause, and lies within this gap.
                Record::Gap(_) if !has_room => {}
                Record::Note(note) if !has_room => drop(self.skipped().notes.insert(note)),
                record => self.keep(record),
            }
        }
        has_room
    }

    pub fn has_room(&self) -> bool {
        self.load.samples < MOST_SAMPLES && self.load.bytes < MOST_BYTES
    }

    fn keep(&mut self, record: Record) {
        match &record {
            Record::Sample(_) => self.load.samples += 1,
            Record::Job(job) => self.last_job = self.last_job.max(Some(job.id)),
            Record::Task(task) => self.last_task = self.last_task.max(Some(task.id)),
            _ => {}
        }
        self.load.bytes += weight(&record);
        self.records.push(record);
    }

    fn skipped(&mut self) -> &mut Skipped {
        self.skipped.get_or_insert_with(|| Skipped {
            gap: Gap { start: Timestamp::MAX, end: Timestamp::MIN, reason: GAP_REASON.to_owned() },
            jobs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            exits: Vec::new(),
            notes: BTreeSet::new(),
        })
    }

    fn skip(&mut self, sample: &Sample) {
        let last_task = self.last_task;
        let Skipped { gap, tasks, exits, .. } = self.skipped();
        gap.start = gap.start.min(sample.end.checked_sub(sample.length).unwrap_or(sample.end));
        gap.end = gap.end.max(sample.end);
        for ended in sample.tasks.iter().filter(|task| task.exited) {
            tasks.remove(&ended.task);
            exits.extend(Some(ended.task).filter(|id| Some(*id) <= last_task));
        }
    }

    fn skip_job(&mut self, job: Job) {
        let is_unknown = Some(job.id) > self.last_job;
        let Skipped { jobs, tasks, .. } = self.skipped();
        if is_unknown && job.end.is_some() {
            jobs.retain(|id, other| *id != job.id && other.part_of != Some(job.id));
            tasks.retain(|_, task| task.job != job.id);
        } else {
            jobs.insert(job.id, job);
        }
    }

    /// Queues the mark of a gap, if one is open.
    pub fn end_gap(&mut self) {
        let Some(Skipped { gap, jobs, tasks, exits, notes }) = self.skipped.take() else { return };
        let (ended, live): (Vec<_>, Vec<_>) = jobs.into_values().partition(|job| job.end.is_some());
        for record in live.into_iter().map(Record::Job).chain(notes.into_iter().map(Record::Note)) {
            self.keep(record);
        }
        for task in tasks.into_values() {
            self.keep(Record::Task(task));
        }
        let exit = |task| TaskSample { task, readings: Vec::new(), estimated: false, exited: true };
        self.keep(Record::Sample(Sample {
            end: gap.end,
            tasks: exits.into_iter().map(exit).collect(),
            ..Sample::default()
        }));
        self.keep(Record::Gap(gap));
        // Parts end before their jobs.
        for job in ended.into_iter().rev() {
            self.keep(Record::Job(job));
        }
    }

    /// Whether the writer should not wait for its usual time.
    pub fn is_filling(&self) -> bool {
        self.load.samples > MOST_SAMPLES / 4 || self.load.bytes > MOST_BYTES / 4
    }

    /// Hands over what has come. It counts against the limits until [`Self::written`].
    pub fn take(&mut self) -> Vec<Record> {
        self.taken = self.load;
        std::mem::take(&mut self.records)
    }

    pub fn written(&mut self) {
        let taken = std::mem::take(&mut self.taken);
        self.load = Load {
            samples: self.load.samples - taken.samples,
            bytes: self.load.bytes - taken.bytes,
        };
    }
}

/// Roughly the memory that a record takes.
pub fn weight(record: &Record) -> usize {
    let Record::Sample(sample) = record else { return size_of::<Record>() };
    let readings = (sample.jobs.iter().map(|(_, readings)| readings))
        .chain(sample.tasks.iter().map(|task| &task.readings))
        .chain(sample.node.iter().map(|(_, readings)| readings));
    let bytes = |reading: &Reading| size_of::<Reading>() + size_of_val(&reading.values[..]);
    size_of::<Record>() + readings.flatten().map(bytes).sum::<usize>()
}
