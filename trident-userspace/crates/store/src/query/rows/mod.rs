//! The rows of each table, from the records of a run.

mod cell;
mod mpi;
mod paths;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
pub use cell::Cell;
use jiff::Timestamp;
use trident_core::analysis::{Accumulator, Per, Summary};
use trident_core::catalog::Catalog;
use trident_core::model::{
    Job, JobId, Place, Reading, Record, Sample, SeriesKind, TaskKind, Value,
};

use super::{Ids, JobCommunicators, Table, Visit};
use crate::recording::{Detail, Recording, Run, Selection, cost_reading, cpu_ns};

/// Receives a row, and the time that decides its partition in a dataset: the last millisecond of
/// its interval, or the start of its MPI call or run. For one table and run, intervals come in
/// order of time.
type Sink<'a> = &'a mut dyn FnMut(Table, Timestamp, &[Cell]) -> Result<()>;

/// Which rows and columns to produce.
pub struct Source<'a> {
    pub catalog: Arc<Catalog>,
    pub selection: Selection<'a>,
    pub tables: Vec<Table>,
    /// Whether to fill the `cpu_seconds` of jobs and parts, which takes a pass over the run.
    pub job_totals: bool,
    /// Whether to fill the `path` of call paths, which is far longer than the rest of a row.
    pub path_texts: bool,
    pub communicators: JobCommunicators<'a>,
}

struct Rows<'a> {
    source: &'a Source<'a>,
    run: &'a Run,
    jobs: HashMap<JobId, &'a Job>,
    progress: &'a dyn Fn(f64),
    ids: Ids,
    highest_id: i64,
    partition_time: Timestamp,
    sink: Sink<'a>,
}

macro_rules! row {
    ($rows:ident, $table:expr, $($cell:expr),+) => {{
        let row = [$(Cell::from($cell)),+];
        $rows.put($table, &row)
    }};
}

impl Source<'_> {
    /// Emits the rows of one run, and returns the highest id among them.
    pub fn rows(&self, visit: &Visit, ids: Ids, sink: Sink) -> Result<i64> {
        let Visit { recording, run, progress, .. } = *visit;
        let jobs = self.selection.jobs_and_parts(run);
        let mut rows = Rows {
            source: self,
            run,
            jobs: jobs.iter().map(|job| (job.id, *job)).collect(),
            progress,
            ids,
            highest_id: 0,
            partition_time: run.header.start,
            sink,
        };
        rows.header()?;
        if self.wants(&[Table::Tasks, Table::TaskCounters]) {
            rows.tasks(recording)?;
        }
        if self.wants(&[Table::CallPaths, Table::PathFrames, Table::PathCounters]) {
            for job in self.selection.jobs(run) {
                if let Some(paths) = recording.call_paths(run, job.id)? {
                    rows.call_paths(job, &paths)?;
                }
            }
        }
        if self.wants(&mpi::TABLES) {
            rows.mpi(recording)?;
        }
        let cpu = rows.timeline(recording)?;
        rows.partition_time = run.header.start;
        for job in jobs {
            rows.job(job, cpu.get(&job.id).map(|ns| *ns as f64 / 1e9))?;
        }
        Ok(rows.highest_id)
    }

    fn wants(&self, any: &[Table]) -> bool {
        any.iter().any(|table| self.tables.contains(table))
    }
}

impl<'a> Rows<'a> {
    fn put(&mut self, table: Table, row: &[Cell]) -> Result<()> {
        if self.source.wants(&[table]) {
            (self.sink)(table, self.partition_time, row)
        } else {
            Ok(())
        }
    }

    fn id(&mut self, stored: u64) -> i64 {
        let id = self.ids.of(stored);
        self.highest_id = self.highest_id.max(id);
        id
    }

    fn run_id(&mut self) -> i64 {
        self.id(self.run.id.cast_unsigned())
    }

    fn header(&mut self) -> Result<()> {
        let (id, Run { header, times, finished, .. }) = (self.run_id(), self.run);
        let host = &header.host;
        let end = times.map_or(header.start, |(_, last)| last);
        let run = [id.into(), Cell::Text(&host.name), Cell::Text(&header.source)];
        let interval = header.interval.as_nanos() as f64 / 1e9;
        let life = [header.start.into(), end.into(), interval.into(), (*finished).into()];
        let cpu = [Cell::Text(&host.cpu), host.model.as_ref().into(), host.cpus.into()];
        self.put(Table::Runs, &[&run[..], &life, &cpu, &[Cell::Text(&host.kernel)]].concat())?;
        (header.notes.iter()).try_for_each(|note| {
            row!(self, Table::Notes, &host.name, note.code.as_ref(), &note.text, id)
        })
    }

