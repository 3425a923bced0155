//! The first pass over a trace, which finds what the run's header needs.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::Format;
use super::clock::{Order, Timing, find_order};
use super::format::{ELAPSED, ENTITY, MEASURES};
use super::rows::Rows;
use crate::import::{Lines, decimal, numbers};

const MAX_ENTITIES: usize = 65_536;
const MAX_CELLS: usize = 1 << 22;
const MAX_PLACES: u32 = 9;
/// The interval is the median of this many steps between rows, at the start of the file.
const STEPS: usize = 1000;
/// Rows that follow each other within this many milliseconds may be one poll of several devices.
const BURST_MS: i64 = 50;
/// So may rows this far apart, if a longer step recurs between them. An idle GPU answers slowly.
const SLOW_BURST_MS: i64 = 500;

/// Times are in milliseconds.
pub struct Survey {
    pub first: i64,
    pub last: i64,
    pub interval: i64,
    /// How long the counters had run at the first row, if the trace says.
    pub elapsed: Option<i64>,
    /// The decimal places that keep each measure exact; `None` for one that never has a value.
    pub places: Vec<Option<u32>>,
    pub timing: Timing,
    /// The decimal mark, if a number needs it.
    pub decimal: Option<char>,
    pub order: Option<Order>,
}

#[derive(Default)]
struct Tally {
    first: Option<i64>,
    last: Option<i64>,
    elapsed: Option<i64>,
    latest: HashMap<String, i64>,
    steps: Vec<i64>,
    /// For each measure, the most decimal places and the largest magnitude.
    extents: Vec<Option<(u32, f64)>>,
}

impl Tally {
    fn add(&mut self, format: &Format, time: i64, row: &[String]) -> Result<()> {
        let first = *self.first.get_or_insert(time);
        if self.elapsed.is_none() && !row[ELAPSED].is_empty() {
            let elapsed = decimal::scaled(&row[ELAPSED], 3).filter(|ms| (0..=time).contains(ms));
            let elapsed = elapsed.context("the elapsed time is out of range")?;
            self.elapsed = Some((elapsed - (time - first)).max(0));
        }
        self.last = Some(time);
        if self.steps.len() < STEPS {
            let before = self.latest.insert(row[ENTITY].clone(), time);
            self.steps.extend(before.map(|before| time - before));
        } else if !self.latest.contains_key(&row[ENTITY]) {
            self.latest.insert(row[ENTITY].clone(), time);
        }
        ensure!(self.latest.len() <= MAX_ENTITIES, "the limit is {MAX_ENTITIES} jobs or devices");
        ensure!(
            self.latest.len() * format.measures.len() <= MAX_CELLS,
            "the limit is {MAX_CELLS} series times jobs or devices; split the file"
        );
        for (number, extent) in row[MEASURES..].iter().zip(&mut self.extents) {
            if !number.is_empty() {
                let (places, size) = extent.get_or_insert_default();
                *places = numbers::places(number).max(*places);
                *size = size.max(number.parse::<f64>()?.abs());
            }
        }
        Ok(())
    }
}

/// `decimal` is the decimal mark and `order` the order of dates, if they are known. If `is_named`,
/// the job has a given name, so rows need not name it.
pub fn survey(
    lines: &mut Lines,
    format: &Format,
    decimal: Option<char>,
    order: Option<Order>,
    is_named: bool,
) -> Result<Survey> {
    lines.rewind()?;
    let mut tally = Tally { extents: vec![None; format.measures.len()], ..Tally::default() };
    let mut rows = Rows::new(format, decimal);
    rows.timer.dates.order = order;
    loop {
        match rows.advance(lines) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if rows.timer.dates.needs_order => {
                let order = find_order(lines)?.ok_or(error)?;
                return survey(lines, format, decimal, Some(order), is_named);
            }
            Err(error) => return Err(error),
        }
        if !is_named && !format.entity.is_empty() && rows.cells[ENTITY].is_empty() {
            let (column, kind) = (format.entity.join(" or "), &format.kind);
            let what = if rows.has(ENTITY) { "is empty" } else { "is missing" };
            return Err(lines.error(format!(
                "the declared column {column:?}, which names the {kind}, {what}; correct \
                 entity.column, or name the {kind} of such rows in entity.name"
            )));
        }
        tally.add(format, rows.time, &rows.cells).map_err(|error| lines.error(error))?;
    }
    if let Some(ambiguity) = rows.ambiguity.take() {
        let mark = rows.marks.proved_mark().ok_or(ambiguity)?;
        return survey(lines, format, Some(mark), order, is_named);
    }
    let timing = rows.timer.timing;
    let Tally { first, last, elapsed, latest, mut steps, extents } = tally;
    let name = lines.name();
    let (first, last) = first.zip(last).with_context(|| format!("{name} has no rows"))?;
    ensure!(extents.iter().any(Option::is_some), "{name} has no value that the format declares");
    steps.sort_unstable();
    if let Some(column) = format.entity.first()
        && !steps.is_empty()
        && latest.contains_key("")
    {
        ensure!(
            timing != Timing::Counted,
            "{name} is a trace of {} with neither the column {:?} nor {column:?}, so nothing tells \
             the next {} from the next time; record it with both",
            format.name,
            format.time.join(" or "),
            format.kind,
        );
        let (short, long) = (steps[steps.len() / 4], steps[steps.len() * 19 / 20]);
        let has_bursts = short < SLOW_BURST_MS && short * 4 <= long;
        ensure!(
            !(has_bursts || short < BURST_MS && steps.len() < 16),
            "{name} seems to hold more than one {}, but has no column {column:?} to tell them apart",
            format.kind,
        );
    }
    steps.retain(|step| *step > 0);
    let usual = steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(1000);
    // The places are limited so that sums over a long run do not overflow.
    let fitting = |(places, size): (u32, f64)| {
        let fits = |places: &u32| size * f64::from(10_u32.pow(*places)) < 1e15;
        (0..=places.min(MAX_PLACES)).rfind(fits).unwrap_or(0)
    };
    Ok(Survey {
        first,
        last,
        interval: format.interval.map_or(Ok(usual), |given| i64::try_from(given.as_millis()))?,
        elapsed,
        timing,
        decimal,
        order,
        places: extents.into_iter().map(|extent| extent.map(fitting)).collect(),
    })
}
