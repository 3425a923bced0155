//! Turns a recording back into records.
//!
//! Each transaction reads a bounded amount and ends before its records go to the consumer. A slow
//! consumer therefore never blocks a collector that is writing the file.

mod mpi;
pub(super) mod open;
mod profiles;
mod samples;
mod tasks;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, Params, Row};
use trident_core::model::{
    Gap, Group, Header, Job, JobId, Marker, MpiCalls, Note, Place, Reading, Record,
};

pub use self::profiles::CallPaths;
use super::cells;

pub struct Recording {
    path: PathBuf,
    database: Connection,
    /// The folder of the temporary copy, if the file itself cannot be read in place.
    _copy: Option<tempfile::TempDir>,
    epoch_ms: i64,
    groups: HashMap<i64, Arc<Group>>,
    places: HashMap<i64, Place>,
    runs: Vec<Run>,
    /// The tasks that may still change, as they were when the file was opened.
    live_tasks: tasks::Snapshot,
    /// The last chunk of an MPI trace at that time. Without this limit a reader might never finish.
    last_trace: i64,
}

/// What one collector or one imported file stored, as it was when the recording was opened.
#[derive(Clone, Debug)]
pub struct Run {
    /// Unique within its file, as are the ids of its jobs and tasks.
    pub id: i64,
    /// The header includes all the notes of the run.
    pub header: Header,
    /// The latest state of each job.
    pub jobs: Vec<Job>,
    pub parts: Vec<Job>,
    /// The earliest and the latest end of an interval, if it has any.
    pub times: Option<(Timestamp, Timestamp)>,
    /// False if the run is still being written, or its collector was killed.
    pub finished: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Each interval is a sample.
    #[default]
    Intervals,
    /// A sample may add up ten minutes of intervals, which is far quicker to read.
    Totals,
}

#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    /// The intervals that end after `since`, and no later than `until`.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The jobs to read, with their parts; all if `None`. The node is always read.
    pub jobs: Option<&'a dyn Fn(&Job) -> bool>,
    pub detail: Detail,
}

impl Selection<'_> {
    pub fn jobs<'r>(&self, run: &'r Run) -> impl Iterator<Item = &'r Job> {
        run.jobs.iter().filter(|job| self.jobs.is_none_or(|wanted| wanted(job)))
    }

    /// The selected jobs, followed by their parts.
    pub fn jobs_and_parts<'r>(&self, run: &'r Run) -> Vec<&'r Job> {
        let mut all: Vec<_> = self.jobs(run).collect();
        let jobs: HashSet<_> = all.iter().map(|job| Some(job.id)).collect();
        all.extend(run.parts.iter().filter(|part| jobs.contains(&part.part_of)));
        all
    }

    /// The first and the last millisecond that are selected.
    fn milliseconds(&self) -> (i64, i64) {
        let since = self.since.unwrap_or(Timestamp::MIN).as_millisecond();
        (since + 1, self.until.unwrap_or(Timestamp::MAX).as_millisecond())
    }

    /// Whether the selection overlaps the time of `run`.
    pub fn meets(&self, run: &Run) -> bool {
        let (from, to) = self.milliseconds();
        run.times.is_none_or(|(first, last)| {
            from <= last.as_millisecond() && first.as_millisecond() <= to
        })
    }

    /// Whether every interval of `run` is selected, so that its tasks add up to the samples read.
    pub fn covers(&self, run: &Run) -> bool {
        let (from, to) = self.milliseconds();
        run.times.is_none_or(|(first, last)| {
            from <= first.as_millisecond() && last.as_millisecond() <= to
        })
    }
}

