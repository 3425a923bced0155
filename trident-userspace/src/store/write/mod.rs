//! Turns the records of one run into rows. The caller owns the transaction.

mod block;
mod keys;
mod rows;
mod tables;
mod tasks;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use rusqlite::{Connection, params};

use self::{keys::Keys, rows::Rows, tasks::Tasks};
use super::cells;
use crate::model::{Gap, Header, Job, JobId, Marker, Note, Record, Sample};

/// What is remembered between transactions, but for the tasks, which may be too many to copy.
#[derive(Clone)]
struct State {
    run_id: i64,
    keys: Keys,
    jobs: HashMap<JobId, i64>,
    rows: Rows,
}

#[derive(Default)]
pub struct Writer {
    /// `None` before the header.
    state: Option<State>,
    tasks: Tasks,
}

impl Writer {
    /// Does `work` in a transaction of its own. If that fails, the writer is as it was before.
    pub fn transaction(
        &mut self,
        database: &mut Connection,
        work: impl FnOnce(&mut Self, &Connection) -> Result<()>,
    ) -> Result<()> {
        let before = self.state.clone();
        let attempt = || {
            let transaction =
                database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            work(self, &transaction)?;
            Ok(transaction.commit()?)
        };
        let outcome = attempt();
        self.tasks.end_transaction(outcome.is_ok());
        if outcome.is_err() {
            self.state = before;
        }
        outcome
    }

    /// For a caller with one long transaction: forgets how to undo what has been written.
    pub fn keep(&mut self) {
        self.tasks.end_transaction(true);
    }

    /// The more samples come at once, the more tightly they are stored.
    pub fn write(&mut self, database: &Connection, records: &[Record]) -> Result<()> {
        let mut samples: Vec<&Sample> = Vec::new();
        for record in records {
            if let Record::Header(header) = record {
                self.state = Some(State::begin(database, header)?);
            }
            let state = self.state.as_mut().context("a run must start with its header")?;
            match record {
                Record::Header(_) => {}
                Record::Job(job) => state.job(database, job)?,
                Record::Task(task) => self.tasks.announce(task),
                Record::Sample(sample) => {
                    self.tasks.add(&sample.tasks)?;
                    // One that holds only tasks is no interval.
                    let timed = !sample.length.is_zero()
                        || !sample.jobs.is_empty()
                        || !sample.node.is_empty();
                    samples.extend(timed.then_some(sample));
                }
                Record::Note(note) => state.note(database, note)?,
                Record::Gap(Gap { start, end, reason }) => {
                    let values =
                        params![state.run_id, start.as_millisecond(), end.as_millisecond(), reason];
                    // A pause is marked an interval at a time.
                    let prolong = "UPDATE stored_gaps SET end_ms = ?3 WHERE run_id = ?1 AND end_ms = ?2
                                   AND reason = ?4 AND rowid = (SELECT max(rowid) FROM stored_gaps)";
                    if database.prepare_cached(prolong)?.execute(values)? == 0 {
                        database
                            .prepare_cached("INSERT INTO stored_gaps VALUES (?, ?, ?, ?)")?
                            .execute(values)?;
                    }
                }
                Record::Marker(Marker { time, label }) => {
                    let values = params![state.run_id, time.as_millisecond(), label];
                    database
                        .prepare_cached("INSERT INTO stored_markers VALUES (?, ?, ?)")?
                        .execute(values)?;
                }
            }
        }
        let Some(state) = &mut self.state else { return Ok(()) };
        state.samples(database, &samples)?;
        self.tasks.store(database, &mut state.keys, &state.jobs)
    }

    pub fn finish(&mut self, database: &Connection) -> Result<()> {
        if let Some(state) = &mut self.state {
            state.rows.close_all(database)?;
            database
                .execute("UPDATE stored_runs SET finished = 1 WHERE run_id = ?", [state.run_id])?;
        }
        Ok(())
    }
}

impl State {
    fn begin(database: &Connection, header: &Header) -> Result<Self> {
        let start_ms = header.start.as_millisecond();
        let epoch_ms = database.query_row(
            "UPDATE recording SET epoch_ms = coalesce(epoch_ms, ?) RETURNING epoch_ms",
            [start_ms],
            |row| row.get(0),
        )?;
        let mut keys = Keys::default();
        let mut list = |groups: &[_]| -> Result<String> {
            let list: Vec<i64> =
                groups.iter().map(|group| keys.group(database, group)).collect::<Result<_>>()?;
            Ok(serde_json::to_string(&list)?)
        };
        let values = params![
            header.host.name,
            header.source,
            start_ms,
            i64::try_from(header.interval.as_nanos())?,
            serde_json::to_string(&header.host)?,
            serde_json::to_string(&header.absent)?,
            list(&header.job_groups)?,
            list(&header.node_groups)?,
        ];
        let run_id = database
            .prepare(
                "INSERT INTO stored_runs VALUES (NULL, ?, ?, ?, NULL, NULL, ?, 0, ?, ?, ?, ?)",
            )?
            .insert(values)?;
        let state = Self { run_id, keys, jobs: HashMap::new(), rows: Rows::new(run_id, epoch_ms) };
        header.notes.iter().try_for_each(|note| state.note(database, note))?;
        Ok(state)
    }

    fn job(&mut self, database: &Connection, job: &Job) -> Result<()> {
        let stored = database
            .prepare_cached(
                "INSERT INTO stored_jobs (job_id, run_id, name, cgroup) VALUES (?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET name = excluded.name, cgroup = excluded.cgroup RETURNING job_id",
            )?
            .query_row(params![self.jobs.get(&job.id), self.run_id, job.name, job.cgroup], |row| row.get(0))?;
        self.jobs.insert(job.id, stored);
        Ok(())
    }

    fn note(&self, database: &Connection, note: &Note) -> Result<()> {
        let values = params![self.run_id, note.code, note.text];
        database.prepare_cached("INSERT INTO stored_notes VALUES (?, ?, ?)")?.execute(values)?;
        Ok(())
    }

    fn samples(&mut self, database: &Connection, samples: &[&Sample]) -> Result<()> {
        let times = || samples.iter().map(|sample| sample.end.as_millisecond());
        let Some((first, last)) = times().min().zip(times().max()) else { return Ok(()) };
        self.rows.write(database, samples, &mut self.keys, &self.jobs)?;
        database
            .prepare_cached(
                "UPDATE stored_runs SET first_ms = min(coalesce(first_ms, ?1), ?1), last_ms = max(coalesce(last_ms, ?2), ?2)
                 WHERE run_id = ?3",
            )?
            .execute([first, last, self.run_id])?;

        let mut cpu_ns: BTreeMap<JobId, i64> = BTreeMap::new();
        for (job, readings) in samples.iter().flat_map(|sample| &sample.jobs) {
            if let Some(more) = cells::cpu_ns(readings) {
                let sum = cpu_ns.entry(*job).or_default();
                *sum = sum.saturating_add(more);
            }
        }
        let mut add = database.prepare_cached(
            "UPDATE stored_jobs SET cpu_ns = coalesce(cpu_ns, 0) + ? WHERE job_id = ?",
        )?;
        cpu_ns.into_iter().try_for_each(|(job, cpu_ns)| {
            add.execute([cpu_ns, stored_job(&self.jobs, job)?]).map(drop).map_err(Into::into)
        })
    }
}

fn stored_job(jobs: &HashMap<JobId, i64>, job: JobId) -> Result<i64> {
    jobs.get(&job).copied().context("a job was not announced")
}
