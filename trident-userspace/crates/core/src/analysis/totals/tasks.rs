//! The rows that threads are listed under, and the bound on their number.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Counts, Layout, PackedCounts};
use crate::model::{JobId, Task, TaskId, TaskKind, TaskSample, sched};

/// The most exited tasks that a summary lists.
pub const MAX_EXITED_TASKS: usize = 20_000;
/// The name of the bucket that sums the exited tasks past that limit.
pub const FOLDED: &str = "[small exited tasks]";
/// The name of the bucket that sums the tasks that [`Tasks::busiest`] leaves out.
const UNLISTED: &str = "[small tasks]";

/// What a job is broken down into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Per {
    /// The job's totals only
    Job,
    /// One row for each process, with its threads added up
    #[default]
    Process,
    /// One row for each thread
    Thread,
}

/// Identifies a row within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Folded,
    Process { pid: u32, start: u64 },
    Task(TaskId),
}

impl Key {
    /// The keys of a job's rows.
    pub fn all(job: JobId) -> RangeInclusive<(JobId, Self)> {
        (job, Self::Folded)..=(job, Self::Task(TaskId(u64::MAX)))
    }
}

pub type Rows = BTreeMap<(JobId, Key), TaskRow>;

/// A thread, a process or a bucket, with its sums.
#[derive(Clone, Debug, Default)]
pub struct TaskRow {
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    pub bucket: bool,
    pub estimated: bool,
    pub(crate) job: JobId,
    /// How many rows were summed into this one, if it is a [`FOLDED`] bucket.
    pub(crate) folded: u64,
    /// The number of the row's threads that were announced and have not exited.
    live: u32,
    /// The threads in `live` are from an earlier run, which ended while they still ran.
    is_from_earlier_run: bool,
    /// Rows are ranked by this time.
    pub(crate) cpu_seconds: f64,
    pub(crate) counts: PackedCounts,
}

impl TaskRow {
    pub fn exited(&self) -> bool {
        self.live == 0
    }

    fn add(&mut self, counts: &Counts, estimated: bool, layout: &Layout) {
        let mut sums = self.counts.unpack();
        layout.merge(&mut sums, counts);
        self.cpu_seconds = layout.seconds(&sums, sched::CPU_TIME).unwrap_or(0.0);
        self.counts = sums.pack();
        self.estimated |= estimated;
    }
}

/// A thread that has not exited.
struct Thread {
    row: (JobId, Key),
    first_tid: u32,
}

/// The thread that gives a process its name. After another thread calls exec, two threads have had
/// the pid as their tid (`de_thread`). The one whose tid changed wins, or else the one seen later.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct MainThread {
    changed_tid: bool,
    task: TaskId,
}

#[derive(Default)]
pub struct Tasks {
    pub per: Per,
    pub limit: usize,
    threads: HashMap<TaskId, Thread>,
    main_threads: HashMap<(JobId, Key), MainThread>,
    /// The keys of `threads`, sorted by job.
    threads_by_job: BTreeSet<(JobId, TaskId)>,
    /// The rows whose threads have all exited, and which may therefore be folded.
    exited: BTreeSet<(JobId, Key)>,
    /// The sums of the whole run.
    pub rows: Rows,
    /// How many rows went into the [`FOLDED`] buckets.
    pub folded: u64,
}

impl Tasks {
    pub fn new(per: Per) -> Self {
        Self { per, limit: MAX_EXITED_TASKS, ..Self::default() }
    }

    /// Forgets the live threads but keeps their rows: the next run may see the same processes.
    pub fn next_run(&mut self) {
        self.main_threads.clear();
        self.threads_by_job.clear();
        for (_, thread) in self.threads.drain() {
            self.rows.entry(thread.row).and_modify(|row| row.is_from_earlier_run = true);
        }
    }

    pub fn set_limit(&mut self, limit: usize, layout: &Layout) {
        self.limit = limit;
        if self.exited.len() > limit {
            self.fold(layout);
        }
    }

    /// Marks all the threads of an ended job as exited.
    pub fn end_job(&mut self, job: JobId) {
        let keys = (job, TaskId(0))..=(job, TaskId(u64::MAX));
        for (_, task) in self.threads_by_job.extract_if(keys, |_| true) {
            let Some(Thread { row, .. }) = self.threads.remove(&task) else { continue };
            self.main_threads.remove(&row);
            self.rows.entry(row).and_modify(|row| row.live = 0);
            self.exited.insert(row);
        }
    }

    /// Sums all the rows of the ended `job` into one bucket of the job `into`.
    pub fn fold_job(&mut self, job: JobId, into: JobId, layout: &Layout) {
        let rows: Vec<_> = self.rows.extract_if(Key::all(job), |_, _| true).collect();
        for (key, row) in rows {
            self.exited.remove(&key);
            self.put_in_bucket(into, &row, "[all its tasks]", layout);
        }
    }

