//! Adds a run's rows up into samples.

mod clock;
mod describe;
mod groups;
mod hybrid;
mod means;
pub mod spool;
pub mod survey;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use trident_core::catalog::Catalog;
use trident_core::model::{
    Group, Header, Job, JobId, Note, NoteCode, Reading, Record, Sample, Series, sched,
};

use self::clock::Clock;
use self::describe::describe;
use self::hybrid::HybridScaling;
use self::means::{PrintedGroup, Sum};
use self::spool::LocatedRow;
use self::survey::{Owner, Survey};
use super::event;
use super::line::Scope;
use crate::import::Sink;

pub struct Samples {
    survey: Survey,
    start: Timestamp,
    groups: Vec<(Arc<Group>, Vec<usize>)>,
    /// The scheduler's group, if the CPU time is known.
    sched: Option<Arc<Group>>,
    clock: Option<usize>,
    /// On a hybrid CPU, for each group: the column of its cycles, and the counts per cycle.
    cycles: Vec<Option<(usize, i64)>>,
    /// The current interval's counts, by owner and then by column.
    cells: Vec<Option<i64>>,
    /// The sums of the printed metrics, in the same layout.
    sums: Vec<Sum>,
    means: [Option<PrintedGroup>; 2],
    hybrid_scaling: Option<HybridScaling>,
    /// The current interval, in nanoseconds since the start.
    from: i64,
    until: i64,
}

pub fn duration(nanoseconds: i64) -> Duration {
    Duration::from_nanos(nanoseconds.unsigned_abs())
}

impl Samples {
    /// Announces the run and its jobs.
    pub fn begin(
        mut survey: Survey,
        mut header: Header,
        job: &str,
        catalog: &Catalog,
        sink: &mut Sink,
    ) -> Result<Self> {
        if !survey.owners.iter().any(|owner| matches!(owner, Owner::Job(_))) {
            survey.owners.insert(Owner::Job(String::new()));
        }
        let columns: Vec<_> = survey.columns.values().collect();
        let groups = groups::infer(&columns);
        let clock = survey.clock().filter(|_| Clock::of(&survey) == Some(Clock::Tasks));
        // perf's `user` and `sys` lines cover its command over the whole run, and not a cgroup.
        let is_cgroup = |owner: &Owner| matches!(owner, Owner::Job(cgroup) if !cgroup.is_empty());
        let is_command = survey.last_time.is_none()
            && !survey.owners.iter().any(is_cgroup)
            && survey.title.scope != Scope::Cpus;
        let cpu_time = survey.cpu_time.filter(|_| is_command);
        let sched = (clock.is_some() || cpu_time.is_some()).then(|| {
            let series = vec![Series::counter(sched::CPU_TIME)];
            Arc::new(Group { pmu: sched::PMU.to_owned(), number: 0, series })
        });
        let cycles = (groups.iter())
            .map(|(group, _)| survey.cycles(&group.pmu).filter(|_| group.pmu.starts_with("cpu_")))
            .collect();

        let until = survey.first_times.first().copied().unwrap_or(survey.length());
        let from = survey.start();
        header.interval = duration(until - from);
        let all = sched.iter().chain(groups.iter().map(|(group, _)| group)).cloned();
        (header.node_groups, header.job_groups) = all.partition(|group| event::is_node(&group.pmu));
        describe(&mut header, &survey);
        let means = means::choose(&survey, &mut header, catalog);
        header.job_groups.extend(means[0].iter().map(|means| means.group.clone()));
        header.node_groups.extend(means[1].iter().map(|means| means.group.clone()));
        let start = header.start;
        sink(Record::Header(header.into()))?;
        for (id, owner) in (0..).map(JobId).zip(&survey.owners) {
            let Owner::Job(cgroup) = owner else { continue };
            // In likwid's rows, the `cgroup` field holds a region.
            let (name, cgroup) = if cgroup.is_empty() {
                (job.to_owned(), None)
            } else if survey.title.likwid.is_some() {
                (cgroup.clone(), None)
            } else {
                let last = cgroup.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/");
                (last.to_owned(), Some(format!("/{}", cgroup.trim_matches('/'))))
            };
            sink(Record::Job(Job { id, name, cgroup, ..Job::default() }))?;
        }
        let cells = vec![None; survey.owners.len() * columns.len()];
        let has_printed = columns.iter().any(|column| column.printed.is_some());
        let sums = vec![Sum::default(); if has_printed { cells.len() } else { 0 }];
        let hybrid_scaling = HybridScaling::of(&survey);
        survey.cpu_time = cpu_time;
        Ok(Self {
            survey,
            start,
            groups,
            sched,
            clock,
            cycles,
            cells,
            sums,
            means,
            hybrid_scaling,
            from,
            until,
        })
    }

