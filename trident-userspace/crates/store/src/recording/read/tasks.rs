//! Reads the tasks' totals, a page at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, Row};
use trident_core::model::{Group, JobId, Record, Sample, Task, TaskId, TaskKind, TaskSample};

use super::{Recording, Run, Selection, Sink, readings, select};

const PAGE: i64 = 4096;
const COLUMNS: &str = "task_id, job_id, pid, tid, comm, process_start, process_comm, bucket, estimated, exited, counts";

type Stored = (Task, TaskSample);

/// The tasks that a collector may still change. They are read in the same transaction as the runs,
/// so that tasks add up to their jobs.
pub struct Snapshot {
    live: HashMap<TaskId, Stored>,
    last_id: i64,
}

impl Snapshot {
    pub fn take(database: &Connection, groups: &HashMap<i64, Arc<Group>>) -> Result<Self> {
        let sql = format!(
            "SELECT {COLUMNS} FROM stored_runs CROSS JOIN stored_tasks
             WHERE NOT finished AND NOT exited AND run_id = (SELECT j.run_id FROM stored_jobs j WHERE j.job_id = stored_tasks.job_id)"
        );
        let live = select(database, &sql, [], |row| {
            decode(row, groups).map(|stored| (stored.0.id, stored))
        })?;
        let sql = "SELECT coalesce(max(task_id), 0) FROM stored_tasks";
        let last_id = database.query_row(sql, [], |row| row.get(0))?;
        Ok(Self { live, last_id })
    }
}

impl Recording {
    /// Emits the totals of a run's tasks, ignoring the selection's times. Each task is announced,
    /// and its totals follow in a sample that has no length and holds only tasks.
    pub fn read_tasks(&self, run: &Run, selection: Selection, sink: Sink) -> Result<()> {
        let jobs: HashSet<JobId> = selection.jobs(run).map(|job| job.id).collect();
        let Snapshot { live, last_id } = &self.live_tasks;
        let sql = format!(
            "SELECT {COLUMNS} FROM stored_tasks WHERE task_id > ? AND task_id <= ? ORDER BY task_id LIMIT {PAGE}"
        );
        let mut after = 0;
        while after < *last_id && !jobs.is_empty() {
            let from = std::mem::replace(&mut after, *last_id);
            let page = select(&self.database, &sql, [from, *last_id], |row| {
                after = row.get(0)?;
                if !jobs.contains(&JobId(row.get(1)?)) {
                    return Ok(None);
                }
                let snapshot = live.get(&TaskId(after.cast_unsigned())).cloned();
                snapshot.map_or_else(|| decode(row, &self.groups), Ok).map(Some)
            });
            let end = run.times.map_or(run.header.start, |(_, last)| last);
            let mut sample = Sample { end, ..Sample::default() };
            for (task, totals) in self.checked::<Vec<_>>(page)?.into_iter().flatten() {
                sink(Record::Task(task))?;
                sample.tasks.push(totals);
            }
            if !sample.tasks.is_empty() {
                sink(Record::Sample(sample))?;
            }
        }
        Ok(())
    }
}

fn decode(row: &Row, groups: &HashMap<i64, Arc<Group>>) -> Result<Stored> {
    let comm: String = row.get(4)?;
    let task = Task {
        id: TaskId(row.get(0)?),
        job: JobId(row.get(1)?),
        kind: if row.get(7)? { TaskKind::Bucket } else { TaskKind::Thread },
        pid: row.get(2)?,
        tid: row.get(3)?,
        process_start: row.get::<_, i64>(5)?.cast_unsigned(),
        process_comm: row.get::<_, Option<String>>(6)?.unwrap_or_else(|| comm.clone()),
        comm,
    };
    let readings = readings(row, 10, groups)?;
    let totals =
        TaskSample { task: task.id, readings, estimated: row.get(8)?, exited: row.get(9)? };
    Ok((task, totals))
}