    /// The row of a job or a part.
    fn job(&mut self, job: &'a Job, cpu_seconds: Option<f64>) -> Result<()> {
        let (cgroup, life) = (job.cgroup.as_ref().into(), [job.start.into(), job.end.into()]);
        if let Some(owner) = self.part(job) {
            let row = [&owner[..], &[cgroup, cpu_seconds.into()], &life].concat();
            return self.put(Table::Parts, &row);
        }
        let (run, batch) = (self.run, job.batch.as_deref());
        let row = [
            self.id(job.id.0).into(),
            Cell::Text(&run.header.host.name),
            Cell::Text(&job.name),
            cgroup,
            cpu_seconds.into(),
            self.run_id().into(),
            batch.map(|batch| <&str>::from(batch.scheduler)).into(),
            batch.and_then(|batch| batch.id.as_ref()).into(),
            batch.and_then(|batch| batch.title.as_ref()).into(),
            batch.and_then(|batch| batch.user.as_ref()).into(),
            batch.and_then(|batch| batch.uid).into(),
            batch.and_then(|batch| batch.account.as_ref()).into(),
            batch.and_then(|batch| batch.cpus).into(),
            batch.and_then(|batch| i64::try_from(batch.memory_bytes?).ok()).into(),
        ];
        self.put(Table::Jobs, &[&row[..], &life].concat())
    }

    /// The cells that a part's rows start with. `None` for a job.
    fn part(&mut self, part: &'a Job) -> Option<[Cell<'a>; 5]> {
        let (run, job) = (self.run, *self.jobs.get(&part.part_of?)?);
        Some([
            self.id(part.id.0).into(),
            self.id(job.id.0).into(),
            Cell::Text(&run.header.host.name),
            Cell::Text(&job.name),
            Cell::Text(&part.name),
        ])
    }

    fn tasks(&mut self, recording: &Recording) -> Result<()> {
        let run = self.run;
        let mut announced = HashMap::new();
        recording.read_tasks(run, self.source.selection, &mut |record| {
            let sample = match record {
                Record::Task(task) => {
                    announced.insert(task.id, task);
                    return Ok(());
                }
                Record::Sample(sample) => sample,
                _ => return Ok(()),
            };
            for totals in &sample.tasks {
                let Some(task) = announced.remove(&totals.task) else { continue };
                let Some(&job) = self.jobs.get(&task.job) else { continue };
                let owner = [
                    self.id(task.id.0).into(),
                    self.id(job.id.0).into(),
                    Cell::Text(&run.header.host.name),
                    Cell::Text(&job.name),
                ];
                let cells = [
                    task.pid.into(),
                    task.tid.into(),
                    Cell::Text(&task.comm),
                    cpu_ns(&totals.readings).map(|ns| ns as f64 / 1e9).into(),
                    totals.exited.into(),
                    totals.estimated.into(),
                    (task.kind == TaskKind::Bucket).into(),
                ];
                self.put(Table::Tasks, &[&owner[..], &cells].concat())?;
                self.counters(Table::TaskCounters, &owner, &totals.readings)?;
            }
            Ok(())
        })
    }

    /// Emits the rows of all the tables that have times. Returns each job's CPU time.
    fn timeline(&mut self, recording: &Recording) -> Result<HashMap<JobId, i128>> {
        let (source, run) = (self.source, self.run);
        let metrics = source.wants(&[Table::JobMetrics, Table::NodeMetrics]);
        let intervals = metrics
            || source.wants(&[Table::JobCounters, Table::PartCounters, Table::NodeCounters]);
        let totals = source.job_totals && source.wants(&[Table::Jobs, Table::Parts]);
        let mut cpu = HashMap::new();
        if !(intervals || totals || source.wants(&[Table::Gaps, Table::Markers])) {
            return Ok(cpu);
        }
        let mut selection = source.selection;
        selection.detail = if intervals { Detail::Intervals } else { Detail::Totals };
        if !(totals || source.wants(&[Table::JobMetrics, Table::JobCounters, Table::PartCounters]))
        {
            selection.jobs = Some(&|_| false);
        }
        let (run_id, host) = (self.run_id(), &run.header.host.name);
        let mut accumulator = Accumulator::new(Per::Job, source.catalog.clone());
        recording.read(run, selection, &mut |record| {
            match &record {
                _ if !metrics => {}
                // A job's end is read before its samples, so hide it from the accumulator.
                Record::Job(job) => {
                    accumulator.push(&Record::Job(Job { end: None, ..job.clone() }));
                }
                record => accumulator.push(record),
            }
            match &record {
                Record::Gap(gap) => {
                    self.partition_time = gap.start;
                    row!(self, Table::Gaps, host, gap.start, gap.end, &gap.reason, run_id)
                }
                Record::Marker(marker) => {
                    self.partition_time = marker.time;
                    row!(self, Table::Markers, host, marker.time, &marker.label, run_id)
                }
                Record::Sample(sample) => {
                    for (job, readings) in sample.jobs.iter().chain(&sample.parts) {
                        if let Some(ns) = cpu_ns(readings) {
                            *cpu.entry(*job).or_default() += i128::from(ns);
                        }
                    }
                    self.partition_time =
                        Timestamp::from_millisecond(sample.end.as_millisecond() - 1)?;
                    self.sample(sample)?;
                    self.metrics(accumulator.interval())
                }
                _ => Ok(()),
            }
        })?;
        Ok(cpu)
    }