    /// Lists the job's buckets, its `most` busiest other rows, and one bucket for the remainder.
    pub fn busiest(&self, job: JobId, most: usize, layout: &Layout) -> Rows {
        let (mut listed, mut tasks): (Vec<_>, Vec<_>) =
            self.rows.range(Key::all(job)).partition(|(_, row)| row.bucket);
        tasks.sort_by(|a, b| b.1.cpu_seconds.total_cmp(&a.1.cpu_seconds));
        let small = tasks.split_off(most.min(tasks.len()));
        listed.extend(tasks);
        let mut rows: Rows = listed.into_iter().map(|(key, row)| (*key, row.clone())).collect();
        if !small.is_empty() {
            let bucket = rows.entry((job, Key::Folded)).or_default();
            (bucket.job, bucket.comm, bucket.bucket) = (job, UNLISTED.into(), true);
            let mut sums = Counts::default();
            for (_, row) in small {
                layout.merge(&mut sums, &row.counts.unpack());
                bucket.estimated |= row.estimated;
                bucket.live += row.live;
                bucket.folded += 1;
            }
            bucket.add(&sums, false, layout);
        }
        rows
    }

    fn put_in_bucket(&mut self, job: JobId, row: &TaskRow, name: &str, layout: &Layout) {
        let bucket = || TaskRow { job, comm: name.into(), bucket: true, ..TaskRow::default() };
        let bucket = self.rows.entry((job, Key::Folded)).or_insert_with(bucket);
        bucket.add(&row.counts.unpack(), row.estimated, layout);
        bucket.folded += 1;
    }

    pub fn announce(&mut self, task: &Task) {
        let bucket = task.kind == TaskKind::Bucket;
        let key = match self.per {
            Per::Job => return,
            Per::Process if !bucket => Key::Process { pid: task.pid, start: task.process_start },
            Per::Process | Per::Thread => Key::Task(task.id),
        };
        let new = !self.threads.contains_key(&task.id);
        let thread = Thread { row: (task.job, key), first_tid: task.tid };
        let thread = self.threads.entry(task.id).or_insert(thread);
        // A process whose other threads have only slept so far looks exited between two workers.
        self.exited.remove(&thread.row);
        self.threads_by_job.insert((task.job, task.id));
        let row = self.rows.entry(thread.row).or_default();
        if std::mem::take(&mut row.is_from_earlier_run) {
            row.live = 0;
        }
        row.live += u32::from(new);
        (row.job, row.pid, row.bucket) = (task.job, task.pid, bucket);
        if let Key::Task(_) = key {
            (row.tid, row.comm) = (task.tid, task.comm.as_str().into());
            return;
        }
        row.tid = task.pid;
        let candidate = MainThread { changed_tid: thread.first_tid != task.tid, task: task.id };
        let main = self.main_threads.get(&thread.row);
        if task.tid == task.pid && main.is_none_or(|main| candidate >= *main) {
            self.main_threads.insert(thread.row, candidate);
            row.comm = task.comm.as_str().into();
        } else if new && main.is_none() {
            row.comm = task.process_comm.as_str().into();
        }
    }

    /// Adds one interval's samples, and returns that interval's own rows.
    pub fn add(&mut self, samples: &[TaskSample], layout: &mut Layout) -> Rows {
        let mut sums: BTreeMap<_, (Counts, bool, u32)> = BTreeMap::new();
        for sample in samples {
            let Some(&Thread { row, .. }) = self.threads.get(&sample.task) else {
                debug_assert!(self.per == Per::Job, "{:?} was not announced", sample.task);
                continue;
            };
            let (counts, estimated, exits) = sums.entry(row).or_default();
            layout.add(counts, &sample.readings);
            *estimated |= sample.estimated;
            if sample.exited {
                *exits += 1;
                self.threads.remove(&sample.task);
                self.threads_by_job.remove(&(row.0, sample.task));
                if self.main_threads.get(&row).is_some_and(|main| main.task == sample.task) {
                    self.main_threads.remove(&row);
                }
            }
        }
        let mut interval = Rows::new();
        for (key, (counts, estimated, exits)) in sums {
            let row = self.rows.get_mut(&key).expect("a live thread's row is never folded");
            row.add(&counts, estimated, layout);
            row.live -= exits;
            self.exited.extend(row.exited().then_some(key));
            let (comm, empty) = (row.comm.clone(), PackedCounts::default());
            let mut latest = TaskRow { comm, estimated, counts: empty, ..*row };
            latest.add(&counts, estimated, layout);
            interval.insert(key, latest);
        }
        if self.exited.len() > self.limit {
            self.fold(layout);
        }
        interval
    }

    /// Folds rows down to a tenth below the limit, so that one pass makes room for many exits.
    fn fold(&mut self, layout: &Layout) {
        let mut exited: Vec<_> =
            self.exited.iter().map(|key| (self.rows[key].cpu_seconds, *key)).collect();
        exited.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        for (_, key) in &exited[self.limit - self.limit / 10..] {
            let row = self.rows.remove(key).expect("it was just listed");
            self.exited.remove(key);
            self.put_in_bucket(key.0, &row, FOLDED, layout);
            self.folded += 1;
        }
    }
}