/// Receives records. Its errors are returned unchanged.
type Sink<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let (database, copy) = open::current(path)?;
            let snapshot = database.unchecked_transaction()?;
            let epoch_ms: Option<i64> =
                snapshot.query_row("SELECT epoch_ms FROM recording", [], |row| row.get(0))?;

            let sql = "SELECT group_key, definition FROM stored_groups";
            let groups = select(&snapshot, sql, [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
            let sql = "SELECT place_id, definition FROM stored_places";
            let places = select(&snapshot, sql, [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
            let runs = runs(&snapshot, &groups)?;
            let live_tasks = tasks::Snapshot::take(&snapshot, &groups)?;
            let sql = "SELECT coalesce(max(trace_id), 0) FROM stored_traces";
            let last_trace = snapshot.query_row(sql, [], |row| row.get(0))?;
            drop(snapshot);
            let epoch_ms = Timestamp::from_millisecond(epoch_ms.unwrap_or(0))?.as_millisecond();
            Ok(Self {
                path: path.to_owned(),
                database,
                _copy: copy,
                epoch_ms,
                groups,
                places,
                runs,
                live_tasks,
                last_trace,
            })
        };
        open().map_err(|error| unreadable(path, error))
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Emits a run's header, jobs, gaps and markers, and then its samples in order of time. The
    /// samples hold no tasks. Each job and part comes once, with its end if it has one.
    pub fn read(&self, run: &Run, selection: Selection, sink: Sink) -> Result<()> {
        sink(Record::Header(run.header.clone().into()))?;
        for job in selection.jobs_and_parts(run) {
            sink(Record::Job(job.clone()))?;
        }
        self.checked(self.timeline(run, selection))?.into_iter().try_for_each(&mut *sink)?;
        samples::read(self, run, selection, sink)
    }

    /// The processes of the command that the run's collector launched. Empty if it launched none.
    pub fn command_pids(&self, run: &Run) -> Result<BTreeSet<u32>> {
        let is_own = run.header.source == Header::OWN_SOURCE;
        let job = match &run.jobs[..] {
            [job] if is_own && job.name == "command" && job.cgroup.is_none() => job,
            _ => return Ok(BTreeSet::new()),
        };
        let sql = "SELECT pid FROM stored_tasks WHERE job_id = ? AND NOT bucket";
        self.checked(select(&self.database, sql, [job.id.0], |row| Ok(row.get(0)?)))
    }

    /// The totals of a job's call paths, if it has any.
    pub fn call_paths(&self, run: &Run, job: JobId) -> Result<Option<CallPaths>> {
        self.checked(profiles::read(self, run, job))
    }

    /// Whether [`Self::call_paths`] would return any, without reading them.
    pub fn has_call_paths(&self, job: JobId) -> Result<bool> {
        let sql = "SELECT 1 FROM stored_jobs WHERE job_id = ? AND sample_event NOT NULL";
        self.has_row(sql, job)
    }

    /// The totals of a job's MPI calls, without the trace. `None` if MPI was not watched.
    pub fn mpi_totals(&self, run: &Run, job: JobId) -> Result<Option<MpiCalls>> {
        self.checked(mpi::totals(self, run, job))
    }

    /// Whether [`Self::mpi_totals`] would have any rank, without reading them.
    pub fn has_mpi_ranks(&self, job: JobId) -> Result<bool> {
        self.has_row("SELECT 1 FROM stored_ranks WHERE job_id = ?", job)
    }

    fn has_row(&self, sql: &str, job: JobId) -> Result<bool> {
        let found = self.database.prepare_cached(sql).and_then(|mut find| find.exists([job.0]));
        self.checked(found.map_err(Into::into))
    }

    fn timeline(&self, run: &Run, selection: Selection) -> Result<Vec<Record>> {
        let (from, to) = selection.milliseconds();
        let sql = "SELECT start_ms, end_ms, reason FROM stored_gaps WHERE run_id = ? AND end_ms >= ? AND start_ms < ?";
        let gap = |row: &Row| {
            Ok(Record::Gap(Gap { start: time(row, 0)?, end: time(row, 1)?, reason: row.get(2)? }))
        };
        let mut records: Vec<Record> = select(&self.database, sql, [run.id, from, to], gap)?;
        let sql = "SELECT time_ms, label FROM stored_markers WHERE run_id = ? AND time_ms BETWEEN ? AND ?";
        let marker =
            |row: &Row| Ok(Record::Marker(Marker { time: time(row, 0)?, label: row.get(1)? }));
        records.extend(select::<_, Vec<_>>(&self.database, sql, [run.id, from, to], marker)?);
        Ok(records)
    }

    /// Adds the file's name to an error.
    fn checked<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| unreadable(&self.path, error))
    }
}