    fn sample(&mut self, sample: &Sample) -> Result<()> {
        if let Some((first, last)) = self.run.times.filter(|(first, last)| first < last) {
            let done = sample.end.duration_since(first);
            (self.progress)(done.div_duration_f64(last.duration_since(first)));
        }
        let run = self.run;
        let (host, time) = (Cell::Text(&run.header.host.name), sample.end.into());
        for (job, readings) in &sample.jobs {
            let Some(&job) = self.jobs.get(job) else { continue };
            let owner = [self.id(job.id.0).into(), host, Cell::Text(&job.name), time];
            self.counters(Table::JobCounters, &owner, readings)?;
        }
        for (part, readings) in &sample.parts {
            let Some(owner) = self.jobs.get(part).copied().and_then(|part| self.part(part)) else {
                continue;
            };
            self.counters(Table::PartCounters, &[&owner[..], &[time]].concat(), readings)?;
        }
        let cost = sample.cost.map(|cost| (Place::Node, vec![cost_reading(cost, 0)]));
        sample.node.iter().chain(&cost).try_for_each(|(place, readings)| {
            let place = place.to_string();
            self.counters(Table::NodeCounters, &[host, Cell::Text(&place), time], readings)
        })
    }

    /// One row for each value, which starts with the cells of its `owner`.
    fn counters(&mut self, table: Table, owner: &[Cell], readings: &[Reading]) -> Result<()> {
        if !self.source.wants(&[table]) {
            return Ok(());
        }
        let width = table.columns().count();
        for Reading { group, span_ns, counted_ns, values } in readings {
            let missed = span_ns.wrapping_sub(*counted_ns).cast_signed() as f64;
            let coverage = if *span_ns == 0 { 1.0 } else { 1.0 - missed / *span_ns as f64 };
            for (series, value) in group.series.iter().zip(values) {
                let kind = match series.kind {
                    SeriesKind::Counter => "counter",
                    SeriesKind::Reference => continue,
                    SeriesKind::Gauge => "gauge",
                    SeriesKind::Peak => "peak",
                };
                let event = series.to_string();
                let cells = [
                    Cell::Text(&group.pmu),
                    group.number.into(),
                    Cell::Text(&event),
                    Cell::amount(*value, series),
                    coverage.into(),
                    Cell::Text(kind),
                    Cell::Text(&series.unit),
                ];
                // The tables of tasks and paths have no `kind` or `unit` column.
                self.put(table, &[owner, &cells].concat()[..width])?;
            }
        }
        Ok(())
    }

    fn metrics(&mut self, interval: Summary) -> Result<()> {
        let (host, time, seconds) = (&interval.host().name, interval.end(), interval.seconds());
        let known = |value: &Value| Some((value.number()?, matches!(value, Value::Estimated(..))));
        if self.source.wants(&[Table::JobMetrics]) {
            for (job, figures) in interval.jobs() {
                let seconds = interval.job_seconds(job.id);
                let (id, job, cpu) = (self.id(job.id.0), &job.name, figures.cpu_seconds);
                let times = [
                    ("cpu_seconds", cpu),
                    ("run_queue_seconds", figures.run_queue_seconds),
                    ("io_wait_seconds", figures.io_wait_seconds),
                ];
                let times = times.map(|(name, time)| (name, time.map(|time| (time, false))));
                let derived = figures.metrics.iter().map(|(name, value)| (&**name, known(value)));
                for (name, value) in times.into_iter().chain(derived) {
                    let Some((value, estimated)) = value else { continue };
                    let table = Table::JobMetrics;
                    row!(self, table, id, host, job, time, name, value, estimated, seconds, cpu)?;
                }
            }
        }
        if self.source.wants(&[Table::NodeMetrics]) {
            let run = self.run_id();
            for (name, value) in &interval.node().metrics {
                let Some((value, estimated)) = known(value) else { continue };
                row!(self, Table::NodeMetrics, host, time, name, value, estimated, seconds, run)?;
            }
        }
        Ok(())
    }
}
