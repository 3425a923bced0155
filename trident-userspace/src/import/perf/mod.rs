//! The output of `perf stat` and likwid-perfctr.
//!
//! A header names all of a run's events and needs its length, so a file's runs are surveyed
//! first, and their rows become samples afterwards.

mod describe;
mod event;
mod groups;
mod human;
mod json;
mod likwid;
mod line;
mod repeat;
mod samples;
mod scan;
mod separated;
mod spool;
mod survey;

use anyhow::{Context, Result, ensure};
use line::Line;
use samples::{Samples, duration};
use scan::Scanner;
use spool::Spool;
use survey::Survey;

use super::{Lines, Options, Sink, Skipped};
use crate::model::{Note, Record};

/// The host's constant that says that counts were scaled before they were stored.
pub const MULTIPLEXED: &str = "multiplexed";

/// A file is foreign if so many of its lines pass without a count.
const MOST_LINES_BEFORE: u64 = 1_000_000;
const MOST_RUNS: usize = 10_000;

/// What the first reading found.
#[derive(Default)]
struct Contents {
    /// Each with the number of its rows.
    runs: Vec<(u64, Survey)>,
    /// What precedes the first row of the next run.
    next: Option<Survey>,
    foreign: Skipped,
    summary: Skipped,
    /// The rows of the last two intervals.
    rows: [u64; 2],
    ends_in_row: bool,
}

pub fn read(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let mut spool = Spool::new()?;
    let (mut contents, mut scanner) = survey(lines, false, &mut spool)?;
    if contents.runs.is_empty() {
        (contents, scanner) = survey(lines, true, &mut spool)?;
    }
    ensure!(
        !contents.runs.is_empty(),
        "{} holds no counts of perf stat or likwid-perfctr in its first {} lines; perf writes \
         them to stderr or to its -o FILE, a spreadsheet spoils them if it rewrites their \
         numbers, and other traces need --trace-format",
        lines.name(),
        lines.number()
    );
    let notes = contents.notes();
    let source = if scanner.likwid.seen { "likwid-perfctr" } else { "perf stat" };
    let job = options.job.as_deref().unwrap_or("command");
    // Runs without a date follow one another.
    let total = contents.runs.iter().map(|(_, run)| duration(run.length())).sum();
    let mut before = duration(0);
    let mut next_row = spool.replay()?;
    for (rows, run) in contents.runs {
        let mut header = options.header(lines, source, run.started, total)?;
        if options.start.is_some() || run.started.is_none() {
            header.start = header.start.checked_add(before)?;
        }
        before += duration(run.length());
        header.host.cpu.clone_from(&scanner.likwid.cpu);
        let mut samples = Samples::begin(run, header, job, sink)?;
        for _ in 0..rows {
            samples
                .add(&next_row()?, sink)
                .with_context(|| format!("cannot import {}", lines.name()))?;
        }
        samples.flush(sink)?;
    }
    notes.into_iter().try_for_each(|note| sink(Record::Note(note)))
}

fn survey(lines: &mut Lines, excerpt: bool, spool: &mut Spool) -> Result<(Contents, Scanner)> {
    let (mut contents, mut scanner) = (Contents::default(), Scanner::new(excerpt));
    lines.rewind()?;
    while (lines.number() < MOST_LINES_BEFORE || !contents.runs.is_empty()) && lines.advance()? {
        scanner.scan(lines.text(), &mut |line| contents.add(&line, lines, spool)).map_err(
            |error| {
                let cut = if lines.is_whole() { "" } else { "the file seems cut short: " };
                lines.error(format!("{cut}cannot read this line: {error:#}; correct or remove it"))
            },
        )?;
    }
    Ok((contents, scanner))
}

impl Contents {
    fn add(&mut self, line: &Line, lines: &Lines, spool: &mut Spool) -> Result<()> {
        let run = self.runs.last_mut().map(|(_, run)| run).filter(|_| self.next.is_none());
        match (line, run) {
            (Line::Row(row), Some(run)) if row.time.is_none() && run.last_time.is_some() => {
                run.end_row();
                self.summary.add(lines);
            }
            (Line::Row(row), Some(run))
                if row.time >= run.last_time && row.time.is_some() == run.last_time.is_some() =>
            {
                if row.time != run.last_time {
                    self.rows = [self.rows[1], 0];
                }
                self.rows[1] += 1;
                self.ends_in_row = !lines.is_whole() && row.running.is_none() && !row.has_metric;
                spool.push(&run.add(row)?)?;
                let last = self.runs.len() - 1;
                self.runs[last].0 += 1;
            }
            (Line::Row(row), _) => {
                ensure!(self.runs.len() < MOST_RUNS, "a file may hold {MOST_RUNS} runs");
                let mut run = self.next.take().unwrap_or_default();
                spool.push(&run.add(row)?)?;
                self.rows = [0, 1];
                self.runs.push((1, run));
            }
            (Line::Started(time), _) => self.next.insert(Survey::default()).started = Some(*time),
            (Line::Title, Some(run)) if run.last_time.is_none() => {
                self.next = Some(Survey::default());
            }
            (Line::Elapsed(time), Some(run)) => run.elapsed = Some(*time),
            (Line::Elapsed(time), None) => self.next.get_or_insert_default().elapsed = Some(*time),
            (Line::CpuTime(time), Some(run)) => {
                run.cpu_time = Some(run.cpu_time.unwrap_or(0).saturating_add(*time));
            }
            (Line::Metric(running), Some(run)) => run.add_metric(*running, true),
            (Line::Nothing, Some(run)) => run.end_row(),
            (Line::Foreign, _) => self.foreign.add(lines),
            _ => {}
        }
        Ok(())
    }

    fn notes(&self) -> Vec<Note> {
        let cut = |text| Note::new("cut_short", text);
        let notes = [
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
