//! Delimited and JSON Lines traces, in a format that a TOML file declares.

mod cells;
mod clock;
mod format;
mod rows;
mod samples;
mod survey;
mod units;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Result;
pub use format::Format;
use jiff::Timestamp;

use self::{
    clock::Spelling,
    format::{Kind, Measure},
    rows::{Rows, TIME, fault},
    samples::{Samples, State},
    survey::Survey,
};
use super::{Lines, Options, Sink};
use crate::model::{Group, Note, Record, Series, SeriesKind};

/// The built-in format whose header the file has.
pub fn recognise(lines: &mut Lines) -> Result<Option<&'static Format>> {
    static BUILTIN: LazyLock<Vec<Format>> = LazyLock::new(|| Format::builtin().collect());
    for format in &*BUILTIN {
        let mut rows = Rows::new(format);
        // What is wrong below a header is reported when the file is read.
        let _ = rows.advance(lines);
        let known = rows.is_known();
        lines.rewind()?;
        if known {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

pub fn read(lines: &mut Lines, format: &Format, options: &Options, sink: &mut Sink) -> Result<()> {
    let survey = survey::survey(lines, format)?;
    lines.rewind()?;
    let mut columns = Vec::new();
    for ((position, measure), number) in format.measures.iter().enumerate().zip(0..) {
        let Some(places) = survey.places[position] else { continue };
        // Any cell may be missing, so no two series are sure to cover the same time.
        let group =
            Group { pmu: format.name.clone(), number, series: vec![series(measure, places)] };
        columns.push((position, places, Arc::new(group)));
    }

    let is_relative = format.clock.spelling == Spelling::Elapsed;
    let start = survey.first - lead(format, &survey);
    let millis = |ms: i64| Duration::from_millis(ms.unsigned_abs());
    let own_start = (!is_relative).then(|| Timestamp::from_millisecond(start)).transpose()?;
    let mut header = options.header(lines, &format.name, own_start, millis(survey.last))?;
    let shift = header.start.as_millisecond() - if is_relative { 0 } else { start };
    header.start = Timestamp::from_millisecond(start + shift)?;
    if let (None, Some(name)) = (&options.host, &options.recorded_host) {
        header.host.name.clone_from(name);
    }
    header.interval = millis(survey.interval);
    let is_job = format.kind == "job";
    *if is_job { &mut header.job_groups } else { &mut header.node_groups } =
        columns.iter().map(|(.., group)| group.clone()).collect();
    sink(Record::Header(header.into()))?;

    let given = options.job.as_ref().filter(|_| is_job).or(format.entity_name.as_ref());
    let mut samples = Samples {
        format,
        columns,
        name: given.map_or(if is_job { &format.name } else { "0" }, String::as_str).to_owned(),
        interval: survey.interval,
        from_zero: survey.elapsed.is_some(),
        ended: start + shift,
        state: State::default(),
    };
    let (mut rows, mut before) = (Rows::new(format), None);
    while rows.advance(lines)? {
        let time = *before.insert(format.clock.read(&rows.cells[TIME], before)?) + shift;
        if samples.is_next(time, &rows.cells) {
            samples.emit(sink)?;
        }
        samples.add(time, &rows.cells, sink).map_err(|error| fault(lines, &error))?;
    }
    samples.emit(sink)?;

    let resets = samples.state.resets;
    let text = format!("falls of a counter, each taken as a new start from zero: {resets}");
    let notes = [
        rows.skipped.note("of title or comment"),
        (resets > 0).then(|| Note::new("counter_reset", text)),
    ];
    notes.into_iter().flatten().try_for_each(|note| sink(Record::Note(note)))
}

/// The milliseconds that the first row stands for.
fn lead(format: &Format, survey: &Survey) -> i64 {
    let kinds = || format.measures.iter().zip(&survey.places).filter(|(_, has)| has.is_some());
    let cumulative = kinds().any(|(measure, _)| matches!(measure.kind, Kind::Cumulative { .. }));
    let per_interval = kinds().any(|(measure, _)| measure.kind == Kind::PerInterval);
    match survey.elapsed {
        Some(0) => survey.interval.min(1000),
        Some(elapsed) => elapsed,
        // It is only where the counters start from, and must not thin out their rates.
        None if cumulative && !per_interval => 1,
        None => survey.interval,
    }
}

fn series(measure: &Measure, places: u32) -> Series {
    let (unit, factor) = units::base(&measure.unit);
    let kind = match measure.kind {
        Kind::Mean => SeriesKind::Gauge,
        Kind::Peak => SeriesKind::Peak,
        Kind::PerInterval | Kind::Cumulative { .. } => SeriesKind::Counter,
    };
    let scale = measure.scale * factor / f64::from(10_u32.pow(places));
    Series { kind, scale, unit, ..Series::counter(&measure.name) }
}
