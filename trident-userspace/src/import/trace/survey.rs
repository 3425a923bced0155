//! A first pass over a trace, for what its header must say.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::{
    Format, cells,
    rows::{ELAPSED, ENTITY, MEASURES, Rows, TIME, fault},
};
use crate::import::{Lines, decimal};

const MAX_ENTITIES: usize = 65_536;
const MAX_CELLS: usize = 1 << 22;
const MAX_PLACES: u32 = 9;
/// The interval is the median of this many first steps.
const STEPS: usize = 1000;
/// Rows that follow each other within this many milliseconds may be one poll of several devices.
const BURST_MS: i64 = 50;

/// Times are in milliseconds.
pub struct Survey {
    pub first: i64,
    pub last: i64,
    pub interval: i64,
    /// How long the counters had run at the first row, if the trace says.
    pub elapsed: Option<i64>,
    /// The decimal places that keep each measure exact; `None` for one that never has a value.
    pub places: Vec<Option<u32>>,
}

#[derive(Default)]
struct Tally {
    first: Option<i64>,
    last: Option<i64>,
    elapsed: Option<i64>,
    latest: HashMap<String, i64>,
    steps: Vec<i64>,
    /// For each measure, the most decimal places and the largest size.
    extents: Vec<Option<(u32, f64)>>,
}

impl Tally {
    fn add(&mut self, format: &Format, row: &[String]) -> Result<()> {
        let time = format.clock.read(&row[TIME], self.last)?;
        if self.first.is_none() {
            self.first = Some(time);
            if let Some(seconds) = cells::number(&row[ELAPSED], "s", &format.missing)? {
                let elapsed = decimal::scaled(&seconds, 3).filter(|ms| (0..=time).contains(ms));
                self.elapsed = Some(elapsed.context("the elapsed time is out of range")?);
            }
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
        let measures = format.measures.iter().zip(&row[MEASURES..]);
        for ((measure, cell), extent) in measures.zip(&mut self.extents) {
            let number = cells::number(cell, &measure.unit, &format.missing);
            if let Some(number) = number.with_context(|| measure.columns.join(" or "))? {
                let (places, size) = extent.get_or_insert_default();
                *places = cells::places(&number).max(*places);
                *size = size.max(number.parse::<f64>()?.abs());
            }
        }
        Ok(())
    }
}

pub fn survey(lines: &mut Lines, format: &Format) -> Result<Survey> {
    let mut tally = Tally { extents: vec![None; format.measures.len()], ..Tally::default() };
    let mut rows = Rows::new(format);
    while rows.advance(lines)? {
        tally.add(format, &rows.cells).map_err(|error| fault(lines, &error))?;
    }
    let Tally { first, last, elapsed, latest, mut steps, extents } = tally;
    let name = lines.name();
    let (first, last) = first.zip(last).with_context(|| format!("{name} has no rows"))?;
    ensure!(extents.iter().any(Option::is_some), "{name} has no value that the format declares");
    steps.sort_unstable();
    if let (Some(column), Some(&longest)) = (format.entity.first(), steps.last()) {
        let short = steps[steps.len() / 4];
        ensure!(
            !(latest.contains_key("")
                && short < BURST_MS
                && (short * 5 <= longest || steps.len() < 16)),
            "{name} seems to hold more than one {}, but has no column {column:?} to tell them apart",
            format.kind,
        );
    }
    steps.retain(|step| *step > 0);
    let usual = steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(1000);
    // Room is left for sums over a long run.
    let fitting = |(places, size): (u32, f64)| {
        let fits = |places: &u32| size * f64::from(10_u32.pow(*places)) < 1e15;
        (0..=places.min(MAX_PLACES)).rfind(fits).unwrap_or(0)
    };
    Ok(Survey {
        first,
        last,
        interval: format.interval.map_or(Ok(usual), |given| i64::try_from(given.as_millis()))?,
        elapsed,
        places: extents.into_iter().map(|extent| extent.map(fitting)).collect(),
    })
}
