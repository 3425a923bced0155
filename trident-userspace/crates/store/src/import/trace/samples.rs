//! Turns rows into samples. A sample is one round: a row for each of the trace's jobs or devices.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use jiff::Timestamp;
use trident_core::model::{Group, Job, JobId, Place, Reading, Record, Sample};

use super::Format;
use super::format::{ELAPSED, ENTITY, Kind, MEASURES};
use crate::import::{Sink, decimal, gap_between};

/// Times are in milliseconds since 1970.
pub struct Samples<'a> {
    pub format: &'a Format,
    /// Each measure that has values: its position in the format, its decimal places and its group.
    pub columns: Vec<(usize, u32, Arc<Group>)>,
    /// The name of the job or device for rows that name none.
    pub name: String,
    pub interval: i64,
    /// The cumulative counters were zero at the start.
    pub from_zero: bool,
    /// The end of the last sample.
    pub ended: i64,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    entities: IndexMap<String, Entity>,
    /// The entities that have a row in this round. `opened` is the time of the round's first row.
    round: Vec<usize>,
    opened: i64,
    sampled: bool,
    pub resets: u64,
    pub restarts: u64,
}

struct Entity {
    /// The time of the entity's row in this round.
    seen: Option<i64>,
    /// The seconds since the entity's counters were zero, as of its last row.
    elapsed: f64,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    /// A cumulative counter's last value, and the end of the sample that held it.
    level: Option<i64>,
    since: i64,
    value: Option<i64>,
    /// For a mean, how many values are added up in `value`: rows may share a time.
    count: i64,
}

impl Samples<'_> {
    /// Whether a row belongs to the next round. Devices are polled one after another, so the rows
    /// of a round differ a little in time.
    pub fn is_next(&self, time: i64, row: &[String]) -> bool {
        let State { entities, round, opened, .. } = &self.state;
        let seen = entities.get(&row[ENTITY]).and_then(|entity| entity.seen);
        !round.is_empty()
            && (seen.is_some_and(|seen| time > seen) || (time - opened) * 4 > self.interval * 3)
    }

    pub fn add(&mut self, time: i64, row: &[String], sink: &mut Sink) -> Result<()> {
        let state = &mut self.state;
        if state.round.is_empty() {
            state.opened = time;
        }
        ensure!(
            (time > self.ended || !state.sampled) && (state.opened - time) * 2 <= self.interval,
            "the time goes back; sort the rows by time"
        );
        let key = &row[ENTITY];
        let index = if let Some(index) = state.entities.get_index_of(key) {
            index
        } else {
            if self.format.kind == "job" {
                let name = if key.is_empty() { &self.name } else { key }.clone();
                let id = JobId(state.entities.len() as u64);
                sink(Record::Job(Job { id, name, ..Job::default() }))?;
            }
            let level = self.from_zero.then_some(0);
            let cell = Cell { level, since: self.ended, value: None, count: 0 };
            let entity = Entity { seen: None, elapsed: 0.0, cells: vec![cell; self.columns.len()] };
            state.entities.insert_full(key.clone(), entity).0
        };
        let entity = &mut state.entities[index];
        if entity.seen.replace(time).is_none() {
            state.round.push(index);
        }
        // The elapsed time went back, so another run of the monitor was appended to the file.
        if let Ok(elapsed) = row[ELAPSED].parse::<f64>()
            && elapsed < std::mem::replace(&mut entity.elapsed, elapsed)
        {
            state.restarts += 1;
            entity.cells.iter_mut().for_each(|cell| cell.level = Some(0));
        }
        for ((position, places, _), cell) in self.columns.iter().zip(&mut entity.cells) {
            let (measure, text) = (&self.format.measures[*position], &row[MEASURES + position]);
            if text.is_empty() {
                continue;
            }
            let number = decimal::scaled(text, *places).context("a number has too many digits")?;
            let sum = |more: i64| Some(cell.value.unwrap_or(0).saturating_add(more));
            cell.value = match (measure.kind, cell.level) {
                (Kind::Mean, _) => {
                    cell.count += 1;
                    sum(number)
                }
                (Kind::Peak, _) => cell.value.max(Some(number)),
                (Kind::PerInterval, _) => sum(number),
                (Kind::Cumulative { .. }, None) => {
                    (cell.level, cell.since) = (Some(number), state.opened);
                    None
                }
                (Kind::Cumulative { resets }, Some(level)) if number < level && resets => {
                    state.resets += 1;
                    cell.level = Some(number);
                    sum(number)
                }
                (Kind::Cumulative { .. }, Some(level)) => {
                    cell.level = Some(level.max(number));
                    sum(number.saturating_sub(level).max(0))
                }
            };
        }
        Ok(())
    }

    /// Ends the round.
    pub fn emit(&mut self, sink: &mut Sink) -> Result<()> {
        let kinds = || self.columns.iter().map(|(at, ..)| self.format.measures[*at].kind);
        let (end, is_job) = (self.state.opened, self.format.kind == "job");
        let mut length = (end - self.ended).max(1);
        let mut covered = length;
        let sampled = std::mem::replace(&mut self.state.sampled, true);
        if sampled && let Some(gap) = gap_between(self.ended, end, self.interval)? {
            sink(gap)?;
            covered = self.interval;
            // A cumulative counter still gives the total over the gap.
            if !kinds().any(|kind| matches!(kind, Kind::Cumulative { .. })) {
                length = covered;
            }
        }
        let ns = |ms: i64| ms.unsigned_abs().saturating_mul(1_000_000);
        let mut sample = Sample {
            end: Timestamp::from_millisecond(end)?,
            length: Duration::from_nanos(ns(length)),
            ..Sample::default()
        };
        for index in self.state.round.drain(..) {
            let Some((key, entity)) = self.state.entities.get_index_mut(index) else { continue };
            entity.seen = None;
            let mut readings = Vec::with_capacity(self.columns.len());
            for (((.., group), kind), cell) in
                self.columns.iter().zip(kinds()).zip(&mut entity.cells)
            {
                let count = std::mem::take(&mut cell.count).max(1);
                let value =
                    cell.value.take().map(|sum| sum.saturating_add(count / 2).div_euclid(count));
                let (span_ns, counted_ns) = match (kind, value) {
                    (Kind::Mean | Kind::Peak, Some(_)) => (1, 1),
                    (Kind::PerInterval, Some(_)) => (ns(length), ns(covered)),
                    (Kind::PerInterval, None) => (ns(length), 0),
                    (Kind::Cumulative { .. }, Some(_)) => {
                        let span = ns(end - std::mem::replace(&mut cell.since, end)).max(1);
                        (span, span)
                    }
                    // A job without a reading would count as zero. This reading has the smallest
                    // span, because the next value includes this interval.
                    (Kind::Cumulative { .. }, None) if is_job && cell.since < end => (1, 0),
                    (_, None) => continue,
                };
                let values = vec![value.unwrap_or(0)];
                readings.push(Reading { group: group.clone(), span_ns, counted_ns, values });
            }
            match self.format.kind.as_str() {
                "job" => sample.jobs.push((JobId(index as u64), readings)),
                "node" => sample.node.push((Place::Node, readings)),
                kind => {
                    let name = if key.is_empty() { &self.name } else { key }.clone();
                    sample.node.push((Place::Device { kind: kind.to_owned(), name }, readings));
                }
            }
        }
        self.ended = end;
        sink(Record::Sample(sample))
    }
}
