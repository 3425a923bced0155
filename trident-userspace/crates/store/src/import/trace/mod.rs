//! Delimited and JSON Lines traces, in a format that a TOML file declares.

mod builtin;
mod clock;
mod format;
mod json;
mod rows;
mod samples;
mod survey;
mod table;
mod truncation;
mod units;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use builtin::recognise;
pub use format::Format;
use jiff::Timestamp;
use trident_core::model::{Group, Note, NoteCode, Record, Series, SeriesKind, sched};

use self::clock::{TimeFormat, Timing};
use self::format::{Kind, Measure};
use self::rows::Rows;
use self::samples::{Samples, State};
use self::survey::Survey;
use super::{Lines, Options, Sink};

pub fn has_rows(lines: &mut Lines, format: &Format) -> bool {
    let mut rows = Rows::new(format, None);
    rows.advance(lines).unwrap_or(false) || rows.headings().is_some()
}

pub fn read(lines: &mut Lines, format: &Format, options: &Options, sink: &mut Sink) -> Result<()> {
    let is_job = format.kind == "job";
    let given = options.job.as_ref().filter(|_| is_job).or(format.entity_name.as_ref());
    let survey = survey::survey(lines, format, format.decimal, None, given.is_some())?;
    lines.rewind()?;
    let mut columns = Vec::new();
    for ((position, measure), number) in format.measures.iter().enumerate().zip(0..) {
        let Some(places) = survey.places[position] else { continue };
        // Any cell may be missing, so no two series are sure to cover the same time.
        let (pmu, number) =
            if measure.parts.is_empty() { (&*format.name, number) } else { (sched::PMU, 0) };
        let group = Group { pmu: pmu.to_owned(), number, series: vec![series(measure, places)] };
        columns.push((position, places, Arc::new(group)));
    }

    let is_relative =
        format.clock.time_format == TimeFormat::Elapsed || survey.timing != Timing::Stated;
    let start = survey.first - first_row_span(format, &survey);
    let millis = |ms: i64| Duration::from_millis(ms.unsigned_abs());
    let stated_start = (!is_relative).then(|| Timestamp::from_millisecond(start)).transpose()?;
    let mut header = options.header(lines, &format.name, stated_start, millis(survey.last))?;
    let shift = header.start.as_millisecond() - if is_relative { 0 } else { start };
    header.start = Timestamp::from_millisecond(start + shift)?;
    if let (None, Some(name)) = (&options.host, &options.recorded_host) {
        header.host.name.clone_from(name);
    }
    header.interval = millis(survey.interval);
    header.notes.extend(missing_column_notes(format, &survey));
    *if is_job { &mut header.job_groups } else { &mut header.node_groups } =
        columns.iter().map(|(.., group)| group.clone()).collect();
    sink(Record::Header(header.into()))?;

    let mut samples = Samples {
        format,
        columns,
        name: given.map_or(if is_job { &format.name } else { "0" }, String::as_str).to_owned(),
        interval: survey.interval,
        from_zero: survey.elapsed.is_some(),
        ended: start + shift,
        state: State::default(),
    };
    let mut rows = Rows::new(format, survey.decimal);
    rows.timer.dates.order = survey.order;
    while rows.advance(lines)? {
        let time = rows.time + shift;
        if samples.is_next(time, &rows.cells) {
            samples.emit(sink)?;
        }
        samples.add(time, &rows.cells, sink).map_err(|error| lines.error(error))?;
    }
    samples.emit(sink)?;

    let State { resets, restarts, .. } = samples.state;
    let again =
        format!("the elapsed time starts again, so the file's {} runs are added up", restarts + 1);
    let text = format!("falls of a counter, each taken as a new start from zero: {resets}");
    let notes = [
        rows.skipped.note("of title or comment"),
        rows.truncation.cut.note("cut short"),
        rows.truncation.note,
        (restarts > 0).then(|| Note::new(NoteCode::CounterReset, again)),
        (resets > 0).then(|| Note::new(NoteCode::CounterReset, text)),
    ];
    notes.into_iter().flatten().try_for_each(|note| sink(Record::Note(note)))
}

/// Notes on what the format expects and the file does not have.
fn missing_column_notes(format: &Format, survey: &Survey) -> Vec<Note> {
    let mut notes = Vec::new();
    if let (Timing::Counted, Some(step)) = (survey.timing, format.clock.step) {
        let text = format!("the rows have no time, so they are taken to be {step:?} apart");
        notes.push(Note::new(NoteCode::AssumedInterval, text));
    }
    let has = |at: usize| survey.places[at].is_some();
    let mut empty = Vec::new();
    for (at, measure) in format.measures.iter().enumerate() {
        let parts: Vec<_> = measure.parts.iter().filter(|part| has(**part)).collect();
        if let ([only], 2..) = (&parts[..], measure.parts.len()) {
            let text = format!("the CPU time is {} alone", format.measures[**only].name);
            notes.push(Note::new(NoteCode::MissingColumn, text));
        }
        empty.extend(measure.columns.first().filter(|_| !has(at)).cloned());
    }
    if let (Some(column), None) = (format.elapsed.first(), survey.elapsed) {
        let text =
            format!("there is no {column}, so what was counted before the first row is left out");
        notes.push(Note::new(NoteCode::MissingColumn, text));
    }
    if !format.is_builtin && !empty.is_empty() {
        let text = format!("declared columns that are missing or empty: {}", empty.join(", "));
        notes.push(Note::new(NoteCode::MissingColumn, text));
    }
    notes
}

/// The number of milliseconds that the first row covers.
fn first_row_span(format: &Format, survey: &Survey) -> i64 {
    let kinds = || format.measures.iter().zip(&survey.places).filter(|(_, has)| has.is_some());
    let cumulative = kinds().any(|(measure, _)| matches!(measure.kind, Kind::Cumulative { .. }));
    let per_interval = kinds().any(|(measure, _)| measure.kind == Kind::PerInterval);
    match survey.elapsed {
        Some(0) => survey.interval.min(1000),
        Some(elapsed) => elapsed,
        // The first row is only the counters' baseline, and must not dilute their rates.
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
