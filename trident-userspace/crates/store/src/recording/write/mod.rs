//! Turns the records of one run into rows. The caller owns the transaction.

mod block;
mod jobs;
mod keys;
mod mpi;
mod profiles;
mod rows;
mod tables;
mod tasks;
mod undo_map;

use anyhow::{Context, Result};
use rusqlite::{Connection, Params, params};
use trident_core::model::{Gap, Header, Marker, Note, Record, Sample};

use self::jobs::Jobs;
use self::keys::Keys;
use self::rows::Rows;
use self::tasks::Tasks;

/// The state that is small enough to copy before each transaction, in case that fails.
#[derive(Clone)]
struct State {
    run_id: i64,
    keys: Keys,
    epoch_ms: i64,
}

#[derive(Default)]
pub struct Writer {
    /// `None` before the header.
    state: Option<State>,
    jobs: Jobs,
    rows: Rows,
    tasks: Tasks,
}

impl Writer {
    /// Runs `work` in a new transaction. If that fails, the writer's state is rolled back too.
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
        self.end_transaction(outcome.is_ok());
        if outcome.is_err() {
            self.state = before;
        }
        outcome
    }

    /// Frees the information for undoing earlier writes, after undoing them unless `committed`.
    pub fn end_transaction(&mut self, committed: bool) {
        self.jobs.end_transaction(committed);
        self.rows.end_transaction(committed);
        self.tasks.end_transaction(committed);
    }

    /// Samples take less room the more of them are written at once.
    pub fn write(&mut self, database: &Connection, records: &[Record]) -> Result<()> {
        let (mut samples, mut ended) = (Vec::new(), Vec::new());
        for record in records {
            if let Record::Header(header) = record {
                self.state = Some(State::begin(database, header)?);
            }
            let state = self.state.as_mut().context("a run must start with its header")?;
            match record {
                Record::Header(_) => {}
                Record::MpiCalls(calls) => {
                    mpi::add(database, &mut state.keys, self.jobs.row(calls.job)?, calls)?;
                }
                Record::Profile(profile) => {
                    profiles::add(database, &mut state.keys, self.jobs.row(profile.job)?, profile)?;
                }
                Record::Job(job) => {
                    self.jobs.announce(database, state.run_id, job)?;
                    ended.extend(job.end.map(|end| (job.id, end)));
                }
                Record::Task(task) => self.tasks.announce(task),
                Record::Sample(sample) => {
                    self.tasks.add(&sample.tasks)?;
                    // A sample that holds only tasks is not an interval.
                    let timed = !sample.length.is_zero()
                        || !sample.jobs.is_empty()
                        || !sample.node.is_empty();
                    samples.extend(timed.then_some(sample));
                }
                Record::Note(note) => state.note(database, note)?,
                Record::Gap(Gap { start, end, reason }) => {
                    let values =
                        params![state.run_id, start.as_millisecond(), end.as_millisecond(), reason];
                    // A pause arrives as one gap for each interval, so adjacent gaps are joined.
                    let extend_gap = "UPDATE stored_gaps SET end_ms = ?3 WHERE run_id = ?1 AND end_ms = ?2
                                   AND reason = ?4 AND rowid = (SELECT max(rowid) FROM stored_gaps)";
                    if database.prepare_cached(extend_gap)?.execute(values)? == 0 {
                        execute(database, "INSERT INTO stored_gaps VALUES (?, ?, ?, ?)", values)?;
                    }
                }
                Record::Marker(Marker { time, label }) => {
                    let values = params![state.run_id, time.as_millisecond(), label];
                    execute(database, "INSERT INTO stored_markers VALUES (?, ?, ?)", values)?;
                }
            }
        }
        let Some(state) = &mut self.state else { return Ok(()) };
        self.rows.write(database, &samples, state, &self.jobs)?;
        state.extend_run(database, &samples)?;
        self.jobs.add_cpu_time(database, &samples)?;
        self.tasks.end_jobs(&ended.iter().map(|(job, _)| *job).collect());
        self.tasks.store(database, &mut state.keys, &self.jobs)?;
        for (job, end) in ended {
            for row in self.jobs.forget(database, job, end)? {
                self.rows.close_job(database, row)?;
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, database: &Connection) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        self.rows.close_all(database)?;
        execute(database, "UPDATE stored_runs SET finished = 1 WHERE run_id = ?", [state.run_id])
    }
}

fn execute(database: &Connection, sql: &str, values: impl Params) -> Result<()> {
    database.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

impl State {
    fn begin(database: &Connection, header: &Header) -> Result<Self> {
        let start_ms = header.start.as_millisecond();
        let sql = "UPDATE recording SET epoch_ms = coalesce(epoch_ms, ?) RETURNING epoch_ms";
        let epoch_ms = database.query_row(sql, [start_ms], |row| row.get(0))?;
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
        let sql = "INSERT INTO stored_runs VALUES (NULL, ?, ?, ?, NULL, NULL, ?, 0, ?, ?, ?, ?)";
        let run_id = database.prepare(sql)?.insert(values)?;
        let state = Self { run_id, keys, epoch_ms };
        header.notes.iter().try_for_each(|note| state.note(database, note))?;
        Ok(state)
    }

    fn note(&self, database: &Connection, note: &Note) -> Result<()> {
        let values = params![self.run_id, note.code.as_ref(), note.text];
        execute(database, "INSERT INTO stored_notes VALUES (?, ?, ?)", values)
    }

    fn extend_run(&self, database: &Connection, samples: &[&Sample]) -> Result<()> {
        let times = || samples.iter().map(|sample| sample.end.as_millisecond());
        let Some((first, last)) = times().min().zip(times().max()) else { return Ok(()) };
        let sql = "UPDATE stored_runs SET first_ms = min(coalesce(first_ms, ?1), ?1), last_ms = max(coalesce(last_ms, ?2), ?2)
                 WHERE run_id = ?3";
        execute(database, sql, [first, last, self.run_id])
    }
}
