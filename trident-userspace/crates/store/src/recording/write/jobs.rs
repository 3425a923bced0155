//! Writes `stored_jobs`, and remembers the row ids of the live jobs and parts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::{Connection, params};
use trident_core::model::{Job, JobId, Sample};

use super::execute;
use super::undo_map::UndoMap;
use crate::recording::cells;

#[derive(Clone)]
struct Stored {
    row: i64,
    parts: Vec<JobId>,
    ended: bool,
}

#[derive(Default)]
pub struct Jobs(UndoMap<JobId, Stored>);

impl Jobs {
    pub fn row(&self, job: JobId) -> Result<i64> {
        Ok(self.0.get(job).context("a job was not announced")?.row)
    }

    /// Whether the job ends in the batch that is being written.
    pub fn is_ending(&self, job: JobId) -> bool {
        self.0.get(job).is_some_and(|stored| stored.ended)
    }

    pub fn announce(&mut self, database: &Connection, run_id: i64, job: &Job) -> Result<()> {
        let known = self.0.get(job.id);
        let values = params![
            known.map(|known| known.row),
            run_id,
            job.name,
            job.cgroup,
            job.part_of.map(|parent| self.row(parent)).transpose()?,
            job.start.map(Timestamp::as_millisecond),
            job.end.map(Timestamp::as_millisecond),
            job.batch.as_ref().map(serde_json::to_string).transpose()?,
        ];
        let row = database
            .prepare_cached(
                "INSERT INTO stored_jobs (job_id, run_id, name, cgroup, part_of, start_ms, end_ms, batch)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
                 SET name = ?3, cgroup = ?4, start_ms = ?6, end_ms = ?7, batch = ?8 RETURNING job_id",
            )?
            .query_row(values, |row| row.get(0))?;
        let parts = known.map(|known| known.parts.clone());
        if let Some(parent) =
            job.part_of.filter(|_| parts.is_none()).and_then(|id| self.0.get_mut(id))
        {
            parent.parts.push(job.id);
        }
        let parts = parts.unwrap_or_default();
        self.0.insert(job.id, Stored { row, parts, ended: job.end.is_some() });
        Ok(())
    }

    pub fn add_cpu_time(&self, database: &Connection, samples: &[&Sample]) -> Result<()> {
        let mut cpu_ns: BTreeMap<JobId, i64> = BTreeMap::new();
        for (job, readings) in
            samples.iter().flat_map(|sample| sample.jobs.iter().chain(&sample.parts))
        {
            if let Some(more) = cells::cpu_ns(readings) {
                let sum = cpu_ns.entry(*job).or_default();
                *sum = sum.saturating_add(more);
            }
        }
        let mut add = database.prepare_cached(
            "UPDATE stored_jobs SET cpu_ns = coalesce(cpu_ns, 0) + ? WHERE job_id = ?",
        )?;
        for (job, cpu_ns) in cpu_ns {
            add.execute([cpu_ns, self.row(job)?])?;
        }
        Ok(())
    }

    /// Forgets a job or part that has ended, and the parts that end with it. Returns their row ids.
    pub fn forget(
        &mut self,
        database: &Connection,
        job: JobId,
        end: Timestamp,
    ) -> Result<Vec<i64>> {
        let Some(Stored { row, parts, .. }) = self.0.remove(job) else { return Ok(Vec::new()) };
        let mut rows = vec![row];
        for part in parts.into_iter().filter_map(|part| self.0.remove(part)) {
            let sql = "UPDATE stored_jobs SET end_ms = coalesce(end_ms, ?) WHERE job_id = ?";
            execute(database, sql, [end.as_millisecond(), part.row])?;
            rows.push(part.row);
        }
        Ok(rows)
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.0.end_transaction(committed);
    }
}
