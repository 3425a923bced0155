//! The records that wait to be written.
//!
//! When the queue is full, samples are left out and the recording gets a gap. Announcements cannot
//! simply be dropped with them, since later samples name those jobs and tasks. So the queue keeps
//! the latest announcement of each, and writes these when there is room again.

mod mpi;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use trident_core::model::{
    self, Gap, Job, JobId, MpiCalls, Note, NoteCode, Profile, Reading, Record, Sample, Task,
    TaskId, TaskSample,
};

use self::mpi::MAX_CALLS;

pub const MAX_SAMPLES: usize = 1024;
const MAX_BYTES: usize = 32 << 20;
pub const GAP_REASON: &str = "the recording could not be written for too long";

/// How much is waiting, or being written.
#[derive(Clone, Copy, Default)]
pub struct Load {
    samples: usize,
    bytes: usize,
    traced_calls: usize,
}

/// What the recording must still be told about a gap, so that later samples make sense.
#[derive(Default)]
struct Skipped {
    /// The start and the end of the gap. Announcements can be left out without any sample.
    gap: Option<(Timestamp, Timestamp)>,
    /// The tasks announced during the gap that have not exited.
    tasks: BTreeMap<TaskId, Task>,
    /// The tasks that were announced before the gap and exited during it.
    exits: Vec<TaskId>,
    /// How many tasks were left when those of ended jobs were last dropped.
    sifted: usize,
    /// The latest announcement of each live job or part, and of each ended one that the recording knows.
    jobs: BTreeMap<JobId, Job>,
    /// The jobs that began and ended during the gap.
    lost_jobs: u64,
    notes: BTreeSet<Note>,
    /// The totals of each job that is watched for MPI.
    mpi: BTreeMap<JobId, MpiCalls>,
}

/// A job or part that has not ended.
#[derive(Default)]
struct Live {
    /// Whether its announcement has been queued.
    is_kept: bool,
    parts: Vec<JobId>,
    /// What [lasts](mpi::remember) of its MPI calls.
    mpi: Option<Box<MpiCalls>>,
}

