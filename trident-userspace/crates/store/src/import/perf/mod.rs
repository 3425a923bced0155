//! Imports the output of `perf stat` and likwid-perfctr.
//!
//! A run's header needs all its events and its length, so there are two passes. The first has
//! [`parse`] turn each line into rows, which are surveyed and spooled to a temporary file. The
//! second has [`run`] add the spooled rows up into samples.

mod event;
mod line;
mod numbers;
mod parse;
mod printed;
mod run;
mod run_starts;
mod spreadsheet;

use anyhow::{Context, Result, bail, ensure};
use line::{Line, Title};
use parse::Scanner;
use run::spool::{LocatedRow, Spool};
use run::survey::Survey;
use run::{Samples, duration};
use run_starts::RunStarts;
use trident_core::catalog::Catalog;
use trident_core::model::{Note, NoteCode, Record};

use super::{Lines, Options, Sink, Skipped};

/// A file is rejected if this many lines pass without a count.
const MAX_LINES_BEFORE: u64 = 1_000_000;
const MAX_RUNS: usize = 10_000;

/// What the first pass found.
#[derive(Default)]
struct Contents {
    /// Each run, with the number of its spooled rows.
    runs: Vec<(u64, Survey)>,
    /// The title and date of the next run, before its first row.
    next: Option<Survey>,
    foreign: Skipped,
    summary: Skipped,
    /// The numbers of rows in the last two intervals.
    rows: [u64; 2],
    ends_in_row: bool,
}

pub fn read(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let mut spool = Spool::new()?;
    let (contents, scanner) = survey(lines, &mut spool)?;
    let notes = contents.notes(&scanner);
    let job = options.job.as_deref().unwrap_or("command");
    let catalog = Catalog::builtin();
    // Runs without a date follow one another.
    let total = contents.runs.iter().map(|(_, run)| duration(run.length())).sum();
    let (mut before, mut previous) = (duration(0), None);
    let mut next_row = spool.replay()?;
    for (rows, run) in contents.runs {
        let source = if run.title.likwid.is_some() { "likwid-perfctr" } else { "perf stat" };
        let mut header = options.header(lines, source, run.started, total)?;
        if options.start.is_some() || run.started.is_none() {
            header.start = header.start.checked_add(before)?;
        }
        // So do runs that perf dated to the same second, which would otherwise seem simultaneous.
        if let Some((_, end)) = previous.filter(|(started, _)| *started <= run.started) {
            header.start = header.start.max(end);
        }
        before += duration(run.length());
        previous = Some((run.started, header.start.checked_add(duration(run.length()))?))
            .filter(|_| run.started.is_some());
        let mut samples = Samples::begin(run, header, job, &catalog, sink)?;
        for _ in 0..rows {
            samples
                .add(&next_row()?, sink)
                .with_context(|| format!("cannot import {}", lines.name()))?;
        }
        samples.finish(sink)?;
    }
    notes.into_iter().try_for_each(|note| sink(Record::Note(note)))
}

pub fn has_rows(lines: &mut Lines) -> Result<bool> {
    Ok(find_starts(lines, false)?.0.has_rows || find_starts(lines, true)?.0.has_rows)
}

fn find_starts(lines: &mut Lines, excerpt: bool) -> Result<(RunStarts, Scanner)> {
    let mut starts = RunStarts::default();
    let scanner = scan(lines, excerpt, &mut |line, lines| {
        starts.add(&line, lines.number())?;
        Ok(!starts.has_intervals && (starts.has_rows || lines.number() < MAX_LINES_BEFORE))
    })?;
    starts.end_section();
    Ok((starts, scanner))
}

fn survey(lines: &mut Lines, spool: &mut Spool) -> Result<(Contents, Scanner)> {
    let mut other_format = None;
    for excerpt in [false, true] {
        let (starts, scanner) = find_starts(lines, excerpt)?;
        other_format = other_format.or(scanner.other_format());
        if starts.has_rows {
            let (mut contents, mut starts) = (Contents::default(), starts.lines.iter().peekable());
            let scanner = scan(lines, excerpt, &mut |line, lines| {
                while starts.next_if(|start| **start <= lines.number()).is_some() {
                    contents.add(Line::Title(Title::default()), lines, spool)?;
                }
                contents.add(line, lines, spool).map(|()| true)
            })?;
            return Ok((contents, scanner));
        }
    }
    if let Some(form) = other_format {
        bail!("{} is not read, as it seems to be {form}", lines.name());
    }
    bail!(
        "{} holds no counts of perf stat or likwid-perfctr in its first {} lines; perf writes \
         them to stderr or to its -o FILE, and other traces need --trace-format",
        lines.name(),
        lines.number()
    );
}