    pub fn add(&mut self, row: &LocatedRow, sink: &mut Sink) -> Result<()> {
        if let Some(time) = row.time.filter(|time| *time != self.until) {
            self.flush(sink)?;
            (self.from, self.until) = (self.until, time);
        }
        let index = row.owner * self.survey.columns.len() + row.column;
        if let Some(hybrid_scaling) = &mut self.hybrid_scaling {
            hybrid_scaling.add(row);
        }
        let Some(value) = row.value else { return Ok(()) };
        if self.survey.columns[row.column].printed.is_some() {
            self.sums[index].add(value, row.weight.unwrap_or(1));
            return Ok(());
        }
        let cell = &mut self.cells[index];
        let name = self.survey.columns.get_index(row.column).map(|((name, _), _)| name.as_str());
        // perf repeats the same duration for each cgroup and socket, so it is not added up.
        let sum = if name == Some(event::DURATION) { 0 } else { cell.unwrap_or(0) };
        *cell = Some(sum.checked_add(value).context("the sum of the counts is too large")?);
        Ok(())
    }

    pub fn finish(mut self, sink: &mut Sink) -> Result<()> {
        self.flush(sink)?;
        if self.hybrid_scaling.is_some_and(|hybrid_scaling| hybrid_scaling.has_corrected) {
            let text = "perf scaled the counts of each kind of core up to the whole time; they are \
                        stored for the time that the job ran on that kind";
            sink(Record::Note(Note::new(NoteCode::HybridCounts, text)))?;
        }
        Ok(())
    }

    /// Emits the current interval.
    fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        let mut sample = Sample {
            end: self.start.checked_add(duration(self.until))?,
            length: duration(self.until - self.from),
            jobs: Vec::with_capacity(self.survey.owners.len()),
            ..Sample::default()
        };
        let width = self.survey.columns.len();
        if let Some(hybrid_scaling) = &mut self.hybrid_scaling {
            hybrid_scaling.correct(&mut self.cells, width);
        }
        for (index, (owner, cells)) in
            self.survey.owners.iter().zip(self.cells.chunks(width)).enumerate()
        {
            let (sums, length) = (self.sums.get(index * width..), self.until - self.from);
            let printed =
                |means: &Option<PrintedGroup>| means.as_ref()?.reading(sums?, cells, length);
            let [of_jobs, of_node] = &self.means;
            match owner {
                Owner::Job(_) => {
                    let mut readings = self.job_readings(cells);
                    readings.extend(printed(of_jobs));
                    sample.jobs.push((JobId(index as u64), readings));
                }
                Owner::Node(place) => {
                    let mut readings = self.readings(cells, None);
                    readings.extend(printed(of_node));
                    sample.node.push((place.clone(), readings));
                }
            }
        }
        self.cells.fill(None);
        self.sums.fill(Sum::default());
        sink(Record::Sample(sample))
    }

    fn job_readings(&self, cells: &[Option<i64>]) -> Vec<Reading> {
        let cpu_time = self.clock.map_or(self.survey.cpu_time, |clock| cells[clock]);
        let mut readings = self.readings(cells, cpu_time);
        let cpu_time = cpu_time.unwrap_or(0);
        readings
            .extend(self.sched.iter().map(|group| full_reading(group, cpu_time, vec![cpu_time])));
        readings
    }

    fn readings(&self, cells: &[Option<i64>], cpu_time: Option<i64>) -> Vec<Reading> {
        let span = cpu_time.unwrap_or(self.until - self.from).max(1);
        let groups = self.groups.iter().zip(&self.cycles);
        let mut readings = Vec::with_capacity(self.groups.len() + self.sched.iter().len());
        for ((group, members), cycles) in groups {
            if members.iter().any(|&column| cells[column].is_some()) {
                // The kinds of core are weighted by their spans. perf prints no time for each
                // kind, so cycles are used instead.
                let cycles = cycles.and_then(|(column, each)| Some(cells[column]? / each));
                let values = members.iter().map(|&column| cells[column].unwrap_or(0)).collect();
                readings.push(full_reading(group, cycles.unwrap_or(span), values));
            }
        }
        readings
    }
}

/// perf has scaled the counts already, so they cover their whole span.
fn full_reading(group: &Arc<Group>, span: i64, values: Vec<i64>) -> Reading {
    let span_ns = span.unsigned_abs();
    Reading { group: group.clone(), span_ns, counted_ns: span_ns, values }
}