#[derive(Default)]
pub struct Queue {
    records: Vec<Record>,
    load: Load,
    taken: Load,
    skipped: Option<Skipped>,
    /// The highest id that has been queued. Ids only grow, so all lower ones are known too.
    last_task: Option<TaskId>,
    live: HashMap<JobId, Live>,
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
                // Each interval of a pause comes with a gap.
                Record::Gap(gap) if !has_room => self.widen_gap(gap.start, gap.end),
                Record::Note(note) if !has_room => drop(self.skipped().notes.insert(note)),
                Record::Profile(_) if !has_room => {
                    let text = "The call paths sampled in a gap, and just before it, are left out.";
                    self.skipped().notes.insert(Note::new(NoteCode::CallPathsInGap, text));
                }
                Record::MpiCalls(calls) => self.push_mpi(calls, has_room),
                record => self.keep(record),
            }
        }
        has_room
    }

    /// Takes the records with which a later file of the run begins. Call it only if there is room.
    pub fn begin_file(&mut self, opening: Vec<Record>) {
        self.push(opening);
        let lasting = self.live.values().filter_map(|live| live.mpi.as_deref());
        let mut reminders: Vec<_> = lasting.map(mpi::reminder).collect();
        reminders.sort_unstable_by_key(|calls| calls.job);
        for calls in reminders {
            self.keep(Record::MpiCalls(calls.into()));
        }
    }

    fn push_mpi(&mut self, mut calls: Box<MpiCalls>, has_room: bool) {
        let job = calls.job;
        let empty = || MpiCalls { job, ..MpiCalls::default() };
        if !has_room || self.load.traced_calls >= MAX_CALLS {
            mpi::drop_trace(&mut calls);
        }
        let is_kept = self.live.get_mut(&job).is_some_and(|live| {
            mpi::remember(live.mpi.get_or_insert_with(|| empty().into()), &calls);
            live.is_kept
        });
        if has_room {
            return self.keep(Record::MpiCalls(calls));
        }
        // The totals need their job to be announced, even if it ends within the gap.
        if !is_kept
            && !calls.ranks.is_empty()
            && let Some(announcement) = self.skipped().jobs.remove(&job)
        {
            self.keep(Record::Job(announcement));
        }
        model::mpi::add(self.skipped().mpi.entry(job).or_insert_with(empty), &calls);
    }

    pub fn has_room(&self) -> bool {
        self.load.samples < MAX_SAMPLES && self.load.bytes < MAX_BYTES
    }

    fn keep(&mut self, record: Record) {
        match &record {
            Record::Sample(_) => self.load.samples += 1,
            Record::Task(task) => self.last_task = self.last_task.max(Some(task.id)),
            Record::Job(job) => drop(self.follow(job, true)),
            Record::MpiCalls(calls) => self.load.traced_calls += calls.trace.len(),
            _ => {}
        }
        self.load.bytes += weight(&record);
        self.records.push(record);
    }

    /// Takes note of an announcement, which is `kept` or left out. If it ends the job, returns the
    /// ids of the job and its parts that the recording has never heard of.
    fn follow(&mut self, job: &Job, kept: bool) -> Vec<JobId> {
        if !self.live.contains_key(&job.id)
            && let Some(whole) = job.part_of.and_then(|whole| self.live.get_mut(&whole))
        {
            whole.parts.push(job.id);
        }
        let live = self.live.entry(job.id).or_default();
        live.is_kept |= kept;
        if job.end.is_none() {
            return Vec::new();
        }
        let mut ended = std::mem::take(&mut live.parts);
        ended.push(job.id);
        ended.retain(|id| self.live.remove(id).is_some_and(|live| !live.is_kept));
        ended
    }

    fn skip_job(&mut self, job: Job) {
        let unknown = self.follow(&job, false);
        let Skipped { jobs, lost_jobs, mpi, .. } = self.skipped();
        *lost_jobs += u64::from(job.part_of.is_none() && unknown.contains(&job.id));
        jobs.insert(job.id, job);
        for id in unknown {
            jobs.remove(&id);
            mpi.remove(&id);
        }
        // Only when the tasks have doubled, so that a job's end does not cost a pass over them all.
        if let Some(Skipped { tasks, sifted, .. }) = &mut self.skipped
            && tasks.len() > 2 * *sifted
        {
            tasks.retain(|_, task| self.live.contains_key(&task.job));
            *sifted = tasks.len();
        }
    }

    fn skipped(&mut self) -> &mut Skipped {
        self.skipped.get_or_insert_default()
    }

    fn widen_gap(&mut self, start: Timestamp, end: Timestamp) {
        let gap = self.skipped().gap.get_or_insert((start, end));
        *gap = (gap.0.min(start), gap.1.max(end));
    }

    fn skip(&mut self, sample: &Sample) {
        self.widen_gap(sample.end.checked_sub(sample.length).unwrap_or(sample.end), sample.end);
        let last_task = self.last_task;
        let Skipped { tasks, exits, .. } = self.skipped();
        for ended in sample.tasks.iter().filter(|task| task.exited) {
            tasks.remove(&ended.task);
            exits.extend(Some(ended.task).filter(|id| Some(*id) <= last_task));
        }
    }

    /// Queues the mark of a gap, if one is open.
    pub fn end_gap(&mut self) {
        let Some(skipped) = self.skipped.take() else { return };
        let Skipped { gap, mut tasks, exits, jobs, lost_jobs, notes, mpi, .. } = skipped;
        // A part has a higher id than its job, so it begins after it and ends before it.
        let (mut ends, starts): (Vec<_>, Vec<_>) = jobs
            .into_values()
            .partition(|job| job.end.is_some() || !self.live.contains_key(&job.id));
        for job in starts {
            self.keep(Record::Job(job));
        }
        tasks.retain(|_, task| self.live.contains_key(&task.job));
        for task in tasks.into_values() {
            self.keep(Record::Task(task));
        }
        let exit = |task| TaskSample { task, readings: Vec::new(), estimated: false, exited: true };
        let end = gap.map_or(Timestamp::MIN, |(_, end)| end);
        let tasks = exits.into_iter().map(exit).collect();
        self.keep(Record::Sample(Sample { end, tasks, ..Sample::default() }));
        for calls in mpi.into_values() {
            self.keep(Record::MpiCalls(calls.into()));
        }
        ends.retain(|job| job.end.is_some());
        ends.into_iter().rev().for_each(|job| self.keep(Record::Job(job)));
        if let Some((start, end)) = gap.filter(|(start, end)| start <= end) {
            self.keep(Record::Gap(Gap { start, end, reason: GAP_REASON.to_owned() }));
        }
        for note in notes {
            self.keep(Record::Note(note));
        }
        if lost_jobs > 0 {
            let text =
                format!("Jobs that began and ended within a gap are not listed: {lost_jobs}.");
            self.keep(Record::Note(Note::new(NoteCode::JobsInGap, text)));
        }
    }

    /// Whether the writer should not wait for its usual time.
    pub fn is_filling(&self) -> bool {
        self.load.samples > MAX_SAMPLES / 4
            || self.load.bytes > MAX_BYTES / 4
            || self.load.traced_calls > MAX_CALLS / 4
    }

    /// Hands over the queued records. They count against the limits until [`Self::written`].
    pub fn take(&mut self) -> Vec<Record> {
        self.taken = self.load;
        std::mem::take(&mut self.records)
    }

    pub fn written(&mut self) {
        let taken = std::mem::take(&mut self.taken);
        self.load.samples -= taken.samples;
        self.load.bytes -= taken.bytes;
        self.load.traced_calls -= taken.traced_calls;
    }
}

/// Roughly the memory that a record takes, without any trace.
pub fn weight(record: &Record) -> usize {
    let held = match record {
        Record::Sample(sample) => (sample.jobs.iter().chain(&sample.parts))
            .map(|(_, readings)| readings)
            .chain(sample.tasks.iter().map(|task| &task.readings))
            .chain(sample.node.iter().map(|(_, readings)| readings))
            .flatten()
            .map(reading_weight)
            .sum(),
        Record::Profile(profile) => {
            let Profile { frames, paths, threads, weights, .. } = &**profile;
            let readings = weights.values().flat_map(|weight| &weight.readings);
            // Files and modules are shared by many frames.
            frames.iter().map(|frame| entry(frame) + frame.name.len()).sum::<usize>()
                + paths.iter().map(entry).sum::<usize>()
                + threads.iter().map(entry).sum::<usize>()
                + weights.iter().map(|(key, own)| entry(key) + size_of_val(own)).sum::<usize>()
                + readings.map(reading_weight).sum::<usize>()
        }
        Record::MpiCalls(calls) => mpi::weight(calls),
        _ => 0,
    };
    size_of::<Record>() + held
}

fn reading_weight(reading: &Reading) -> usize {
    size_of::<Reading>() + size_of_val(&reading.values[..])
}

/// An item of a hash table, with its hash and its index.
fn entry<T>(item: &T) -> usize {
    size_of_val(item) + 2 * size_of::<usize>()
}
