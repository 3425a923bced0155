//! Each thread's totals, in a row that is rewritten until it exits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use trident_core::model::{JobId, Reading, Task, TaskId, TaskKind, TaskSample};

use super::jobs::Jobs;
use super::keys::Keys;
use crate::recording::cells;

/// After this many exited threads in a run, short-lived threads share one row. A job that forks all
/// day would otherwise take a hundred times the room of everything else.
const MAX_LISTED_EXITS: u64 = 100_000;
const BRIEF_NS: i64 = 1_000_000_000;
const BRIEF_TASKS: &str = "[brief tasks]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Thread(TaskId),
    Folded(JobId),
}

#[derive(Clone)]
struct Totals {
    task: Task,
    row: Option<i64>,
    readings: Vec<Reading>,
    estimated: bool,
    exited: bool,
}

impl Totals {
    fn new(task: Task) -> Self {
        Self { task, row: None, readings: Vec::new(), estimated: false, exited: false }
    }

    fn add(&mut self, readings: &[Reading], estimated: bool) {
        for reading in readings {
            let same = |total: &&mut Reading| {
                std::sync::Arc::ptr_eq(&total.group, &reading.group) || total.group == reading.group
            };
            match self.readings.iter_mut().find(same) {
                Some(total) => cells::add(total, reading),
                None => self.readings.push(reading.clone()),
            }
        }
        self.estimated |= estimated;
    }
}

#[derive(Default)]
pub struct Tasks {
    /// The live tasks as they are stored.
    committed: HashMap<Key, Totals>,
    committed_exits: u64,
    /// The keys of those live tasks, sorted by job.
    members: BTreeSet<(JobId, Key)>,
    /// What the open transaction has changed.
    changed: BTreeMap<Key, Totals>,
    exits: u64,
}

impl Tasks {
    fn change(&mut self, key: Key) -> Option<&mut Totals> {
        if !self.changed.contains_key(&key) {
            self.changed.insert(key, self.committed.get(&key)?.clone());
        }
        self.changed.get_mut(&key)
    }

    pub fn announce(&mut self, task: &Task) {
        match self.change(Key::Thread(task.id)) {
            Some(totals) => totals.task = task.clone(),
            None => drop(self.changed.insert(Key::Thread(task.id), Totals::new(task.clone()))),
        }
    }

    pub fn add(&mut self, samples: &[TaskSample]) -> Result<()> {
        for sample in samples {
            let Some(totals) = self.change(Key::Thread(sample.task)) else {
                // This task began and exited within a gap.
                ensure!(sample.exited && sample.readings.is_empty(), "a task was not announced");
                continue;
            };
            totals.add(&sample.readings, sample.estimated);
            totals.exited = sample.exited;
            let is_brief = cells::cpu_ns(&totals.readings).is_some_and(|cpu_ns| cpu_ns < BRIEF_NS);
            let may_fold = sample.exited && is_brief && totals.row.is_none();
            self.exits += u64::from(sample.exited);
            if may_fold && self.committed_exits + self.exits > MAX_LISTED_EXITS {
                self.fold(sample.task);
            }
        }
        Ok(())
    }

    /// Marks the tasks of jobs that have ended as exited.
    pub fn end_jobs(&mut self, jobs: &BTreeSet<JobId>) {
        for &job in jobs {
            let keys = self.members.range((job, Key::Thread(TaskId(0)))..=(job, Key::Folded(job)));
            for key in keys.map(|(_, key)| *key).collect::<Vec<_>>() {
                self.change(key);
            }
        }
        for totals in self.changed.values_mut().filter(|totals| jobs.contains(&totals.task.job)) {
            totals.exited = true;
        }
    }

    fn fold(&mut self, id: TaskId) {
        let Some(Totals { task, readings, estimated, .. }) = self.changed.remove(&Key::Thread(id))
        else {
            return;
        };
        let key = Key::Folded(task.job);
        self.change(key);
        let bucket = Task {
            kind: TaskKind::Bucket,
            pid: 0,
            tid: 0,
            process_start: 0,
            comm: BRIEF_TASKS.into(),
            process_comm: BRIEF_TASKS.into(),
            ..task
        };
        self.changed.entry(key).or_insert_with(|| Totals::new(bucket)).add(&readings, estimated);
    }

    pub fn store(&mut self, database: &Connection, keys: &mut Keys, jobs: &Jobs) -> Result<()> {
        let mut store = database.prepare_cached(
            "REPLACE INTO stored_tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        for Totals { task, row, readings, estimated, exited } in self.changed.values_mut() {
            let cells = |reading| keys.cells(database, reading);
            let counts: Vec<_> = readings.iter().map(cells).collect::<Result<_>>()?;
            *row = Some(store.insert(params![
                *row,
                jobs.row(task.job)?,
                task.pid,
                task.tid,
                task.comm,
                task.process_start.cast_signed(),
                Some(&task.process_comm).filter(|name| **name != task.comm),
                task.kind == TaskKind::Bucket,
                *estimated,
                *exited,
                cells::cpu_ns(&*readings),
                serde_json::to_string(&counts)?,
            ])?);
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, committed: bool) {
        let (changed, exits) = (std::mem::take(&mut self.changed), std::mem::take(&mut self.exits));
        if committed {
            self.committed_exits += exits;
            for (key, totals) in changed {
                if totals.exited {
                    self.members.remove(&(totals.task.job, key));
                    self.committed.remove(&key);
                } else {
                    self.members.insert((totals.task.job, key));
                    self.committed.insert(key, totals);
                }
            }
        }
    }
}
