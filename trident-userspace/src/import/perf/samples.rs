//! A run's rows, added up into samples.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    describe::describe,
    event, groups,
    spool::Located,
    survey::{Owner, Survey},
};
use crate::{
    import::Sink,
    model::{Group, Header, Job, JobId, Reading, Record, Sample, Series, sched},
};

pub struct Samples {
    survey: Survey,
    start: Timestamp,
    groups: Vec<(Arc<Group>, Vec<usize>)>,
    /// The scheduler's group, if the CPU time is known.
    sched: Option<Arc<Group>>,
    clock: Option<usize>,
    /// On a hybrid CPU, for each group a column that counts its cores' cycles, and how often.
    cycles: Vec<Option<(usize, i64)>>,
    /// For each owner, one for each column.
    cells: Vec<Option<i64>>,
    /// The open interval, in nanoseconds since the start.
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
        sink: &mut Sink,
    ) -> Result<Self> {
        if !survey.owners.iter().any(|owner| matches!(owner, Owner::Job(_))) {
            survey.owners.insert(Owner::Job(String::new()));
        }
        let columns: Vec<_> = survey.columns.values().collect();
        let groups = groups::infer(&columns);
        let clock = ["task-clock", "cpu-clock"].iter().find_map(|name| {
            columns.iter().position(|column| column.counted && column.series.event == *name)
        });
        // perf's user and sys lines are those of its command over the whole run, not a cgroup's.
        let is_cgroup = |owner: &Owner| matches!(owner, Owner::Job(cgroup) if !cgroup.is_empty());
        let is_command = survey.last_time.is_none() && !survey.owners.iter().any(is_cgroup);
        let sched = (clock.is_some() || (is_command && survey.cpu_time.is_some())).then(|| {
            let series = vec![Series::counter(sched::CPU_TIME)];
            Arc::new(Group { pmu: sched::PMU.to_owned(), number: 0, series })
        });
        let cycles = groups.iter().map(|(group, _)| cycles(&survey, &group.pmu)).collect();

        let until = survey.first_times.first().copied().unwrap_or(survey.length());
        // An excerpt starts in the middle of a run.
        let from = match survey.first_times[..] {
            [first, second, _] if first / 2 > second - first => first - (second - first),
            _ => 0,
        };
        header.interval = duration(until - from);
        let all = sched.iter().chain(groups.iter().map(|(group, _)| group)).cloned();
        (header.node_groups, header.job_groups) = all.partition(|group| event::is_node(&group.pmu));
        describe(&mut header, &survey);
        let start = header.start;
        sink(Record::Header(header.into()))?;
        for (id, owner) in (0..).map(JobId).zip(&survey.owners) {
            let Owner::Job(cgroup) = owner else { continue };
            let last = cgroup.rsplit('/').find(|name| !name.is_empty());
            let name = last.unwrap_or(if cgroup.is_empty() { job } else { "/" }).to_owned();
            let cgroup = (!cgroup.is_empty()).then(|| format!("/{}", cgroup.trim_matches('/')));
            sink(Record::Job(Job { id, name, cgroup, ..Job::default() }))?;
        }
        let cells = vec![None; survey.owners.len() * columns.len()];
        Ok(Self { survey, start, groups, sched, clock, cycles, cells, from, until })
    }

    pub fn add(&mut self, row: &Located, sink: &mut Sink) -> Result<()> {
        if let Some(time) = row.time.filter(|time| *time != self.until) {
            self.flush(sink)?;
            (self.from, self.until) = (self.until, time);
        }
        let Some(value) = row.value else { return Ok(()) };
        let cell = &mut self.cells[row.owner * self.survey.columns.len() + row.column];
        let name = self.survey.columns.get_index(row.column).map(|((name, _), _)| name.as_str());
        // Each cgroup and socket repeats the one duration.
        let sum = if name == Some(event::DURATION) { 0 } else { cell.unwrap_or(0) };
        *cell = Some(sum.checked_add(value).context("the sum of the counts is too large")?);
        Ok(())
    }

    /// Ends the open interval.
    pub fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        let mut sample = Sample {
            end: self.start.checked_add(duration(self.until))?,
            length: duration(self.until - self.from),
            jobs: Vec::with_capacity(self.survey.owners.len()),
            ..Sample::default()
        };
        let rows = self.cells.chunks(self.survey.columns.len());
        for ((id, owner), cells) in (0..).map(JobId).zip(&self.survey.owners).zip(rows) {
            match owner {
                Owner::Job(_) => sample.jobs.push((id, self.job_readings(cells))),
                Owner::Node(place) => sample.node.push((place.clone(), self.readings(cells, None))),
            }
        }
        self.cells.fill(None);
        sink(Record::Sample(sample))
    }

    fn job_readings(&self, cells: &[Option<i64>]) -> Vec<Reading> {
        let cpu_time = self.clock.map_or(self.survey.cpu_time, |clock| cells[clock]);
        let mut readings = self.readings(cells, cpu_time);
        let cpu_time = cpu_time.unwrap_or(0);
        readings.extend(self.sched.iter().map(|group| whole(group, cpu_time, vec![cpu_time])));
        readings
    }

    fn readings(&self, cells: &[Option<i64>], cpu_time: Option<i64>) -> Vec<Reading> {
        let span = cpu_time.unwrap_or(self.until - self.from).max(1);
        let groups = self.groups.iter().zip(&self.cycles);
        let mut readings = Vec::with_capacity(self.groups.len() + self.sched.iter().len());
        readings.extend(
            groups
                .filter(|((_, members), _)| members.iter().any(|&column| cells[column].is_some()))
                .map(|((group, members), cycles)| {
                    // Spans weigh the kinds of core, and perf prints no time for each: cycles stand in.
                    let span = cycles
                        .and_then(|(column, each)| Some(cells[column]? / each))
                        .unwrap_or(span);
                    whole(
                        group,
                        span,
                        members.iter().map(|&column| cells[column].unwrap_or(0)).collect(),
                    )
                }),
        );
        readings
    }
}

/// perf has scaled the counts already, so they cover their whole span.
fn whole(group: &Arc<Group>, span: i64, values: Vec<i64>) -> Reading {
    let span_ns = span.unsigned_abs();
    Reading { group: group.clone(), span_ns, counted_ns: span_ns, values }
}

fn cycles(survey: &Survey, pmu: &str) -> Option<(usize, i64)> {
    /// Of Intel's performance cores from Alder Lake to Meteor Lake.
    const SLOTS_PER_CYCLE: i64 = 6;
    if !pmu.starts_with("cpu_") {
        return None;
    }
    let ends = ["/cycles/", "/cpu-cycles/", "unhalted.thread/", "unhalted.core/"];
    let find = |ends: &[&str]| {
        survey.columns.values().position(|column| {
            let name = column.series.event.to_ascii_lowercase();
            column.counted && column.pmu == pmu && ends.iter().any(|end| name.ends_with(end))
        })
    };
    find(&ends).map(|column| (column, 1)).or_else(|| Some((find(&["slots/"])?, SLOTS_PER_CYCLE)))
}