/// Parses the file from its start, for as long as `emit` returns true.
fn scan(
    lines: &mut Lines,
    excerpt: bool,
    emit: &mut dyn FnMut(Line, &Lines) -> Result<bool>,
) -> Result<Scanner> {
    let (mut scanner, mut wants_more) = (Scanner::new(excerpt), true);
    lines.rewind()?;
    while wants_more && lines.advance()? {
        let mut forward = |line: Line| emit(line, lines).map(|more| wants_more = more);
        scanner.scan(lines.text(), &mut forward).map_err(|error| {
            let cut = if lines.is_whole() { "" } else { "the file seems cut short: " };
            lines.error(format!("{cut}cannot read this line: {error:#}; correct or remove it"))
        })?;
    }
    scanner.finish(&mut |line| emit(line, lines).map(drop)).map_err(|error| lines.error(error))?;
    Ok(scanner)
}

impl Contents {
    fn add(&mut self, line: Line, lines: &Lines, spool: &mut Spool) -> Result<()> {
        let run = self.runs.last_mut().map(|(_, run)| run).filter(|_| self.next.is_none());
        match (line, run) {
            (Line::Row(row), Some(run)) if row.time.is_none() && run.last_time.is_some() => {
                run.end_row();
                if row.printed.is_none() {
                    self.summary.add(lines);
                }
            }
            (Line::Row(row), Some(run))
                if row.time >= run.last_time && row.time.is_some() == run.last_time.is_some() =>
            {
                if row.time != run.last_time {
                    self.rows = [self.rows[1], 0];
                }
                self.rows[1] += u64::from(row.printed.is_none());
                self.ends_in_row = !lines.is_whole()
                    && row.running.is_none()
                    && !row.has_metric
                    && run.title.likwid.is_none();
                let located = [Some(run.add(&row)?), run.add_metric(row.running, false)];
                self.keep(&located, spool)?;
            }
            (Line::Row(row), _) => {
                ensure!(self.runs.len() < MAX_RUNS, "a file may hold {MAX_RUNS} runs");
                let mut run = self.next.take().unwrap_or_default();
                let located = [Some(run.add(&row)?), run.add_metric(row.running, false)];
                self.rows = [0, u64::from(row.printed.is_none())];
                self.runs.push((0, run));
                self.keep(&located, spool)?;
            }
            (Line::Started(time), _) => self.next.insert(Survey::default()).started = Some(time),
            // The title of `--summary`.
            (Line::Title(title), Some(run))
                if run.last_time.is_some() && title.likwid.is_none() =>
            {
                run.title.scope = title.scope;
            }
            (Line::Title(title), _) => self.next.get_or_insert_default().title = title,
            (Line::Elapsed(time), Some(run)) => run.elapsed = Some(time),
            (Line::CpuTime(time), Some(run)) => {
                run.cpu_time = Some(run.cpu_time.unwrap_or(0).saturating_add(time));
            }
            (Line::Metric(row), Some(run)) => {
                let located = run.add_metric(row.running, true);
                self.keep(&[located], spool)?;
            }
            (Line::Nothing, Some(run)) => run.end_row(),
            (Line::Foreign, _) => self.foreign.add(lines),
            _ => {}
        }
        Ok(())
    }

    /// Spools rows for the last run.
    fn keep(&mut self, located: &[Option<LocatedRow>], spool: &mut Spool) -> Result<()> {
        let Some((rows, _)) = self.runs.last_mut() else { return Ok(()) };
        located.iter().flatten().try_for_each(|row| spool.push(row).map(|()| *rows += 1))
    }

    fn notes(&self, scanner: &Scanner) -> Vec<Note> {
        let cut = |text| Note::new(NoteCode::CutShort, text);
        let others: Vec<_> = scanner.unknown_columns().take(10).cloned().collect();
        let others = (!others.is_empty()).then(|| {
            let text = format!("left out columns that match no metric here: {}", others.join(", "));
            Note::new(NoteCode::SkippedColumns, text)
        });
        let notes = [
            others,
            self.foreign.note("without counts, such as the program's own output"),
            self.summary.note("of totals, which repeat the intervals"),
            (self.rows[1] < self.rows[0])
                .then(|| cut("the last interval has fewer counts than the one before it")),
            self.ends_in_row
                .then(|| cut("the last line has no end, so its event's name may be cut")),
        ];
        notes.into_iter().flatten().collect()
    }
}