fn unreadable(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    let error = match code {
        Some(ErrorCode::DatabaseCorrupt) => {
            anyhow!("it is cut short or damaged; if it is a copy, copy it again")
        }
        Some(ErrorCode::DatabaseBusy) => anyhow!("another program keeps it locked"),
        _ => error,
    };
    error.context(format!("cannot read {}", path.display()))
}

fn runs(database: &Connection, groups: &HashMap<i64, Arc<Group>>) -> Result<Vec<Run>> {
    let mut notes: HashMap<i64, Vec<Note>> = HashMap::new();
    select::<_, ()>(database, "SELECT run_id, code, text FROM stored_notes", [], |row| {
        let note = Note { code: row.get_ref(1)?.as_str()?.into(), text: row.get(2)? };
        notes.entry(row.get(0)?).or_default().push(note);
        Ok(())
    })?;
    let sql = "SELECT run_id, source, start_ms, first_ms, last_ms, interval_ns, finished, machine, absent, job_groups, node_groups
               FROM stored_runs ORDER BY run_id";
    select(database, sql, [], |row| {
        let id = row.get(0)?;
        let list = |column| {
            let keys: Vec<i64> = json(row, column)?;
            keys.into_iter().map(|key| group(groups, key).cloned()).collect::<Result<_>>()
        };
        let header = Header {
            host: json(row, 7)?,
            source: row.get(1)?,
            start: time(row, 2)?,
            interval: Duration::from_nanos(row.get(5)?),
            job_groups: list(9)?,
            node_groups: list(10)?,
            absent: json(row, 8)?,
            notes: notes.remove(&id).unwrap_or_default(),
        };
        let job = |row: &Row| {
            Ok(Job {
                id: JobId(row.get(0)?),
                name: row.get(1)?,
                cgroup: row.get(2)?,
                part_of: row.get::<_, Option<u64>>(3)?.map(JobId),
                start: optional(row, 4, time)?,
                end: optional(row, 5, time)?,
                batch: optional(row, 6, json)?,
            })
        };
        let sql = "SELECT job_id, name, cgroup, part_of, start_ms, end_ms, batch
                   FROM stored_jobs WHERE run_id = ? ORDER BY job_id";
        let jobs: Vec<Job> = select(database, sql, [id], job)?;
        let (jobs, parts) = jobs.into_iter().partition(|job| job.part_of.is_none());
        let times = optional(row, 3, time)?.zip(optional(row, 4, time)?);
        Ok(Run { id, header, jobs, parts, times, finished: row.get(6)? })
    })
}

fn select<T, C: FromIterator<T>>(
    database: &Connection,
    sql: &str,
    parameters: impl Params,
    convert: impl FnMut(&Row) -> Result<T>,
) -> Result<C> {
    database.prepare_cached(sql)?.query_and_then(parameters, convert)?.collect()
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_slice(row.get_ref(column)?.as_bytes()?).context("it is damaged")
}

/// The totals of a task or a call path.
fn readings(row: &Row, column: usize, groups: &HashMap<i64, Arc<Group>>) -> Result<Vec<Reading>> {
    let reading = |cells: Vec<i64>| match &cells[..] {
        [key, span, missed, values @ ..] if group(groups, *key)?.series.len() == values.len() => {
            Ok(cells::reading(group(groups, *key)?, *span, *missed, values.to_vec()))
        }
        _ => bail!("it is damaged: counts do not fit their group"),
    };
    json::<Vec<Vec<i64>>>(row, column)?.into_iter().map(reading).collect()
}

fn optional<T>(row: &Row, column: usize, get: fn(&Row, usize) -> Result<T>) -> Result<Option<T>> {
    (row.get_ref(column)? != ValueRef::Null).then(|| get(row, column)).transpose()
}

fn time(row: &Row, column: usize) -> Result<Timestamp> {
    Ok(Timestamp::from_millisecond(row.get(column)?)?)
}

fn group(groups: &HashMap<i64, Arc<Group>>, key: i64) -> Result<&Arc<Group>> {
    groups.get(&key).context("it is damaged: a group is missing")
}
